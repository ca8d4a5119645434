//! Total order by a fixed sequencer, as ABCAST in Birman, Schiper and Stephenson, "Lightweight
//! Causal and Atomic Group Multicast" (1991).
//!
//! Everyone broadcasts messages. The sequencer notes the order in which it takes them, and
//! broadcasts that in batches. Every member, the sequencer too, delivers by the orders that the
//! layer below hands up. They form one FIFO stream, so all members see one sequence, and that layer
//! repairs their gaps. Over causal delivery the sequencer takes causes first, so the order is causal.

mod causes;
mod entry;
mod markers;

use std::collections::VecDeque;

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{
    Broadcast, Carrier, CausalOrder, Delivery, Event, FifoOrder, InvalidMessage, MemberId, Payload,
    Protocol, Reason, Seat, SendError, Stack, Status, Time, TotalOrder, Transmit, Wait,
};

use self::causes::Causes;
pub use self::entry::Sequenced;
use self::entry::{Assignment, Assignments, Entry, Terms};
use self::markers::Markers;
use crate::backlog::Backlog;

const SEQUENCER: MemberId = MemberId(0);
/// The most assignments in one order. So few take no more room than a message, and need no
/// allocation.
const MAX_ASSIGNMENTS: usize = 8;

/// One order for all, chosen by member 0. It waits for that member alone.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Sequencer<T, L = Causal<Sequenced<T>>> {
    lower: L,
    backlog: Backlog<T, Terms>,
    /// Orders received and not yet followed.
    orders: VecDeque<Assignment>,
    /// At the sequencer, the order that is not yet broadcast.
    draft: Assignments,
    causes: Causes,
    causal_only_held: usize,
    markers: Markers,
    closed: bool,
}

impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> Sequencer<T, L> {
    /// The delivery rule: whose message is next, and whether it takes a position.
    fn choose(&mut self) -> Option<(MemberId, bool)> {
        if self.causal_only_held > 0 {
            let free = self.lower.seat().members().find(|&sender| self.is_free(sender, false));
            if let Some(sender) = free {
                return Some((sender, false));
            }
        }
        if let Some(&(sender, count)) = self.orders.front() {
            if self.is_free(sender, true) {
                if sender == self.lower.seat().me()
                    && !(self.closed || self.markers.lets_pass(self.backlog.delivered(sender) + 1))
                {
                    return None;
                }
                self.orders[0].1 = count - 1;
                self.orders.pop_front_if(|(_, left)| *left == 0);
                return Some((sender, true));
            }
            if !self.closed {
                return None;
            }
            // The cut lacks this message, so nobody who goes on has followed the orders past it.
            self.orders.clear();
        }
        let (_, sender) = self.backlog.earliest().filter(|_| self.closed)?;
        Some((sender, self.backlog.head(sender)?.extra.ordered))
    }

    /// Whether the next message of `sender` is here, is of that kind, and has its named causes.
    fn is_free(&self, sender: MemberId, ordered: bool) -> bool {
        self.backlog.head(sender).is_some_and(|head| {
            let met = |&(member, count): &(MemberId, u64)| self.backlog.delivered(member) >= count;
            head.extra.ordered == ordered && head.extra.after.iter().all(met)
        })
    }

    /// A sequencer over any layer that keeps each sender's order.
    pub fn over(lower: L) -> Self {
        let seat = lower.seat();
        Self {
            lower,
            backlog: Backlog::new(seat),
            orders: VecDeque::new(),
            draft: Assignments::new(),
            causes: Causes::new(seat.size()),
            causal_only_held: 0,
            markers: Markers::new(seat.size()),
            closed: false,
        }
    }

    /// Also shows each ordered message as [`Event::Early`], as soon as the layer below hands it up.
    #[must_use]
    pub fn with_early_delivery(mut self) -> Self {
        self.backlog.early.get_or_insert_default();
        self
    }

    fn send(&mut self, payload: T, ordered: bool) -> Result<(), SendError<T>> {
        let terms = Terms { ordered, after: self.causes.unnamed(ordered) };
        let entry = Sequenced(Entry::Message { stamp: self.backlog.next_stamp(), terms, payload });
        let unwrap = |entry: Sequenced<T>| entry.into_payload().expect("it was just put in");
        self.lower.broadcast(entry).map_err(|refusal| refusal.map(unwrap))?;
        self.causes.named(ordered);
        self.markers.note_sent();
        self.absorb();
        Ok(())
    }

    /// Takes all that the layer below has. An order causally follows its messages, so leaving them
    /// below until they are ordered would keep the order out.
    fn absorb(&mut self) {
        while let Some(Delivery { sender, seq, own, payload, .. }) = self.lower.take() {
            self.markers.note_taken(sender, seq);
            match payload.0 {
                Entry::Message { stamp, terms, payload } => {
                    let (taken, ordered) = (Delivery::new(sender, seq, payload), terms.ordered);
                    self.backlog.hold(taken.own(own), stamp, terms, ordered);
                    self.causal_only_held += usize::from(!ordered);
                    if ordered && self.lower.seat().me() == SEQUENCER {
                        self.sequence(sender);
                    }
                }
                Entry::Order(assignments) => {
                    self.orders.extend(assignments);
                    self.backlog.skip(&mut self.lower, sender, seq);
                }
            }
        }
    }

    fn sequence(&mut self, sender: MemberId) {
        match self.draft.last_mut() {
            Some((last, count)) if *last == sender && *count < u32::MAX => *count += 1,
            _ => self.draft.push((sender, 1)),
        }
        if self.draft.len() == MAX_ASSIGNMENTS {
            self.publish_draft();
        }
    }

    fn publish_draft(&mut self) {
        self.lower.broadcast_reserved(Sequenced(Entry::Order(std::mem::take(&mut self.draft))));
    }

    /// Whom the next position waits for, if a message or an order is held.
    fn wait(&self) -> Option<Wait<MemberId>> {
        match self.orders.front() {
            Some(&(sender, _)) => {
                self.backlog.head(sender).is_none().then(|| Wait::new(sender, Reason::Gap))
            }
            None => (self.backlog.len() > self.causal_only_held)
                .then(|| Wait::new(SEQUENCER, Reason::Order)),
        }
    }
}

impl<T: Payload, L: Carrier<Payload = Sequenced<T>> + CausalOrder> Sequencer<T, L> {
    /// Sends a message that takes no position. It does not wait for the sequencer, except through
    /// the ordered messages that this member had sent, seen or delivered.
    ///
    /// ```compile_fail
    /// # use ordercast_total::{Config, Sequencer};
    /// # let seat = ordercast_protocol::Seat::new(0, 1).unwrap();
    /// // Over FIFO, causality between the two kinds could not be kept.
    /// Sequencer::on_fifo(seat, Config::default()).broadcast_causal("hello");
    /// ```
    ///
    /// # Errors
    /// As for [`broadcast`](Broadcast::broadcast).
    pub fn broadcast_causal(&mut self, payload: T) -> Result<(), SendError<T>> {
        self.send(payload, false)
    }
}

impl<T: Payload> Sequencer<T> {
    /// One member of a fixed group, over causal delivery. The order respects causes.
    pub fn on_causal(seat: Seat, config: Config) -> Self {
        Self::over(Causal::new(seat, config))
    }
}

impl<T: Payload> Sequencer<T, Reliable<Sequenced<T>>> {
    /// One member of a fixed group, over reliable FIFO broadcast. An answer to a message that was
    /// seen early may be ordered before it.
    pub fn on_fifo(seat: Seat, config: Config) -> Self {
        Self::over(Reliable::new(seat, config))
    }
}

impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> Protocol for Sequencer<T, L> {
    type Peer = MemberId;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        let seat = self.lower.seat();
        L::payloads(&message).try_for_each(|(origin, entry)| entry.validate(origin, seat))?;
        self.lower.handle_message(now, from, message).inspect(|()| self.absorb())
    }

    fn handle_timeout(&mut self, now: Time) {
        self.lower.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, L::Message>> {
        if !self.draft.is_empty() {
            self.publish_draft();
            self.absorb();
        }
        self.lower.poll_transmit(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.lower.poll_timeout()
    }
}

impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> Broadcast for Sequencer<T, L> {
    type Payload = T;
    type Sender = MemberId;

    fn broadcast(&mut self, payload: T) -> Result<(), SendError<T>> {
        self.send(payload, true)
    }

    fn poll_event(&mut self) -> Option<Event<T>> {
        if let Some(early) = self.backlog.take_early() {
            self.causes.saw(early.sender, early.seq, true);
            return Some(Event::Early(early));
        }
        let (sender, ordered) = self.choose()?;
        let delivery = self.backlog.deliver(&mut self.lower, sender, ordered)?;
        self.causal_only_held -= usize::from(!ordered);
        self.causes.saw(sender, delivery.seq, ordered);
        Some(Event::Deliver(delivery))
    }

    fn status(&self) -> Status<MemberId> {
        let mut status = self.lower.status();
        status.held_back += self.backlog.len();
        status.leader = Some(SEQUENCER);
        // An order can be stuck below, behind a missing cause or a missing acknowledgement.
        let stuck_below =
            |wait: &&Wait<MemberId>| wait.reason == Reason::Cause || self.lower.is_safe();
        let at = status.waits.iter().take_while(stuck_below).count();
        status.waits.splice(at..at, self.wait());
        status
    }
}

impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> FifoOrder for Sequencer<T, L> {}
impl<T: Payload, L: Carrier<Payload = Sequenced<T>> + CausalOrder> CausalOrder for Sequencer<T, L> {}
impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> TotalOrder for Sequencer<T, L> {}

/// Closing follows the orders in the cut, up to the first whose message is not in it, and then
/// delivers the unordered rest by (stamp, sender), which is the same causal order everywhere.
impl<T: Payload, L: Carrier<Payload = Sequenced<T>>> Stack for Sequencer<T, L> {
    const TOTAL: bool = true;
    const CAUSAL_ONLY: bool = L::CAUSAL_ONLY;

    fn send_causal_only(&mut self, payload: T) -> Result<(), SendError<T>> {
        if L::CAUSAL_ONLY {
            self.send(payload, false)
        } else {
            Err(SendError::Unsupported(payload))
        }
    }

    fn send_marker(&mut self, marker: T) -> Result<(), SendError<T>> {
        let held = (L::CAUSAL_ONLY && self.lower.is_safe()).then(|| self.lower.held());
        self.send(marker, true)?;
        held.into_iter().for_each(|held| self.markers.mark(held));
        Ok(())
    }

    fn is_blocked_by(&self, member: MemberId) -> bool {
        self.lower.is_blocked_by(member) || self.wait().is_some_and(|wait| wait.member == member)
    }

    fn close(&mut self, cut: &[u64]) {
        self.closed = true;
        self.lower.close(cut);
        self.absorb();
    }

    wind_up_through_lower!();
}

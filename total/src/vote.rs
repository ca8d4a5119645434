//! Total order by stamps, after Lamport, "Time, Clocks, and the Ordering of Events in a
//! Distributed System" (1978).
//!
//! Messages are delivered in (stamp, sender) order. The earliest one goes once every member but
//! its sender has been heard with a later stamp. That is safe because each member's stamps rise and
//! the layer below leaves no gaps: after a later stamp, no earlier message can still be on its way.

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{
    Broadcast, Bytes, Carrier, CausalOrder, Event, FifoOrder, InvalidMessage, MemberId, Payload,
    Protocol, Reason, Seat, SendError, Stack, Status, Time, TotalOrder, Transmit, Wait,
};
use serde::{Deserialize, Serialize};

use crate::backlog::{Backlog, check_stamp};

/// One order for all, which respects causes, with no leader. It waits for every member.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Vote<T, L = Reliable<Ballot<T>>> {
    lower: L,
    backlog: Backlog<T>,
    /// The latest stamp that the layer below has handed up from each member, this one included.
    heard: Vec<u64>,
    /// The stamps of the last own entry, and of the last own message.
    last_sent: u64,
    last_message: u64,
    /// Whether another member's message waits for a later stamp from here.
    owes_vote: bool,
    closed: bool,
}

impl<T: Payload, L: Carrier<Payload = Ballot<T>>> Vote<T, L> {
    /// The delivery rule: the members that keep `sender`'s message with `stamp` from its position.
    fn awaited(&self, stamp: u64, sender: MemberId) -> impl Iterator<Item = MemberId> {
        let seat = self.lower.seat();
        // The own clock is past every held stamp, so it counts as heard, unless an own message is
        // still below. That happens under safe delivery, and such a message may come first.
        let own_clock_counts = self.heard[seat.me().index()] >= self.last_message;
        seat.members().filter(move |&member| {
            let heard_later = self.heard[member.index()] > stamp;
            !(heard_later || member == sender || (member == seat.me() && own_clock_counts))
        })
    }

    /// A vote over any layer that keeps each sender's order.
    pub fn over(lower: L) -> Self {
        let seat = lower.seat();
        Self {
            lower,
            backlog: Backlog::new(seat),
            heard: vec![0; seat.size()],
            last_sent: 0,
            last_message: 0,
            owes_vote: false,
            closed: false,
        }
    }

    /// Also shows each message as [`Event::Early`], as soon as the layer below hands it up.
    #[must_use]
    pub fn with_early_delivery(mut self) -> Self {
        self.backlog.early.get_or_insert_default();
        self
    }

    /// Takes all that the layer below has, so that votes never wait for the application.
    fn absorb(&mut self) {
        while let Some(mut taken) = self.lower.take() {
            let stamp = taken.payload.stamp;
            self.heard[taken.sender.index()] = stamp;
            match taken.payload.payload.take() {
                Some(payload) => {
                    self.owes_vote |= !taken.own && stamp >= self.last_sent;
                    self.backlog.hold(taken.map(|_| payload), stamp, (), true);
                }
                // A bare vote is never answered, which is why an idle group falls silent.
                None => self.backlog.skip(&mut self.lower, taken.sender, taken.seq),
            }
        }
    }

    fn waits(&self) -> impl Iterator<Item = MemberId> {
        self.backlog.earliest().into_iter().flat_map(|(stamp, sender)| self.awaited(stamp, sender))
    }
}

impl<T: Payload> Vote<T> {
    /// One member of a fixed group, over reliable FIFO broadcast.
    pub fn on_fifo(seat: Seat, config: Config) -> Self {
        Self::over(Reliable::new(seat, config))
    }
}

impl<T: Payload> Vote<T, Causal<Ballot<T>>> {
    /// One member of a fixed group, over causal delivery, so that early sights are causal too.
    pub fn on_causal(seat: Seat, config: Config) -> Self {
        Self::over(Causal::new(seat, config))
    }
}

/// What a [`Vote`] sends through the layer below: a stamp, with or without a message.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ballot<T> {
    stamp: u64,
    payload: Carried<T>,
}

impl<T> Ballot<T> {
    /// The application's message, unless this is a bare vote.
    pub fn payload(&self) -> Option<&T> {
        match &self.payload {
            Carried::Message(payload) => Some(payload),
            Carried::Nothing => None,
        }
    }
}

impl<T: Payload> Payload for Ballot<T> {
    fn size(&self) -> usize {
        self.payload().map_or(0, T::size)
    }

    fn buffer(&self) -> Option<&Bytes> {
        self.payload()?.buffer()
    }
}

/// Not an `Option`, which JSON cannot tell from a payload that is itself `null`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Carried<T> {
    Nothing,
    Message(T),
}

impl<T> Carried<T> {
    fn take(&mut self) -> Option<T> {
        match std::mem::replace(self, Self::Nothing) {
            Self::Message(payload) => Some(payload),
            Self::Nothing => None,
        }
    }
}

impl<T: Payload, L: Carrier<Payload = Ballot<T>>> Protocol for Vote<T, L> {
    type Peer = MemberId;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        L::payloads(&message).try_for_each(|(_, ballot)| check_stamp(ballot.stamp))?;
        self.lower.handle_message(now, from, message).inspect(|()| self.absorb())
    }

    fn handle_timeout(&mut self, now: Time) {
        self.lower.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, L::Message>> {
        // One vote answers all that arrived since the last poll, unless a message already has.
        if std::mem::take(&mut self.owes_vote) {
            self.last_sent = self.backlog.next_stamp();
            self.lower
                .broadcast_reserved(Ballot { stamp: self.last_sent, payload: Carried::Nothing });
            self.absorb();
        }
        self.lower.poll_transmit(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.lower.poll_timeout()
    }
}

impl<T: Payload, L: Carrier<Payload = Ballot<T>>> Broadcast for Vote<T, L> {
    type Payload = T;
    type Sender = MemberId;

    fn broadcast(&mut self, payload: T) -> Result<(), SendError<T>> {
        let stamp = self.backlog.next_stamp();
        let ballot = Ballot { stamp, payload: Carried::Message(payload) };
        let unwrap = |mut ballot: Ballot<T>| ballot.payload.take().expect("it was just put in");
        self.lower.broadcast(ballot).map_err(|refusal| refusal.map(unwrap))?;
        (self.last_sent, self.last_message, self.owes_vote) = (stamp, stamp, false);
        self.absorb();
        Ok(())
    }

    fn poll_event(&mut self) -> Option<Event<T>> {
        if let Some(early) = self.backlog.take_early() {
            return Some(Event::Early(early));
        }
        let (stamp, sender) = self.backlog.earliest()?;
        if !self.closed && self.awaited(stamp, sender).next().is_some() {
            return None;
        }
        self.backlog.deliver(&mut self.lower, sender, true).map(Event::Deliver)
    }

    fn status(&self) -> Status<MemberId> {
        let mut status = self.lower.status();
        status.held_back += self.backlog.len();
        // Under safe delivery one silent member keeps everybody's votes below, and is named there.
        let at = if self.lower.is_safe() { status.waits.len() } else { 0 };
        status.waits.splice(at..at, self.waits().map(|member| Wait::new(member, Reason::Vote)));
        status
    }
}

impl<T: Payload, L: Carrier<Payload = Ballot<T>>> FifoOrder for Vote<T, L> {}
impl<T: Payload, L: Carrier<Payload = Ballot<T>>> CausalOrder for Vote<T, L> {}
impl<T: Payload, L: Carrier<Payload = Ballot<T>>> TotalOrder for Vote<T, L> {}

/// Whoever delivered a message held every earlier one, so its log is a prefix of the whole cut in
/// (stamp, sender) order, and closing delivers the rest of that.
///
/// Over FIFO, the cut may hold an effect whose cause only failed members had. Stack the vote on
/// causal delivery if closing must respect causes too.
impl<T: Payload, L: Carrier<Payload = Ballot<T>>> Stack for Vote<T, L> {
    const TOTAL: bool = true;

    fn is_blocked_by(&self, member: MemberId) -> bool {
        self.lower.is_blocked_by(member) || self.waits().any(|awaited| awaited == member)
    }

    fn close(&mut self, cut: &[u64]) {
        self.lower.close(cut);
        self.absorb();
        self.closed = true;
    }

    wind_up_through_lower!();
}

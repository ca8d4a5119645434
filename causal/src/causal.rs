//! Causal delivery, after Birman, Schiper and Stephenson, "Lightweight Causal and Atomic Group
//! Multicast" (1991).
//!
//! A message names only its *direct* causes: those that its sender has delivered since its own last
//! message, less any that another of them already names. The rest follow by induction, since the
//! sender's last message and each named cause were themselves delivered after their causes.
//!
//! There is no separate hold-back queue. A sender whose next message lacks a cause is passed over,
//! and the message stays in its stream, so a missing cause always has room to arrive.

use ordercast_protocol::{
    Broadcast, Carrier, CausalOrder, Delivery, Event, FifoOrder, InvalidMessage, MemberId, Payload,
    Protocol, Reason, Seat, SendError, Stack, Status, Time, Transmit, Wait,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Config, Packet, Reliable};

/// A payload with its direct causes, as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caused<T> {
    causes: SmallVec<[(MemberId, u64); 2]>,
    payload: T,
}

impl<T: Payload> Payload for Caused<T> {
    fn size(&self) -> usize {
        self.payload.size()
    }
}

/// Delivers a message only after all that its sender had delivered before sending it.
///
/// It waits for nobody: only the effects of a missing cause are held back.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Causal<T> {
    fifo: Reliable<Caused<T>>,
    /// By member: whether the next own message must name its latest delivered one.
    unnamed: Vec<bool>,
    /// How many of those there are.
    unnamed_count: usize,
    /// By member: the senders that wait for it, and for which of its messages.
    waiters: Vec<Vec<(MemberId, u64)>>,
}

impl<T: Payload> Causal<T> {
    /// One member of a fixed group.
    pub fn new(seat: Seat, config: Config) -> Self {
        Self {
            fifo: Reliable::new(seat, config),
            unnamed: vec![false; seat.size()],
            unnamed_count: 0,
            waiters: vec![Vec::new(); seat.size()],
        }
    }

    /// The delivery rule: the first cause of `sender`'s next message that is not yet delivered.
    fn missing_cause(&self, sender: MemberId) -> Option<(MemberId, u64)> {
        let mut causes = self.fifo.peek(sender)?.causes.iter().copied();
        causes.find(|&(member, seq)| self.fifo.taken(member) < seq)
    }

    fn stamp(&mut self, payload: T) -> Caused<T> {
        let mut causes = SmallVec::new();
        if std::mem::take(&mut self.unnamed_count) > 0 {
            for (member, unnamed) in self.fifo.seat().members().zip(&mut self.unnamed) {
                if std::mem::take(unnamed) {
                    causes.push((member, self.fifo.taken(member)));
                }
            }
        }
        Caused { causes, payload }
    }

    /// Makes `sender`'s next message a cause of the next own one, in place of its own causes.
    fn note_cause(&mut self, sender: MemberId) {
        for &(member, seq) in self.fifo.peek(sender).map_or(&[][..], |next| &next.causes) {
            if seq == self.fifo.taken(member) && std::mem::take(&mut self.unnamed[member.index()]) {
                self.unnamed_count -= 1;
            }
        }
        if !std::mem::replace(&mut self.unnamed[sender.index()], true) {
            self.unnamed_count += 1;
        }
    }

    fn deliver(&mut self, sender: MemberId) -> Option<Delivery<T>> {
        if sender != self.fifo.seat().me() {
            self.note_cause(sender);
        }
        let delivery = self.fifo.take_from(sender, |next| next.payload.clone())?;
        let freed = self.waiters[sender.index()].extract_if(.., |(_, seq)| *seq <= delivery.seq);
        freed.for_each(|(waiter, _)| self.fifo.wake(waiter));
        Some(delivery)
    }
}

impl<T: Payload> Protocol for Causal<T> {
    type Peer = MemberId;
    type Message = Packet<Caused<T>>;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        packet: Self::Message,
    ) -> Result<(), InvalidMessage> {
        let seat = self.fifo.seat();
        let mut causes = packet.payloads().iter().flat_map(|caused| &caused.causes);
        let valid = causes.all(|&(member, _)| seat.contains(member) && member != packet.origin());
        InvalidMessage::unless(valid, "it names a cause from no other member")?;
        self.fifo.handle_message(now, from, packet)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.fifo.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, Self::Message>> {
        self.fifo.poll_transmit(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.fifo.poll_timeout()
    }
}

impl<T: Payload> Broadcast for Causal<T> {
    type Payload = T;
    type Sender = MemberId;

    fn broadcast(&mut self, payload: T) -> Result<(), SendError<T>> {
        // Stamping forgets the causes, so it must not precede a refusal.
        if let Err(refusal) = self.fifo.admit(payload.size()) {
            return Err(refusal.map(|()| payload));
        }
        let caused = self.stamp(payload);
        self.fifo.send(caused);
        Ok(())
    }

    fn poll_event(&mut self) -> Option<Event<T>> {
        self.take().inspect(|next| self.fifo.release(next.sender, next.seq)).map(Event::Deliver)
    }

    fn status(&self) -> Status<MemberId> {
        let mut status = self.fifo.status();
        let awaited = self.fifo.seat().members().filter_map(|sender| self.missing_cause(sender));
        // A cause that is here, and held back itself, is not what this member waits for.
        let mut absent: Vec<_> = awaited
            .map(|(member, _)| member)
            .filter(|&member| self.fifo.peek(member).is_none())
            .collect();
        absent.sort();
        absent.dedup();
        status.waits.splice(..0, absent.into_iter().map(|member| Wait::new(member, Reason::Cause)));
        status
    }
}

impl<T: Payload> FifoOrder for Causal<T> {}
impl<T: Payload> CausalOrder for Causal<T> {}

/// A cut need not be causally closed. Every member delivers the same largest part of it that is,
/// and that part includes whatever a member whose report it covers had delivered or sent.
impl<T: Payload> Stack for Causal<T> {
    const TOTAL: bool = false;

    fn seat(&self) -> Seat {
        self.fifo.seat()
    }

    fn is_safe(&self) -> bool {
        self.fifo.is_safe()
    }

    fn is_blocked_by(&self, member: MemberId) -> bool {
        self.fifo.is_blocked_by(member)
    }

    fn freeze(&mut self) -> Vec<u64> {
        self.fifo.freeze()
    }

    fn fetch(&mut self, holder: MemberId, report: &[u64]) {
        self.fifo.fetch(holder, report);
    }

    fn held(&self) -> Vec<u64> {
        self.fifo.held()
    }

    fn close(&mut self, cut: &[u64]) {
        self.fifo.close(cut);
    }
}

impl<T: Payload> Carrier for Causal<T> {
    fn take(&mut self) -> Option<Delivery<T>> {
        loop {
            let sender = self.fifo.next_ready()?;
            let Some((member, seq)) = self.missing_cause(sender) else {
                return self.deliver(sender);
            };
            self.fifo.decline();
            let waiters = &mut self.waiters[member.index()];
            if !waiters.contains(&(sender, seq)) {
                waiters.push((sender, seq));
            }
        }
    }

    fn release(&mut self, sender: MemberId, seq: u64) {
        self.fifo.release(sender, seq);
    }

    fn broadcast_reserved(&mut self, payload: T) {
        let caused = self.stamp(payload);
        self.fifo.broadcast_reserved(caused);
    }

    fn payloads<'a>(packet: &'a Self::Message) -> impl Iterator<Item = (MemberId, &'a T)>
    where
        T: 'a,
    {
        Reliable::payloads(packet).map(|(origin, caused)| (origin, &caused.payload))
    }
}

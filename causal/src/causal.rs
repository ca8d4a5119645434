//! Causal delivery, after Birman, Schiper and Stephenson, "Lightweight Causal and Atomic Group
//! Multicast" (1991).
//!
//! A message names only its *direct* causes: those that its sender has delivered since its own last
//! message, less any that another of them already names. The rest follow by induction, since the
//! sender's last message and each named cause were themselves delivered after their causes.
//!
//! There is no separate hold-back queue. A sender whose next message lacks a cause is passed over,
//! and the message stays in its stream, so a missing cause always has room to arrive.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Broadcast, Carrier, CausalOrder, Delivery, Event, FifoOrder, InvalidMessage, MemberId, Payload,
    Protocol, Reason, Seat, SendError, Stack, Status, Time, Transmit, Wait,
};
use serde::{Deserialize, Serialize};

use crate::causes::{Cause, Causes, Unnamed};
use crate::{Config, Packet, Reliable};

/// A payload with its direct causes, as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caused<T> {
    causes: Causes,
    payload: T,
}

impl<T: Payload> Payload for Caused<T> {
    fn size(&self) -> usize {
        self.payload.size()
    }

    fn buffer(&self) -> Option<&Bytes> {
        self.payload.buffer()
    }
}

/// Delivers a message only after all that its sender had delivered before sending it.
///
/// It waits for nobody: only the effects of a missing cause are held back.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Causal<T> {
    fifo: Reliable<Caused<T>>,
    unnamed: Unnamed,
    /// By member: the senders that wait for it, and for which of its messages.
    waiters: Vec<Vec<(MemberId, u64)>>,
}

impl<T: Payload> Causal<T> {
    /// One member of a fixed group.
    pub fn new(seat: Seat, config: Config) -> Self {
        Self {
            fifo: Reliable::new(seat, config),
            unnamed: Unnamed::new(seat),
            waiters: vec![Vec::new(); seat.size()],
        }
    }

    /// The delivery rule: the first of a message's causes that is not yet delivered.
    fn missing(&self, causes: &[Cause]) -> Option<Cause> {
        causes.iter().copied().find(|&(member, seq)| self.fifo.taken(member) < seq)
    }

    fn stamp(&mut self, payload: T) -> Caused<T> {
        Caused { causes: self.unnamed.take(), payload }
    }

    /// Passes over `sender`, whose turn it is, until `cause` is delivered.
    #[cold]
    fn hold_back(&mut self, sender: MemberId, (member, seq): Cause) {
        self.fifo.decline();
        let waiters = &mut self.waiters[member.index()];
        if !waiters.contains(&(sender, seq)) {
            waiters.push((sender, seq));
        }
    }

    #[cold]
    fn wake_waiters(&mut self, (sender, seq): Cause) {
        let freed = self.waiters[sender.index()].extract_if(.., |(_, awaited)| *awaited <= seq);
        freed.for_each(|(waiter, _)| self.fifo.wake(waiter));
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
        let mut causes = packet.payloads().iter().flat_map(|caused| &caused.causes[..]);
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

    #[inline]
    fn poll_event(&mut self) -> Option<Event<T>> {
        let delivery = self.take()?;
        self.fifo.release(delivery.sender, delivery.seq);
        Some(Event::Deliver(delivery))
    }

    fn status(&self) -> Status<MemberId> {
        let mut status = self.fifo.status();
        let heads = self.fifo.seat().members().filter_map(|sender| self.fifo.peek(sender));
        let awaited = heads.filter_map(|next| self.missing(&next.causes));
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
    const CAUSAL_ONLY: bool = true;

    fn send_causal_only(&mut self, payload: T) -> Result<(), SendError<T>> {
        self.broadcast(payload)
    }

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.fifo.set_round_trip(round_trip);
    }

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

    fn unreleased(&self) -> usize {
        self.fifo.unreleased()
    }

    fn close(&mut self, cut: &[u64]) {
        self.fifo.close(cut);
    }
}

impl<T: Payload> Carrier for Causal<T> {
    #[inline]
    fn take(&mut self) -> Option<Delivery<T>> {
        loop {
            let sender = self.fifo.turn()?;
            let Some(next) = self.fifo.peek(sender) else {
                self.fifo.decline();
                continue;
            };
            if let Some(cause) = self.missing(&next.causes) {
                self.hold_back(sender, cause);
                continue;
            }
            let id = (sender, self.fifo.taken(sender) + 1);
            if sender != self.fifo.seat().me() {
                self.unnamed.add(id, &next.causes);
            }
            let delivery = self.fifo.hand_up(sender, next.payload.clone());
            if !self.waiters[sender.index()].is_empty() {
                self.wake_waiters(id);
            }
            return Some(delivery);
        }
    }

    #[inline]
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

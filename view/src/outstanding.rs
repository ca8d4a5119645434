//! What the application has asked for and not yet got back. It outlives views.

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::parcel::{Manner, Parcel, Parcels};
use ordercast_protocol::{Broadcast, Event, Framed, SendError, Stack};

use crate::numbered::Remainder;

/// The stack limits their bytes. This limits what tiny messages cost beyond their bytes.
const MAX_PARCELS: usize = 32_768;
/// Framed messages cost nothing more, until each becomes an event that says it is unconfirmed.
const MAX_MESSAGES: usize = 8 * MAX_PARCELS;

#[inline]
fn send(
    stack: &mut Packed<impl Stack<Payload = Chunk>>,
    payload: Bytes,
    manner: Manner,
) -> Result<(), SendError<Bytes>> {
    match manner {
        Manner::Plain => stack.broadcast(payload),
        Manner::CausalOnly => stack.send_causal_only(payload),
        Manner::Keyed(key) => stack.send_keyed(key, payload),
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outstanding {
    /// Own undelivered messages.
    parcels: Parcels,
    /// The barriers that have not been passed, and how many of them the current stack has.
    barriers: usize,
    marked: usize,
}

impl Outstanding {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        // A barrier takes the next room, or a sender that never pauses would take it all.
        let is_overtaking = self.parcels.waiting().is_some() || self.marked < self.barriers;
        !is_overtaking && self.parcels.handed() < MAX_PARCELS && self.len() < MAX_MESSAGES
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        payload: Bytes,
        manner: Manner,
    ) -> Result<(), SendError<Bytes>> {
        send(stack, payload.clone(), manner).map(|()| self.keep(Parcel::One(payload, manner)))
    }

    pub(crate) fn send_framed(
        &mut self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        messages: Framed,
    ) -> Result<(), SendError<Framed>> {
        stack.send_framed(messages.clone()).map(|()| self.keep(Parcel::Many(messages)))
    }

    #[inline]
    fn keep(&mut self, handed: Parcel) {
        self.parcels.push(handed);
        self.parcels.hand_over();
    }

    pub(crate) fn add_barrier(&mut self) {
        self.barriers += 1;
    }

    /// Hands the stack what an earlier one did not deliver, and any new barriers.
    pub(crate) fn feed(&mut self, stack: &mut Packed<impl Stack<Payload = Chunk>>) {
        let mut is_taken = |next: &Parcel| match next.clone() {
            Parcel::One(payload, manner) => send(stack, payload, manner).is_ok(),
            Parcel::Many(messages) => stack.send_framed(messages).is_ok(),
        };
        while self.parcels.waiting().is_some_and(&mut is_taken) {
            self.parcels.hand_over();
        }
        while self.marked < self.barriers && stack.mark() {
            self.marked += 1;
        }
    }

    /// Accounts for an event of the current stack.
    #[inline]
    pub(crate) fn settle(&mut self, event: &Event<Bytes>) {
        match event {
            Event::Deliver(delivery) if delivery.own => self.settle_messages(1),
            Event::Barrier => (self.barriers, self.marked) = (self.barriers - 1, self.marked - 1),
            _ => {}
        }
    }

    /// Accounts for so many own deliveries of the current stack.
    #[inline]
    pub(crate) fn settle_messages(&mut self, count: usize) {
        self.parcels.settle(count);
    }

    /// Accounts for a closed stack. What is not in its cut was delivered by no member that goes on,
    /// so sending it again in the next view repeats nothing.
    pub(crate) fn carry_over(&mut self, remainder: &Remainder) {
        self.settle_messages(remainder.own_messages);
        self.barriers -= remainder.barriers;
        self.parcels.take_back();
        self.marked = 0;
    }

    /// Gives up on the messages, whose outcome is unknown. Barriers wait for the next view.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Bytes> {
        self.marked = 0;
        self.parcels.drain().flat_map(Parcel::into_messages)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.parcels.messages()
    }
}

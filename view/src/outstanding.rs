//! What the application has asked for and not yet got back. It outlives views.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::{Broadcast, Event, Framed, SendError, Stack, keys::MessageKey};

use crate::numbered::Remainder;

/// The stack limits their bytes. This limits what tiny messages cost beyond their bytes.
const MAX_ENTRIES: usize = 32_768;
/// Framed messages cost nothing more, until each becomes an event that says it is unconfirmed.
const MAX_MESSAGES: usize = 8 * MAX_ENTRIES;

/// What one call has sent.
#[derive(Debug, Clone)]
enum Own {
    One(Bytes, Kind),
    Many(Framed),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Plain,
    CausalOnly,
    Keyed(MessageKey),
}

impl Kind {
    #[inline]
    fn send(
        self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        payload: Bytes,
    ) -> Result<(), SendError<Bytes>> {
        match self {
            Self::Plain => stack.broadcast(payload),
            Self::CausalOnly => stack.send_causal_only(payload),
            Self::Keyed(key) => stack.send_keyed(key, payload),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outstanding {
    /// Own undelivered messages, oldest first, and how many of these entries the current stack has.
    entries: VecDeque<Own>,
    handed: usize,
    messages: usize,
    /// The same for barriers.
    barriers: usize,
    marked: usize,
}

impl Outstanding {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        // A barrier takes the next room, or a sender that never pauses would take it all.
        let is_overtaking = self.handed < self.entries.len() || self.marked < self.barriers;
        !is_overtaking && self.handed < MAX_ENTRIES && self.messages < MAX_MESSAGES
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        payload: Bytes,
        kind: Kind,
    ) -> Result<(), SendError<Bytes>> {
        kind.send(stack, payload.clone()).map(|()| self.push(1, Own::One(payload, kind)))
    }

    pub(crate) fn send_framed(
        &mut self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        messages: Framed,
    ) -> Result<(), SendError<Framed>> {
        stack.send_framed(messages.clone()).map(|()| self.push(messages.len(), Own::Many(messages)))
    }

    #[inline]
    fn push(&mut self, messages: usize, entry: Own) {
        self.entries.push_back(entry);
        self.handed += 1;
        self.messages += messages;
    }

    pub(crate) fn add_barrier(&mut self) {
        self.barriers += 1;
    }

    /// Hands the stack what an earlier one did not deliver, and any new barriers.
    pub(crate) fn feed(&mut self, stack: &mut Packed<impl Stack<Payload = Chunk>>) {
        let mut is_taken = |next: &Own| match next.clone() {
            Own::One(payload, kind) => kind.send(stack, payload).is_ok(),
            Own::Many(messages) => stack.send_framed(messages).is_ok(),
        };
        while self.entries.get(self.handed).is_some_and(&mut is_taken) {
            self.handed += 1;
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
    pub(crate) fn settle_messages(&mut self, mut count: usize) {
        self.messages -= count;
        while count > 0 {
            if let Own::Many(messages) = &mut self.entries[0] {
                count -= messages.discard(count);
                if messages.len() > 0 {
                    return;
                }
            } else {
                count -= 1;
            }
            self.entries.pop_front();
            self.handed -= 1;
        }
    }

    /// Accounts for a closed stack. What is not in its cut was delivered by no member that goes on,
    /// so sending it again in the next view repeats nothing.
    pub(crate) fn carry_over(&mut self, remainder: &Remainder) {
        self.settle_messages(remainder.own_messages);
        self.barriers -= remainder.barriers;
        (self.handed, self.marked) = (0, 0);
    }

    /// Gives up on the messages, whose outcome is unknown. Barriers wait for the next view.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Bytes> {
        (self.handed, self.marked, self.messages) = (0, 0, 0);
        self.entries.drain(..).flat_map(|entry| {
            let (one, many) = match entry {
                Own::One(payload, _) => (Some(payload), None),
                Own::Many(messages) => (None, Some(messages)),
            };
            one.into_iter().chain(many.into_iter().flatten())
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.messages
    }
}

//! What the application has asked for and not yet got back. It outlives views.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::{Broadcast, Event, SendError, Stack, keys::MessageKey};

use crate::numbered::Remainder;

/// The stack limits their bytes. This limits what tiny messages cost beyond their bytes.
const MAX_MESSAGES: usize = 32_768;

/// An own message.
#[derive(Debug, Clone)]
pub(crate) struct Own {
    pub(crate) payload: Bytes,
    pub(crate) kind: Kind,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Plain,
    CausalOnly,
    Keyed(MessageKey),
}

impl Own {
    #[inline]
    fn hand_to(
        &self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
    ) -> Result<(), SendError<Bytes>> {
        match self.kind {
            Kind::Plain => stack.broadcast(self.payload.clone()),
            Kind::CausalOnly => stack.send_causal_only(self.payload.clone()),
            Kind::Keyed(key) => stack.send_keyed(key, self.payload.clone()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outstanding {
    /// Own undelivered messages, oldest first, and how many of them the current stack has.
    messages: VecDeque<Own>,
    handed: usize,
    /// The same for barriers.
    barriers: usize,
    marked: usize,
}

impl Outstanding {
    #[inline]
    pub(crate) fn send(
        &mut self,
        stack: &mut Packed<impl Stack<Payload = Chunk>>,
        message: Own,
    ) -> Result<(), SendError<Bytes>> {
        // A barrier takes the next room, or a sender that never pauses would take it all.
        let is_overtaking = self.handed < self.messages.len() || self.marked < self.barriers;
        if is_overtaking || self.handed >= MAX_MESSAGES {
            return Err(SendError::Full(message.payload));
        }
        message.hand_to(stack)?;
        self.messages.push_back(message);
        self.handed += 1;
        Ok(())
    }

    pub(crate) fn add_barrier(&mut self) {
        self.barriers += 1;
    }

    /// Hands the stack what an earlier one did not deliver, and any new barriers.
    pub(crate) fn feed(&mut self, stack: &mut Packed<impl Stack<Payload = Chunk>>) {
        while self.messages.get(self.handed).is_some_and(|next| next.hand_to(stack).is_ok()) {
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
            Event::Deliver(delivery) if delivery.own => {
                self.messages.pop_front();
                self.handed -= 1;
            }
            Event::Barrier => (self.barriers, self.marked) = (self.barriers - 1, self.marked - 1),
            _ => {}
        }
    }

    /// Accounts for so many own deliveries of the current stack.
    pub(crate) fn settle_messages(&mut self, count: usize) {
        self.messages.drain(..count);
        self.handed -= count;
    }

    /// Accounts for a closed stack. What is not in its cut was delivered by no member that goes on,
    /// so sending it again in the next view repeats nothing.
    pub(crate) fn carry_over(&mut self, remainder: &Remainder) {
        self.messages.drain(..remainder.own_messages);
        self.barriers -= remainder.barriers;
        (self.handed, self.marked) = (0, 0);
    }

    /// Gives up on the messages, whose outcome is unknown. Barriers wait for the next view.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Bytes> {
        (self.handed, self.marked) = (0, 0);
        self.messages.drain(..).map(|message| message.payload)
    }

    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }
}

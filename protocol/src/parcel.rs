//! Own messages, kept until they come back. Views and the network node both hold such a queue.

use alloc::collections::VecDeque;

use bytes::Bytes;

use crate::{Framed, keys::MessageKey};

/// What a layer is given in one call.
#[derive(Debug, Clone)]
pub enum Parcel {
    /// Messages that share a buffer, all sent plainly.
    Many(Framed),
    /// A message in a buffer of its own.
    One(Bytes, Manner),
}

/// How a message is sent.
#[derive(Debug, Clone, Copy)]
pub enum Manner {
    /// In the group's order.
    Plain,
    /// In causal order, whatever the group's is.
    CausalOnly,
    /// In the group's order, unless its key has been seen.
    Keyed(MessageKey),
}

impl Parcel {
    /// How many messages it has.
    #[inline]
    pub fn messages(&self) -> usize {
        if let Self::Many(messages) = self { messages.len() } else { 1 }
    }

    /// What they take, with any framing.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Many(messages) => messages.bytes().len(),
            Self::One(message, _) => message.len(),
        }
    }

    /// Its messages, oldest first.
    pub fn into_messages(self) -> impl Iterator<Item = Bytes> {
        let (many, one) = match self {
            Self::Many(messages) => (Some(messages), None),
            Self::One(message, _) => (None, Some(message)),
        };
        many.into_iter().flatten().chain(one)
    }
}

/// Parcels, oldest first. A layer has been handed the first few, and the others wait for it.
#[derive(Debug, Clone, Default)]
pub struct Parcels {
    queue: VecDeque<Parcel>,
    handed: usize,
    messages: usize,
}

impl Parcels {
    /// How many messages they have in all.
    #[inline]
    pub fn messages(&self) -> usize {
        self.messages
    }

    /// How many parcels the layer has.
    #[inline]
    pub fn handed(&self) -> usize {
        self.handed
    }

    /// The oldest parcel that the layer does not have.
    #[inline]
    pub fn waiting(&self) -> Option<&Parcel> {
        self.queue.get(self.handed)
    }

    /// Adds a parcel that waits.
    #[inline]
    pub fn push(&mut self, parcel: Parcel) {
        self.messages += parcel.messages();
        self.queue.push_back(parcel);
    }

    /// Notes that the layer has taken the oldest parcel that waited.
    #[inline]
    pub fn hand_over(&mut self) {
        self.handed += 1;
    }

    /// Makes all wait again, for a layer that takes the place of the last.
    pub fn take_back(&mut self) {
        self.handed = 0;
    }

    /// Drops so many of the oldest messages, which have come back from the layer.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline]
    pub fn settle(&mut self, mut count: usize) {
        self.messages -= count;
        while count > 0 {
            match &mut self.queue[0] {
                Parcel::Many(messages) if messages.len() > count => {
                    count -= messages.discard(count)
                }
                whole => {
                    count -= whole.messages();
                    self.queue.pop_front();
                    self.handed -= 1;
                }
            }
        }
    }

    /// Takes all parcels out.
    pub fn drain(&mut self) -> impl Iterator<Item = Parcel> {
        (self.handed, self.messages) = (0, 0);
        self.queue.drain(..)
    }
}

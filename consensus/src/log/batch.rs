//! What a sender proposes: a numbered piece of its run's stream.

use bytes::{Buf, Bytes};
use ordercast_protocol::{Framed, RunId};
use serde::{Deserialize, Serialize};

use super::configuration::Key;
use crate::config::{COUNTER_LIMIT, Config};

/// Orders the runs of one incarnation, so that a latecomer cannot revive an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Epoch {
    /// The view that admitted the sender.
    pub(crate) since: u64,
    /// How often the sender has started from its disk.
    pub(crate) start: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) sender: Key,
    pub(crate) epoch: Epoch,
    pub(crate) run: RunId,
    /// Counts the run's batches from 0.
    pub(crate) number: u64,
    pub(crate) piece: Piece,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Piece {
    Pack(Pack),
    /// Part of a message too large for a pack.
    Fragment {
        bytes: Bytes,
        last: bool,
    },
    Barrier,
    // The rest needs level 2.
    /// Each of its messages has a [`MessageKey`](ordercast_protocol::keys::MessageKey) in front.
    KeyedPack(Pack),
    /// The last fragment of such a message.
    KeyedEnd(Bytes),
}

impl Piece {
    pub(crate) fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Pack(pack) | Self::KeyedPack(pack) => Some(&pack.bytes),
            Self::Fragment { bytes, .. } | Self::KeyedEnd(bytes) => Some(bytes),
            Self::Barrier => None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes().map_or(0, Bytes::len)
    }

    pub(crate) fn is_keyed(&self) -> bool {
        matches!(self, Self::KeyedPack(_) | Self::KeyedEnd(_))
    }
}

impl Batch {
    pub(crate) fn is_valid(&self) -> bool {
        let framed = match &self.piece {
            Piece::Pack(pack) | Piece::KeyedPack(pack) => pack.messages().is_some(),
            _ => true,
        };
        framed && self.number < COUNTER_LIMIT && self.piece.len() <= Config::MAX_PIECE_BYTES
    }
}

/// Whole messages, each after its length in two bytes. Iterating slices them off without copying.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub(crate) struct Pack {
    bytes: Bytes,
    /// Counted once, since a status sums these over a backlog that has long left the cache.
    messages: Option<u32>,
}

/// A pack as it is sent and stored.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Pack")]
struct Encoded(Bytes);

impl From<Encoded> for Pack {
    fn from(Encoded(bytes): Encoded) -> Self {
        Self::new(bytes)
    }
}

impl From<Pack> for Encoded {
    fn from(pack: Pack) -> Self {
        Self(pack.bytes)
    }
}

impl Default for Pack {
    fn default() -> Self {
        Self::new(Bytes::new())
    }
}

impl Pack {
    pub(crate) const PREFIX: usize = size_of::<u16>();

    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { messages: count_messages(&bytes), bytes }
    }

    /// `messages` must have short lengths, and fit a piece.
    pub(crate) fn sharing(messages: &Framed) -> Self {
        Self { bytes: messages.bytes().clone(), messages: Some(messages.len() as u32) }
    }

    /// Adds a message, which with its prefix must fit a piece, to a pack under construction.
    pub(crate) fn put(pack: &mut Vec<u8>, message: &[u8]) {
        pack.extend_from_slice(&(message.len() as u16).to_le_bytes());
        pack.extend_from_slice(message);
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// How many messages it was made with, or `None` if the last is cut short.
    pub(crate) fn messages(&self) -> Option<u64> {
        self.messages.map(u64::from)
    }
}

fn count_messages(mut rest: &[u8]) -> Option<u32> {
    let mut count = 0_u32;
    while !rest.is_empty() {
        let (len, tail) = rest.split_first_chunk()?;
        rest = tail.get(usize::from(u16::from_le_bytes(*len))..)?;
        count = count.checked_add(1)?;
    }
    Some(count)
}

impl Iterator for Pack {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let len = usize::from(self.bytes.try_get_u16_le().ok()?);
        (len <= self.bytes.len()).then(|| self.bytes.split_to(len))
    }
}

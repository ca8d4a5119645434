use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ordercast_protocol::{Framed, Payload};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A batch is sealed before it would pass this size, and a larger message travels in parts of it.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
/// The most buffers that are kept for reuse: a default send buffer, and some that are being read.
const MAX_SPENT: usize = 48;

/// What [`Packed`](crate::Packed) sends through the layer below.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk(pub(crate) Content);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Content {
    Batch(Batch),
    Part {
        #[serde(deserialize_with = "crate::sharing::deserialize")]
        bytes: Bytes,
        last: bool,
    },
    Mark,
    // The rest needs level 2.
    /// Each of its messages has an idempotency key in front.
    KeyedBatch(Batch),
    /// The last part of such a message.
    KeyedEnd(Bytes),
}

impl Chunk {
    /// `messages` must have long lengths.
    pub(crate) fn sharing(messages: &Framed) -> Self {
        Self(Content::Batch(Batch { bytes: messages.bytes().clone(), messages: messages.len() }))
    }

    /// How many messages end in it.
    pub(crate) fn messages(&self) -> u64 {
        match &self.0 {
            Content::Batch(batch) | Content::KeyedBatch(batch) => batch.messages() as u64,
            Content::Part { last, .. } => u64::from(*last),
            Content::KeyedEnd(_) => 1,
            Content::Mark => 0,
        }
    }

    /// The same, for messages that have keys.
    pub(crate) fn into_keyed(self) -> Self {
        Self(match self.0 {
            Content::Batch(batch) => Content::KeyedBatch(batch),
            Content::Part { bytes, last: true } => Content::KeyedEnd(bytes),
            content => content,
        })
    }

    pub(crate) fn is_keyed(&self) -> bool {
        matches!(self.0, Content::KeyedBatch(_) | Content::KeyedEnd(_))
    }
}

impl Payload for Chunk {
    fn size(&self) -> usize {
        self.buffer().map_or(0, Bytes::len)
    }

    fn buffer(&self) -> Option<&Bytes> {
        match &self.0 {
            Content::Batch(Batch { bytes, .. })
            | Content::KeyedBatch(Batch { bytes, .. })
            | Content::Part { bytes, .. }
            | Content::KeyedEnd(bytes) => Some(bytes),
            Content::Mark => None,
        }
    }
}

/// Whole messages, each after its length. Decoding checks that the lengths add up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Batch {
    bytes: Bytes,
    /// Counted once, since the bytes have left the cache by the time that they are delivered.
    messages: usize,
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct("Batch", &self.bytes)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = crate::sharing::deserialize(from)?;
        let cut_short = || D::Error::custom("a batch ends inside a message");
        let (mut rest, mut messages) = (&bytes[..], 0);
        while !rest.is_empty() {
            let after = rest.try_get_u32_le().ok().and_then(|length| rest.get(length as usize..));
            (rest, messages) = (after.ok_or_else(cut_short)?, messages + 1);
        }
        Ok(Self { bytes, messages })
    }
}

impl Batch {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn messages(&self) -> usize {
        self.messages
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

impl Iterator for Batch {
    type Item = Bytes;

    #[inline]
    fn next(&mut self) -> Option<Bytes> {
        let length = self.bytes.try_get_u32_le().ok()?;
        self.messages -= 1;
        Some(self.bytes.split_to(length as usize))
    }
}

/// A batch that is being filled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct OpenBatch {
    buffer: BytesMut,
    messages: usize,
    /// Earlier buffers, oldest first. One is free again once all its messages have been dropped.
    spent: VecDeque<BytesMut>,
}

impl OpenBatch {
    #[inline]
    pub(crate) fn fits(&self, message: &[u8]) -> bool {
        self.has_room(LENGTH_BYTES + message.len())
    }

    #[inline]
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.buffer.len() + bytes <= CHUNK_BYTES
    }

    /// `messages` must have long lengths.
    pub(crate) fn extend(&mut self, messages: &Framed) {
        self.reserve(messages.bytes().len());
        self.buffer.put_slice(messages.bytes());
        self.messages += messages.len();
    }

    #[inline]
    fn reserve(&mut self, bytes: usize) {
        if self.buffer.capacity() - self.buffer.len() < bytes {
            self.move_to_empty_buffer();
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, message: &[u8]) {
        self.reserve(LENGTH_BYTES + message.len());
        self.buffer.put_u32_le(message.len() as u32);
        self.buffer.put_slice(message);
        self.messages += 1;
    }

    /// Small batches share one buffer, and a full one is moved at most once.
    fn move_to_empty_buffer(&mut self) {
        let free = self.spent.iter_mut().position(|spent| spent.try_reclaim(CHUNK_BYTES));
        let free = free.and_then(|index| self.spent.remove(index));
        let mut next = free.unwrap_or_else(|| BytesMut::with_capacity(CHUNK_BYTES));
        next.put_slice(&self.buffer);
        self.buffer.clear();
        let spent = std::mem::replace(&mut self.buffer, next);
        // The application may keep a message for good, and so its buffer.
        if self.spent.len() == MAX_SPENT {
            self.spent.pop_front();
        }
        self.spent.push_back(spent);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub(crate) fn seal(&mut self) -> Option<Chunk> {
        let bytes = (!self.buffer.is_empty()).then(|| self.buffer.split().freeze())?;
        let messages = std::mem::take(&mut self.messages);
        Some(Chunk(Content::Batch(Batch { bytes, messages })))
    }
}

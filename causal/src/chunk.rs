use bytes::{Buf, BufMut, Bytes, BytesMut};
use ordercast_protocol::Payload;
use serde::{Deserialize, Serialize};

/// A batch is sealed before it would pass this size, and a larger message travels in parts of it.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

/// What [`Packed`](crate::Packed) sends through the layer below.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk(pub(crate) Content);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Content {
    Batch(Batch),
    Part { bytes: Bytes, last: bool },
    Mark,
}

impl Payload for Chunk {
    fn size(&self) -> usize {
        match &self.0 {
            Content::Batch(Batch(bytes)) | Content::Part { bytes, .. } => bytes.len(),
            Content::Mark => 0,
        }
    }
}

/// Whole messages, each after its length. Decoding checks that the lengths add up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub(crate) struct Batch(Bytes);

impl TryFrom<Bytes> for Batch {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let after = rest.try_get_u32_le().ok().and_then(|length| rest.get(length as usize..));
            rest = after.ok_or("a batch ends inside a message")?;
        }
        Ok(Self(bytes))
    }
}

impl Iterator for Batch {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let length = self.0.try_get_u32_le().ok()?;
        Some(self.0.split_to(length as usize))
    }
}

/// A batch that is being filled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct OpenBatch(BytesMut);

impl OpenBatch {
    pub(crate) fn fits(&self, message: &[u8]) -> bool {
        self.0.len() + LENGTH_BYTES + message.len() <= CHUNK_BYTES
    }

    pub(crate) fn push(&mut self, message: &[u8]) {
        // Small batches share one allocation, and a full one is copied at most once.
        if self.0.capacity() - self.0.len() < LENGTH_BYTES + message.len() {
            self.0.reserve(CHUNK_BYTES - self.0.len());
        }
        self.0.put_u32_le(message.len() as u32);
        self.0.put_slice(message);
    }

    pub(crate) fn seal(&mut self) -> Option<Chunk> {
        (!self.0.is_empty()).then(|| Chunk(Content::Batch(Batch(self.0.split().freeze()))))
    }
}

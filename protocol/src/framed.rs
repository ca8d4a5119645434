//! Many own messages in one buffer, which a layer can send as it is.

use bytes::{Buf, Bytes};

/// How messages lie in a buffer: each after its length, in little-endian order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// A length takes two bytes.
    Short,
    /// A length takes four.
    Long,
}

impl Framing {
    /// What a length takes.
    #[inline]
    pub const fn prefix_bytes(self) -> usize {
        match self {
            Self::Short => size_of::<u16>(),
            Self::Long => size_of::<u32>(),
        }
    }

    /// Writes `length`, which must fit, at the start of `frame`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn write_length(self, frame: &mut [u8], length: usize) {
        match self {
            Self::Short => frame[..2].copy_from_slice(&(length as u16).to_le_bytes()),
            Self::Long => frame[..4].copy_from_slice(&(length as u32).to_le_bytes()),
        }
    }

    /// The length that `bytes` start with.
    #[inline(always)]
    pub(crate) fn length(self, bytes: &[u8]) -> Option<usize> {
        Some(match self {
            Self::Short => u16::from_le_bytes(*bytes.first_chunk()?).into(),
            Self::Long => u32::from_le_bytes(*bytes.first_chunk()?) as usize,
        })
    }
}

/// Whole messages, for [`broadcast_framed`](crate::Group::broadcast_framed). Iterating slices them off.
///
/// ```
/// use ordercast_protocol::{Framed, Framing};
///
/// let messages = Framed::new(b"\x02\0hi\x03\0you"[..].into(), Framing::Short).unwrap();
/// assert_eq!(messages.collect::<Vec<_>>(), ["hi", "you"]);
/// assert!(Framed::new(b"\x03\0hi"[..].into(), Framing::Short).is_none());
/// ```
#[derive(Debug, Clone)]
pub struct Framed {
    bytes: Bytes,
    framing: Framing,
    len: usize,
    longest: usize,
}

impl Framed {
    /// With less than this, copying the messages costs less than keeping their buffer apart.
    pub const WORTH_SHARING: usize = 8 << 10;

    /// Gives `None` if `bytes` are empty, or end inside a message.
    pub fn new(bytes: Bytes, framing: Framing) -> Option<Self> {
        let (mut rest, mut len, mut longest) = (&bytes[..], 0, 0);
        while len == 0 || !rest.is_empty() {
            let length = framing.length(rest)?;
            rest = rest[framing.prefix_bytes()..].get(length..)?;
            (len, longest) = (len + 1, longest.max(length));
        }
        Some(Self { bytes, framing, len, longest })
    }

    /// The messages that are left, with their lengths.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// How they lie there.
    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// No message is longer.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Passes over so many messages, or all that are left, and says how many that was.
    pub fn discard(&mut self, count: usize) -> usize {
        if count >= self.len {
            self.bytes.clear();
            return core::mem::take(&mut self.len);
        }
        self.by_ref().take(count).count()
    }
}

impl Iterator for Framed {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let length = self.framing.length(&self.bytes)?;
        self.bytes.advance(self.framing.prefix_bytes());
        self.len -= 1;
        Some(self.bytes.split_to(length))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Framed {}

//! Decoding chunks without a copy.
//!
//! Serde can lend a slice of its input, but has no way to say who owns it. So the driver names the owner
//! beside the call, and a chunk that finds its bytes within that buffer shares it.

use std::{cell::RefCell, fmt};

use bytes::Bytes;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

/// A smaller chunk would keep many times its size alive.
const LEAST_SHARED_BYTES: usize = 32 << 10;

thread_local! {
    static INPUT: RefCell<Bytes> = const { RefCell::new(Bytes::new()) };
}

/// Runs `decode`, during which each large [`Chunk`](crate::Chunk) that is read from within `input` becomes
/// a slice of it. That buffer then lives for as long as any of the chunk's messages.
pub fn sharing<T>(input: &Bytes, decode: impl FnOnce() -> T) -> T {
    INPUT.set(input.clone());
    let decoded = decode();
    INPUT.set(Bytes::new());
    decoded
}

/// Reads what [`Bytes`] reads.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    from.deserialize_byte_buf(Share)
}

struct Share;

impl<'de> Visitor<'de> for Share {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Bytes, E> {
        let share = |input: &Bytes| {
            let (outer, inner) = (input.as_ptr_range(), bytes.as_ptr_range());
            (outer.start <= inner.start && inner.end <= outer.end).then(|| input.slice_ref(bytes))
        };
        let shared = (bytes.len() >= LEAST_SHARED_BYTES).then(|| INPUT.with_borrow(share));
        Ok(shared.flatten().unwrap_or_else(|| Bytes::copy_from_slice(bytes)))
    }

    fn visit_byte_buf<E: Error>(self, bytes: Vec<u8>) -> Result<Bytes, E> {
        Ok(bytes.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Bytes, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Bytes, A::Error> {
        std::iter::from_fn(|| bytes.next_element::<u8>().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde::de::value::{BytesDeserializer, Error};

    use super::*;

    #[test]
    fn only_large_slices_of_the_named_buffer_are_shared() {
        let (input, other) = (Bytes::from(vec![1; 40_000]), vec![2; 40_000]);
        let is_shared = |bytes: &[u8]| {
            let read = deserialize(BytesDeserializer::<Error>::new(bytes)).unwrap();
            assert_eq!(read, bytes);
            read.as_ptr() == bytes.as_ptr()
        };
        let slices = [&input[5..], &input[5..100], &other];
        assert_eq!(sharing(&input, || slices.map(is_shared)), [true, false, false]);
        assert!(!is_shared(&input) && input.is_unique());
    }
}

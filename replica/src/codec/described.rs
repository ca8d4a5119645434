//! MessagePack, with fields and variants by name.

use std::cell::Cell;

use bytes::{BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    error::{CodecError, Fault},
    guard::Guard,
};

pub(super) fn encode<T: Serialize + ?Sized>(
    value: &T,
    buffer: &mut BytesMut,
) -> Result<(), CodecError> {
    rmp_serde::encode::write_named(&mut buffer.writer(), value).map_err(CodecError::custom)
}

pub(super) fn decode_at<T: DeserializeOwned>(
    depth: usize,
    mut bytes: &[u8],
) -> Result<T, CodecError> {
    let refusal = Cell::new(None);
    // The decoder's own limit on depth does not count enums, so it needs the guard too.
    let value =
        T::deserialize(Guard::at(depth, &mut rmp_serde::Deserializer::new(&mut bytes), &refusal));
    match (value, refusal.take()) {
        (_, Some(refusal)) => Err(CodecError(Fault::Refused(refusal))),
        (Err(error), None) => Err(CodecError::custom(error)),
        (Ok(_), None) if !bytes.is_empty() => Err(CodecError(Fault::Trailing(bytes.len()))),
        (Ok(value), None) => Ok(value),
    }
}

//! Postcard, into a buffer that is used again.

use std::cell::Cell;

use bytes::{BufMut, Bytes, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    error::{CodecError, Fault, Refusal},
    guard::Guard,
};

/// Room for most, so that the buffer need not grow in steps.
const USUAL_COMMAND_BYTES: usize = 256;

#[cold]
fn failure(error: postcard::Error, refusal: Option<Refusal>) -> CodecError {
    use postcard::Error::{SerializeSeqLengthUnknown, WontImplement};
    CodecError(match (refusal, error) {
        (Some(refusal), _) => Fault::Refused(refusal),
        (None, WontImplement | SerializeSeqLengthUnknown) => Fault::Unsupported,
        (None, error) => Fault::Postcard(error),
    })
}

struct Append<'a>(&'a mut BytesMut);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.put_u8(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Appends `value` as postcard, and says how many bytes it took.
///
/// # Errors
/// Postcard cannot write it. A part of it may be left behind.
pub fn encode<T: Serialize + ?Sized>(
    value: &T,
    buffer: &mut BytesMut,
) -> Result<usize, CodecError> {
    let (start, refusal) = (buffer.len(), Cell::new(None));
    postcard::serialize_with_flavor(&Guard::new(value, &refusal), Append(buffer))
        .map_err(|error| failure(error, refusal.take()))?;
    Ok(buffer.len() - start)
}

/// Like [`encode`], and faster, for a type that is not recursive and skips no field.
///
/// # Errors
/// Postcard cannot write it.
#[inline]
pub fn encode_flat<T: Serialize + ?Sized>(
    value: &T,
    buffer: &mut BytesMut,
) -> Result<(), CodecError> {
    postcard::serialize_with_flavor(value, Append(buffer)).map_err(|error| failure(error, None))
}

/// Like [`decode`], and faster, for a type that is not recursive.
#[inline]
pub fn decode_flat<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes)
        .ok()
        .filter(|(_, rest)| rest.is_empty())
        .map(|(value, _)| value)
}

/// Encodes `value` only if it decodes again. Many types that postcard cannot read look like any
/// other while they are written.
pub(crate) fn encode_checked<T: Serialize + DeserializeOwned>(
    value: &T,
) -> Result<Bytes, CodecError> {
    let mut buffer = BytesMut::with_capacity(USUAL_COMMAND_BYTES);
    encode(value, &mut buffer)?;
    decode::<T>(&buffer)?;
    Ok(buffer.freeze())
}

/// Reads all of `bytes` as postcard.
///
/// # Errors
/// They are not one value of that type.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    decode_at(0, bytes)
}

#[inline(always)]
pub(super) fn decode_at<T: DeserializeOwned>(depth: usize, bytes: &[u8]) -> Result<T, CodecError> {
    let (mut input, refusal) = (postcard::Deserializer::from_bytes(bytes), Cell::new(None));
    let failed = |error| failure(error, refusal.take());
    let value = T::deserialize(Guard::at(depth, &mut input, &refusal)).map_err(failed)?;
    match input.finalize().map_err(failed)? {
        [] => Ok(value),
        rest => Err(CodecError(Fault::Trailing(rest.len()))),
    }
}

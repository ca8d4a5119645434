//! Postcard, into a buffer that is used again.

mod guard;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use bytes::{BufMut, Bytes, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::{Serialize, de::DeserializeOwned};

use self::guard::Guard;

/// Why a value could not be encoded or decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(Fault);

impl CodecError {
    /// How deeply a value may nest. Each struct, tuple, sequence, map, `Some` and enum variant puts
    /// what it holds one level deeper.
    pub const MAX_DEPTH: usize = 256;

    #[cold]
    fn new(error: postcard::Error, refusal: Option<Fault>) -> Self {
        Self(refusal.unwrap_or(match error {
            postcard::Error::WontImplement | postcard::Error::SerializeSeqLengthUnknown => {
                Fault::Unsupported
            }
            error => Fault::Postcard(error),
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Postcard(postcard::Error),
    #[error("{0} bytes are left over, so it is another type")]
    Trailing(usize),
    #[error("it is nested more than {} levels deep", CodecError::MAX_DEPTH)]
    TooDeep,
    #[error("`skip_serializing_if` leaves out the field `{0}`, so nobody could read the rest")]
    Skipped(&'static str),
    #[error(
        "postcard does not describe its data, so it cannot carry `serde_json::Value`, serde's \
         `tag`, `untagged` or `flatten`, or a sequence of unknown length"
    )]
    Unsupported,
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

/// Appends `value`, and says how many bytes it took. An error may leave a part of it behind.
pub(crate) fn encode<T: Serialize + ?Sized>(
    value: &T,
    buffer: &mut BytesMut,
) -> Result<usize, CodecError> {
    let (start, refusal) = (buffer.len(), Cell::new(None));
    postcard::serialize_with_flavor(&Guard::new(value, &refusal), Append(buffer))
        .map_err(|error| CodecError::new(error, refusal.take()))?;
    Ok(buffer.len() - start)
}

/// Encodes `value` only if it decodes again. Many types that postcard cannot read look like any
/// other while they are written.
pub(crate) fn encode_checked<T: Serialize + DeserializeOwned>(
    value: &T,
) -> Result<Bytes, CodecError> {
    let mut buffer = BytesMut::new();
    encode(value, &mut buffer)?;
    decode::<T>(&buffer)?;
    Ok(buffer.freeze())
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    let (mut input, refusal) = (postcard::Deserializer::from_bytes(bytes), Cell::new(None));
    let failed = |error| CodecError::new(error, refusal.take());
    let value = T::deserialize(Guard::new(&mut input, &refusal)).map_err(failed)?;
    match input.finalize().map_err(failed)? {
        [] => Ok(value),
        rest => Err(CodecError(Fault::Trailing(rest.len()))),
    }
}

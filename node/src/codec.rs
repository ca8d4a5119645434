//! Postcard, into a buffer that is used again.

use bytes::{BufMut, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::{Serialize, de::DeserializeOwned};

/// Why a value could not be encoded or decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(Fault);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Postcard(postcard::Error),
    #[error("{0} bytes are left over, so it is another type")]
    Trailing(usize),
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
    let start = buffer.len();
    postcard::serialize_with_flavor(value, Append(buffer))
        .map_err(|error| CodecError(Fault::Postcard(error)))?;
    Ok(buffer.len() - start)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok((_, rest)) => Err(CodecError(Fault::Trailing(rest.len()))),
        Err(error) => Err(CodecError(Fault::Postcard(error))),
    }
}

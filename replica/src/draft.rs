//! A snapshot on its way into bytes, and back.

use std::fmt;

use bytes::{Bytes, BytesMut};
use ordercast_protocol::spool::{Blob, Pieces};

use crate::{CodecError, error::Stop};

/// Takes the next bytes, and says whether it wants more.
pub(crate) type Outlet<'a> = &'a mut dyn FnMut(&[u8]) -> bool;
type Encode = Box<dyn FnOnce(Outlet<'_>) -> Result<(), CodecError>>;

/// A copy of a machine's state that is yet to be encoded. The machine may go on meanwhile.
pub struct Draft(Encode);

impl Draft {
    pub(crate) fn new(encode: impl FnOnce(Outlet<'_>) -> Result<(), CodecError> + 'static) -> Self {
        Self(Box::new(encode))
    }

    /// Passes the bytes to `take`, in pieces, for as long as that returns true.
    ///
    /// # Errors
    /// They cannot be read back, and the replica must stop.
    pub fn write(self, mut take: impl FnMut(&[u8]) -> bool) -> Result<(), Stop> {
        Ok(self.0(&mut take)?)
    }

    pub(crate) fn into_bytes(self) -> Result<Bytes, Stop> {
        let mut bytes = Vec::new();
        let written = self.write(|piece| {
            bytes.extend_from_slice(piece);
            true
        });
        written.map(|()| bytes.into())
    }
}

impl fmt::Debug for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").finish_non_exhaustive()
    }
}

/// Reads a snapshot from its start, and holds no more of it than it is asked for.
pub(crate) struct Source {
    pieces: Pieces,
    at_hand: Bytes,
    left: u64,
}

impl Source {
    pub(crate) fn new(state: &Blob) -> Self {
        Self { pieces: state.pieces(), at_hand: Bytes::new(), left: state.size() }
    }

    /// The first piece, which is not taken.
    pub(crate) fn start(&mut self) -> Result<&[u8], CodecError> {
        if self.at_hand.is_empty() && self.left > 0 {
            let piece = self.pieces.next().ok_or_else(cut_short)?;
            self.at_hand = piece.map_err(CodecError::custom)?;
        }
        Ok(&self.at_hand)
    }

    pub(crate) fn take(&mut self, length: u64) -> Result<Bytes, CodecError> {
        let length =
            usize::try_from(length).ok().filter(|_| length <= self.left).ok_or_else(cut_short)?;
        if length <= self.start()?.len() {
            return Ok(self.split(length));
        }
        let mut bytes = BytesMut::with_capacity(length);
        while bytes.len() < length {
            let more = self.start()?.len().min(length - bytes.len());
            bytes.extend_from_slice(&self.split(more));
        }
        Ok(bytes.freeze())
    }

    pub(crate) fn rest(&mut self) -> Result<Bytes, CodecError> {
        self.take(self.left)
    }

    fn split(&mut self, length: usize) -> Bytes {
        self.left -= length as u64;
        self.at_hand.split_to(length)
    }
}

fn cut_short() -> CodecError {
    CodecError::custom("the snapshot is cut short")
}

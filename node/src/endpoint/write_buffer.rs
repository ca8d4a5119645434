//! Bytes that wait for a socket. Large payloads are not copied in: each peer's buffer points to the
//! same ones, and a vectored write puts the pieces together.

use std::{collections::VecDeque, io, io::IoSlice, iter::Peekable, ptr};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::Serialize;

/// A smaller payload is copied faster than the kernel walks one more piece.
const WORTH_SHARING: usize = 4096;

#[derive(Default)]
pub(crate) struct WriteBuffer {
    own: BytesMut,
    /// How many own bytes have been written.
    consumed: usize,
    /// Each payload, with the count of all the own bytes that go before it. The counts wrap.
    shared: VecDeque<(usize, Bytes)>,
    shared_bytes: usize,
    may_share: bool,
}

/// The end of a buffer, to go back to.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) own: usize,
    shared: usize,
    pub(super) len: usize,
}

impl WriteBuffer {
    /// Without `may_share`, all its bytes are [its own](Self::own).
    pub(super) fn new(may_share: bool) -> Self {
        Self { may_share, ..Self::default() }
    }

    /// For appending, and for changing what has just been appended.
    #[inline]
    pub(super) fn own(&mut self) -> &mut BytesMut {
        &mut self.own
    }

    /// Appends `value` as postcard. `buffers` are those of its fields that need not be copied.
    #[inline]
    pub(super) fn encode<'a>(
        &mut self,
        value: &impl Serialize,
        buffers: impl Iterator<Item = &'a Bytes>,
    ) -> io::Result<()> {
        let buffers = buffers.filter(|buffer| buffer.len() >= WORTH_SHARING).peekable();
        postcard::serialize_with_flavor(value, Gather { to: self, buffers })
            .map_err(io::Error::other)
    }

    #[inline]
    pub(super) fn end(&self) -> End {
        End { own: self.own.len(), shared: self.shared.len(), len: self.remaining() }
    }

    pub(super) fn truncate(&mut self, end: End) {
        self.own.truncate(end.own);
        self.shared.truncate(end.shared);
        self.shared_bytes = end.len - end.own;
    }

    /// Gives back the memory that a burst has taken, if all has been written.
    pub(super) fn shrink(&mut self) {
        if !self.has_remaining() {
            *self = Self::new(self.may_share);
        }
    }

    fn own_before(&self, mark: usize) -> usize {
        mark.wrapping_sub(self.consumed)
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let stops = self.shared.iter().map(|(mark, it)| (self.own_before(*mark), &it[..]));
        let pieces = stops.chain([(self.own.len(), &[][..])]).flat_map(move |(end, shared)| {
            [&self.own[std::mem::replace(&mut start, end)..end], shared]
        });
        pieces.filter(|piece| !piece.is_empty())
    }
}

impl Buf for WriteBuffer {
    #[inline]
    fn remaining(&self) -> usize {
        self.own.len() + self.shared_bytes
    }

    fn chunk(&self) -> &[u8] {
        self.pieces().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(self.pieces()).map(|(it, piece)| *it = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while count > 0 {
            let before = self.shared.front().map_or(count, |(mark, _)| self.own_before(*mark));
            let own = before.min(count);
            // Clearing keeps the buffer's start, which is in the cache.
            if own == self.own.len() {
                self.own.clear()
            } else {
                self.own.advance(own)
            }
            (self.consumed, count) = (self.consumed.wrapping_add(own), count - own);
            if let Some((_, payload)) = self.shared.front_mut() {
                let shared = payload.len().min(count);
                payload.advance(shared);
                (self.shared_bytes, count) = (self.shared_bytes - shared, count - shared);
                self.shared.pop_front_if(|(_, payload)| payload.is_empty());
            }
        }
    }
}

/// Serde hands over only a slice, so a buffer is known again by its address.
struct Gather<'a, I: Iterator> {
    to: &'a mut WriteBuffer,
    buffers: Peekable<I>,
}

impl<'a, I: Iterator<Item = &'a Bytes>> Flavor for Gather<'_, I> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.to.own.put_u8(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        let Self { to, buffers } = self;
        if bytes.len() >= WORTH_SHARING
            && to.may_share
            && let Some(buffer) = buffers.next_if(|buffer| ptr::eq(&buffer[..], bytes))
        {
            to.shared.push_back((to.consumed.wrapping_add(to.own.len()), buffer.clone()));
            to.shared_bytes += buffer.len();
        } else {
            to.own.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_payloads_are_written_in_their_places_however_the_socket_cuts_them() {
        let payloads = [5000, 10, 4096, 0, 9000].map(|len| Bytes::from(vec![len as u8; len]));
        let value = (7_u8, &payloads, "end");
        let expected = postcard::to_allocvec(&value).unwrap().repeat(3);
        for step in [1, 3, 4095, 4099, 20_000] {
            let (mut buffer, mut written) = (WriteBuffer::new(true), Vec::new());
            for _ in 0..3 {
                buffer.encode(&value, payloads.iter()).unwrap();
                let end = buffer.end();
                buffer.encode(&value, payloads.iter()).unwrap();
                buffer.truncate(end);
                assert!(buffer.own.len() < 100, "the large ones are not copied");
                written.extend(buffer.copy_to_bytes(step.min(buffer.remaining())));
            }
            while buffer.has_remaining() {
                let mut slices = [IoSlice::new(&[]); 3];
                let filled = buffer.chunks_vectored(&mut slices);
                let before = written.len();
                written.extend(slices[..filled].iter().flat_map(|it| it.iter()).take(step));
                buffer.advance(written.len() - before);
            }
            assert!(written == expected, "in steps of {step}");
        }
    }
}

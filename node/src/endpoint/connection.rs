//! Frames over one TCP connection, written and read in batches.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    net::IpAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    limits,
    refusal::invalid,
    secure::{Cipher, Proof, Secured, Stream, TAG_BYTES},
    wire::Wire,
    write_buffer::WriteBuffer,
};
use crate::recycler::Recycler;

const HEADER_BYTES: usize = size_of::<u32>();
/// Reads start small, so that an idle or unproven connection costs little, and double under load.
const FIRST_READ_BYTES: usize = 1024;
const MAX_READ_BYTES: usize = 256 * 1024;
const LARGE_FRAME_BYTES: usize = MAX_READ_BYTES / 8;
/// About a send buffer.
const SPENT_BUFFERS: usize = 8;
const PIECES_IN_A_WRITE: usize = 64;

pub(super) struct Connection {
    pub(super) wire: Wire,
    /// Where its other end is.
    pub(super) host: IpAddr,
    pub(super) proof: Proof,
    stream: Box<dyn Stream>,
    cipher: Option<Cipher>,
    incoming: BytesMut,
    pub(super) spent: Recycler<MAX_READ_BYTES, SPENT_BUFFERS>,
    outgoing: WriteBuffer,
    /// TLS may hold back bytes that it has taken.
    is_flushed: bool,
    read_bytes: usize,
}

/// A frame, or the rest of one. If it is large, what is decoded from it may keep its `buffer`.
#[derive(Clone, Copy)]
pub(crate) struct Inbound<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) buffer: Option<&'a Bytes>,
}

/// What one read from the socket brought.
pub(super) struct Filled {
    pub(super) bytes: usize,
    /// The socket may hold more, and no wake-up is arranged for it.
    pub(super) more: bool,
}

impl Connection {
    pub(super) fn new(Secured { stream, wire, cipher, proof }: Secured, host: IpAddr) -> Self {
        // The group key seals each frame where it lies.
        let (incoming, outgoing) = (BytesMut::new(), WriteBuffer::new(cipher.is_none()));
        let (host, is_flushed, read_bytes) = (host.to_canonical(), true, FIRST_READ_BYTES);
        Self {
            wire,
            host,
            proof,
            stream,
            cipher,
            incoming,
            spent: Recycler::default(),
            outgoing,
            is_flushed,
            read_bytes,
        }
    }

    /// Bytes that the socket has not taken yet.
    pub(super) fn queued_bytes(&self) -> usize {
        self.outgoing.remaining()
    }

    /// Gives back the memory that a burst has taken.
    pub(super) fn shrink(&mut self) {
        self.outgoing.shrink();
    }

    /// Adds the frame that `write` appends to the next batch, and gives its length.
    #[inline]
    pub(super) fn queue(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<usize> {
        self.queue_shared(|to| write(to.own()))
    }

    #[inline]
    pub(super) fn queue_shared(
        &mut self,
        write: impl FnOnce(&mut WriteBuffer) -> io::Result<()>,
    ) -> io::Result<usize> {
        let start = self.outgoing.end();
        self.outgoing.own().put_u32_le(0);
        let written = write(&mut self.outgoing);
        let length = self.outgoing.remaining() - start.len - HEADER_BYTES;
        if written.is_err() || length > limits::FRAME_BYTES {
            self.outgoing.truncate(start);
            written?;
            return Err(invalid(format!("a frame of {length} bytes is too large to send")));
        }
        let (header, body) = self.outgoing.own()[start.own..].split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&(length as u32).to_le_bytes());
        if let Some(tag) = self.cipher.as_mut().map(|cipher| cipher.seal(body)) {
            self.outgoing.own().extend_from_slice(tag.as_ref());
        }
        self.is_flushed = false;
        Ok(length)
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.outgoing.has_remaining() {
            let (stream, first) = (Pin::new(&mut self.stream), self.outgoing.chunk());
            let written = if first.len() == self.outgoing.remaining() {
                stream.poll_write(cx, first)
            } else {
                let mut pieces = [IoSlice::new(&[]); PIECES_IN_A_WRITE];
                let count = self.outgoing.chunks_vectored(&mut pieces);
                stream.poll_write_vectored(cx, &pieces[..count])
            };
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.outgoing.advance(written),
            }
        }
        if !self.is_flushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads a bounded amount. Take every whole frame before the next call.
    pub(super) fn fill(&mut self, cx: &mut Context<'_>) -> io::Result<Filled> {
        let mut filled = Filled { bytes: 0, more: true };
        while filled.more && filled.bytes < MAX_READ_BYTES {
            match self.poll_read(cx) {
                Poll::Ready(Ok(bytes)) => filled.bytes += bytes,
                // What came before the end is still good, and the next call finds the end again.
                Poll::Ready(Err(_)) if filled.bytes > 0 => break,
                Poll::Ready(Err(error)) => return Err(error),
                Poll::Pending => filled.more = false,
            }
        }
        Ok(filled)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.make_room();
        let room = &mut self.incoming;
        let wanted = self.read_bytes.min(room.capacity() - room.len());
        // Tokio knows whether the socket is readable, so a quiet link costs no system call.
        let bytes = ready!(pin!(self.stream.read_buf(&mut room.limit(wanted))).poll(cx))?;
        if bytes == self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(2 * bytes);
        }
        Poll::Ready(if bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) })
    }

    /// While earlier frames are kept, their buffer is used up before the next is begun.
    fn make_room(&mut self) {
        let Self { incoming: room, spent, read_bytes, .. } = self;
        if room.try_reclaim(*read_bytes) || room.capacity() - room.len() >= *read_bytes / 8 {
            return;
        }
        if *read_bytes < MAX_READ_BYTES || room.len() > MAX_READ_BYTES / 2 {
            return room.reserve(*read_bytes);
        }
        spent.renew(room);
    }

    /// Gives the next whole frame to `take`. One that claims over `limit` is refused by its header.
    pub(super) fn next_frame<T>(
        &mut self,
        limit: usize,
        take: impl FnOnce(Inbound<'_>) -> T,
    ) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.incoming.split_first_chunk_mut() else { return Ok(None) };
        let length = u32::from_le_bytes(*header) as usize;
        if length > limit {
            return Err(invalid(format!("it sent a frame over the limit of {limit} bytes")));
        }
        let length = length + if self.cipher.is_some() { TAG_BYTES } else { 0 };
        let Some(frame) = rest.get_mut(..length) else { return Ok(None) };
        let content = match &mut self.cipher {
            Some(cipher) => HEADER_BYTES..HEADER_BYTES + cipher.open(frame)?.len(),
            None => HEADER_BYTES..HEADER_BYTES + length,
        };
        if length >= LARGE_FRAME_BYTES {
            let frame = self.incoming.split_to(HEADER_BYTES + length).freeze();
            return Ok(Some(take(Inbound { bytes: &frame[content], buffer: Some(&frame) })));
        }
        let taken = take(Inbound { bytes: &self.incoming[content], buffer: None });
        self.incoming.advance(HEADER_BYTES + length);
        Ok(Some(taken))
    }

    pub(super) async fn write(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<()> {
        self.queue(write)?;
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    pub(super) async fn read<T>(
        &mut self,
        limit: usize,
        read: impl Fn(&[u8]) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            if let Some(content) = self.next_frame(limit, |frame| read(frame.bytes))? {
                return content;
            }
            poll_fn(|cx| self.poll_read(cx)).await?;
        }
    }

    /// Writes what is queued, and waits for the other end to close. Closing with unread input would
    /// reset the connection, and could destroy those last frames.
    pub(super) async fn close(mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }
}

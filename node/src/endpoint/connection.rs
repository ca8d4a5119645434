//! Frames over one TCP connection, written and read in batches.

use std::{
    future::poll_fn,
    io,
    net::IpAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    limits,
    refusal::invalid,
    secure::{Cipher, Proof, Secured, Stream, TAG_BYTES},
    wire::Wire,
};

const HEADER_BYTES: usize = size_of::<u32>();
/// Reads start small, so that an idle or unproven connection costs little, and double under load.
const FIRST_READ_BYTES: usize = 1024;
const MAX_READ_BYTES: usize = 256 * 1024;

pub(super) struct Connection {
    pub(super) wire: Wire,
    /// Where its other end is.
    pub(super) host: IpAddr,
    pub(super) proof: Proof,
    stream: Box<dyn Stream>,
    cipher: Option<Cipher>,
    incoming: BytesMut,
    outgoing: BytesMut,
    /// TLS may hold back bytes that it has taken.
    is_flushed: bool,
    read_bytes: usize,
}

/// What one read from the socket brought.
pub(super) struct Filled {
    pub(super) bytes: usize,
    /// The socket may hold more, and no wake-up is arranged for it.
    pub(super) more: bool,
}

impl Connection {
    pub(super) fn new(Secured { stream, wire, cipher, proof }: Secured, host: IpAddr) -> Self {
        let (incoming, outgoing) = Default::default();
        let (host, is_flushed, read_bytes) = (host.to_canonical(), true, FIRST_READ_BYTES);
        Self { wire, host, proof, stream, cipher, incoming, outgoing, is_flushed, read_bytes }
    }

    /// Bytes that the socket has not taken yet.
    pub(super) fn queued_bytes(&self) -> usize {
        self.outgoing.len()
    }

    /// Adds the frame that `write` appends to the next batch, and gives its length.
    #[inline]
    pub(super) fn queue(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> io::Result<usize> {
        let start = self.outgoing.len();
        self.outgoing.put_u32_le(0);
        let written = write(&mut self.outgoing);
        let length = self.outgoing.len() - start - HEADER_BYTES;
        if written.is_err() || length > limits::FRAME_BYTES {
            self.outgoing.truncate(start);
            written?;
            return Err(invalid(format!("a frame of {length} bytes is too large to send")));
        }
        self.outgoing[start..][..HEADER_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        if let Some(cipher) = &mut self.cipher {
            let tag = cipher.seal(&mut self.outgoing[start + HEADER_BYTES..]);
            self.outgoing.extend_from_slice(tag.as_ref());
        }
        self.is_flushed = false;
        Ok(length)
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &mut self.outgoing;
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written if written == unsent.len() => unsent.clear(),
                written => unsent.advance(written),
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
        let room = &mut self.incoming;
        room.reserve(self.read_bytes);
        // Tokio knows whether the socket is readable, so a quiet link costs no system call.
        let bytes = ready!(pin!(self.stream.read_buf(&mut room.limit(self.read_bytes))).poll(cx))?;
        if bytes == self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(2 * bytes);
        }
        Poll::Ready(if bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) })
    }

    /// Gives the next whole frame to `take`. One that claims over `limit` is refused by its header.
    pub(super) fn next_frame<T>(
        &mut self,
        limit: usize,
        take: impl FnOnce(&[u8]) -> T,
    ) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.incoming.split_first_chunk_mut() else { return Ok(None) };
        let length = u32::from_le_bytes(*header) as usize;
        if length > limit {
            return Err(invalid(format!("it sent a frame over the limit of {limit} bytes")));
        }
        let length = length + if self.cipher.is_some() { TAG_BYTES } else { 0 };
        let Some(frame) = rest.get_mut(..length) else { return Ok(None) };
        let taken = take(match &mut self.cipher {
            Some(cipher) => cipher.open(frame)?,
            None => frame,
        });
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
            if let Some(content) = self.next_frame(limit, &read)? {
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

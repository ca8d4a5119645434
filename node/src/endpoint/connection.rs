//! Frames over one TCP connection, written and read in batches.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    net::TcpStream,
};

use super::{
    cipher::{Cipher, TAG_BYTES},
    invalid, limits,
    wire::Wire,
};
use crate::{codec, key::LinkSecret};

const HEADER_BYTES: usize = size_of::<u32>();
/// Reads start small, so that an idle or unproven connection costs little, and double under load.
const FIRST_READ_BYTES: usize = 1024;
const MAX_READ_BYTES: usize = 256 * 1024;

pub(super) struct Connection {
    pub(super) wire: Wire,
    stream: TcpStream,
    cipher: Option<Cipher>,
    incoming: BytesMut,
    outgoing: BytesMut,
    read_bytes: usize,
}

/// What one read from the socket brought.
pub(super) struct Filled {
    pub(super) bytes: usize,
    /// The socket may hold more, and no wake-up is arranged for it.
    pub(super) more: bool,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, wire: Wire, cipher: Option<Cipher>) -> Self {
        let (incoming, outgoing) = Default::default();
        Self { wire, stream, cipher, incoming, outgoing, read_bytes: FIRST_READ_BYTES }
    }

    pub(super) fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    /// The key that this connection was made with.
    pub(super) fn secret(&self) -> Option<&LinkSecret> {
        self.cipher.as_ref().map(Cipher::secret)
    }

    /// Bytes that the socket has not taken yet.
    pub(super) fn queued_bytes(&self) -> usize {
        self.outgoing.len()
    }

    /// Adds a frame to the next batch. A `()` makes an empty frame.
    pub(super) fn queue(&mut self, content: &impl Serialize) -> io::Result<()> {
        let start = self.outgoing.len();
        self.outgoing.put_u32_le(0);
        let fault = match codec::encode(content, &mut self.outgoing) {
            Ok(length) if length <= limits::FRAME_BYTES => {
                let header = (length as u32).to_le_bytes();
                self.outgoing[start..][..HEADER_BYTES].copy_from_slice(&header);
                if let Some(cipher) = &mut self.cipher {
                    let tag = cipher.seal(&mut self.outgoing[start + HEADER_BYTES..]);
                    self.outgoing.extend_from_slice(tag.as_ref());
                }
                return Ok(());
            }
            Ok(length) => format!("a frame of {length} bytes is too large to send"),
            Err(error) => error.to_string(),
        };
        self.outgoing.truncate(start);
        Err(invalid(fault))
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
        // Tokio answers this from its own state, so a quiet link costs no system call.
        ready!(self.stream.poll_read_ready(cx))?;
        let room = &mut self.incoming;
        room.reserve(self.read_bytes);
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

    pub(super) async fn write(&mut self, content: &impl Serialize) -> io::Result<()> {
        self.queue(content)?;
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    pub(super) async fn read<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<T> {
        loop {
            if let Some(content) = self.next_frame(limit, codec::decode)? {
                return content.map_err(|_| invalid("it sent a frame that does not decode"));
            }
            poll_fn(|cx| self.poll_read(cx)).await?;
        }
    }

    /// Writes what is queued, and waits for the other end to close. Closing with unread input would
    /// reset the connection, and could destroy those last frames.
    pub(super) async fn close(mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        poll_fn(|cx| Pin::new(&mut self.stream).poll_shutdown(cx)).await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }
}

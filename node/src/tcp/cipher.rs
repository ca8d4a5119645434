//! Encryption of a TCP stream, by the Noise protocol with the group key as pre-shared key.
//!
//! Both ends add a fresh ephemeral key, so a recorded connection can be neither replayed nor, if
//! the group key leaks later, read.

use std::io;

use bytes::{Buf, BytesMut};
use snow::{Builder, HandshakeState, TransportState};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Refusal;
use crate::{Keyring, key::LinkSecret};

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const TAG_BYTES: usize = 16;
/// Each handshake message is an ephemeral key and a tag.
const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;
const MAX_PLAIN_BYTES: usize = u16::MAX as usize - TAG_BYTES;
/// Keeps each key under 4 GiB, far inside the bounds of AES-GCM.
const RECORDS_PER_KEY: u64 = 1 << 16;

pub(super) struct Cipher {
    state: TransportState,
    secret: LinkSecret,
}

impl Cipher {
    pub(super) async fn initiate(
        stream: &mut TcpStream,
        keys: &Keyring,
        prologue: &[u8],
    ) -> Result<Self, Refusal> {
        let secret = keys.link_secrets()[0];
        let mut noise = begin(&secret, prologue, Builder::build_initiator);
        let mut message = [0; HANDSHAKE_BYTES];
        noise.write_message(&[], &mut message).map_err(io::Error::other)?;
        stream.write_all(&message).await?;
        stream.read_exact(&mut message).await?;
        noise.read_message(&message, &mut []).map_err(|_| Refusal::WrongKey)?;
        Self::finish(noise, secret)
    }

    pub(super) async fn respond(
        stream: &mut TcpStream,
        keys: &Keyring,
        prologue: &[u8],
    ) -> Result<Self, Refusal> {
        let mut message = [0; HANDSHAKE_BYTES];
        stream.read_exact(&mut message).await?;
        for secret in keys.link_secrets() {
            let mut noise = begin(&secret, prologue, Builder::build_responder);
            if noise.read_message(&message, &mut []).is_ok() {
                noise.write_message(&[], &mut message).map_err(io::Error::other)?;
                stream.write_all(&message).await?;
                return Self::finish(noise, secret);
            }
        }
        // An answer that cannot be opened tells the dialler why, where a closed socket would not.
        stream.write_all(&[0; HANDSHAKE_BYTES]).await?;
        Err(Refusal::WrongKey)
    }

    fn finish(noise: HandshakeState, secret: LinkSecret) -> Result<Self, Refusal> {
        Ok(Self { state: noise.into_transport_mode().map_err(io::Error::other)?, secret })
    }

    pub(super) fn secret(&self) -> &LinkSecret {
        &self.secret
    }

    /// Appends `plain` to `wire` as records.
    pub(super) fn seal(&mut self, plain: &[u8], wire: &mut BytesMut) -> io::Result<()> {
        for chunk in plain.chunks(MAX_PLAIN_BYTES) {
            let length = chunk.len() + TAG_BYTES;
            wire.extend_from_slice(&(length as u16).to_le_bytes());
            let start = wire.len();
            wire.resize(start + length, 0);
            self.state.write_message(chunk, &mut wire[start..]).map_err(io::Error::other)?;
            if self.state.sending_nonce().is_multiple_of(RECORDS_PER_KEY) {
                self.state.rekey_outgoing();
            }
        }
        Ok(())
    }

    /// Moves the content of every whole record in `wire` to `plain`.
    pub(super) fn open(&mut self, wire: &mut BytesMut, plain: &mut BytesMut) -> io::Result<()> {
        while let Some((length, rest)) = wire.split_first_chunk()
            && let Some(record) = rest.get(..usize::from(u16::from_le_bytes(*length)))
        {
            let start = plain.len();
            // With room for the tag as well, `snow` decrypts in place and allocates nothing.
            plain.resize(start + record.len(), 0);
            let opened = self.state.read_message(record, &mut plain[start..]);
            plain.truncate(start + *opened.as_ref().unwrap_or(&0));
            opened.map_err(|_| super::invalid("a record was altered or replayed on the way"))?;
            wire.advance(length.len() + record.len());
            if self.state.receiving_nonce().is_multiple_of(RECORDS_PER_KEY) {
                self.state.rekey_incoming();
            }
        }
        Ok(())
    }
}

fn begin<'a>(
    secret: &'a LinkSecret,
    prologue: &'a [u8],
    role: fn(Builder<'a>) -> Result<HandshakeState, snow::Error>,
) -> HandshakeState {
    let builder = PATTERN.parse().map(Builder::new);
    builder
        .and_then(|builder| role(builder.psk(0, secret)?.prologue(prologue)?))
        .expect("the pattern is constant, and its primitives are compiled in")
}

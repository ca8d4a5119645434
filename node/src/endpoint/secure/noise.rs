//! Encryption of a TCP stream, by the Noise protocol with the group key as pre-shared key.
//!
//! Both ends add a fresh ephemeral key, so a recorded connection can be neither replayed nor, if
//! the group key leaks later, read.

use std::io;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, Tag, UnboundKey};
use snow::{Builder, HandshakeState};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    Keyring,
    endpoint::refusal::{Refusal, invalid},
    key::LinkSecret,
};

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const KEY_BYTES: usize = 32;
pub(crate) const TAG_BYTES: usize = 16;
/// Each handshake message is an ephemeral key and a tag.
const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;
/// Keeps each key within 4 GiB, far inside the bounds of AES-GCM.
const FRAMES_PER_KEY: u64 = 4096;

pub(crate) struct Cipher {
    sending: Direction,
    receiving: Direction,
    secret: LinkSecret,
}

impl Cipher {
    pub(crate) async fn initiate(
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
        Ok(Self::finish(noise, secret))
    }

    pub(crate) async fn respond(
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
                return Ok(Self::finish(noise, secret));
            }
        }
        // An answer that cannot be opened tells the dialler why, where a closed socket would not.
        stream.write_all(&[0; HANDSHAKE_BYTES]).await?;
        Err(Refusal::WrongKey)
    }

    fn finish(mut noise: HandshakeState, secret: LinkSecret) -> Self {
        let (dialler, acceptor) = noise.dangerously_get_raw_split();
        let (sending, receiving) =
            if noise.is_initiator() { (dialler, acceptor) } else { (acceptor, dialler) };
        Self { sending: Direction::new(&sending), receiving: Direction::new(&receiving), secret }
    }

    pub(crate) fn secret(&self) -> &LinkSecret {
        &self.secret
    }

    /// Encrypts the next frame in place, and returns the tag that must follow it.
    pub(crate) fn seal(&mut self, frame: &mut [u8]) -> Tag {
        let tag = self.sending.seal(self.sending.frames, frame);
        self.sending.advance();
        tag
    }

    /// Decrypts the next frame in place, given with its tag.
    pub(crate) fn open<'a>(&mut self, tagged: &'a mut [u8]) -> io::Result<&'a mut [u8]> {
        let Direction { key, frames } = &self.receiving;
        let frame = key
            .open_in_place(nonce(*frames), Aad::empty(), tagged)
            .map_err(|_| invalid("a frame was altered or replayed on the way"))?;
        self.receiving.advance();
        Ok(frame)
    }
}

/// What Noise calls a `CipherState`. That of `snow` copies every byte and stops at 64 KiB, which
/// costs about as much again as the encryption.
struct Direction {
    key: LessSafeKey,
    frames: u64,
}

impl Direction {
    fn new(key: &[u8; KEY_BYTES]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, key).expect("the length is that of AES-256");
        Self { key: LessSafeKey::new(key), frames: 0 }
    }

    fn seal(&self, number: u64, bytes: &mut [u8]) -> Tag {
        let tag = self.key.seal_in_place_separate_tag(nonce(number), Aad::empty(), bytes);
        tag.expect("a frame is far shorter than AES-GCM allows")
    }

    fn advance(&mut self) {
        self.frames += 1;
        if self.frames.is_multiple_of(FRAMES_PER_KEY) {
            let mut next = [0; KEY_BYTES];
            _ = self.seal(u64::MAX, &mut next);
            self.key = Self::new(&next).key;
        }
    }
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[NONCE_LEN - size_of::<u64>()..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A cipher of ours, and the other end as `snow` alone would run it.
    fn ends(ours_dials: bool) -> (Cipher, snow::TransportState) {
        let (secret, mut message) = ([7; KEY_BYTES], [0; HANDSHAKE_BYTES]);
        let mut dialler = begin(&secret, b"", Builder::build_initiator);
        let mut acceptor = begin(&secret, b"", Builder::build_responder);
        dialler.write_message(&[], &mut message).unwrap();
        acceptor.read_message(&message, &mut []).unwrap();
        acceptor.write_message(&[], &mut message).unwrap();
        dialler.read_message(&message, &mut []).unwrap();
        let (ours, theirs) = if ours_dials { (dialler, acceptor) } else { (acceptor, dialler) };
        (Cipher::finish(ours, secret), theirs.into_transport_mode().unwrap())
    }

    #[test]
    fn frames_are_noise_transport_messages_across_changes_of_key() {
        for (mut ours, mut snow) in [ends(true), ends(false)] {
            for number in 1..=10_000u32 {
                let (plain, mut tagged) = (number.to_le_bytes(), [0; 4 + TAG_BYTES]);
                snow.write_message(&plain, &mut tagged).unwrap();
                assert_eq!(ours.open(&mut tagged).unwrap(), plain);

                let (mut sealed, mut opened) = (plain, [0; 4]);
                let tag = ours.seal(&mut sealed);
                snow.read_message(&[&sealed, tag.as_ref()].concat(), &mut opened).unwrap();
                assert_eq!(opened, plain);
                if number % 4096 == 0 {
                    snow.rekey_incoming();
                    snow.rekey_outgoing();
                }
            }
        }
    }

    #[test]
    fn a_frame_that_is_early_altered_reflected_or_replayed_does_not_open() {
        let (mut ours, mut snow) = ends(true);
        let [first, second] = [b"1", b"2"].map(|plain| {
            let mut tagged = vec![0; 1 + TAG_BYTES];
            snow.write_message(plain, &mut tagged).unwrap();
            tagged
        });
        let altered = [&[!first[0]], &first[1..]].concat();
        let reflected = ours.seal(&mut []).as_ref().to_vec();
        let opened = [second.clone(), altered, reflected, first.clone(), first, second]
            .map(|mut tagged| ours.open(&mut tagged).is_ok());
        assert_eq!(opened, [false, false, false, true, false, true]);
    }
}

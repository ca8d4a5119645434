//! Messages with an idempotency key, which can be sent again when their outcome is unknown.

use ordercast_protocol::keys::{KeyTable, MessageKey, Repeat};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{
    handoff::encode,
    outbox::{Wish, copy},
    sender::Sender,
};
use crate::{SendOnceError, Unconfirmed};

/// Where a message with a key was delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// Its position, which is the same for every try.
    pub position: u64,
    /// Whether an earlier try had put it there, so that this one delivered nothing.
    pub is_repeat: bool,
}

impl<T: Serialize> Sender<T> {
    /// Sends a message unless any member has sent one with this `key`, and waits until it has been
    /// delivered here. If that fails or is cancelled, repeat the call at any member.
    ///
    /// The group remembers its last [`REMEMBERED_KEYS`](Placed::REMEMBERED_KEYS) keys, through
    /// restarts and in its snapshots. An older key counts as new. A repeat takes no position, and no
    /// receiver sees it. Keep receiving meanwhile.
    ///
    /// # Errors
    /// The message was not sent, its outcome is unknown, or the key was used for another.
    pub async fn send_once(&self, key: &[u8], message: &T) -> Result<Placed, SendOnceError> {
        self.send_once_raw(key, &encode(message)?).await
    }
}

impl<T> Sender<T> {
    /// Like [`send_once`](Self::send_once), for bytes that travel as they are.
    ///
    /// # Errors
    /// The message was not sent, its outcome is unknown, or the key was used for another.
    pub async fn send_once_raw(&self, key: &[u8], payload: &[u8]) -> Result<Placed, SendOnceError> {
        if !self.order.is_total() {
            return Err(SendOnceError::Unordered);
        }
        self.handoff.check_size(payload)?;
        self.handoff.switchboard.pass_gate().await?;
        let id = *digest(&SHA256, key).as_ref().first_chunk().expect("a hash has 32 bytes");
        let (key, (claim, outcome)) =
            (MessageKey::new(id, crc32fast::hash(payload)), oneshot::channel());
        let mut claim = Some(claim);
        self.offer(copy(payload), || claim.take().map(|claim| Wish::Once(key, claim))).await?;
        match outcome.await {
            Ok(Ok(Some(position))) => Ok(Placed { position, is_repeat: false }),
            Ok(Err(Repeat { position, is_same: true, .. })) => {
                Ok(Placed { position, is_repeat: true })
            }
            Ok(Err(Repeat { position, .. })) => Err(SendOnceError::KeyReused { position }),
            Ok(Ok(None)) | Err(_) => Err(Unconfirmed.into()),
        }
    }
}

impl Placed {
    /// A key is remembered until at least so many others have followed it: 262,144.
    pub const REMEMBERED_KEYS: usize = KeyTable::CAPACITY;
}

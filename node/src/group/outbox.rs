//! Own messages on their way from the senders to the layer.
//!
//! They are encoded straight into the form in which the layer sends them. So a small message is written
//! once, and from there on only whole buffers are counted and passed along.

use std::{collections::VecDeque, mem, time::Duration};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ordercast_protocol::{
    Framed, Framing,
    keys::{MessageKey, Repeat},
    parcel::{Manner, Parcel, Parcels},
};
use tokio::sync::oneshot;

use crate::{CodecError, SendError, recycler::Recycler};

/// The most that every layer sends in one piece.
pub(super) const PARCEL_BYTES: usize = 63 << 10;
/// An outbox that is below both limits admits any one message.
const MOST_MESSAGES: usize = 2048;
const MOST_BYTES: usize = 2 * PARCEL_BYTES;

/// Waits for the position of an own message, or to hear that it was a repeat. Dropping it means
/// "unconfirmed".
pub(crate) type Claimant = oneshot::Sender<Result<Option<u64>, Repeat>>;

/// What a sender asks for one message.
pub(crate) enum Wish {
    /// To be told its position.
    Receipt(Claimant),
    CausalOnly,
    Once(MessageKey, Claimant),
}

/// Own messages, with the claims on those at some indices.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) parcels: Parcels,
    pub(crate) claims: VecDeque<(u64, Claimant)>,
}

pub(crate) struct Outbox {
    framing: Framing,
    max_message_bytes: usize,
    closed: Outgoing,
    open: BytesMut,
    spent: Recycler<PARCEL_BYTES, 0>,
    /// How much of `open` is whole messages. A failed encoding may leave more.
    whole: usize,
    /// What the last message took, which is the best guess for the next.
    expected: usize,
    /// What has come since the outbox was last emptied, and how many messages ever have.
    messages: usize,
    bytes: usize,
    accepted: u64,
}

impl Outbox {
    pub(crate) fn new(framing: Framing, max_message_bytes: usize) -> Self {
        let (closed, open, spent, whole, expected, messages, bytes, accepted) = Default::default();
        Self {
            framing,
            max_message_bytes,
            closed,
            open,
            spent,
            whole,
            expected,
            messages,
            bytes,
            accepted,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.messages
    }

    pub(super) fn is_full(&self) -> bool {
        self.messages >= MOST_MESSAGES || self.bytes >= MOST_BYTES
    }

    /// Appends the message that `encode` writes. `accepted` runs before any other can follow, and may
    /// have a wish for it.
    #[inline]
    pub(super) fn push(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> Result<usize, CodecError>,
        accepted: impl FnOnce() -> Option<Wish>,
    ) -> Result<(), SendError> {
        let prefix = self.framing.prefix_bytes();
        self.open.truncate(self.whole);
        if self.open.capacity().min(PARCEL_BYTES) < self.whole + self.expected.max(prefix) {
            self.renew();
        }
        self.open.put_u32_le(0);
        self.open.truncate(self.whole + prefix);
        let bytes = match encode(&mut self.open) {
            Ok(bytes) if bytes <= self.max_message_bytes => bytes,
            failed => return Err(self.refuse(failed)),
        };
        self.expected = PARCEL_BYTES.min(prefix + bytes);
        let manner = accepted().map_or(Manner::Plain, |wish| self.grant(wish));
        if !matches!(manner, Manner::Plain) || self.open.len() > PARCEL_BYTES {
            self.set_apart(manner);
        }
        if let Some(frame) = self.open.get_mut(self.whole..).filter(|frame| !frame.is_empty()) {
            self.framing.write_length(frame, bytes);
        }
        self.whole = self.open.len();
        self.count(prefix + bytes);
        Ok(())
    }

    /// Appends `message` without a copy.
    pub(super) fn adopt(&mut self, message: Bytes) -> Result<(), SendError> {
        if message.len() > self.max_message_bytes {
            return Err(self.refuse(Ok(message.len())));
        }
        self.close_parcel();
        self.count(message.len());
        self.closed.parcels.push(Parcel::One(message, Manner::Plain));
        Ok(())
    }

    pub(super) fn drain_into(&mut self, outgoing: &mut Outgoing) {
        self.close_parcel();
        self.closed.parcels.drain().for_each(|parcel| outgoing.parcels.push(parcel));
        outgoing.claims.append(&mut self.closed.claims);
        (self.messages, self.bytes) = (0, 0);
    }

    /// Drops the messages, and the spare buffers, which a sender that is kept would keep too.
    pub(super) fn discard(&mut self) {
        self.drain_into(&mut Outgoing::default());
        self.spent = Recycler::default();
    }

    /// See [`Recycler::review`].
    pub(super) fn review_buffers(&mut self, round_trip: Duration) {
        self.spent.review(round_trip);
    }

    #[inline]
    fn count(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes;
        self.accepted += 1;
    }

    fn grant(&mut self, wish: Wish) -> Manner {
        let (claim, manner) = match wish {
            Wish::Receipt(claim) => (Some(claim), Manner::Plain),
            Wish::CausalOnly => (None, Manner::CausalOnly),
            Wish::Once(key, claim) => (Some(claim), Manner::Keyed(key)),
        };
        self.closed.claims.extend(claim.map(|claim| (self.accepted, claim)));
        manner
    }

    /// The message that was just encoded cannot share a parcel with those before it.
    fn set_apart(&mut self, manner: Manner) {
        self.close_parcel();
        let is_large = self.open.len() > PARCEL_BYTES;
        if !matches!(manner, Manner::Plain) || is_large {
            // What follows must not keep a large buffer alive.
            let mut message = if is_large { mem::take(&mut self.open) } else { self.open.split() };
            message.advance(self.framing.prefix_bytes());
            self.closed.parcels.push(Parcel::One(message.freeze(), manner));
        }
    }

    #[cold]
    fn refuse(&mut self, encoded: Result<usize, CodecError>) -> SendError {
        // The buffer may have grown to any size, and the earlier messages must not keep it alive.
        self.open = self.open[..self.whole].into();
        let limit = self.max_message_bytes;
        encoded.map_or_else(SendError::Encode, |bytes| SendError::TooLarge { bytes, limit })
    }

    #[cold]
    fn renew(&mut self) {
        self.close_parcel();
        self.spent.renew(&mut self.open);
    }

    fn close_parcel(&mut self) {
        if self.whole > 0 {
            let bytes = self.open.split_to(mem::take(&mut self.whole)).freeze();
            let messages = Framed::new(bytes, self.framing).expect("each length was written here");
            self.closed.parcels.push(Parcel::Many(messages));
        }
    }
}

/// Encodes `payload` as it is.
pub(super) fn copy(payload: &[u8]) -> impl Fn(&mut BytesMut) -> Result<usize, CodecError> {
    |buffer| {
        buffer.extend_from_slice(payload);
        Ok(payload.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_of_any_sizes_come_out_as_they_went_in_whatever_is_refused_between() {
        let sizes = [0, 1, 100, 30_000, PARCEL_BYTES - 4, PARCEL_BYTES - 2, PARCEL_BYTES, 70_000];
        let pairs = sizes.iter().flat_map(|a| sizes.iter().flat_map(move |b| [*a, *a, *b]));
        let sent: Vec<Bytes> = pairs.zip(0_u32..).map(|(it, n)| vec![n as u8; it].into()).collect();
        for framing in [Framing::Short, Framing::Long] {
            let (mut outbox, mut outgoing) = (Outbox::new(framing, 70_000), Outgoing::default());
            for (index, message) in sent.iter().enumerate() {
                let wish = || (index % 7 == 0).then_some(Wish::CausalOnly);
                match index % 11 {
                    0 => outbox.adopt(message.clone()).unwrap(),
                    _ => outbox.push(copy(message), wish).unwrap(),
                }
                if index % 5 == 0 {
                    let refusal = outbox.push(copy(&[9; 70_001]), || unreachable!());
                    assert_eq!(refusal, Err(SendError::TooLarge { bytes: 70_001, limit: 70_000 }));
                    assert_eq!(outbox.open.capacity(), outbox.whole);
                } else if index % 13 == 0 {
                    outbox.drain_into(&mut outgoing);
                }
            }
            outbox.drain_into(&mut outgoing);
            let fits = |it: &Parcel| matches!(it, Parcel::One(..)) || it.bytes() <= PARCEL_BYTES;
            let parcels = Vec::from_iter(outgoing.parcels.drain());
            assert!(parcels.iter().all(fits));
            assert!(parcels.iter().any(|parcel| parcel.messages() > 2));
            assert!(parcels.into_iter().flat_map(Parcel::into_messages).eq(sent.clone()));
        }
    }
}

//! Many deliveries in one value, for a driver that passes them on to another task or thread.

use core::hint::black_box;

use bytes::Bytes;

use crate::{Delivery, Framing, Run};

/// Lengths that are closer than this lie on lines that the processor fetches ahead by itself.
const FAR_APART_BYTES: usize = 256;

/// Messages of one sender that follow each other in the order. Iterating slices them off.
#[derive(Debug, Clone)]
pub struct Batch<S = Run> {
    first: Delivery<Bytes, S>,
    len: usize,
    /// How many messages have been taken, and how many bytes.
    taken: (usize, usize),
    framing: Framing,
}

impl<S> Batch<S> {
    /// `first` has the numbers of the first message, and as its payload all `len` of them.
    pub fn new(first: Delivery<Bytes, S>, len: usize, framing: Framing) -> Self {
        // On a long path the bytes have left the cache, and each length would be a miss that waits for
        // the one before. Loads at the mean distance overlap, and bring most of them in.
        if let Some(stride @ FAR_APART_BYTES..) = first.payload.len().checked_div(len) {
            black_box(first.payload.iter().step_by(stride).fold(0, |all, byte| all ^ byte));
        }
        Self { first, len, taken: (0, 0), framing }
    }

    /// What it was made from.
    pub fn first(&self) -> &Delivery<Bytes, S> {
        &self.first
    }

    /// The same messages, with the first numbered as `renumber` says.
    pub fn map<R>(
        self,
        renumber: impl FnOnce(Delivery<Bytes, S>) -> Delivery<Bytes, R>,
    ) -> Batch<R> {
        let Self { first, len, taken, framing } = self;
        Batch { first: renumber(first), len, taken, framing }
    }
}

impl<S: Clone> Iterator for Batch<S> {
    type Item = Delivery<Bytes, S>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (Delivery { sender, seq, position, own, payload }, (count, offset)) =
            (&self.first, self.taken);
        let length = self.framing.length(&payload[offset..])?;
        let start = offset + self.framing.prefix_bytes();
        self.taken = (count + 1, start + length);
        // The payload is made first, so that its parts have been stored by the time that it is moved.
        let payload = payload.slice(start..start + length);
        let (seq, position) =
            (seq.wrapping_add(count as u64), position.map(|it| it.wrapping_add(count as u64)));
        Some(Delivery { sender: sender.clone(), seq, position, own: *own, payload })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len - self.taken.0, Some(self.len - self.taken.0))
    }
}

impl<S: Clone> ExactSizeIterator for Batch<S> {}

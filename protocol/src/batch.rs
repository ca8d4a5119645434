//! Many deliveries in one value, for a driver that passes them on to another task or thread.

use bytes::{Buf, Bytes};

use crate::{Delivery, Run};

/// How the messages of a [`Batch`] lie in its bytes: each after its length, in little-endian order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// A length takes two bytes.
    Short,
    /// A length takes four.
    Long,
}

/// Messages of one sender that follow each other in the order. Iterating slices them off.
#[derive(Debug, Clone)]
pub struct Batch<S = Run> {
    /// The next delivery, with the bytes of all that are left as its payload.
    rest: Delivery<Bytes, S>,
    len: usize,
    framing: Framing,
}

impl<S> Batch<S> {
    /// `first` has the numbers of the first message, and as its payload all `len` of them.
    pub fn new(first: Delivery<Bytes, S>, len: usize, framing: Framing) -> Self {
        Self { rest: first, len, framing }
    }

    /// The numbers of the next message, with all that are left as the payload.
    pub fn rest(&self) -> &Delivery<Bytes, S> {
        &self.rest
    }

    /// The same messages, with the first numbered as `renumber` says.
    pub fn map<R>(
        self,
        renumber: impl FnOnce(Delivery<Bytes, S>) -> Delivery<Bytes, R>,
    ) -> Batch<R> {
        Batch::new(renumber(self.rest), self.len, self.framing)
    }
}

impl<S: Clone> Iterator for Batch<S> {
    type Item = Delivery<Bytes, S>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        let Delivery { sender, seq, position, own, payload } = &mut self.rest;
        let length = match self.framing {
            Framing::Short => usize::from(payload.get_u16_le()),
            Framing::Long => payload.get_u32_le() as usize,
        };
        let (sender, payload) = (sender.clone(), payload.split_to(length));
        let delivery = Delivery { sender, seq: *seq, position: *position, own: *own, payload };
        (*seq, *position) = (seq.saturating_add(1), position.map(|it| it.saturating_add(1)));
        Some(delivery)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<S: Clone> ExactSizeIterator for Batch<S> {}

//! The application's state, on its way to joiners.
//!
//! Every member takes a snapshot at the cut that admits a joiner, so any of them can serve it. Two
//! applications need not encode one state alike, so a joiner that changes donors starts over.

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Name, Time};

use crate::message::Talk;

const PART_BYTES: usize = 128 << 10;

/// The state as of the start of view `entry`, once the application has provided it.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub(crate) entry: u64,
    pub(crate) state: Option<Bytes>,
}

impl Offer {
    pub(crate) fn part<M>(&self, entry: u64, offset: u64) -> Option<Talk<M>> {
        let state = self.state.as_ref().filter(|_| entry == self.entry)?;
        let start = usize::try_from(offset).ok().filter(|&start| start <= state.len())?;
        let end = state.len().min(start + PART_BYTES);
        Some(Talk::Part { entry, offset, last: end == state.len(), bytes: state.slice(start..end) })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Download {
    pub(crate) entry: u64,
    /// In a total order, the last position that the state includes.
    pub(crate) position: Option<u64>,
    pub(crate) due: Time,
    /// The member that sent the first part.
    donor: Option<Name>,
    received: BytesMut,
    asked: usize,
}

impl Download {
    pub(crate) fn new(entry: u64, position: Option<u64>, now: Time) -> Self {
        Self { entry, position, due: now, donor: None, received: BytesMut::new(), asked: 0 }
    }

    /// Whom to ask next, and for what. `donors` are the members in contact that have the state.
    pub(crate) fn request<M>(&mut self, donors: &[&Name]) -> Option<(Name, Talk<M>)> {
        if self.donor.take_if(|donor| !donors.contains(&&*donor)).is_some() {
            self.received.clear();
        }
        self.asked += 1;
        let next_in_turn = || Some(donors[self.asked.checked_rem(donors.len())?].clone());
        let donor = self.donor.clone().or_else(next_in_turn)?;
        Some((donor, Talk::Fetch { entry: self.entry, offset: self.received.len() as u64 }))
    }

    /// Takes a part, if it is the next one.
    pub(crate) fn accept(&mut self, from: &Name, entry: u64, offset: u64, bytes: &[u8]) -> bool {
        let is_next = entry == self.entry
            && offset == self.received.len() as u64
            && self.donor.get_or_insert_with(|| from.clone()) == from;
        if is_next {
            self.received.extend_from_slice(bytes);
        }
        is_next
    }

    pub(crate) fn finish(self) -> Bytes {
        self.received.freeze()
    }
}

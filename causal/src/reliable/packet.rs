use std::ops::RangeInclusive;

use bytes::Bytes;
use ordercast_protocol::{MemberId, Payload, Versioned};
use serde::{Deserialize, Serialize};

/// The most ranges in one request.
pub(super) const MAX_RANGES: usize = 64;

/// What members of a fixed group send each other. Each packet concerns one member's stream.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packet<T> {
    pub(super) origin: MemberId,
    pub(super) body: Body<T>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Body<T> {
    /// Consecutive entries, from their origin or relayed.
    Data { first: u64, stable: u64, entries: Vec<T> },
    /// The sender's progress in the stream: an acknowledgement, a stability mark or a probe.
    Progress { held: u64, released: u64, stable: u64, wants_reply: bool },
    /// Entries that the sender lacks.
    Request(Vec<RangeInclusive<u64>>),
}

impl<T> Packet<T> {
    /// The member whose stream this concerns.
    pub fn origin(&self) -> MemberId {
        self.origin
    }

    /// The payloads it carries, in order. Acknowledgements and requests carry none.
    pub fn payloads(&self) -> &[T] {
        match &self.body {
            Body::Data { entries, .. } => entries,
            Body::Progress { .. } | Body::Request(_) => &[],
        }
    }
}

impl<T: Payload> Versioned for Packet<T> {
    fn for_wire_1(self) -> Option<Self> {
        Some(self)
    }

    fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        self.payloads().iter().filter_map(T::buffer)
    }
}

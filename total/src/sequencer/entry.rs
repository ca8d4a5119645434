use ordercast_protocol::{Bytes, InvalidMessage, MemberId, Payload, Seat};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{MAX_ASSIGNMENTS, SEQUENCER};
use crate::backlog::check_stamp;

/// The next positions go to this many ordered messages of this sender.
pub(super) type Assignment = (MemberId, u32);
pub(super) type Assignments = SmallVec<[Assignment; MAX_ASSIGNMENTS]>;

/// What a [`Sequencer`](crate::Sequencer) sends through the layer below: a message or an order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequenced<T>(pub(super) Entry<T>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Entry<T> {
    /// The stamp gives a causal order to messages that a view change finds unordered.
    Message {
        stamp: u64,
        terms: Terms,
        payload: T,
    },
    Order(Assignments),
}

/// When a message may be delivered.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Terms {
    /// Whether it takes a position, or is causal-only.
    pub(super) ordered: bool,
    /// Causes that no order accounts for: how many messages of each sender must come first.
    pub(super) after: Vec<(MemberId, u64)>,
}

impl<T> Sequenced<T> {
    /// The application's message, unless this is an order.
    pub fn payload(&self) -> Option<&T> {
        match &self.0 {
            Entry::Message { payload, .. } => Some(payload),
            Entry::Order(_) => None,
        }
    }

    pub(super) fn into_payload(self) -> Option<T> {
        match self.0 {
            Entry::Message { payload, .. } => Some(payload),
            Entry::Order(_) => None,
        }
    }

    pub(super) fn validate(&self, origin: MemberId, seat: Seat) -> Result<(), InvalidMessage> {
        match &self.0 {
            Entry::Message { stamp, terms, .. } => {
                let known = terms.after.iter().all(|&(member, _)| seat.contains(member));
                InvalidMessage::unless(known, "it names a cause from no member")?;
                check_stamp(*stamp)
            }
            Entry::Order(assignments) => {
                InvalidMessage::unless(origin == SEQUENCER, "only the sequencer gives orders")?;
                let known =
                    assignments.iter().all(|&(member, count)| seat.contains(member) && count > 0);
                InvalidMessage::unless(known, "it orders no member's messages")
            }
        }
    }
}

impl<T: Payload> Payload for Sequenced<T> {
    fn size(&self) -> usize {
        match &self.0 {
            Entry::Message { payload, .. } => payload.size(),
            Entry::Order(assignments) => size_of_val(&assignments[..]),
        }
    }

    fn buffer(&self) -> Option<&Bytes> {
        self.payload()?.buffer()
    }
}

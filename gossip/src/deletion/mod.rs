//! Deletion that gives memory back.
//!
//! A deleted key leaves a *tombstone*, which beats the old value wherever the two meet. Once the
//! tombstone is forgotten, nothing would stop a node that missed it from bringing the value back.
//! A timer alone, such as Cassandra's `gc_grace_seconds`, leaves it to the operator to keep such a
//! node out. Here the stores themselves show whether they may meet.
//!
//! **The rule.** A store keeps the sum of the hashes of all tombstones that it has forgotten, and
//! every value travels under its sender's sum. A value is merged only if that sum is the receiver's
//! own. Then the sender had applied each deletion that the receiver has forgotten, so it cannot send
//! what one of them removed. This needs no clock, and no agreement on who the members are.
//!
//! The rest only keeps the sums of healthy nodes equal:
//!
//! - Tombstones are grouped in numbered *epochs*. An epoch is *settled* once a quorum of the
//!   [`voters`] has reported the same tombstones up to it. That takes a quarter of the tombstone time
//!   or more, by each voter's own timer.
//! - The node that settles an epoch forgets the one that lies four behind it, which moves its
//!   *horizon*. Any node that holds the same tombstones *follows* when it hears of that.
//! - A node that cannot follow has missed a deletion for a whole tombstone time. It sets its store
//!   aside, but for its own tombstones, and starts again from the peer's [`History`].
//! - A minority settles nothing, so it forgets nothing, and its deletions outlast any partition.
//!
//! Two sides that had both forgotten deletions could not be merged, since either would bring back
//! what the other had deleted. So the voters agree on each change to their list, in an [`election`].

mod census;
mod collector;
mod convener;
mod election;
mod fate;
mod fates;
mod history;
mod status;
mod voters;

use serde::{Deserialize, Serialize};

pub(crate) use self::{
    census::{Census, mark_run},
    collector::Collector,
    election::{MAX_ROLL_BYTES, Roll},
    fate::{Dating, Fate},
    fates::Fates,
    history::History,
    status::Status,
};

/// Epochs count from 1. They are numbers, and stand for no time of day.
pub(crate) type Epoch = u32;

/// A sum of the hashes of tombstones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Sum(#[serde(with = "postcard::fixint::le")] u64);

impl Sum {
    /// The sum of no tombstones.
    const NONE: Self = Self(0);

    fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

/// The deletions that the sender of a value had applied. A value in the form of version 0.1.0 has
/// the default, which claims none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    forgotten: Sum,
    settled: Sum,
}

impl Provenance {
    pub(crate) fn has_forgotten_as(self, other: Self) -> bool {
        self.forgotten == other.forgotten
    }

    pub(crate) fn claims_nothing(self) -> bool {
        self == Self::default()
    }
}

//! What the collectors of two nodes say to each other.

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use super::{History, Sum};

/// What a node that has opted in tells a few others that have, each repair period.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(super) name: Name,
    /// `None` if it has met no peer, and so has no history that counts.
    pub(super) history: Option<History>,
    /// The sum of the tombstones that it holds up to its settled epoch, if it is complete.
    pub(super) held: Option<Sum>,
    /// The same up to the next epoch, once it has waited for that long enough.
    pub(super) vote: Option<Sum>,
    pub(super) quorum: Quorum,
    pub(super) tombstone_millis: u64,
}

/// Whether a node sees a majority of its voters, and if so how many members it sees.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Quorum {
    None,
    Firm(u32),
    /// One member that has forgotten its past could make all the difference.
    Doubtful(u32),
}

impl Quorum {
    pub(super) fn count(self) -> Option<u32> {
        match self {
            Self::None => None,
            Self::Firm(count) | Self::Doubtful(count) => Some(count),
        }
    }
}

impl Status {
    pub(crate) fn is_sound(&self) -> bool {
        self.history.as_ref().is_none_or(History::is_sound)
    }
}

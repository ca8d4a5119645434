//! The parts that members play in a group that decides by majority.

use core::fmt;

use serde::{Deserialize, Serialize};

/// What a member can be [appointed](crate::Group::appoint) to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Office {
    /// The voter that orders the messages.
    Leader,
    /// It counts towards a majority, and can lead.
    Voter,
    /// It delivers and sends, but never votes or leads, and nobody waits for it.
    Observer,
}

/// Completes "make it".
impl fmt::Display for Office {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leader => "the leader",
            Self::Voter => "a voter",
            Self::Observer => "an observer",
        })
    }
}

/// Why an appointment was not asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ineligible {
    /// The order has no such offices.
    #[error("only a consensus group has observers, or a leader that can be chosen")]
    Unsupported,
    /// The group is below [`Level::SECOND`](crate::Level::SECOND).
    #[error("the group is below level 2")]
    NeedsLevel,
    /// The view has no such member.
    #[error("the view has no member of that name")]
    NoSuchMember,
    /// An observer was to lead.
    #[error("an observer cannot lead: promote it first")]
    NoVote,
    /// The only voter was to observe.
    #[error("it is the only voter, and a group needs one")]
    LastVoter,
}

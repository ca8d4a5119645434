use std::fmt;

use bytes::Bytes;
use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

/// The most metadata that a member can have, in bytes.
pub const MAX_METADATA_BYTES: usize = 128;
/// The accusers that count: the first, and three who confirm it.
pub(super) const MAX_ACCUSERS: usize = 4;

/// What a node believes about a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Health {
    /// It answers.
    Alive,
    /// It missed a probe, and has a while to refute that.
    Suspect,
    /// It did not refute. If it is heard again, it is alive again.
    Dead,
    /// It said that it was leaving.
    Left,
}

impl Health {
    /// Whether the member still takes part: it is alive or suspect.
    pub fn is_present(self) -> bool {
        self <= Self::Suspect
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Alive => "alive",
            Self::Suspect => "suspect",
            Self::Dead => "dead",
            Self::Left => "left",
        })
    }
}

/// One member of the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member<A> {
    /// Its name, which outlives restarts and moves.
    pub name: Name,
    /// Where it is reached.
    pub address: A,
    /// What this node believes about it.
    pub health: Health,
    /// What it says about itself.
    pub metadata: Bytes,
}

/// A claim about a member. Of two claims, the one with the greater [`version`](Self::version) wins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Record<A> {
    pub(super) member: Member<A>,
    /// Only the member raises it, to outbid a claim that is wrong.
    pub(super) incarnation: u64,
    /// Drawn at each start, so that two processes never make claims of the same version.
    pub(super) run: u64,
    /// Hashes of the names of those whose own probes of a suspect failed.
    pub(super) accusers: Vec<u32>,
}

impl<A> Record<A> {
    pub(super) fn version(&self) -> (u64, u64, Health) {
        (self.incarnation, self.run, self.member.health)
    }

    pub(crate) fn is_sound(&self) -> bool {
        // The last incarnation could never be outbid.
        self.incarnation < u64::MAX
            && self.member.metadata.len() <= MAX_METADATA_BYTES
            && self.accusers.len() <= MAX_ACCUSERS
    }
}

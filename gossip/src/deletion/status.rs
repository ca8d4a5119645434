//! What the collectors of two nodes say to each other.

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use super::{
    History, Sum,
    election::{Report, Stance},
};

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
    pub(super) stance: Stance,
    pub(super) tombstone_millis: u64,
    /// A reply gets none, or two nodes that each wait for the other would talk without pause.
    pub(crate) is_reply: bool,
}

impl Status {
    pub(crate) fn is_sound(&self) -> bool {
        self.history.as_ref().is_none_or(History::is_sound)
    }

    pub(super) fn report(&self) -> Report {
        let checkpoint = self.history.as_ref().zip(self.held).map(|(it, held)| it.checkpoint(held));
        Report { stance: self.stance, checkpoint }
    }
}

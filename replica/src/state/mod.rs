//! What every replica holds beside its machine. It follows from the order alone, and is part of every
//! snapshot, so it is the same at every member.

pub(crate) mod checkpoints;
mod clock;
pub(crate) mod roster;
pub(crate) mod sessions;

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use self::{checkpoints::Checkpoints, clock::Clock, roster::Roster, sessions::Sessions};
use crate::{Context, timers::Timers};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The snapshot's header and its event carry these two.
    #[serde(skip)]
    pub(crate) version: u32,
    #[serde(skip)]
    pub(crate) position: u64,
    pub(crate) roster: Roster,
    pub(crate) clock: Clock,
    pub(crate) timers: Timers,
    pub(crate) sessions: Sessions,
    pub(crate) checkpoints: Checkpoints,
}

impl State {
    pub(crate) fn new(version: u32, position: u64) -> Self {
        Self { version, position, ..Self::default() }
    }

    /// For one call of the machine.
    pub(crate) fn context<'a>(&'a mut self, sender: Option<&'a Name>) -> Context<'a> {
        self.checkpoints.has_unchecked_change = true;
        Context {
            position: self.position,
            sender,
            view: &self.roster.view,
            time: self.clock.now(),
            version: self.version,
            timers: &mut self.timers,
        }
    }
}

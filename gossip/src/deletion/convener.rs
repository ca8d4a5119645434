//! When a voter opens a ballot. Nothing here bears on safety.
//!
//! The first present voter opens one as soon as the list should change. Each of the others waits
//! longer than the one before it, in case those cannot.

use std::time::Duration;

use ordercast_protocol::{Name, Time};

use super::{
    Census,
    election::{Election, Stance},
    history::Checkpoint,
    voters::Voters,
};
use crate::Config;

/// A change to less than one in so many voters waits for the next epoch. A new list voids the votes
/// on that, so a large cluster whose members come and go could otherwise never settle one.
const MINOR_CHANGE: usize = 8;

#[derive(Debug)]
pub(super) struct Convener {
    /// How long each step of a ballot may take.
    patience: Duration,
    /// The last stance of this node, when it took that, and its checkpoint then.
    stance: Option<Stance>,
    since: Time,
    checkpoint: Option<Checkpoint>,
    /// The nominees of its last ballot.
    tried: Voters,
}

impl Convener {
    pub(super) fn new(now: Time, config: &Config) -> Self {
        let patience = 2 * config.repair_period.max(config.probe_period);
        Self { patience, stance: None, since: now, checkpoint: None, tried: Voters::default() }
    }

    /// Once a round. Says whether this node has a ballot that is worth asking about each round.
    pub(super) fn tend<A>(
        &mut self,
        now: Time,
        (me, census): (&Name, &Census<A>),
        election: &mut Election,
        checkpoint: Checkpoint,
    ) -> bool {
        let stance = election.stance();
        if self.stance.replace(stance) != Some(stance) {
            (self.since, self.checkpoint) = (now, Some(checkpoint));
        }
        if stance.is_convening() {
            return now.since(self.since) < self.patience;
        }
        let voters = election.voters();
        let mut present = voters.names().filter(|name| census.takes_part(name));
        let Some(rank) = present.position(|name| name == me) else { return false };
        drop(present);

        let nominees = election.nominees(census, Some(checkpoint));
        let changes = if nominees.len() >= 2 { voters.distance(&nominees) } else { 0 };
        let has_settled = self.checkpoint != Some(checkpoint);
        let is_due = changes * MINOR_CHANGE >= voters.len() || (changes > 0 && has_settled);
        let can_answer = |name: &Name| name == me || census.addresses.contains_key(name);
        if !(is_due || stance.is_in_ballot()) || !election.has_prospects(can_answer) {
            self.since = now;
            return false;
        }
        let turns = rank + usize::from(election.has_live_ballot(census) || nominees == self.tried);
        let is_its_turn = now.since(self.since) >= self.patience * turns as u32;
        if is_its_turn {
            self.tried = nominees;
            election.open_ballot();
        }
        is_its_turn
    }
}

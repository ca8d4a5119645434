//! The positions at which replicas compare their digests, and what came of it.
//!
//! A copy must not add to the vote of the member that it was taken from. So a replica that has started,
//! or has been given a state, counts towards a majority only once one has vouched for it.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use super::roster::Trust;
use crate::Timestamp;

/// Between two checkpoints, and how long one waits for the digests of all.
pub(crate) const INTERVAL: Duration = Duration::from_secs(5);
/// How many may be open at once. One for which too few digests come is dropped in the end.
pub(crate) const MOST_OPEN: usize = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    last_opened: Timestamp,
    /// The machine has been called since then, or a checkpoint has come to nothing.
    pub(crate) has_unchecked_change: bool,
    open: VecDeque<Checkpoint>,
    /// The latest checkpoint that was decided, and whether a digest had a majority there.
    decided: Option<(u64, bool)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Checkpoint {
    position: u64,
    opened: Timestamp,
    ballots: BTreeMap<Name, Ballot>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ballot {
    /// If not, it only shows whether all agree.
    counts: bool,
    digest: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Majority(u64),
    Disputed,
    /// Too few digests came to decide anything, and all were this one.
    Unconfirmed(u64),
}

impl Checkpoints {
    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        (self.has_unchecked_change || self.disputed_at().is_some())
            && now >= self.last_opened + INTERVAL
    }

    /// Gives the replicas that are to send their digests.
    pub(crate) fn open(
        &mut self,
        position: u64,
        now: Timestamp,
        replicas: &[(&Name, Trust)],
    ) -> Vec<Name> {
        (self.last_opened, self.has_unchecked_change) = (now, false);
        if self.open.len() >= MOST_OPEN {
            self.open.pop_front();
        }
        // After a founding, or a restart of all, no copy is better than another.
        let best = replicas.iter().map(|(_, trust)| *trust).max().unwrap_or(Trust::New);
        let counting = if self.disputed_at().is_some() { Trust::Vouched } else { best };
        let voters = replicas.iter().filter(|(_, trust)| *trust >= best.min(Trust::Renewed));
        let ballot = |trust| Ballot { counts: trust == counting, digest: None };
        let ballots: BTreeMap<_, _> =
            voters.map(|&(name, trust)| (name.clone(), ballot(trust))).collect();
        let voters = ballots.keys().cloned().collect();
        self.open.push_back(Checkpoint { position, opened: now, ballots });
        voters
    }

    /// Counts a digest, and gives the decision if this is the one that makes it.
    pub(crate) fn vote(&mut self, voter: &Name, position: u64, digest: u64) -> Option<Decision> {
        let at = self.open.iter().position(|it| it.position == position)?;
        let checkpoint = &mut self.open[at];
        let digest = *checkpoint.ballots.get_mut(voter)?.digest.get_or_insert(digest);
        let backers =
            checkpoint.ballots.values().filter(|it| it.counts && it.digest == Some(digest));
        let is_complete = checkpoint.cast().count() == checkpoint.ballots.len();
        let decision = if checkpoint.is_majority(backers.count()) {
            Decision::Majority(digest)
        } else {
            checkpoint.by_agreement().filter(|_| is_complete)?
        };
        self.open.remove(at);
        Some(self.decide(position, decision))
    }

    /// Closes the oldest checkpoint if its time is up, and decides it by the digests that have come.
    /// So a voter that is down hides no difference among the others.
    pub(crate) fn lapse(&mut self, now: Timestamp) -> Option<(u64, Decision)> {
        let checkpoint = self.open.pop_front_if(|it| now >= it.opened + INTERVAL)?;
        // The one that is missing may be a party to the dispute.
        let can_settle =
            checkpoint.is_majority(checkpoint.cast().count()) && self.disputed_at().is_none();
        let (position, agreement) = (checkpoint.position, checkpoint.by_agreement());
        let decision = agreement.filter(|it| can_settle || *it == Decision::Disputed);
        // After an outage the time leaps, and closes it before the digests can come.
        self.has_unchecked_change |= decision.is_none();
        match (decision, agreement?) {
            (None, Decision::Majority(digest)) => Some((position, Decision::Unconfirmed(digest))),
            (_, decision) => Some((position, self.decide(position, decision))),
        }
    }

    fn decide(&mut self, position: u64, decision: Decision) -> Decision {
        self.decided = self.decided.max(Some((position, decision != Decision::Disputed)));
        decision
    }

    /// The position of the latest decision, if that found no majority.
    pub(crate) fn disputed_at(&self) -> Option<u64> {
        self.decided.and_then(|(position, has_majority)| (!has_majority).then_some(position))
    }
}

impl Checkpoint {
    fn cast(&self) -> impl Iterator<Item = u64> {
        self.ballots.values().filter_map(|ballot| ballot.digest)
    }

    fn is_majority(&self, count: usize) -> bool {
        count > self.ballots.len() / 2
    }

    fn by_agreement(&self) -> Option<Decision> {
        let first = self.cast().next()?;
        Some(if self.cast().all(|it| it == first) {
            Decision::Majority(first)
        } else {
            Decision::Disputed
        })
    }
}

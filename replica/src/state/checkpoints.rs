//! The positions at which replicas compare their digests, and what came of it.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

const INTERVAL: Duration = Duration::from_secs(5);
/// How many may be open at once. One for which too few digests come is dropped in the end.
pub(crate) const MOST_OPEN: usize = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoints {
    last_opened: Timestamp,
    /// The machine has been called since then.
    pub(crate) is_changed: bool,
    open: VecDeque<Checkpoint>,
    /// The latest checkpoint that was decided, and whether a digest had a majority there.
    decided: Option<(u64, bool)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Checkpoint {
    position: u64,
    votes: BTreeMap<Name, Option<u64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Majority(u64),
    /// No digest can gain a majority any more.
    Disputed,
}

impl Checkpoints {
    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        self.is_changed && now >= self.last_opened + INTERVAL
    }

    pub(crate) fn open(&mut self, position: u64, now: Timestamp, voters: Vec<Name>) {
        (self.last_opened, self.is_changed) = (now, false);
        if self.open.len() >= MOST_OPEN {
            self.open.pop_front();
        }
        let votes = voters.into_iter().map(|name| (name, None)).collect();
        self.open.push_back(Checkpoint { position, votes });
    }

    /// Counts a digest, and gives the decision if this is the one that makes it.
    pub(crate) fn vote(&mut self, voter: &Name, position: u64, digest: u64) -> Option<Decision> {
        let at = self.open.iter().position(|it| it.position == position)?;
        let votes = &mut self.open[at].votes;
        votes.get_mut(voter)?.get_or_insert(digest);
        let count = |vote: Option<u64>| votes.values().filter(|it| **it == vote).count();
        let leader = votes.values().flatten().copied().max_by_key(|it| count(Some(*it)))?;
        let decision = match count(Some(leader)) {
            most if most > votes.len() / 2 => Decision::Majority(leader),
            most if most + count(None) <= votes.len() / 2 => Decision::Disputed,
            _ => return None,
        };
        self.open.remove(at);
        self.decided = self.decided.max(Some((position, decision != Decision::Disputed)));
        Some(decision)
    }

    /// The position of the latest decision, if that found no majority.
    pub(crate) fn disputed_at(&self) -> Option<u64> {
        self.decided.and_then(|(position, has_majority)| (!has_majority).then_some(position))
    }
}

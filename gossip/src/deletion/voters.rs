//! The members whose quorum settles an epoch, and chooses the next such list.
//!
//! Any two quorums of a list must share a voter that remembers the one when it joins the other. A
//! process that has restarted cannot know that it does, since its disk may be an old copy. So a list
//! names each voter's *run*, and a quorum that has later runs in it must hold without any one of
//! them. That bears one voter that has gone back in time. For the same reason no voter is a quorum
//! by itself, unless an operator has made it the only one.

use std::collections::BTreeMap;

use ordercast_protocol::{Name, RunId};
use serde::{Deserialize, Serialize};

use crate::table::Key;

/// A larger cluster is represented by a sample, so that a list stays small.
pub(super) const MAX_VOTERS: usize = 101;

/// What a voter knows of all that it has said under a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    /// It is the run that the list names.
    Whole,
    /// It has restarted from a disk, which may be an old copy.
    Restored,
    /// It has restarted with nothing.
    Lost,
}

/// The default is the list of a node that has not learned any, and has no quorum.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Voters(BTreeMap<Name, RunId>);

impl Voters {
    /// Of too many, those with the lowest hashes. Names and ages tend to go with racks and zones.
    pub(super) fn sample(mut runs: BTreeMap<Name, RunId>) -> Self {
        if runs.len() > MAX_VOTERS {
            let mut hashes = Vec::from_iter(runs.keys().map(Name::position));
            let (_, &mut cutoff, _) = hashes.select_nth_unstable(MAX_VOTERS);
            runs.retain(|name, _| name.position() < cutoff);
        }
        Self(runs)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = (&Name, RunId)> {
        self.0.iter().map(|(name, &run)| (name, run))
    }

    pub(super) fn run(&self, name: &Name) -> Option<RunId> {
        self.0.get(name).copied()
    }

    /// Whether a [sample](Self::sample) of these voters and `name` would include it.
    pub(super) fn has_room_for(&self, name: &Name) -> bool {
        let hash = name.position();
        self.len() < MAX_VOTERS || self.names().any(|voter| hash <= voter.position())
    }

    /// How many voters would go, come or have another run.
    pub(super) fn distance(&self, other: &Self) -> usize {
        let gone = self.names().filter(|name| other.run(name).is_none());
        gone.count() + other.runs().filter(|&(name, run)| self.run(name) != Some(run)).count()
    }

    /// Whether the voters for which `answer` gives a memory are a quorum.
    pub(super) fn is_quorum(&self, answer: impl Fn(&Name) -> Option<Memory>) -> bool {
        let (mut answers, mut weight, mut doubtful) = (0, 0, 0);
        for (place, name) in self.names().enumerate() {
            let Some(memory) = answer(name) else { continue };
            // Of two exact halves, the one with the first name prevails.
            let own_weight = if place == 0 { 3 } else { 2 };
            answers += 1;
            if memory != Memory::Lost {
                weight += own_weight;
            }
            if memory == Memory::Restored {
                doubtful = doubtful.max(own_weight);
            }
        }
        // All together include one that remembers, since every other quorum had two.
        let is_everyone = answers > 0 && answers == self.len();
        is_everyone || (answers >= 2 && weight - doubtful > self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn voters(count: usize) -> Voters {
        Voters::sample((0..count).map(|at| (format!("n{at}").parse().unwrap(), RunId(0))).collect())
    }

    /// Each letter is a voter's memory, or `-` if it has not answered.
    fn is_quorum(answers: &str) -> bool {
        voters(answers.len()).is_quorum(|name| {
            match answers.as_bytes()[name.as_str()[1..].parse::<usize>().unwrap()] {
                b'W' => Some(Memory::Whole),
                b'R' => Some(Memory::Restored),
                b'L' => Some(Memory::Lost),
                _ => None,
            }
        })
    }

    #[test]
    fn a_quorum_is_a_majority_without_any_one_that_has_restarted_or_else_everyone() {
        for yes in ["W", "RL", "-WW", "WLL", "WW--", "WRR-", "-RRRR", "WWWL-"] {
            assert!(is_quorum(yes), "{yes}");
        }
        for no in ["", "W-", "W--", "-WR", "WL-", "--WW", "RWW--", "RW-W-", "WWLL-", "RRR-"] {
            assert!(!is_quorum(no), "{no}");
        }
    }

    #[test]
    fn a_large_cluster_is_sampled_and_only_those_who_would_be_drawn_have_room() {
        let (sample, all) = (voters(1000), (0..1000).map(|at| format!("n{at}").parse().unwrap()));
        let drawn = Vec::from_iter(all.filter(|name| sample.has_room_for(name)));
        assert_eq!((sample.len(), drawn.len()), (MAX_VOTERS, MAX_VOTERS));
        assert!(drawn.iter().all(|name| sample.run(name).is_some()));
    }
}

//! The calls that clients make on one lock, a resource that checks its tokens, and the judgement on
//! both. Times are the campaign's own, so no member's clock has a say.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// Each is answered with the token, if the process counts on the lock afterwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Call {
    Lock,
    Check,
    Unlock,
}

/// A promise of the lock that was broken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// A token is no higher than one that had been granted before it was asked for.
    #[error("token {later} was granted after token {earlier}")]
    TokenFell {
        /// The first grant's.
        earlier: u64,
        /// The second's.
        later: u64,
    },
    /// A holder counted on its lock after a later holder had heard of its own grant.
    #[error("the holder of token {stale} went on after token {current} had been granted")]
    TwoHolders {
        /// The earlier holder's token.
        stale: u64,
        /// The later one's.
        current: u64,
    },
    /// The resource took a write from a holder after one from its successor.
    #[error("the resource accepted the stale token {0}")]
    StaleWrite(u64),
}

/// One grant: when it was asked for, and when its holder heard of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grant {
    pub(super) token: u64,
    pub(super) asked: Duration,
    pub(super) heard: Duration,
}

/// What is known of the lock of one history.
#[derive(Default)]
pub(super) struct Fence {
    /// When each token was heard of.
    grants: BTreeMap<u64, Duration>,
    /// All that the resource knows: the highest token that it has seen.
    highest: u64,
    /// The latest time at which a grant was asked for whose holder has written.
    newest_writer: Duration,
    pub(super) refused_writes: usize,
    pub(super) violation: Option<Violation>,
}

impl Fence {
    pub(super) fn grants(&self) -> usize {
        self.grants.len()
    }

    pub(super) fn grant(&mut self, Grant { token, asked, heard }: Grant) {
        let mut no_lower = self.grants.range(token..);
        let earlier = no_lower.find(|(earlier, at)| **at < asked || **earlier == token);
        let violation = earlier.map(|(&earlier, _)| Violation::TokenFell { earlier, later: token });
        self.note(violation);
        self.grants.insert(token, heard);
    }

    /// A process has said that it counts on `token`, in answer to a call made at `asked`.
    pub(super) fn rely(&mut self, token: u64, asked: Duration) {
        let later = self.grants.range(token + 1..).find(|(_, heard)| **heard < asked);
        self.note(later.map(|(&current, _)| Violation::TwoHolders { stale: token, current }));
    }

    /// A write reaches the resource, perhaps long after its holder has lost the lock.
    pub(super) fn write(&mut self, grant: Grant) {
        if grant.token < self.highest {
            self.refused_writes += 1;
            return;
        }
        self.note((grant.heard < self.newest_writer).then_some(Violation::StaleWrite(grant.token)));
        (self.highest, self.newest_writer) = (grant.token, self.newest_writer.max(grant.asked));
    }

    fn note(&mut self, violation: Option<Violation>) {
        self.violation = self.violation.take().or(violation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(token: u64, [asked, heard]: [u64; 2]) -> Grant {
        Grant { token, asked: Duration::from_secs(asked), heard: Duration::from_secs(heard) }
    }

    #[test]
    fn tokens_that_fall_are_found_and_let_a_stale_write_through() {
        let (mut fence, first, second) = (Fence::default(), grant(8, [0, 1]), grant(7, [2, 3]));
        // This one was heard of late, as by a process that was frozen.
        [first, grant(5, [0, 2])].into_iter().for_each(|it| fence.grant(it));
        assert_eq!(fence.violation, None);
        fence.grant(second);
        assert_eq!(fence.violation.take(), Some(Violation::TokenFell { earlier: 8, later: 7 }));
        [second, first].into_iter().for_each(|it| fence.write(it));
        assert_eq!(fence.violation, Some(Violation::StaleWrite(8)));
    }
}

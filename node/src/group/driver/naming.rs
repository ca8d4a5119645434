//! Decides when a process gives up its name to another that has the same.

use std::time::{Duration, Instant};

use crate::endpoint::Timeouts;

/// How good this process's claim to its name is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    NeverAdmitted,
    /// It has been in a view, but cannot deliver now.
    Lapsed,
    Delivering,
}

/// An unbroken series of refusals for a name that is in use.
pub(super) struct Dispute {
    /// The first and the latest.
    refusals: Option<(Instant, Instant)>,
    /// A dead predecessor keeps its name for less than this.
    patience: Duration,
}

impl Dispute {
    pub(super) fn new(timeouts: Timeouts) -> Self {
        Self { refusals: None, patience: timeouts.takeover * 3 / 2 }
    }

    /// Notes a refusal, and says whether to give up. A loser that stayed would take the name at the
    /// other's next restart.
    ///
    /// A member gives way only to a group that delivers without it. Any other may need its vote,
    /// and then cannot admit the newcomer, which gives up instead.
    pub(super) fn is_lost(&mut self, now: Instant, claim: Claim, refuser_delivers: bool) -> bool {
        if claim == Claim::Delivering || claim == Claim::Lapsed && !refuser_delivers {
            return false;
        }
        self.refusals.take_if(|(_, latest)| now - *latest > self.patience);
        let (first, latest) = self.refusals.get_or_insert((now, now));
        *latest = now;
        now - *first > self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loses(seconds: &[u64], claim: Claim, refuser_delivers: bool) -> bool {
        let (mut dispute, start) = (Dispute::new(Timeouts::default()), Instant::now());
        let mut times = seconds.iter().map(|second| start + Duration::from_secs(*second));
        times.any(|now| dispute.is_lost(now, claim, refuser_delivers))
    }

    #[test]
    fn a_member_gives_way_only_to_a_group_that_delivers_without_it() {
        let long = [0, 1, 2, 3, 4];
        assert!(loses(&long, Claim::NeverAdmitted, false) && loses(&long, Claim::Lapsed, true));
        assert!(!loses(&long, Claim::Lapsed, false) && !loses(&long, Claim::Delivering, true));
    }

    #[test]
    fn short_disputes_do_not_add_up() {
        assert!(!loses(&[0, 1, 2, 60, 61, 62], Claim::Lapsed, true));
    }
}

use std::time::Duration;

use ordercast_protocol::Time;

/// A timer that backs off for as long as something stays undone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Retry {
    pub(super) due: Option<Time>,
    /// How often it has fired since it was reset.
    pub(super) attempts: usize,
}

impl Retry {
    pub(super) fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether to try now: `first` after the first call, and then at doubling multiples of `base`.
    pub(super) fn fires(&mut self, now: Time, first: Duration, base: Duration) -> bool {
        let fires = *self.due.get_or_insert(now + first) <= now;
        if fires {
            self.due = Some(now + base.saturating_mul(1 << self.attempts.min(4)));
            self.attempts += 1;
        }
        fires
    }
}

//! How much a member has under way, and whether that gives it a claim on its endpoint's budget.

use std::time::{Duration, Instant};

/// A member with less under way is not busy. So whatever its share, any one message gets through.
const LIGHT_BYTES: usize = 8 * 1024;
/// A member that has got no room back for this long is stuck. It leaves its share to the others,
/// and fills its own buffer as it would alone, so that its status names the cause.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Usage {
    /// What the layer held when it was last asked, and what it has been given since.
    measured: usize,
    added: usize,
    /// When the layer last held little, or less than before.
    freed_at: Instant,
}

impl Usage {
    pub(super) fn new(now: Instant) -> Self {
        Self { measured: 0, added: 0, freed_at: now }
    }

    /// Counts the bytes that the layer has been given. Asking it what it holds takes time, so a
    /// quiet member seldom has to `measure`.
    pub(super) fn update(&mut self, now: Instant, added: usize, measure: impl FnOnce() -> usize) {
        let before = self.measured;
        self.added = self.added.saturating_add(added);
        if before.saturating_add(self.added) >= LIGHT_BYTES {
            (self.measured, self.added) = (measure(), 0);
        }
        if before < LIGHT_BYTES || self.measured < before {
            self.freed_at = now;
        }
    }

    /// The bytes under way, if the member is busy and not stuck.
    pub(super) fn busy_bytes(&self, now: Instant) -> Option<usize> {
        (self.measured >= LIGHT_BYTES && now - self.freed_at < PATIENCE).then_some(self.measured)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_busy_only_while_much_is_under_way() {
        let now = Instant::now();
        let mut usage = Usage::new(now);
        usage.update(now, LIGHT_BYTES - 1, || unreachable!("it cannot hold much yet"));
        assert_eq!(usage.busy_bytes(now), None);
        // A long silence before is no sign of being stuck.
        let now = now + PATIENCE;
        usage.update(now, 1, || LIGHT_BYTES);
        assert_eq!(usage.busy_bytes(now), Some(LIGHT_BYTES));
        usage.update(now, 0, || LIGHT_BYTES - 1);
        assert_eq!(usage.busy_bytes(now), None);
    }

    #[test]
    fn a_stuck_member_has_no_claim_until_room_comes_back() {
        let now = Instant::now();
        let mut usage = Usage::new(now);
        usage.update(now, 1 << 20, || 1 << 20);
        let now = now + PATIENCE;
        usage.update(now, 1 << 20, || 2 << 20);
        assert_eq!(usage.busy_bytes(now), None);
        usage.update(now, 0, || 1 << 20);
        assert_eq!(usage.busy_bytes(now), Some(1 << 20));
    }
}

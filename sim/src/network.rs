use std::ops::RangeInclusive;
use std::time::Duration;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// How every link behaves. The default takes 1 ms, and neither loses nor reorders.
#[derive(Debug, Clone, PartialEq)]
pub struct Network {
    delay: RangeInclusive<Duration>,
    loss: f64,
    duplication: f64,
    pub(crate) batching: Duration,
}

impl Default for Network {
    fn default() -> Self {
        let delay = Duration::from_millis(1);
        Self { delay: delay..=delay, loss: 0.0, duplication: 0.0, batching: Duration::ZERO }
    }
}

impl Network {
    /// Each message takes a time drawn evenly from `range`, so a wide range reorders.
    ///
    /// # Panics
    /// If the range is empty.
    #[must_use]
    pub fn delay(self, range: RangeInclusive<Duration>) -> Self {
        assert!(!range.is_empty(), "the shortest delay must not exceed the longest");
        Self { delay: range, ..self }
    }

    /// The chance that a message is lost.
    ///
    /// # Panics
    /// If `chance` is not from 0 to 1.
    #[must_use]
    pub fn loss(self, chance: f64) -> Self {
        Self { loss: checked(chance), ..self }
    }

    /// The chance that a message arrives twice.
    ///
    /// # Panics
    /// If `chance` is not from 0 to 1.
    #[must_use]
    pub fn duplication(self, chance: f64) -> Self {
        Self { duplication: checked(chance), ..self }
    }

    /// A node is polled up to this long after it acts, as under a busy driver. Its output then
    /// leaves in batches, and a crash can fall between acting and sending.
    #[must_use]
    pub fn batching(self, longest: Duration) -> Self {
        Self { batching: longest, ..self }
    }

    /// How many copies of a message arrive.
    pub(crate) fn draw_copies(&self, rng: &mut ChaCha8Rng) -> usize {
        if rng.random_bool(self.loss) {
            0
        } else {
            1 + usize::from(rng.random_bool(self.duplication))
        }
    }

    pub(crate) fn draw_delay(&self, rng: &mut ChaCha8Rng) -> Duration {
        rng.random_range(self.delay.clone())
    }
}

fn checked(chance: f64) -> f64 {
    assert!((0.0..=1.0).contains(&chance), "a chance lies from 0 to 1, not at {chance}");
    chance
}

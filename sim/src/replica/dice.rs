use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Random choices that follow from a run's seed.
#[derive(Debug)]
pub struct Dice(ChaCha8Rng);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// Any number, which is all but sure to be new.
    pub fn number(&mut self) -> u64 {
        self.0.random()
    }

    /// A number from 0 to just under `bound`, or 0 if that is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.random_range(0..bound.max(1))
    }

    /// True with this probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random::<f64>() < probability
    }

    /// One of `items`, if there are any. Sort those of a `HashMap` first, or the seed will not replay.
    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = Vec::from_iter(items);
        let at = self.index(items.len());
        (!items.is_empty()).then(|| items.swap_remove(at))
    }

    pub(super) fn index(&mut self, length: usize) -> usize {
        self.below(length as u64) as usize
    }

    pub(super) fn among<T: Copy, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.index(N)]
    }

    /// Short spans are as likely as long ones, so that faults also fall between related steps.
    pub(super) fn span(&mut self, longest: Duration) -> Duration {
        let scale = (longest.as_micros() as u64 >> self.below(8)) / 2;
        Duration::from_micros(scale + 1 + self.below(scale))
    }
}

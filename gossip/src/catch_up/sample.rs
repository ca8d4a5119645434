//! How a node finds out that it is far behind. A count of keys would not show stale values.

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::page::Encoder;
use crate::{
    State,
    store::Store,
    table::{HIDDEN, Prefix},
};

/// The entries in a sample. One is drawn from each equal part of the store.
const SIZE: u32 = 16;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(super) keys: u64,
    /// The prefix of each entry, and the lower half of its fingerprint.
    entries: Vec<(Prefix, u32)>,
}

impl Sample {
    /// Leaves out what no page can carry, or a store of large values would be fetched again and again.
    pub(crate) fn draw<V: State>(
        store: &Store<V>,
        mut encoder: Encoder,
        rng: &mut impl Rng,
    ) -> Self {
        let width = Prefix::MAX / SIZE + 1;
        let entries = (0..SIZE).filter_map(|part| {
            let (first, last) = (part * width, part * width + (width - 1));
            let (prefix, leaf) =
                store.table.within(rng.random_range(first..=last)..=last).next()?;
            let travels = leaf.fingerprint != HIDDEN && encoder.encode(store, leaf).is_some();
            travels.then_some((prefix, leaf.fingerprint as u32))
        });
        Self { keys: store.table.len() as u64, entries: entries.collect() }
    }

    pub(super) fn is_sound(&self) -> bool {
        self.entries.len() <= SIZE as usize
    }

    /// How many of the entries `store` lacks, or holds with another value.
    pub(super) fn lacked_by<V>(&self, store: &Store<V>) -> usize {
        let is_held = |&&(prefix, fingerprint): &&(Prefix, u32)| {
            let mut leaves = store.table.within(prefix..=prefix);
            leaves.any(|(_, leaf)| leaf.fingerprint as u32 == fingerprint)
        };
        self.entries.iter().filter(|entry| !is_held(entry)).count()
    }

    pub(super) fn is_far_ahead_of<V>(&self, store: &Store<V>) -> bool {
        self.lacked_by(store) >= SIZE as usize / 2
    }
}

//! Random histories of three replicas.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

pub(crate) const REPLICAS: usize = 3;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Step {
    /// Replica `at` makes one of its type's updates, chosen by `kind`.
    Update { at: usize, kind: u8, argument: u8 },
    /// Replica `at` merges the whole state of another.
    Merge { at: usize, from: usize },
    /// Replica `at` merges one of the deltas made so far, out of order or again.
    Delta { at: usize, which: usize },
    /// Replica `at` loses its state, and starts a new incarnation.
    Restart { at: usize },
}

pub(crate) fn histories() -> impl Strategy<Value = Vec<Step>> {
    let at = || 0..REPLICAS;
    let step = prop_oneof![
        8 => (at(), 0..6u8, 0..4u8).prop_map(|(at, kind, argument)| Step::Update { at, kind, argument }),
        4 => (at(), at()).prop_map(|(at, from)| Step::Merge { at, from }),
        4 => (at(), 0..64usize).prop_map(|(at, which)| Step::Delta { at, which }),
        1 => at().prop_map(|at| Step::Restart { at }),
    ];
    vec(step, 0..48)
}

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

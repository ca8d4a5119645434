//! Runs a campaign over many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use ordercast_sim::seeds::chosen;
use ordercast_sim::{
    group::{Failure, Outcome},
    seeds::replayed,
};

/// Enough to show whether failures are of one kind.
const MOST_FAILURES: usize = 4;

/// Runs seeds from 0 to `count`, or to `ORDERCAST_SEEDS`, and panics with those that fail.
///
/// With `ORDERCAST_SEED`, runs that seed alone, prints its transcript if it fails, and gives `None`.
pub fn sweep(count: u64, run: impl Fn(u64) -> Result<Outcome, Failure>) -> Option<Vec<Outcome>> {
    if let Some(seed) = replayed() {
        let outcome = run(seed).inspect_err(|failure| println!("{}", failure.transcript));
        println!("{:?}", outcome.unwrap());
        return None;
    }
    let (passed, failed): (Vec<_>, Vec<_>) = chosen(count).map(run).partition(Result::is_ok);
    let failed: Vec<_> = failed.into_iter().filter_map(Result::err).collect();
    assert!(
        failed.is_empty(),
        "{} failed: {:#?}",
        failed.len(),
        &failed[..failed.len().min(MOST_FAILURES)]
    );
    Some(passed.into_iter().flatten().collect())
}

/// Like [`sweep`], for a run that panics when it fails.
pub fn each(count: u64, mut run: impl FnMut(u64)) {
    let fails = |seed: &u64| catch_unwind(AssertUnwindSafe(|| run(*seed))).is_err();
    let failed: Vec<_> = chosen(count).filter(fails).take(MOST_FAILURES).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Asserts that the runs together reached an interesting state, so that passing means something.
pub fn reached(outcomes: &[Outcome], what: &str, count: fn(&Outcome) -> usize) {
    let total: usize = outcomes.iter().map(count).sum();
    println!("{} seeds: {total} {what}", outcomes.len());
    assert!(total > 0, "no run had any {what}");
}

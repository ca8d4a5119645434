//! Runs a campaign over many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ordercast_sim::group::{Failure, Outcome};

/// Enough to show whether failures are of one kind.
const MOST_FAILURES: usize = 4;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.trim().parse().expect("a seed or count is a number"))
}

/// Runs seeds from 0 to `count`, or to `ORDERCAST_SEEDS`, and panics with those that fail.
///
/// With `ORDERCAST_SEED`, runs that seed alone, prints its transcript if it fails, and gives `None`.
pub fn sweep(count: u64, run: impl Fn(u64) -> Result<Outcome, Failure>) -> Option<Vec<Outcome>> {
    if let Some(seed) = variable("ORDERCAST_SEED") {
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

/// The seeds to run. `ORDERCAST_FIRST_SEED` lets a long campaign be run in parts.
pub fn chosen(count: u64) -> std::ops::Range<u64> {
    if let Some(seed) = variable("ORDERCAST_SEED") {
        return seed..seed + 1;
    }
    let first = variable("ORDERCAST_FIRST_SEED").unwrap_or(0);
    first..first.saturating_add(variable("ORDERCAST_SEEDS").unwrap_or(count))
}

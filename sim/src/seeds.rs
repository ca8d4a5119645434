//! Which seeds the campaigns of this workspace run.

use std::ops::Range;

fn variable(name: &str) -> Option<u64> {
    let number =
        |text: String| text.trim().parse().unwrap_or_else(|_| panic!("{name} is no number"));
    std::env::var(name).ok().map(number)
}

/// The one seed to run, if `ORDERCAST_SEED` names one.
pub fn replayed() -> Option<u64> {
    variable("ORDERCAST_SEED")
}

/// The [`replayed`] seed, or else `ORDERCAST_SEEDS` of them from `ORDERCAST_FIRST_SEED` on. By default
/// those are `count` and 0.
pub fn chosen(count: u64) -> Range<u64> {
    let first = variable("ORDERCAST_FIRST_SEED").unwrap_or(0);
    let all = first..first.saturating_add(variable("ORDERCAST_SEEDS").unwrap_or(count));
    replayed().map_or(all, |seed| seed..seed + 1)
}

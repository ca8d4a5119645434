//! What the simulator reports of applications' machines, and the promises of the library itself.

mod machines;
mod promises;
mod ready_made;
mod upgrades;

/// `ORDERCAST_SEEDS` of them from `ORDERCAST_FIRST_SEED` on, or `ORDERCAST_SEED` alone.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let first = number("ORDERCAST_FIRST_SEED").unwrap_or(0);
    match number("ORDERCAST_SEED") {
        Some(seed) => seed..seed + 1,
        None => first..first + number("ORDERCAST_SEEDS").unwrap_or(count),
    }
}

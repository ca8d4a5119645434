//! Cross-layer scenarios, fault campaigns and peer benchmarks.

pub mod seeds;
pub mod workload;

use ordercast_causal::Config;

/// Limits that vary with the seed, and are mostly so small that a short run fills them.
pub fn tight_config(seed: u64) -> Config {
    let pick = |digit: u32, choices: [usize; 4]| choices[(seed >> (2 * digit)) as usize % 4];
    Config::default()
        .buffer(pick(0, [1, 3, 16, 4096]), pick(1, [100, 3_000, 1 << 20, 1 << 20]))
        .window(pick(2, [1, 2, 8, 2048]), 1 << 20)
        .packet(pick(3, [1, 2, 64, 64]), 64 << 10)
}

//! Cross-layer scenarios, fault campaigns and peer benchmarks.

#[cfg(doctest)]
mod guide;
pub mod processes;
pub mod seeds;
pub mod workload;

use std::{fs, io};

use ordercast_causal::Config;
use ordercast_total::consensus;

/// Limits that vary with the seed, and are mostly so small that a short run fills them.
pub fn tight_config(seed: u64) -> Config {
    let pick = |digit: u32, choices: [usize; 4]| choices[(seed >> (2 * digit)) as usize % 4];
    Config::default()
        .buffer(pick(0, [1, 3, 16, 4096]), pick(1, [100, 3_000, 1 << 20, 1 << 20]))
        .window(pick(2, [1, 2, 8, 2048]), 1 << 20)
        .packet(pick(3, [1, 2, 64, 64]), 64 << 10)
}

/// Limits so small that a short run fragments, fills buffers, reads from disk and compacts.
pub fn tight_consensus(seed: u64) -> consensus::Config {
    let pick = |shift: u64, choices: [usize; 3]| choices[(seed / shift % 3) as usize];
    let config = consensus::Config::default().piece_bytes(pick(1, [64, 256, 4_096]));
    let config = config.and_then(|config| config.buffer(32, pick(3, [400, 2_000, 50_000])));
    config
        .expect("each of these limits is in range")
        .retain_bytes(pick(9, [0, 3_000, 20_000]) as u64)
        .cache_bytes(pick(27, [0, 500, 1 << 20]) as u64)
}

/// The memory of this process.
///
/// # Errors
/// The system is not Linux.
pub fn resident_kib() -> io::Result<u64> {
    memory_kib("VmRSS:")
}

/// The most memory that this process has had.
///
/// # Errors
/// The system is not Linux.
pub fn peak_resident_kib() -> io::Result<u64> {
    memory_kib("VmHWM:")
}

fn memory_kib(field: &str) -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    kib.ok_or_else(|| io::ErrorKind::Unsupported.into())
}

//! Seeded fault campaigns. `ORDERCAST_SEEDS` sets how many seeds each runs, and `ORDERCAST_SEED`
//! replays one and prints its transcript.

use std::time::Duration;

use ordercast_integration_tests::seeds::{self, reached};
use ordercast_integration_tests::tight_consensus;
use ordercast_sim::WithDisk;
use ordercast_sim::group::{Boot, Campaign, Failure, Outcome};
use ordercast_total::consensus::{Consensus, MemoryStorage};

pub(crate) type Durable = WithDisk<Consensus, MemoryStorage>;

pub(crate) fn in_memory(seed: u64) -> impl Fn(Boot<Consensus>) -> Consensus {
    move |boot| Consensus::new(boot.me, boot.start, tight_consensus(seed), boot.seed, boot.now)
}

pub(crate) fn on_disk(seed: u64) -> impl Fn(Boot<Durable>) -> Durable {
    move |boot| {
        let storage = boot.previous.map(WithDisk::crash).unwrap_or_default();
        let stored = storage.load().unwrap();
        let layer = Consensus::durable(
            boot.me,
            boot.start,
            tight_consensus(seed),
            boot.seed,
            boot.now,
            stored,
        );
        let slowest = Duration::from_millis([1, 10, 60][(seed / 81 % 3) as usize]);
        WithDisk::new(layer, storage, slowest, boot.seed)
    }
}

pub(crate) fn campaign(founders: usize) -> Campaign {
    Campaign::new(founders).total(true).safe(true).causal(true)
}

fn sweep(run: impl Fn(u64) -> Result<Outcome, Failure>) {
    // One seed for each combination of limits and disk speed.
    let Some(passed) = seeds::sweep(243, run) else { return };
    assert_eq!(
        passed.iter().position(|outcome| outcome.stranded),
        None,
        "a seed lost its majority"
    );
    reached(&passed, "deliveries", |outcome| outcome.deliveries);
    reached(&passed, "changes of view", |outcome| outcome.views as usize - 1);
    reached(&passed, "snapshots", |outcome| outcome.snapshots);
    reached(&passed, "exclusions", |outcome| outcome.exclusions);
    reached(&passed, "unconfirmed messages", |outcome| outcome.unconfirmed);
    reached(&passed, "barriers", |outcome| outcome.barriers);
    reached(&passed, "crashes", |outcome| outcome.crashes);
}

#[test]
fn three_in_memory() {
    sweep(|seed| campaign(3).run(seed, in_memory(seed)));
}

#[test]
fn five_in_memory() {
    sweep(|seed| campaign(5).run(seed, in_memory(seed)));
}

#[test]
fn three_on_disk() {
    sweep(|seed| campaign(3).durable(true).run(seed, on_disk(seed)));
}

#[test]
fn five_on_disk() {
    sweep(|seed| campaign(5).durable(true).run(seed, on_disk(seed)));
}

#[test]
fn one_or_two_founders_on_disk() {
    sweep(|seed| campaign(1 + (seed % 2) as usize).durable(true).run(seed, on_disk(seed)));
}

/// The leader has restarted, has nothing committed after its snapshot, and needs the voter that lacks it.
#[test]
fn a_leader_learns_that_its_empty_snapshot_is_the_state_although_the_log_cannot_grow() {
    campaign(3).durable(true).run(19_173, on_disk(19_173)).unwrap();
}

/// The leader has heard the lost voter within the election timeout, and its successor since.
#[test]
fn no_voter_is_removed_on_the_strength_of_one_that_has_lost_its_disk() {
    assert!(!campaign(1).durable(true).run(35_430, on_disk(35_430)).unwrap().stranded);
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| campaign(3).durable(true).run(seed, on_disk(seed)).unwrap();
    assert_eq!(run(7), run(7));
    assert_ne!(run(7).fingerprint, run(8).fingerprint);
}

//! Seeded faults, and then a calm in which everything must converge.
//! ORDERCAST_SEEDS sets the number of runs, and ORDERCAST_SEED replays one.

use std::{collections::BTreeSet, time::Duration};

use ordercast_crdt::Writer;
use ordercast_gossip::{Direction, Strategy};
use ordercast_integration_tests::seeds::each;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::cluster::{Cluster, Counter, config, lan, name, seconds};

/// Returns the run's fingerprint.
fn run(seed: u64, strategies: &[Strategy]) -> u64 {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let size = rng.random_range(2..10);
    let config = config(|it| {
        it.direction =
            *[Direction::Push, Direction::Pull, Direction::PushPull].choose(&mut rng).unwrap();
        it.strategy = *strategies.choose(&mut rng).unwrap();
    });
    let mut cluster: Cluster = Cluster::formed(size, config, lan(0.0), seed);
    let storm = lan(rng.random_range(0.0..0.5)).duplication(0.1).batching(Duration::from_millis(5));
    cluster.sim.set_network(storm.delay(Duration::ZERO..=Duration::from_millis(400)));

    // Node 0 never restarts, so what it has seen must survive.
    let mut writers = Vec::from_iter((0..size).map(|at| Writer::new(at, 0)));
    let mut counted = 0;
    for step in 1..100u64 {
        let at = rng.random_range(0..size);
        match rng.random_range(0..16) {
            0 => cluster.sim.partition(&[at, (at + 1) % size]),
            1 => cluster.sim.cut(&at, &((at + 1) % size)),
            2 => cluster.sim.heal(),
            3 if at > 0 => cluster.sim.pause(&at),
            4 => cluster.sim.resume(&at),
            5 if at > 0 => {
                cluster.start(at, name(at), vec![0]);
                writers[at as usize] = Writer::new(at, step);
            }
            kind => drop(cluster.sim.with(&at, |node, now| {
                let padding = if kind == 6 { 600 } else { 1 };
                node.publish(now, &step.to_be_bytes().repeat(padding)).unwrap();
                node.update("total", |it| it.add(&mut writers[at as usize], 1)).unwrap();
                counted += 1;
            })),
        }
        cluster.run(Duration::from_millis(rng.random_range(0..1000)));
    }
    cluster.sim.heal();
    cluster.sim.set_network(lan(0.0));
    (0..size).for_each(|at| cluster.sim.resume(&at));
    let total = |it: &Cluster| it.node(0).get("total").map_or(0, Counter::value);
    let seen = total(&cluster);

    cluster.until(seconds(60), "all converge", |it| {
        let first = it.logs[0].sorted_messages();
        it.all_see_all_alive()
            && it.all_read("total", total(it))
            && it.running().all(|log| log.sorted_messages() == first)
    });
    let delivered = &cluster.logs[0].messages;
    assert_eq!(BTreeSet::from_iter(delivered).len(), delivered.len(), "seed {seed}: a repeat");
    assert!((seen..=counted).contains(&total(&cluster)), "seed {seed}: a wrong total");
    assert!(cluster.running().all(|log| log.warnings.is_empty()), "seed {seed}: a false alarm");
    cluster.sim.tally().fingerprint
}

#[test]
fn messages_counters_and_members_converge_after_any_faults() {
    each(100, |seed| _ = run(seed, &[Strategy::AntiEntropy, Strategy::Both]));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(1, &[Strategy::Both]), run(1, &[Strategy::Both]));
}

#[test]
#[should_panic(expected = "all converge")]
fn the_campaign_catches_gossip_that_does_not_repair() {
    for seed in 0..20 {
        run(seed, &[Strategy::Rumors]);
    }
}

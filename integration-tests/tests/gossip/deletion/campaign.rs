//! Seeded updates, deletions and expiries under faults that outlast the tombstone time.
//! ORDERCAST_SEEDS sets the number of runs, and ORDERCAST_SEED replays one.
//!
//! Each update adds a number of its own to a set, so the checker can tell which updates a value has.
//! It sees only what an application does: changed keys, values, and what is set aside.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use ordercast_crdt::GSet;
use ordercast_gossip::{DeleteError, Direction, Strategy};
use ordercast_integration_tests::seeds::{chosen, each};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::disk::Disk;
use crate::cluster::{Cluster, config, lan, seconds};

const SEEDS: u64 = 100;
const TOMBSTONE_TIME: Duration = seconds(6);
const SLICE: Duration = Duration::from_millis(100);

type Update = u32;
type Updates = BTreeSet<Update>;

/// What the application at one node has seen. It outlasts a restart from the latest disk.
#[derive(Debug, Default)]
struct Witness {
    disk: Disk,
    mirror: BTreeMap<String, Updates>,
    /// The deleted updates that it has seen go.
    gone: Updates,
}

#[derive(Debug, Default)]
struct Key {
    /// Who deleted it, and the updates that this node had.
    deletions: Vec<(u32, Updates)>,
    expiries: usize,
    /// Who updated it, and after how many deletions, if it knew of them all.
    updates: Vec<(u32, Update, usize)>,
}

/// How often the runs reached the states that the checks are about.
#[derive(Debug, Default)]
struct Reached {
    set_aside: usize,
    deleted: usize,
    written_again: usize,
}

struct Run {
    seed: u64,
    cluster: Cluster<GSet<Update>>,
    witnesses: Vec<Witness>,
    keys: BTreeMap<String, Key>,
    deleted: Updates,
    set_aside: Updates,
    /// The one node that may lose its disk, or go back to an old copy.
    forgetful: u32,
}

fn updates(value: Option<&GSet<Update>>) -> Updates {
    value.into_iter().flat_map(GSet::elements).copied().collect()
}

fn once_started<T>(outcome: Result<T, DeleteError>) -> Option<T> {
    let is_early = |error: &_| matches!(error, DeleteError::Starting | DeleteError::NoPeer);
    outcome.inspect_err(|error| assert!(is_early(error), "{error}")).ok()
}

impl Run {
    fn observe(&mut self, at: u32) {
        let (seed, witness) = (self.seed, &mut self.witnesses[at as usize]);
        self.cluster.sim.with(&at, |node, _| {
            let mut changed = Vec::from_iter(std::iter::from_fn(|| node.poll_changed()));
            if let Some(values) = node.take_set_aside() {
                self.set_aside.extend(values.iter().flat_map(|(_, value)| value.elements()));
                witness.mirror.clear();
                changed.extend(node.entries().map(|(key, _)| key.into()));
            }
            for key in changed {
                let now = updates(node.get(&key));
                assert!(now.is_disjoint(&witness.gone), "seed {seed}: {key} came back at {at}");
                let before =
                    witness.mirror.insert(key.to_string(), now.clone()).unwrap_or_default();
                // What went by an expiry returns if that was overruled.
                if self.keys[&*key].expiries == 0 {
                    witness
                        .gone
                        .extend(before.difference(&now).filter(|it| self.deleted.contains(it)));
                }
            }
            witness.disk.save(node);
        });
    }

    fn run(&mut self, span: Duration) {
        for _ in 0..span.as_millis().div_ceil(SLICE.as_millis()) {
            self.cluster.run(SLICE);
            (0..self.witnesses.len() as u32).for_each(|at| self.observe(at));
        }
    }

    fn update(&mut self, at: u32, key: String, update: Update) {
        let insert = |set: &mut GSet<Update>| Ok::<_, Infallible>(set.insert(update));
        if self.cluster.sim.with(&at, |node, _| node.update(&key, insert).unwrap()).is_some() {
            let (key, gone) =
                (self.keys.entry(key).or_default(), &self.witnesses[at as usize].gone);
            let is_known = |(_, had): &(u32, Updates)| !had.is_disjoint(gone);
            let is_informed = key.deletions.len() <= 1 && key.deletions.iter().all(is_known);
            key.updates.extend(is_informed.then_some((at, update, key.deletions.len())));
        }
    }

    fn delete(&mut self, at: u32, key: String) {
        let had = self.cluster.sim.with(&at, |node, _| {
            let had = updates(node.get(&key));
            once_started(node.delete(&key)).map(|()| had)
        });
        let had = had.flatten();
        self.deleted.extend(had.iter().flatten());
        self.keys.entry(key).or_default().deletions.extend(had.map(|had| (at, had)));
    }

    fn expire(&mut self, at: u32, key: String, after: Duration) {
        let is_set = self
            .cluster
            .sim
            .with(&at, |node, now| once_started(node.expire(now, &key, after)))
            .flatten();
        self.keys.entry(key).or_default().expiries += usize::from(is_set == Some(true));
    }

    fn restart(&mut self, at: u32) {
        let witness = &mut self.witnesses[at as usize];
        witness.disk.start(&mut self.cluster, at);
        let entries = self.cluster.node(at).entries();
        witness.mirror = entries.map(|(key, value)| (key.into(), updates(Some(value)))).collect();
        let is_back = witness.mirror.values().any(|it| !it.is_disjoint(&witness.gone));
        assert!(!is_back, "seed {}: a key came back from the disk of {at}", self.seed);
    }

    fn store(&self, at: u32) -> BTreeMap<String, Updates> {
        self.cluster.node(at).entries().map(|(key, it)| (key.into(), updates(Some(it)))).collect()
    }

    fn is_calm(&self) -> bool {
        let mut nodes = self.cluster.sim.layers();
        nodes.all(|(&at, node)| node.stats().tombstones == 0 && self.store(at) == self.store(0))
    }

    fn check_the_end(&self, reached: &mut Reached) {
        let (seed, store) = (self.seed, self.store(0));
        let remaining = Updates::from_iter(store.values().flatten().copied());
        for (name, key) in &self.keys {
            for (_, had) in key.deletions.iter().filter(|(by, _)| *by != self.forgetful) {
                assert!(had.is_disjoint(&remaining), "seed {seed}: {name} came back in the end");
                reached.deleted += had.len();
            }
            for &(by, update, known) in &key.updates {
                if by != self.forgetful && known == key.deletions.len() && key.expiries == 0 {
                    let is_kept = remaining.contains(&update) || self.set_aside.contains(&update);
                    assert!(is_kept, "seed {seed}: update {update} of {name} was lost");
                    reached.written_again += known;
                }
            }
        }
        for (at, witness) in self.witnesses.iter().enumerate() {
            let shown = witness.mirror.iter().filter(|(_, it)| !it.is_empty());
            assert!(shown.eq(&store), "seed {seed}: {at} missed a change");
            let is_saved = witness.disk.keys().eq(store.keys().map(String::as_str));
            assert!(is_saved, "seed {seed}: the disk of {at} has other keys");
        }
        reached.set_aside += usize::from(!self.set_aside.is_empty());
    }
}

/// Returns the run's fingerprint.
fn run(seed: u64, reached: &mut Reached) -> u64 {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let size = rng.random_range(2..7);
    let config = config(|it| {
        it.tombstone_time = Some(TOMBSTONE_TIME);
        it.direction =
            *[Direction::Push, Direction::Pull, Direction::PushPull].choose(&mut rng).unwrap();
        it.strategy = *[Strategy::AntiEntropy, Strategy::Both].choose(&mut rng).unwrap();
    });
    let mut run = Run {
        seed,
        cluster: Cluster::formed(size, config, lan(0.0), seed),
        witnesses: (0..size).map(|_| Witness::default()).collect(),
        keys: BTreeMap::new(),
        deleted: Updates::new(),
        set_aside: Updates::new(),
        forgetful: rng.random_range(0..size),
    };
    run.run(seconds(5));
    let storm = lan(rng.random_range(0.0..0.3)).duplication(0.1).batching(Duration::from_millis(5));
    run.cluster.sim.set_network(storm.delay(Duration::ZERO..=Duration::from_millis(400)));

    let mut old_copy = Disk::default();
    for step in 0..300 {
        let (at, sim) = (rng.random_range(0..size), &mut run.cluster.sim);
        // A few keys are busy, and the rest drift, so that many are deleted just once.
        let key = match rng.random_ratio(1, 4) {
            true => format!("busy {}", rng.random_range(0..2)),
            false => (step / 20 + rng.random_range(0..12)).to_string(),
        };
        match rng.random_range(0..150) {
            0 => sim.partition(&[at]),
            1 => sim.partition(&[at, (at + 1) % size]),
            2 => sim.cut(&at, &((at + 1) % size)),
            3 => sim.hold(&at, &((at + 1) % size)),
            4 => sim.release_all(),
            5..=7 => sim.heal(),
            8 => sim.pause(&at),
            9..=12 => sim.resume(&at),
            13 => drop(sim.crash(&at)),
            14..=18 => {
                sim.resume(&at);
                run.observe(at);
                run.restart(at);
            }
            19 => old_copy = run.witnesses[run.forgetful as usize].disk.clone(),
            20 | 21 => {
                let disk = if rng.random() { old_copy.clone() } else { Disk::default() };
                run.witnesses[run.forgetful as usize] = Witness { disk, ..Witness::default() };
                run.restart(run.forgetful);
            }
            22..=24 => run.run(TOMBSTONE_TIME),
            25..=44 => run.delete(at, key),
            45..=47 => run.expire(at, key, Duration::from_millis(rng.random_range(0..10_000))),
            _ => run.update(at, key, step),
        }
        run.observe(at);
        run.run(SLICE * rng.random_range(0..4));
    }

    run.cluster.sim.heal();
    run.cluster.sim.release_all();
    run.cluster.sim.set_network(lan(0.0));
    for at in 0..size {
        match run.cluster.sim.get(&at) {
            Some(_) => run.cluster.sim.resume(&at),
            None => run.restart(at),
        }
    }
    // The last deadline passes meanwhile.
    run.run(seconds(11));
    let is_calm = (0..120).any(|_| (run.run(seconds(1)), run.is_calm()).1);
    assert!(is_calm, "seed {seed}: the stores do not converge, or keep their tombstones");
    run.check_the_end(reached);
    run.cluster.sim.tally().fingerprint
}

#[test]
fn no_deleted_key_comes_back_and_no_update_is_lost_after_any_faults() {
    let mut reached = Reached::default();
    each(SEEDS, |seed| _ = run(seed, &mut reached));
    let runs = chosen(SEEDS).count();
    println!("{runs} runs: {reached:?}");
    let Reached { set_aside, deleted, written_again } = reached;
    assert!(runs < 20 || (set_aside > runs / 4 && deleted > runs && written_again > runs));
}

#[test]
fn a_seed_with_deletions_replays_exactly() {
    assert_eq!(run(1, &mut Reached::default()), run(1, &mut Reached::default()));
}

#[test]
fn an_old_copy_from_the_first_epoch_catches_up_with_keys_that_a_joiner_wrote() {
    run(8244, &mut Reached::default());
}

#[test]
fn a_joiner_that_trusted_a_sum_which_no_node_has_any_more_still_catches_up() {
    run(16_486, &mut Reached::default());
}

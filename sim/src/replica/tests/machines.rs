//! Machines with one flaw each, and correct ones that look as if they had one.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, SystemTime},
};

use ordercast_replica::{Codec, Context, Machine, StateMachine, digest};
use serde::{Deserialize, Serialize};

use crate::replica::{Campaign, Cause, Dice, Failure};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    None,
    ClaimsInHashOrder,
    LogsInHashOrder,
    ReadsTime { unit: Duration },
    OmitsNextId,
    OmitsWhatOnlyReadsSee,
    RestoreMerges,
    DigestsInHashOrder,
    ClaimsTwice,
    Panics,
}

#[derive(Serialize, Deserialize)]
enum Command {
    Add,
    Claim,
    Complete(u64),
}

/// It keeps hashed collections, and its snapshot lists them in any order.
#[derive(Debug, PartialEq)]
struct Queue {
    flaw: Flaw,
    next_id: u64,
    added_at: HashMap<u64, u64>,
    claimed: HashSet<u64>,
    log: Vec<u64>,
    claims: u64,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    next_id: u64,
    listed: Vec<(u64, u64)>,
    mapped: HashMap<u64, u64>,
    claimed: HashSet<u64>,
    log: Vec<u64>,
    claims: u64,
}

impl Queue {
    fn new(flaw: Flaw) -> Self {
        let (added_at, claimed, log) = Default::default();
        Self { flaw, next_id: 1, added_at, claimed, log, claims: 0 }
    }

    fn draw(&self, dice: &mut Dice) -> Command {
        let claimed = std::collections::BTreeSet::from_iter(&self.claimed);
        match (dice.below(4), dice.pick(claimed)) {
            (0, Some(&job)) => Command::Complete(job),
            (1, _) => Command::Claim,
            _ => Command::Add,
        }
    }

    fn act(&mut self, command: Command) -> Option<u64> {
        match command {
            Command::Add => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
                let stamp = if let Flaw::ReadsTime { unit } = self.flaw {
                    (now.as_nanos() / unit.as_nanos()) as u64
                } else {
                    0
                };
                self.added_at.insert(self.next_id, stamp);
                self.next_id += 1;
                if self.flaw == Flaw::LogsInHashOrder {
                    self.log = self.added_at.keys().copied().collect();
                }
                None
            }
            Command::Claim => {
                let is_free =
                    |job: &u64| self.flaw == Flaw::ClaimsTwice || !self.claimed.contains(job);
                let mut free = self.added_at.keys().copied().filter(is_free);
                let job =
                    if self.flaw == Flaw::ClaimsInHashOrder { free.next() } else { free.min() }?;
                self.claimed.insert(job);
                self.log.push(job);
                self.claims += 1;
                Some(job)
            }
            Command::Complete(job) => {
                assert!(self.flaw != Flaw::Panics, "no such job");
                self.claimed.remove(&job);
                self.added_at.remove(&job).map(|_| job)
            }
        }
    }

    fn save(&self) -> Snapshot {
        Snapshot {
            next_id: if self.flaw == Flaw::OmitsNextId { 1 } else { self.next_id },
            listed: self.added_at.clone().into_iter().collect(),
            mapped: self.added_at.clone(),
            claimed: self.claimed.clone(),
            log: self.log.clone(),
            claims: if self.flaw == Flaw::OmitsWhatOnlyReadsSee { 0 } else { self.claims },
        }
    }

    fn load(&mut self, snapshot: Snapshot) {
        if self.flaw != Flaw::RestoreMerges {
            self.added_at = HashMap::new();
        }
        self.added_at.extend(snapshot.listed);
        (self.next_id, self.claimed) = (snapshot.next_id, snapshot.claimed);
        (self.log, self.claims) = (snapshot.log, snapshot.claims);
    }
}

impl Machine for Queue {
    type Command = Command;
    type Output = Option<u64>;
    type Snapshot = Snapshot;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command, _: &mut Context<'_>) -> Option<u64> {
        self.act(command)
    }

    fn snapshot(&self) -> Snapshot {
        self.save()
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.load(snapshot);
    }

    fn digest(&self, _: u32) -> Option<u64> {
        match self.flaw {
            Flaw::None => digest(&BTreeMap::from_iter(&self.added_at)),
            Flaw::DigestsInHashOrder => digest(&self.added_at),
            _ => None,
        }
    }
}

impl StateMachine for Queue {
    type Command = Command;
    type Output = Option<u64>;
    type Snapshot = Snapshot;

    fn apply(&mut self, command: Command) -> Option<u64> {
        self.act(command)
    }

    fn snapshot(&self) -> Snapshot {
        self.save()
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.load(snapshot);
    }
}

fn campaign(flaw: Flaw) -> Campaign<Queue> {
    Campaign::machine(move || Queue::new(flaw), Queue::draw)
}

fn plain_campaign(flaw: Flaw) -> Campaign<Queue> {
    Campaign::state_machine(move || Queue::new(flaw), Queue::draw)
}

/// The failure must be short, and its transcript must show the position that it names.
#[track_caller]
fn caught<M: 'static>(campaign: Campaign<M>, cause: Cause, words: &str) -> Failure {
    let failure = campaign.run(0..200).unwrap_err();
    println!("{failure}");
    assert_eq!(failure.cause, cause);
    assert!(failure.description.contains(words));
    assert!(failure.transcript.lines().count() <= 40);
    assert!(failure.to_string().contains(&format!("position {}", failure.position)));
    failure
}

#[track_caller]
fn assert_names_a(command: &str, failure: &Failure) {
    assert!(failure.transcript.contains(&format!("position {}: {command}", failure.position)));
    assert_eq!(failure.members.len(), 2);
}

#[test]
fn a_machine_that_only_stores_hashed_collections_passes() {
    campaign(Flaw::None).compare_with_eq().run(0..20).unwrap();
}

#[test]
fn a_state_machine_that_only_stores_hashed_collections_passes() {
    plain_campaign(Flaw::None).compare_with_eq().members(5).run(0..20).unwrap();
}

#[test]
fn iterating_over_a_hash_map_is_caught() {
    for campaign in [campaign, plain_campaign] {
        let failure = caught(campaign(Flaw::ClaimsInHashOrder), Cause::Randomness, "`output");
        assert_names_a("Claim", &failure);
    }
}

#[test]
fn a_list_that_is_kept_in_the_order_of_a_hash_map_is_caught() {
    let failure = caught(campaign(Flaw::LogsInHashOrder), Cause::Randomness, "`snapshot");
    assert_names_a("Add", &failure);
}

#[test]
fn reading_the_time_in_nanoseconds_is_caught() {
    let flaw = Flaw::ReadsTime { unit: Duration::from_nanos(1) };
    assert_names_a("Add", &caught(campaign(flaw), Cause::Clock, "`snapshot.listed"));
}

#[test]
fn reading_the_time_in_seconds_is_caught() {
    let flaw = Flaw::ReadsTime { unit: Duration::from_secs(1) };
    assert_names_a("Add", &caught(plain_campaign(flaw), Cause::Clock, "`snapshot.listed"));
}

#[test]
fn a_snapshot_that_leaves_out_a_field_is_caught() {
    let failure = caught(campaign(Flaw::OmitsNextId), Cause::Snapshot, "restored just before");
    assert_names_a("Add", &failure);
    assert_eq!(failure.transcript.matches("is asked").count(), 2);
}

#[test]
fn a_field_that_only_reads_see_is_caught_by_equality_or_by_an_invariant() {
    let campaign = || campaign(Flaw::OmitsWhatOnlyReadsSee);
    assert_names_a("Claim", &caught(campaign().compare_with_eq(), Cause::Snapshot, "claims: 1"));
    let counted = campaign().invariant("counted", |it| it.claims == it.log.len() as u64);
    caught(counted, Cause::Snapshot, "\"counted\" does not hold at a copy");
}

#[test]
fn a_restore_that_keeps_old_state_is_caught() {
    let failure = caught(campaign(Flaw::RestoreMerges), Cause::Snapshot, "`snapshot.listed`");
    assert!(failure.transcript.contains("is given the snapshot"));
}

#[test]
fn a_digest_in_the_order_of_a_hash_map_is_caught() {
    caught(campaign(Flaw::DigestsInHashOrder), Cause::Digest, "majority");
}

#[test]
fn a_broken_invariant_is_named() {
    let is_unique = |queue: &Queue| HashSet::<&u64>::from_iter(&queue.log).len() == queue.log.len();
    let campaign = campaign(Flaw::ClaimsTwice).invariant("no job is claimed twice", is_unique);
    let failure = caught(campaign, Cause::Invariant, "no job is claimed twice");
    assert_eq!(failure.transcript.matches(" gives ").count(), 3);
}

#[test]
fn a_panic_is_reported_with_its_position() {
    let failure = caught(campaign(Flaw::Panics), Cause::Panic, "no such job");
    assert!(failure.position > 0 && failure.transcript.contains("Complete"));
}

#[test]
fn a_seed_replays_its_failure() {
    let failure = campaign(Flaw::OmitsNextId).run(7..200).unwrap_err();
    assert_eq!(campaign(Flaw::OmitsNextId).run(failure.seed..failure.seed + 1), Err(failure));
}

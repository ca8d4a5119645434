//! The same promises for a machine on a store of its own, and stores with one flaw each.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use ordercast_replica::{Codec, Context, Machine, Parts, StoredMachine, digest};

use super::{
    checks::Run,
    each_seed,
    leases::{self, Leases, Take},
    seeds,
};
use crate::replica::{Campaign, Cause, history::Note, plan, world::World};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    WritesThrough,
    SavesOnlyTheBookmark,
}

#[derive(Clone, Default)]
struct Transaction {
    held: BTreeSet<u64>,
    bookmark: Option<Vec<u8>>,
}

/// What a machine holds before any command.
const FIRST_KEY: u64 = 1;

type Store = Arc<Mutex<Vec<Transaction>>>;

struct Stored<const VERSION: u32, const OLDEST: u32 = 1> {
    leases: Leases<VERSION, OLDEST>,
    /// The state from which `save` counts the changes.
    unchanged: BTreeSet<u64>,
    store: Store,
    flaw: Flaw,
}

impl<const VERSION: u32, const OLDEST: u32> Stored<VERSION, OLDEST> {
    /// Takes back up to three transactions, as a power cut may. That can end in the midst of a restore.
    fn open(store: &Store, flaw: Flaw) -> Self {
        let mut transactions = store.lock().unwrap();
        let bookmarks = Vec::from_iter(transactions.iter().map(|it| &it.bookmark));
        let lost = [0, 0, 0, 1, 2, 3][digest(&bookmarks).unwrap() as usize % 6];
        let kept = transactions.len().saturating_sub(lost);
        transactions.truncate(kept);
        let mut leases = Leases::default();
        leases.restore(transactions.last().map_or([FIRST_KEY].into(), |it| it.held.clone()));
        Self { unchanged: leases.snapshot(), leases, store: store.clone(), flaw }
    }

    fn last(&self) -> Transaction {
        self.store.lock().unwrap().last().cloned().unwrap_or_default()
    }

    fn commit(&self, transaction: Transaction) {
        self.store.lock().unwrap().push(transaction);
    }

    fn write_state(&self) {
        self.commit(Transaction { held: self.snapshot(), ..self.last() });
    }
}

impl<const VERSION: u32, const OLDEST: u32> Machine for Stored<VERSION, OLDEST> {
    type Command = Take;
    type Output = u64;
    type Snapshot = BTreeSet<u64>;
    const CODEC: Codec = Codec::MessagePack;
    const VERSION: u32 = VERSION;
    const OLDEST_VERSION: u32 = OLDEST;

    fn apply(&mut self, take: Take, context: &mut Context<'_>) -> u64 {
        let output = self.leases.apply(take, context);
        if self.flaw == Flaw::WritesThrough {
            self.write_state();
        }
        output
    }

    fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
        self.leases.on_timer(key, context);
    }

    fn snapshot(&self) -> BTreeSet<u64> {
        self.leases.snapshot()
    }

    fn restore(&mut self, held: BTreeSet<u64>) {
        self.restore_parts(&mut std::iter::once(held));
    }

    fn snapshot_parts(&self, version: u32) -> Option<Parts<BTreeSet<u64>>> {
        let (even, odd) = self.snapshot().into_iter().partition(|key| key % 2 == 0);
        (version > 1).then(|| Box::new([even, odd].into_iter()) as _)
    }

    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = BTreeSet<u64>>) {
        let mut held = BTreeSet::new();
        for part in parts {
            held.extend(part);
            self.leases.restore(held.clone());
            self.write_state();
        }
        self.unchanged = held;
    }

    fn version_for(take: &Take) -> u32 {
        take.needs
    }

    fn digest(&self, version: u32) -> Option<u64> {
        self.leases.digest(version)
    }
}

impl<const VERSION: u32, const OLDEST: u32> StoredMachine for Stored<VERSION, OLDEST> {
    fn save(&mut self, bookmark: &[u8]) {
        let (mut held, now) = (self.last().held, self.snapshot());
        let before = std::mem::replace(&mut self.unchanged, now.clone());
        if self.flaw != Flaw::SavesOnlyTheBookmark {
            held = &(&held - &(&before - &now)) | &(&now - &before);
        }
        self.commit(Transaction { held, bookmark: Some(bookmark.into()) });
    }

    fn bookmark(&self) -> Option<Vec<u8>> {
        self.last().bookmark
    }
}

fn campaign<const VERSION: u32, const OLDEST: u32>(
    flaw: Flaw,
) -> Campaign<Stored<VERSION, OLDEST>> {
    let open = move |store: &Store| Stored::open(store, flaw);
    Campaign::stored_machine(Store::default, open, |_, dice| Take::draw(VERSION, dice))
}

#[test]
fn stored_machines_keep_their_promises_through_two_upgrades() {
    const COUNT: u64 = 150;
    let upgrades = campaign::<1, 1>(Flaw::None)
        .upgrade_to(campaign::<2, 1>(Flaw::None))
        .upgrade_to(campaign::<3, 2>(Flaw::None));
    let (codes, mut resumed) = (upgrades.into_codes(), [0; 2]);
    each_seed(COUNT, |seed| {
        let members = [1, 2, 3, 3][seed as usize % 4];
        let mut world = World::new(&codes, members, seed);
        let played = world.play(&plan::draw(seed, members, codes.len()));
        for (_, note) in &world.history.notes {
            if let Note::Resumed { position, .. } = note {
                resumed[usize::from(*position > 0)] += 1;
            }
        }
        let checked = played.map_err(|it| it.description).and_then(|()| Run::of(&world).check());
        (world, checked)
    });
    let is_short = (seeds(COUNT).count() as u64) < COUNT;
    assert!(is_short || !resumed.contains(&0), "too mild a campaign: {resumed:?}");
}

#[test]
fn a_machine_moves_from_memory_to_a_store_in_an_upgrade() {
    leases::campaign::<1>().upgrade_to(campaign::<2, 1>(Flaw::None)).run(0..20).unwrap();
}

#[test]
fn a_store_that_does_not_hold_the_state_of_its_bookmark_is_caught() {
    for flaw in [Flaw::WritesThrough, Flaw::SavesOnlyTheBookmark] {
        let failure = campaign::<1, 1>(flaw).run(0..100).unwrap_err();
        println!("{failure}");
        assert_eq!(failure.cause, Cause::Store);
        assert!(failure.description.contains("the store of"));
        assert!(
            failure.transcript.contains("in its store") && failure.transcript.lines().count() <= 20
        );
    }
}

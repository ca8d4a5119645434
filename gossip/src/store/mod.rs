//! Replicated state: a mergeable value for each key.

mod deleting;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smol_str::SmolStr;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    deletion::{Dating, Fate, Fates, Provenance},
    marks::{Marks, Slot, SlotSet},
    table::{HIDDEN, Table},
    wire::Content,
};

/// What a provenance and a plain fate add to a body.
const PLAIN_FATE_BYTES: usize = 23;

/// A value that gossip can replicate. With the `crdt` feature, every `Crdt` is one.
///
/// Equal values must encode to equal bytes in postcard, which rules out a `HashMap`. Otherwise
/// replicas never see that they agree, and repair each other for ever.
pub trait State: Default + Serialize + DeserializeOwned {
    /// Takes in a delta or a whole value, and says whether that changed anything.
    /// It must be commutative, associative and idempotent, and the default value must be neutral.
    fn join(&mut self, other: &Self) -> bool;
}

#[cfg(feature = "crdt")]
impl<T: ordercast_crdt::Crdt + Serialize + DeserializeOwned> State for T {
    fn join(&mut self, other: &Self) -> bool {
        self.merge(other)
    }
}

/// The state of a cluster that uses only messages and membership.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NoState;

impl State for NoState {
    fn join(&mut self, _: &Self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(crate) struct Store<V> {
    /// A short key is held in place, with no allocation. A deleted key has the default value.
    pub(crate) table: Table<SmolStr, V>,
    pub(crate) fates: Fates,
    /// The values that were set aside, until the application takes them.
    pub(crate) aside: Option<Vec<(String, V)>>,
    pub(crate) times_set_aside: u64,
    /// The changes that the application has not been told of.
    changed: Marks,
    /// The keys that the application has restored or been told of.
    pub(crate) told: SlotSet,
    /// Those of them that were forgotten before it heard that they had gone.
    vanished: Vec<SmolStr>,
    /// The changes that storage has not been told of.
    unsaved: Marks,
    /// The forgotten keys that storage has not been told of, once it has shown that it asks.
    removed: Option<Vec<SmolStr>>,
    unsendable: BTreeSet<SmolStr>,
    pub(crate) newly_unsendable: BTreeSet<Arc<str>>,
    /// This round's own deltas, joined by key, so that a busy key costs one rumor a round.
    deltas: BTreeMap<Arc<str>, V>,
    delta_bytes: usize,
}

/// The body that carries `value`, unless it would be over `limit` or cannot be encoded.
/// It has the form of version 0.1.0 whenever that says enough.
fn encode_entry<V: State>(
    provenance: Provenance,
    (key, fate, value): (&str, Fate, &V),
    limit: usize,
) -> Option<Vec<u8>> {
    // A value must not fit or fail by the provenance that it happens to travel under.
    let (content, slack) = match (fate.is_plain(), provenance.claims_nothing()) {
        (true, true) => (Content::State { key, value }, 0),
        (true, false) => (Content::Entry { provenance, key, fate, value }, PLAIN_FATE_BYTES),
        (false, _) => (Content::Entry { provenance, key, fate, value }, 0),
    };
    postcard::to_allocvec(&content).ok().filter(|body| body.len() <= limit + slack)
}

/// Gives the list's room back once it is empty.
fn pop_key(keys: &mut Vec<SmolStr>) -> Option<Arc<str>> {
    if keys.is_empty() {
        keys.shrink_to_fit();
    }
    keys.pop().map(|key| key.as_str().into())
}

impl<V: State> Store<V> {
    pub(crate) fn new() -> Self {
        Self {
            table: Table::new(),
            fates: Fates::default(),
            aside: None,
            times_set_aside: 0,
            changed: Marks::default(),
            told: SlotSet::default(),
            vanished: Vec::new(),
            unsaved: Marks::default(),
            removed: None,
            unsendable: BTreeSet::new(),
            newly_unsendable: BTreeSet::new(),
            deltas: BTreeMap::new(),
            delta_bytes: 0,
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&V> {
        self.table.get(key).filter(|_| self.fates.is_live(key))
    }

    /// The body that carries `value` as that of `key`, unless it is too large or cannot be encoded.
    pub(crate) fn encode(
        &self,
        under: Provenance,
        key: &str,
        value: &V,
        limit: usize,
    ) -> Option<Vec<u8>> {
        let fate = if self.fates.are_plain() { Fate::default() } else { self.fate(key) };
        encode_entry(under, (key, fate, value), limit)
    }

    /// Merges `value` in and reports the key, if that changes the store. Says whether it did.
    pub(crate) fn merge(&mut self, key: &str, value: V) -> bool {
        self.restore(key, value).map(|slot| self.report(slot)).is_some()
    }

    /// Merges `value` in with no report, and returns its slot if that changed the store.
    pub(crate) fn restore(&mut self, key: &str, value: V) -> Option<Slot> {
        match self.table.find(key) {
            Some(slot) => self.table.at_mut(slot).join(&value).then_some(slot),
            None => Some(self.table.insert(key.into(), value)),
        }
    }

    pub(crate) fn update<E>(
        &mut self,
        key: &str,
        dating: Option<Dating>,
        change: impl FnOnce(&mut V) -> Result<V, E>,
    ) -> Result<V, E> {
        let written = dating.map(|dating| self.fate(key).written(dating));
        let (delta, slot) = match self.table.find(key) {
            Some(slot) => (change(self.table.at_mut(slot))?, slot),
            None => {
                let mut value = V::default();
                (change(&mut value)?, self.table.insert(key.into(), value))
            }
        };
        written.and_then(|fate| self.set_fate(key, fate));
        self.report(slot);
        Ok(delta)
    }

    fn report(&mut self, slot: Slot) {
        self.changed.insert(slot);
        self.unsaved.insert(slot);
    }

    pub(crate) fn poll_changed(&mut self) -> Option<Arc<str>> {
        pop_key(&mut self.vanished).or_else(|| {
            let slot = self.changed.pop()?;
            self.told.insert(slot);
            Some(self.table.at(slot).key.as_str().into())
        })
    }

    pub(crate) fn poll_unsaved(&mut self) -> Option<Arc<str>> {
        pop_key(self.removed.get_or_insert_default())
            .or_else(|| self.unsaved.pop().map(|slot| self.table.at(slot).key.as_str().into()))
    }

    /// How many deltas wait for the next round beside that of `key`, and the bytes of all.
    pub(crate) fn delta_load(&self, key: Option<&str>) -> (usize, usize) {
        let same = key.is_some_and(|key| self.deltas.contains_key(key));
        (self.deltas.len() - usize::from(same), self.delta_bytes)
    }

    pub(crate) fn add_delta(&mut self, key: &str, delta: V, limit: usize) {
        let Some(body) = self.encode(Provenance::default(), key, &delta, limit) else { return };
        self.delta_bytes += body.len();
        match self.deltas.get_mut(key) {
            Some(earlier) => drop(earlier.join(&delta)),
            None => drop(self.deltas.insert(key.into(), delta)),
        }
    }

    /// The bodies of this round's deltas.
    pub(crate) fn take_deltas(
        &mut self,
        under: Provenance,
        limit: usize,
    ) -> impl Iterator<Item = Vec<u8>> {
        self.delta_bytes = 0;
        let deltas = std::mem::take(&mut self.deltas).into_iter();
        deltas.filter_map(move |(key, delta)| self.encode(under, &key, &delta, limit))
    }

    pub(crate) fn discard_deltas(&mut self) {
        (self.deltas, self.delta_bytes) = (BTreeMap::new(), 0);
    }

    pub(crate) fn refresh(&mut self, limit: usize) {
        self.table.refresh_slots(|slot, key, value| {
            let entry = (key.as_str(), self.fates.get(slot, key), &*value);
            let body = encode_entry(Provenance::default(), entry, limit);
            if body.is_some() {
                self.unsendable.remove(key);
            } else if self.unsendable.insert(key.clone()) {
                self.newly_unsendable.insert(key.as_str().into());
            }
            body.map_or(HIDDEN, |body| xxh3_64(&body))
        });
    }
}

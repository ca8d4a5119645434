//! Replicated state: a mergeable value for each key.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    table::{HIDDEN, Table},
    wire::Content,
};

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
pub(crate) struct Slot<V> {
    pub(crate) value: V,
    /// Whether the key waits in [`Store::changed`].
    reported: bool,
    unsendable: bool,
}

#[derive(Debug)]
pub(crate) struct Store<V> {
    pub(crate) table: Table<Arc<str>, Slot<V>>,
    changed: VecDeque<Arc<str>>,
    pub(crate) newly_unsendable: BTreeSet<Arc<str>>,
    /// This round's own deltas, joined by key, so that a busy key costs one rumor a round.
    deltas: BTreeMap<Arc<str>, V>,
    delta_bytes: usize,
}

/// The body that carries `value`, unless it would be over `limit` or cannot be encoded.
pub(crate) fn encode_entry<V: State>(key: &str, value: &V, limit: usize) -> Option<Vec<u8>> {
    postcard::to_allocvec(&Content::State { key, value }).ok().filter(|body| body.len() <= limit)
}

impl<V: State> Store<V> {
    pub(crate) fn new() -> Self {
        Self {
            table: Table::new(),
            changed: VecDeque::new(),
            newly_unsendable: BTreeSet::new(),
            deltas: BTreeMap::new(),
            delta_bytes: 0,
        }
    }

    /// Merges `value` in, and says whether that changed the store.
    pub(crate) fn merge(&mut self, key: &str, value: V) -> bool {
        match self.table.get_mut(key) {
            Some(slot) => slot.value.join(&value),
            None => {
                self.table.insert(key.into(), Slot { value, reported: false, unsendable: false });
                true
            }
        }
    }

    pub(crate) fn update<E>(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut V) -> Result<V, E>,
    ) -> Result<V, E> {
        if let Some(slot) = self.table.get_mut(key) {
            return change(&mut slot.value);
        }
        let mut value = V::default();
        let delta = change(&mut value)?;
        self.merge(key, value);
        Ok(delta)
    }

    pub(crate) fn report(&mut self, key: &str) {
        if self.table.get_mut(key).is_some_and(|it| !std::mem::replace(&mut it.reported, true)) {
            self.changed.push_back(key.into());
        }
    }

    pub(crate) fn poll_changed(&mut self) -> Option<Arc<str>> {
        let key = self.changed.pop_front()?;
        self.table.get_mut(&key)?.reported = false;
        Some(key)
    }

    /// How many deltas wait for the next round beside that of `key`, and the bytes of all.
    pub(crate) fn delta_load(&self, key: Option<&str>) -> (usize, usize) {
        let same = key.is_some_and(|key| self.deltas.contains_key(key));
        (self.deltas.len() - usize::from(same), self.delta_bytes)
    }

    pub(crate) fn add_delta(&mut self, key: &str, delta: V, limit: usize) {
        let Some(body) = encode_entry(key, &delta, limit) else { return };
        self.delta_bytes += body.len();
        match self.deltas.get_mut(key) {
            Some(earlier) => drop(earlier.join(&delta)),
            None => drop(self.deltas.insert(key.into(), delta)),
        }
    }

    /// The bodies of this round's deltas.
    pub(crate) fn take_deltas(&mut self, limit: usize) -> impl Iterator<Item = Vec<u8>> + use<V> {
        self.delta_bytes = 0;
        let deltas = std::mem::take(&mut self.deltas).into_iter();
        deltas.filter_map(move |(key, delta)| encode_entry(&key, &delta, limit))
    }

    pub(crate) fn refresh(&mut self, limit: usize) {
        self.table.refresh(|key, slot| {
            let body = encode_entry(key, &slot.value, limit);
            if !std::mem::replace(&mut slot.unsendable, body.is_none()) && body.is_none() {
                self.newly_unsendable.insert(key.clone());
            }
            body.map_or(HIDDEN, |body| xxh3_64(&body))
        });
    }
}

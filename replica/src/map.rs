//! An ordered map with compare-and-set, expiry, and a history of its latest changes.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, VecDeque},
    ops::RangeBounds,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Codec, Context, Machine, Timestamp, deadlines::Deadlines};

/// A [`Machine`] that maps keys to values. It offers no digest, since equal values need not have equal
/// bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "K: Ord + Deserialize<'de>, V: Deserialize<'de>"))]
pub struct Map<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    expiries: Deadlines<K>,
    history: VecDeque<Change<K, V>>,
    history_limit: usize,
    /// The latest position of which a change has been dropped from the history.
    forgotten: u64,
}

/// What a key holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry<V> {
    /// The value.
    pub value: V,
    /// The position of the command that put it there.
    pub revision: u64,
    /// The agreed time at which it goes, if it does.
    pub expires: Option<Timestamp>,
}

/// A write to one key, perhaps under a condition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[must_use = "a command does nothing until it is executed"]
pub struct Command<K, V> {
    key: K,
    write: Write<V>,
    condition: Condition<V>,
    lifetime: Option<Duration>,
}

/// Not an `Option`, which some codecs cannot tell from a value that is `None` or `()`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Write<V> {
    Put(V),
    Remove,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Condition<V> {
    Always,
    Absent,
    Revision(u64),
    Value(V),
}

/// What came of a [`Command`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome<V> {
    /// Whether its condition held. If not, nothing has changed.
    pub is_applied: bool,
    /// Its position, which is the revision of the value that it has put.
    pub position: u64,
    /// What the key held before.
    pub previous: Option<Entry<V>>,
}

/// One change to one key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change<K, V> {
    /// Where in the order it happened. Several changes can share a position.
    pub position: u64,
    /// The key.
    pub key: K,
    /// What happened to it.
    pub kind: ChangeKind<V>,
}

/// What happened to a key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ChangeKind<V> {
    /// It got this value.
    Put(V),
    /// A command removed it.
    Removed,
    /// Its lifetime ended.
    Expired,
}

/// The history no longer reaches back that far. Read the whole map, and go on from its position.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the map has forgotten its changes up to position {through}: read it whole, and go on from there"
)]
#[non_exhaustive]
pub struct Forgotten {
    /// The history is whole after this position.
    pub through: u64,
}

impl<K, V> Command<K, V> {
    /// Gives `key` this value, for good unless it is [expiring](Self::expiring).
    pub fn put(key: impl Into<K>, value: impl Into<V>) -> Self {
        Self { write: Write::Put(value.into()), ..Self::remove(key) }
    }

    /// Removes `key`, if it is there.
    pub fn remove(key: impl Into<K>) -> Self {
        Self { key: key.into(), write: Write::Remove, condition: Condition::Always, lifetime: None }
    }

    /// Has the value go once the agreed time has advanced by `lifetime`.
    pub fn expiring(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Only if the key holds nothing. Each of the three conditions replaces the one before.
    pub fn if_absent(self) -> Self {
        Self { condition: Condition::Absent, ..self }
    }

    /// Only if the key has not been written since it had this [revision](Entry::revision).
    pub fn if_revision(self, revision: u64) -> Self {
        Self { condition: Condition::Revision(revision), ..self }
    }

    /// Only if the key holds this value.
    pub fn if_value(self, value: impl Into<V>) -> Self {
        Self { condition: Condition::Value(value.into()), ..self }
    }
}

impl<K: Ord, V> Default for Map<K, V> {
    fn default() -> Self {
        let (entries, history) = Default::default();
        Self {
            entries,
            expiries: Deadlines::new(u64::MAX),
            history,
            history_limit: 4096,
            forgotten: 0,
        }
    }
}

impl<K: Ord, V> Map<K, V> {
    /// Sets how many changes are kept for watchers (4,096). They are part of every snapshot.
    #[must_use]
    pub fn history(self, changes: usize) -> Self {
        Self { history_limit: changes, ..self }
    }

    /// Sets the key of its one timer (`u64::MAX`), so that one machine can have several maps.
    #[must_use]
    pub fn timer_key(mut self, key: u64) -> Self {
        self.expiries.timer_key = key;
        self
    }

    /// What `key` holds.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key)
    }

    /// The keys within `keys`, in order.
    ///
    /// # Panics
    /// If the range ends before it starts.
    pub fn range(
        &self,
        keys: impl RangeBounds<K>,
    ) -> impl DoubleEndedIterator<Item = (&K, &Entry<V>)> {
        self.entries.range(keys)
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The changes at later positions than this one, oldest first.
    ///
    /// # Errors
    /// Some of them have been forgotten.
    pub fn changes_after(
        &self,
        position: u64,
    ) -> Result<impl Iterator<Item = &Change<K, V>>, Forgotten> {
        let first = self.history.partition_point(|change| change.position <= position);
        let is_whole = position >= self.forgotten;
        is_whole.then(|| self.history.range(first..)).ok_or(Forgotten { through: self.forgotten })
    }

    fn record(&mut self, change: Change<K, V>) {
        self.history.push_back(change);
        if self.history.len() > self.history_limit
            && let Some(oldest) = self.history.pop_front()
        {
            self.forgotten = oldest.position;
        }
    }
}

impl<K, V> Machine for Map<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned + Send + 'static,
    V: PartialEq + Clone + Serialize + DeserializeOwned + Send + 'static,
{
    type Command = Command<K, V>;
    type Output = Outcome<V>;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command<K, V>, context: &mut Context<'_>) -> Outcome<V> {
        let (Command { key, write, condition, lifetime }, position) = (command, context.position());
        let present = self.entries.get(&key);
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => present.is_none(),
            Condition::Revision(revision) => present.is_some_and(|it| it.revision == revision),
            Condition::Value(value) => present.is_some_and(|it| it.value == value),
        };
        if !holds {
            return Outcome { is_applied: false, position, previous: present.cloned() };
        }
        let previous = self.entries.remove(&key);
        if let Some(due) = previous.as_ref().and_then(|entry| entry.expires) {
            self.expiries.remove(due, key.clone());
        }
        match write {
            Write::Put(value) => {
                let expires = lifetime.map(|lifetime| context.time() + lifetime);
                expires.into_iter().for_each(|due| self.expiries.insert(due, key.clone()));
                self.record(Change {
                    position,
                    key: key.clone(),
                    kind: ChangeKind::Put(value.clone()),
                });
                self.entries.insert(key, Entry { value, revision: position, expires });
            }
            Write::Remove if previous.is_some() => {
                self.record(Change { position, key, kind: ChangeKind::Removed });
            }
            Write::Remove => {}
        }
        self.expiries.arm(context);
        Outcome { is_applied: true, position, previous }
    }

    fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
        if key == self.expiries.timer_key {
            while let Some(key) = self.expiries.pop_due(context.time()) {
                self.entries.remove(&key);
                self.record(Change {
                    position: context.position(),
                    key,
                    kind: ChangeKind::Expired,
                });
            }
            self.expiries.arm(context);
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, map: Self) {
        *self = map;
    }
}

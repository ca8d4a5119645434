use alloc::collections::BTreeMap;
use core::{borrow::Borrow, cmp::Ordering};

use serde::{Deserialize, Serialize};

use crate::{Crdt, Overflow, pairs};

/// Any CRDT, with removal. A remove beats every update that has not seen it, and the next update
/// starts from nothing. What stays behind is one number, the count of removes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Removable<V> {
    generation: u64,
    value: Option<V>,
}

impl<V: Crdt> Removable<V> {
    /// The value, unless it is removed or was never written.
    pub const fn get(&self) -> Option<&V> {
        self.value.as_ref()
    }

    /// Updates the value with `change`, which returns the value's delta. Returns the delta.
    ///
    /// # Errors
    /// Those of `change`, which must then have changed nothing.
    pub fn update<E>(&mut self, change: impl FnOnce(&mut V) -> Result<V, E>) -> Result<Self, E> {
        let delta = match &mut self.value {
            Some(value) => change(value)?,
            None => {
                let mut value = V::default();
                let delta = change(&mut value)?;
                self.value = Some(value);
                delta
            }
        };
        Ok(Self { generation: self.generation, value: Some(delta) })
    }

    /// Removes the value if there is one, and returns the delta.
    ///
    /// # Errors
    /// It has been removed `u64::MAX` times.
    pub fn remove(&mut self) -> Result<Self, Overflow> {
        if self.value.is_some() {
            self.generation = self.generation.checked_add(1).ok_or(Overflow)?;
            self.value = None;
        }
        Ok(self.clone())
    }
}

impl<V: Crdt> Crdt for Removable<V> {
    fn merge(&mut self, other: &Self) -> bool {
        match (self.generation.cmp(&other.generation), &mut self.value, &other.value) {
            (Ordering::Greater, ..) | (Ordering::Equal, _, None) => false,
            (Ordering::Equal, Some(ours), Some(theirs)) => ours.merge(theirs),
            (Ordering::Less, ..) | (Ordering::Equal, None, Some(_)) => {
                self.clone_from(other);
                true
            }
        }
    }
}

/// A map of CRDTs. Each key holds a [`Removable`], so a removed key stays behind without a value.
///
/// ```
/// use ordercast_crdt::{Crdt, GCounter, Map, Writer};
///
/// let mut writer = Writer::new("a", 1);
/// let (mut here, mut there) = (Map::<_, GCounter<_>>::new(), Map::new());
/// there.merge(&here.update("/home", |hits| hits.add(&mut writer, 1))?);
/// assert_eq!(there.get("/home").map(GCounter::value), Some(1));
///
/// here.merge(&there.remove("/home")?);
/// assert_eq!(here.get("/home"), None);
/// # Ok::<(), ordercast_crdt::Overflow>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[serde(bound(serialize = "K: Serialize, V: Serialize"))]
#[serde(bound(deserialize = "K: Ord + Deserialize<'de>, V: Deserialize<'de>"))]
pub struct Map<K, V> {
    #[serde(with = "pairs")]
    entries: BTreeMap<K, Removable<V>>,
}

impl<K, V> Map<K, V> {
    /// An empty map.
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V: Crdt> Map<K, V> {
    /// The value at `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(key)?.get()
    }

    /// The keys that have a value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().filter_map(|(key, entry)| Some((key, entry.get()?)))
    }

    /// Updates the value at `key` as [`Removable::update`] does, and returns the delta.
    ///
    /// # Errors
    /// Those of `change`, which must then have changed nothing.
    pub fn update<E>(
        &mut self,
        key: K,
        change: impl FnOnce(&mut V) -> Result<V, E>,
    ) -> Result<Self, E> {
        let delta = match self.entries.get_mut(&key) {
            Some(entry) => entry.update(change)?,
            None => {
                let mut entry = Removable::default();
                let delta = entry.update(change)?;
                self.entries.insert(key.clone(), entry);
                delta
            }
        };
        Ok(Self { entries: BTreeMap::from([(key, delta)]) })
    }

    /// Removes `key` as [`Removable::remove`] does, and returns the delta.
    ///
    /// # Errors
    /// The key has been removed `u64::MAX` times.
    pub fn remove(&mut self, key: K) -> Result<Self, Overflow> {
        let removal = self.entries.get_mut(&key).map(Removable::remove).transpose()?;
        Ok(Self { entries: removal.map(|delta| (key, delta)).into_iter().collect() })
    }
}

impl<K: Ord + Clone, V: Crdt> Crdt for Map<K, V> {
    fn merge(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (key, theirs) in &other.entries {
            changed |= match self.entries.get_mut(key) {
                Some(ours) => ours.merge(theirs),
                None => self.entries.insert(key.clone(), theirs.clone()).is_none(),
            };
        }
        changed
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

use alloc::{
    collections::{BTreeMap, BTreeSet},
    vec::Vec,
};
use core::borrow::Borrow;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    Crdt, Overflow, Writer,
    dots::{Change, Dot, Dots},
};

/// A set that only grows.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "T: Ord + Deserialize<'de>"))]
pub struct GSet<T> {
    elements: BTreeSet<T>,
}

impl<T> GSet<T> {
    /// An empty set.
    pub const fn new() -> Self {
        Self { elements: BTreeSet::new() }
    }

    /// The elements.
    pub const fn elements(&self) -> &BTreeSet<T> {
        &self.elements
    }
}

impl<T: Ord + Clone> GSet<T> {
    /// Adds `element`, and returns the delta.
    pub fn insert(&mut self, element: T) -> Self {
        self.elements.insert(element.clone());
        Self { elements: BTreeSet::from([element]) }
    }
}

impl<T: Ord + Clone> Crdt for GSet<T> {
    fn merge(&mut self, other: &Self) -> bool {
        let before = self.elements.len();
        for element in &other.elements {
            if !self.elements.contains(element) {
                self.elements.insert(element.clone());
            }
        }
        self.elements.len() > before
    }
}

impl<T> Default for GSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// An observed-remove set: a remove undoes just the inserts that its replica has seen.
/// Removed elements leave nothing behind.
///
/// ```
/// use ordercast_crdt::{Crdt, OrSet, Writer};
///
/// let (a, b) = (Writer::new("a", 1), Writer::new("b", 1));
/// let mut at_a = OrSet::new();
/// at_a.insert(&a, "milk")?;
/// let mut at_b = at_a.clone();
///
/// at_a.remove("milk");
/// at_a.merge(&at_b.insert(&b, "milk")?);
/// assert!(at_a.contains("milk"), "the remove had not seen b's insert");
/// # Ok::<(), ordercast_crdt::Overflow>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct OrSet<T, N> {
    dots: Dots<T, N>,
    /// The live dots of each element, sorted.
    #[serde(skip)]
    index: BTreeMap<T, Vec<Dot<N>>>,
}

impl<T, N> OrSet<T, N> {
    /// An empty set.
    pub const fn new() -> Self {
        Self { dots: Dots::new(), index: BTreeMap::new() }
    }

    /// The elements, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.index.keys()
    }
}

impl<T: Ord + Clone, N: Ord + Clone> OrSet<T, N> {
    /// Whether the set holds `element`.
    pub fn contains<Q: Ord + ?Sized>(&self, element: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        self.index.contains_key(element)
    }

    /// Adds `element`, and returns the delta.
    ///
    /// # Errors
    /// The writer has made `u64::MAX` inserts.
    pub fn insert(&mut self, writer: &Writer<N>, element: T) -> Result<Self, Overflow> {
        let replaced = self.index.get(&element).into_iter().flatten().cloned();
        let delta = Self::from_dots(self.dots.replacement(replaced, writer, element)?);
        self.merge(&delta);
        Ok(delta)
    }

    /// Takes `element` out, and returns the delta.
    pub fn remove<Q: Ord + ?Sized>(&mut self, element: &Q) -> Self
    where
        T: Borrow<Q>,
    {
        let observed = self.index.get(element).into_iter().flatten().cloned();
        let delta = Self::from_dots(Dots::removal(observed));
        self.merge(&delta);
        delta
    }

    fn from_dots(dots: Dots<T, N>) -> Self {
        let mut index = BTreeMap::<T, Vec<_>>::new();
        for (id, number, element) in dots.iter() {
            index.entry(element.clone()).or_default().push((id.clone(), number));
        }
        Self { dots, index }
    }
}

impl<T: Ord + Clone, N: Ord + Clone> Crdt for OrSet<T, N> {
    fn merge(&mut self, other: &Self) -> bool {
        self.dots.merge(&other.dots, |change, dot, element| {
            let dots = self.index.entry(element.clone()).or_default();
            match change {
                Change::Added => dots.insert(dots.partition_point(|known| *known < dot), dot),
                Change::Removed => dots.retain(|known| *known != dot),
            }
            if dots.is_empty() {
                self.index.remove(element);
            }
        })
    }
}

impl<T, N> Default for OrSet<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'de, T, N> Deserialize<'de> for OrSet<T, N>
where
    T: Ord + Clone + Deserialize<'de>,
    N: Ord + Clone + Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Dots::deserialize(deserializer).map(Self::from_dots)
    }
}

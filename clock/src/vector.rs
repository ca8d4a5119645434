//! Fidge, "Timestamps in Message-Passing Systems That Preserve the Partial Ordering", 1988.

use alloc::vec::Vec;
use core::{cmp::Ordering, fmt, iter, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, SeqAccess, Visitor},
};

use crate::Overflow;

/// How many events of each actor have been seen. An absent actor counts as zero.
///
/// `a < b` means that `b` has seen all that `a` has, and more. It is written as a list of
/// `(actor, count)` pairs, so any actor type works in JSON. Text formats also read the `{"a":1}` of
/// other tools, and [`as_map`](Self::as_map) writes that.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct VectorClock<A> {
    /// Sorted by actor and free of zeros, so that equal clocks have equal entries.
    entries: Vec<(A, u64)>,
}

impl<A> VectorClock<A> {
    /// A clock that has seen nothing.
    pub const fn new() -> Self {
        Self { entries: Vec::new() }
    }

    /// The counts above zero, by actor.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&A, u64)> + Clone {
        self.entries.iter().map(|(actor, count)| (actor, *count))
    }

    /// How many actors have a count above zero.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many events have been seen in all. Sort by this to put causes before their effects:
    /// sorting by `partial_cmp` is wrong, since concurrent clocks have no order.
    pub fn total(&self) -> u128 {
        self.entries.iter().map(|(_, count)| u128::from(*count)).sum()
    }

    /// Whether every count is zero.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The clock in a form that is written as a map from actor to count. In JSON, actors must then
    /// be strings or numbers. For a field of a struct, see the module [`as_map`](crate::as_map).
    ///
    /// ```
    /// use ordercast_clock::VectorClock;
    ///
    /// let clock: VectorClock<String> = serde_json::from_str(r#"{"b":2,"a":1}"#)?;
    /// assert_eq!(serde_json::to_string(&clock.as_map())?, r#"{"a":1,"b":2}"#);
    /// assert_eq!(serde_json::to_string(&clock)?, r#"[["a",1],["b",2]]"#);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn as_map(&self) -> impl Serialize
    where
        A: Serialize,
    {
        AsMap(self)
    }
}

impl<A: Ord> VectorClock<A> {
    /// How many of `actor`'s events have been seen.
    pub fn get(&self, actor: &A) -> u64 {
        self.find(actor).map_or(0, |index| self.entries[index].1)
    }

    /// Counts one more event of `actor`, and returns its number.
    ///
    /// # Errors
    /// The count is `u64::MAX`.
    pub fn increment(&mut self, actor: A) -> Result<u64, Overflow> {
        match self.find(&actor) {
            Ok(index) => {
                let count = &mut self.entries[index].1;
                *count = count.checked_add(1).ok_or(Overflow)?;
                Ok(*count)
            }
            Err(index) => {
                self.entries.insert(index, (actor, 1));
                Ok(1)
            }
        }
    }

    /// Raises `actor`'s count to at least `count`, and says whether that changed it.
    pub fn observe(&mut self, actor: A, count: u64) -> bool {
        match self.find(&actor) {
            Ok(index) if self.entries[index].1 < count => self.entries[index].1 = count,
            Err(index) if count > 0 => self.entries.insert(index, (actor, count)),
            _ => return false,
        }
        true
    }

    /// Takes the higher count for every actor, and says whether that changed anything.
    pub fn merge(&mut self, other: &Self) -> bool
    where
        A: Clone,
    {
        let (known, mut index, mut changed) = (self.entries.len(), 0, 0);
        // Gathering the changed bits takes no branch, and a branch here could not be predicted.
        let mut raise = |ours: &mut u64, theirs: u64| {
            let higher = theirs.max(*ours);
            changed |= higher ^ core::mem::replace(ours, higher);
        };
        // Replicas mostly know the same actors, and equality is cheaper to test than order.
        for (ours, theirs) in self.entries.iter_mut().zip(&other.entries) {
            if ours.0 != theirs.0 {
                break;
            }
            raise(&mut ours.1, theirs.1);
            index += 1;
        }
        for (actor, count) in &other.entries[index..] {
            match seek(&self.entries[..known], &mut index, actor) {
                Some(found) => raise(&mut self.entries[found].1, *count),
                None => self.entries.push((actor.clone(), *count)),
            }
        }
        let grew = self.entries.len() > known;
        if grew {
            // Two sorted runs, which the stable sort joins in linear time.
            self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        }
        changed != 0 || grew
    }

    /// Whether each clock has seen something that the other has not.
    pub fn is_concurrent(&self, other: &Self) -> bool {
        self.partial_cmp(other).is_none()
    }

    fn find(&self, actor: &A) -> Result<usize, usize> {
        self.entries.binary_search_by(|(known, _)| known.cmp(actor))
    }
}

/// Moves `index` past the entries up to `actor`, and returns where that actor is.
#[inline]
fn seek<A: Ord>(entries: &[(A, u64)], index: &mut usize, actor: &A) -> Option<usize> {
    loop {
        let order = entries.get(*index)?.0.cmp(actor);
        if order.is_gt() {
            return None;
        }
        *index += 1;
        if order.is_eq() {
            return Some(*index - 1);
        }
    }
}

impl<A: Ord> PartialOrd for VectorClock<A> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (mut ahead, mut behind, mut shared, mut index) = (false, false, 0, 0);
        for (actor, theirs) in &other.entries {
            let ours = seek(&self.entries, &mut index, actor).map_or(0, |at| self.entries[at].1);
            shared += usize::from(ours > 0);
            ahead |= ours > *theirs;
            behind |= ours < *theirs;
        }
        match (ahead || shared < self.entries.len(), behind) {
            (false, false) => Some(Ordering::Equal),
            (false, true) => Some(Ordering::Less),
            (true, false) => Some(Ordering::Greater),
            (true, true) => None,
        }
    }
}

impl<A: fmt::Debug> fmt::Debug for VectorClock<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<A> Default for VectorClock<A> {
    fn default() -> Self {
        Self::new()
    }
}

/// An actor that appears more than once gets its highest count.
impl<A: Ord> FromIterator<(A, u64)> for VectorClock<A> {
    fn from_iter<I: IntoIterator<Item = (A, u64)>>(counts: I) -> Self {
        let mut entries: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        entries.dedup_by(|later, first| later.0 == first.0);
        Self { entries }
    }
}

impl<'de, A: Ord + Deserialize<'de>> Deserialize<'de> for VectorClock<A> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A compact format may be unable to say which of the two forms comes next.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(PairsOrMap(PhantomData))
        } else {
            Vec::deserialize(deserializer).map(Self::from_iter)
        }
    }
}

struct AsMap<'a, A>(&'a VectorClock<A>);

impl<A: Serialize> Serialize for AsMap<'_, A> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter())
    }
}

pub(crate) struct PairsOrMap<A>(pub(crate) PhantomData<A>);

impl<'de, A: Ord + Deserialize<'de>> Visitor<'de> for PairsOrMap<A> {
    type Value = VectorClock<A>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of (actor, count) pairs, or a map from actor to count")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut pairs: S) -> Result<Self::Value, S::Error> {
        iter::from_fn(|| pairs.next_element().transpose()).collect()
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

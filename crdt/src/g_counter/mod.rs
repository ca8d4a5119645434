mod parts;

use alloc::{borrow::Cow, boxed::Box};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::parts::Parts;
use crate::{Crdt, Overflow, Writer, writer::WriterId};

/// A counter that only grows. Each [`Writer`] owns one component, and the value is their sum.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct GCounter<N>(Shape<N>);

/// A large store is mostly counters with one writer, so those need no allocation.
/// A counter always has the smallest shape that can hold it, so equal counters have equal shapes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Shape<N> {
    /// One component, of a writer that has never moved, and no fold.
    Sole { name: N, incarnation: u64, count: u64 },
    /// `None` is the empty counter. A third variant would take another word.
    Other(Option<Box<Parts<N>>>),
}

/// Why [`GCounter::fold`] changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FoldError {
    /// The sum is not final, so the fold would lower the total.
    #[error("this replica has already seen {seen} from those incarnations: agree on the sum again")]
    SumTooLow {
        /// What this replica has seen them count.
        seen: u128,
    },
    /// The name would have no incarnation left.
    #[error("a fold must leave an incarnation above it")]
    LastIncarnation,
}

/// A peer holds counts of this writer that the writer does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "another process writes as this incarnation, or it was restored from stale state, \
     so counts may be lost: start a new incarnation"
)]
pub struct SharedWriter;

impl<N> GCounter<N> {
    /// A counter at zero.
    pub const fn new() -> Self {
        Self(Shape::Other(None))
    }

    /// The exact total.
    pub fn value(&self) -> u128 {
        match &self.0 {
            Shape::Sole { count, .. } => u128::from(*count),
            Shape::Other(parts) => parts.as_deref().map_or(0, Parts::total),
        }
    }
}

impl<N: Ord + Clone> GCounter<N> {
    /// Adds `amount` to the writer's component, and returns the delta.
    ///
    /// A writer that a fold covers first moves above it, and [`Writer::take_retired`] says so.
    ///
    /// # Errors
    /// The component would pass `u64::MAX`.
    pub fn add(&mut self, writer: &mut Writer<N>, amount: u64) -> Result<Self, Overflow> {
        if let Some(count) = self.sole_count(writer.id().borrowed()) {
            *count = count.checked_add(amount).ok_or(Overflow)?;
            return Ok(self.clone());
        }
        self.edit(|parts| parts.add(writer, amount)).map(Self::from_parts)
    }

    /// Like [`merge`](Crdt::merge), on the replica where `writer` counts.
    ///
    /// # Errors
    /// `other` shows that the writer is not the only one to use its identity. The merge is done
    /// all the same. Of two such processes, only the one that is behind can see it.
    pub fn merge_as(&mut self, writer: &Writer<N>, other: &Self) -> Result<bool, SharedWriter> {
        let own = self.parts().count(writer.id());
        let changed = self.merge(other);
        if self.parts().count(writer.id()) > own { Err(SharedWriter) } else { Ok(changed) }
    }

    /// What this replica has seen `name` count in its incarnations up to and including `through`.
    /// An earlier fold of the name counts whole.
    pub fn sum_through(&self, name: &N, through: u64) -> u128 {
        self.parts().sum_through(name, through)
    }

    /// Replaces `name`'s incarnations up to and including `through` by their `sum`, so that the
    /// size follows names and not restarts. Returns the delta.
    ///
    /// The caller must first have agreed, with every replica and by its own means, that
    ///
    /// 1. those incarnations have stopped for good, and
    /// 2. `sum` is final: it is [`sum_through`](Self::sum_through) on a merge of all replicas.
    ///
    /// Late state of those incarnations is ignored, so nothing ever counts twice. If the sum was
    /// not final, replicas still converge, but the total falls by what the sum missed.
    ///
    /// ```
    /// use ordercast_crdt::{Crdt, GCounter, Writer};
    ///
    /// let mut counter = GCounter::new();
    /// let late = counter.add(&mut Writer::new("a", 1), 2)?;
    /// counter.add(&mut Writer::new("a", 2), 3)?;
    /// counter.fold("a", 2, 5)?;
    /// assert!(!counter.merge(&late));
    /// assert_eq!(counter.value(), 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// This replica has seen more than `sum`, or `through` is `u64::MAX`.
    pub fn fold(&mut self, name: N, through: u64, sum: u64) -> Result<Self, FoldError> {
        self.edit(|parts| parts.fold(name, through, sum)).map(Self::from_parts)
    }

    /// The count, if it is the only one and belongs to `writer`.
    fn sole_count(&mut self, writer: WriterId<&N>) -> Option<&mut u64> {
        let Shape::Sole { name, incarnation, count } = &mut self.0 else { return None };
        (WriterId::new(&*name, *incarnation) == writer).then_some(count)
    }

    fn parts(&self) -> Cow<'_, Parts<N>> {
        match &self.0 {
            Shape::Sole { name, incarnation, count } => {
                Cow::Owned(Parts::of(WriterId::new(name.clone(), *incarnation), *count))
            }
            Shape::Other(None) => Cow::Owned(Parts::new()),
            Shape::Other(Some(parts)) => Cow::Borrowed(parts),
        }
    }

    fn from_parts(parts: Parts<N>) -> Self {
        Self(match parts.sole() {
            Some((id, count)) if !id.has_moved() => {
                Shape::Sole { name: id.name.clone(), incarnation: id.incarnation, count }
            }
            _ => Shape::Other((!parts.is_empty()).then(|| Box::new(parts))),
        })
    }

    fn edit<R>(&mut self, change: impl FnOnce(&mut Parts<N>) -> R) -> R {
        // Parts never become small again: a component goes only when a fold takes its place.
        if let Shape::Other(Some(parts)) = &mut self.0 {
            return change(parts);
        }
        let mut parts = self.parts().into_owned();
        let outcome = change(&mut parts);
        *self = Self::from_parts(parts);
        outcome
    }
}

impl<N: Ord + Clone> Crdt for GCounter<N> {
    fn merge(&mut self, other: &Self) -> bool {
        if let Shape::Sole { name, incarnation, count } = &other.0
            && let Some(ours) = self.sole_count(WriterId::new(name, *incarnation))
        {
            return core::mem::replace(ours, *count.max(ours)) < *count;
        }
        self.edit(|parts| parts.merge(&other.parts()))
    }
}

impl<N> Default for GCounter<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<N: Serialize> Serialize for GCounter<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// Encodes as the [`Parts`] that it stands for.
        #[derive(Serialize)]
        #[serde(rename = "GCounter")]
        struct Unfolded<'a, N> {
            components: &'a [(WriterId<&'a N>, u64)],
            folds: &'a [()],
        }
        let sole = match &self.0 {
            Shape::Sole { name, incarnation, count } => {
                Some((WriterId::new(name, *incarnation), *count))
            }
            Shape::Other(None) => None,
            Shape::Other(Some(parts)) => return parts.serialize(serializer),
        };
        Unfolded { components: sole.as_slice(), folds: &[] }.serialize(serializer)
    }
}

impl<'de, N: Ord + Clone + Deserialize<'de>> Deserialize<'de> for GCounter<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Parts::deserialize(deserializer).map(Self::from_parts)
    }
}

#[cfg(test)]
mod tests {
    use alloc::sync::Arc;

    use super::*;

    #[test]
    fn a_counter_is_no_larger_than_a_name_and_two_numbers() {
        assert_eq!(size_of::<GCounter<Arc<str>>>(), size_of::<(Arc<str>, u64, u64)>());
    }

    #[test]
    fn a_counter_has_one_shape_however_it_was_made() {
        let (mut added, mut merged, mut writer) =
            (GCounter::new(), GCounter::new(), Writer::new("a", 1));
        assert_eq!(added.add(&mut writer, 0), Ok(GCounter::new()));
        assert_eq!(added, GCounter::new());
        for amount in [2, 0, 3] {
            assert_eq!(merged.merge(&added.add(&mut writer, amount).unwrap()), amount > 0);
        }
        assert_eq!(added.0, Shape::Sole { name: "a", incarnation: 1, count: 5 });
        assert_eq!(merged, added);
    }

    #[test]
    fn a_sole_writer_that_has_moved_stays_apart_from_one_that_started_there() {
        let (mut folded, mut moved) = (GCounter::new(), Writer::new("a", 1));
        folded.fold("a", 1, 0).unwrap();
        folded.add(&mut moved, 1).unwrap();
        let mut counter = GCounter::new();
        counter.add(&mut moved, 2).unwrap();
        counter.merge(&GCounter::new().add(&mut Writer::new("a", 2), 3).unwrap());
        assert_eq!((moved.incarnation(), counter.value()), (2, 5));
    }
}

use alloc::collections::BTreeMap;

use ordercast_clock::VectorClock;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Crdt, Overflow, Retired, Writer, pairs, writer::WriterId};

/// A counter that only grows. Each [`Writer`] owns one component, and the value is their sum.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct GCounter<N> {
    /// Holds no writer that a fold covers.
    components: VectorClock<WriterId<N>>,
    #[serde(with = "pairs")]
    folds: BTreeMap<N, Fold>,
}

/// Stands for a name's incarnations up to a watermark. Of two folds, the greater wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Fold {
    through: u64,
    sum: u64,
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
        Self { components: VectorClock::new(), folds: BTreeMap::new() }
    }

    /// The exact total.
    pub fn value(&self) -> u128 {
        self.components.total() + self.folds.values().map(|fold| u128::from(fold.sum)).sum::<u128>()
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
        let mut delta = Self::new();
        if let Some(fold) = self.fold_over(writer.id()) {
            writer.move_above(Retired { through: fold.through, sum: fold.sum })?;
            delta.folds.insert(writer.name().clone(), fold);
        }
        let count = self.components.get(writer.id()).checked_add(amount).ok_or(Overflow)?;
        self.components.observe(writer.id().clone(), count);
        delta.components.observe(writer.id().clone(), count);
        Ok(delta)
    }

    /// Like [`merge`](Crdt::merge), on the replica where `writer` counts.
    ///
    /// # Errors
    /// `other` shows that the writer is not the only one to use its identity. The merge is done
    /// all the same. Of two such processes, only the one that is behind can see it.
    pub fn merge_as(&mut self, writer: &Writer<N>, other: &Self) -> Result<bool, SharedWriter> {
        let own = self.components.get(writer.id());
        let changed = self.merge(other);
        if self.components.get(writer.id()) > own { Err(SharedWriter) } else { Ok(changed) }
    }

    /// What this replica has seen `name` count in its incarnations up to and including `through`.
    /// An earlier fold of the name counts whole.
    pub fn sum_through(&self, name: &N, through: u64) -> u128 {
        let covered = |id: &WriterId<N>| id.name == *name && id.incarnation <= through;
        let counts = self.components.iter().filter(|(id, _)| covered(id)).map(|(_, count)| count);
        counts.chain(self.folds.get(name).map(|fold| fold.sum)).map(u128::from).sum()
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
        if through == u64::MAX {
            return Err(FoldError::LastIncarnation);
        }
        let superseded = self.folds.get(&name).is_some_and(|fold| fold.through > through);
        let seen = self.sum_through(&name, through);
        if !superseded && seen > u128::from(sum) {
            return Err(FoldError::SumTooLow { seen });
        }
        let delta = Self { folds: BTreeMap::from([(name, Fold { through, sum })]), ..Self::new() };
        self.merge(&delta);
        Ok(delta)
    }

    fn fold_over(&self, id: &WriterId<N>) -> Option<Fold> {
        self.folds.get(&id.name).copied().filter(|fold| id.incarnation <= fold.through)
    }

    /// Those of `components` that no fold of this counter covers.
    fn unfolded(&self, components: &VectorClock<WriterId<N>>) -> VectorClock<WriterId<N>> {
        let live = components.iter().filter(|(id, _)| self.fold_over(id).is_none());
        live.map(|(id, count)| (id.clone(), count)).collect()
    }

    fn merge_folds(&mut self, folds: &BTreeMap<N, Fold>) -> bool {
        let mut changed = false;
        for (name, fold) in folds {
            if self.folds.get(name) < Some(fold) {
                self.folds.insert(name.clone(), *fold);
                changed = true;
            }
        }
        if changed {
            self.components = self.unfolded(&self.components);
        }
        changed
    }
}

impl<N: Ord + Clone> Crdt for GCounter<N> {
    fn merge(&mut self, other: &Self) -> bool {
        if (self.folds.is_empty() && other.folds.is_empty()) || self.folds == other.folds {
            return self.components.merge(&other.components);
        }
        let folded = self.merge_folds(&other.folds);
        self.components.merge(&self.unfolded(&other.components)) || folded
    }
}

impl<N> Default for GCounter<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'de, N: Ord + Clone + Deserialize<'de>> Deserialize<'de> for GCounter<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "GCounter", bound = "N: Ord + Deserialize<'de>")]
        struct Unchecked<N> {
            components: VectorClock<WriterId<N>>,
            #[serde(with = "pairs")]
            folds: BTreeMap<N, Fold>,
        }
        let Unchecked { components, folds } = Unchecked::deserialize(deserializer)?;
        let mut counter = Self { components, ..Self::new() };
        counter.merge_folds(&folds);
        Ok(counter)
    }
}

//! A counter in its general form: any number of components, and folds.

use alloc::collections::BTreeMap;

use ordercast_clock::VectorClock;
use serde::{Deserialize, Deserializer, Serialize};

use super::FoldError;
use crate::{Overflow, Retired, Writer, pairs, writer::WriterId};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename = "GCounter")]
pub(super) struct Parts<N> {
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

impl<N> Parts<N> {
    pub(super) const fn new() -> Self {
        Self { components: VectorClock::new(), folds: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.components.is_empty() && self.folds.is_empty()
    }

    /// The one component, if there is nothing else.
    pub(super) fn sole(&self) -> Option<(&WriterId<N>, u64)> {
        self.components
            .iter()
            .next()
            .filter(|_| self.components.len() == 1 && self.folds.is_empty())
    }

    pub(super) fn total(&self) -> u128 {
        self.components.total() + self.folds.values().map(|fold| u128::from(fold.sum)).sum::<u128>()
    }
}

impl<N: Ord + Clone> Parts<N> {
    pub(super) fn of(id: WriterId<N>, count: u64) -> Self {
        let mut parts = Self::new();
        parts.components.observe(id, count);
        parts
    }

    pub(super) fn count(&self, id: &WriterId<N>) -> u64 {
        self.components.get(id)
    }

    pub(super) fn add(&mut self, writer: &mut Writer<N>, amount: u64) -> Result<Self, Overflow> {
        let mut delta = Self::new();
        if let Some(fold) = self.fold_over(writer.id()) {
            writer.move_above(Retired { through: fold.through, sum: fold.sum })?;
            delta.folds.insert(writer.name().clone(), fold);
        }
        let count = self.count(writer.id()).checked_add(amount).ok_or(Overflow)?;
        self.components.observe(writer.id().clone(), count);
        delta.components.observe(writer.id().clone(), count);
        Ok(delta)
    }

    pub(super) fn sum_through(&self, name: &N, through: u64) -> u128 {
        let covered = |id: &WriterId<N>| id.name == *name && id.incarnation <= through;
        let counts = self.components.iter().filter(|(id, _)| covered(id)).map(|(_, count)| count);
        counts.chain(self.folds.get(name).map(|fold| fold.sum)).map(u128::from).sum()
    }

    pub(super) fn fold(&mut self, name: N, through: u64, sum: u64) -> Result<Self, FoldError> {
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

    pub(super) fn merge(&mut self, other: &Self) -> bool {
        if (self.folds.is_empty() && other.folds.is_empty()) || self.folds == other.folds {
            return self.components.merge(&other.components);
        }
        let folded = self.merge_folds(&other.folds);
        self.components.merge(&self.unfolded(&other.components)) || folded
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

impl<'de, N: Ord + Clone + Deserialize<'de>> Deserialize<'de> for Parts<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "GCounter", bound = "N: Ord + Deserialize<'de>")]
        struct Unchecked<N> {
            components: VectorClock<WriterId<N>>,
            #[serde(with = "pairs")]
            folds: BTreeMap<N, Fold>,
        }
        let Unchecked { components, folds } = Unchecked::deserialize(deserializer)?;
        let mut parts = Self { components, ..Self::new() };
        parts.merge_folds(&folds);
        Ok(parts)
    }
}

use serde::{Deserialize, Serialize};

use crate::{Crdt, FoldError, GCounter, Overflow, Writer};

/// A counter that goes up and down: one [`GCounter`] minus another.
///
/// It cannot enforce a floor, since two replicas may each take the last unit.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound(deserialize = "N: Ord + Clone + Deserialize<'de>"))]
pub struct PnCounter<N> {
    added: GCounter<N>,
    subtracted: GCounter<N>,
}

impl<N> PnCounter<N> {
    /// A counter at zero.
    pub const fn new() -> Self {
        Self { added: GCounter::new(), subtracted: GCounter::new() }
    }

    /// The exact total.
    pub fn value(&self) -> i128 {
        // Each side sums far fewer than 2^63 numbers of 64 bits, so the casts lose nothing.
        self.added.value() as i128 - self.subtracted.value() as i128
    }
}

impl<N: Ord + Clone> PnCounter<N> {
    /// Raises the counter, and returns the delta.
    ///
    /// # Errors
    /// The writer's additions would pass `u64::MAX`.
    pub fn add(&mut self, writer: &mut Writer<N>, amount: u64) -> Result<Self, Overflow> {
        Ok(Self { added: self.added.add(writer, amount)?, ..Self::new() })
    }

    /// Lowers the counter, and returns the delta.
    ///
    /// # Errors
    /// The writer's subtractions would pass `u64::MAX`.
    pub fn subtract(&mut self, writer: &mut Writer<N>, amount: u64) -> Result<Self, Overflow> {
        Ok(Self { subtracted: self.subtracted.add(writer, amount)?, ..Self::new() })
    }

    /// [`GCounter::sum_through`] of the additions, and of the subtractions.
    pub fn sums_through(&self, name: &N, through: u64) -> (u128, u128) {
        (self.added.sum_through(name, through), self.subtracted.sum_through(name, through))
    }

    /// Folds the additions and the subtractions, on the terms of [`GCounter::fold`].
    ///
    /// # Errors
    /// Either fold is refused, in which case neither is made.
    pub fn fold(&mut self, name: N, through: u64, sums: (u64, u64)) -> Result<Self, FoldError> {
        let mut folded = self.clone();
        let added = folded.added.fold(name.clone(), through, sums.0)?;
        let subtracted = folded.subtracted.fold(name, through, sums.1)?;
        *self = folded;
        Ok(Self { added, subtracted })
    }
}

impl<N: Ord + Clone> Crdt for PnCounter<N> {
    fn merge(&mut self, other: &Self) -> bool {
        self.added.merge(&other.added) | self.subtracted.merge(&other.subtracted)
    }
}

impl<N> Default for PnCounter<N> {
    fn default() -> Self {
        Self::new()
    }
}

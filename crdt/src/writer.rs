use serde::{Deserialize, Serialize};

use crate::Overflow;

/// The right to update values as one life, or *incarnation*, of a name.
///
/// A writer owns its part of every value, so no two processes may use one writer. That is why it
/// is not `Clone`. After a restart, do one of these:
///
/// - Start a new incarnation, with a number that the name has never used. The wall time serves.
/// - Use the same number, and restore the values. This is safe only if each update was durable
///   before any other replica saw it.
#[derive(Debug)]
pub struct Writer<N> {
    id: WriterId<N>,
    retired: Option<Retired>,
}

/// A live writer found its incarnation [folded](crate::GCounter::fold), and moved above the fold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "incarnations through {through} were folded while this one was alive: \
     what it counted beyond their agreed sum of {sum} may be lost"
)]
#[non_exhaustive]
pub struct Retired {
    /// The last incarnation that the fold covers.
    pub through: u64,
    /// What the fold says that they counted in all.
    pub sum: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WriterId<N> {
    pub(crate) name: N,
    pub(crate) incarnation: u64,
    /// How far it has moved from its first incarnation. That keeps it apart from any other writer
    /// that was started with, or has moved to, the same number.
    moved: u64,
}

impl<N> WriterId<N> {
    pub(crate) const fn new(name: N, incarnation: u64) -> Self {
        Self { name, incarnation, moved: 0 }
    }

    pub(crate) const fn has_moved(&self) -> bool {
        self.moved > 0
    }

    pub(crate) const fn borrowed(&self) -> WriterId<&N> {
        WriterId { name: &self.name, incarnation: self.incarnation, moved: self.moved }
    }
}

impl<N> Writer<N> {
    /// The writer for one incarnation of `name`.
    pub const fn new(name: N, incarnation: u64) -> Self {
        Self { id: WriterId::new(name, incarnation), retired: None }
    }

    /// The name, which outlives restarts.
    pub const fn name(&self) -> &N {
        &self.id.name
    }

    /// The incarnation that it now writes as.
    pub const fn incarnation(&self) -> u64 {
        self.id.incarnation
    }

    /// Reports, once, that an update had to move this writer above a fold.
    pub fn take_retired(&mut self) -> Option<Retired> {
        self.retired.take()
    }

    pub(crate) const fn id(&self) -> &WriterId<N> {
        &self.id
    }

    pub(crate) fn move_above(&mut self, fold: Retired) -> Result<(), Overflow> {
        let above = fold.through.checked_add(1).ok_or(Overflow)?;
        self.id.moved += above - self.id.incarnation;
        self.id.incarnation = above;
        self.retired = Some(fold);
        Ok(())
    }
}

//! Whose majority settles an epoch: Jajodia and Mutchler's dynamic linear voting, on each node's
//! own list.
//!
//! The list changes only while a majority of it is present, so a minority cannot outgrow or outwait
//! the rest. A vote counts only if its sender has a majority of its own list too, so a node that
//! missed a change cannot use the votes of those that made it.
//!
//! Lists are not agreed, and two sides may yet both count a majority. Their sums then differ and
//! keep their stores apart, until one side is set aside with what it has forgotten.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use super::history::EPOCHS;

/// The default is the list of a joiner, which knows of no voter and so counts no majority.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Voters {
    /// With the epochs that have been settled in each one's absence.
    absences: BTreeMap<Name, u32>,
    /// Whether the list was restored. The others may have struck this node off when it left, or the
    /// list may be an old copy. So only all of it together counts, until it is renewed.
    is_restored: bool,
}

impl Voters {
    pub(super) fn of<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let absences = names.into_iter().map(|name| (name.clone(), 0)).collect();
        Self { absences, is_restored: false }
    }

    /// Of two exact halves, the one with the first name counts.
    pub(super) fn is_majority(&self, counts: impl Fn(&Name) -> bool) -> bool {
        let Some(first) = self.absences.keys().next() else { return false };
        let (all, count) =
            (self.absences.len(), self.absences.keys().filter(|it| counts(it)).count());
        match self.is_restored {
            true => count == all,
            false => 2 * count + usize::from(counts(first)) > all,
        }
    }

    /// Whether this node must learn from a peer who the voters are.
    pub(super) fn is_unsure(&self) -> bool {
        self.absences.is_empty() || self.is_restored
    }

    pub(super) fn absent(&self, present: &BTreeSet<Name>) -> Vec<Name> {
        self.absences.keys().filter(|name| !present.contains(name)).cloned().collect()
    }

    /// Admits those who are `present`, who must include a majority, and strikes off those who `left`.
    pub(super) fn renew(&mut self, present: &BTreeSet<Name>, left: &BTreeSet<Name>) {
        self.absences.retain(|name, _| !left.contains(name));
        self.absences.extend(present.iter().map(|name| (name.clone(), 0)));
        self.is_restored = false;
    }

    /// An epoch was settled. Those who have been away for a tombstone time no longer count.
    pub(super) fn count_absences(&mut self, present: &BTreeSet<Name>) {
        self.absences.retain(|name, absences| {
            *absences = if present.contains(name) { 0 } else { absences.saturating_add(1) };
            *absences <= EPOCHS
        });
    }

    pub(super) fn restored(self) -> Self {
        Self { is_restored: true, ..self }
    }
}

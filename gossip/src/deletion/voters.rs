//! Whose majority settles an epoch: Jajodia and Mutchler's dynamic linear voting, on each node's
//! own list.
//!
//! The list changes only while a majority of it is present, so a minority cannot outgrow or outwait
//! the rest. A vote counts only if its sender has a majority of its own list too, so a node that
//! missed a change cannot use the votes of those that made it.
//!
//! A member looks present for a while after it is cut off, and goes on by the list that it had. So
//! a *newcomer* to the list can cost a node its majority at once, but helps it to one only after a
//! majority of the others have said that they see as many members.
//!
//! A node that restarts may have lost its disk, or be an old copy, and with that the changes that it
//! helped to make. So it votes again only on the word of a majority that has not been overtaken: one
//! that has lately settled epochs, or that does not rest on any single member.
//!
//! Lists are not agreed, and two sides may yet both count a majority. Their sums then differ and
//! keep their stores apart, until one side is set aside with what it has forgotten.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use super::history::EPOCHS;

/// After so many epochs without a member, a peer that counts a little faster may have struck it off.
/// So it returns as a newcomer.
const LONG_ABSENCE: u32 = EPOCHS - 1;

/// The default is the list of a joiner, which knows of no voter and so counts no majority.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Voters {
    /// All but the newcomers, with the epochs that have been settled in each one's absence.
    absences: BTreeMap<Name, u32>,
    /// Whether the list was restored. The others may have struck this node off when it left, or the
    /// list may be an old copy. So only all of it together counts, until it is renewed.
    is_restored: bool,
    /// Whether the list is from before the store was set aside. A peer's is to replace it.
    #[serde(skip)]
    is_outdated: bool,
    /// Not saved, since a restart must not confirm them.
    #[serde(skip)]
    newcomers: BTreeMap<Name, Newcomer>,
    /// Counts the newcomers that there have been.
    #[serde(skip)]
    admissions: u64,
    /// The latest admission that each peer has borne out, while there are newcomers.
    #[serde(skip)]
    witnesses: BTreeMap<Name, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Newcomer {
    admission: u64,
    absences: u32,
}

impl Voters {
    pub(super) fn of<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let absences = names.into_iter().map(|name| (name.clone(), 0)).collect();
        Self { absences, ..Self::default() }
    }

    fn names(&self) -> impl Iterator<Item = &Name> + Clone {
        self.absences.keys().chain(self.newcomers.keys())
    }

    /// Both with and without the newcomers, since a peer may go by either list.
    pub(super) fn is_majority(&self, counts: impl Fn(&Name) -> bool) -> bool {
        !self.is_outdated
            && self.is_majority_of(self.absences.keys(), &counts)
            && (self.newcomers.is_empty() || self.is_majority_of(self.names(), &counts))
    }

    /// Of two exact halves, the one with the first name counts.
    fn is_majority_of<'a>(
        &self,
        names: impl Iterator<Item = &'a Name> + Clone,
        counts: impl Fn(&Name) -> bool,
    ) -> bool {
        let Some(first) = names.clone().min() else { return false };
        let (all, count) = (names.clone().count(), names.filter(|it| counts(it)).count());
        match self.is_restored {
            true => count == all,
            false => 2 * count + usize::from(counts(first)) > all,
        }
    }

    /// Whether those that count are all the voters, or a majority without any one of them.
    pub(super) fn is_ample_majority(&self, counts: impl Fn(&Name) -> bool) -> bool {
        // Only the first name weighs more than another.
        let first = [self.absences.keys().min(), self.names().min()].into_iter().flatten();
        let mut weightiest = first.chain(self.absences.keys().find(|it| counts(it)));
        self.names().all(&counts)
            || weightiest.all(|left_out| self.is_majority(|it| it != left_out && counts(it)))
    }

    /// Whether this node must learn from a peer who the voters are.
    pub(super) fn is_unsure(&self) -> bool {
        self.absences.is_empty() || self.is_restored
    }

    pub(super) fn absent(&self, present: &BTreeSet<Name>) -> Vec<Name> {
        let absent = self.names().filter(|name| !present.contains(name));
        BTreeSet::from_iter(absent).into_iter().cloned().collect()
    }

    /// Admits those who are `present`, who must include a majority, and strikes off those who `left`.
    pub(super) fn renew(&mut self, present: &BTreeSet<Name>, left: &BTreeSet<Name>) {
        if self.is_outdated {
            *self = Self::default();
        }
        self.absences.retain(|name, _| !left.contains(name));
        self.newcomers.retain(|name, _| !left.contains(name));
        let is_first_list = self.absences.is_empty();
        self.absences.retain(|name, absences| *absences < LONG_ABSENCE || !present.contains(name));
        for name in present {
            if let Some(newcomer) = self.newcomers.get_mut(name) {
                newcomer.absences = 0;
            } else if is_first_list || self.absences.contains_key(name) {
                self.absences.insert(name.clone(), 0);
            } else {
                self.admissions += 1;
                let newcomer = Newcomer { admission: self.admissions, absences: 0 };
                self.newcomers.insert(name.clone(), newcomer);
            }
        }
        self.is_restored = false;
    }

    /// A `peer` that has a majority says that it sees `count` members, so it has admitted them all.
    pub(super) fn take_witness(&mut self, peer: &Name, count: u32, present: &BTreeSet<Name>) {
        let absent = self.newcomers.keys().filter(|name| !present.contains(name)).count();
        if !self.newcomers.is_empty() && count as usize >= present.len() + absent {
            self.witnesses.insert(peer.clone(), self.admissions);
        }
    }

    /// Confirms the newcomers that a majority of the other voters has borne out.
    pub(super) fn confirm(&mut self, me: &Name) {
        let mut admissions = Vec::from_iter(self.newcomers.values().map(|it| it.admission));
        admissions.sort_unstable();
        let confirmed = admissions.partition_point(|admission| {
            let has_seen = |name: &Name| name == me || self.witnesses.get(name) >= Some(admission);
            self.is_majority_of(self.absences.keys(), has_seen)
        });
        if let Some(&last) = admissions[..confirmed].last() {
            let confirmed = self.newcomers.extract_if(.., |_, it| it.admission <= last);
            self.absences.extend(confirmed.map(|(name, it)| (name, it.absences)));
        }
        if self.newcomers.is_empty() {
            self.witnesses.clear();
        }
    }

    /// An epoch was settled. Those who have been away for a tombstone time no longer count.
    pub(super) fn count_absences(&mut self, present: &BTreeSet<Name>) {
        let still_counts = |name: &Name, absences: &mut u32| {
            *absences = absences.saturating_add(u32::from(!present.contains(name)));
            *absences <= EPOCHS
        };
        self.absences.retain(still_counts);
        self.newcomers.retain(|name, it| still_counts(name, &mut it.absences));
    }

    pub(super) fn is_saved_as(&self, other: &Self) -> bool {
        (&self.absences, self.is_restored) == (&other.absences, other.is_restored)
    }

    pub(super) fn outdate(&mut self) {
        (self.is_restored, self.is_outdated) = (true, true);
    }

    /// No peer has had a better list, so an outdated one serves as if it had been restored.
    pub(super) fn fall_back(&mut self) {
        self.is_outdated = false;
    }

    pub(super) fn restored(self) -> Self {
        Self { is_restored: true, ..self }
    }
}

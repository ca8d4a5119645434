//! The fates of a store's keys. They lie beside its table, so a store that deletes nothing pays
//! nothing for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use smol_str::SmolStr;

use super::{Epoch, Fate, Sum, fate::Life};
use crate::marks::Slot;

#[derive(Debug, Default)]
pub(crate) struct Fates {
    /// By slot, as far as any is not the first. Most keys need no more than this.
    births: Vec<Life>,
    /// The keys with a tombstone or an expiry. Nothing depends on their order.
    others: HashMap<SmolStr, Fate>,
    /// The sum and the number of the tombstones that are due in each epoch.
    epochs: BTreeMap<Epoch, (Sum, usize)>,
    deadlines: BTreeSet<(u64, SmolStr)>,
    valueless: usize,
}

impl Fates {
    /// The fate of a key that the table holds at `slot`.
    pub(crate) fn get(&self, slot: Slot, key: &str) -> Fate {
        let born = || Fate::born(self.births.get(slot.index()).copied().unwrap_or_default());
        self.others.get(key).cloned().unwrap_or_else(born)
    }

    pub(crate) fn are_plain(&self) -> bool {
        self.births.is_empty() && self.others.is_empty()
    }

    /// Whether a key that the table holds has a value.
    pub(crate) fn is_live(&self, key: &str) -> bool {
        self.valueless == 0 || self.others.get(key).is_none_or(Fate::is_live)
    }

    pub(crate) fn set(&mut self, slot: Slot, key: &SmolStr, fate: Fate) {
        self.clear(key);
        self.set_birth(slot, fate.born);
        if fate == Fate::born(fate.born) {
            return;
        }
        for (due, hash) in fate.hashes(key) {
            let (sum, count) = self.epochs.entry(due).or_default();
            (*sum, *count) = (sum.plus(hash), *count + 1);
        }
        self.deadlines.extend(fate.deadline().map(|deadline| (deadline, key.clone())));
        self.valueless += usize::from(!fate.is_live());
        self.others.insert(key.clone(), fate);
    }

    /// Follows the table, which has moved its `last` entry into the slot of the removed `key`.
    pub(crate) fn remove(&mut self, slot: Slot, key: &SmolStr, last: Slot) {
        self.clear(key);
        self.set_birth(slot, self.births.get(last.index()).copied().unwrap_or_default());
        self.births.truncate(last.index());
    }

    fn set_birth(&mut self, slot: Slot, born: Life) {
        if born != Life::FIRST || slot.index() < self.births.len() {
            self.births.resize(self.births.len().max(slot.index() + 1), Life::FIRST);
            self.births[slot.index()] = born;
        }
    }

    fn clear(&mut self, key: &SmolStr) {
        let Some(fate) = self.others.remove(key) else { return };
        for (due, hash) in fate.hashes(key) {
            let (sum, count) = self.epochs.get_mut(&due).expect("each tombstone was counted");
            (*sum, *count) = (sum.minus(hash), *count - 1);
            if *count == 0 {
                self.epochs.remove(&due);
            }
        }
        if let Some(deadline) = fate.deadline() {
            self.deadlines.remove(&(deadline, key.clone()));
        }
        self.valueless -= usize::from(!fate.is_live());
    }

    /// Gives back the room that is over twice what is in use.
    pub(crate) fn shrink(&mut self) {
        self.births.shrink_to(2 * self.births.len());
        self.others.shrink_to(2 * self.others.len());
    }

    /// The keys with a tombstone that is due by `epoch`, in no fixed order.
    pub(crate) fn due(&self, epoch: Epoch) -> impl Iterator<Item = &SmolStr> {
        self.others.iter().filter(move |(_, fate)| fate.is_due(epoch)).map(|(key, _)| key)
    }

    /// The sum of the tombstones that are due in each epoch that has any, up to `last`.
    pub(super) fn sums(&self, last: Epoch) -> impl Iterator<Item = (Epoch, Sum)> {
        self.epochs.range(..=last).map(|(&epoch, &(sum, _))| (epoch, sum))
    }

    pub(crate) fn next_expiry(&self) -> Option<&(u64, SmolStr)> {
        self.deadlines.first()
    }

    pub(crate) fn tombstones(&self) -> usize {
        self.epochs.values().map(|(_, count)| count).sum()
    }

    /// How many keys of the table are held only for their tombstones.
    pub(crate) fn valueless(&self) -> usize {
        self.valueless
    }
}

//! What deletion and expiry do to a store.

use smol_str::SmolStr;

use super::{State, Store};
use crate::{
    deletion::{Dating, Epoch, Fate},
    marks::Slot,
};

impl<V: State> Store<V> {
    pub(crate) fn fate(&self, key: &str) -> Fate {
        self.table.find(key).map_or_else(Fate::unknown, |slot| self.fates.get(slot, key))
    }

    /// Changes the fate of `key` with no report, and returns its slot if that changed the store.
    /// The value goes unless the key is live before and after.
    pub(crate) fn set_fate(&mut self, key: &str, fate: Fate) -> Option<Slot> {
        if fate == self.fate(key) {
            return None;
        }
        let slot = self.table.find(key);
        let slot = slot.unwrap_or_else(|| self.table.insert(key.into(), V::default()));
        if !fate.is_live() {
            self.drop_value(slot);
        }
        self.table.at_mut(slot);
        self.fates.set(slot, &self.table.at(slot).key, fate);
        Some(slot)
    }

    /// Runs `change` on the fate of `key`, and reports the key if that changed it.
    pub(crate) fn change_fate(&mut self, key: &str, change: impl FnOnce(&mut Fate)) {
        let mut fate = self.fate(key);
        change(&mut fate);
        if let Some(slot) = self.set_fate(key, fate) {
            self.report(slot);
        }
    }

    /// A delta travels with the key's fate at the end of the round, so it must go with its value.
    fn drop_value(&mut self, slot: Slot) {
        *self.table.at_mut(slot) = V::default();
        if let Some(delta) = self.deltas.get_mut(self.table.at(slot).key.as_str()) {
            *delta = V::default();
        }
    }

    /// As [`merge`](Self::merge), on a node that has opted in.
    pub(crate) fn merge_entry(
        &mut self,
        key: &str,
        theirs: &Fate,
        value: V,
        dating: Dating,
    ) -> bool {
        let mut fate = self.fate(key);
        let was_live = fate.is_live();
        let survivors = fate.merge(theirs, dating);
        let changed = self.set_fate(key, fate);
        let Some(slot) = changed.or_else(|| self.table.find(key)) else { return false };
        if was_live && !survivors.ours {
            self.drop_value(slot);
        }
        let has_grown = survivors.theirs && self.table.at_mut(slot).join(&value);
        if has_grown || (changed.is_some() && (was_live || survivors.theirs)) {
            self.report(slot);
        } else if changed.is_some() {
            // The application sees no value, as before.
            self.unsaved.insert(slot);
        }
        has_grown || changed.is_some()
    }

    /// Storage must hear of each key that is forgotten from now on.
    pub(crate) fn expect_storage(&mut self) {
        self.removed.get_or_insert_default();
    }

    pub(crate) fn expire_due(&mut self, calendar: u64, dating: Dating) {
        while let Some((_, key)) = self.fates.next_expiry().filter(|it| it.0 <= calendar).cloned() {
            self.change_fate(&key, |fate| fate.expire(dating));
        }
    }

    /// Drops the tombstones that are due by `epoch`, and the keys that have nothing else.
    pub(crate) fn forget(&mut self, epoch: Epoch, dating: Dating) {
        let keys = self.fates.due(epoch.max(dating.horizon));
        let slots = keys.filter_map(|key| self.table.find(key.as_str())).collect();
        self.rewrite(slots, |mut fate| {
            fate.forget(epoch);
            fate.postpone(dating);
            fate
        });
    }

    /// Moves a store that no peer has seen into another history.
    pub(crate) fn transplant(&mut self, dating: Dating) {
        let slots = (0..self.table.len()).map(Slot::at).collect();
        self.rewrite(slots, |fate| fate.transplanted(dating));
    }

    /// Takes every value out of the store, and says how many there were. Deletions stay, so that
    /// those which no peer has heard of still take effect.
    pub(crate) fn set_aside(&mut self, dating: Dating) -> usize {
        let slots = Vec::from_iter((0..self.table.len()).map(Slot::at));
        let mut values = Vec::new();
        for &slot in &slots {
            let key = &self.table.at(slot).key;
            if self.fates.is_live(key) {
                values.push((key.to_string(), std::mem::take(self.table.at_mut(slot))));
            }
        }
        self.rewrite(slots, |fate| fate.remnant(dating));
        let count = values.len();
        if count > 0 {
            // Updates are refused until the values are taken, so any later ones are only copies.
            self.aside.get_or_insert(values);
            self.times_set_aside += 1;
        }
        count
    }

    /// Replaces fates, tells storage of it, and gives back the room of the keys that become void.
    fn rewrite(&mut self, mut slots: Vec<Slot>, change: impl Fn(Fate) -> Fate) {
        // A removal moves the last entry, so going downwards never moves one that is still to come.
        slots.sort_unstable_by(|a, b| b.cmp(a));
        for &slot in &slots {
            let key = self.table.at(slot).key.clone();
            let fate = change(self.fates.get(slot, &key));
            if fate.is_void() {
                self.remove(slot, key);
            } else if self.set_fate(&key, fate).is_some() {
                self.unsaved.insert(slot);
            }
        }
        if !slots.is_empty() {
            self.table.shrink();
            self.fates.shrink();
            self.changed.shrink();
            self.unsaved.shrink();
        }
    }

    fn remove(&mut self, slot: Slot, key: SmolStr) {
        self.table.remove(&key);
        let last = Slot::at(self.table.len());
        self.fates.remove(slot, &key, last);
        if self.changed.contains(slot) && self.told.contains(slot) {
            self.vanished.push(key.clone());
        }
        self.told.swap_remove(slot, last);
        self.changed.swap_remove(slot, last);
        self.unsaved.swap_remove(slot, last);
        self.deltas.remove(key.as_str());
        self.unsendable.remove(&key);
        self.newly_unsendable.remove(key.as_str());
        if let Some(removed) = &mut self.removed {
            removed.push(key);
        }
    }
}

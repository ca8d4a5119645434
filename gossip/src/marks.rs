//! The entries of a table that await some work, at four bytes each.

use std::collections::VecDeque;

/// The room that an empty queue keeps. A burst that marks a whole store gives the rest back.
const SPARE: usize = 1024;

/// Where an entry is stored in its table. Slots are dense, and count from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(u32);

impl Slot {
    pub(crate) const FIRST: Self = Self(0);
    pub(crate) const LAST: Self = Self(u32::MAX);

    pub(crate) fn at(index: usize) -> Self {
        Self(index.try_into().expect("memory ends before a table has 2^32 entries"))
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    fn word_and_bit(self) -> (usize, u64) {
        (self.index() / 64, 1 << (self.0 % 64))
    }
}

/// A set of slots, at one bit each.
#[derive(Debug, Default)]
pub(crate) struct SlotSet(Vec<u64>);

impl SlotSet {
    pub(crate) fn contains(&self, slot: Slot) -> bool {
        let (word, bit) = slot.word_and_bit();
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    pub(crate) fn insert(&mut self, slot: Slot) {
        let (word, bit) = slot.word_and_bit();
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= bit;
    }

    fn remove(&mut self, slot: Slot) -> bool {
        let (was_there, (word, bit)) = (self.contains(slot), slot.word_and_bit());
        if was_there {
            self.0[word] &= !bit;
        }
        was_there
    }

    /// Follows a table that has moved its `last` entry into `slot`.
    pub(crate) fn swap_remove(&mut self, slot: Slot, last: Slot) {
        self.remove(slot);
        if self.remove(last) {
            self.insert(slot);
        }
    }
}

/// A queue that holds each slot at most once.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    queue: VecDeque<Slot>,
    marked: SlotSet,
}

impl Marks {
    pub(crate) fn contains(&self, slot: Slot) -> bool {
        self.marked.contains(slot)
    }

    pub(crate) fn insert(&mut self, slot: Slot) {
        if !self.contains(slot) {
            self.marked.insert(slot);
            self.queue.push_back(slot);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Slot> {
        let slot = self.queue.pop_front()?;
        self.marked.remove(slot);
        if self.queue.is_empty() {
            self.queue.shrink_to(SPARE);
        }
        Some(slot)
    }

    /// As [`SlotSet::swap_remove`]. A [`shrink`](Self::shrink) must come before the next `pop`.
    pub(crate) fn swap_remove(&mut self, slot: Slot, last: Slot) {
        self.marked.remove(slot);
        if self.marked.remove(last) {
            self.insert(slot);
        }
    }

    /// Drops what removals have left in the queue, and gives its room back.
    pub(crate) fn shrink(&mut self) {
        let Self { queue, marked } = std::mem::take(self);
        queue.into_iter().filter(|&slot| marked.contains(slot)).for_each(|slot| self.insert(slot));
    }
}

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

/// A queue that holds each slot at most once.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    queue: VecDeque<Slot>,
    words: Vec<u64>,
}

impl Marks {
    pub(crate) fn contains(&self, slot: Slot) -> bool {
        let (word, bit) = slot.word_and_bit();
        self.words.get(word).is_some_and(|word| word & bit != 0)
    }

    pub(crate) fn insert(&mut self, slot: Slot) {
        if !self.contains(slot) {
            let (word, bit) = slot.word_and_bit();
            self.words.resize(self.words.len().max(word + 1), 0);
            self.words[word] |= bit;
            self.queue.push_back(slot);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Slot> {
        let slot = self.queue.pop_front()?;
        let (word, bit) = slot.word_and_bit();
        self.words[word] &= !bit;
        if self.queue.is_empty() {
            self.queue.shrink_to(SPARE);
        }
        Some(slot)
    }
}

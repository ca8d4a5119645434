use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ordercast_protocol::Time;

/// Things to do, by time, and at one time in the order they were added.
pub(crate) struct Agenda<T> {
    /// (when, how many were added before, slot). The items stay put while the heap shuffles.
    due: BinaryHeap<Reverse<(Time, u64, usize)>>,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    added: u64,
}

impl<T> Agenda<T> {
    pub(crate) fn new() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), added: 0 }
    }

    pub(crate) fn add(&mut self, at: Time, item: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(item);
        self.due.push(Reverse((at, self.added, slot)));
        self.added += 1;
    }

    pub(crate) fn pop_due(&mut self, by: Time) -> Option<(Time, T)> {
        let &Reverse((at, _, slot)) = self.due.peek().filter(|next| next.0.0 <= by)?;
        self.due.pop();
        self.free.push(slot);
        self.slots[slot].take().map(|item| (at, item))
    }
}

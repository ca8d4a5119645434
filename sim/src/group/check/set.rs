use crate::group::record::Id;

/// A set of messages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Set(Vec<u64>);

impl Set {
    pub(super) fn insert(&mut self, id: Id) -> bool {
        let is_new = !self.contains(id);
        self.0.resize(self.0.len().max(id / 64 + 1), 0);
        self.0[id / 64] |= 1 << (id % 64);
        is_new
    }

    pub(super) fn remove(&mut self, id: Id) -> bool {
        let was_in = self.contains(id);
        if was_in {
            self.0[id / 64] ^= 1 << (id % 64);
        }
        was_in
    }

    pub(super) fn contains(&self, id: Id) -> bool {
        self.0.get(id / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    /// The first of these that `other` lacks.
    pub(super) fn beyond(&self, other: &Self) -> Option<Id> {
        self.0.iter().enumerate().find_map(|(at, word)| {
            let extra = word & !other.0.get(at).unwrap_or(&0);
            (extra != 0).then(|| at * 64 + extra.trailing_zeros() as usize)
        })
    }
}

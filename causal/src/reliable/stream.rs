use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use ordercast_protocol::{MemberId, Payload, Time};

use super::packet::MAX_RANGES;
use super::retry::Retry;
use crate::config::Load;

/// One member's messages, as held here. Entries count from 1, and each mark covers a prefix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Stream<T> {
    /// The entries after `freed`, without gaps.
    log: VecDeque<T>,
    freed: u64,
    /// Entries beyond a gap.
    ahead: BTreeMap<u64, T>,
    /// Handed to the layer above.
    pub(super) taken: u64,
    /// Done with by the layer above.
    pub(super) released: u64,
    /// Held by every member, so nobody will ask for it again.
    pub(super) stable: u64,
    /// The last entry known to exist.
    pub(super) known: u64,
    /// Once the group winds up, the last entry to hand up.
    pub(super) limit: Option<u64>,
    /// What each member has said it holds.
    pub(super) holders: Vec<u64>,
    /// Whether it is in the queue of streams with something to hand up.
    pub(super) queued: bool,
    pub(super) unacknowledged: Unacknowledged,
    /// Runs while entries are missing.
    pub(super) gap: Retry,
    /// The last entry of the latest request.
    pub(super) requested: u64,
    /// Runs while held entries are not stable.
    pub(super) stall: Retry,
}

/// Progress that the stream's origin has not been told of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Unacknowledged {
    pub(super) received: Load,
    pub(super) released: Load,
    pub(super) due: Option<Time>,
}

impl<T: Payload> Stream<T> {
    pub(super) fn new(members: usize) -> Self {
        Self {
            log: VecDeque::new(),
            freed: 0,
            ahead: BTreeMap::new(),
            taken: 0,
            released: 0,
            stable: 0,
            known: 0,
            limit: None,
            holders: vec![0; members],
            queued: false,
            unacknowledged: Unacknowledged::default(),
            gap: Retry::default(),
            requested: 0,
            stall: Retry::default(),
        }
    }

    pub(super) fn held(&self) -> u64 {
        self.freed + self.log.len() as u64
    }

    pub(super) fn held_back(&self) -> usize {
        (self.held() - self.taken) as usize + self.ahead.len()
    }

    pub(super) fn get(&self, seq: u64) -> Option<&T> {
        self.log.get(usize::try_from(seq.checked_sub(self.freed + 1)?).ok()?)
    }

    pub(super) fn append(&mut self, entry: T) {
        self.unacknowledged.received.add(Load::one(entry.size()));
        self.log.push_back(entry);
        self.known = self.known.max(self.held());
    }

    /// Takes consecutive entries from the network, in any order and however often.
    pub(super) fn insert(&mut self, first: u64, entries: &mut Vec<T>) {
        self.known = self.known.max(first + entries.len() as u64 - 1);
        if first == self.held() + 1 && self.ahead.is_empty() {
            let bytes = entries.iter().map(T::size).sum();
            self.unacknowledged.received.add(Load { messages: entries.len(), bytes });
            return self.log.extend(entries.drain(..));
        }
        for (seq, entry) in (first..).zip(entries.drain(..)) {
            if seq == self.held() + 1 {
                self.append(entry);
                while let Some(next) = self.ahead.remove(&(self.held() + 1)) {
                    self.append(next);
                }
            } else if seq > self.held() {
                self.ahead.entry(seq).or_insert(entry);
            }
        }
    }

    #[inline]
    pub(super) fn release(&mut self, seq: u64) {
        while self.released < seq.min(self.taken) {
            self.released += 1;
            let size = self.get(self.released).map_or(0, T::size);
            self.unacknowledged.released.add(Load::one(size));
        }
        self.free();
    }

    pub(super) fn note_holder(&mut self, holder: MemberId, held: u64) {
        let noted = &mut self.holders[holder.index()];
        *noted = held.max(*noted);
        self.known = self.known.max(held);
    }

    /// Takes a stability mark, from a peer or from what the holders have said.
    pub(super) fn stabilize(&mut self, stable: u64) {
        let stable = stable.min(self.held());
        if stable > self.stable {
            self.stable = stable;
            self.stall.reset();
            self.free();
        }
    }

    #[inline]
    fn free(&mut self) {
        let done = self.stable.min(self.released);
        if done > self.freed {
            self.log.drain(..(done - self.freed) as usize);
            self.freed = done;
        }
    }

    pub(super) fn has_entries_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// The first few ranges that are missing, up to `last`.
    pub(super) fn missing(&self, last: u64) -> Vec<RangeInclusive<u64>> {
        let mut next = self.held() + 1;
        let present = self.ahead.keys().copied().take_while(|&seq| seq <= last);
        let gaps =
            present.chain([last + 1]).map(|seq| std::mem::replace(&mut next, seq + 1)..=seq - 1);
        gaps.filter(|gap| !gap.is_empty()).take(MAX_RANGES).collect()
    }
}

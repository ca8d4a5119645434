//! Reads the retained log once more, for a reader that resumes after a position.

use std::{collections::VecDeque, ops::RangeInclusive};

use bytes::Bytes;
use ordercast_protocol::{Delivery, GroupId, Run};

use crate::{
    applied::AppliedState,
    log::{Entry, Log},
    storage::{InvalidStored, entry_after},
};

/// A place in a member's log, apart from its application's. It holds no entry back from compaction.
#[derive(Debug, Clone)]
pub struct Replay {
    group: Option<GroupId>,
    applied: AppliedState,
    after: u64,
    entries: VecDeque<Entry>,
}

/// Where the next entries of a [`Replay`] are.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refill {
    /// It has been given some.
    Filled,
    /// Storage has these now. Read them, and [give](Replay::take_stored) them to it in order.
    Stored(RangeInclusive<u64>),
    /// It has come as far as the member's application.
    CaughtUp,
    /// The log has been compacted past it, or is now that of another group.
    Overtaken,
}

impl Replay {
    /// About how much it is given at a time.
    pub const STEP_BYTES: usize = 1 << 20;

    /// Starts from `applied`, and passes over the messages up to `after`.
    pub(crate) fn new(group: Option<GroupId>, applied: AppliedState, after: u64) -> Self {
        Self { group, applied, after, entries: VecDeque::new() }
    }

    /// The position that its next message follows.
    pub fn position(&self) -> u64 {
        self.applied.position().max(self.after)
    }

    /// The messages in the entries that it has been given.
    pub fn deliveries(&mut self) -> Vec<Delivery<Bytes, Run>> {
        let all = self.entries.drain(..).filter_map(|entry| self.applied.apply(entry)).flatten();
        all.filter(|delivery| delivery.position > Some(self.after)).collect()
    }

    /// Takes the next entry, as storage has it.
    ///
    /// # Errors
    /// It is damaged, or is not the next.
    pub fn take_stored(&mut self, entry: &[u8]) -> Result<(), InvalidStored> {
        let last = self.entries.back().map_or(self.applied.at(), |entry| entry.at);
        self.entries.push_back(entry_after(last, entry)?);
        Ok(())
    }

    /// `end` is the index that the application has reached.
    pub(crate) fn refill(&mut self, group: Option<GroupId>, log: &Log, end: u64) -> Refill {
        let last = self.entries.back().map_or(self.applied.at(), |entry| entry.at);
        if group != self.group {
            return Refill::Overtaken;
        } else if last.index >= end {
            return Refill::CaughtUp;
        } else if last.index < log.base().index {
            return Refill::Overtaken;
        } else if last.index < log.uncached().index {
            return Refill::Stored(last.index + 1..=log.uncached().index.min(end));
        }
        let fits = |entry: &&Entry| {
            entry.at.index <= end && entry.at.bytes_since(last) <= Self::STEP_BYTES as u64
        };
        self.entries.extend(log.after(last.index).take_while(fits).cloned());
        Refill::Filled
    }
}

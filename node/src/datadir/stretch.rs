//! Reads some entries of a running member's log, on any thread.

use std::{io, ops::RangeInclusive, sync::mpsc};

use bytes::Bytes;

use super::{StoreFault, log::Entries};

/// It keeps the segments from being deleted, so the member may compact its log meanwhile.
#[derive(Debug)]
pub(crate) struct Stretch {
    /// The storage thread shares the entries once it has done the writes before them.
    shared: mpsc::Receiver<Entries>,
    entries: Option<Entries>,
    indices: RangeInclusive<u64>,
}

impl Stretch {
    pub(super) fn new(shared: mpsc::Receiver<Entries>, indices: RangeInclusive<u64>) -> Self {
        Self { shared, entries: None, indices }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    /// The next entries, ending with the one that brings their size to `bytes`. This blocks.
    pub(crate) fn next_entries(&mut self, bytes: usize) -> Result<Vec<Bytes>, StoreFault> {
        let entries = match &mut self.entries {
            Some(entries) => entries,
            none => {
                none.insert(self.shared.recv().or(Err(io::Error::other("the member has stopped")))?)
            }
        };
        let (next, last) = self.indices.clone().into_inner();
        let found = entries.read(next..=last, bytes)?;
        if found.is_empty() && next <= last {
            return Err(StoreFault::Damaged(format!("entry {next} is missing")));
        }
        self.indices = next + found.len() as u64..=last;
        Ok(found)
    }
}

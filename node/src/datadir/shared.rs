//! Lets other threads read a stretch of the log while the storage thread goes on writing.
//!
//! One long read transaction would keep every page that is freed meanwhile from being used again, so
//! the file would grow for as long as a reader is slow. A reader instead *pins* its entries, which
//! are then not deleted, and reads them in short transactions.

use std::{
    io,
    ops::RangeInclusive,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak},
};

use bytes::Bytes;
use ordercast_total::consensus::{Request, Response};

use super::{StoreFault, tables::Tables};

type Indices = RangeInclusive<u64>;

#[derive(Debug)]
pub(super) struct SharedTables {
    /// `None` once they are closed, which waits for no more than one short read.
    tables: RwLock<Option<Tables>>,
    pins: Mutex<Vec<Weak<Indices>>>,
}

/// The storage thread's handle. Dropping it closes the tables, whoever else still has one.
#[derive(Debug)]
pub(super) struct Owner(Arc<SharedTables>);

/// Entries that stay in the tables for as long as this lives.
#[derive(Debug)]
pub(super) struct PinnedEntries {
    shared: Arc<SharedTables>,
    indices: Arc<Indices>,
    next: u64,
}

impl SharedTables {
    pub(super) fn new(tables: Tables) -> (Arc<Self>, Owner) {
        let shared = Arc::new(Self { tables: RwLock::new(Some(tables)), pins: Mutex::default() });
        (shared.clone(), Owner(shared))
    }

    /// No write that has been submitted so far may delete any of `indices`.
    pub(super) fn pin(self: &Arc<Self>, indices: Indices) -> PinnedEntries {
        let (next, indices) = (*indices.start(), Arc::new(indices));
        self.pins().push(Arc::downgrade(&indices));
        PinnedEntries { shared: self.clone(), indices, next }
    }

    pub(super) fn pin_count(&self) -> usize {
        self.pins().len()
    }

    fn pins(&self) -> MutexGuard<'_, Vec<Weak<Indices>>> {
        let mut pins = self.pins.lock().unwrap_or_else(PoisonError::into_inner);
        pins.retain(|pin| pin.strong_count() > 0);
        pins
    }

    /// From the first pinned entry to the last.
    fn pinned(&self) -> Option<Indices> {
        let span = |one: Indices, other: Indices| {
            *one.start().min(other.start())..=*one.end().max(other.end())
        };
        self.pins().iter().filter_map(|pin| pin.upgrade().as_deref().cloned()).reduce(span)
    }

    fn with<T>(
        &self,
        act: impl FnOnce(&Tables) -> Result<T, redb::Error>,
    ) -> Result<T, StoreFault> {
        let tables = self.tables.read().unwrap_or_else(PoisonError::into_inner);
        Ok(act(tables.as_ref().ok_or_else(|| io::Error::other("the member has stopped"))?)?)
    }
}

impl Owner {
    pub(super) fn serve(&self, requests: Vec<Request>) -> Result<Vec<Response>, StoreFault> {
        self.0.with(|tables| tables.serve(requests, self.0.pinned()))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        *self.0.tables.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl PinnedEntries {
    /// The next entries, ending with the one that brings their size to `bytes`. This blocks.
    pub(super) fn read(&mut self, bytes: usize) -> Result<Vec<Bytes>, StoreFault> {
        let rest = self.next..=*self.indices.end();
        if rest.is_empty() {
            return Ok(Vec::new());
        }
        let entries = self.shared.with(|tables| tables.read(rest, bytes))?;
        if entries.is_empty() {
            return Err(StoreFault::Damaged(format!("entry {} is missing", self.next)));
        }
        self.next += entries.len() as u64;
        Ok(entries)
    }
}

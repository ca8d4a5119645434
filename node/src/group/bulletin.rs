//! What a replica's task tells its member's driver, for `status` and for the check at the door.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use ordercast_replica::driver::{Summary, Support};

use super::status::{ReplicaStatus, SnapshotStatus};
use crate::endpoint::ReplicaTerms;

const NO_VERSION: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Bulletin {
    support: Support,
    applied: AtomicU64,
    /// The group's, once the replica has caught up with it.
    version: AtomicU64,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    /// Only a `Machine` has one.
    summary: Option<Summary>,
    snapshot: Option<(u64, usize, Instant)>,
}

impl Bulletin {
    pub(crate) fn new(support: Support) -> Self {
        let (applied, notes) = Default::default();
        Self { support, applied, version: NO_VERSION.into(), notes }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_applied(&self, position: u64) {
        self.applied.store(position, Relaxed);
    }

    pub(crate) fn set_version(&self, version: u32) {
        self.version.store(version.into(), Relaxed);
    }

    pub(crate) fn post(&self, summary: &Summary) {
        if summary.is_ready {
            self.set_version(summary.version);
        }
        self.notes().summary = Some(summary.clone());
    }

    pub(crate) fn note_snapshot(&self, position: u64, bytes: usize) {
        self.notes().snapshot = Some((position, bytes, Instant::now()));
    }

    pub(crate) fn version(&self) -> Option<u32> {
        self.version.load(Relaxed).try_into().ok()
    }

    pub(crate) fn terms(&self) -> ReplicaTerms {
        ReplicaTerms { support: self.support.clone(), group_version: self.version() }
    }

    /// Whether the replica can take commands, as far as that is up to it.
    pub(crate) fn is_ready(&self) -> bool {
        self.notes().summary.as_ref().map_or(self.support.newest == 0, |summary| summary.is_ready)
    }

    /// For a member that holds the messages up to position `held`.
    pub(crate) fn status(&self, now: Instant, held: u64) -> ReplicaStatus {
        let (notes, applied) = (self.notes(), self.applied.load(Relaxed));
        let (summary, code_version) =
            (notes.summary.clone().unwrap_or_default(), self.support.newest);
        let is_held = summary.version < code_version;
        ReplicaStatus {
            applied,
            lag: held.saturating_sub(applied),
            snapshot: notes.snapshot.map(|(position, bytes, at)| SnapshotStatus {
                position,
                bytes: bytes as u64,
                age: now.saturating_duration_since(at),
            }),
            version: summary.version,
            code_version,
            version_held_by: if is_held {
                summary.lacking(summary.version + 1)
            } else {
                Vec::new()
            },
            disputed_at: summary.disputed_at,
            is_clock_wrong: summary.is_calendar_wrong,
            foreign_messages: summary.foreign_messages,
        }
    }
}

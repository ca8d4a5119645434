//! What a replica's thread tells its member's driver, for `status` and for the check at the door.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use ordercast_protocol::{Incarnation, spool::Blob};
use ordercast_replica::driver::{Summary, Support};

use super::status::{ReplicaStatus, SnapshotProgress, SnapshotStage, SnapshotStatus};
use crate::{datadir::Spooled, endpoint::ReplicaTerms};

const NO_VERSION: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Bulletin {
    support: Support,
    /// That of the data directory, once it is open.
    pub(crate) incarnation: OnceLock<Incarnation>,
    applied: AtomicU64,
    /// The group's, once the replica has caught up with it.
    version: AtomicU64,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    /// Only a `Machine` has one.
    summary: Option<Summary>,
    snapshot: Option<(u64, u64, Instant)>,
    /// A restore may begin before the last snapshot is written. The latest is shown.
    activities: Vec<Arc<Activity>>,
}

/// Work on a snapshot.
#[derive(Debug)]
pub(crate) enum Activity {
    /// With the count of its bytes so far.
    Writing(Arc<AtomicU64>),
    Restoring(Blob),
}

/// The activity is in the status for as long as this lives.
pub(crate) struct Shown<'a>(&'a Bulletin, Arc<Activity>);

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.notes().activities.retain(|it| !Arc::ptr_eq(it, &self.1));
    }
}

impl Bulletin {
    pub(crate) fn new(support: Support) -> Self {
        let (incarnation, applied, notes) = Default::default();
        Self { support, incarnation, applied, version: NO_VERSION.into(), notes }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_applied(&self, position: u64) {
        self.applied.store(position, Relaxed);
    }

    pub(crate) fn applied(&self) -> u64 {
        self.applied.load(Relaxed)
    }

    pub(crate) fn show(&self, activity: Activity) -> Shown<'_> {
        let activity = Arc::new(activity);
        self.notes().activities.push(activity.clone());
        Shown(self, activity)
    }

    pub(crate) fn snapshot_progress(&self) -> Option<SnapshotProgress> {
        let (stage, bytes, total) = match &**self.notes().activities.last()? {
            Activity::Writing(bytes) => (SnapshotStage::Writing, bytes.load(Relaxed), None),
            Activity::Restoring(state) => {
                let bytes = Spooled::of(state).map_or(state.size(), Spooled::fetched);
                (SnapshotStage::Restoring, bytes, Some(state.size()))
            }
        };
        Some(SnapshotProgress { stage, bytes, total })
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

    pub(crate) fn note_snapshot(&self, position: u64, bytes: u64) {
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
        let (notes, applied) = (self.notes(), self.applied());
        let (summary, code_version) =
            (notes.summary.clone().unwrap_or_default(), self.support.newest);
        let is_held = summary.version < code_version;
        ReplicaStatus {
            applied,
            lag: held.saturating_sub(applied),
            snapshot: notes.snapshot.map(|(position, bytes, at)| SnapshotStatus {
                position,
                bytes,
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

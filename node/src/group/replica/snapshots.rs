//! Takes a machine's snapshots on a thread of their own, while commands go on.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use ordercast_protocol::SnapshotId;
use ordercast_replica::driver::{Draft, Stop};

use super::copy::{self, Copy, Shared};
use crate::{
    ReplicaError,
    datadir::{Spooler, give_way},
    group::{
        bulletin::{Activity, Bulletin},
        handoff::Handoff,
    },
};

/// Where a snapshot goes.
#[derive(Clone)]
struct Destination {
    spooler: Arc<Spooler>,
    handoff: Arc<Handoff>,
    bulletin: Arc<Bulletin>,
}

#[derive(Default)]
struct Signals {
    is_cancelled: AtomicBool,
    failure: OnceLock<ReplicaError>,
}

pub(super) struct Snapshots {
    destination: Destination,
    latest: Option<(JoinHandle<()>, Arc<Signals>)>,
}

impl Snapshots {
    pub(super) fn new(
        spooler: Arc<Spooler>,
        handoff: Arc<Handoff>,
        bulletin: Arc<Bulletin>,
    ) -> Self {
        Self { destination: Destination { spooler, handoff, bulletin }, latest: None }
    }

    /// A failure also ends a `park` of the thread that asked for the snapshot.
    pub(super) fn check(&self) -> Result<(), ReplicaError> {
        self.latest
            .as_ref()
            .and_then(|(_, signals)| signals.failure.get().cloned())
            .map_or(Ok(()), Err)
    }

    /// Returns once the machine has given its copy. A layer needs only the last snapshot that it has
    /// asked for.
    pub(super) fn take<C: Copy>(
        &mut self,
        id: SnapshotId,
        copy: &Arc<Shared<C>>,
    ) -> Result<(), ReplicaError> {
        self.check()?;
        self.cancel();
        let (signals, (copied, wait)) = (Arc::new(Signals::default()), mpsc::channel::<()>());
        let (destination, theirs) = (self.destination.clone(), signals.clone());
        let (shared, asker) = (copy.clone(), thread::current());
        // The copy is made over there too, since that of a `StateMachine` cannot change threads.
        let work = move || {
            let written = Arc::new(AtomicU64::new(0));
            let _shown = destination.bulletin.show(Activity::Writing(written.clone()));
            let take = || {
                let machine = shared.work();
                let (position, draft) = (machine.position(), machine.draft());
                drop((machine, copied));
                give_way();
                destination.write((id, position), draft?, (&written, &theirs.is_cancelled))
            };
            let outcome =
                catch_unwind(AssertUnwindSafe(take)).map(|it| it.map_err(ReplicaError::of));
            if let Err(failure) = outcome.unwrap_or(Err(ReplicaError::Aborted)) {
                _ = theirs.failure.set(failure);
                asker.unpark();
            }
        };
        let thread = copy::spawn("ordercast-snapshot", work).map_err(ReplicaError::of_thread)?;
        self.latest = Some((thread, signals));
        _ = wait.recv();
        if copy.is_poisoned() { Err(ReplicaError::Aborted) } else { Ok(()) }
    }

    /// Waits for the thread, so that there is only one copy of the state at a time.
    pub(super) fn cancel(&mut self) {
        if let Some((thread, signals)) = self.latest.take() {
            signals.is_cancelled.store(true, Relaxed);
            _ = thread.join();
        }
    }
}

impl Drop for Snapshots {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Destination {
    fn write(
        &self,
        (id, position): (SnapshotId, u64),
        draft: Draft,
        (written, is_cancelled): (&AtomicU64, &AtomicBool),
    ) -> Result<(), Stop> {
        let (mut writer, mut is_whole) = (self.spooler.writer(), true);
        draft.write(|bytes| {
            written.fetch_add(bytes.len() as u64, Relaxed);
            // The spooler itself stops the member if a write fails.
            is_whole &= !is_cancelled.load(Relaxed) && writer.write(bytes).is_ok();
            is_whole
        })?;
        if is_whole && let Ok(state) = writer.finish() {
            self.bulletin.note_snapshot(position, state.size());
            self.handoff.provide_snapshot(id, Some(state));
        }
        Ok(())
    }
}

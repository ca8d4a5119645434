//! How far a replica has come, for those who wait on it.

use tokio::sync::watch;

use crate::{ReplicaError, Stopped};

#[derive(Debug, Clone, Default)]
pub(super) struct Progress {
    pub(super) is_inside: bool,
    pub(super) position: u64,
    /// Rises whenever the machine may have changed.
    pub(super) changes: u64,
    pub(super) end: Option<Result<(), ReplicaError>>,
}

/// The end that the replica's thread has.
pub(super) struct Announcer {
    progress: watch::Sender<Progress>,
}

impl Announcer {
    pub(super) fn new(position: u64) -> (Self, watch::Receiver<Progress>) {
        let (progress, watcher) = watch::channel(Progress { position, ..Progress::default() });
        (Self { progress }, watcher)
    }

    pub(super) fn advance(&self, is_inside: bool, position: u64, changes: u64) {
        self.progress.send_if_modified(|it| {
            let before = (it.is_inside, it.position, it.changes);
            (it.is_inside, it.position, it.changes) = (is_inside, position, changes);
            before != (is_inside, position, changes)
        });
    }

    pub(super) fn end(&self, outcome: Result<(), ReplicaError>) {
        self.progress.send_modify(|progress| progress.end = Some(outcome));
    }
}

/// A thread whose machine panics announces no end of its own.
impl Drop for Announcer {
    fn drop(&mut self) {
        self.progress.send_modify(|it| _ = it.end.get_or_insert(Err(ReplicaError::Aborted)));
    }
}

/// Tells of the changes to one member's copy, from the moment that it was made.
#[derive(Debug)]
pub struct Changes {
    progress: watch::Receiver<Progress>,
    seen: u64,
}

impl Changes {
    pub(super) fn new(progress: watch::Receiver<Progress>) -> Self {
        let seen = progress.borrow().changes;
        Self { progress, seen }
    }

    /// Waits until the machine may have changed since the last call, and gives its position. Many
    /// changes may come as one, so a slow reader holds nothing up. Cancel-safe.
    ///
    /// # Errors
    /// The replica has stopped.
    pub async fn next(&mut self) -> Result<u64, Stopped> {
        let progress = self.progress.wait_for(|it| it.changes != self.seen || it.end.is_some());
        let progress = progress.await.ok().filter(|it| it.end.is_none()).ok_or(Stopped)?;
        self.seen = progress.changes;
        Ok(progress.position)
    }
}

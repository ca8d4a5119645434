//! Data directories: what consensus and gossip share, and the store of a consensus member.

mod backup;
mod closing;
pub(crate) mod database;
mod directory;
mod error;
pub(crate) mod gossip_tables;
mod identity;
mod inspection;
mod overlay;
mod recovery;
mod shared;
mod tables;
#[cfg(test)]
mod tests;
mod worker;

use std::{
    io,
    path::Path,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use ordercast_protocol::{Event, Incarnation, Level, Name, Run};
use ordercast_total::consensus::{BackupPlan, Request, Response, Stored};

pub use self::{
    backup::{Backup, BackupError, BackupFault, Progress, RestoreError, Stage},
    error::{StoreError, StoreFault},
    inspection::{Holdings, Inspection},
    recovery::Recovery,
};
pub(crate) use self::{
    backup::{Draft, Export},
    directory::{Directory, Kind},
    identity::Identity,
    worker::Worker,
};
use self::{shared::SharedTables, tables::Tables};

type Answer = Result<Response, StoreError>;

/// Dropping it does not block: its thread ends by itself, and holds the lock until then.
#[derive(Debug)]
pub(crate) struct Store {
    worker: Worker<Request, Response>,
    tables: Arc<SharedTables>,
}

impl Store {
    /// Opens `dir` for this member, or sets it up with the `fresh` incarnation. Returns the
    /// incarnation that the data belongs to. Data above the `highest` level is refused. This blocks,
    /// and reads the whole log.
    ///
    /// `vet` sees each stored event that the application will get, and can refuse the start while
    /// nothing has been written.
    pub(crate) fn open<E: From<StoreError>>(
        dir: &Path,
        (name, group): (&Name, &Name),
        (fresh, highest): (Incarnation, Level),
        vet: impl Fn(&Event<Bytes, Run>) -> Result<(), E>,
    ) -> Result<(Self, Incarnation, Stored), E> {
        let failed = |fault| StoreError::new(dir, fault);
        let me = Identity { name: name.clone(), group: group.clone(), incarnation: fresh };
        let (directory, owner) = claim(dir, me).map_err(failed)?;
        let mut verdict = Ok(());
        let preview = |event| {
            if verdict.is_ok() {
                verdict = vet(&event);
            }
        };
        let (stored, file) = Tables::inspect(&directory.database(), preview).map_err(failed)?;
        if stored.level() > highest {
            return Err(failed(StoreFault::Level { level: stored.level(), highest }).into());
        }
        verdict?;
        directory.make_private();
        let tables = Tables::open(file).map_err(|error| failed(error.into()))?;
        let store = Self::serve(directory, tables).map_err(|error| failed(error.into()))?;
        Ok((store, owner.incarnation, stored))
    }

    fn serve(directory: Directory, tables: Tables) -> io::Result<Self> {
        let (tables, owner) = SharedTables::new(tables);
        Worker::spawn(directory, (owner, false), |(owner, is_raised), directory, requests| {
            let needs_format_2 =
                |it: &Request| matches!(it, Request::Write(write) if write.level() > Level::FIRST);
            if !*is_raised && requests.iter().any(needs_format_2) {
                directory.raise_format()?;
                *is_raised = true;
            }
            owner.serve(requests)
        })
        .map(|worker| Self { worker, tables })
    }

    /// Starts a backup of the member `name` in `group`. No request may come between `plan` and this.
    pub(crate) fn export(&self, (name, group): (&Name, &Name), plan: BackupPlan) -> Export {
        let entries = self.tables.pin(plan.indices.clone());
        Export::new((name, group), plan, entries)
    }

    /// How many backups are under way.
    pub(crate) fn exports(&self) -> usize {
        self.tables.pin_count()
    }

    pub(crate) fn submit(&mut self, request: Request) {
        self.worker.submit(request);
    }

    /// The answer to the oldest request. After an error, no request is ever answered.
    pub(crate) fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Answer> {
        self.worker.poll_answer(cx)
    }

    /// Waits, for at most a second, until the last writes are done and the directory is free.
    pub(crate) async fn close(self) {
        self.worker.close().await;
    }
}

/// Locks `path`, which must be `me`'s or nobody's, and returns the identity that it holds.
fn claim(path: &Path, me: Identity) -> Result<(Directory, Identity), StoreFault> {
    let directory = Directory::create(path, Kind::CONSENSUS)?;
    if let Some(owner) = owner(&directory)? {
        return owner.admit(&me).map(|()| (directory, owner));
    }
    directory.create_database(|file| Ok::<_, StoreFault>(Tables::lay_out(file)?.close()?))?;
    directory.write_identity(&me)?;
    Ok((directory, me))
}

/// A log that has lost its identity must not pass for nobody's, or it would be overwritten.
fn owner(directory: &Directory) -> Result<Option<Identity>, StoreFault> {
    let (owner, log) = (directory.identity()?, directory.database());
    if owner.is_none() && log.try_exists()? && Tables::inspect(&log, drop)?.0.view().is_some() {
        return Err(StoreFault::missing("identity"));
    }
    Ok(owner)
}

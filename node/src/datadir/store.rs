//! Serves a consensus member's requests from its data directory.

use std::{
    io,
    ops::RangeInclusive,
    path::Path,
    sync::{Arc, mpsc},
    task::{Context, Poll},
};

use bytes::Bytes;
use ordercast_protocol::{
    Durable, Event, Incarnation, Level, Name, Run, founding::Attempt, spool::Blob,
};
use ordercast_total::consensus::{BackupPlan, Consensus, Request, Response, Stored};

use super::{
    Directory, Export, Identity, Kind, PledgeFile, Spooler, StoreError, StoreFault, Stretch,
    Worker, divergence,
    found::Found,
    log::{Change, Entries, Log, manifest},
    tables,
    volume::{Folder, is_of_log},
};

/// The layer is asked for a restart point whenever so much has been written.
const RESTART_POINT_BYTES: usize = 1 << 20;

/// Who opens a directory.
#[derive(Debug)]
pub(crate) struct Claimant {
    /// Its incarnation counts only if the directory is new.
    pub(crate) me: Identity,
    /// Data above this level is refused.
    pub(crate) highest: Level,
    pub(crate) resume: Option<Resume>,
    pub(crate) spooler: Option<Arc<Spooler>>,
}

/// How far an application has got by itself.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Resume {
    pub(crate) position: u64,
    /// If it is set, the position is void in any other incarnation's directory.
    pub(crate) incarnation: Option<Incarnation>,
}

/// What a directory holds for its application.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Preview<'a> {
    /// It will get this.
    Event(&'a Event<Bytes, Run>),
    /// It resumes, and may be beyond this snapshot. Backups and members that lag would still get it.
    Outset(&'a Blob),
}

#[derive(Debug)]
pub(crate) struct Opened {
    pub(crate) store: Store,
    /// The one that the data belongs to.
    pub(crate) incarnation: Incarnation,
    /// The position at which the application resumes.
    pub(crate) after: Option<u64>,
    pub(crate) stored: Stored,
    pub(crate) pledge: (PledgeFile, Option<Attempt>),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every job is a write")]
pub(super) enum Job {
    Write(Change),
    Read(RangeInclusive<u64>, usize),
    /// Gives the entries as they are now, and has no other answer.
    Share(mpsc::Sender<Entries>),
}

impl From<Request> for Job {
    fn from(request: Request) -> Self {
        match request {
            Request::Write(write) => Self::Write(write.into()),
            Request::Read { indices, bytes } => Self::Read(indices, bytes),
        }
    }
}

/// Dropping it does not block: its thread ends by itself, and holds the lock until then.
#[derive(Debug)]
pub(crate) struct Store {
    pub(super) worker: Worker<Job, Response>,
    since_restart_point: usize,
    /// Each backup that is under way has a clone.
    exports: Arc<()>,
}

impl Store {
    /// Opens `dir`, or sets it up. This blocks.
    ///
    /// `vet` can refuse the start while nothing has been written.
    pub(crate) fn open<E: From<StoreError>>(
        dir: &Path,
        Claimant { me, highest, resume, spooler }: Claimant,
        vet: impl Fn(Preview<'_>) -> Result<(), E>,
    ) -> Result<Opened, E> {
        let failed = |fault| StoreError::new(dir, fault);
        let (directory, Identity { incarnation, .. }) = claim(dir, me).map_err(failed)?;
        let resume = resume.filter(|it| it.incarnation.is_none_or(|it| it == incarnation));
        let (after, mut verdict) = (resume.map(|it| it.position), Ok(()));
        let preview = |event: Event<_, _>| {
            let position = match &event {
                Event::Deliver(delivery) => delivery.position,
                other => other.snapshot().and_then(|(position, _)| position),
            };
            if verdict.is_ok() && position > after {
                verdict = vet(Preview::Event(&event));
            }
        };
        let found = Found::in_directory(&directory).map_err(failed)?;
        let stored = found.load((after, spooler.as_ref()), preview);
        let outset = stored.as_ref().ok().and_then(Stored::application_state);
        if let Some(outset) = outset.filter(|_| after.is_some()) {
            verdict = verdict.and_then(|()| vet(Preview::Outset(outset)));
        }
        let stored =
            spooler.and_then(|it| it.take_failure()).map_or(stored, Err).map_err(failed)?;
        if stored.level() > highest {
            return Err(failed(StoreFault::Level { level: stored.level(), highest }).into());
        }
        verdict?;
        let file = PledgeFile::in_directory(&directory);
        // Only a member without a group is ever asked for it.
        let pledge = if stored.view().is_some() { None } else { file.load().map_err(failed)? };
        directory.make_private();
        let log = found.open(&directory).map_err(failed)?;
        let store = Self::start(directory, log).map_err(|error| failed(error.into()))?;
        Ok(Opened { store, incarnation, after, stored, pledge: (file, pledge) })
    }

    pub(super) fn start(directory: Directory, log: Log) -> io::Result<Self> {
        let worker = Worker::spawn(directory, log, |log, _, jobs| serve(log, jobs))?;
        Ok(Self { worker, since_restart_point: 0, exports: Arc::default() })
    }

    /// Starts on all that the layer asks for.
    pub(crate) fn submit(&mut self, layer: &mut Consensus) {
        while let Some(mut job) = layer.poll_storage().map(Job::from) {
            if let Job::Write(Change { write, spooled, restart_point }) = &mut job {
                *spooled = write.snapshot.as_ref().and_then(|_| layer.spooled_state());
                // A write of a few bytes still takes a sector.
                self.since_restart_point +=
                    256 + write.entries.iter().map(Bytes::len).sum::<usize>();
                if self.since_restart_point >= RESTART_POINT_BYTES {
                    (*restart_point, self.since_restart_point) = (layer.restart_point(), 0);
                }
            }
            self.worker.submit(job);
        }
    }

    /// Starts a backup of the member `name` in `group`. No request may come between `plan` and this.
    pub(crate) fn export(&self, (name, group): (&Name, &Name), plan: BackupPlan) -> Export {
        let entries = self.stretch(plan.indices.clone());
        Export::new((name, group), plan, entries, self.exports.clone())
    }

    /// Starts to read entries that have been written, as the log has them after the requests so far.
    pub(crate) fn stretch(&self, indices: RangeInclusive<u64>) -> Stretch {
        let (share, shared) = mpsc::channel();
        self.worker.submit(Job::Share(share));
        Stretch::new(shared, indices)
    }

    /// How many backups are under way.
    pub(crate) fn exports(&self) -> usize {
        Arc::strong_count(&self.exports) - 1
    }

    /// The answer to the oldest request. After an error, no request is ever answered.
    pub(crate) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response, StoreError>> {
        self.worker.poll_answer(cx)
    }

    /// Waits, for at most a second, until the last writes are done and the directory is free.
    pub(crate) async fn close(self) {
        self.worker.close().await;
    }
}

/// Does `jobs` as if one by one, but with one sync for as many writes as it can.
pub(super) fn serve(log: &mut Log, jobs: Vec<Job>) -> Result<Vec<Response>, StoreFault> {
    let (mut responses, mut pending) = (Vec::new(), None::<Change>);
    for job in jobs {
        let must_precede = |Change { write, .. }: &mut Change| match &job {
            Job::Write(next) => next.write.snapshot.is_some(),
            Job::Read(indices, _) => write.snapshot.is_some() || write.keep < *indices.end(),
            Job::Share(_) => true,
        };
        pending.take_if(must_precede).map_or(Ok(()), |change| log.write(change))?;
        match job {
            Job::Write(change) => {
                match &mut pending {
                    Some(pending) => pending.absorb(change),
                    None => pending = Some(change),
                }
                responses.push(Response::Written);
            }
            Job::Read(indices, bytes) => {
                responses.push(Response::Entries(log.entries.read(indices, bytes)?))
            }
            Job::Share(to) => _ = to.send(log.entries.clone()),
        }
    }
    pending.map_or(Ok(()), |change| log.write(change))?;
    Ok(responses)
}

/// Locks `path`, which must be `me`'s or nobody's, and returns the identity that it holds.
fn claim(path: &Path, me: Identity) -> Result<(Directory, Identity), StoreFault> {
    let directory = Directory::create(path, Kind::CONSENSUS)?;
    divergence::refuse_if_marked(path)?;
    if let Some(owner) = owner(&directory)? {
        return owner.admit(&me).map(|()| (directory, owner));
    }
    Log::draft(Folder::at(path)).publish()?;
    directory.sync_own_name()?;
    directory.write_identity(&me)?;
    Ok((directory, me))
}

/// A log that has lost its identity must not pass for nobody's, or it would be overwritten.
pub(super) fn owner(directory: &Directory) -> Result<Option<Identity>, StoreFault> {
    let (owner, path) = (directory.identity()?, directory.path());
    if owner.is_some() {
        return Ok(owner);
    }
    let names = Folder::at(path).names()?;
    let has = |file| names.iter().any(|name| name == file);
    let mut has_data = !has(manifest::NAME) && names.iter().any(|name| is_of_log(name));
    for (format, file) in [(1, tables::FILE), (2, manifest::NAME)] {
        has_data = has_data
            || has(file) && Found::on(Folder::at(path), path, format)?.verify()?.view().is_some();
    }
    if has_data { Err(StoreFault::missing("identity")) } else { Ok(None) }
}

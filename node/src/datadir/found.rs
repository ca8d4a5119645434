//! The log that a directory holds, in whichever format, and the way from the first to the present.
//!
//! A migration takes four steps, and a crash between any two leaves a directory that opens whole:
//!
//! 1. Files of the present format are removed. They can only be left from a set-up that crashed.
//! 2. The log is copied. If that fails, as for want of space, version 0.1.0 still opens the directory.
//! 3. The identity is given the present format, and then the copy its manifest, with which it counts.
//! 4. The old file is removed, before anything new is acknowledged.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{Event, Run};
use ordercast_total::consensus::{Stored, Write};

use super::{
    Directory, StoreFault,
    log::{Change, Inspected, Log, manifest},
    spool::Spooler,
    tables::{self, Tables},
    volume::{Folder, Volume},
};

/// How much of a log that is being copied goes into one commit.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) enum Found {
    Log(Box<Inspected>),
    Tables(Tables),
}

impl Found {
    /// Changes nothing.
    pub(super) fn in_directory(directory: &Directory) -> Result<Self, StoreFault> {
        Self::on(Folder::at(directory.path()), directory.path(), directory.format()?)
    }

    /// `path` has the same files as `volume`.
    pub(super) fn on(
        volume: Arc<dyn Volume>,
        path: &Path,
        format: u32,
    ) -> Result<Self, StoreFault> {
        let names = volume.names()?;
        let has = |name| names.iter().any(|it| it == name);
        if format > 1 && (has(manifest::NAME) || !has(tables::FILE)) {
            Ok(Self::Log(Box::new(Inspected::of(volume)?)))
        } else if has(tables::FILE) {
            Tables::open(&path.join(tables::FILE)).map(Self::Tables)
        } else {
            Err(StoreFault::missing(tables::FILE))
        }
    }

    /// As [`Inspected::load`].
    pub(super) fn load(
        &self,
        spared: (Option<u64>, Option<&Arc<Spooler>>),
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Stored, StoreFault> {
        match self {
            Self::Log(log) => log.load(spared, preview),
            Self::Tables(tables) => tables.load(preview),
        }
    }

    /// Verifies every checksum, and holds no large state in memory.
    pub(super) fn verify(&self) -> Result<Stored, StoreFault> {
        let spooler = Spooler::new(None);
        let read = |event: Event<_, _>| {
            event.snapshot().iter().flat_map(|it| it.1.pieces()).for_each(drop)
        };
        let stored = self.load((None, Some(&spooler)), read);
        spooler.take_failure().map_or(stored, Err)
    }

    /// Opens the log for writing, in the present format.
    pub(super) fn open(self, directory: &Directory) -> Result<Log, StoreFault> {
        self.open_on(Folder::at(directory.path()), || directory.raise_format())
    }

    pub(super) fn open_on(
        self,
        volume: Arc<dyn Volume>,
        raise_format: impl FnOnce() -> Result<(), StoreFault>,
    ) -> Result<Log, StoreFault> {
        let log = match self {
            Self::Log(log) => log.open()?,
            Self::Tables(tables) => {
                let clear = || Log::draft(volume.clone()).remove_unlisted();
                volume.remove(manifest::NAME)?;
                clear().and_then(|()| volume.sync())?;
                let copied =
                    copy(&tables, volume.clone()).and_then(|log| raise_format().map(|()| log));
                let mut log = copied.inspect_err(|_| _ = clear())?;
                log.publish()?;
                tracing::info!("the data directory now has format 2, which version 0.1.0 refuses");
                log
            }
        };
        volume.remove(tables::FILE)?;
        volume.sync()?;
        Ok(log)
    }
}

fn copy(tables: &Tables, volume: Arc<dyn Volume>) -> Result<Log, StoreFault> {
    let mut log = Log::draft(volume);
    if let Some(first) = tables.first_write()? {
        let entries = tables.entries_after(first.keep)?;
        fill(&mut log, first.into(), entries)?;
    }
    Ok(log)
}

/// Writes `first`, which has no entries, and then `entries` under the same state record.
pub(super) fn fill<E: From<StoreFault>>(
    log: &mut Log,
    first: Change,
    entries: impl Iterator<Item = Result<Bytes, E>>,
) -> Result<(), E> {
    let (state, mut keep, mut entries) =
        (first.write.state.clone(), first.write.keep, entries.peekable());
    log.write(first)?;
    while entries.peek().is_some() {
        let (mut batch, mut size) = (Vec::new(), 0);
        while size < BATCH_BYTES
            && let Some(entry) = entries.next().transpose()?
        {
            size += size_of::<Bytes>() + entry.len();
            batch.push(entry);
        }
        let count = batch.len() as u64;
        log.write(Write { state: state.clone(), snapshot: None, keep, entries: batch }.into())?;
        keep += count;
    }
    Ok(())
}

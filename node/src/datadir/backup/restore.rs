//! Fills an empty data directory from a backup.
//!
//! The identity is written first, and the log takes its name last. A directory with only the former
//! is refused, so no crash leaves one that starts with part of the data.

use std::{
    fs::File,
    io::{BufReader, Read, Seek},
    path::Path,
};

use ordercast_protocol::{GroupId, Incarnation, Member, Name, spool::Blob};
use ordercast_total::consensus::Write;

use super::{
    Backup, BackupError, BackupFault, Checked, Progress, RestoreError, Stage, check,
    format::Reader, read_head,
};
use crate::datadir::{
    Directory, Identity, Kind, Spooler, StoreError, StoreFault,
    directory::require_empty,
    found,
    log::{Change, Log, manifest},
    volume::Folder,
};

/// A [`RestoreError`] without its path.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Backup(#[from] BackupFault),
    #[error(transparent)]
    Store(#[from] StoreFault),
}

impl Backup {
    /// Fills `dir`, which is empty or does not exist, so that `name` starts from it as a new group
    /// of one. Its application gets the backup's snapshot, views and messages, at the same
    /// positions, and then a view of `name` alone. This blocks.
    ///
    /// Members of the old group cannot enter the new one, and neither group disturbs the other.
    ///
    /// # Errors
    /// The directory is not empty, or the backup is cut short, damaged or newer. Nothing has then
    /// been written. If a write fails, the directory is emptied again.
    pub fn restore(
        file: impl AsRef<Path>,
        dir: impl AsRef<Path>,
        name: &Name,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self, RestoreError> {
        let (file, dir) = (file.as_ref(), dir.as_ref());
        restore(file, dir, name, &mut progress).map_err(|fault| match fault {
            Fault::Backup(fault) => BackupError::new(file, fault).into(),
            Fault::Store(fault) => StoreError::new(dir, fault).into(),
        })
    }
}

fn restore(
    file: &Path,
    dir: &Path,
    name: &Name,
    progress: &mut dyn FnMut(Progress),
) -> Result<Backup, Fault> {
    require_empty(dir)?;
    let mut input = File::open(file).map_err(BackupFault::from)?;
    let Checked { backup, stored, checksum } = check(&input, progress)?;
    input.rewind().map_err(BackupFault::from)?;

    // The member corrects its address when it starts.
    let me = Member::new(name.clone(), Incarnation(crate::random()), "");
    let last = stored.restore(&me, GroupId::restored(crate::random()));
    let last = last.expect("a backup that has been checked has a snapshot");
    let owner =
        Identity { name: me.name, group: backup.group.clone(), incarnation: me.incarnation };
    let directory = Directory::create(dir, Kind::CONSENSUS)?;
    // A member may have used it while the backup was being checked.
    require_empty(dir)?;
    let mut restore = || {
        // This tells the directory from one that has lost its log.
        Folder::at(dir).create(manifest::DRAFT).map_err(StoreFault::from)?;
        directory.sync_own_name().map_err(StoreFault::from)?;
        directory.write_identity(&owner)?;
        let reader = Reader::open(BufReader::new(&input), Stage::Restoring, progress)?;
        fill(dir, reader, checksum, last.clone())
    };
    restore().inspect_err(|_| directory.discard()).map(|()| backup)
}

/// Stores what a file holds that had this `checksum` when it was checked, and then `last`.
fn fill(
    dir: &Path,
    mut reader: Reader<'_, impl Read>,
    checksum: u32,
    mut last: Write,
) -> Result<(), Fault> {
    let (keep, _) = last.snapshot.take().unwrap_or_default();
    let ((head, start), mut state) = (read_head(&mut reader)?, Spooler::new(Some(dir)).writer());
    let mut piece = Some(start);
    while let Some(bytes) = piece {
        state.write(&bytes).map_err(StoreFault::from)?;
        piece = reader.next_piece()?;
    }
    let (bytes, spooled) = match state.finish().map_err(StoreFault::from)? {
        Blob::Memory(state) => ([head, state].concat().into(), None),
        spooled => (head, Some(spooled)),
    };
    let write = Write {
        state: last.state.clone(),
        snapshot: Some((keep, bytes)),
        keep,
        entries: Vec::new(),
    };
    let mut log = Log::draft(Folder::at(dir));
    let entries = std::iter::from_fn(|| reader.next_entry().map_err(Fault::from).transpose());
    found::fill(&mut log, Change { write, spooled, restart_point: None }, entries)?;
    if reader.finish()?.1 != checksum {
        return Err(BackupFault::Damaged("it changed while it was being restored".into()).into());
    }
    log.write(last.into())?;
    Ok(log.publish().map_err(StoreFault::from)?)
}

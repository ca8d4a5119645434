//! Fills an empty data directory from a backup.
//!
//! The identity is written first, and the log takes its name last. A directory with only the former
//! is refused, so no crash leaves one that starts with part of the data.

use std::{
    fs::File,
    io::{BufReader, Read, Seek},
    path::Path,
};

use bytes::Bytes;
use ordercast_protocol::{GroupId, Incarnation, Member, Name};
use ordercast_total::consensus::{Request, Write};

use super::{
    Backup, BackupError, BackupFault, Checked, Progress, RestoreError, Stage, check, format::Reader,
};
use crate::datadir::{
    Directory, Identity, Kind, StoreError, StoreFault, directory::require_empty, tables::Tables,
};

/// How much of the log goes into one transaction.
const BATCH_BYTES: usize = 4 << 20;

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
    /// positions, and then a view of `name` alone. This blocks, and holds the snapshot in memory.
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
    let filled = directory.create_database(|draft| {
        directory.write_identity_at(&owner, backup.level)?;
        let reader = Reader::open(BufReader::new(input), Stage::Restoring, progress)?;
        fill(draft, reader, checksum, last)
    });
    filled.inspect_err(|_| directory.discard()).map(|()| backup)
}

/// Stores the entries of a file that had this `checksum` when it was checked, and then `last`.
fn fill(
    draft: File,
    mut reader: Reader<'_, impl Read>,
    checksum: u32,
    last: Write,
) -> Result<(), Fault> {
    let tables = Tables::lay_out(draft).map_err(StoreFault::from)?;
    let store = |write| tables.serve(vec![Request::Write(write)], None).map_err(StoreFault::from);
    let mut keep = last.snapshot.as_ref().map_or(0, |(index, _)| *index);
    while let Some(entries) = next_batch(&mut reader)? {
        let count = entries.len() as u64;
        store(Write { state: last.state.clone(), snapshot: None, keep, entries })?;
        keep += count;
    }
    if reader.finish()?.1 != checksum {
        return Err(BackupFault::Damaged("it changed while it was being restored".into()).into());
    }
    store(last)?;
    Ok(tables.close().map_err(StoreFault::from)?)
}

fn next_batch(reader: &mut Reader<'_, impl Read>) -> Result<Option<Vec<Bytes>>, BackupFault> {
    let (mut entries, mut size) = (Vec::new(), 0);
    while size < BATCH_BYTES
        && let Some(entry) = reader.next_entry()?
    {
        size += size_of::<Bytes>() + entry.len();
        entries.push(entry);
    }
    Ok((size > 0).then_some(entries))
}

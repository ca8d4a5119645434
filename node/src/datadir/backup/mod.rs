//! Backups of a consensus group: how a member exports one, and how it is saved, checked and restored.

mod draft;
mod error;
mod export;
mod format;
mod progress;
mod restore;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
    time::SystemTime,
};

use bytes::Bytes;
use ordercast_protocol::{GroupId, Level, Name};
use ordercast_total::consensus::Stored;

use self::format::Reader;
pub(crate) use self::{draft::Draft, export::Export};
pub use self::{
    error::{BackupError, BackupFault, RestoreError},
    progress::{Progress, Stage},
};

/// What a backup file holds: a snapshot of a durable group, and the committed log after it.
/// [`Remote::backup`](crate::Remote::backup) makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// The version of the file's format.
    pub format: u32,
    /// The member that it was taken from.
    pub name: Name,
    /// The name of the group, which a restored group has too.
    pub group: Name,
    /// Which group of that name it was taken from. A restored group has another id.
    pub group_id: GroupId,
    /// The group's level.
    pub level: Level,
    /// When it was taken, to the second, by that member's clock.
    pub taken_at: SystemTime,
    /// The position of the first message after the snapshot. It is beyond the last if there is none.
    pub first_position: u64,
    /// The position of the last message.
    pub last_position: u64,
}

impl Backup {
    /// Checks all of `file` as [`restore`](Self::restore) would, and changes nothing. This blocks.
    ///
    /// # Errors
    /// The file cannot be read, is no backup, or is cut short, damaged or newer.
    pub fn inspect(
        file: impl AsRef<Path>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self, BackupError> {
        let opened = File::open(&file).map_err(BackupFault::from);
        let checked = opened.and_then(|input| check(input, &mut progress));
        checked.map(|it| it.backup).map_err(|fault| BackupError::new(file.as_ref(), fault))
    }
}

/// A backup whose checksums are right, and whose log a member would accept.
struct Checked {
    backup: Backup,
    stored: Stored,
    checksum: u32,
}

/// Reads a snapshot up to the application's state, and gives what it has read of that too.
fn read_head(reader: &mut Reader<'_, impl Read>) -> Result<(Bytes, Bytes), BackupFault> {
    let (mut start, mut tried) = (Vec::new(), 0);
    while let Some(piece) = reader.next_piece()? {
        start.extend(piece);
        // A head can hold megabytes of fragments, so each try waits for twice as much.
        if start.len() >= 2 * tried {
            tried = start.len();
            if Stored::state_offset(&start).is_some() {
                break;
            }
        }
    }
    let (length, mut state) =
        (Stored::state_offset(&start).unwrap_or(start.len()), Bytes::from(start));
    Ok((state.split_to(length), state))
}

fn check(input: impl Read, progress: &mut dyn FnMut(Progress)) -> Result<Checked, BackupFault> {
    let mut reader = Reader::open(BufReader::new(input), Stage::Checking, progress)?;
    let (head, _) = read_head(&mut reader)?;
    let mut failure = None;
    let next = || reader.next_entry().map_err(|fault| failure = Some(fault)).ok().flatten();
    let stored = Stored::load_backup(head, std::iter::from_fn(next));
    failure.map_or(Ok(()), Err)?;
    let stored = stored.map_err(|invalid| BackupFault::Damaged(invalid.to_string()))?;
    let (backup, checksum) = reader.finish()?;
    let stated = (backup.level, backup.first_position, backup.last_position);
    if stated != (stored.level(), stored.first(), stored.last()) {
        return Err(BackupFault::Damaged("its header does not fit its log".into()));
    }
    Ok(Checked { backup, stored, checksum })
}

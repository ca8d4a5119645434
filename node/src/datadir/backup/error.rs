use std::{
    io,
    path::{Path, PathBuf},
};

use ordercast_protocol::Level;

use crate::datadir::StoreError;

/// A backup file that cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("backup {}: {fault}", file.display())]
#[non_exhaustive]
pub struct BackupError {
    /// The file.
    pub file: PathBuf,
    /// What is wrong with it.
    pub fault: BackupFault,
}

impl BackupError {
    pub(super) fn new(file: &Path, fault: impl Into<BackupFault>) -> Self {
        Self { file: file.to_owned(), fault: fault.into() }
    }
}

/// What is wrong with a backup file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackupFault {
    /// It does not start as a backup does.
    #[error("it is not an ordercast backup, or its first bytes are damaged")]
    NotABackup,
    /// It ends early, after this many bytes.
    #[error("it is cut short, after {0} bytes")]
    CutShort(u64),
    /// It is not as it was written.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// A later version of ordercast wrote it, in this format.
    #[error("it has format {0}, which is newer than this version reads: upgrade ordercast")]
    Format(u32),
    /// Its group is at this level, which only a later version of ordercast supports.
    #[error("its group is at level {0}, which is newer than this version reads: upgrade ordercast")]
    Level(Level),
    /// The system refused a read, a write or a sync.
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// Why [`Backup::restore`](crate::Backup::restore) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The backup cannot be used.
    #[error(transparent)]
    Backup(#[from] BackupError),
    /// The directory is not empty, or cannot be written.
    #[error(transparent)]
    Store(#[from] StoreError),
}

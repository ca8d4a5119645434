use std::{
    io,
    path::{Path, PathBuf},
};

use ordercast_protocol::{Level, Name};
use ordercast_total::consensus::InvalidStored;

/// A data directory that cannot be used. One that is refused at the start is left as it was.
#[derive(Debug, thiserror::Error)]
#[error("data directory {}: {fault}", dir.display())]
#[non_exhaustive]
pub struct StoreError {
    /// The directory.
    pub dir: PathBuf,
    /// What is wrong with it.
    pub fault: StoreFault,
}

impl StoreError {
    pub(crate) fn new(dir: &Path, fault: StoreFault) -> Self {
        Self { dir: dir.to_owned(), fault }
    }
}

/// What is wrong with a data directory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreFault {
    /// Another process uses it.
    #[error("it is locked by another process: stop that one, or give each member its own")]
    Locked,
    /// Its files are incomplete, or are not as they were written.
    #[error("it is damaged ({0}): start this member with an empty one, and it rejoins its group")]
    Damaged(String),
    /// Another version of ordercast wrote it.
    #[error("it has format {0}, which is newer than this version reads: upgrade ordercast")]
    Format(u32),
    /// Its group has risen above the level that this member is held at.
    #[error(
        "its group is at level {level}, and this member is held at level {highest}: a level is \
         never lowered, so raise or drop --hold-level"
    )]
    #[non_exhaustive]
    Level {
        /// The group's level.
        level: Level,
        /// See [`Config::hold_level`](crate::Config::hold_level).
        highest: Level,
    },
    /// Its gossip store has deleted or expiring keys, and the node has no tombstone time.
    #[error(
        "its store has had keys deleted or set to expire, which cannot be undone: set \
         --tombstone-seconds, or use another directory"
    )]
    NeedsTombstones,
    /// A later version of `redb`, with this file format, wrote its database.
    #[error(
        "its database has file format {0}, which is newer than this version reads: upgrade ordercast"
    )]
    DatabaseFormat(u8),
    /// It holds the data of a member that runs this other protocol, consensus or gossip.
    #[error("it belongs to another member, which runs {0}: use another directory")]
    OtherProtocol(&'static str),
    /// It holds the data of this other member.
    #[error("it belongs to another member, {0}: use that name, or another directory")]
    OtherMember(Name),
    /// It holds the data of this other group.
    #[error("it belongs to another group, {0}: use that group, or another directory")]
    OtherGroup(Name),
    /// There is nothing to recover or inspect.
    #[error("it holds no data of a member that has been in a group")]
    Empty,
    /// It cannot be inspected, since a member runs on it.
    #[error(
        "it is locked, because its member is running: stop that first, or ask it for its status"
    )]
    Running,
    /// A backup cannot be restored into it, since it has this file.
    #[error("it is not empty, as it has {}: restore into a new or empty directory", .0.display())]
    NotEmpty(PathBuf),
    /// A restore into it was interrupted.
    #[error("a restore into it did not finish: empty it, and restore again")]
    PartlyRestored,
    /// Its replica has stopped with [`Differs`](crate::ReplicaError::Differs) or
    /// [`Disputed`](crate::ReplicaError::Disputed).
    #[error(
        "its replica's state has differed from the group's: start this member with an empty one, \
         and it rejoins. If the group cannot do without this data, delete the file `diverged` there"
    )]
    Diverged,
    /// The system refused a read, a write or a sync. Nothing that depends on it was acknowledged.
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl StoreFault {
    pub(super) fn missing(file: &str) -> Self {
        Self::Damaged(format!("the file {file} is missing"))
    }

    /// For a file that must be there, and be as long as it was written.
    pub(super) fn of_file(file: &str, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::missing(file),
            io::ErrorKind::UnexpectedEof => Self::Damaged(format!("the file {file} is cut short")),
            _ => Self::Io(error),
        }
    }
}

impl From<InvalidStored> for StoreFault {
    fn from(error: InvalidStored) -> Self {
        match error {
            InvalidStored::Format(format) => Self::Format(format.into()),
            InvalidStored::Damaged(part) => Self::Damaged(format!("{part} is not valid")),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl From<redb::Error> for StoreFault {
    fn from(error: redb::Error) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            redb::Error::DatabaseAlreadyOpen => Self::Locked,
            redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
                Self::Io(error)
            }
            error => Self::Damaged(error.to_string()),
        }
    }
}

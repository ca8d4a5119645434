//! The files of a data directory, its lock, and whose it is.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ordercast_protocol::{Incarnation, Name};

use super::{StoreFault, tables::Tables, worker};

const FORMAT: u32 = 1;
const IDENTITY: &str = "identity";
const LOG: &str = "log.redb";

/// Whose data a directory holds. It is a file of its own, so that refusing needs no database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) name: Name,
    pub(super) group: Name,
    pub(super) incarnation: Incarnation,
}

impl Identity {
    fn fields(&self) -> String {
        let Self { name, group, incarnation } = self;
        format!("format {FORMAT}\nname {name}\ngroup {group}\nincarnation {incarnation}\n")
    }

    /// A member that came back under an altered identity would never be recognised.
    fn checksum(&self) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.fields().as_bytes());
        hex::encode(&digest.as_ref()[..8])
    }

    fn parse(text: &str) -> Result<Self, StoreFault> {
        let mut words = text.split_whitespace();
        let mut field = |key| (words.next() == Some(key)).then(|| words.next()).flatten();
        let format = field("format").and_then(|format| format.parse().ok());
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            return Err(StoreFault::Format(format));
        }
        let mut rest = || {
            let (name, group) = (field("name")?.parse().ok()?, field("group")?.parse().ok()?);
            let incarnation = Incarnation(u64::from_str_radix(field("incarnation")?, 16).ok()?);
            let identity = Self { name, group, incarnation };
            (format == Some(FORMAT) && field("checksum")? == identity.checksum())
                .then_some(identity)
        };
        rest().ok_or_else(|| StoreFault::Damaged(format!("the file {IDENTITY} is not valid")))
    }
}

/// A directory that is locked for as long as this lives.
#[derive(Debug)]
pub(super) struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Locks `path`, which must be `me`'s or nobody's, and returns the identity that it holds.
    pub(super) fn claim(path: &Path, me: Identity) -> Result<(Self, Identity), StoreFault> {
        fs::create_dir_all(path)?;
        let directory = Self::lock(path)?;
        let owner = match directory.identity()? {
            Some(owner) if owner.name != me.name => {
                return Err(StoreFault::OtherMember(owner.name));
            }
            Some(owner) if owner.group != me.group => {
                return Err(StoreFault::OtherGroup(owner.group));
            }
            Some(owner) => owner,
            None => directory.set_up(&me).map(|()| me)?,
        };
        Ok((directory, owner))
    }

    /// Locks `path`, which must be some member's.
    pub(super) fn existing(path: &Path) -> Result<(Self, Identity), StoreFault> {
        if !fs::metadata(path)?.is_dir()
            || !path.join(IDENTITY).exists() && !path.join(LOG).exists()
        {
            return Err(StoreFault::Empty);
        }
        let directory = Self::lock(path)?;
        let owner = directory.identity()?.ok_or(StoreFault::Empty)?;
        Ok((directory, owner))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn log(&self) -> PathBuf {
        self.path.join(LOG)
    }

    fn lock(path: &Path) -> Result<Self, StoreFault> {
        worker::wait_until_closed(&path.canonicalize()?);
        let lock = File::options().append(true).create(true).open(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreFault::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// An identity without its log would vote twice, and a log without its identity be overwritten.
    fn identity(&self) -> Result<Option<Identity>, StoreFault> {
        let missing = |file| Err(StoreFault::Damaged(format!("the file {file} is missing")));
        let has_log = self.log().try_exists()?;
        match fs::read(self.path.join(IDENTITY)) {
            Ok(bytes) => {
                let identity = Identity::parse(&String::from_utf8_lossy(&bytes))?;
                if has_log { Ok(Some(identity)) } else { missing(LOG) }
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            Err(_) if has_log && Tables::inspect(&self.log())?.view().is_some() => {
                missing(IDENTITY)
            }
            Err(_) => Ok(None),
        }
    }

    /// The identity comes last, so a crash at any step leaves a directory that is still nobody's.
    fn set_up(&self, me: &Identity) -> Result<(), StoreFault> {
        self.publish(LOG, Tables::create)?;
        self.publish(IDENTITY, |mut file| {
            writeln!(file, "{}checksum {}", me.fields(), me.checksum())?;
            Ok(file.sync_all()?)
        })?;
        // The directory itself may be new.
        Ok(self.path.canonicalize()?.parent().map_or(Ok(()), sync_directory)?)
    }

    fn publish(
        &self,
        name: &str,
        fill: impl FnOnce(File) -> Result<(), StoreFault>,
    ) -> Result<(), StoreFault> {
        let draft = self.path.join(format!("{name}.new"));
        fill(File::options().read(true).write(true).create(true).truncate(true).open(&draft)?)?;
        fs::rename(draft, self.path.join(name))?;
        Ok(sync_directory(&self.path)?)
    }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    // Windows cannot open a directory as a file.
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

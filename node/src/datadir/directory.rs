//! The files of a data directory, and its lock. Consensus and gossip each have an identity file and
//! a database.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{
    Identity, StoreFault, closing,
    volume::{self, private, sync_directory},
};

const LOCK: &str = "lock";
/// Only gossip has this.
const COMMITS: &str = "gossip.commits";

/// What a member keeps in its directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind {
    protocol: &'static str,
    identity: &'static str,
    database: &'static str,
    /// The name that the database had in format 1.
    first_database: &'static str,
    newest_format: u32,
}

impl Kind {
    pub(crate) const CONSENSUS: Self = Self {
        protocol: "consensus",
        identity: "identity",
        database: "manifest",
        first_database: "log.redb",
        newest_format: 2,
    };
    pub(crate) const GOSSIP: Self = Self {
        protocol: "gossip",
        identity: "gossip.identity",
        database: "gossip.redb",
        first_database: "gossip.redb",
        newest_format: 1,
    };

    fn is_in(self, path: &Path) -> io::Result<bool> {
        Ok(path.join(self.identity).try_exists()? || self.has_database(path)?)
    }

    fn has_database(self, path: &Path) -> io::Result<bool> {
        Ok(path.join(self.database).try_exists()? || path.join(self.first_database).try_exists()?)
    }
}

/// A directory that is locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    kind: Kind,
    /// `None` only for a reader of a directory that has lost the file, and so has no member.
    _lock: Option<File>,
}

impl Directory {
    /// Locks `path`, after creating it if need be.
    pub(crate) fn create(path: &Path, kind: Kind) -> Result<Self, StoreFault> {
        if !path.is_dir() {
            // Only the directory itself is private, since others may share its parents.
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut builder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(path)?;
        }
        refuse_other_kinds(path, kind)?;
        Self::lock(path, kind)
    }

    /// Locks `path`, which must hold some member's data.
    pub(super) fn existing(path: &Path, kind: Kind) -> Result<Self, StoreFault> {
        if !fs::metadata(path)?.is_dir() {
            return Err(StoreFault::Empty);
        }
        refuse_other_kinds(path, kind)?;
        if kind.is_in(path)? { Self::lock(path, kind) } else { Err(StoreFault::Empty) }
    }

    /// Keeps members out of `path`, which must hold one's data, and creates no file there.
    pub(super) fn for_reading(path: &Path) -> Result<Self, StoreFault> {
        closing::wait_for(&path.canonicalize()?);
        let lock = match File::open(path.join(LOCK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        match lock.as_ref().map_or(Ok(()), File::try_lock_shared) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StoreFault::Running),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        for kind in [Kind::CONSENSUS, Kind::GOSSIP] {
            if kind.is_in(path)? {
                return Ok(Self { path: path.to_owned(), kind, _lock: lock });
            }
        }
        Err(StoreFault::Empty)
    }

    fn lock(path: &Path, kind: Kind) -> Result<Self, StoreFault> {
        closing::wait_for(&path.canonicalize()?);
        // Windows cannot lock a file that is open only for appending.
        let lock = private().write(true).create(true).truncate(false).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), kind, _lock: Some(lock) }),
            Err(TryLockError::WouldBlock) => Err(StoreFault::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(self.kind.database)
    }

    pub(crate) fn commits_file(&self) -> PathBuf {
        self.path.join(COMMITS)
    }

    pub(crate) fn identity_file(&self) -> PathBuf {
        self.path.join(self.kind.identity)
    }

    /// The owner that the identity file names, if there is one. Its database must be there too:
    /// without it, a member would vote twice, or start without its values.
    pub(crate) fn identity(&self) -> Result<Option<Identity>, StoreFault> {
        let Some((identity, format)) = self.read_identity()? else { return Ok(None) };
        if self.kind.has_database(&self.path)? {
            Ok(Some(identity))
        } else if format == 1 {
            Err(StoreFault::missing(self.kind.first_database))
        } else if draft(&self.path, self.kind.database).try_exists()? {
            Err(StoreFault::PartlyRestored)
        } else {
            Err(StoreFault::missing(self.kind.database))
        }
    }

    /// The format that the identity file states.
    pub(super) fn format(&self) -> Result<u32, StoreFault> {
        Ok(self.read_identity()?.ok_or_else(|| StoreFault::missing(self.kind.identity))?.1)
    }

    fn read_identity(&self) -> Result<Option<(Identity, u32)>, StoreFault> {
        let Kind { identity: file, newest_format, .. } = self.kind;
        match fs::read(self.identity_file()) {
            Ok(bytes) => {
                Identity::parse(&String::from_utf8_lossy(&bytes), file, newest_format).map(Some)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Puts a new database in place, once `fill` has made it durable.
    pub(crate) fn create_database<E: From<StoreFault>>(
        &self,
        fill: impl FnOnce(File) -> Result<(), E>,
    ) -> Result<(), E> {
        publish(&self.path, self.kind.database, fill)?;
        Ok(self.sync_own_name().map_err(StoreFault::from)?)
    }

    /// The directory itself may be new.
    pub(super) fn sync_own_name(&self) -> io::Result<()> {
        sync_parent(&self.path)
    }

    /// This comes after the database, so a crash at any step leaves a directory that still opens.
    pub(crate) fn write_identity(&self, owner: &Identity) -> Result<(), StoreFault> {
        publish(&self.path, self.kind.identity, |mut file| {
            file.write_all(owner.text(self.kind.newest_format).as_bytes())?;
            Ok(file.sync_all()?)
        })
    }

    /// Deletes what a failed restore has written. The database goes first, since it and the identity
    /// together would start.
    pub(super) fn discard(&self) {
        let files = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|it| it.path());
        for path in std::iter::once(self.database()).chain(files.filter(|it| it.is_file())) {
            if let Err(cause) = volume::remove(&path) {
                return tracing::warn!("cannot delete {}: {cause}", path.display());
            }
        }
    }

    /// Makes earlier releases refuse the directory as newer. It must come before any write that
    /// they would take for damage.
    pub(super) fn raise_format(&self) -> Result<(), StoreFault> {
        let owner = self.identity()?.ok_or_else(|| StoreFault::missing(self.kind.identity))?;
        self.write_identity(&owner)
    }

    /// Takes away the access that every user has to files of version 0.1.0. Access for a group alone
    /// is somebody's choice, and stays.
    pub(crate) fn make_private(&self) {
        #[cfg(unix)]
        for file in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            use std::os::unix::fs::PermissionsExt;
            let (name, path) = (file.file_name().to_string_lossy().into_owned(), file.path());
            let is_ours = [LOCK, COMMITS, self.kind.identity, self.kind.database].contains(&&*name)
                || volume::is_of_log(&name);
            if is_ours
                && fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o007 != 0)
                && let Err(cause) = fs::set_permissions(&path, fs::Permissions::from_mode(0o600))
            {
                tracing::warn!("cannot keep other users out of {}: {cause}", path.display());
            }
        }
    }
}

/// Puts the file `name` in place, once `fill` has made it durable under another.
pub(super) fn publish<E: From<StoreFault>>(
    directory: &Path,
    name: &str,
    fill: impl FnOnce(File) -> Result<(), E>,
) -> Result<(), E> {
    let draft = draft(directory, name);
    let file = private().read(true).write(true).create(true).truncate(true).open(&draft);
    fill(file.map_err(StoreFault::from)?)?;
    let renamed = fs::rename(draft, directory.join(name));
    Ok(renamed.and_then(|()| sync_directory(directory)).map_err(StoreFault::from)?)
}

fn draft(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{name}.new"))
}

/// A lock holds no data, and the root of a fresh file system has `lost+found`.
pub(super) fn require_empty(path: &Path) -> Result<(), StoreFault> {
    let files = match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        files => files?,
    };
    for file in files {
        let name = file?.file_name();
        if name != LOCK && name != "lost+found" {
            return Err(StoreFault::NotEmpty(name.into()));
        }
    }
    Ok(())
}

fn refuse_other_kinds(path: &Path, kind: Kind) -> Result<(), StoreFault> {
    let other = if kind == Kind::GOSSIP { Kind::CONSENSUS } else { Kind::GOSSIP };
    if other.is_in(path)? && !kind.is_in(path)? {
        return Err(StoreFault::OtherProtocol(other.protocol));
    }
    Ok(())
}

/// Makes the name of `path` last. A parent that we may write and not read cannot be synced.
pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    match path.canonicalize()?.parent().map_or(Ok(()), sync_directory) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
    }
}

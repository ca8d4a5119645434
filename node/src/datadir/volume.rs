//! All that the log asks of a file system, so that tests can cut the power at any step.

#[cfg(test)]
pub(super) mod simulated;

use std::{
    fmt,
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    panic::RefUnwindSafe,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use super::{StoreFault, background::Background};

const SEGMENT_PREFIX: &str = "log-";
const SNAPSHOT_PREFIX: &str = "snapshot-";

pub(super) fn segment_name(number: u64) -> String {
    format!("{SEGMENT_PREFIX}{number:012}")
}

pub(super) fn snapshot_name(number: u64) -> String {
    format!("{SNAPSHOT_PREFIX}{number:016x}")
}

/// Whether this is the name of a segment or of a snapshot. Such files get deleted, so the likes of an
/// operator's `snapshot-20260101` must not pass.
pub(super) fn is_of_log(name: &str) -> bool {
    let number = |prefix, radix| u64::from_str_radix(name.strip_prefix(prefix)?, radix).ok();
    number(SEGMENT_PREFIX, 10).is_some_and(|it| segment_name(it) == name)
        || number(SNAPSHOT_PREFIX, 16).is_some_and(|it| snapshot_name(it) == name)
}

/// One directory. A change to its names lasts only once it has been synced.
pub(super) trait Volume: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn OpenFile>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn OpenFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// It is no error if there is no such file.
    fn remove(&self, name: &str) -> io::Result<()>;
    fn names(&self) -> io::Result<Vec<String>>;
    fn sync(&self) -> io::Result<()>;

    /// Removes a file that nothing refers to, without waiting for that.
    fn discard(&self, name: String);

    /// Waits until all that was discarded is gone, and discards nothing more, since the directory may
    /// be another member's from here on.
    fn close(&self) {}
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) trait OpenFile: fmt::Debug + Send {
    fn size(&self) -> io::Result<u64>;
    fn set_size(&mut self, size: u64) -> io::Result<()>;
    fn read_at(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;

    /// Lets the system's cache give up what has been synced below `offset`. Few of those bytes are ever
    /// read, and they would crowd out the application's. Fresh pages also cost more than reused ones.
    fn release_below(&mut self, _offset: u64) {}
}

impl dyn Volume {
    /// Opens a file that must be there.
    pub(super) fn require(
        &self,
        name: &str,
        access: Access,
    ) -> Result<Box<dyn OpenFile>, StoreFault> {
        self.open(name, access).map_err(|error| StoreFault::of_file(name, error))
    }

    pub(super) fn require_size(&self, name: &str, least: u64) -> Result<(), StoreFault> {
        let is_whole = self.require(name, Access::Read)?.size()? >= least;
        is_whole
            .then_some(())
            .ok_or_else(|| StoreFault::of_file(name, io::ErrorKind::UnexpectedEof.into()))
    }

    pub(super) fn read_whole(&self, name: &str) -> Result<Vec<u8>, StoreFault> {
        let mut file = self.require(name, Access::Read)?;
        let mut bytes = vec![0; usize::try_from(file.size()?).map_err(io::Error::other)?];
        file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }
}

/// A file that stays for as long as the manifest lists it, or anyone holds this.
#[derive(Debug)]
pub(super) struct Held {
    pub(super) volume: Arc<dyn Volume>,
    pub(super) name: String,
    is_listed: AtomicBool,
}

impl Held {
    pub(super) fn new(volume: &Arc<dyn Volume>, name: String, is_listed: bool) -> Arc<Self> {
        Arc::new(Self { volume: volume.clone(), name, is_listed: is_listed.into() })
    }

    pub(super) fn set_listed(&self, is_listed: bool) {
        self.is_listed.store(is_listed, SeqCst);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !*self.is_listed.get_mut() {
            self.volume.discard(std::mem::take(&mut self.name));
        }
    }
}

/// A directory of the real file system.
#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    /// Freeing a large file takes a tenth of a second.
    janitor: Background,
    is_closed: AtomicBool,
}

impl Folder {
    pub(super) fn at(path: &Path) -> Arc<dyn Volume> {
        // The program may change its working directory. A path that has no absolute form fails later.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Arc::new(Self {
            path,
            janitor: Background::new("ordercast-janitor"),
            is_closed: false.into(),
        })
    }
}

impl Volume for Folder {
    fn create(&self, name: &str) -> io::Result<Box<dyn OpenFile>> {
        let path = self.path.join(name);
        Ok(Box::new(private().read(true).write(true).create(true).truncate(true).open(path)?))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn OpenFile>> {
        let path = self.path.join(name);
        Ok(Box::new(File::options().read(true).write(access == Access::Write).open(path)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        remove(&self.path.join(name))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn discard(&self, name: String) {
        if !self.is_closed.load(SeqCst) {
            let path = self.path.join(name);
            self.janitor.run(move || {
                if let Err(cause) = remove(&path) {
                    tracing::warn!("cannot delete {}: {cause}", path.display());
                }
            });
        }
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.janitor.settle();
    }
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })
}

impl OpenFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn read_at(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        self.read_exact(into)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn release_below(&mut self, offset: u64) {
        if let Some(length) = std::num::NonZero::new(offset) {
            // It is only advice.
            _ = rustix::fs::fadvise(self, 0, Some(length), rustix::fs::Advice::DontNeed);
        }
    }
}

/// Options for a file that only its owner can read.
pub(crate) fn private() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix has modes"))]
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

pub(super) fn sync_directory(path: &Path) -> io::Result<()> {
    // Windows cannot open a directory as a file.
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

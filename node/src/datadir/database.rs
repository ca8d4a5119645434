//! How a `redb` file is verified, opened and written, whatever its tables.
//!
//! The file's header has two slots for commits, and one bit that says which is current. No checksum
//! covers that bit, and if it flips, `redb` silently goes back one commit. So the newer commit is
//! taken whenever it is whole. A crash just before the bit was written looks the same, and then
//! that commit was never acknowledged, so it may take effect or not.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use redb::{Builder, Database, Error, StorageBackend, WriteTransaction};

use super::{StoreFault, overlay::Overlay};

/// Both kinds of member keep what they read in memory, so this needs to hold only the inner pages.
const CACHE_BYTES: usize = 4 << 20;

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

/// Opens the database on `backend`, or lays one out there if it is empty.
pub(crate) fn on(backend: impl StorageBackend) -> Result<Database, Error> {
    Ok(builder().create_with_backend(backend)?)
}

pub(crate) fn begin_write(database: &Database) -> Result<WriteTransaction, Error> {
    let mut transaction = database.begin_write()?;
    // With one phase, damage to the last commit looks like a torn write, and is rolled back.
    // That would silently take back a vote, an acknowledgement or a count.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Verifies every checksum, and gives a database to read from. Neither changes the file.
pub(crate) fn inspect(path: &Path) -> Result<(Database, Verified), StoreFault> {
    let mut header = Header([0; Header::BYTES]);
    File::open(path)?.read_exact(&mut header.0).map_err(Error::from)?;
    let verify = |flags: Option<u8>| {
        let overlay = Overlay::new(File::open(path)?)?;
        if let Some(flags) = flags {
            overlay.write(Header::FLAGS as u64, &[flags]).map_err(std::io::Error::from)?;
        }
        let database = builder().set_check_integrity_on_open(true).create_with_backend(overlay);
        Ok((database.map_err(Error::from)?, Verified { path: path.to_owned(), flags }))
    };
    match header.flags_for_newer_commit().map(|flags| verify(Some(flags))) {
        // A newer commit that is not whole was cut short by a crash.
        None | Some(Err(StoreFault::Damaged(_))) => verify(None),
        Some(outcome) => outcome,
    }
    .map_err(|fault| header.newer_version().map_or(fault, StoreFault::DatabaseFormat))
}

/// A file that has passed [`inspect`].
#[derive(Debug)]
pub(crate) struct Verified {
    path: PathBuf,
    /// The header's flags, if they must change to select the commit that was inspected.
    flags: Option<u8>,
}

impl Verified {
    /// Opens the file for writing.
    pub(crate) fn open(self) -> Result<Database, Error> {
        if let Some(flags) = self.flags {
            let mut file = File::options().write(true).open(&self.path)?;
            // After a crash of the process alone, the commit may not have reached the disk yet.
            file.sync_data()?;
            file.seek(SeekFrom::Start(Header::FLAGS as u64))?;
            file.write_all(&[flags])?;
            file.sync_data()?;
        }
        Ok(builder().open(self.path)?)
    }
}

/// The start of a file, as `page_store/header.rs` of `redb` lays it out.
struct Header([u8; Self::BYTES]);

impl Header {
    const BYTES: usize = 320;
    const MAGIC: &[u8] = b"redb\x1a\x0a\xa9\x0d\x0a";
    /// The offset of the flags, whose lowest bit is the number of the current slot.
    const FLAGS: usize = 9;
    /// The offsets of the slots. Each starts with the version of the file format.
    const SLOTS: [usize; 2] = [64, 192];
    /// The offset of the commit's number within a slot.
    const COMMIT: usize = 104;
    const VERSION: u8 = 3;

    /// The flags that select the other slot, if that holds the newer commit.
    fn flags_for_newer_commit(&self) -> Option<u8> {
        let commit = |flags: u8| {
            let at = Self::SLOTS[usize::from(flags & 1)] + Self::COMMIT;
            self.0[at..].first_chunk().copied().map(u64::from_le_bytes)
        };
        let flags = self.0[Self::FLAGS];
        let is_known = Self::SLOTS.iter().all(|&slot| self.0[slot] == Self::VERSION);
        (is_known && commit(flags ^ 1) > commit(flags)).then_some(flags ^ 1)
    }

    /// The version of a file that a later `redb` wrote. One wrong bit in one slot is damage.
    fn newer_version(&self) -> Option<u8> {
        let [first, second] = Self::SLOTS.map(|slot| self.0[slot]);
        let wrong_bits =
            (first ^ Self::VERSION).count_ones() + (second ^ Self::VERSION).count_ones();
        Some(first.max(second))
            .filter(|&version| self.0.starts_with(Self::MAGIC) && version > Self::VERSION)
            .filter(|_| wrong_bits > 1)
    }
}

//! A file that can be opened as a database, and even repaired, without being changed.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use redb::{BackendError, StorageBackend};

const BLOCK: u64 = 4096;

/// Reads come from the file, and writes stay in memory.
#[derive(Debug)]
pub(super) struct Overlay(Mutex<Blocks>);

#[derive(Debug)]
struct Blocks {
    file: File,
    len: u64,
    /// How much of the file has not been cut off.
    kept: u64,
    written: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self(Mutex::new(Blocks { file, len, kept: len, written: BTreeMap::new() })))
    }

    fn lock(&self) -> MutexGuard<'_, Blocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Reads what `file` has below `kept`, and zeros beyond.
fn read_kept(mut file: &File, kept: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let (held, beyond) =
        out.split_at_mut(kept.saturating_sub(offset).min(out.len() as u64) as usize);
    beyond.fill(0);
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(held)
}

/// The blocks that `len` bytes at `offset` touch, each with the overlap in it and in those bytes.
fn blocks(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + len as u64;
    (offset / BLOCK..end.div_ceil(BLOCK)).map(move |block| {
        let (from, to) = (offset.max(block * BLOCK), end.min((block + 1) * BLOCK));
        let within = |start: u64| (from - start) as usize..(to - start) as usize;
        (block, within(block * BLOCK), within(offset))
    })
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let overlay = self.lock();
        if offset.saturating_add(out.len() as u64) > overlay.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        read_kept(&overlay.file, overlay.kept, offset, out)?;
        for (block, in_block, in_out) in blocks(offset, out.len()) {
            if let Some(bytes) = overlay.written.get(&block) {
                out[in_out].copy_from_slice(&bytes[in_block]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut overlay = self.lock();
        (overlay.len, overlay.kept) = (len, overlay.kept.min(len));
        overlay.written.split_off(&len.div_ceil(BLOCK));
        if let Some(last) = overlay.written.get_mut(&(len / BLOCK)) {
            last[(len % BLOCK) as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let Blocks { file, kept, written, .. } = &mut *self.lock();
        for (block, in_block, in_data) in blocks(offset, data.len()) {
            let bytes = match written.entry(block) {
                Entry::Occupied(bytes) => bytes.into_mut(),
                Entry::Vacant(place) => {
                    let bytes = place.insert(vec![0; BLOCK as usize]);
                    read_kept(file, *kept, block * BLOCK, bytes)?;
                    bytes
                }
            };
            bytes[in_block].copy_from_slice(&data[in_data]);
        }
        Ok(())
    }
}

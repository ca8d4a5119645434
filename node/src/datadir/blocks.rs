//! A file that holds a snapshot, or part of one, in blocks that each end with a checksum.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use crc32fast::Hasher;

use super::{
    StoreFault,
    volume::{Access, Held, OpenFile, Volume, snapshot_name},
};

pub(super) const BLOCK_BYTES: usize = 1 << 20;
const CHECKSUM_BYTES: usize = size_of::<u32>();

#[derive(Debug)]
pub(super) struct BlockFile {
    /// Without one, the file is a temporary one that has no name.
    held: Option<Arc<Held>>,
    file: Option<Box<dyn OpenFile>>,
    /// What a temporary file could not take. Every member of a group in memory may be writing one at
    /// the same moment, and a full disk must not stop them all.
    in_memory: BTreeMap<u64, Bytes>,
}

/// A name that no file has had, since one that is discarded may be there for a while.
pub(super) fn reserve(volume: &Arc<dyn Volume>) -> Arc<Held> {
    Held::new(volume, snapshot_name(crate::random()), false)
}

/// How long the file is that holds `size` bytes.
pub(super) fn file_size(size: u64) -> u64 {
    size.saturating_add(size.div_ceil(BLOCK_BYTES as u64) * CHECKSUM_BYTES as u64)
}

fn offset(block: u64) -> u64 {
    block * (BLOCK_BYTES + CHECKSUM_BYTES) as u64
}

fn checksum(block: u64, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = Hasher::new_with_initial(block as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

impl BlockFile {
    /// The first write creates the file, and otherwise the first read opens it.
    pub(super) fn new(held: Option<Arc<Held>>) -> Self {
        Self { held, file: None, in_memory: BTreeMap::new() }
    }

    /// Writes all of `bytes` to a new file, and syncs it.
    pub(super) fn store(volume: &Arc<dyn Volume>, bytes: &Bytes) -> io::Result<Arc<Held>> {
        let held = reserve(volume);
        let mut file = Self::new(Some(held.clone()));
        for (block, chunk) in (0..).zip(bytes.chunks(BLOCK_BYTES)) {
            file.write(block, bytes.slice_ref(chunk))?;
        }
        Ok(held)
    }

    /// Reads all of a file that holds `size` bytes.
    pub(super) fn load(held: Arc<Held>, size: u64) -> Result<Bytes, StoreFault> {
        let (mut file, mut bytes) = (Self::new(Some(held)), Vec::new());
        for block in 0..size.div_ceil(BLOCK_BYTES as u64) {
            bytes.extend_from_slice(&file.read(block, size)?);
        }
        Ok(bytes.into())
    }

    /// A block of a file with a name is durable when this returns.
    pub(super) fn write(&mut self, block: u64, bytes: Bytes) -> io::Result<()> {
        if self.in_memory.is_empty() {
            match self.write_to_file(block, &bytes) {
                Err(cause) if self.held.is_none() => {
                    tracing::warn!(
                        "a snapshot stays in memory, as no temporary file takes it: {cause}"
                    );
                }
                written => return written,
            }
        }
        self.in_memory.insert(block, bytes);
        Ok(())
    }

    fn write_to_file(&mut self, block: u64, bytes: &[u8]) -> io::Result<()> {
        let file = match (&mut self.file, &self.held) {
            (Some(file), _) => file,
            (file, Some(held)) => file.insert(held.volume.create(&held.name)?),
            (file, None) => file.insert(Box::new(tempfile::tempfile()?)),
        };
        file.write_at(offset(block), bytes)?;
        file.write_at(offset(block) + bytes.len() as u64, &checksum(block, bytes))?;
        if self.held.is_some() {
            // A sync of the log can have to wait for all that other files have left unsynced.
            file.sync()?;
            file.release_below(offset(block + 1));
        }
        Ok(())
    }

    /// One block of a file that holds `size` bytes.
    pub(super) fn read(&mut self, block: u64, size: u64) -> Result<Bytes, StoreFault> {
        if let Some(bytes) = self.in_memory.get(&block) {
            return Ok(bytes.clone());
        }
        let name = self.held.as_ref().map_or("of a snapshot", |held| &held.name);
        let file = match (&mut self.file, &self.held) {
            (Some(file), _) => file,
            (file, Some(held)) => file.insert(held.volume.require(name, Access::Read)?),
            (None, None) => return Err(StoreFault::missing(name)),
        };
        let length =
            size.saturating_sub(block * BLOCK_BYTES as u64).min(BLOCK_BYTES as u64) as usize;
        let mut bytes = vec![0; length + CHECKSUM_BYTES];
        file.read_at(offset(block), &mut bytes).map_err(|it| StoreFault::of_file(name, it))?;
        if bytes[length..] != checksum(block, &bytes[..length]) {
            return Err(StoreFault::Damaged(format!(
                "block {block} of the file {name} is not valid"
            )));
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

//! Keeps large snapshots in files, so that neither they nor their I/O weigh on a member's task.
//!
//! The layer appends and reads without waiting, and a thread does the work behind it. An application
//! and the storage thread may wait.

#[cfg(test)]
mod tests;

use std::{
    any::Any,
    collections::{BTreeSet, VecDeque},
    error::Error,
    io, mem,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Waker},
};

use bytes::Bytes;
use ordercast_protocol::spool::{Backing, Blob, Spool};

use super::{
    StoreError, StoreFault,
    background::Background,
    blocks::{self, BLOCK_BYTES, BlockFile},
    volume::{Folder, Held, Volume},
};

/// A smaller state stays in memory.
const THRESHOLD: usize = 4 << 20;
/// For each file, in blocks: those that wait to be written, those being fetched, and those fetched.
const UNWRITTEN: usize = 16;
const WANTED: usize = 8;
const CACHED: usize = 2 * WANTED;
const READ_AHEAD: u64 = 2;

const BLOCK: u64 = BLOCK_BYTES as u64;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where one member's large snapshots are.
#[derive(Debug)]
pub(crate) struct Spooler {
    path: PathBuf,
    /// Without one, the files are temporary.
    volume: Option<Arc<dyn Volume>>,
    pump: Background,
    failure: Mutex<Option<StoreFault>>,
    has_news: AtomicBool,
    driver: OnceLock<Waker>,
}

impl Spooler {
    /// For a member with this data directory, or with none.
    pub(crate) fn new(directory: Option<&Path>) -> Arc<Self> {
        Self::on(
            directory.map_or_else(std::env::temp_dir, Path::to_owned),
            directory.map(Folder::at),
        )
    }

    pub(super) fn on(path: PathBuf, volume: Option<Arc<dyn Volume>>) -> Arc<Self> {
        let (failure, has_news, driver) = Default::default();
        let pump = Background::new("ordercast-spool");
        Arc::new(Self { path, volume, pump, failure, has_news, driver })
    }

    /// What a layer is given.
    pub(crate) fn spool(self: &Arc<Self>) -> Spool {
        let spooler = self.clone();
        Spool::new(THRESHOLD, move || Arc::new(spooler.create()))
    }

    pub(crate) fn writer(self: &Arc<Self>) -> Writer {
        Writer { spooler: self.clone(), start: Vec::new(), spooled: None }
    }

    fn create(self: &Arc<Self>) -> Spooled {
        Spooled::new(self, self.volume.as_ref().map(blocks::reserve), Buffers::default())
    }

    /// A file that is whole already.
    pub(super) fn open(self: &Arc<Self>, held: Arc<Held>, size: u64) -> Blob {
        let buffers = Buffers { size, ..Buffers::default() };
        Blob::Spooled(Arc::new(Spooled::new(self, Some(held), buffers)))
    }

    /// Whether something that the layer wanted has been fetched. Later news wakes `cx`, which must
    /// always be of the same task.
    pub(crate) fn take_news(&self, cx: &Context<'_>) -> Result<bool, StoreError> {
        self.driver.get_or_init(|| cx.waker().clone());
        let has_news =
            self.has_news.load(Ordering::Relaxed) && self.has_news.swap(false, Ordering::AcqRel);
        match has_news.then(|| self.take_failure()).flatten() {
            Some(fault) => Err(StoreError::new(&self.path, fault)),
            None => Ok(has_news),
        }
    }

    pub(super) fn take_failure(&self) -> Option<StoreFault> {
        lock(&self.failure).take()
    }

    fn ring(&self) {
        self.has_news.store(true, Ordering::Release);
        self.driver.get().into_iter().for_each(Waker::wake_by_ref);
    }

    /// Stops the member, and gives the cause in words.
    fn fail(&self, fault: StoreFault) -> String {
        let cause = fault.to_string();
        lock(&self.failure).get_or_insert(fault);
        self.ring();
        cause
    }
}

/// One snapshot.
#[derive(Debug)]
pub(crate) struct Spooled {
    /// `None` only while it is dropped.
    shared: Option<Arc<Shared>>,
    /// How far [`Backing::fetch`] has got.
    fetched: AtomicU64,
}

#[derive(Debug)]
struct Shared {
    spooler: Arc<Spooler>,
    /// The file comes first, so that it is closed before it is deleted.
    file: Mutex<BlockFile>,
    held: Option<Arc<Held>>,
    buffers: Mutex<Buffers>,
    has_written: Condvar,
}

#[derive(Debug, Default)]
struct Buffers {
    size: u64,
    /// The last block, until it is full.
    tail: Vec<u8>,
    unwritten: usize,
    failure: Option<String>,
    wanted: BTreeSet<u64>,
    cached: VecDeque<(u64, Bytes)>,
}

impl Spooled {
    fn new(spooler: &Arc<Spooler>, held: Option<Arc<Held>>, buffers: Buffers) -> Self {
        let (spooler, file) = (spooler.clone(), Mutex::new(BlockFile::new(held.clone())));
        let shared =
            Shared { spooler, file, held, buffers: buffers.into(), has_written: Condvar::new() };
        Self { shared: Some(Arc::new(shared)), fetched: AtomicU64::new(0) }
    }

    pub(crate) fn of(blob: &Blob) -> Option<&Self> {
        let Blob::Spooled(backing) = blob else { return None };
        (&**backing as &dyn Any).downcast_ref()
    }

    /// How much of it an application has read.
    pub(crate) fn fetched(&self) -> u64 {
        self.fetched.load(Ordering::Relaxed)
    }

    /// Blocks until a finished file is synced, and gives it, unless it is temporary.
    pub(super) fn durable(&self) -> io::Result<Option<Arc<Held>>> {
        self.shared().wait_until_below(1).map(|()| self.shared().held.clone())
    }

    fn shared(&self) -> &Arc<Shared> {
        self.shared.as_ref().expect("it has not been dropped")
    }

    /// Has the thread write a block, which `unwritten` counts already.
    fn write_behind(&self, block: u64, bytes: Vec<u8>) {
        let shared = self.shared().clone();
        self.shared().spooler.pump.run(move || {
            let written = lock(&shared.file).write(block, bytes.into());
            let failure = written.err().map(|cause| shared.spooler.fail(cause.into()));
            let mut buffers = lock(&shared.buffers);
            buffers.unwritten -= 1;
            buffers.failure = buffers.failure.take().or(failure);
            shared.has_written.notify_all();
        });
    }

    fn read_ahead(&self, block: u64, size: u64) {
        let shared = self.shared().clone();
        self.shared().spooler.pump.run(move || {
            let read = lock(&shared.file).read(block, size);
            let Ok(bytes) = read.map_err(|fault| shared.spooler.fail(fault)) else { return };
            let mut buffers = lock(&shared.buffers);
            buffers.wanted.remove(&block);
            buffers.cached.truncate(CACHED - 1);
            buffers.cached.push_front((block, bytes));
            drop(buffers);
            shared.spooler.ring();
        });
    }
}

impl Shared {
    fn wait_until_below(&self, unwritten: usize) -> io::Result<()> {
        let waited =
            self.has_written.wait_while(lock(&self.buffers), |it| it.unwritten >= unwritten);
        let failure = waited.unwrap_or_else(PoisonError::into_inner).failure.clone();
        failure.map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

impl Buffers {
    fn block(&self, number: u64) -> Option<&Bytes> {
        self.cached.iter().find(|(block, _)| *block == number).map(|(_, bytes)| bytes)
    }

    fn slice(&self, Range { start, end }: Range<u64>) -> Option<Bytes> {
        let piece = |block: u64| {
            let within = |at: u64| at.saturating_sub(block * BLOCK).min(BLOCK) as usize;
            Some(self.block(block)?.slice(within(start)..within(end)))
        };
        let pieces: Option<Vec<_>> = (start / BLOCK..end.div_ceil(BLOCK)).map(piece).collect();
        Some(match &pieces?[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        })
    }
}

impl Backing for Spooled {
    fn size(&self) -> u64 {
        lock(&self.shared().buffers).size
    }

    fn append(&self, mut bytes: &[u8]) -> bool {
        let (mut buffers, mut full) = (lock(&self.shared().buffers), Vec::new());
        if buffers.unwritten >= UNWRITTEN {
            return false;
        }
        while !bytes.is_empty() {
            let (block, room) = (buffers.size / BLOCK, BLOCK_BYTES - buffers.tail.len());
            let piece;
            (piece, bytes) = bytes.split_at(room.min(bytes.len()));
            buffers.tail.reserve_exact(room);
            buffers.tail.extend_from_slice(piece);
            buffers.size += piece.len() as u64;
            full.extend((piece.len() == room).then(|| (block, mem::take(&mut buffers.tail))));
        }
        buffers.unwritten += full.len();
        drop(buffers);
        for (block, bytes) in full {
            self.write_behind(block, bytes);
        }
        true
    }

    fn finish(&self) {
        let mut buffers = lock(&self.shared().buffers);
        let (block, tail) = (buffers.size / BLOCK, mem::take(&mut buffers.tail));
        if !tail.is_empty() {
            buffers.unwritten += 1;
            drop(buffers);
            self.write_behind(block, tail);
        }
    }

    fn read(&self, range: Range<u64>) -> Option<Bytes> {
        let mut buffers = lock(&self.shared().buffers);
        let (size, bytes) = (buffers.size, buffers.slice(range.clone()));
        if bytes.is_some() && range.end == size {
            buffers.cached.clear();
            return bytes;
        }
        let end = (range.end.div_ceil(BLOCK) + READ_AHEAD).min(size.div_ceil(BLOCK));
        let mut missing = Vec::from_iter(range.start / BLOCK..end);
        missing.retain(|block| {
            buffers.block(*block).is_none()
                && buffers.wanted.len() < WANTED
                && buffers.wanted.insert(*block)
        });
        drop(buffers);
        missing.into_iter().for_each(|block| self.read_ahead(block, size));
        bytes
    }

    fn fetch(&self, offset: u64) -> Result<Bytes, Box<dyn Error + Send + Sync>> {
        let (shared, size) = (self.shared(), self.size());
        shared.wait_until_below(1)?;
        let block = lock(&shared.file).read(offset / BLOCK, size);
        let bytes =
            block.map_err(|fault| shared.spooler.fail(fault))?.slice((offset % BLOCK) as usize..);
        self.fetched.store(offset + bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes)
    }
}

impl Drop for Spooled {
    /// Closing a large temporary file frees it, which takes a while.
    fn drop(&mut self) {
        if let Some(shared) = self.shared.take() {
            shared.spooler.clone().pump.run(move || drop(shared));
        }
    }
}

/// Takes a snapshot from a thread that may wait for the disk.
#[derive(Debug)]
pub(crate) struct Writer {
    spooler: Arc<Spooler>,
    start: Vec<u8>,
    spooled: Option<Spooled>,
}

impl Writer {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(BLOCK_BYTES) {
            match &self.spooled {
                Some(spooled) => append(spooled, piece)?,
                None => self.start.extend_from_slice(piece),
            }
            if self.start.len() > THRESHOLD {
                append(self.spooled.insert(self.spooler.create()), &mem::take(&mut self.start))?;
            }
        }
        Ok(())
    }

    /// A file in a data directory is synced by the time that this returns.
    pub(crate) fn finish(self) -> io::Result<Blob> {
        let Some(spooled) = self.spooled else { return Ok(Blob::Memory(self.start.into())) };
        spooled.finish();
        spooled.durable()?;
        Ok(Blob::Spooled(Arc::new(spooled)))
    }
}

fn append(spooled: &Spooled, bytes: &[u8]) -> io::Result<()> {
    spooled.shared().wait_until_below(UNWRITTEN)?;
    assert!(spooled.append(bytes), "nobody else appends");
    Ok(())
}

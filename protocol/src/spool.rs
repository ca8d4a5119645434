//! States that are too large for memory.
//!
//! A layer that is given a [`Spool`] keeps such a state there, and moves it a piece at a time. None
//! of its calls waits, so it stays free of I/O. What travels between members is the same with
//! a spool and without.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::{
    any::Any,
    error::Error,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    panic::RefUnwindSafe,
};

use bytes::Bytes;

use crate::Event;

/// One state in a [`Spool`]. It is appended to, finished, and then only read.
pub trait Backing: Any + fmt::Debug + Send + Sync + RefUnwindSafe {
    /// How many bytes it has taken.
    fn size(&self) -> u64;

    /// Takes `bytes`, unless too many are yet to be written. The first call always does.
    fn append(&self, bytes: &[u8]) -> bool;

    /// Nothing more follows.
    fn finish(&self);

    /// Those bytes, if they are at hand. Otherwise the driver calls
    /// [`handle_timeout`](crate::Protocol::handle_timeout) once they are.
    fn read(&self, range: Range<u64>) -> Option<Bytes>;

    /// At least one byte, from an `offset` that is within it. This may wait, so no layer calls it.
    ///
    /// # Errors
    /// The bytes are damaged, or cannot be read.
    fn fetch(&self, offset: u64) -> Result<Bytes, Box<dyn Error + Send + Sync>>;
}

/// Where a layer keeps the large states that it receives.
#[derive(Clone)]
pub struct Spool {
    threshold: usize,
    create: Arc<dyn Fn() -> Arc<dyn Backing> + Send + Sync + RefUnwindSafe>,
}

impl Spool {
    /// A state of over `threshold` bytes goes into what `create` gives.
    pub fn new(
        threshold: usize,
        create: impl Fn() -> Arc<dyn Backing> + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self { threshold, create: Arc::new(create) }
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spool").field("threshold", &self.threshold).finish_non_exhaustive()
    }
}

impl PartialEq for Spool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.create, &other.create)
    }
}

impl Eq for Spool {}

/// An application's state. Clones share it, and a spooled one equals only its clones.
#[derive(Debug, Clone)]
pub enum Blob {
    /// All of it is in memory.
    Memory(Bytes),
    /// It is in a spool, and finished.
    Spooled(Arc<dyn Backing>),
}

impl Blob {
    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Spooled(backing) => backing.size(),
        }
    }

    /// As [`Backing::read`].
    ///
    /// # Panics
    /// If `range` is not within it.
    pub fn read(&self, range: Range<u64>) -> Option<Bytes> {
        match self {
            Self::Memory(bytes) => Some(bytes.slice(range.start as usize..range.end as usize)),
            Self::Spooled(_) if range.is_empty() => Some(Bytes::new()),
            Self::Spooled(backing) => backing.read(range),
        }
    }

    /// The same, where `range` is within `head` and this, one after the other.
    pub fn read_behind(&self, head: &[u8], Range { start, end }: Range<u64>) -> Option<Bytes> {
        let split = head.len() as u64;
        let head = &head[start.min(split) as usize..end.min(split) as usize];
        let own = self.read(start.saturating_sub(split)..end.saturating_sub(split))?;
        Some(if head.is_empty() { own } else { [head, &own].concat().into() })
    }

    /// All of it, a piece at a time. That may wait, as [`Backing::fetch`] does.
    pub fn pieces(&self) -> Pieces {
        Pieces { blob: self.clone(), offset: 0 }
    }

    /// The event that gives an application this state.
    pub fn into_event<T, S>(self, position: Option<u64>) -> Event<T, S> {
        match self {
            Self::Memory(state) => Event::Snapshot { position, state },
            state => Event::SpooledSnapshot { position, state },
        }
    }
}

/// The pieces of a [`Blob`], none of which is empty. They end at the first error.
#[derive(Debug)]
pub struct Pieces {
    blob: Blob,
    offset: u64,
}

impl Iterator for Pieces {
    type Item = Result<Bytes, Box<dyn Error + Send + Sync>>;

    fn next(&mut self) -> Option<Self::Item> {
        let piece = (self.offset < self.blob.size()).then(|| match &self.blob {
            Blob::Memory(bytes) => Ok(bytes.clone()),
            Blob::Spooled(backing) => backing.fetch(self.offset),
        })?;
        self.offset = piece.as_ref().map_or(u64::MAX, |piece| self.offset + piece.len() as u64);
        Some(piece)
    }
}

impl Default for Blob {
    fn default() -> Self {
        Self::Memory(Bytes::new())
    }
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self::Memory(bytes)
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Memory(ours), Self::Memory(theirs)) => ours == theirs,
            (Self::Spooled(ours), Self::Spooled(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }
}

impl Eq for Blob {}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.size().hash(state);
    }
}

/// A state that arrives in pieces. It moves to the spool, if there is one, once it is large.
#[derive(Debug, Clone, Default)]
pub struct Incoming {
    held: Vec<u8>,
    spooled: Option<Arc<dyn Backing>>,
}

impl Incoming {
    /// How many bytes have been taken.
    pub fn size(&self) -> u64 {
        self.spooled.as_ref().map_or(self.held.len() as u64, |backing| backing.size())
    }

    /// Takes the next piece, unless the spool has no room for it yet. The first always fits.
    #[must_use]
    pub fn append(&mut self, piece: &[u8], spool: Option<&Spool>) -> bool {
        if let Some(backing) = &self.spooled {
            return backing.append(piece);
        }
        self.held.extend_from_slice(piece);
        if let Some(spool) = spool.filter(|spool| self.held.len() > spool.threshold) {
            let is_taken = self.spooled.insert((spool.create)()).append(&self.held);
            assert!(is_taken, "an empty backing has room");
            self.held = Vec::new();
        }
        true
    }

    /// The whole state.
    pub fn finish(self) -> Blob {
        let Some(backing) = self.spooled else { return Blob::Memory(self.held.into()) };
        backing.finish();
        Blob::Spooled(backing)
    }
}

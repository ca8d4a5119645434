//! The requests that storage serves.

use bytes::Bytes;
use ordercast_protocol::Level;

use super::record::split_level;

/// What [`Consensus`](crate::Consensus) asks of storage. It is exhaustive, since storage can skip
/// no request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Answered with [`Response::Written`].
    Write(Write),
    /// Answered with [`Response::Entries`]: the stored entries among `indices`, in order, ending
    /// with the one that brings their size to `bytes`.
    Read {
        /// Which entries.
        indices: std::ops::RangeInclusive<u64>,
        /// How much is enough.
        bytes: usize,
    },
}

/// A change to apply whole or not at all, in the order of the fields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    /// Replaces the state record.
    pub state: Bytes,
    /// Replaces the snapshot, and deletes the entries up to and including this index.
    pub snapshot: Option<(u64, Bytes)>,
    /// Deletes the entries after this index.
    pub keep: u64,
    /// Adds these entries, from index `keep + 1` on.
    pub entries: Vec<Bytes>,
}

impl Write {
    /// The level that a member must allow to read the storage once this is written. Storage that
    /// has a format of its own raises that first. Version 0.1.0 can read only [`Level::FIRST`].
    pub fn level(&self) -> Level {
        split_level(&self.state).map_or(Level::FIRST, |(level, _)| level)
    }
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// The write, and all before it, are durable.
    Written,
    /// The entries that were read, exactly as they were written.
    Entries(Vec<Bytes>),
}

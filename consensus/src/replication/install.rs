//! A snapshot on its way from the leader to a follower, in chunks: Raft's InstallSnapshot.

use std::ops::Range;

use bytes::Bytes;
use ordercast_protocol::InvalidMessage;

use crate::{
    applied::{AppliedState, Snapshot},
    config::Config,
    log::LogId,
    wire::Chunk,
};

/// The leader's side.
#[derive(Debug, Clone)]
pub(super) struct Upload {
    snapshot: Snapshot,
    /// The bytes that have been sent and not acknowledged.
    in_flight: Range<u64>,
}

impl Upload {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, in_flight: 0..0 }
    }

    pub(super) fn at(&self) -> LogId {
        self.snapshot.at
    }

    /// The next chunk, which is empty if the window is full or all has been sent.
    pub(super) fn next_chunk(&mut self, round: u64, config: &Config) -> Chunk {
        let (offset, total) = (self.in_flight.end, self.snapshot.bytes.len() as u64);
        if offset - self.in_flight.start < config.window() {
            self.in_flight.end = total.min(offset + config.piece_bytes as u64);
        }
        let bytes = self.snapshot.bytes.slice(offset as usize..self.in_flight.end as usize);
        Chunk { round, at: self.snapshot.at, total, offset, bytes }
    }

    /// Goes back to `received` after a gap. Returns whether the follower has gained ground.
    pub(super) fn handle_ack(&mut self, received: u64, gap: bool) -> bool {
        let received = received.min(self.snapshot.bytes.len() as u64);
        let has_gained = received > self.in_flight.start;
        if gap {
            self.in_flight = received..received;
        } else if has_gained {
            self.in_flight = received..self.in_flight.end.max(received);
        }
        has_gained
    }
}

/// The follower's side: the first part of the snapshot at some log id.
#[derive(Debug, Clone, Default)]
pub(super) struct Download {
    at: LogId,
    bytes: Vec<u8>,
}

/// What a chunk brought.
pub(super) enum Received {
    /// So many bytes are here. `gap` says that the chunk came after a lost one.
    Part {
        received: u64,
        gap: bool,
    },
    Whole(Snapshot, Box<AppliedState>),
}

impl Download {
    pub(super) fn add(&mut self, chunk: &Chunk) -> Result<Received, InvalidMessage> {
        let Chunk { at, total, offset, .. } = *chunk;
        if self.at != at {
            *self = Self { at, bytes: Vec::new() };
        }
        let gap = offset > self.bytes.len() as u64;
        if offset == self.bytes.len() as u64 {
            self.bytes.extend_from_slice(&chunk.bytes);
        }
        let received = self.bytes.len() as u64;
        if received < total {
            return Ok(Received::Part { received, gap });
        }
        let bytes = Bytes::from(std::mem::take(&mut self.bytes));
        let (applied, state) = Snapshot::open(&bytes)
            .filter(|(applied, _)| applied.at() == at)
            .ok_or(InvalidMessage::new("a snapshot does not decode"))?;
        Ok(Received::Whole(Snapshot { at, is_empty: state.is_empty(), bytes }, Box::new(applied)))
    }
}

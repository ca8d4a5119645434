//! A snapshot on its way from the leader to a follower, in chunks: Raft's InstallSnapshot.

use std::ops::Range;

use ordercast_protocol::{
    InvalidMessage, Transfer,
    spool::{Incoming, Spool},
};

use crate::{
    applied::{AppliedState, Snapshot},
    context::Context,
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

    /// The next chunk, which is empty if the window is full, the spool is behind or all is sent.
    pub(super) fn next_chunk(&mut self, round: u64, cx: &Context) -> Chunk {
        let (offset, total) = (self.in_flight.end, self.snapshot.size());
        let has_room = offset - self.in_flight.start < cx.window();
        let next = offset..total.min(offset + cx.config.piece_bytes as u64);
        let bytes = has_room.then(|| self.snapshot.read(next)).flatten().unwrap_or_default();
        self.in_flight.end += bytes.len() as u64;
        Chunk { round, at: self.snapshot.at, total, offset, bytes }
    }

    /// Goes back to `received` after a gap. Returns whether the follower has gained ground.
    pub(super) fn handle_ack(&mut self, received: u64, gap: bool) -> bool {
        let received = received.min(self.snapshot.size());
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
    total: u64,
    received: u64,
    /// All that has come, until the head is whole. `tried` of it was too little.
    start: Vec<u8>,
    tried: usize,
    applied: Option<Box<AppliedState>>,
    state: Incoming,
    /// The spool has turned a chunk away since the last heartbeat.
    is_full: bool,
}

/// What a chunk brought.
pub(super) enum Received {
    /// So many bytes are here. `gap` says that the chunk came after a lost one.
    Part {
        received: u64,
        gap: bool,
    },
    /// The spool is behind. Silence stops the leader until its next heartbeat, which shows the gap.
    NoRoom,
    Whole(Snapshot, Box<AppliedState>),
}

impl Download {
    pub(super) fn progress(&self) -> Option<Transfer> {
        (self.received > 0).then(|| Transfer::new(self.received, Some(self.total)))
    }

    pub(super) fn add(
        &mut self,
        chunk: &Chunk,
        spool: Option<&Spool>,
    ) -> Result<Received, InvalidMessage> {
        let Chunk { at, total, offset, .. } = *chunk;
        if self.at != at {
            *self = Self { at, ..Self::default() };
        }
        self.total = total;
        let (gap, is_heartbeat) = (offset > self.received, chunk.bytes.is_empty());
        if offset == self.received && !is_heartbeat {
            self.is_full = !self.take(&chunk.bytes, spool);
        }
        self.is_full &= !is_heartbeat;
        if self.is_full {
            return Ok(Received::NoRoom);
        } else if self.received < total {
            return Ok(Received::Part { received: self.received, gap });
        }
        let Self { applied, state, .. } = std::mem::take(self);
        let applied = applied.filter(|applied| applied.at() == at);
        let applied = applied.ok_or(InvalidMessage::new("a snapshot does not decode"))?;
        Ok(Received::Whole(Snapshot::new(&applied, state.finish()), applied))
    }

    fn take(&mut self, bytes: &[u8], spool: Option<&Spool>) -> bool {
        let received = self.received + bytes.len() as u64;
        let is_taken = if self.applied.is_some() {
            self.state.append(bytes, spool)
        } else {
            self.start.extend_from_slice(bytes);
            // A head can hold megabytes of fragments, so each try waits for twice as much.
            let is_worth_trying = self.start.len() >= 2 * self.tried || received >= self.total;
            !is_worth_trying || self.split_head(spool)
        };
        self.received = if is_taken { received } else { self.received };
        is_taken
    }

    fn split_head(&mut self, spool: Option<&Spool>) -> bool {
        self.tried = self.start.len();
        let Some((applied, length)) = AppliedState::decode(&self.start) else { return true };
        self.applied = Some(Box::new(applied));
        self.state.append(&std::mem::take(&mut self.start)[length..], spool)
    }
}

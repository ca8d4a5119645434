//! Keeps storage in step with memory, and says what is durable.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{GroupId, Time, founding::Origin};

use super::{
    record::State,
    request::{Request, Response, Write},
};
use crate::{
    applied::Snapshot,
    log::{Entry, Key, Log},
};

/// Writes are numbered from 1. All changes since the last one go into the next.
#[derive(Debug, Clone)]
pub(crate) struct PendingWrites {
    /// The last state handed to storage.
    state: State,
    dirty: bool,
    /// The write that carries the latest snapshot.
    snapshot_write: u64,
    /// The one that first carried the hard state that is in `state`.
    hard_write: u64,
    /// When storage last answered, or was given work after a rest.
    progressed: Time,
    /// The log has been handed to storage up to here, and is durable up to there.
    written: u64,
    durable: u64,
    writes: u64,
    writes_done: u64,
    reads: VecDeque<(Reader, Request)>,
    unanswered: VecDeque<Asked>,
}

/// What must be durable, besides the log, before a member acts on it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HardState {
    pub(crate) group: Option<GroupId>,
    pub(crate) term: u64,
    pub(crate) vote: Option<Key>,
}

/// Who needs entries that are only on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    Application,
    Follower(Key),
}

#[derive(Debug, Clone)]
enum Asked {
    Write { last: u64 },
    Read(Reader),
}

impl PendingWrites {
    /// The first write is due at once, to count this start.
    pub(crate) fn new(state: State, last: u64) -> Self {
        Self {
            state,
            dirty: true,
            snapshot_write: 0,
            hard_write: 0,
            progressed: Time::ZERO,
            written: last,
            durable: last,
            writes: 0,
            writes_done: 0,
            reads: VecDeque::new(),
            unanswered: VecDeque::new(),
        }
    }

    /// The write that covers the present state, whether or not it has been handed to storage.
    pub(crate) fn needed(&self, hard: HardState, log: &Log) -> u64 {
        self.writes + u64::from(self.is_dirty(hard, log))
    }

    pub(crate) fn is_done(&self, write: u64) -> bool {
        self.writes_done >= write
    }

    pub(crate) fn is_start_durable(&self) -> bool {
        self.is_done(1)
    }

    pub(crate) fn is_snapshot_durable(&self) -> bool {
        self.is_done(self.snapshot_write)
    }

    pub(crate) fn is_hard_state_durable(&self, hard: HardState) -> bool {
        self.has_written(hard) && self.is_done(self.hard_write)
    }

    /// For how long storage has owed an answer to a write.
    pub(crate) fn delay(&self, now: Time) -> Duration {
        if self.is_done(self.writes) { Duration::ZERO } else { now.since(self.progressed) }
    }

    /// The index of the last durable entry.
    pub(crate) fn durable(&self) -> u64 {
        self.durable
    }

    pub(crate) fn truncate(&mut self, index: u64) {
        self.dirty = true;
        self.written = self.written.min(index);
        self.durable = self.durable.min(index);
        for asked in &mut self.unanswered {
            if let Asked::Write { last } = asked {
                *last = index.min(*last);
            }
        }
    }

    pub(crate) fn save_origin(&mut self, origin: &Origin) {
        self.dirty |= self.state.notes.origin != *origin;
        self.state.notes.origin.clone_from(origin);
    }

    pub(crate) fn mark_as_old_copy(&mut self) {
        self.dirty |= !std::mem::replace(&mut self.state.notes.is_old_copy, true);
    }

    pub(crate) fn save_snapshot(&mut self) {
        (self.dirty, self.snapshot_write) = (true, self.writes + 1);
    }

    pub(crate) fn save_commit(&mut self, commit: u64) {
        self.dirty |= self.state.commit < commit;
    }

    /// Asks for the entries after `index`, which are not in memory, unless `reader` has asked.
    pub(crate) fn read(&mut self, reader: Reader, index: u64, log: &Log, bytes: usize) {
        let is_same = |asked: &Asked| matches!(asked, Asked::Read(other) if *other == reader);
        if !self.unanswered.iter().any(is_same) && self.reads.iter().all(|read| read.0 != reader) {
            let indices = index + 1..=log.uncached().index;
            self.reads.push_back((reader, Request::Read { indices, bytes }));
        }
    }

    /// The next read, or else a write of all that has changed. `log` starts from `base`.
    pub(crate) fn next_request(
        &mut self,
        now: Time,
        hard: HardState,
        log: &Log,
        base: Option<&Snapshot>,
    ) -> Option<Request> {
        if self.is_done(self.writes) {
            self.progressed = now;
        }
        if let Some((reader, request)) = self.reads.pop_front() {
            self.unanswered.push_back(Asked::Read(reader));
            return Some(request);
        }
        self.is_dirty(hard, log).then(|| Request::Write(self.next_write(hard, log, base)))
    }

    /// Takes the answer to the oldest request. That to a read is returned, with its reader, and
    /// that to a write frees entries from memory.
    pub(crate) fn handle_response(
        &mut self,
        now: Time,
        response: Response,
        log: &mut Log,
        cached_bytes: u64,
    ) -> Option<(Reader, VecDeque<Entry>)> {
        self.progressed = now;
        match (self.unanswered.pop_front(), response) {
            (Some(Asked::Write { last }), Response::Written) => {
                self.writes_done += 1;
                self.durable = self.durable.max(last);
                log.evict(self.durable, cached_bytes);
                None
            }
            (Some(Asked::Read(reader)), Response::Entries(entries)) => {
                let decode = |bytes: &Bytes| {
                    postcard::from_bytes(bytes).expect("storage returns what was written")
                };
                Some((reader, entries.iter().map(decode).collect()))
            }
            _ => panic!("storage must answer each request once, in order"),
        }
    }

    fn has_written(&self, hard: HardState) -> bool {
        let State { group, term, vote, .. } = self.state;
        (group, term, vote) == (hard.group, hard.term, hard.vote)
    }

    fn is_dirty(&self, hard: HardState, log: &Log) -> bool {
        self.dirty || self.written < log.last().index || !self.has_written(hard)
    }

    fn next_write(&mut self, hard: HardState, log: &Log, base: Option<&Snapshot>) -> Write {
        if !self.has_written(hard) {
            self.hard_write = self.writes + 1;
        }
        let State { group, term, vote, commit, .. } = &mut self.state;
        (*group, *term, *vote, *commit) = (hard.group, hard.term, hard.vote, log.commit().index);
        let snapshot = base.filter(|_| self.snapshot_write > self.writes);
        let snapshot = snapshot.map(|snapshot| (snapshot.at.index, snapshot.unspooled()));
        let keep = self.written.max(log.base().index);
        let entries = log.after(keep).map(Entry::encode).collect();
        self.dirty = false;
        self.written = log.last().index;
        self.writes += 1;
        self.unanswered.push_back(Asked::Write { last: self.written });
        Write { state: self.state.encode(log.level()), snapshot, keep, entries }
    }
}

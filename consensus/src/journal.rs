//! Keeps storage in step with memory, and says what is durable.

use std::collections::VecDeque;

use ordercast_protocol::{Durable, Time};

use crate::{
    Consensus,
    log::Entry,
    roster::Key,
    storage::{Notes, Request, Response, State, Write},
};

/// Writes are numbered from 1. All changes since the last one go into the next.
#[derive(Debug, Clone)]
pub(crate) struct Journal {
    /// The last state handed to storage.
    state: State,
    dirty: bool,
    /// The write that carries the latest snapshot.
    snapshot_write: u64,
    /// The log has been handed to storage up to here, and is durable up to there.
    written: u64,
    durable: u64,
    writes: u64,
    writes_done: u64,
    reads: VecDeque<(Reader, Request)>,
    unanswered: VecDeque<Asked>,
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

impl Journal {
    /// The first write is due at once, to count this start.
    pub(crate) fn new(state: State, last: u64) -> Self {
        Self {
            state,
            dirty: true,
            snapshot_write: 0,
            written: last,
            durable: last,
            writes: 0,
            writes_done: 0,
            reads: VecDeque::new(),
            unanswered: VecDeque::new(),
        }
    }

    pub(crate) fn writes_done(&self) -> u64 {
        self.writes_done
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

    pub(crate) fn save_notes(&mut self, notes: Notes) {
        self.dirty |= self.state.notes != notes;
        self.state.notes = notes;
    }

    pub(crate) fn save_snapshot(&mut self) {
        (self.dirty, self.snapshot_write) = (true, self.writes + 1);
    }
}

impl Consensus {
    /// The write that must be done before anything may be said about the present state.
    pub(crate) fn write_needed(&self) -> u64 {
        self.journal
            .as_ref()
            .map_or(0, |journal| journal.writes + u64::from(self.is_dirty(journal)))
    }

    pub(crate) fn is_written(&self, write: u64) -> bool {
        self.journal.as_ref().is_none_or(|journal| journal.writes_done >= write)
    }

    pub(crate) fn is_base_written(&self) -> bool {
        self.journal.as_ref().is_none_or(|journal| journal.writes_done >= journal.snapshot_write)
    }

    /// How far the log may be applied. The engine counts its own entries before they are durable.
    pub(crate) fn deliverable(&self) -> u64 {
        let durable = self.journal.as_ref().map_or(u64::MAX, |journal| journal.durable);
        durable.min(self.log.commit().index)
    }

    pub(crate) fn save_notes(&mut self) {
        if let Some(journal) = &mut self.journal {
            journal
                .save_notes(Notes { origin: self.origin.clone(), is_old_copy: self.is_old_copy });
        }
    }

    /// Stores the commit index, which otherwise only rides along with other writes.
    pub(crate) fn save_commit(&mut self) {
        if let Some(journal) = &mut self.journal {
            journal.dirty |= journal.state.commit < self.log.commit().index;
        }
    }

    /// Asks for the entries after `index`, which are not in memory, unless `reader` has asked.
    pub(crate) fn read(&mut self, reader: Reader, index: u64) {
        let Some(journal) = &mut self.journal else { return };
        let is_same = |asked: &Asked| matches!(asked, Asked::Read(other) if *other == reader);
        if !journal.unanswered.iter().any(is_same) && journal.reads.iter().all(|r| r.0 != reader) {
            let indices = index + 1..=self.log.uncached().index;
            let bytes = self.config.piece_bytes * 8;
            journal.reads.push_back((reader, Request::Read { indices, bytes }));
        }
    }

    fn is_dirty(&self, journal: &Journal) -> bool {
        let State { group, term, vote, .. } = journal.state;
        journal.dirty
            || journal.written < self.log.last().index
            || (group, term, vote) != (self.group, self.engine.term(), self.engine.vote())
    }

    fn next_write(&mut self) -> Option<Write> {
        self.journal.as_ref().filter(|journal| self.is_dirty(journal))?;
        let journal = self.journal.as_mut()?;
        let State { group, term, vote, commit, .. } = &mut journal.state;
        (*group, *term, *vote) = (self.group, self.engine.term(), self.engine.vote());
        *commit = self.log.commit().index;
        let snapshot =
            self.snapshots.base.as_ref().filter(|_| journal.snapshot_write > journal.writes);
        let snapshot = snapshot.map(|snapshot| (snapshot.at.index, snapshot.bytes.clone()));
        let keep = journal.written.max(self.log.base().index);
        let entries = self.log.after(keep).map(Entry::encode).collect();
        journal.dirty = false;
        journal.written = self.log.last().index;
        journal.writes += 1;
        journal.unanswered.push_back(Asked::Write { last: journal.written });
        Some(Write { state: journal.state.encode(), snapshot, keep, entries })
    }
}

impl Durable for Consensus {
    type Request = Request;
    type Response = Response;

    fn poll_storage(&mut self) -> Option<Request> {
        self.journal.as_ref()?;
        self.advance();
        let journal = self.journal.as_mut()?;
        if let Some((reader, request)) = journal.reads.pop_front() {
            journal.unanswered.push_back(Asked::Read(reader));
            return Some(request);
        }
        self.next_write().map(Request::Write)
    }

    /// # Panics
    /// If `response` does not answer the oldest request, or holds bytes that were never written.
    fn handle_storage(&mut self, now: Time, response: Response) {
        self.touch(now);
        let journal = self.journal.as_mut().expect("a member in memory asks nothing of storage");
        match (journal.unanswered.pop_front(), response) {
            (Some(Asked::Write { last }), Response::Written) => {
                journal.writes_done += 1;
                journal.durable = journal.durable.max(last);
                self.log.evict(journal.durable, self.config.cache_bytes);
            }
            (Some(Asked::Read(reader)), Response::Entries(entries)) => {
                let decode = |bytes: &bytes::Bytes| {
                    postcard::from_bytes(bytes).expect("storage returns what was written")
                };
                let entries = entries.iter().map(decode).collect();
                match reader {
                    Reader::Application => self.application.fetched = entries,
                    Reader::Follower(key) => self.handle_fetched(key, entries),
                }
            }
            _ => panic!("storage must answer each request once, in order"),
        }
    }
}

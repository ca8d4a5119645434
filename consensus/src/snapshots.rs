//! Taking snapshots, and compacting the log behind them.
//!
//! A snapshot is taken well before it is needed. It becomes the base of the log only once enough
//! has been logged after it, so there is always a stretch of history to replay or catch up from.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::{Halt, SnapshotId};

use crate::{
    Consensus,
    engine::Engine,
    ledger::{Ledger, Snapshot},
    log::Log,
};

/// Compaction keeps three at most. Only a run of joiners asks for more.
const MOST_WAITING: usize = 4;

#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshots {
    /// What the log starts from. A member without one is *blank*.
    pub(crate) base: Option<Snapshot>,
    waiting: VecDeque<Snapshot>,
    /// The ledger that goes with the state that the application has been asked for.
    asked: Option<Ledger>,
    /// A joiner needs a snapshot at this index or later.
    pub(crate) needed: u64,
}

impl Snapshots {
    pub(crate) fn new(base: Option<Snapshot>) -> Self {
        Self { base, ..Self::default() }
    }

    pub(crate) fn newest(&self) -> Option<&Snapshot> {
        self.waiting.back().or(self.base.as_ref())
    }
}

impl Consensus {
    pub(crate) fn is_blank(&self) -> bool {
        self.snapshots.base.is_none()
    }

    /// Asks for the application's state, if it is time to.
    pub(crate) fn want_snapshot(&mut self) -> Option<SnapshotId> {
        let ledger = &self.application.ledger;
        let newest = self.snapshots.newest().filter(|_| self.snapshots.asked.is_none())?;
        // A large state is taken less often, so that its cost a message stays constant.
        let interval = (self.retain / 2).max(newest.bytes.len() as u64);
        let is_due = ledger.at.bytes_since(newest.at) > interval
            || (newest.at.index + 1..=ledger.at.index).contains(&self.snapshots.needed)
            || self.donors.is_asked
                && self.donors.own.is_none()
                && ledger.at.index > newest.at.index;
        // An application that resumes is ahead of the ledger until the replay reaches it. That is
        // nothing to one without a state, and a leader's own term shows that it never will.
        let is_replayed = Some(ledger.position) >= self.config.after
            || self.donors.own == Some(false)
            || self.leading.is_some() && ledger.at.term == self.engine.term();
        (is_due && is_replayed).then(|| {
            self.snapshots.asked = Some(ledger.clone());
            SnapshotId(ledger.at.index)
        })
    }

    pub(crate) fn take_snapshot(&mut self, id: SnapshotId, state: &Bytes) {
        let has_state = *self.donors.own.get_or_insert(true);
        let Snapshots { asked, waiting, .. } = &mut self.snapshots;
        let Some(ledger) = asked.take_if(|ledger| ledger.at.index == id.0) else { return };
        if let Some(after) = self.config.after.filter(|after| has_state && ledger.position < *after)
        {
            return self.halt(Halt::AheadOfLog { after, last: ledger.position });
        }
        waiting.truncate(MOST_WAITING - 1);
        waiting.push_back(Snapshot::new(&ledger, state));
    }

    pub(crate) fn compact(&mut self) {
        while let Some(at) = self.snapshots.waiting.front().map(|snapshot| snapshot.at) {
            let last = self.log.last();
            // Waiting snapshots are lost in a restart, which must not let the log grow for ever.
            let is_overdue = last.bytes_since(self.log.base()) / 3 > self.retain;
            let is_due = is_overdue || last.bytes_since(at) >= self.retain;
            let is_needed = self.slowest_awaited().is_some_and(|held| held.index < at.index);
            if !is_due || is_needed || !self.engine.compact(at, &self.log) {
                return;
            }
            self.log.compact(at);
            self.snapshots.base = self.snapshots.waiting.pop_front();
            if let Some(journal) = &mut self.journal {
                journal.save_snapshot();
            }
        }
    }

    /// Replaces the whole log with `snapshot`, which holds `ledger`.
    pub(crate) fn install(&mut self, snapshot: Snapshot, ledger: Ledger) {
        if let Some(journal) = &mut self.journal {
            journal.truncate(self.log.commit().index);
            journal.save_snapshot();
        }
        self.log = Log::new(snapshot.at, ledger.roster);
        self.snapshots = Snapshots::new(Some(snapshot));
        self.restart_engine();
    }

    pub(crate) fn restart_engine(&mut self) {
        self.engine = Engine::new(self.key, self.engine.term(), self.engine.vote(), &self.log);
    }
}

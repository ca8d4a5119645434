//! Taking snapshots, and compacting the log behind them (Ongaro, 5.1).
//!
//! A snapshot is taken well before it is needed. It becomes the base of the log only once enough
//! has been logged after it, so there is always a stretch of history to replay or catch up from.
//!
//! A log in memory needs a snapshot only for others. So if the state is large enough to be spooled, it
//! is trimmed without one, and one is taken when a member needs it. It would otherwise grow as large
//! as the state between two snapshots.

use std::collections::VecDeque;

use ordercast_protocol::{Halt, SnapshotId, spool::Blob};

use crate::{
    applied::{AppliedState, Snapshot},
    context::Context,
    donors::Donors,
    log::{Log, LogId},
    replication::Replication,
};

/// Compaction keeps three at most. Only a stream of joiners asks for more.
const MOST_WAITING: usize = 4;

#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshots {
    /// What the log starts from, unless it is blank or has been trimmed since.
    base: Option<Snapshot>,
    waiting: VecDeque<Snapshot>,
    /// What goes with the state that the application has been asked for.
    asked: Option<AppliedState>,
    /// A follower needs a snapshot at this index or later. Of several needs this is the lowest, since
    /// the log may get no further until that follower has been served.
    needed: u64,
}

impl Snapshots {
    pub(crate) fn new(base: Option<Snapshot>) -> Self {
        Self { base, ..Self::default() }
    }

    pub(crate) fn base(&self) -> Option<&Snapshot> {
        self.base.as_ref()
    }

    pub(crate) fn newest(&self) -> Option<&Snapshot> {
        self.waiting.back().or(self.base())
    }

    /// The latest snapshot up to `position` that the log follows on from, or else the earliest.
    pub(crate) fn before(&self, log: &Log, position: u64) -> Option<&Snapshot> {
        let held = self.base.iter().chain(&self.waiting);
        let mut usable = held.filter(|snapshot| snapshot.at.index >= log.base().index);
        usable.clone().rfind(|snapshot| snapshot.position <= position).or(usable.next())
    }

    /// A snapshot at `index` or later. If there is none yet, one will be taken.
    pub(crate) fn request(&mut self, log: &Log, index: u64) -> Option<&Snapshot> {
        let index = index.max(log.base().index);
        let newest = self.newest().map_or(0, |snapshot| snapshot.at.index);
        let unmet = [self.needed, index].into_iter().filter(|need| *need > newest);
        self.needed = unmet.min().unwrap_or(0);
        self.newest().filter(|snapshot| snapshot.at.index >= index)
    }

    /// The earliest snapshot that the log follows on from. If there is none, one will be taken.
    pub(crate) fn request_earliest(&mut self, log: &Log) -> Option<&Snapshot> {
        match self.base().is_some_and(|base| base.at == log.base()) {
            true => self.base(),
            false => self.request(log, 0),
        }
    }

    /// Returns the id under which to ask for the application's state, if it is time to.
    pub(crate) fn poll_wanted(
        &mut self,
        cx: &Context,
        applied: &AppliedState,
        donors: &Donors,
    ) -> Option<SnapshotId> {
        let at = applied.at();
        let newest = self.newest().filter(|_| self.asked.is_none())?;
        let is_due = !is_on_demand(cx, newest) && is_routine_due(cx, newest, at)
            || (newest.at.index + 1..=at.index).contains(&self.needed)
            || donors.awaits_application() && at.index > newest.at.index;
        // An application that resumes is ahead of the log until the replay reaches it. That is
        // nothing to one without a state, and a leader's own term shows that it never will.
        let is_replayed = Some(applied.position()) >= cx.config.after
            || donors.own() == Some(false)
            || cx.engine.is_leader() && at.term == cx.engine.term();
        (is_due && is_replayed).then(|| {
            self.asked = Some(applied.clone());
            SnapshotId(at.index)
        })
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// Takes the application's answer. One whose state is ahead of the log must stop.
    pub(crate) fn provide(
        &mut self,
        cx: &Context,
        id: SnapshotId,
        state: Blob,
        has_state: bool,
    ) -> Result<(), Halt> {
        let Some(applied) = self.asked.take_if(|asked| asked.at().index == id.0) else {
            return Ok(());
        };
        let last = applied.position();
        if let Some(after) = cx.config.after.filter(|after| has_state && last < *after) {
            return Err(Halt::AheadOfLog { after, last });
        }
        self.waiting.truncate(MOST_WAITING - 1);
        self.waiting.push_back(Snapshot::new(&applied, state));
        Ok(())
    }

    /// Moves the base of the log up as far as is due, but not past `awaited`, where a follower is.
    pub(crate) fn compact(&mut self, cx: &mut Context, awaited: Option<LogId>) {
        while let Some(at) = self.waiting.front().map(|snapshot| snapshot.at) {
            let (last, retain) = (cx.log.last(), cx.kept_bytes());
            // Waiting snapshots are lost in a restart, which must not let the log grow for ever.
            let is_overdue = last.bytes_since(cx.log.base()) / 3 > retain;
            let is_due = is_overdue || last.bytes_since(at) >= retain;
            let is_needed = awaited.is_some_and(|held| held.index < at.index);
            if !is_due || is_needed || !cx.engine.compact(at, &cx.log) {
                return;
            }
            cx.note_office();
            cx.log.compact(at);
            self.base = self.waiting.pop_front();
            if let Some(writes) = &mut cx.writes {
                writes.save_snapshot();
            }
        }
    }

    /// Forgets old entries up to `applied`, if snapshots are taken on demand. It keeps what `followers`
    /// are waited for, and for one that has had a snapshot up to as much as the state again.
    pub(crate) fn trim(&self, cx: &mut Context, applied: LogId, followers: Option<&Replication>) {
        let Some(base) = self.base().filter(|base| is_on_demand(cx, base)) else { return };
        let (last, retain) = (cx.log.last(), cx.kept_bytes());
        let is_in_use = self.asked.is_some() || !self.waiting.is_empty();
        if is_in_use || last.bytes_since(cx.log.base()) / 3 <= retain / 2 {
            return;
        }
        let catching_up = followers.into_iter().flat_map(|it| it.catching_up(cx));
        let catching_up = catching_up
            .filter(|held| last.bytes_since(*held) <= base.size().saturating_add(retain));
        let limit = catching_up
            .chain(followers.and_then(|it| it.slowest_awaited(cx)))
            .fold(applied, LogId::min);
        let entries = cx.log.after(cx.log.base().index).map(|entry| entry.at);
        let old =
            entries.take_while(|at| at.index <= limit.index && last.bytes_since(*at) >= retain);
        if let Some(at) = old.last().filter(|at| cx.engine.compact(*at, &cx.log)) {
            cx.note_office();
            cx.log.compact(at);
        }
    }

    /// Replaces the whole log with `snapshot`, which holds `applied`.
    pub(crate) fn install(&mut self, cx: &mut Context, snapshot: Snapshot, applied: &AppliedState) {
        if let Some(writes) = &mut cx.writes {
            writes.truncate(cx.log.commit().index);
            writes.save_snapshot();
        }
        cx.note_office();
        cx.log = Log::new(snapshot.at, applied.configuration().clone(), applied.level());
        *self = Self::new(Some(snapshot));
        cx.restart_engine();
    }
}

fn is_on_demand(cx: &Context, newest: &Snapshot) -> bool {
    !cx.is_durable() && matches!(newest.state, Blob::Spooled(_))
}

/// The voters take turns, so that a majority is never busy with its snapshots at once. The log is
/// cut into equal stretches, and each voter has its own place within a stretch.
fn is_routine_due(cx: &Context, newest: &Snapshot, at: LogId) -> bool {
    // A tiny state costs next to nothing, and a shorter stretch keeps less of the log in memory.
    let is_tiny = !cx.is_durable() && newest.size() < cx.retain_bytes() / 128;
    let least = (cx.retain_bytes() / if is_tiny { 8 } else { 2 }).max(1);
    let earliest = newest.at.offset.saturating_add(least.max(newest.size()) / 2);
    if at.offset <= earliest {
        return false;
    }
    // A large state is taken less often, so that its cost a message stays about constant. Going by
    // powers of two lets members agree on the stretch although their snapshots differ.
    let stretch = least << (newest.size() / least).max(1).ilog2();
    let voters = &cx.log.configuration().voters;
    let rank = voters.iter().position(|voter| voter.key() == cx.key).unwrap_or(0);
    let shift = stretch / voters.len().max(1) as u64 * rank as u64;
    let number = |offset: u64| offset.saturating_add(shift) / stretch;
    number(at.offset) > number(earliest)
}

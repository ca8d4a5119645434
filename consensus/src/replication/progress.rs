//! What the leader has sent one follower, and what it sends next.
//!
//! Entries and snapshot chunks are pipelined within a window. There is no retransmission timer: a
//! heartbeat follows on from the last thing sent, so after any loss the follower refuses it.

use std::{collections::VecDeque, time::Duration};

use ordercast_protocol::{Name, RunId, Time};

use super::install::Upload;
use crate::{
    applied::Snapshot,
    context::Context,
    early_commit::Voucher,
    log::{Body, Entry, Log, LogId},
    storage::Reader,
    wire::{Ack, Append, Call, Chunk, Outcome, Peer},
};

#[derive(Debug, Clone)]
pub(crate) struct Progress {
    peer: Peer,
    round: u64,
    /// The entry before Raft's `nextIndex`.
    sent: LogId,
    /// Where the window starts. It is a guess until the follower has answered.
    acked: LogId,
    /// Raft's `matchIndex`: the highest index that it has acknowledged to this leader.
    matched: u64,
    /// What it holds, while that is more than the leader has synced.
    uncounted: Option<LogId>,
    /// Entries up to this index are sent even if it has no room.
    urgent: u64,
    /// Nobody waits for an observer. It gets entries only once they are committed, which takes one
    /// packet where a voter takes two.
    is_observer: bool,
    /// The commit index that it has been sent, and the one that it has confirmed.
    commit_sent: u64,
    commit: u64,
    room: bool,
    blank: bool,
    beat_due: bool,
    /// When this leader began to track it, when it last answered, and last gained ground.
    since: Time,
    heard: Option<Time>,
    /// What `heard` was when it was last suspected, or else when this leader began to track it.
    last_heard: Time,
    gained: Option<Time>,
    /// The members that it has been in touch with, if it is a learner.
    met: Vec<Name>,
    /// The earliest index that will do for its first snapshot, if it is a joiner.
    present: Option<u64>,
    upload: Option<Upload>,
    /// It has been given a snapshot, and has not caught up since.
    is_catching_up: bool,
    /// Entries read back from storage for it.
    fetched: VecDeque<Entry>,
}

/// Which snapshot a follower should get.
pub(crate) enum SnapshotNeed {
    /// A joiner starts from the present: this index or a later one.
    AtLeast(u64),
    /// A voter skips as little as it can.
    Base,
}

/// What the other parts ask about a follower.
impl Progress {
    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(crate) fn acked(&self) -> LogId {
        self.acked
    }

    pub(super) fn is_catching_up(&self) -> bool {
        self.is_catching_up
    }

    pub(crate) fn is_observer(&self) -> bool {
        self.is_observer
    }

    /// Whether its application keeps up.
    pub(crate) fn has_room(&self) -> bool {
        self.room
    }

    pub(crate) fn heard(&self) -> Option<Time> {
        self.heard
    }

    pub(crate) fn is_heard(&self, now: Time, span: Duration) -> bool {
        self.heard.is_some_and(|at| now.since(at) < span)
    }

    /// The time since it last answered, or else since this leader began to track it.
    pub(crate) fn silence(&self, now: Time) -> Duration {
        now.since(self.heard.unwrap_or(self.since))
    }

    /// Like its silence, but no longer for its being suspected.
    pub(crate) fn absence(&self, now: Time) -> Duration {
        now.since(self.heard.unwrap_or(self.last_heard))
    }

    pub(crate) fn has_met(&self, name: &Name) -> bool {
        self.met.contains(name)
    }

    pub(crate) fn needs_snapshot(&self, log: &Log) -> bool {
        self.blank || self.sent.index < log.base().index
    }

    /// Whether it has a log, and takes entries from this leader.
    pub(crate) fn is_following(&self) -> bool {
        self.gained.is_some() && self.upload.is_none() && !self.blank
    }

    /// Whether it has the latest configuration and level, and is within a window of the commit
    /// index.
    pub(crate) fn has_caught_up(&self, cx: &Context) -> bool {
        self.is_following()
            && self.acked.index >= cx.log.configuration_index().max(cx.log.level_index())
            && cx.log.commit().bytes_since(self.acked) <= cx.window()
    }

    /// Whether it has a log, and has yet to confirm that it is committed up to `index`.
    pub(super) fn lacks_commit(&self, index: u64) -> bool {
        self.commit < index && !self.blank
    }

    /// Whether the log can still serve it, and it has lately gained ground.
    pub(super) fn is_gaining(&self, cx: &Context) -> bool {
        self.acked.index >= cx.log.base().index
            && self.gained.is_some_and(|at| cx.now.since(at) < cx.config.patience)
    }
}

/// What comes in.
impl Progress {
    pub(super) fn new(peer: Peer, start: LogId, now: Time) -> Self {
        Self {
            peer,
            round: 0,
            sent: start,
            acked: start,
            matched: 0,
            uncounted: None,
            urgent: 0,
            is_observer: false,
            commit_sent: 0,
            commit: 0,
            room: true,
            blank: false,
            beat_due: true,
            since: now,
            heard: None,
            last_heard: now,
            gained: None,
            met: Vec::new(),
            present: None,
            upload: None,
            is_catching_up: false,
            fetched: VecDeque::new(),
        }
    }

    pub(super) fn set_observer(&mut self, is_observer: bool) {
        if std::mem::replace(&mut self.is_observer, is_observer) != is_observer {
            // Without a vote, it may have forgotten entries that it had acknowledged.
            (self.matched, self.uncounted) = (0, None);
        }
    }

    /// Takes an acknowledgement, and returns how far it shows the two logs to match.
    pub(super) fn handle_ack(&mut self, now: Time, ack: &Ack, log: &Log) -> LogId {
        let held = match ack.outcome {
            Outcome::Holds(at) => at.max(ack.commit),
            Outcome::EndsAt(at) if log.contains(at) => at,
            // What the follower has committed is in the log of every later leader.
            Outcome::EndsAt(_) | Outcome::Blank => ack.commit,
        };
        self.heard = Some(now);
        self.commit = self.commit.max(ack.commit.index);
        let is_current = ack.round == self.round;
        if is_current {
            (self.room, self.blank) = (ack.room, ack.outcome == Outcome::Blank);
        }
        if matches!(ack.outcome, Outcome::Holds(_)) {
            self.matched = self.matched.max(held.index);
            let is_installed = |upload: &mut Upload| held.index >= upload.at().index;
            // One that comes back with the whole log has no ground to gain while the group is idle.
            let is_back = self.gained.is_none() && held == log.last();
            let has_gained = held.index > self.acked.index || is_back;
            if self.upload.take_if(is_installed).is_some() || has_gained {
                (self.acked, self.gained, self.blank) = (held, Some(now), false);
                self.sent = self.sent.max(held);
            }
        } else if is_current && self.upload.is_none() {
            self.round += 1;
            (self.sent, self.acked, self.commit_sent) = (held, held, 0);
        }
        held
    }

    /// Tells the engine what the follower holds, be that `news` or from before.
    ///
    /// The engine counts the leader's own entries as soon as they are in its log. So it is told of no
    /// entry that the leader has yet to sync, and cannot commit one on the strength of that copy.
    pub(super) fn count(&mut self, cx: &mut Context, news: Option<LogId>) {
        let Some(held) = self.uncounted.take().max(news) else { return };
        let index = held.index.min(cx.durable());
        self.uncounted = (index < held.index).then_some(held);
        let term = if index < held.index { cx.log.term_at(index) } else { Some(held.term) };
        if let Some(term) = term {
            cx.engine.count_ack(self.peer.key, (term, index), &mut cx.log);
        }
    }

    /// The index that it has acknowledged, if `outcome` shows a log that ends before that.
    pub(super) fn lost_match(&self, outcome: Outcome) -> Option<u64> {
        let is_short = match outcome {
            Outcome::Holds(_) => false,
            Outcome::EndsAt(at) => at.index < self.matched,
            Outcome::Blank => self.matched > 0,
        };
        is_short.then_some(self.matched)
    }

    pub(crate) fn handle_chunk_ack(&mut self, now: Time, round: u64, received: u64, gap: bool) {
        self.heard = Some(now);
        let Some(upload) = self.upload.as_mut().filter(|_| round == self.round) else { return };
        if upload.handle_ack(received, gap) {
            self.gained = Some(now);
        }
        self.round += u64::from(gap);
    }

    pub(crate) fn handle_met(&mut self, names: Vec<Name>) {
        self.met = names;
    }

    pub(crate) fn handle_fetched(&mut self, entries: VecDeque<Entry>) {
        self.fetched = entries;
    }

    /// Counts a proposal as an answer, since on a slow link acknowledgements queue up behind them.
    pub(crate) fn hear_proposal(&mut self, now: Time) {
        self.heard = self.heard.and(Some(now));
    }

    pub(super) fn suspect(&mut self, now: Time) {
        if self.is_observer && self.heard.is_some() {
            // It keeps its place for as long as a silent one, and so through a restart.
            self.since = now;
        }
        self.last_heard = self.heard.unwrap_or(self.last_heard);
        (self.heard, self.gained) = (None, None);
    }

    /// A follower that has everything is not slow, however long ago it last had ground to gain.
    pub(super) fn credit_if_complete(&mut self, cx: &Context) {
        if self.acked == cx.log.last() {
            self.gained = self.gained.and(Some(cx.now));
        }
    }
}

/// What goes out.
impl Progress {
    pub(super) fn request_heartbeat(&mut self) {
        self.beat_due = true;
    }

    /// The snapshot to start sending, if the log cannot serve it and it is ready for one.
    pub(super) fn poll_snapshot_need(&mut self, cx: &Context) -> Option<SnapshotNeed> {
        if !self.is_heard(cx.now, cx.config.election) {
            // It may be gone for good, and must not pin an old snapshot in memory.
            self.upload = None;
            return None;
        }
        if !self.needs_snapshot(&cx.log) || !self.room || self.upload.is_some() {
            return None;
        }
        Some(if self.blank && !cx.log.configuration().votes(self.peer.key) {
            SnapshotNeed::AtLeast(*self.present.get_or_insert(cx.log.configuration_index()))
        } else if self.is_observer {
            // The log is not kept for it, so from the base it would fall off again.
            SnapshotNeed::AtLeast(0)
        } else {
            SnapshotNeed::Base
        })
    }

    pub(crate) fn start_upload(&mut self, now: Time, snapshot: Snapshot) {
        self.round += 1;
        (self.sent, self.acked, self.gained) = (snapshot.at, snapshot.at, Some(now));
        (self.upload, self.is_catching_up) = (Some(Upload::new(snapshot)), true);
    }

    /// Sends what the window allows. If the next commit may need this follower, it gets the entries
    /// up to `urgent` even if it has no room. `taken` answers its proposals.
    pub(super) fn replicate(
        &mut self,
        cx: &mut Context,
        (urgent, voucher): (u64, &mut Voucher),
        taken: Option<(RunId, u64)>,
    ) {
        let is_needed = !self.is_observer && self.acked.index >= cx.log.commit().index;
        self.urgent = if is_needed { urgent } else { 0 };
        if self.upload.is_some() {
            while let Some(chunk) = self.next_chunk(cx) {
                cx.call_now(&self.peer, Call::Chunk(chunk));
            }
            return;
        }
        self.is_catching_up = self.is_catching_up && !self.has_caught_up(cx);
        while let Some(append) = self.next_append(cx, voucher, taken) {
            voucher.note_sent(self.sent.index);
            cx.call_now(&self.peer, Call::Append(append));
        }
        let on_disk = cx.log.base().index..cx.log.uncached().index;
        if self.may_send(cx) && on_disk.contains(&self.sent.index) {
            let room = self.window(cx) - self.sent.bytes_since(self.acked);
            cx.read(Reader::Follower(self.peer.key), self.sent.index, room);
        }
    }

    /// The next chunk of the snapshot under way, which is empty if it is only a heartbeat.
    fn next_chunk(&mut self, cx: &Context) -> Option<Chunk> {
        let chunk = self.upload.as_mut()?.next_chunk(self.round, cx);
        (std::mem::take(&mut self.beat_due) || !chunk.bytes.is_empty()).then_some(chunk)
    }

    /// The next append, if there are entries, a heartbeat or a commit index to send.
    fn next_append(
        &mut self,
        cx: &Context,
        voucher: &Voucher,
        taken: Option<(RunId, u64)>,
    ) -> Option<Append> {
        let prev = self.sent;
        let bodies = self.next_bodies(cx);
        let commit = cx.deliverable().min(self.sent.index);
        let beat = std::mem::take(&mut self.beat_due);
        let knows =
            || commit <= self.commit_sent || voucher.informs(cx, self.peer.key, self.commit);
        if bodies.is_empty() && !beat && (self.blank || knows()) {
            return None;
        }
        self.commit_sent = commit;
        Some(Append { round: self.round, prev, bodies, commit, taken, beat })
    }

    /// The entries for the next append, as far as they are at hand and the window allows.
    fn next_bodies(&mut self, cx: &Context) -> Vec<Body> {
        let (prev, mut bodies) = (self.sent, Vec::new());
        while self.may_send(cx) && self.sent.bytes_since(prev) < 2 * cx.config.piece_bytes as u64 {
            let index = self.sent.index;
            let fetched = self.fetched.pop_front().filter(|entry| entry.at.index == index + 1);
            let Some(entry) = fetched.or_else(|| cx.log.after(index).next().cloned()) else {
                self.fetched.clear();
                break;
            };
            self.sent = entry.at;
            bodies.push(entry.body);
        }
        bodies
    }

    fn may_send(&self, cx: &Context) -> bool {
        (self.room || self.sent.index < self.urgent)
            && (!self.is_observer || self.sent.index < cx.deliverable())
            && !self.blank
            && self.sent.bytes_since(self.acked) < self.window(cx)
    }

    /// A durable member takes about one window for each sync. With no more than those that set the
    /// group's pace, a voter that has fallen behind them would never gain on them.
    fn window(&self, cx: &Context) -> u64 {
        let is_behind = cx.is_durable() && !self.is_observer && self.sent.index < cx.deliverable();
        cx.window().saturating_add(if is_behind { cx.config.catch_up_bytes() } else { 0 })
    }
}

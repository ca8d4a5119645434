//! Taking entries and snapshots from the leader.

use ordercast_protocol::{InvalidMessage, Time, Transfer};

use super::install::{Download, Received};
use crate::{
    applied::{AppliedState, Snapshot},
    context::Context,
    early_commit,
    log::{Body, Log, LogId},
    wire::{Ack, Append, Call, Chunk, Outcome, Peer},
};

/// What a follower knows of the leader of the current term.
#[derive(Debug, Clone)]
pub(crate) struct Follower {
    leader: Peer,
    heard: Time,
    round: u64,
    /// How far the log is known to match the leader's, and whether the leader is yet to be told.
    held: LogId,
    ack_due: bool,
    /// How far the leader has said that it holds its log durably.
    vouched: u64,
    /// What the last acknowledgement said about room.
    room: bool,
    download: Download,
}

impl Follower {
    pub(crate) fn new(cx: &mut Context, leader: Peer) -> Self {
        cx.engine.append(leader.key, cx.log.base(), &[]);
        let (heard, held, download) = (cx.now, cx.log.commit(), Download::default());
        Self { leader, heard, round: 0, held, ack_due: false, vouched: 0, room: true, download }
    }

    pub(crate) fn leader(&self) -> &Peer {
        &self.leader
    }

    pub(crate) fn heard(&self) -> Time {
        self.heard
    }

    pub(crate) fn hears_leader(&self, cx: &Context) -> bool {
        cx.now.since(self.heard) < cx.config.election
    }

    pub(crate) fn transfer(&self) -> Option<Transfer> {
        self.download.progress()
    }

    /// Refuses an append that no leader could have sent. It must pass before anything changes.
    pub(crate) fn check_append(log: &Log, append: &Append) -> Result<(), InvalidMessage> {
        let (known, last_known) = known_prefix(log, append.prev, &append.bodies);
        let rewrites = fits(log, append.prev)
            && known < append.bodies.len()
            && last_known.index < log.commit().index;
        InvalidMessage::unless(!rewrites, "an append contradicts a committed entry")
    }

    /// Takes the entries if they follow on from the log, and otherwise says where the log ends.
    /// `room` is whether the application keeps up.
    pub(crate) fn handle_append(&mut self, cx: &mut Context, append: Append, room: bool) {
        let Append { round, prev, bodies, commit, beat, .. } = append;
        (self.heard, self.round) = (cx.now, round);
        if !fits(&cx.log, prev) {
            let end =
                if cx.log.is_blank() { Outcome::Blank } else { Outcome::EndsAt(cx.log.last()) };
            return self.acknowledge(cx, end, room);
        }
        let held = bodies.iter().fold(prev, LogId::then);
        self.held = self.held.max(held);
        self.ack_due |= beat || !bodies.is_empty();
        let (known, last_known) = known_prefix(&cx.log, prev, &bodies);
        if known < bodies.len() {
            cx.engine.append(self.leader.key, prev, &bodies);
            cx.truncate(last_known.index);
            bodies.into_iter().skip(known).for_each(|body| cx.log.push(body));
        }
        cx.log.commit_through(commit.min(held.index));
        self.commit_early(cx);
    }

    pub(crate) fn handle_leader_holds(&mut self, cx: &mut Context, index: u64) {
        self.vouched = self.vouched.max(index);
        self.commit_early(cx);
    }

    pub(crate) fn commit_early(&self, cx: &mut Context) {
        early_commit::commit(cx, self.leader.key, self.held.index, self.vouched);
    }

    /// Takes a chunk. If that completes a snapshot that the log needs, the caller installs it, and
    /// then calls [`confirm_snapshot`](Self::confirm_snapshot).
    pub(crate) fn handle_chunk(
        &mut self,
        cx: &mut Context,
        chunk: &Chunk,
    ) -> Result<Option<(Snapshot, AppliedState)>, InvalidMessage> {
        let Chunk { round, at, .. } = *chunk;
        (self.heard, self.round) = (cx.now, round);
        if !cx.log.is_blank() && (cx.log.contains(at) || at.index <= cx.log.commit().index) {
            self.confirm_snapshot(cx, at);
            return Ok(None);
        }
        Ok(match self.download.add(chunk, cx.config.spool.as_ref())? {
            Received::Part { received, gap } => {
                cx.call(&self.leader, Call::ChunkAck { round, received, gap });
                None
            }
            Received::NoRoom => None,
            Received::Whole(snapshot, applied) => Some((snapshot, *applied)),
        })
    }

    /// The log now reaches the leader's snapshot, which holds only what is committed.
    pub(crate) fn confirm_snapshot(&mut self, cx: &mut Context, at: LogId) {
        cx.log.commit_through(at.index);
        self.download = Download::default();
        (self.held, self.ack_due) = (self.held.max(cx.log.commit()), true);
    }

    /// Sends one acknowledgement for all appends since the last, or to say that there is room
    /// again.
    pub(crate) fn acknowledge_if_due(&mut self, cx: &mut Context, room: bool) {
        if self.ack_due || !self.room && room {
            self.acknowledge(cx, Outcome::Holds(self.held), room);
        }
    }

    fn acknowledge(&mut self, cx: &mut Context, outcome: Outcome, room: bool) {
        (self.room, self.ack_due) = (room, false);
        let ack = Ack { round: self.round, outcome, commit: cx.log.commit(), room };
        cx.call(&self.leader, Call::Ack(ack));
    }
}

/// Raft's consistency check.
fn fits(log: &Log, prev: LogId) -> bool {
    !log.is_blank() && log.contains(prev)
}

/// How many of `bodies` the log already has, and the id of the last of those.
fn known_prefix(log: &Log, prev: LogId, bodies: &[Body]) -> (usize, LogId) {
    let ids = bodies.iter().scan(prev, |at, body| {
        *at = at.then(body);
        Some(*at)
    });
    ids.take_while(|at| log.contains(*at)).fold((0, prev), |(count, _), at| (count + 1, at))
}

//! What the leader has sent one follower, and what it sends next.
//!
//! Entries and snapshot chunks are pipelined within a window. There is no retransmission timer: a
//! heartbeat follows on from the last thing sent, so after any loss the follower refuses it.

use std::collections::VecDeque;

use ordercast_protocol::{Name, Time};

use crate::{
    Config,
    ledger::Snapshot,
    log::{Body, Entry, Log, Point},
    wire::{Ack, Chunk, Outcome, Peer},
};

#[derive(Debug, Clone)]
pub(crate) struct Progress {
    pub(crate) peer: Peer,
    pub(crate) round: u64,
    pub(crate) sent: Point,
    /// Where the window starts. It is a guess until the follower has answered.
    pub(crate) acked: Point,
    /// The highest index that it has acknowledged to this leader.
    pub(crate) matched: u64,
    /// Entries up to this index are sent even if it has no room.
    pub(crate) urgent: u64,
    /// The commit index that it has been sent, and the one that it has confirmed.
    pub(crate) commit_sent: u64,
    pub(crate) commit: u64,
    pub(crate) room: bool,
    pub(crate) blank: bool,
    pub(crate) beat_due: bool,
    /// When this leader began to track it, when it last answered, and last gained ground.
    pub(crate) since: Time,
    pub(crate) heard: Option<Time>,
    pub(crate) gained: Option<Time>,
    /// The members that it has been in touch with, if it is a learner.
    pub(crate) met: Vec<Name>,
    /// The earliest index that will do for its first snapshot, if it is a joiner.
    pub(crate) present: Option<u64>,
    pub(crate) upload: Option<Upload>,
    /// Entries read back from storage for it.
    pub(crate) fetched: VecDeque<Entry>,
}

#[derive(Debug, Clone)]
pub(crate) struct Upload {
    pub(crate) snapshot: Snapshot,
    sent: u64,
    acked: u64,
}

impl Progress {
    pub(crate) fn new(peer: Peer, start: Point, now: Time) -> Self {
        Self {
            peer,
            round: 0,
            sent: start,
            acked: start,
            matched: 0,
            urgent: 0,
            commit_sent: 0,
            commit: 0,
            room: true,
            blank: false,
            beat_due: true,
            since: now,
            heard: None,
            gained: None,
            met: Vec::new(),
            present: None,
            upload: None,
            fetched: VecDeque::new(),
        }
    }

    /// Takes an acknowledgement, and returns how far it shows the two logs to match.
    pub(crate) fn handle_ack(&mut self, now: Time, ack: &Ack, log: &Log) -> Point {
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
            let is_installed = |upload: &mut Upload| held.index >= upload.snapshot.at.index;
            if self.upload.take_if(is_installed).is_some() || held.index > self.acked.index {
                (self.acked, self.gained, self.blank) = (held, Some(now), false);
                self.sent = self.sent.max(held);
            }
        } else if is_current && self.upload.is_none() {
            self.round += 1;
            (self.sent, self.acked, self.commit_sent) = (held, held, 0);
        }
        held
    }

    pub(crate) fn handle_chunk_ack(&mut self, now: Time, round: u64, received: u64, gap: bool) {
        self.heard = Some(now);
        let Some(upload) = self.upload.as_mut().filter(|_| round == self.round) else { return };
        let received = received.min(upload.snapshot.bytes.len() as u64);
        if received > upload.acked {
            (upload.acked, self.gained) = (received, Some(now));
            upload.sent = upload.sent.max(received);
        }
        if gap {
            self.round += 1;
            (upload.sent, upload.acked) = (received, received);
        }
    }

    pub(crate) fn start_upload(&mut self, now: Time, snapshot: Snapshot) {
        self.round += 1;
        (self.sent, self.acked, self.gained) = (snapshot.at, snapshot.at, Some(now));
        self.upload = Some(Upload { snapshot, sent: 0, acked: 0 });
    }

    /// The next chunk of the snapshot under way, which is empty if it is only a heartbeat.
    pub(crate) fn next_chunk(&mut self, config: &Config) -> Option<Chunk> {
        let Upload { snapshot, sent, acked } = self.upload.as_mut()?;
        let (offset, total) = (*sent, snapshot.bytes.len() as u64);
        if offset - *acked < config.window() {
            *sent = total.min(offset + config.piece_bytes as u64);
        }
        let bytes = snapshot.bytes.slice(offset as usize..*sent as usize);
        (std::mem::take(&mut self.beat_due) || !bytes.is_empty()).then_some(Chunk {
            round: self.round,
            at: snapshot.at,
            total,
            offset,
            bytes,
        })
    }

    pub(crate) fn needs_snapshot(&self, log: &Log) -> bool {
        self.blank || self.sent.index < log.base().index
    }

    pub(crate) fn may_send(&self, config: &Config) -> bool {
        (self.room || self.sent.index < self.urgent)
            && !self.blank
            && self.sent.bytes_since(self.acked) < config.window()
    }

    /// The entries for the next append, as far as they are at hand and the window allows.
    pub(crate) fn next_bodies(&mut self, log: &Log, config: &Config) -> Vec<Body> {
        let (prev, mut bodies) = (self.sent, Vec::new());
        while self.may_send(config) && self.sent.bytes_since(prev) < 2 * config.piece_bytes as u64 {
            let index = self.sent.index;
            let fetched = self.fetched.pop_front().filter(|entry| entry.at.index == index + 1);
            let Some(entry) = fetched.or_else(|| log.after(index).next().cloned()) else {
                self.fetched.clear();
                break;
            };
            self.sent = entry.at;
            bodies.push(entry.body);
        }
        bodies
    }
}

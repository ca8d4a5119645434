//! Taking entries and snapshots from the leader.

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Time};

use crate::{
    Consensus,
    ledger::Snapshot,
    log::{Body, Point},
    wire::{Ack, Append, Call, Chunk, Outcome, Peer},
};

/// What a follower knows of the leader of the current term.
#[derive(Debug, Clone)]
pub(crate) struct Following {
    pub(crate) leader: Peer,
    pub(crate) heard: Time,
    round: u64,
    /// How far the log is known to match the leader's, and whether the leader is yet to be told.
    held: Point,
    ack_due: bool,
    /// What the last acknowledgement said about room.
    room: bool,
    /// The first part of the snapshot at this point.
    download: (Point, Vec<u8>),
}

impl Consensus {
    fn follow(&mut self, leader: &Peer, round: u64) -> Result<&mut Following, InvalidMessage> {
        self.hear_leader(leader.key)?;
        self.heard_group = self.now;
        self.following.take_if(|following| following.leader != *leader);
        if self.following.is_none() {
            self.engine.append(leader.key, self.log.base(), &[]);
        }
        let following = self.following.get_or_insert_with(|| Following {
            leader: leader.clone(),
            heard: self.now,
            round,
            held: self.log.commit(),
            ack_due: false,
            room: true,
            download: Default::default(),
        });
        (following.heard, following.round) = (self.now, round);
        Ok(following)
    }

    pub(crate) fn handle_append(
        &mut self,
        from: &Peer,
        append: Append,
    ) -> Result<(), InvalidMessage> {
        let Append { round, prev, bodies, commit, taken, beat } = append;
        let fits = !self.is_blank() && self.log.contains(prev);
        let (known, last_known) = self.known_prefix(prev, &bodies);
        let rewrites = fits && known < bodies.len() && last_known.index < self.log.commit().index;
        InvalidMessage::unless(!rewrites, "an append contradicts a committed entry")?;
        if self.has_unknown_run(&bodies) {
            self.halt_as_old_copy();
            return Ok(());
        }
        self.follow(from, round)?;
        if fits {
            let held = bodies.iter().fold(prev, Point::then);
            let ack_due = beat || !bodies.is_empty();
            if known < bodies.len() {
                self.engine.append(from.key, prev, &bodies);
                self.truncate(last_known.index);
                bodies.into_iter().skip(known).for_each(|body| self.log.push(body));
            }
            self.log.commit_through(commit.min(held.index));
            self.hold(held, ack_due);
        } else if self.is_blank() {
            self.acknowledge(Outcome::Blank);
        } else {
            self.acknowledge(Outcome::EndsAt(self.log.last()));
        }
        if let Some(proposer) = &mut self.proposer {
            let taken = taken.filter(|(run, _)| *run == proposer.run);
            proposer.set_taken(taken.map_or(0, |(_, count)| count));
            proposer.check_progress(self.now, self.config.heartbeat);
        }
        if beat {
            self.save_commit();
            self.remind(from);
            self.meet_voters();
            self.tell_state();
            self.ask_for_origin(from);
        }
        Ok(())
    }

    /// How many of `bodies` the log already has, and the point that they reach.
    fn known_prefix(&self, prev: Point, bodies: &[Body]) -> (usize, Point) {
        let points = bodies.iter().scan(prev, |at, body| {
            *at = at.then(body);
            Some(*at)
        });
        points.take_while(|at| self.log.contains(*at)).fold((0, prev), |(n, _), at| (n + 1, at))
    }

    pub(crate) fn truncate(&mut self, index: u64) {
        if index < self.log.last().index {
            self.log.truncate(index);
            if let Some(journal) = &mut self.journal {
                journal.truncate(index);
            }
        }
    }

    pub(crate) fn handle_chunk(&mut self, from: &Peer, chunk: Chunk) -> Result<(), InvalidMessage> {
        let Chunk { round, at, total, offset, bytes } = chunk;
        let has_it = self.log.contains(at) || at.index <= self.log.commit().index;
        let is_needed = self.is_blank() || !has_it;
        let (current, download) = &mut self.follow(from, round)?.download;
        if is_needed {
            if *current != at {
                (*current, *download) = (at, Vec::new());
            }
            let gap = offset > download.len() as u64;
            if offset == download.len() as u64 {
                download.extend_from_slice(&bytes);
            }
            let received = download.len() as u64;
            if received < total {
                self.call(from, Call::ChunkAck { round, received, gap });
                return Ok(());
            }
            let bytes = Bytes::from(std::mem::take(download));
            let (ledger, state) = Snapshot::open(&bytes)
                .filter(|(ledger, _)| ledger.at == at)
                .ok_or(InvalidMessage::new("a snapshot does not decode"))?;
            if self.ends_in_unknown_run(&ledger) {
                self.halt_as_old_copy();
                return Ok(());
            }
            self.install(Snapshot { at, is_empty: state.is_empty(), bytes }, ledger);
        }
        self.log.commit_through(at.index);
        self.hold(self.log.commit(), true);
        Ok(())
    }

    fn hold(&mut self, held: Point, ack_due: bool) {
        if let Some(following) = &mut self.following {
            following.held = following.held.max(held);
            following.ack_due |= ack_due;
        }
    }

    /// Sends one acknowledgement for all appends since the last, and this member's proposals.
    pub(crate) fn advance_follower(&mut self) {
        let Some(following) = &self.following else { return };
        let leader = following.leader.clone();
        if following.ack_due || !following.room && self.has_room() {
            self.acknowledge(Outcome::Holds(following.held));
        }
        while let Some((first, batch)) = self.next_proposal() {
            self.call_now(&leader, Call::Propose { first, batch });
        }
    }

    fn acknowledge(&mut self, outcome: Outcome) {
        let (commit, room) = (self.log.commit(), self.has_room());
        let Some(following) = &mut self.following else { return };
        (following.room, following.ack_due) = (room, false);
        let (leader, round) = (following.leader.clone(), following.round);
        self.call(&leader, Call::Ack(Ack { round, outcome, commit, room }));
    }
}

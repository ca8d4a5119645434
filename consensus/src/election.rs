//! Choosing a leader, with a canvass first so that a member that is cut off disturbs nobody.

use std::{collections::BTreeSet, time::Duration};

use ordercast_protocol::{InvalidMessage, Name, Time};
use rand::RngExt;

use crate::{
    Consensus,
    leader::Leader,
    log::Point,
    roster::Key,
    wire::{Call, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Election {
    /// Timeouts since a leader was last heard. The waits between them double.
    attempts: u32,
    /// Terms since then. In a group so busy that votes come late, the waits for them must grow.
    terms: u32,
    /// Who would vote for this member, while it canvasses.
    support: Option<BTreeSet<Key>>,
    /// A leader that is said to be gone. Until then, its messages may be its last ones.
    doubted: Option<(Key, Time)>,
}

impl Consensus {
    /// Starts an election at once, without asking first whether it could be won. A leader, or a
    /// member that has no vote, ignores the call.
    pub fn campaign(&mut self, now: Time) {
        self.touch(now);
        if self.leading.is_some() || self.has_left() || !self.log.roster().votes(self.key) {
            return;
        }
        self.engine.campaign(&mut self.log);
        self.forget_leader();
        self.election.terms = self.election.terms.saturating_add(1);
        self.wait_for_votes();
        self.call_voters(&Call::Candidacy { last: self.log.last() });
        self.assume_role();
    }

    pub(crate) fn handle_election_timeout(&mut self) {
        self.following = None;
        self.election.attempts = self.election.attempts.saturating_add(1);
        self.wait(self.backoff());
        self.retract_own_removal();
        // Every member answers with its roster, which is too much to ask in the midst of an election.
        let is_at_a_loss = self.backoff() == self.config.election;
        if is_at_a_loss || !self.log.roster().votes(self.key) {
            self.seek_group();
        }
        if is_at_a_loss {
            self.regroup_if_due();
        }
        if self.now < self.quiet_until {
            self.deadline = self.deadline.min(self.quiet_until + self.turn(None));
        } else if self.leading.is_none() && self.log.roster().votes(self.key) {
            self.election.support = Some(BTreeSet::new());
            self.call_voters(&Call::Canvass { last: self.log.last() });
            self.handle_support(self.key, 0);
        }
    }

    /// Calls no election for as long as a founder would listen for another group. A group that has
    /// had to stop for another keeps its storage as it is, and a supervisor will start its members
    /// again and again. They must meet the other group each time before they deliver anything new.
    pub(crate) fn hold_off_elections(&mut self) {
        self.quiet_until = self.now + self.config.founding.wait;
    }

    /// Members that get a cue at the same moment take turns, which spares them a split vote.
    fn turn(&self, absent: Option<&Name>) -> Duration {
        let others = self.log.roster().electorate().filter(|member| Some(&member.name) != absent);
        let turn = others.take_while(|member| member.name != self.me.name).count();
        self.config.heartbeat / 4 * turn.min(8) as u32
    }

    /// A leader elected under a joint roster can append the roster that drops it, and then lose the
    /// lead. The engine would let it neither campaign nor vote for a shorter log, although its vote
    /// may be needed. No commit from that entry on has counted this member, so it may forget them.
    fn retract_own_removal(&mut self) {
        let index = self.log.roster_index();
        if index > self.log.commit().index
            && self.log.roster().find(self.key).is_none()
            && self.log.roster_at(index - 1).1.votes(self.key)
        {
            self.truncate(index - 1);
            self.restart_engine();
        }
    }

    pub(crate) fn handle_canvass(&mut self, from: &Peer, last: Point) {
        self.note_log(from.key, last);
        let is_loyal = self.leading.is_some()
            || self.following.as_ref().is_some_and(|following| {
                following.leader.key != from.key
                    && !self.doubts(following.leader.key)
                    && self.now.since(following.heard) < self.config.election
            });
        if is_loyal || last < self.log.last() {
            return;
        }
        self.call(from, Call::Support);
        // Two that canvass at once would split the vote, so the lesser one stands back.
        if (last, from.key) > (self.log.last(), self.key) {
            self.election.support = None;
        }
        self.deadline = self.deadline.max(self.now + self.config.heartbeat / 4);
    }

    pub(crate) fn handle_support(&mut self, from: Key, term: u64) {
        let Some(mut support) = self.election.support.take() else { return };
        if term > self.engine.term() {
            // Or the candidacy would be outdated from the start.
            self.enter_term(from, term);
        }
        if self.log.roster().votes(from) {
            support.insert(from);
        }
        if self.log.roster().is_quorum(|key| support.contains(&key)) {
            self.campaign(self.now);
        } else {
            self.election.support = Some(support);
        }
    }

    pub(crate) fn handle_candidacy(&mut self, from: &Peer, last: Point) {
        if self.engine.grants(from.key, last) {
            self.election.support = None;
            self.wait_for_votes();
            self.call(from, Call::Vote);
        }
    }

    pub(crate) fn handle_vote(&mut self, from: Key) {
        if self.log.roster().votes(from) {
            self.engine.count_vote(from, &mut self.log);
            self.assume_role();
        }
    }

    /// Moves to a later term.
    pub(crate) fn enter_term(&mut self, from: Key, term: u64) {
        self.engine.observe(from, term);
        self.election.terms = self.election.terms.saturating_add(1);
        self.assume_role();
        if self.following.is_some() {
            self.wait_for_votes();
        }
        self.forget_leader();
    }

    /// Brings this layer's role in line with the engine's.
    pub(crate) fn assume_role(&mut self) {
        if self.engine.is_leader() && self.leading.is_none() {
            self.forget_leader();
            (self.election.attempts, self.election.terms) = (0, 0);
            self.leading = Some(Leader::default());
            self.deadline = self.now + self.config.heartbeat;
        } else if !self.engine.is_leader() && self.leading.take().is_some() {
            self.wait_for_votes();
        }
    }

    fn forget_leader(&mut self) {
        self.following = None;
        self.election.support = None;
        if let Some(proposer) = &mut self.proposer {
            proposer.rewind(self.config.piece_bytes);
        }
    }

    /// Puts off the election, since the leader has spoken.
    pub(crate) fn hear_leader(&mut self, leader: Key) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(self.leading.is_none(), "a second leader claims this term")?;
        if !self.doubts(leader) {
            self.election = Election::default();
            self.wait(self.config.election);
        }
        Ok(())
    }

    fn doubts(&self, leader: Key) -> bool {
        self.election.doubted.is_some_and(|(key, until)| key == leader && self.now < until)
    }

    /// Acts on a hint that the process known as `name` is gone.
    pub(crate) fn suspect(&mut self, name: &Name) {
        if let Some(gone) = self.following.take_if(|following| following.leader.name == *name) {
            self.election.doubted = Some((gone.leader.key, self.now + self.config.heartbeat));
            self.deadline = self.now + self.turn(Some(name));
        }
        if let Some(leader) = &mut self.leading {
            leader.suspect(name);
        }
    }

    fn backoff(&self) -> Duration {
        let factor = 1 << self.election.attempts.min(16);
        (self.config.heartbeat / 8).saturating_mul(factor).min(self.config.election)
    }

    fn wait_for_votes(&mut self) {
        let round_trip =
            self.config.heartbeat.saturating_mul(1 << self.election.terms.clamp(1, 16));
        self.wait(self.backoff().max(round_trip.min(self.config.election * 4)));
    }

    /// Sets the timer to between one and two times `span`.
    pub(crate) fn wait(&mut self, span: Duration) {
        self.deadline = self.now + (span + span * self.rng.random_range(0..256) / 256);
    }

    pub(crate) fn call_voters(&mut self, call: &Call) {
        let mut voters: Vec<_> = self.log.roster().electorate().map(Peer::of).collect();
        voters.sort_by_key(|peer| peer.key);
        voters.dedup();
        for voter in &voters {
            self.call(voter, call.clone());
        }
    }
}

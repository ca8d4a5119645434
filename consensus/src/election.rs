//! Leader election (Ongaro, 3.4), with a pre-vote so that a member that is cut off disturbs nobody.
//!
//! The engine decides terms and votes. This part decides when to ask for them, and changes the
//! member's [`Role`] to match. Whenever the leader may have changed, own proposals start over.

use std::{collections::BTreeSet, time::Duration};

use ordercast_protocol::{InvalidMessage, Name, Time};
use rand::RngExt;

use crate::{
    context::Context,
    log::{Key, LogId},
    proposals::Proposals,
    role::{Leader, Role},
    wire::{Call, Peer},
};

#[derive(Debug, Clone)]
pub(crate) struct Election {
    /// The next heartbeat of a leader, or the next election of any other member.
    deadline: Time,
    /// Before this, the member calls no election by itself.
    quiet_until: Time,
    /// Timeouts since a leader was last heard. The waits between them double.
    attempts: u32,
    /// Terms since then. In a group so busy that votes come late, the waits for them must grow.
    terms: u32,
    /// Who would vote for this member, while its pre-vote is under way.
    pre_votes: Option<BTreeSet<Key>>,
    /// A leader that is said to be gone. Until then, its messages may be its last ones.
    doubted: Option<(Key, Time)>,
}

impl Election {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            deadline: now,
            quiet_until: now,
            attempts: 0,
            terms: 0,
            pre_votes: None,
            doubted: None,
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// Gives up on the leader, and sets the timer for the next attempt.
    pub(crate) fn handle_timeout(&mut self, cx: &mut Context, role: &mut Role) {
        role.stop_following();
        self.attempts = self.attempts.saturating_add(1);
        self.wait(cx, self.backoff(cx));
        retract_own_removal(cx);
    }

    /// Whether so many attempts have failed that the wait between them is at its longest.
    pub(crate) fn keeps_failing(&self, cx: &Context) -> bool {
        self.backoff(cx) == cx.config.election
    }

    /// Asks the voters whether this member would win, unless it is to keep quiet.
    pub(crate) fn start_pre_vote(
        &mut self,
        cx: &mut Context,
        role: &mut Role,
        proposals: &mut Proposals,
    ) {
        if cx.now < self.quiet_until {
            self.deadline = self.deadline.min(self.quiet_until + turn(cx, None));
        } else if !role.is_leader() && cx.is_voter() {
            self.pre_votes = Some(BTreeSet::new());
            cx.call_voters(&Call::PreVote { last: cx.log.last() });
            self.handle_pre_vote_reply(cx, role, proposals, cx.key, 0);
        }
    }

    pub(crate) fn handle_pre_vote(
        &mut self,
        cx: &mut Context,
        role: &Role,
        from: &Peer,
        last: LogId,
    ) {
        let has_leader = match role {
            Role::Leader(_) => true,
            Role::Follower(follower) => {
                let leader = follower.leader().key;
                leader != from.key && !self.doubts(leader, cx.now) && follower.hears_leader(cx)
            }
            Role::Leaderless => false,
        };
        if has_leader || last < cx.log.last() {
            return;
        }
        cx.call(from, Call::PreVoteReply);
        // Two that ask at once would split the vote, so the lesser one stands back.
        if (last, from.key) > (cx.log.last(), cx.key) {
            self.pre_votes = None;
        }
        self.deadline = self.deadline.max(cx.now + cx.config.heartbeat / 4);
    }

    pub(crate) fn handle_pre_vote_reply(
        &mut self,
        cx: &mut Context,
        role: &mut Role,
        proposals: &mut Proposals,
        from: Key,
        term: u64,
    ) {
        let Some(mut pre_votes) = self.pre_votes.take() else { return };
        // Or the request for votes would be outdated from the start.
        self.observe_term(cx, role, proposals, from, term);
        if cx.log.configuration().votes(from) {
            pre_votes.insert(from);
        }
        if cx.log.configuration().is_quorum(|key| pre_votes.contains(&key)) {
            self.campaign(cx, role, proposals);
        } else {
            self.pre_votes = Some(pre_votes);
        }
    }

    /// Starts a new term, and asks for votes.
    pub(crate) fn campaign(
        &mut self,
        cx: &mut Context,
        role: &mut Role,
        proposals: &mut Proposals,
    ) {
        if role.is_leader() || !cx.is_voter() {
            return;
        }
        cx.engine.campaign(&mut cx.log);
        self.forget_leader(cx, role, proposals);
        self.terms = self.terms.saturating_add(1);
        self.wait_for_votes(cx);
        cx.call_voters(&Call::RequestVote { last: cx.log.last() });
        self.lead_if_elected(cx, role, proposals);
    }

    pub(crate) fn handle_request_vote(&mut self, cx: &mut Context, from: &Peer, last: LogId) {
        if cx.engine.grants(from.key, last) {
            self.pre_votes = None;
            self.wait_for_votes(cx);
            cx.call(from, Call::Vote);
        }
    }

    pub(crate) fn handle_vote(
        &mut self,
        cx: &mut Context,
        role: &mut Role,
        proposals: &mut Proposals,
        from: Key,
    ) {
        if cx.log.configuration().votes(from) {
            cx.engine.count_vote(from, &mut cx.log);
            self.lead_if_elected(cx, role, proposals);
        }
    }

    /// Moves to `term` if it is later, which ends any role in the present one.
    pub(crate) fn observe_term(
        &mut self,
        cx: &mut Context,
        role: &mut Role,
        proposals: &mut Proposals,
        from: Key,
        term: u64,
    ) {
        if term <= cx.engine.term() {
            return;
        }
        cx.engine.observe(from, term);
        self.terms = self.terms.saturating_add(1);
        if !matches!(role, Role::Leaderless) {
            self.await_next_leader(cx, role);
        }
        self.forget_leader(cx, role, proposals);
    }

    /// Ends the member's role, once the engine has stepped down or moved to a later term.
    pub(crate) fn await_next_leader(&mut self, cx: &mut Context, role: &mut Role) {
        *role = Role::Leaderless;
        self.wait_for_votes(cx);
    }

    /// Puts off the election, since the leader has spoken.
    pub(crate) fn hear_leader(
        &mut self,
        cx: &mut Context,
        role: &Role,
        leader: Key,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(!role.is_leader(), "a second leader claims this term")?;
        if !self.doubts(leader, cx.now) {
            (self.attempts, self.terms, self.pre_votes, self.doubted) = (0, 0, None, None);
            self.wait(cx, cx.config.election);
        }
        Ok(())
    }

    /// Brings the election forward if the process known as `name`, which is gone, was the leader.
    pub(crate) fn suspect(&mut self, cx: &Context, role: &mut Role, name: &Name) {
        if let Some(leader) = role.followed().filter(|leader| leader.name == *name) {
            self.doubted = Some((leader.key, cx.now + cx.config.heartbeat));
            self.deadline = cx.now + turn(cx, Some(name));
            role.stop_following();
        }
    }

    /// Calls no election for as long as a founder would listen for another group. A group that has
    /// had to stop for another keeps its storage as it is, and a supervisor will start its members
    /// again and again. They must meet the other group each time before they deliver anything new.
    pub(crate) fn hold_off(&mut self, cx: &Context) {
        self.quiet_until = cx.now + cx.config.founding.wait;
    }

    /// Sets the timer to between one and two times `span`.
    pub(crate) fn wait(&mut self, cx: &mut Context, span: Duration) {
        self.deadline = cx.now + (span + span * cx.rng.random_range(0..256) / 256);
    }

    pub(crate) fn wait_for_heartbeat(&mut self, cx: &Context) {
        self.deadline = cx.now + cx.config.heartbeat;
    }

    fn wait_for_votes(&mut self, cx: &mut Context) {
        let round_trip = cx.config.heartbeat.saturating_mul(1 << self.terms.clamp(1, 16));
        self.wait(cx, self.backoff(cx).max(round_trip.min(cx.config.election * 4)));
    }

    fn backoff(&self, cx: &Context) -> Duration {
        let factor = 1 << self.attempts.min(16);
        (cx.config.heartbeat / 8).saturating_mul(factor).min(cx.config.election)
    }

    fn lead_if_elected(&mut self, cx: &Context, role: &mut Role, proposals: &mut Proposals) {
        if cx.engine.is_leader() && !role.is_leader() {
            self.forget_leader(cx, role, proposals);
            (self.attempts, self.terms) = (0, 0);
            *role = Role::Leader(Leader::default());
            self.wait_for_heartbeat(cx);
        }
    }

    fn forget_leader(&mut self, cx: &Context, role: &mut Role, proposals: &mut Proposals) {
        role.stop_following();
        self.pre_votes = None;
        proposals.rewind(cx);
    }

    fn doubts(&self, leader: Key, now: Time) -> bool {
        self.doubted.is_some_and(|(key, until)| key == leader && now < until)
    }
}

/// Members that get a cue at the same moment take turns, which spares them a split vote.
fn turn(cx: &Context, absent: Option<&Name>) -> Duration {
    let others = cx.log.configuration().electorate().filter(|member| Some(&member.name) != absent);
    let turn = others.take_while(|member| member.name != cx.me.name).count();
    cx.config.heartbeat / 4 * turn.min(8) as u32
}

/// A leader elected under a joint configuration can append the one that drops it, and then lose the
/// lead. The engine would let it neither campaign nor vote for a shorter log, although its vote
/// may be needed. No commit from that entry on has counted this member, so it may forget them.
fn retract_own_removal(cx: &mut Context) {
    let index = cx.log.configuration_index();
    if index > cx.log.commit().index
        && !cx.is_voter()
        && cx.log.configuration_at(index - 1).1.votes(cx.key)
    {
        cx.truncate(index - 1);
        cx.restart_engine();
    }
}

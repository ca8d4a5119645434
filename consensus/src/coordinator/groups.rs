//! The steps that take a member into a group, over to another, or out. Each involves several parts.

use ordercast_protocol::{
    Event, Group, GroupId, Halt, Start,
    founding::{Charter, Hello, StateDigest},
    standing::{Outcome, Standing},
};
use rand::Rng;

use super::Consensus;
use crate::{
    entrance::{Course, Issued},
    rivals,
    role::Role,
};

/// Founding and joining.
impl Consensus {
    pub(super) fn start_founding(&mut self) {
        if !self.leave.has_begun() {
            self.entrance.founder_mut().start(&mut self.cx);
            self.found_if_due();
        }
    }

    pub(super) fn handle_founding_timeout(&mut self) {
        if self.entrance.end_wait(&self.cx) {
            self.seek_group();
            self.found_if_due();
        }
    }

    pub(super) fn handle_hello(&mut self, hello: Hello, state: Option<StateDigest>) {
        if self.entrance.founder().founding().is_some() {
            self.entrance.founder_mut().handle_hello(&mut self.cx, hello, state);
            self.found_if_due();
        } else {
            self.notice(&hello.member);
            self.entrance.answer_hello(&mut self.cx, self.snapshots.base(), hello);
        }
    }

    fn found_if_due(&mut self) {
        let issued = self.entrance.founder().issue_charter(&self.cx);
        let Some(Issued { charter, state, hellos }) = issued else { return };
        self.entrance.found(&mut self.cx, &mut self.snapshots, charter, state);
        hellos.into_iter().for_each(|hello| self.handle_hello(hello, None));
        self.campaign(self.cx.now);
    }

    /// Returns false unless this member only joins, and has found no group.
    pub(super) fn found_alone(&mut self) -> bool {
        let cx = &mut self.cx;
        if cx.group.is_some() || cx.config.observer || !self.entrance.only_joins() {
            return false;
        }
        let group = cx.config.founding.group_id(cx.now, cx.rng.next_u64());
        let state = cx.config.founding.state.as_deref().map(StateDigest::of);
        let charter = Charter { group, members: vec![cx.me.clone()] };
        self.entrance.found(cx, &mut self.snapshots, charter, state);
        self.campaign(self.cx.now);
        true
    }

    pub(super) fn seek_group(&mut self) {
        if self.entrance.is_group_lost(&self.cx) {
            if self.entrance.has_lost_donors(&self.cx) {
                self.halt(Halt::NoDonor);
            } else {
                self.forget_group();
            }
        }
        if !self.leave.is_done() {
            self.entrance.introduce_to_all(&mut self.cx);
        }
    }
}

/// Turning to another group.
impl Consensus {
    pub(super) fn meet(&mut self, theirs: Standing) {
        let Some(ours) = self.standing() else { return self.meet_without_log(theirs) };
        match self.rivals.meet(&self.cx, &mut self.election, ours, theirs) {
            Outcome::Yield => self.yield_to(ours.group, theirs.group),
            Outcome::GiveUp => {
                self.halt(Halt::Superseded { ours: ours.group, winner: theirs.group })
            }
            Outcome::Rejoin => self.rejoin(theirs.group),
            _ => {}
        }
    }

    fn meet_without_log(&mut self, theirs: Standing) {
        match self.entrance.meet(&self.cx, theirs, self.can_deliver()) {
            Course::Stay => {}
            Course::ForgetGroup => self.forget_group(),
            Course::Rejoin => self.rejoin(theirs.group),
        }
        if theirs.can_deliver {
            self.entrance.founder_mut().listen(&self.cx);
        }
    }

    /// The group has lost. Only a member without a log is free to look for another.
    pub(super) fn yield_to(&mut self, ours: GroupId, winner: GroupId) {
        if self.cx.log.is_blank() {
            return self.forget_group();
        }
        let reason = rivals::concede(&mut self.cx, ours, winner);
        self.halt(reason);
    }

    fn forget_group(&mut self) {
        if let Err(reason) = self.entrance.forget_group(&mut self.cx) {
            return self.halt(reason);
        }
        self.role.stop_following();
        self.start_founding();
    }

    pub(super) fn regroup_if_due(&mut self) {
        let is_due = !self.leave.has_begun() && self.survivors.should_regroup(&self.cx);
        let Some(old) = self.cx.group.filter(|_| is_due) else { return };
        let voters = self.cx.log.configuration().to_view().members;
        let group = self.survivors.regroup(&mut self.cx, old, self.entrance.dismissed());
        self.application.push_event(Event::Regrouped(group));
        self.turn_reads_into_markers();
        self.entrance.succeed(&mut self.cx, old, voters);
        self.membership.cancel_removals();
        self.campaign(self.cx.now);
    }

    /// The indices of reads mean nothing in another group, and a marker works at any level.
    fn turn_reads_into_markers(&mut self) {
        (0..self.reads.withdraw()).for_each(|_| self.proposals.push_barrier());
    }

    /// Drops the log, and asks to join `successor` as a new incarnation.
    fn rejoin(&mut self, successor: GroupId) {
        if self.leave.has_begun() {
            return self.finish_leave();
        }
        if self.proposals.has_run() {
            self.exclude();
        }
        self.application.push_event(Event::Regrouped(successor));
        self.turn_reads_into_markers();
        let (mut me, mut config, now) = (self.cx.me.clone(), self.cx.config.clone(), self.cx.now);
        (me.incarnation, config.after) = (me.incarnation.successor(self.cx.rng.next_u64()), None);
        self.cx.note_office();
        let fresh = Self::assemble(me, Start::Join, config, self.cx.rng.next_u64(), now, None);
        let old = std::mem::replace(self, fresh);
        (self.cx.group, self.cx.was_observer) = (Some(successor), old.cx.was_observer);
        self.entrance = old.entrance.into_rejoining(old.cx.log.committed_configuration(), now);
        self.application = old.application.into_rejoining();
        self.donors = old.donors.into_rejoining();
        self.proposals.inherit_barriers(&old.proposals);
    }
}

/// Getting out.
impl Consensus {
    /// The group has dropped this member, which is just what a leaver waits for.
    pub(super) fn exclude(&mut self) {
        if self.leave.has_begun() {
            return self.finish_leave();
        }
        self.application.push_event(Event::Excluded);
        self.application.end_run(&mut self.proposals);
    }

    /// Stops at once, and without asking the group for anything.
    pub(super) fn halt(&mut self, reason: Halt) {
        if !self.leave.is_done() {
            self.application.push_event(Event::Halted(reason));
            self.role = Role::Leaderless;
            self.begin_leave(false);
            self.finish_leave();
        }
    }

    pub(super) fn begin_leave(&mut self, retires: bool) {
        self.leave.begin(self.cx.now, retires);
        self.entrance.close();
    }

    pub(super) fn handle_leave_timeout(&mut self) {
        if self.leave.handle_timeout(&mut self.cx, &mut self.membership) {
            self.finish_leave();
        }
    }

    /// Takes the next step of leaving, once the application has taken all events.
    pub(super) fn advance_leave(&mut self) {
        if !self.leave.has_begun() || !self.proposals.is_drained() {
            return;
        }
        if self.leave.note_drained(&mut self.cx) {
            self.needs_advance = true;
            self.handle_leave_timeout();
        }
        let Self { cx, role, leave, entrance, .. } = &*self;
        if cx.is_all_written()
            && role.replication().is_none_or(|it| leave.followers_can_deliver(cx, it))
            && leave.may_go(cx, self.heir().is_some(), entrance.dismissed())
        {
            self.finish_leave();
        }
    }

    fn finish_leave(&mut self) {
        if let Role::Leader(leader) = &mut self.role {
            leader.announce_view(&mut self.cx);
        }
        if self.leave.finish() {
            self.application.end_run(&mut self.proposals);
            self.application.push_event(Event::Left);
        }
    }
}

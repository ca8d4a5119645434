//! Life in one view: heartbeats, and the steps that end it.
//!
//! 1. A member that wants a change, and is in contact with a majority, *freezes* its stack and puts
//!    its report in its heartbeat. Whoever sees a report does the same.
//! 2. Each fetches what the others reported, and its heartbeats say what it now holds.
//! 3. Once a majority that all hear each other hold all their reports, one proposes that
//!    [`Decision`]. A failure meanwhile only changes the plan, and agreement picks one.
//!
//! A view whose majority has restarted can agree on nothing. If it may regroup, those that are left
//! take the first two steps, and the oldest goes on alone as a new group, which the others join.

use ordercast_causal::Chunk;
use ordercast_protocol::founding::StateDigest;
use ordercast_protocol::{
    Broadcast, GroupId, InvalidMessage, Level, Member, MemberId, Name, Seat, Stack, Time, View,
};

use crate::Config;
use crate::agreement::Agreement;
use crate::beat::{Beat, Flush};
use crate::candidates::Candidates;
use crate::decision::{Decision, admissible};
use crate::message::{InView, Outbox};
use crate::numbered::{Counts, Numbered};
use crate::peers::Peers;

/// How a view ends.
pub(crate) enum Ending {
    Agreed(Decision),
    /// This member goes on alone, as a new group.
    Regroup(Decision),
}

#[derive(Debug, Clone)]
pub(crate) struct Current<L> {
    pub(crate) group: GroupId,
    pub(crate) view: View,
    pub(crate) level: Level,
    pub(crate) numbered: Numbered<L>,
    pub(crate) sequencer: Option<MemberId>,
    pub(crate) peers: Peers,
    /// How the view before ended, for those that missed it.
    pub(crate) previous: Option<Decision>,
    /// The counts at the start of the view, for its joiners.
    pub(crate) opening: Counts,
    /// In the first view, the state that goes with the charter.
    pub(crate) founding_state: Option<StateDigest>,
    pub(crate) candidates: Candidates,
    pub(crate) report: Option<Vec<u64>>,
    agreement: Option<Agreement>,
    /// When to propose, if the member that should does not.
    propose_at: Option<Time>,
    /// How many heartbeats have been due, and when the next is.
    pub(crate) ticks: u32,
    pub(crate) next_tick: Time,
    next_beat: Time,
}

impl<L: Stack<Payload = Chunk> + Clone> Current<L> {
    pub(crate) fn new(
        group: GroupId,
        view: View,
        level: Level,
        numbered: Numbered<L>,
        peers: Peers,
        now: Time,
    ) -> Self {
        Self {
            group,
            view,
            level,
            opening: numbered.counts.clone(),
            sequencer: numbered.stack.status().leader,
            numbered,
            peers,
            previous: None,
            founding_state: None,
            candidates: Candidates::default(),
            report: None,
            agreement: None,
            propose_at: None,
            ticks: 0,
            next_tick: now,
            next_beat: now,
        }
    }

    pub(crate) fn seat(&self) -> Seat {
        self.numbered.stack.seat()
    }

    pub(crate) fn address(&self) -> (GroupId, u64) {
        (self.group, self.view.id)
    }

    pub(crate) fn name(&self, member: MemberId) -> &Name {
        &self.view.members[member.index()].name
    }

    /// The other member with that name.
    pub(crate) fn find(&self, name: &Name) -> Option<(MemberId, &Member)> {
        let mut members = self.seat().members().zip(&self.view.members);
        members.find(|(id, member)| member.name == *name && *id != self.seat().me())
    }

    pub(crate) fn flush(&self) -> Option<Flush> {
        self.report.clone().map(|report| Flush { report, held: self.numbered.stack.held() })
    }

    /// Sends `content` to every other member.
    pub(crate) fn tell_all(
        &self,
        content: impl Fn() -> InView<L::Message>,
        outbox: &mut Outbox<L::Message>,
    ) {
        for member in self.seat().others() {
            outbox.within(self.name(member), self.address(), content());
        }
    }

    /// Whether the process that was `member` has restarted, and asks to be let in again.
    pub(crate) fn is_replaced(&self, member: MemberId) -> bool {
        self.peers.is_silent(member) && self.candidates.replaces(&self.view.members[member.index()])
    }

    pub(crate) fn handle_beat(&mut self, from: MemberId, beat: Beat) -> Result<(), InvalidMessage> {
        self.peers.validate(&beat)?;
        if let Some(flush) = &beat.flush {
            self.freeze();
            self.numbered.stack.fetch(from, &flush.report);
        }
        self.peers.update(from, beat);
        Ok(())
    }

    pub(crate) fn agreement(&mut self, config: &Config, now: Time) -> &mut Agreement {
        let me = &self.view.members[self.seat().me().index()];
        self.agreement
            .get_or_insert_with(|| Agreement::new(me, self.group, &self.view, config, now))
    }

    /// Takes every step that is now possible. `own` says how this member itself stands.
    pub(crate) fn advance(
        &mut self,
        now: Time,
        own: Beat,
        config: &Config,
        outbox: &mut Outbox<L::Message>,
    ) -> Option<Ending> {
        if self.next_tick <= now {
            (self.next_tick, self.next_beat) = (now + config.heartbeat, now);
            self.ticks = self.ticks.saturating_add(1);
            self.peers.tick();
            self.candidates.tick(&self.peers.beat(self.seat().me()).candidates);
            self.repeat_notices(outbox);
        }
        self.beat(now, own.clone(), config, outbox);
        let remnant = self.remnant().filter(|_| config.regroups(L::TOTAL));
        if self.report.is_none()
            && (remnant.is_some() || self.wants_change() || self.wants_rise(config))
        {
            self.freeze();
            self.beat(now, own, config, outbox);
        }
        if let Some(decision) =
            remnant.and_then(|it| Decision::alone(&self.peers, &it, self.seat()))
        {
            return Some(Ending::Regroup(decision));
        }
        self.propose(now, config);
        let (address, me, flush) = (self.address(), self.seat().me(), self.flush());
        let agreement = self.agreement.as_mut()?;
        agreement.drive(now, |to, vote| outbox.within(&to, address, InView::Agree(Box::new(vote))));
        let is_valid = |it: &Decision| it.validate(&self.view, me, flush.as_ref()).is_ok();
        agreement.decision().filter(is_valid).map(Ending::Agreed)
    }

    /// Says what heartbeats have no field for. It goes ahead of the heartbeat, so that a member
    /// knows of a removal by the time it sees the report that the removal caused.
    pub(crate) fn repeat_notices(&self, outbox: &mut Outbox<L::Message>) {
        for member in self.peers.removals_asked_here() {
            self.tell_all(|| InView::Remove(member), outbox);
        }
        let highest = outbox.highest;
        if highest > self.level {
            self.tell_all(|| InView::Highest(highest), outbox);
        }
        let has_no_state = self.peers.get(self.seat().me()).has_no_state;
        if has_no_state && self.seat().others().any(|member| self.peers.beat(member).stateless) {
            self.tell_all(|| InView::NoState, outbox);
        }
    }

    /// The members that are left, if they are no majority and all the others have been replaced.
    fn remnant(&self) -> Option<Vec<MemberId>> {
        let is_lost = !self.peers.has_majority()
            && self.peers.out_of_contact().all(|member| self.is_replaced(member));
        is_lost.then(|| self.seat().members().filter(|&id| !self.is_replaced(id)).collect())
    }

    pub(crate) fn deadline(&self) -> Time {
        let others = [self.propose_at, self.agreement.as_ref().and_then(Agreement::deadline)];
        others.into_iter().flatten().fold(self.next_tick.min(self.next_beat), Time::min)
    }

    fn freeze(&mut self) {
        if self.report.is_none() {
            self.report = Some(self.numbered.stack.freeze());
        }
    }

    fn wants_change(&self) -> bool {
        // Freezing is final, so a minority that froze could not ride out the partition.
        if !self.peers.has_majority() {
            return false;
        }
        let own = self.peers.beat(self.seat().me());
        // FIFO and causal delivery wait for nobody, so an unheard member stays until it is in the way.
        let is_in_the_way = |member: MemberId| {
            L::TOTAL
                || self.numbered.stack.is_blocked_by(member)
                || self.peers.any(|beat| beat.stateless && beat.number > 0)
                || self.peers.beat(member).behind
                || !own.candidates.is_empty()
        };
        let everyone: Vec<MemberId> = self.seat().members().collect();
        own.leaving
            || self.seat().others().any(|member| self.peers.is_to_be_removed(member))
            || (self.peers.is_settled() && self.peers.out_of_contact().any(is_in_the_way))
            || !admissible(&self.view, &self.peers, &everyone).is_empty()
    }

    /// Whether to end the view only to raise the level. A young view waits, since the member whose
    /// departure allows the rise may be restarting, and the view that admits it can rise for free.
    /// Only the oldest member asks, because it is the one whose knowledge goes into the proposal.
    fn wants_rise(&self, config: &Config) -> bool {
        self.seat().me().index() == 0
            && self.ticks > config.patience
            && self.seat().members().all(|member| self.peers.get(member).highest > self.level)
            && self.peers.out_of_contact().next().is_none()
    }

    /// Tells the others how this member stands, if that has changed or a heartbeat is due.
    fn beat(&mut self, now: Time, own: Beat, config: &Config, outbox: &mut Outbox<L::Message>) {
        let (seat, last) = (self.seat(), self.peers.beat(self.seat().me()));
        let mut elders = seat.members().take_while(|&member| member != seat.me());
        let oldest = elders.find(|&member| !self.peers.suspects(member));
        let preferred = oldest.map_or(&[][..], |oldest| &self.peers.beat(oldest).candidates);
        let mut beat = Beat {
            number: last.number,
            suspects: seat.others().filter(|&member| self.peers.suspects(member)).collect(),
            candidates: self.candidates.to_list(preferred),
            flush: self.flush(),
            ..own
        };
        if beat == *last && now < self.next_beat {
            return;
        }
        beat.number += 1;
        let hurry = self.report.is_some() && self.peers.has_majority();
        self.next_beat = if hurry { now + config.retry() } else { self.next_tick };
        self.tell_all(|| InView::Beat(Box::new(beat.clone())), outbox);
        self.peers.update(seat.me(), beat);
    }

    /// The oldest survivor proposes at once. The others follow, in case it sees things otherwise.
    fn propose(&mut self, now: Time, config: &Config) {
        let may = self.report.is_some() && !self.agreement.as_ref().is_some_and(|it| it.proposed);
        let Some(plan) = may.then(|| Decision::plan(&self.view, &self.peers)).flatten() else {
            self.propose_at = None;
            return;
        };
        let lead = plan.survivors[0] == self.seat().me();
        if lead || *self.propose_at.get_or_insert(now + config.retry() * 4) <= now {
            self.propose_at = None;
            let plan = plan.with_rise(self.level, &self.view, &self.peers, &self.candidates);
            self.agreement(config, now).propose(now, &plan, lead);
        }
    }
}

//! Adding and removing members, by joint consensus (Ongaro, 4.3).
//!
//! A joiner is first a learner, which gets the log and has no vote. Once it has caught up, and is
//! in touch with every voter that the leader hears, a joint configuration admits it. The same step
//! drops any earlier incarnation of its name.
//!
//! A learner that has asked to observe is admitted once it has a log. No majority changes, so that
//! needs no joint configuration, and neither does dropping an observer.
//!
//! Healing swaps a silent voter for an observer in one joint configuration, so the number of voters
//! never falls, and a majority of the old ones must agree.

use std::collections::BTreeMap;

use ordercast_protocol::{Level, MAX_MEMBERS, Member, Name, Office};

use crate::{
    appointments::Appointments,
    context::Context,
    log::{Admitted, Body, Configuration, Key},
    replication::{Progress, Replication},
    wire::{Call, Kind, Peer},
};

/// How many election timeouts a learner or an observer may be silent before it is dropped.
const SILENT_TIMEOUTS: u32 = 8;

/// The changes that have been asked for, and are not yet in the log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Membership {
    joiners: Vec<Joiner>,
    /// Members to drop, each unless it was admitted after the view given.
    removals: BTreeMap<Key, u64>,
}

/// A request to join.
#[derive(Debug, Clone)]
pub(crate) struct Joiner {
    pub(crate) member: Member,
    /// The highest level that it allows.
    pub(crate) highest: Level,
    pub(crate) observes: bool,
}

impl Membership {
    pub(crate) fn joiners(&self) -> impl Iterator<Item = &Member> {
        self.joiners.iter().map(|joiner| &joiner.member)
    }

    pub(crate) fn is_removing(&self, member: Key) -> bool {
        self.removals.contains_key(&member)
    }

    pub(crate) fn handle_join(&mut self, joiner: Joiner, is_leader: bool) {
        // The joiner asks again, but the sooner the better when many come at once.
        self.joiners.retain(|it| it.member.name != joiner.member.name);
        if is_leader && self.joiners.len() < MAX_MEMBERS {
            self.joiners.push(joiner);
        }
    }

    /// Only a leader can enrol them, and they ask the next one themselves.
    pub(crate) fn forget_joiners(&mut self) {
        self.joiners.clear();
    }

    pub(crate) fn handle_remove(&mut self, cx: &mut Context, from: &Peer, member: Key, view: u64) {
        if cx.log.configuration().find(member).is_some() {
            let known = self.removals.entry(member).or_default();
            *known = view.max(*known);
        }
        if cx.log.committed_configuration().find(from.key).is_none() {
            refer(cx, from.name.clone(), None);
        }
    }

    /// Notes that the other member called `name` in `applied` is to go. Returns false if there is
    /// none.
    pub(crate) fn request_removal(
        &mut self,
        cx: &Context,
        applied: &Configuration,
        name: &Name,
    ) -> bool {
        let member = applied.members().find(|it| it.member.name == *name);
        let Some(member) = member.filter(|_| *name != cx.me.name && !cx.is_fixed) else {
            return false;
        };
        self.removals.insert(member.key(), applied.view);
        true
    }

    /// Asks every voter to drop this member, unless it was admitted after `view`.
    pub(crate) fn request_own_removal(&mut self, cx: &mut Context, view: u64) {
        self.removals.insert(cx.key, view);
        cx.call_voters(&Call::Remove { member: cx.key, view });
    }

    /// Repeats to `leader` the removals that this member waits for.
    pub(crate) fn repeat_removals(&mut self, cx: &mut Context, leader: &Peer) {
        self.forget_done_removals(cx);
        for (&member, &view) in &self.removals {
            cx.call(leader, Call::Remove { member, view });
        }
    }

    pub(crate) fn cancel_removals(&mut self) {
        self.removals.clear();
    }

    /// As the leader, appends the next change, if any is wanted and the last is over.
    pub(crate) fn start_next_change(
        &mut self,
        cx: &mut Context,
        replication: &Replication,
        appointments: &Appointments,
    ) {
        if cx.is_fixed || !is_settled(cx) {
            return;
        }
        self.forget_done_removals(cx);
        let change = self
            .removal(cx, replication)
            .or_else(|| self.admission(cx, replication))
            .or_else(|| self.promotion(cx, replication, appointments))
            .or_else(|| demotion(cx, replication, appointments))
            .or_else(|| self.healing(cx, replication))
            .or_else(|| self.enrolment(cx, replication));
        if let Some(configuration) = change {
            cx.engine.propose(Body::Configuration(Box::new(configuration)), &mut cx.log);
        }
    }

    /// A leader never proposes to drop itself: it hands over, and its heir does.
    pub(crate) fn removal(&self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        let others = self.removals.keys().filter(|key| **key != cx.key);
        others
            .filter(|key| current.voter(**key).is_some())
            .find_map(|key| without(cx, replication, *key))
    }

    /// Gives a learner its vote. For one that is to observe, it drops a voter that has its name.
    fn admission(&self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        current.learners.iter().find_map(|learner| {
            let key = Key::of(learner);
            let stay = current.voters.iter().filter(|voter| voter.member.name != learner.name);
            if current.abstainers.contains(&key) {
                let is_due = stay.clone().count() < current.voters.len()
                    && self.can_observe(cx, replication, key);
                is_due.then(|| joint(cx, replication, stay.cloned().collect()))?
            } else {
                let new = || Admitted { member: learner.clone(), since: current.view + 1 };
                let next = || joint(cx, replication, stay.cloned().chain([new()]).collect());
                self.can_vote(cx, replication, key).then(next)?
            }
        })
    }

    /// An observer keeps its admission when it gets a vote, so its messages are not disturbed.
    fn promotion(
        &self,
        cx: &Context,
        replication: &Replication,
        appointments: &Appointments,
    ) -> Option<Configuration> {
        let current = cx.log.configuration();
        appointments.wanted(Office::Voter).find_map(|key| {
            let observer = current.observers.iter().find(|observer| observer.key() == key)?;
            let next = current.voters.iter().chain([observer]).cloned();
            self.can_vote(cx, replication, key).then(|| joint(cx, replication, next.collect()))?
        })
    }

    fn healing(&self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let (current, limit) = (cx.log.configuration(), cx.config.heal_after?);
        let is_dead = |voter: &&Admitted| {
            replication.follower(voter.key()).is_some_and(|it| it.absence(cx.now) >= limit)
                // A successor of its name that is catching up will take its place.
                && current.learners.iter().all(|learner| learner.name != voter.member.name)
        };
        let dead = current.voters.iter().find(is_dead)?;
        let spare = current.observers.iter().find(|it| self.can_vote(cx, replication, it.key()))?;
        let next = current.voters.iter().filter(|voter| *voter != dead).chain([spare]);
        joint(cx, replication, next.cloned().collect())
    }

    fn can_vote(&self, cx: &Context, replication: &Replication, key: Key) -> bool {
        // A voter that only the leader can reach would be a liability as soon as the leader fails.
        let has_met_all = |learner: &Progress| {
            let heard = replication.heard(cx.now, cx.config.election).map(Progress::peer);
            let mut voters = heard.filter(|peer| cx.log.configuration().votes(peer.key));
            voters.all(|voter| voter.name == learner.peer().name || learner.has_met(&voter.name))
        };
        self.can_observe(cx, replication, key)
            && replication.follower(key).is_some_and(|it| has_met_all(it) && it.has_caught_up(cx))
    }

    fn can_observe(&self, cx: &Context, replication: &Replication, key: Key) -> bool {
        let is_there = |it: &Progress| it.is_heard(cx.now, cx.config.heartbeat * 3);
        !self.is_removing(key)
            && replication.follower(key).is_some_and(|it| is_there(it) && it.is_following())
    }

    /// All that changes no majority: who learns, who observes, and at which addresses.
    fn enrolment(&mut self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        let patience = cx.config.election * SILENT_TIMEOUTS;
        let stays = |key: Key| {
            replication.follower(key).is_none_or(|it| it.silence(cx.now) < patience)
                && !self.is_removing(key)
        };
        let has_leavers = current.observers.iter().any(|observer| !stays(observer.key()));
        if self.joiners.is_empty() && current.learners.is_empty() && !has_leavers && !has_moved(cx)
        {
            return None;
        }
        let mut next = current.clone();
        next.retain_learners(|learner| stays(Key::of(learner)));
        next.observers.retain(|observer| stays(observer.key()));
        for learner in &current.learners {
            let key = Key::of(learner);
            if next.abstainers.contains(&key) && self.can_observe(cx, replication, key) {
                admit_observer(&mut next, learner);
            }
        }
        // A rise counts as soon as it is in the log, since it did not wait for these joiners.
        let able = self.joiners.drain(..).filter(|joiner| joiner.highest >= cx.log.level());
        for Joiner { member, observes, .. } in able {
            if !relist(&mut next, &member) && (!observes || cx.level() >= Level::SECOND) {
                enrol(&mut next, member, observes);
            }
        }
        relist(&mut next, &cx.me);
        next.view +=
            u64::from(next.voters != current.voters || next.observers != current.observers);
        (next != *current && next.is_valid()).then_some(next)
    }

    fn forget_done_removals(&mut self, cx: &Context) {
        let (latest, committed) = (cx.log.configuration(), cx.log.committed_configuration());
        self.removals.retain(|key, view| match committed.member(*key) {
            Some(member) => member.since <= *view,
            // Only a leaver in memory, which never comes back, asks for all views.
            None => *view == u64::MAX && latest.find(*key).is_some(),
        });
    }
}

/// Takes the vote of another member. The leader hands over before its own is taken.
pub(crate) fn demotion(
    cx: &Context,
    replication: &Replication,
    appointments: &Appointments,
) -> Option<Configuration> {
    let current = cx.log.configuration();
    appointments.wanted(Office::Observer).filter(|key| *key != cx.key).find_map(|key| {
        let (demoted, mut joint) = (current.voter(key)?.clone(), without(cx, replication, key)?);
        joint.observers.push(demoted);
        Some(joint)
    })
}

/// The joint configuration that drops `voter`, if the members that are heard could commit it.
pub(crate) fn without(
    cx: &Context,
    replication: &Replication,
    voter: Key,
) -> Option<Configuration> {
    let stay = cx.log.configuration().voters.iter().filter(|it| it.key() != voter);
    joint(cx, replication, stay.cloned().collect())
}

/// Gives a voter or an observer its present address. Returns false if `member` is neither.
fn relist(next: &mut Configuration, member: &Member) -> bool {
    let (key, mut listed) = (Key::of(member), next.voters.iter_mut().chain(&mut next.observers));
    listed.find(|it| it.key() == key).map(|it| it.member.clone_from(member)).is_some()
}

/// Makes `member` a learner, in place of any other of its name.
fn enrol(next: &mut Configuration, member: Member, observes: bool) {
    let key = Key::of(&member);
    if !next.learners.contains(&member) || next.abstainers.contains(&key) != observes {
        next.retain_learners(|learner| learner.name != member.name);
        next.learners.push(member);
        next.abstainers.extend(observes.then_some(key));
    }
}

/// Makes `learner` an observer, in place of any other of its name, unless a voter has that name or
/// the group is full.
fn admit_observer(next: &mut Configuration, learner: &Member) {
    let is_other = |it: &Admitted| it.member.name != learner.name;
    if next.voters.iter().all(is_other)
        && next.members().filter(|it| is_other(it)).count() < MAX_MEMBERS
    {
        next.retain_learners(|it| it != learner);
        next.observers.retain(is_other);
        next.observers.push(Admitted { member: learner.clone(), since: next.view + 1 });
    }
}

/// The joint configuration that leads to `next`, if the members that are heard could commit it.
fn joint(cx: &Context, replication: &Replication, next: Vec<Admitted>) -> Option<Configuration> {
    let mut joint = cx.log.configuration().clone();
    joint.retain_learners(|learner| next.iter().all(|voter| voter.member != *learner));
    joint.next = next;
    let is_sound = joint.is_joint() && joint.is_valid();
    (is_sound && replication.can_rely_on_quorum(cx, &joint)).then_some(joint)
}

/// Whether the last change is over. Before a leader has committed an entry of its own, an earlier
/// leader's change could still surface.
pub(crate) fn is_settled(cx: &Context) -> bool {
    let commit = cx.log.commit();
    commit.term == cx.engine.term()
        && commit.index >= cx.log.configuration_index()
        && !cx.log.configuration().is_joint()
}

/// Whether the latest configuration lists this member at another address.
pub(crate) fn has_moved(cx: &Context) -> bool {
    cx.log.configuration().find(cx.key).is_some_and(|listed| *listed != cx.me)
}

/// Tells `to` who is in the group. `ticket` is that of the hello that this answers.
pub(crate) fn refer(cx: &mut Context, to: Name, ticket: Option<u64>) {
    if let Some(group) = cx.group.filter(|_| !cx.log.is_blank()) {
        let configuration = Box::new(cx.log.committed_configuration().clone());
        cx.send(to, Kind::Refer { group, configuration, ticket });
    }
}

/// Tells the members that the committed configuration has dropped who is in the group now.
pub(crate) fn refer_dropped(cx: &mut Context) {
    let (index, committed) = cx.log.configuration_at(cx.log.commit().index);
    let before = &cx.log.configuration_at(index.saturating_sub(1)).1;
    let is_gone = |key: Key| !committed.votes(key) && committed.member(key).is_none();
    let dropped = before.members().chain(&before.next).filter(|it| is_gone(it.key()));
    for name in dropped.map(|it| it.member.name.clone()).collect::<Vec<_>>() {
        refer(cx, name, None);
    }
}

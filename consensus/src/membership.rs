//! Adding and removing members, by joint consensus (Ongaro, 4.3).
//!
//! A joiner is first a learner, which gets the log and has no vote. Once it has caught up, and is
//! in touch with every voter that the leader hears, a joint configuration admits it. The same step
//! drops any earlier incarnation of its name.

use std::collections::BTreeMap;

use ordercast_protocol::{Level, MAX_MEMBERS, Member, Name};

use crate::{
    context::Context,
    log::{Body, Configuration, Key, Voter},
    replication::{Progress, Replication},
    wire::{Call, Kind, Peer},
};

/// How many election timeouts a learner may be silent before it is forgotten.
const LEARNER_TIMEOUTS: u32 = 8;

/// The changes that have been asked for, and are not yet in the log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Membership {
    /// Each with the highest level that it allows.
    joiners: Vec<(Member, Level)>,
    /// Members to drop, each unless it was admitted after the view given.
    removals: BTreeMap<Key, u64>,
}

impl Membership {
    pub(crate) fn joiners(&self) -> impl Iterator<Item = &Member> {
        self.joiners.iter().map(|(joiner, _)| joiner)
    }

    pub(crate) fn is_removing(&self, member: Key) -> bool {
        self.removals.contains_key(&member)
    }

    pub(crate) fn handle_join(&mut self, member: Member, highest: Level, is_leader: bool) {
        // The joiner asks again, but the sooner the better when many come at once.
        self.joiners.retain(|(joiner, _)| joiner.name != member.name);
        if is_leader && self.joiners.len() < MAX_MEMBERS {
            self.joiners.push((member, highest));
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

    /// Notes that the other voter called `name` in `applied` is to go. Returns false if there is
    /// none.
    pub(crate) fn request_removal(
        &mut self,
        cx: &Context,
        applied: &Configuration,
        name: &Name,
    ) -> bool {
        let voter = applied.voters.iter().find(|voter| voter.member.name == *name);
        let Some(voter) = voter.filter(|_| *name != cx.me.name && !cx.is_fixed) else {
            return false;
        };
        self.removals.insert(voter.key(), applied.view);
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
    pub(crate) fn start_next_change(&mut self, cx: &mut Context, replication: &Replication) {
        if cx.is_fixed || !is_settled(cx) {
            return;
        }
        self.forget_done_removals(cx);
        let change = self
            .removal(cx, replication)
            .or_else(|| self.promotion(cx, replication))
            .or_else(|| self.enrolment(cx, replication));
        if let Some(configuration) = change {
            cx.engine.propose(Body::Configuration(Box::new(configuration)), &mut cx.log);
        }
    }

    /// A leader never proposes to drop itself: it hands over, and its heir does.
    pub(crate) fn removal(&self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        let others = self.removals.keys().filter(|key| **key != cx.key);
        others.filter(|key| current.voter(**key).is_some()).find_map(|key| {
            let stay = current.voters.iter().filter(|voter| voter.key() != *key);
            joint(cx, replication, stay.cloned().collect())
        })
    }

    fn promotion(&self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        // A voter that only the leader can reach would be a liability as soon as the leader fails.
        let has_met_all = |learner: &Progress| {
            let heard = replication.heard(cx.now, cx.config.election).map(Progress::peer);
            let mut voters = heard.filter(|peer| current.votes(peer.key));
            voters.all(|voter| voter.name == learner.peer().name || learner.has_met(&voter.name))
        };
        let is_ready = |learner: &&Member| {
            let key = Key::of(learner);
            !self.is_removing(key)
                && replication.follower(key).is_some_and(|learner| {
                    learner.is_heard(cx.now, cx.config.heartbeat * 3)
                        && has_met_all(learner)
                        && learner.has_caught_up(cx)
                })
        };
        current.learners.iter().filter(is_ready).find_map(|learner| {
            let stay = current.voters.iter().filter(|voter| voter.member.name != learner.name);
            let new = Voter { member: learner.clone(), since: current.view + 1 };
            joint(cx, replication, stay.cloned().chain([new]).collect())
        })
    }

    /// The configuration with joiners as learners, without silent learners, and with new addresses.
    fn enrolment(&mut self, cx: &Context, replication: &Replication) -> Option<Configuration> {
        let current = cx.log.configuration();
        if self.joiners.is_empty() && current.learners.is_empty() && !has_moved(cx) {
            return None;
        }
        let mut next = current.clone();
        let patience = cx.config.election * LEARNER_TIMEOUTS;
        next.learners.retain(|learner| {
            let key = Key::of(learner);
            replication.follower(key).is_none_or(|learner| learner.silence(cx.now) < patience)
                && !self.is_removing(key)
        });
        // A rise counts as soon as it is in the log, since it did not wait for these joiners.
        let able = self.joiners.drain(..).filter(|(_, highest)| *highest >= cx.log.level());
        for joiner in able.map(|(joiner, _)| joiner).chain([cx.me.clone()]) {
            let key = Key::of(&joiner);
            if let Some(voter) = next.voters.iter_mut().find(|voter| voter.key() == key) {
                voter.member = joiner;
            } else if !next.learners.contains(&joiner) {
                next.learners.retain(|learner| learner.name != joiner.name);
                next.learners.push(joiner);
            }
        }
        next.view += u64::from(next.voters != current.voters);
        (next != *current && next.is_valid()).then_some(next)
    }

    fn forget_done_removals(&mut self, cx: &Context) {
        let (latest, committed) = (cx.log.configuration(), cx.log.committed_configuration());
        self.removals.retain(|key, view| match committed.voter(*key) {
            Some(voter) => voter.since <= *view,
            // Only a leaver in memory, which never comes back, asks for all views.
            None => *view == u64::MAX && latest.find(*key).is_some(),
        });
    }
}

/// The joint configuration that leads to `next`, if the members that are heard could commit it.
fn joint(cx: &Context, replication: &Replication, next: Vec<Voter>) -> Option<Configuration> {
    let mut joint = Configuration { next, ..cx.log.configuration().clone() };
    joint.learners.retain(|learner| joint.next.iter().all(|voter| voter.member != *learner));
    (joint.is_valid() && replication.hears_quorum(cx, &joint)).then_some(joint)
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

/// Tells the voters that the committed configuration has dropped who is in the group now.
pub(crate) fn refer_dropped(cx: &mut Context) {
    let (index, committed) = cx.log.configuration_at(cx.log.commit().index);
    let before = cx.log.configuration_at(index.saturating_sub(1)).1.electorate();
    let dropped = before.filter(|member| !committed.votes(Key::of(member)));
    for name in dropped.map(|member| member.name.clone()).collect::<Vec<_>>() {
        refer(cx, name, None);
    }
}

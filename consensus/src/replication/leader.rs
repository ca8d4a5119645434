//! The leader's followers: one [`Progress`] for each other member of the latest configuration.

use std::{collections::BTreeMap, time::Duration};

use ordercast_protocol::{InvalidMessage, Name, RunId, Time};

use super::progress::{Progress, SnapshotNeed};
use crate::{
    context::Context,
    early_commit::Voucher,
    log::{Configuration, Key, LogId},
    wire::{Ack, Call, Outcome, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Replication {
    followers: BTreeMap<Key, Progress>,
    /// The index of the configuration that `followers` reflects.
    tracked: Option<u64>,
}

impl Replication {
    /// Brings the followers in line with the latest configuration. Returns whether that is new.
    pub(crate) fn track(&mut self, cx: &Context) -> bool {
        let (index, configuration) = (cx.log.configuration_index(), cx.log.configuration());
        if self.tracked.replace(index) == Some(index) {
            return false;
        }
        self.followers.retain(|key, _| configuration.find(*key).is_some());
        // Guessing that it lacks only the last entry costs one refusal if wrong.
        let before_last = cx.log.after(cx.log.last().index.saturating_sub(2)).next();
        let start = before_last.map(|entry| entry.at).filter(|at| *at < cx.log.last());
        let start = start.unwrap_or(cx.log.commit());
        for peer in configuration.everyone().map(Peer::of).filter(|peer| peer.key != cx.key) {
            let (key, new) = (peer.key, || Progress::new(peer, start, cx.now));
            let follower = self.followers.entry(key).or_insert_with(new);
            follower.set_observer(configuration.only_observes(key));
        }
        true
    }

    /// Sends each follower what its window allows. Entries up to `urgent` do not wait for an
    /// application that is behind. `taken` says how many of a member's proposals have been taken.
    pub(crate) fn replicate(
        &mut self,
        cx: &mut Context,
        (urgent, voucher): (u64, &mut Voucher),
        taken: impl Fn(Key) -> Option<(RunId, u64)>,
    ) {
        if !cx.may_replicate() {
            return;
        }
        for (key, follower) in &mut self.followers {
            follower.replicate(cx, (urgent, voucher), taken(*key));
        }
    }

    /// Passes an acknowledgement on to the engine, which may commit.
    pub(crate) fn handle_ack(
        &mut self,
        cx: &mut Context,
        from: &Peer,
        ack: &Ack,
    ) -> Result<(), InvalidMessage> {
        let Some(follower) = self.followers.get_mut(&from.key) else { return Ok(()) };
        let is_ours = |at: LogId| at.index < cx.log.base().index || cx.log.contains(at);
        let claimed = if let Outcome::Holds(at) = ack.outcome { at } else { ack.commit };
        let valid = is_ours(claimed) && is_ours(ack.commit);
        InvalidMessage::unless(valid, "an acknowledgement names an entry that was never sent")?;
        let held = follower.handle_ack(cx.now, ack, &cx.log);
        // It may only be a late message, which the follower can tell and the leader cannot.
        if let Some(matched) = follower.lost_match(ack.outcome)
            && !cx.is_fixed
            && cx.log.configuration().votes(from.key)
        {
            cx.call(from, Call::Acknowledged(matched));
        }
        follower.count(cx, Some(held));
        Ok(())
    }

    /// Counts the acknowledgements that came before the leader's own copy was durable.
    pub(crate) fn handle_written(&mut self, cx: &mut Context) {
        for follower in self.followers.values_mut() {
            if cx.engine.is_leader() {
                follower.count(cx, None);
            }
        }
    }

    pub(crate) fn request_heartbeats(&mut self) {
        self.followers.values_mut().for_each(Progress::request_heartbeat);
    }

    /// Probes a new link at once, since whatever was on the old one is lost.
    pub(crate) fn handle_connected(&mut self, name: &Name) {
        self.named(name).for_each(Progress::request_heartbeat);
    }

    /// Acts on a hint that the process known as `name` is gone.
    pub(crate) fn suspect(&mut self, now: Time, name: &Name) {
        self.named(name).for_each(|follower| follower.suspect(now));
    }

    /// Counts the followers that hold the whole log as gaining ground. Call it before the log
    /// grows.
    pub(crate) fn credit_complete(&mut self, cx: &Context) {
        self.followers.values_mut().for_each(|follower| follower.credit_if_complete(cx));
    }

    /// The followers that should now get a snapshot.
    pub(crate) fn poll_snapshot_needs(
        &mut self,
        cx: &Context,
    ) -> impl Iterator<Item = (Key, SnapshotNeed)> {
        self.followers.iter_mut().filter_map(|(key, it)| Some((*key, it.poll_snapshot_need(cx)?)))
    }

    pub(crate) fn follower(&self, key: Key) -> Option<&Progress> {
        self.followers.get(&key)
    }

    pub(crate) fn follower_mut(&mut self, key: Key) -> Option<&mut Progress> {
        self.followers.get_mut(&key)
    }

    pub(crate) fn followers(&self) -> impl Iterator<Item = &Progress> {
        self.followers.values()
    }

    /// All followers but the observers.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = &Progress> {
        self.followers().filter(|follower| !follower.is_observer())
    }

    /// The followers that have answered within `span`.
    pub(crate) fn heard(&self, now: Time, span: Duration) -> impl Iterator<Item = &Progress> {
        self.followers().filter(move |follower| follower.is_heard(now, span))
    }

    /// Whether the leader and the followers that it hears could commit under `configuration`.
    pub(crate) fn hears_quorum(&self, cx: &Context, configuration: &Configuration) -> bool {
        let is_heard = |follower: &Progress| follower.is_heard(cx.now, cx.config.election);
        configuration.is_quorum(|key| key == cx.key || self.follower(key).is_some_and(is_heard))
    }

    /// Like [`hears_quorum`](Self::hears_quorum), without the voters that a learner of their name has
    /// outlived. A change that needs one of those would stop the group for good.
    pub(crate) fn can_rely_on_quorum(&self, cx: &Context, configuration: &Configuration) -> bool {
        let is_outlived = |voter: &Progress| {
            let namesakes = cx.log.configuration().learners.iter();
            let namesakes = namesakes.filter(|learner| learner.name == voter.peer().name);
            (namesakes.filter_map(|learner| self.follower(Key::of(learner))))
                .any(|learner| learner.silence(cx.now) < voter.silence(cx.now))
        };
        let is_there = |it: &Progress| it.is_heard(cx.now, cx.config.election) && !is_outlived(it);
        configuration.is_quorum(|key| key == cx.key || self.follower(key).is_some_and(is_there))
    }

    /// Whether no majority has answered for two election timeouts.
    pub(crate) fn has_lost_quorum(&self, cx: &Context) -> bool {
        let answers = |follower: &Progress| follower.silence(cx.now) < cx.config.election * 2;
        !cx.log
            .configuration()
            .is_quorum(|key| key == cx.key || self.follower(key).is_none_or(answers))
    }

    /// Whether each awaited follower that is heard can deliver up to `index` without this leader.
    pub(crate) fn is_commit_known(&self, cx: &Context, index: u64) -> bool {
        !self.awaited().any(|it| it.is_heard(cx.now, cx.config.election) && it.lacks_commit(index))
    }

    /// How far the slowest follower is that still gains ground. The log is kept for it.
    pub(crate) fn slowest_awaited(&self, cx: &Context) -> Option<LogId> {
        self.awaited().filter(|follower| follower.is_gaining(cx)).map(Progress::acked).min()
    }

    /// How far those followers are that are heard, and have yet to catch up after a snapshot.
    pub(crate) fn catching_up(&self, cx: &Context) -> impl Iterator<Item = LogId> {
        self.heard(cx.now, cx.config.election).filter(|it| it.is_catching_up()).map(Progress::acked)
    }

    /// A voter and the learner that is to replace it have one name.
    fn named(&mut self, name: &Name) -> impl Iterator<Item = &mut Progress> {
        self.followers.values_mut().filter(move |follower| follower.peer().name == *name)
    }
}

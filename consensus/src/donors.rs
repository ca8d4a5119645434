//! Keeps a member whose application has no state from passing its empty snapshot off as the state.
//!
//! Only the leader sends snapshots. If its own is empty and may not be the state, it asks the other
//! voters, and hands the lead to one that has a state. If none has, the empty snapshot is right.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::{Member, Name, SnapshotId};

use crate::{
    applied::Snapshot,
    context::Context,
    log::Key,
    replication::Replication,
    wire::{Call, Peer},
};

/// Any other request has the index of its snapshot, so the answer to this one is not kept.
const QUESTION: SnapshotId = SnapshotId(u64::MAX);

#[derive(Debug, Clone, Default)]
pub(crate) struct Donors {
    own: Option<bool>,
    /// Somebody waits to know `own`, so the application is to be asked for a snapshot.
    is_asked: bool,
    has_put_question: bool,
    others: BTreeMap<Key, bool>,
    told: BTreeSet<Name>,
}

impl Donors {
    /// Keeps only the application's word, for a member that enters another group.
    pub(crate) fn into_rejoining(self) -> Self {
        Self { own: self.own, ..Self::default() }
    }

    /// Whether this member's application has a state, once it has said.
    pub(crate) fn own(&self) -> Option<bool> {
        self.own
    }

    /// Takes the application's word, and returns its first, which is the one that counts.
    pub(crate) fn declare(&mut self, has_state: bool) -> bool {
        *self.own.get_or_insert(has_state)
    }

    pub(crate) fn ask_application(&mut self) {
        self.is_asked = true;
    }

    pub(crate) fn awaits_application(&self) -> bool {
        self.is_asked && self.own.is_none()
    }

    /// A request that serves only to learn `own`, for when no snapshot is worth taking. The log may get
    /// no further until a voter has been given the empty one.
    pub(crate) fn poll_question(&mut self) -> Option<SnapshotId> {
        let is_due = self.awaits_application() && !self.has_put_question;
        self.has_put_question |= is_due;
        is_due.then_some(QUESTION)
    }

    /// What `member` has said of its application.
    pub(crate) fn has_state(&self, member: Key) -> Option<bool> {
        self.others.get(&member).copied()
    }

    /// Whether the state is not this member's empty snapshot, or `None` while a voter that may have
    /// another has not said.
    pub(crate) fn is_state_elsewhere(&self, cx: &Context) -> Option<bool> {
        let others = cx.log.configuration().electorate().filter(|voter| voter.name != cx.me.name);
        let said: Vec<_> = others.map(|voter| self.has_state(Key::of(voter))).collect();
        match self.own {
            Some(true) => Some(false),
            _ if said.contains(&Some(true)) => Some(true),
            _ => (!said.contains(&None)).then_some(false),
        }
    }

    /// A new link may lead to a process that has not been told.
    pub(crate) fn handle_connected(&mut self, name: &Name) {
        self.told.remove(name);
    }

    pub(crate) fn handle_state_query(&mut self, cx: &mut Context, from: &Peer) {
        self.told.remove(&from.name);
        self.ask_application();
        self.tell_voters(cx);
    }

    pub(crate) fn handle_has_state(&mut self, cx: &Context, from: Key, has_state: bool) {
        self.others.retain(|key, _| cx.log.configuration().find(*key).is_some());
        self.others.insert(from, has_state);
    }

    /// Tells each voter once, so that a later leader knows whom to wait for.
    pub(crate) fn tell_voters(&mut self, cx: &mut Context) {
        let Some(has_state) = self.own.filter(|_| !cx.is_fixed) else { return };
        let configuration = cx.log.configuration();
        if self.told.len() > configuration.voters.len() {
            self.told.retain(|name| configuration.electorate().any(|voter| voter.name == *name));
        }
        let untold = configuration.electorate().filter(|voter| !self.told.contains(&voter.name));
        for peer in untold.map(Peer::of).collect::<Vec<_>>() {
            cx.call(&peer, Call::HasState(has_state));
            self.told.insert(peer.name);
        }
    }

    /// Asks the voters that have not said whether they have a state, this one included.
    pub(crate) fn ask_voters(&mut self, cx: &mut Context) {
        self.ask_application();
        let voters = cx.log.configuration().electorate().map(Peer::of);
        for peer in voters.filter(|it| self.has_state(it.key).is_none()).collect::<Vec<_>>() {
            cx.call(&peer, Call::StateQuery);
        }
    }

    /// Whether this leader can send `snapshot` as the group's state.
    pub(crate) fn may_donate(
        &self,
        cx: &Context,
        replication: &Replication,
        snapshot: &Snapshot,
    ) -> bool {
        !snapshot.is_empty()
            || self.own.is_some_and(|own| own || self.is_only_donor(cx, replication))
    }

    /// Whether no other voter could give a state, now or when it is back.
    fn is_only_donor(&self, cx: &Context, replication: &Replication) -> bool {
        let current = cx.log.configuration();
        let is_replaced = |voter: &Member| current.learners.iter().any(|it| it.name == voter.name);
        let could_donate = |voter: &Member| {
            let Some(follower) = replication.follower(Key::of(voter)) else { return false };
            let is_heard = follower.silence(cx.now) < cx.config.election;
            self.has_state(follower.peer().key).unwrap_or(is_heard)
                && !(is_heard && follower.needs_snapshot(&cx.log))
                && !is_replaced(voter)
        };
        !current.electorate().any(could_donate)
    }
}

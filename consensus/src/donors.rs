//! Keeps a member whose application has no state from passing its empty snapshot off as the state.
//!
//! Only the leader sends snapshots. If its own is empty and may not be the state, it asks the other
//! voters, and hands the lead to one that has a state. If none has, the empty snapshot is right.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::{Member, Name};

use crate::{
    Consensus,
    leader::Leader,
    ledger::Snapshot,
    roster::Key,
    wire::{Call, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Donors {
    /// Whether this member's application has a state, once it has said.
    pub(crate) own: Option<bool>,
    /// Somebody waits to know that, so the application is to be asked for a snapshot.
    pub(crate) is_asked: bool,
    others: BTreeMap<Key, bool>,
    told: BTreeSet<Name>,
}

impl Donors {
    /// What `member` has said of its application.
    pub(crate) fn has_state(&self, member: Key) -> Option<bool> {
        self.others.get(&member).copied()
    }

    /// A new link may lead to a process that has not been told.
    pub(crate) fn link(&mut self, name: &Name) {
        self.told.remove(name);
    }
}

impl Consensus {
    pub(crate) fn handle_state_query(&mut self, from: &Peer) {
        self.donors.told.remove(&from.name);
        self.donors.is_asked = true;
        self.tell_state();
    }

    pub(crate) fn handle_has_state(&mut self, from: Key, has_state: bool) {
        self.donors.others.retain(|key, _| self.log.roster().find(*key).is_some());
        self.donors.others.insert(from, has_state);
    }

    /// Tells each voter once, so that a later leader knows whom to wait for.
    pub(crate) fn tell_state(&mut self) {
        let Some(has_state) = self.donors.own.filter(|_| !self.is_fixed) else { return };
        let roster = self.log.roster();
        if self.donors.told.len() > roster.voters.len() {
            self.donors.told.retain(|name| roster.electorate().any(|voter| voter.name == *name));
        }
        let untold = roster.electorate().filter(|voter| !self.donors.told.contains(&voter.name));
        for peer in untold.map(Peer::of).collect::<Vec<_>>() {
            self.call(&peer, Call::HasState(has_state));
            self.donors.told.insert(peer.name);
        }
    }

    /// Whether `snapshot` can be sent as the group's state.
    pub(crate) fn may_donate(&self, snapshot: &Snapshot, leader: &Leader) -> bool {
        !snapshot.is_empty || self.donors.own.is_some_and(|own| own || self.is_only_donor(leader))
    }

    /// Whether no other voter could give a state, now or when it is back.
    fn is_only_donor(&self, leader: &Leader) -> bool {
        let roster = self.log.roster();
        let is_replaced = |voter: &Member| roster.learners.iter().any(|it| it.name == voter.name);
        let could_donate = |voter: &Member| {
            let Some(follower) = leader.followers.get(&Key::of(voter)) else { return false };
            let since = follower.heard.unwrap_or(follower.since);
            let is_heard = self.now.since(since) < self.config.election;
            self.donors.has_state(follower.peer.key).unwrap_or(is_heard)
                && !(is_heard && follower.needs_snapshot(&self.log))
                && !is_replaced(voter)
        };
        !roster.electorate().any(could_donate)
    }

    /// Asks the voters that have not said whether they have a state.
    pub(crate) fn ask_for_donors(&mut self) {
        self.donors.is_asked = true;
        let roster = self.log.roster();
        let unknown = roster.electorate().filter(|it| self.donors.has_state(Key::of(it)).is_none());
        for peer in unknown.map(Peer::of).collect::<Vec<_>>() {
            self.call(&peer, Call::StateQuery);
        }
    }
}

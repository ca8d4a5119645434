//! Which process has each name in one group.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use ordercast_protocol::{GroupId, Name};

use super::{
    hello::{ChannelId, Hello, ProcessId},
    limits,
    peers::{Peer, Peers},
};

/// One life of a group on one endpoint.
pub(super) type Claimant = (ProcessId, ChannelId);

#[derive(Default)]
pub(super) struct Holders(BTreeMap<Name, Holder>);

pub(super) struct Holder {
    pub(super) claimant: Claimant,
    /// The group that it last said it is in.
    pub(super) group: Option<GroupId>,
    /// Since when one side has refused the other. What its endpoint says after that does not count.
    pub(super) refused_since: Option<Instant>,
    /// Its endpoint lives on without the group.
    pub(super) is_closed: bool,
    /// Those that had this name before, latest last, and whether each was in a group.
    displaced: Vec<(Claimant, bool)>,
}

impl Holder {
    pub(super) fn heard(&self, peer: &Peer) -> Instant {
        self.refused_since.unwrap_or(peer.heard)
    }
}

impl Holders {
    #[inline]
    pub(super) fn get(&self, name: &Name) -> Option<&Holder> {
        self.0.get(name)
    }

    /// The holder of the name in `hello`, if it is on that very process.
    pub(super) fn on(&mut self, hello: &Hello) -> Option<&mut Holder> {
        self.0.get_mut(&hello.name).filter(|holder| holder.claimant.0 == hello.process)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &Holder)> {
        self.0.iter()
    }

    /// Whether another keeps its name from `claimant`, which greets with `hello`.
    ///
    /// A closed link alone does not free the name, or a duplicate could slip in during a redial.
    /// But only a successor can have the same address.
    pub(super) fn is_taken(
        &self,
        now: Instant,
        peers: &Peers,
        (hello, claimant): (&Hello, Claimant),
        takeover: Duration,
    ) -> bool {
        let Some(holder) = self.get(&hello.name) else { return false };
        let Some(peer) = peers.get(holder.claimant.0) else { return false };
        let is_joined = peer.link.is_some() && holder.refused_since.is_none();
        let holds = now - holder.heard(peer) < takeover
            && (is_joined || peer.hello.address != hello.address);
        // One that was only paused would otherwise take the name back at its successor's first pause.
        let was_displaced = holder.displaced.iter().any(|(old, _)| *old == claimant);
        holder.claimant != claimant
            && !peer.is_gone()
            && !holder.is_closed
            && (holds || was_displaced)
    }

    /// Whether `claimant` is a member whose name went to a process that is in no group.
    pub(super) fn is_member_displaced_by_outsider(&self, name: &Name, claimant: Claimant) -> bool {
        let holder = self.get(name).filter(|holder| holder.group.is_none());
        holder.is_some_and(|holder| holder.displaced.contains(&(claimant, true)))
    }

    /// Gives `name` to `claimant`, and returns the other that had it.
    pub(super) fn bind(&mut self, name: Name, claimant: Claimant) -> Option<Claimant> {
        let (mut displaced, mut predecessor) = (Vec::new(), None);
        if let Some(old) = self.0.remove(&name) {
            displaced = old.displaced;
            if old.claimant != claimant {
                displaced.retain(|(earlier, _)| *earlier != claimant);
                displaced.drain(..displaced.len().saturating_sub(limits::DISPLACED - 1));
                displaced.push((old.claimant, old.group.is_some()));
                predecessor = Some(old.claimant);
            }
        }
        let holder =
            Holder { claimant, group: None, refused_since: None, is_closed: false, displaced };
        self.0.insert(name, holder);
        predecessor
    }

    /// Forgets the holders whose processes have been forgotten.
    pub(super) fn prune(&mut self, peers: &Peers) {
        self.0.retain(|_, holder| peers.get(holder.claimant.0).is_some());
    }
}

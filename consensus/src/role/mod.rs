//! What a member is in the current term, and the state that lasts only as long as that.

mod handover;
mod leader;

use ordercast_protocol::Name;

pub(crate) use self::{handover::Succession, leader::Leader};
use crate::{
    context::Context,
    log::Key,
    replication::{Follower, Progress, Replication},
    wire::Peer,
};

#[derive(Debug, Clone)]
pub(crate) enum Role {
    /// A candidate, or a follower that knows of no leader. Only the engine tells them apart.
    Leaderless,
    Follower(Follower),
    Leader(Leader),
}

impl Role {
    pub(crate) fn is_leader(&self) -> bool {
        matches!(self, Self::Leader(_))
    }

    /// The leader, if this member is its follower.
    pub(crate) fn followed(&self) -> Option<&Peer> {
        if let Self::Follower(follower) = self { Some(follower.leader()) } else { None }
    }

    /// The leader, whether that is this member or another.
    pub(crate) fn leader<'a>(&'a self, cx: &'a Context) -> Option<&'a Name> {
        self.is_leader().then_some(&cx.me.name).or(self.followed().map(|leader| &leader.name))
    }

    /// The followers, if this member is their leader.
    pub(crate) fn replication(&self) -> Option<&Replication> {
        if let Self::Leader(leader) = self { Some(leader.replication()) } else { None }
    }

    pub(crate) fn replication_mut(&mut self) -> Option<&mut Replication> {
        if let Self::Leader(leader) = self { Some(leader.replication_mut()) } else { None }
    }

    pub(crate) fn progress_mut(&mut self, follower: Key) -> Option<&mut Progress> {
        self.replication_mut()?.follower_mut(follower)
    }

    /// Becomes the follower of `leader`, unless it is that already.
    pub(crate) fn follow(&mut self, cx: &mut Context, leader: &Peer) -> &mut Follower {
        if self.followed() != Some(leader) {
            *self = Self::Follower(Follower::new(cx, leader.clone()));
        }
        let Self::Follower(follower) = self else { unreachable!("it follows `leader` by now") };
        follower
    }

    pub(crate) fn stop_following(&mut self) {
        if let Self::Follower(_) = self {
            *self = Self::Leaderless;
        }
    }

    /// Whether it has lately heard a leader, or as the leader a majority.
    pub(crate) fn is_in_touch(&self, cx: &Context) -> bool {
        match self {
            Self::Leaderless => false,
            Self::Follower(follower) => follower.hears_leader(cx),
            Self::Leader(leader) => leader.replication().hears_quorum(cx, cx.log.configuration()),
        }
    }
}

//! Log replication (Ongaro, 3.5). [`Replication`] is the leader's side, and [`Follower`] the other.

mod follower;
mod install;
mod leader;
mod progress;

pub(crate) use self::{
    follower::Follower,
    leader::Replication,
    progress::{Progress, SnapshotNeed},
};

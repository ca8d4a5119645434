//! What an application holds: a configuration, and then the two ends of a running member.

pub(crate) mod application;
pub(crate) mod config;
mod follower;
pub(crate) mod pace;
pub(crate) mod receiver;
pub(crate) mod remote;
pub(crate) mod replica;
pub(crate) mod sender;
pub(crate) mod start;

//! How messages get into the log. [`Proposals`] is the sender's side, and [`Intake`] the leader's.

mod intake;
mod own;
mod proposer;

pub(crate) use self::{
    intake::Intake,
    own::{Mark, Proposals},
};

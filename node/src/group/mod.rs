//! A member of an ordered group: its settings, the handles that an application holds, and the driver
//! that runs it on an endpoint.

mod application_settings;
mod bulletin;
mod call;
mod config;
mod driver;
mod handoff;
mod metrics;
mod order;
mod pace;
mod receiver;
mod remote;
mod remote_error;
mod replica;
pub(crate) mod requests;
mod sender;
mod start;
mod status;
#[cfg(test)]
mod tests;

pub use self::{
    config::Config,
    order::{Order, UnknownOrder},
    receiver::{Delivery, Event, Receiver, SnapshotRequest},
    remote::Remote,
    remote_error::{RemoteError, RemoteErrorKind},
    replica::{Changes, ExecuteError, Replica, Replicated},
    sender::{Receipt, Sender},
    status::{PeerStatus, ReplicaStatus, SnapshotStatus, Status, Wait},
};

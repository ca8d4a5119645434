//! A member of an ordered group: its settings, the handles that an application holds, and the driver
//! that runs it on an endpoint.

mod application_settings;
mod barriers;
mod bulletin;
mod call;
mod config;
mod direct;
mod driver;
mod event;
mod handoff;
mod history;
mod init;
mod leader;
mod metrics;
mod once;
mod order;
mod outbox;
mod pace;
mod receiver;
mod remote;
mod remote_error;
mod replica;
pub(crate) mod requests;
mod sender;
mod sources;
mod start;
mod status;
mod switchboard;
#[cfg(test)]
mod tests;

pub use self::{
    config::Config,
    event::{Delivery, Event, Request, Responder, SnapshotRequest},
    history::History,
    leader::LeaderWatch,
    once::Placed,
    order::{Order, UnknownOrder},
    receiver::Receiver,
    remote::Remote,
    remote_error::{RemoteError, RemoteErrorKind},
    replica::{
        Changes, ExecuteError, LockError, LockGuard, MapWatch, Replica, Replicated, WatchError,
    },
    sender::{Receipt, Sender},
    status::{
        PeerStatus, ReplicaStatus, SnapshotProgress, SnapshotStage, SnapshotStatus, Status, Wait,
    },
};

/// Any longer timeout is taken as this, so that a deadline cannot overflow.
const LONGEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);

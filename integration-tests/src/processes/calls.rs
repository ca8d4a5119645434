//! What the campaign asks of a member process, and what that answers.

use std::time::Duration;

use ordercast::{Name, Status};
use serde::{Deserialize, Serialize};

use super::{fencing, jobs, linearizability::Call};

/// Some calls outlast a failover within this, and others end with their outcome unknown.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Call(Call),
    Job(jobs::Call),
    Lock(fencing::Call),
    Ready,
    Status,
    Remove(Name),
    Leave,
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    /// The state that the call found.
    Found(State),
    Job(jobs::Answer),
    /// The token, if the process counts on the lock.
    Holds(Option<u64>),
    /// The call will never take effect.
    Refused,
    Unknown,
    Ready,
    Status(Box<Status>),
    Removing(bool),
}

/// The register, and what shows where its value came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) value: u64,
    /// The process whose founding state this stems from. Two histories never share one.
    pub(super) founder: usize,
    /// How many commands have been applied, and a hash of them in their order.
    pub(super) applied: u64,
    pub(super) digest: u64,
}

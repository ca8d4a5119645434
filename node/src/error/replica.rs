use std::{io, sync::Arc};

use ordercast_replica::driver::Stop;

use super::RecvError;
use crate::{CodecError, Incompatible};

/// Why a replica stopped without being asked to. It leaves its group rather than differ from it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ReplicaError {
    /// The member failed.
    #[error(transparent)]
    Member(Arc<RecvError>),
    /// The machine's snapshot could not be encoded and read back, or one that came is of another
    /// type.
    #[error("cannot encode or decode a snapshot: {0}")]
    Snapshot(#[from] CodecError),
    /// The state machine panicked, or the runtime shut down.
    #[error("the state machine's task ended unexpectedly")]
    Aborted,
    /// A command in the group's order is not of this replica's type. Nothing from there on was
    /// applied.
    #[error(
        "the command at position {position} does not decode ({cause}): run code that can read it, \
         or start every member with `Config::skip_positions([{position}])`"
    )]
    #[non_exhaustive]
    Command {
        /// Its place in the order.
        position: u64,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// The group's snapshot is empty, because no member that made it had a state. Or the store of a
    /// [`StoredMachine`](crate::StoredMachine) must be replaced, and the log starts from no snapshot.
    #[error(
        "the group has no state to give: its snapshot was made by a member that keeps none, or the \
         log has no snapshot to replace the machine's own store, which must then be deleted"
    )]
    NoState,
    /// This code's codec or application versions do not fit the group, or the data directory.
    #[error(transparent)]
    Incompatible(Incompatible),
    /// Its [digest](crate::Machine::digest) differs from the majority's.
    #[error(
        "at position {position}, this replica's state differs from that of the majority: mend the \
         machine, and start this member with an empty data directory"
    )]
    #[non_exhaustive]
    Differs {
        /// Where the digests were taken.
        position: u64,
    },
    /// It has just joined, and cannot trust the state that it was given.
    #[error(
        "at position {position}, the replicas differ and none has a majority, so nobody can give \
         this member the state: remove the members that are wrong"
    )]
    #[non_exhaustive]
    Disputed {
        /// Where the digests were taken.
        position: u64,
    },
    /// The system had no thread to give.
    #[error("cannot start a thread for the state machine: {0}")]
    Thread(Arc<io::Error>),
}

impl ReplicaError {
    pub(crate) fn of(stop: Stop) -> Self {
        match stop {
            Stop::Command { position, cause } => Self::Command { position, cause },
            Stop::Snapshot(cause) => Self::Snapshot(cause),
            Stop::NoState => Self::NoState,
            Stop::Incompatible(cause) => Self::Incompatible(cause),
            Stop::Differs { position } => Self::Differs { position },
            Stop::Disputed { position } => Self::Disputed { position },
            other => Self::Snapshot(CodecError::custom(other)),
        }
    }

    pub(crate) fn of_thread(cause: io::Error) -> Self {
        Self::Thread(Arc::new(cause))
    }

    pub(crate) fn of_member(failure: RecvError) -> Self {
        match failure {
            RecvError::Incompatible(cause) => Self::Incompatible(cause),
            failure => Self::Member(Arc::new(failure)),
        }
    }
}

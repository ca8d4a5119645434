use std::sync::Arc;

use super::RecvError;
use crate::CodecError;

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
    /// The group's snapshot is empty, because no member that made it had a state.
    #[error("the group has no state to give: its snapshot was made by a member that keeps none")]
    NoState,
}

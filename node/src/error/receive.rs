use bytes::Bytes;
use ordercast_protocol::{Delivery, Halt, Name, Run};

use super::NeedsLevel;
use crate::{CodecError, Incompatible, StoreError};

/// Why [`Receiver::recv`](crate::Receiver::recv) gave no event. The member has stopped, unless a variant says otherwise.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecvError {
    /// This delivery is not of the expected type. Delivery goes on with the next.
    #[error("message {} of {} does not decode: {cause}", delivery.seq, delivery.sender.name)]
    Undecodable {
        /// The message as it came, with its position.
        delivery: Delivery<Bytes, Run>,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// An unconfirmed own message is not of the expected type. Delivery goes on.
    #[error("an unconfirmed message does not decode: {cause}")]
    UndecodableUnconfirmed {
        /// The message as it was sent.
        payload: Bytes,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// The disk is full or failing. What was being written was not acknowledged.
    #[error(transparent)]
    Storage(#[from] StoreError),
    /// The group has a live member of this name already.
    #[error("duplicate name: another running process is called {0}; stop it, or take another name")]
    DuplicateName(Name),
    /// The file of [`found_once`](crate::Config::found_once) could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    FoundOnce {
        /// What was given.
        path: std::path::PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The member stopped rather than differ from its group.
    #[error(transparent)]
    Halted(Halt),
    /// The member's task panicked, or its runtime shut down.
    #[error("the member's task ended unexpectedly")]
    Aborted,
    /// The application has a state and dropped a [`SnapshotRequest`](crate::SnapshotRequest), or panicked
    /// while it held one. The member left, since an empty answer would have passed for the state.
    #[error(
        "the application has given its state before, but dropped a request for it, or it panicked over one"
    )]
    StateWithheld,
    /// The member is a replica, and the group has refused its code at the door.
    #[error(transparent)]
    Incompatible(Incompatible),
    /// A direct message or a request is not of the expected type. A request is declined, and
    /// delivery goes on.
    #[error("a direct message or request of {from} does not decode: {cause}")]
    #[non_exhaustive]
    UndecodableDirect {
        /// Who sent it.
        from: Name,
        /// The message as it came.
        payload: Bytes,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// The member was to [observe](crate::Config::observer), and its group cannot have observers.
    #[error("cannot join as an observer: {0}")]
    NeedsLevel(NeedsLevel),
}

use std::{io, path::PathBuf};

use ordercast_protocol::{InvalidName, Name};

use super::ReplicaError;
use crate::{Address, BindError, Exposed, InvalidAddress, StoreError};

/// Why a member did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The name of a member or of the group is not allowed.
    #[error("{text:?} is not a name: {cause}")]
    Name {
        /// What was given.
        text: String,
        /// What is wrong with it.
        cause: InvalidName,
    },
    /// An address is malformed.
    #[error(transparent)]
    Address(#[from] InvalidAddress),
    /// A setting is out of range, or conflicts with another.
    #[error("{0}")]
    Settings(String),
    /// There is neither a key nor an opt-in for listening beyond loopback.
    #[error(transparent)]
    Exposed(#[from] Exposed),
    /// The address is in use, or is not this machine's.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// What was given.
        address: Address,
        /// What the system said.
        cause: io::Error,
    },
    /// The file of [`found_once`](crate::Config::found_once) cannot be looked for, or cannot be created.
    #[error("cannot write {}: {cause}", path.display())]
    FoundOnce {
        /// What was given.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The data directory is locked, damaged, or another's. It was left untouched.
    #[error(transparent)]
    Storage(#[from] StoreError),
    /// The state machine cannot read its own state, or what the data directory holds. The directory
    /// was left untouched.
    #[error(transparent)]
    Replica(#[from] ReplicaError),
}

impl From<BindError> for StartError {
    fn from(error: BindError) -> Self {
        match error {
            BindError::Name { text, cause } => Self::Name { text, cause },
            BindError::Address(error) => Self::Address(error),
            BindError::OperatorsWithoutTls => Self::Settings(error.to_string()),
            BindError::Exposed(error) => Self::Exposed(error),
            BindError::Listen { address, cause } => Self::Listen { address, cause },
        }
    }
}

pub(crate) fn parse_name(text: &str) -> Result<Name, StartError> {
    text.parse().map_err(|cause| StartError::Name { text: text.into(), cause })
}

pub(crate) fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), StartError> {
    if holds { Ok(()) } else { Err(StartError::Settings(otherwise.into())) }
}

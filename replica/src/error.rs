//! Why a command has no output, and why a replica stops.

use ordercast_protocol::Name;

use crate::{CodecError, CommandId};

/// Why a command gave no output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// It cannot be encoded, or cannot be read back. It was not sent.
    #[error("the command cannot be encoded: {0}")]
    Encode(#[from] CodecError),
    /// It is over the group's limit. It was not sent.
    #[error("the command takes {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its encoded size.
        bytes: usize,
        /// The most that a command may take.
        limit: usize,
    },
    /// The member is leaving, or has stopped. The command was not sent.
    #[error("this member is leaving, or has stopped")]
    Closed,
    /// The member was not ready, or had no room, in time. The command was not sent.
    #[error("the group could not take the command in time, and it was not sent")]
    Busy,
    /// The group's application version is too low for the command. It was not applied.
    #[error(
        "the command needs application version {needed}, and the group is at {group}{}",
        held_by(lacking)
    )]
    #[non_exhaustive]
    NeedsVersion {
        /// What [`version_for`](crate::Machine::version_for) gave.
        needed: u32,
        /// The group's version.
        group: u32,
        /// The members that are not known to allow the version that is needed.
        lacking: Vec<Name>,
    },
    /// The group is still at the level of version 0.1.0. The command was not sent.
    #[error("a `Machine` needs its group at level 2, and it is at level 1{}", held_by(lacking))]
    NeedsLevel {
        /// The members that are of that release, or are held at its level.
        lacking: Vec<Name>,
    },
    /// The command was sent, and time ran out or the member stopped. To settle it, send the same
    /// command with this id, at any member.
    #[error("the outcome is unknown: send the command again with the id {0} to learn it")]
    Unknown(CommandId),
    /// The outcome is unknown, and cannot be asked for: at application version 0, commands have no ids.
    #[error("the outcome is unknown: the command may have been applied, or may yet be")]
    Unconfirmed,
    /// The group no longer knows whether a command with this id was applied, and has not applied it now.
    #[error("the id {0} has expired: the group no longer knows whether it was applied")]
    Expired(CommandId),
    /// The id's session begins over a minute after the agreed time. The command was not applied.
    #[error("the session of the id {0} begins in the future: the clock that made it is wrong")]
    FutureSession(CommandId),
    /// A command with this id was applied earlier, and its output is no longer kept.
    #[error("the command with the id {0} was applied earlier, and its output is no longer kept")]
    OutputGone(CommandId),
}

fn held_by(members: &[Name]) -> String {
    let names: Vec<_> = members.iter().map(Name::as_str).collect();
    if names.is_empty() { String::new() } else { format!(", held there by {}", names.join(", ")) }
}

/// Why some code cannot be a replica in a group, or open its data directory.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Incompatible {
    /// The group was founded with another codec.
    #[error("the group's codec is {group:?}, and this code's is {own:?}")]
    #[non_exhaustive]
    Codec {
        /// The name of the group's.
        group: String,
        /// The name of the code's.
        own: String,
    },
    /// The group's application version has risen above the code's.
    #[error(
        "the group is at application version {group}, and this code is too old: it has {}",
        version_in_words(*own)
    )]
    #[non_exhaustive]
    TooOld {
        /// The group's version.
        group: u32,
        /// The code's [`VERSION`](crate::Machine::VERSION), or 0 for a
        /// [`StateMachine`](crate::StateMachine).
        own: u32,
    },
    /// The code no longer reads what the group has sent or stored.
    #[error(
        "the group's state has {}, and this code reads none before {oldest}: lower its \
         `OLDEST_VERSION`, or upgrade in steps",
        version_in_words(*group)
    )]
    #[non_exhaustive]
    TooNew {
        /// The version of the group, or of its stored snapshot.
        group: u32,
        /// The code's [`OLDEST_VERSION`](crate::Machine::OLDEST_VERSION).
        oldest: u32,
    },
}

fn version_in_words(version: u32) -> String {
    match version {
        0 => "application version 0, which is that of a `StateMachine`".into(),
        _ => format!("application version {version}"),
    }
}

/// Why a replica stops rather than differ from its group.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// A command does not decode.
    #[error("the command at position {position} does not decode: {cause}")]
    Command {
        /// Its place in the order.
        position: u64,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// The machine's snapshot cannot be read back, or the group's is of another type.
    #[error("cannot encode or decode a snapshot: {0}")]
    Snapshot(#[from] CodecError),
    /// The group's snapshot is empty, because no member that made it had a state.
    #[error("the group has no state to give")]
    NoState,
    /// This code does not fit the group.
    #[error(transparent)]
    Incompatible(#[from] Incompatible),
    /// Its digest differs from the majority's.
    #[error("at position {position}, this replica's state differs from that of the majority")]
    Differs {
        /// Where the digests were taken.
        position: u64,
    },
    /// It has just joined, and no digest has a majority among those that could have given it the state.
    #[error("at position {position}, the replicas differ and none has a majority")]
    Disputed {
        /// Where the digests were taken.
        position: u64,
    },
}

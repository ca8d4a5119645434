//! What two ends tell each other before they link, and why they may not.

use std::{fmt::Display, io};

use ordercast_protocol::{GroupId, Name};
use serde::{Deserialize, Serialize};

use super::wire::Wire;
use crate::{Address, Order};

/// The dialler's first frame.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Greeting {
    /// `attempt` counts the dials of this process.
    Member {
        hello: Hello,
        attempt: u64,
    },
    Operator(Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Remove(Name),
    /// Since wire 2.
    Retire,
}

impl Request {
    pub(super) fn exists_in(&self, wire: Wire) -> bool {
        wire >= Wire::Two || !matches!(self, Self::Retire)
    }
}

/// Who a process is, and the settings that a group must share.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) name: Name,
    /// Random, and new at every start, even when the incarnation is kept on disk.
    pub(crate) process: u64,
    pub(crate) address: Address,
    pub(crate) group: Name,
    pub(crate) group_id: Option<GroupId>,
    pub(crate) order: Order,
    pub(crate) safe: bool,
    pub(crate) max_message_bytes: u64,
    /// Sorted, with the sender's own name. A joiner has none, nor has a member whose group is on disk.
    pub(crate) founders: Vec<Name>,
}

/// Each end's answer to the other's [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Welcome,
    NameInUse,
    Refused(String),
}

/// Why there is no link. Each text completes "cannot link with PEER: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it does not speak the ordercast protocol")]
    Stranger,
    #[error("it speaks wire version {0}, and this side versions 1 to {newest}", newest = Wire::NEWEST as u8)]
    Version(u8),
    #[error("it speaks wire version 1, which has no such request: upgrade it first")]
    TooOld,
    #[error("it has no group key, and this side requires one")]
    KeyMissingThere,
    #[error("it requires a group key, and this side has none (--key-file)")]
    KeyMissingHere,
    #[error("the two sides have different group keys")]
    WrongKey,
    #[error("its {setting} is {theirs}, and here it is {ours}")]
    Differs { setting: &'static str, theirs: String, ours: String },
    #[error(
        "it belongs to another group of the same name, founded separately (id {theirs}, here \
         {ours}): such groups never merge, so one must stop, and its members join the other"
    )]
    OtherGroup { theirs: GroupId, ours: GroupId },
    #[error("{expected} was expected at that address, and {found} answered")]
    Misdialled { expected: Name, found: Name },
    #[error("duplicate name: another running process is called {0}")]
    Duplicate(Name),
    #[error("duplicate name: another running process has this member's name")]
    OwnNameInUse,
    #[error("the address leads back to this member")]
    Itself,
    #[error("there are too many peers")]
    Crowded,
    #[error("it refuses this member, and says: {0}")]
    Said(String),
}

impl Hello {
    /// Whether the two processes mean the same group, even if they cannot link.
    pub(super) fn means_same_group(&self, theirs: &Self) -> bool {
        self.group == theirs.group && self.order == theirs.order
    }

    /// Whether the process that sent `theirs` can be in one group with this one.
    pub(super) fn matches(&self, theirs: &Self) -> Result<(), Refusal> {
        same("group", &self.group, &theirs.group)?;
        same("order", &self.order, &theirs.order)?;
        let switch = |on| if on { "on" } else { "off" };
        same("safe delivery", switch(self.safe), switch(theirs.safe))?;
        same("message size limit", self.max_message_bytes, theirs.max_message_bytes)?;
        match self.group_id.zip(theirs.group_id) {
            Some((ours, theirs)) if ours != theirs => Err(Refusal::OtherGroup { theirs, ours }),
            _ if self.name == theirs.name => Err(Refusal::OwnNameInUse),
            // The lists say who founds, which no longer matters to two members of one group.
            Some(_) => Ok(()),
            None if self.founders.is_empty() || theirs.founders.is_empty() => Ok(()),
            None => {
                let list =
                    |names: &[Name]| names.iter().map(Name::as_str).collect::<Vec<_>>().join(" ");
                same("list of founders", list(&self.founders), list(&theirs.founders))
            }
        }
    }
}

fn same<T: PartialEq + Display>(setting: &'static str, ours: T, theirs: T) -> Result<(), Refusal> {
    if ours == theirs {
        return Ok(());
    }
    Err(Refusal::Differs { setting, theirs: format!("`{theirs}`"), ours: format!("`{ours}`") })
}

impl Verdict {
    const MAX_CHARS: usize = 300;

    pub(super) fn of(decision: &Result<(), Refusal>) -> Self {
        match decision {
            Ok(()) => Self::Welcome,
            Err(Refusal::Duplicate(_) | Refusal::OwnNameInUse) => Self::NameInUse,
            Err(refusal) => Self::Refused(Self::printable(&refusal.to_string())),
        }
    }

    pub(super) fn into_decision(self) -> Result<(), Refusal> {
        match self {
            Self::Welcome => Ok(()),
            Self::NameInUse => Err(Refusal::OwnNameInUse),
            Self::Refused(reason) => Err(Refusal::Said(Self::printable(&reason))),
        }
    }

    /// A peer's words go into the log, where they must stay one short line.
    fn printable(text: &str) -> String {
        text.chars().filter(|c| !c.is_control()).take(Self::MAX_CHARS).collect()
    }
}

//! What a process says of itself, and of each group that it has open.

use std::fmt::Display;

use ordercast_protocol::{GroupId, Name, standing::Standing};
use ordercast_replica::{Incompatible, driver::Support};

use super::refusal::Refusal;
use crate::Address;

/// Tells one process from another. It is random, and new at every start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProcessId(pub(super) u64);

/// An endpoint's number for one of its groups. No number is used twice, so a group that is closed
/// and opened again is seen as a member that restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChannelId(pub(super) u64);

/// Which of a group's two protocols a message is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plane {
    /// Its order and its membership.
    Group,
    /// Its direct messages, requests and replies. Wire 1 has no frame for them.
    Direct,
}

impl ChannelId {
    /// Stands for the number that wire 1 does not give its one group. Others count from 1.
    pub(super) const OF_WIRE_1: Self = Self(0);
}

/// Who an endpoint is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) name: Name,
    pub(super) process: ProcessId,
    pub(crate) address: Address,
}

/// What the members of one group must share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) group: Name,
    pub(crate) group_id: Option<GroupId>,
    /// Names the protocol that runs on the channel.
    pub(crate) order: String,
    pub(crate) safe: bool,
    pub(crate) max_message_bytes: u64,
    /// Sorted, with the sender's own name. A joiner has none, nor has a member whose group is on disk.
    pub(crate) founders: Vec<Name>,
    pub(crate) replica: Option<ReplicaTerms>,
}

/// What a member that keeps a state machine says of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ReplicaTerms {
    pub(crate) support: Support,
    /// The application version, once the member has caught up with its group.
    pub(crate) group_version: Option<u32>,
}

/// One group of an endpoint, as it is shown to one peer. Each offer replaces the one before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(super) channel: ChannelId,
    pub(super) terms: Terms,
    pub(super) standing: Option<Standing>,
    /// What the sender makes of the receiver's channel of that number.
    pub(super) answer: Option<(ChannelId, Verdict)>,
}

/// One side's answer to the other's [`Hello`] or [`Offer`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    Welcome,
    NameInUse,
    Refused(String),
}

impl Hello {
    /// For a process that has just started.
    pub(super) fn new(name: Name, address: Address) -> Self {
        Self { name, process: ProcessId(crate::random()), address }
    }
}

impl Terms {
    /// Whether the two sides mean the same group, even if they cannot link.
    pub(super) fn means_same_group(&self, theirs: &Self) -> bool {
        self.group == theirs.group && self.order == theirs.order
    }

    /// Whether a member with `theirs` can be in one group with this one.
    pub(super) fn matches(&self, theirs: &Self, is_namesake: bool) -> Result<(), Refusal> {
        same("group", &self.group, &theirs.group)?;
        same("order", &self.order, &theirs.order)?;
        let switch = |on| if on { "on" } else { "off" };
        same("safe delivery", switch(self.safe), switch(theirs.safe))?;
        same("message size limit", self.max_message_bytes, theirs.max_message_bytes)?;
        let ids = self.group_id.zip(theirs.group_id);
        if let Some((ours, theirs)) = ids.filter(|(ours, theirs)| ours != theirs) {
            return Err(Refusal::OtherGroup { theirs, ours });
        }
        self.admits_code_of(theirs).map_err(Refusal::TheirCode)?;
        theirs.admits_code_of(self).map_err(Refusal::OwnCode)?;
        // A `StateMachine` has no say in the codec of the machine that takes over from it.
        let codec =
            |terms: &Self| Some(terms.replica.as_ref()?.support.clone()).filter(|it| it.newest > 0);
        if let Some((ours, theirs)) = codec(self).zip(codec(theirs)) {
            same("codec", ours.codec, theirs.codec)?;
        }
        match ids {
            _ if is_namesake => Err(Refusal::OwnNameInUse),
            // The lists say who founds, which no longer matters to two members of one group.
            Some(_) => Ok(()),
            None if self.founders == theirs.founders => Ok(()),
            None if self.founders.is_empty() || theirs.founders.is_empty() => Ok(()),
            None => {
                let list =
                    |names: &[Name]| names.iter().map(Name::as_str).collect::<Vec<_>>().join(" ");
                same("list of founders", list(&self.founders), list(&theirs.founders))
            }
        }
    }

    fn admits_code_of(&self, other: &Self) -> Result<(), Incompatible> {
        let (Some(ReplicaTerms { support, group_version: Some(version) }), Some(theirs)) =
            (&self.replica, &other.replica)
        else {
            return Ok(());
        };
        match theirs.support.check(&support.codec, *version) {
            // The version may have risen since, and this member may need the other to learn that.
            Err(Incompatible::TooNew { .. }) if other.group_id.is_some() => Ok(()),
            verdict => verdict,
        }
    }
}

fn same<T: PartialEq + Display>(setting: &'static str, ours: T, theirs: T) -> Result<(), Refusal> {
    if ours == theirs {
        return Ok(());
    }
    let quoted = |value: T| format!("`{}`", printable(&value.to_string()));
    Err(Refusal::Differs { setting, theirs: quoted(theirs), ours: quoted(ours) })
}

impl Verdict {
    pub(super) fn of(decision: &Result<(), Refusal>) -> Self {
        match decision {
            Ok(()) => Self::Welcome,
            Err(Refusal::Duplicate(_) | Refusal::OwnNameInUse) => Self::NameInUse,
            Err(refusal) => Self::Refused(printable(&refusal.to_string())),
        }
    }

    pub(super) fn decision(&self) -> Result<(), Refusal> {
        match self {
            Self::Welcome => Ok(()),
            Self::NameInUse => Err(Refusal::OwnNameInUse),
            Self::Refused(reason) => Err(Refusal::Said(printable(reason))),
        }
    }
}

/// A peer's words go into the log, where they must stay one short line.
pub(crate) fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    text.chars().filter(|c| !c.is_control()).take(MAX_CHARS).collect()
}

//! What a member holds back and whom it waits for, as figures and as a sentence.

use std::{fmt, time::Duration};

use ordercast_protocol::{GroupId, Level, Name, Reason, View};
use serde::{Deserialize, Serialize};

use crate::{NotReady, Order};

/// One member's account of its group. `Display` gives it as one plain sentence, such as
/// "12 messages held for 3.2 s: waiting for c to vote, last heard 3.1 s ago".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The member that reports.
    pub name: Name,
    /// Its group.
    pub group: Name,
    /// Which group of that name it is in, once it has found one. A group that is founded again,
    /// regroups, or is recovered or restored has a new id, and may use old positions again.
    #[serde(default)]
    pub group_id: Option<GroupId>,
    /// The group's order.
    pub order: Order,
    /// The latest view handed to its application, or `None` while it is not in the group.
    pub view: Option<View>,
    /// Whether it is in a group that can deliver, and has caught up with it. A view alone does not
    /// say so: a durable member reads its last view from its disk.
    #[serde(default)]
    pub ready: bool,
    /// The level that the group has agreed, which says what its members may send and store.
    #[serde(default)]
    pub level: Level,
    /// The members that keep the group from the newest level of the reporting member's release. They
    /// are of an older release, or are [held](crate::Config::hold_level), or are not heard.
    #[serde(default)]
    pub level_held_by: Vec<Name>,
    /// The sequencer or leader, if there is one.
    pub leader: Option<Name>,
    /// Messages delivered since it started.
    pub delivered: u64,
    /// Messages received and not yet delivered.
    pub held_back: usize,
    /// Own messages that still take room in the send buffer.
    pub buffered_messages: usize,
    /// The size of those messages.
    pub buffered_bytes: usize,
    /// How long it has been waiting without delivering anything, to within a quarter of a second.
    pub stalled_for: Duration,
    /// Whom it waits for, the likeliest cause of a stall first.
    pub waits: Vec<Wait>,
    /// The other members.
    pub peers: Vec<PeerStatus>,
    /// Recent refusals and faults on its connections, and whatever else keeps it out of a group.
    pub warnings: Vec<String>,
    /// How its state machine stands, if it is a replica.
    #[serde(default)]
    pub replica: Option<ReplicaStatus>,
    /// The snapshot that it is at work on.
    #[serde(default)]
    pub snapshot_progress: Option<SnapshotProgress>,
}

/// How far a member has got with a snapshot. `Display` gives it in words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotProgress {
    /// What it is doing.
    pub stage: SnapshotStage,
    /// How much of that is done.
    pub bytes: u64,
    /// How much there is in all, if that is known.
    pub total: Option<u64>,
}

/// What a member does with a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SnapshotStage {
    /// It encodes its machine's state.
    Writing,
    /// Another member sends it the group's.
    Receiving,
    /// Its machine takes that in.
    Restoring,
}

impl SnapshotStage {
    pub(super) const ALL: [Self; 3] = [Self::Writing, Self::Receiving, Self::Restoring];

    pub(super) fn keyword(self) -> &'static str {
        match self {
            Self::Writing => "writing",
            Self::Receiving => "receiving",
            Self::Restoring => "restoring",
        }
    }
}

impl fmt::Display for SnapshotProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} a snapshot, {} ", self.stage.keyword(), self.bytes)?;
        match self.total {
            Some(total) => write!(f, "of {total} bytes"),
            None => f.write_str("bytes so far"),
        }
    }
}

/// How one member's copy of a state machine stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// The last position that the machine holds.
    pub applied: u64,
    /// How many messages have reached this member, and have not been applied. A member that is cut
    /// off does not know what it misses, and is not [ready](Status::ready).
    pub lag: u64,
    /// The last snapshot that it took or restored since it started.
    pub snapshot: Option<SnapshotStatus>,
    /// The group's application version. That of a [`StateMachine`](crate::StateMachine) is 0.
    pub version: u32,
    /// The [version](crate::Machine::VERSION) of this member's code.
    pub code_version: u32,
    /// The members that keep the group below that. They run older code, or are
    /// [held](crate::Config::hold_version), or have not said.
    pub version_held_by: Vec<Name>,
    /// Where the replicas last compared [digests](crate::Machine::digest), if none had a majority there.
    pub disputed_at: Option<u64>,
    /// Its system's time disagrees with the others', so it goes by theirs.
    pub is_clock_wrong: bool,
    /// How many messages a [`Machine`](crate::Machine) has passed over since it started, because they
    /// were not sent as commands.
    pub foreign_messages: u64,
}

/// A snapshot of a state machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotStatus {
    /// The last position that it includes.
    pub position: u64,
    /// Its size.
    pub bytes: u64,
    /// How long ago this member took or restored it.
    pub age: Duration,
}

impl ReplicaStatus {
    /// What an operator should act on.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let dispute = self.disputed_at.map(|position| {
            format!(
                "the replicas differ at position {position}, and none has a majority: no member can \
                 join until those that are wrong are removed"
            )
        });
        let clock = self.is_clock_wrong.then(|| "its clock disagrees with the others'".to_owned());
        dispute.into_iter().chain(clock)
    }
}

/// Something that one member must do before the reporting one can go on. `Display` completes
/// "waiting for".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// Who must act. It can be the reporting member.
    pub member: Name,
    /// What is needed from it.
    #[serde(with = "reason")]
    pub reason: Reason,
}

/// How far along another member is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The member.
    pub name: Name,
    /// Whether a working connection to it exists.
    pub linked: bool,
    /// How many of the messages sent to it from here it has not confirmed.
    pub lag: u64,
    /// How long ago it was last heard, if ever.
    pub silent_for: Option<Duration>,
}

impl Status {
    /// The same as [`ready`](Self::ready), with a reason.
    ///
    /// # Errors
    /// The member is not ready.
    pub fn readiness(&self) -> Result<(), NotReady> {
        let cause = match (self.ready, &self.snapshot_progress) {
            (true, _) => return Ok(()),
            (false, Some(progress)) => format!("it is {progress}"),
            _ if self.view.is_none() || !self.waits.is_empty() => self.to_string(),
            _ => "it has yet to catch up with its group, or is leaving it".into(),
        };
        Err(NotReady { reason: [&[cause], &self.warnings[..]].concat().join("; ") })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.stalled_for.as_secs_f64();
        let Some(wait) = self.waits.first() else {
            return match &self.view {
                Some(view) => write!(f, "in view {}, and waiting for nobody", view.id),
                None => write!(
                    f,
                    "outside the group for {seconds:.1} s: no member of it has answered, or none has founded it"
                ),
            };
        };
        match (self.held_back, &self.view) {
            (0, None) => f.write_str("outside the group")?,
            (0, Some(_)) => f.write_str("nothing delivered")?,
            (1, _) => f.write_str("1 message held")?,
            (held, _) => write!(f, "{held} messages held")?,
        }
        write!(f, " for {seconds:.1} s: waiting for {wait}")?;
        match self.peers.iter().find(|peer| peer.name == wait.member).map(|peer| peer.silent_for) {
            Some(Some(silence)) => write!(f, ", last heard {:.1} s ago", silence.as_secs_f64())?,
            Some(None) => f.write_str(", never heard")?,
            None => {}
        }
        let alike = self.waits[1..].iter().filter(|other| other.reason == wait.reason);
        let alike: Vec<_> = alike.map(|other| other.member.as_str()).collect();
        if alike.is_empty() { Ok(()) } else { write!(f, "; likewise for {}", alike.join(", ")) }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.member, reason::words(self.reason).1)
    }
}

/// A reason travels as a keyword, which stays the same when reasons are added.
pub(super) mod reason {
    use ordercast_protocol::Reason::{self, *};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    const WORDS: [(Reason, &str, &str); 11] = [
        (Gap, "gap", "resend a missing message"),
        (Cause, "cause", "supply a message that a held one depends on"),
        (Order, "order", "put messages in order"),
        (Vote, "vote", "vote"),
        (Acknowledgement, "acknowledgement", "confirm what it holds"),
        (Application, "application", "have its application take the deliveries"),
        (Majority, "majority", "come back, as those that are heard are no majority"),
        (Founder, "founder", "start and found the group"),
        (Admission, "admission", "let this member in"),
        (ViewChange, "view_change", "finish its part of a view change"),
        (Storage, "storage", "finish a write to its disk"),
    ];

    /// The keyword, and what completes "waiting for NAME to".
    pub(crate) fn words(reason: Reason) -> (&'static str, &'static str) {
        let row = WORDS.iter().find(|row| row.0 == reason);
        row.map_or(("other", "act"), |&(_, keyword, phrase)| (keyword, phrase))
    }

    pub(crate) fn named(keyword: &str) -> Option<Reason> {
        WORDS.iter().find(|row| row.1 == keyword).map(|row| row.0)
    }

    pub(super) fn serialize<S: Serializer>(reason: &Reason, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(words(*reason).0)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Reason, D::Error> {
        named(&String::deserialize(from)?).ok_or_else(|| Error::custom("an unknown reason"))
    }
}

//! What members say to each other.
//!
//! Formats that spell out names must stay readable, so variants and fields keep their released
//! ones.

use bytes::Bytes;
use ordercast_protocol::{
    GroupId, Incarnation, Level, MAX_MEMBERS, Member, Name, Office, RunId, Versioned,
    founding::{Charter, Hello, Origin, StateDigest},
};
use serde::{Deserialize, Serialize};

use crate::{
    applied::Snapshot,
    config::COUNTER_LIMIT,
    log::{Batch, Body, Configuration, Key, LogId},
};

/// What travels between the members of a [`Consensus`](crate::Consensus) group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message(pub(crate) Kind);

impl Versioned for Message {
    #[inline]
    fn for_wire_1(self) -> Option<Self> {
        match self.0 {
            Kind::Origin { .. } | Kind::JoinAsObserver { .. } => None,
            Kind::Refer { group, mut configuration, ticket } => {
                (configuration.observers, configuration.abstainers) = (Vec::new(), Vec::new());
                Some(Self(Kind::Refer { group, configuration, ticket }))
            }
            Kind::Call { ref call, .. } if call.needs_wire_2() => None,
            Kind::JoinWithLevel { member, group, .. } => Some(Self(Kind::Join { member, group })),
            kind => Some(Self(kind.split().0)),
        }
    }

    fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        let (proposed, bodies) = match &self.0 {
            Kind::Call { call: Call::Propose { batch, .. }, .. } => (Some(batch), &[][..]),
            Kind::Call { call: Call::Append(append), .. } => (None, &append.bodies[..]),
            _ => (None, &[][..]),
        };
        let logged = bodies.iter().filter_map(Body::batch);
        proposed.into_iter().chain(logged).filter_map(|batch| batch.piece.bytes())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Hello(Hello),
    Charter {
        charter: Charter,
        ticket: u64,
    },
    /// Asks to be in the group, at this address.
    Join {
        member: Member,
        group: Option<GroupId>,
    },
    /// The committed configuration, for an outsider. It repeats the ticket of a hello that it
    /// answers.
    Refer {
        group: GroupId,
        #[serde(rename = "roster")]
        configuration: Box<Configuration>,
        ticket: Option<u64>,
    },
    Call {
        group: GroupId,
        from: Incarnation,
        to: Incarnation,
        term: u64,
        call: Call,
    },
    // The rest needs wire version 2.
    HelloWithState {
        hello: Hello,
        state: StateDigest,
    },
    CharterWithState {
        charter: Charter,
        ticket: u64,
        state: StateDigest,
    },
    /// Follows a referral.
    Origin {
        group: GroupId,
        origin: Origin,
    },
    /// A request to join from a process that allows more than the first level.
    JoinWithLevel {
        member: Member,
        group: Option<GroupId>,
        highest: Level,
    },
    JoinAsObserver {
        member: Member,
        group: Option<GroupId>,
        highest: Level,
    },
}

impl Kind {
    pub(crate) fn join(member: Member, group: Option<GroupId>, highest: Level) -> Self {
        match highest {
            Level::FIRST => Self::Join { member, group },
            highest => Self::JoinWithLevel { member, group, highest },
        }
    }

    pub(crate) fn hello(hello: Hello, state: Option<StateDigest>) -> Self {
        match state {
            Some(state) => Self::HelloWithState { hello, state },
            None => Self::Hello(hello),
        }
    }

    pub(crate) fn charter(charter: Charter, ticket: u64, state: Option<StateDigest>) -> Self {
        match state {
            Some(state) => Self::CharterWithState { charter, ticket, state },
            None => Self::Charter { charter, ticket },
        }
    }

    /// Takes the founding state off a hello or a charter.
    #[inline]
    pub(crate) fn split(self) -> (Self, Option<StateDigest>) {
        match self {
            Self::HelloWithState { hello, state } => (Self::Hello(hello), Some(state)),
            Self::CharterWithState { charter, ticket, state } => {
                (Self::Charter { charter, ticket }, Some(state))
            }
            kind => (kind, None),
        }
    }
}

/// A message between two given incarnations of one group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Call {
    /// Would you vote for me? The question changes nothing at its receiver.
    #[serde(rename = "Canvass")]
    PreVote {
        last: LogId,
    },
    /// Yes. A refusal is not sent, here or for a vote.
    #[serde(rename = "Support")]
    PreVoteReply,
    #[serde(rename = "Candidacy")]
    RequestVote {
        last: LogId,
    },
    Vote,
    /// The leader asks its heir to campaign at once. Ongaro calls this TimeoutNow.
    Handover,
    /// The receiver's term is over.
    Outdated,
    /// The sender has seen all batches before `first` committed.
    Propose {
        first: u64,
        batch: Batch,
    },
    Append(Append),
    Ack(Ack),
    Chunk(Chunk),
    /// `received` bytes of the snapshot are here. `gap` says that a chunk came after a lost one.
    ChunkAck {
        round: u64,
        received: u64,
        gap: bool,
    },
    /// The members that have answered this learner.
    Met(Vec<Name>),
    /// Asks to drop `member`, unless it was admitted after `view`.
    Remove {
        member: Key,
        view: u64,
    },
    // The rest needs wire version 2, so a group with fixed members, which may travel inside
    // another layer's messages, uses none of it.
    /// The group has met this one, which prevails.
    Superseded(GroupId),
    /// In this term, the receiver has acknowledged the log up to this index.
    Acknowledged(u64),
    /// Asks whether the receiver's application has a state, and answers that.
    StateQuery,
    HasState(bool),
    /// The highest level that the sender allows, perhaps in answer to the query with this id.
    Highest {
        level: Level,
        answers: Option<u64>,
    },
    /// The leader asks for `Highest`, before it raises the level.
    LevelQuery(u64),
    /// The receiver has asked to join with less than the group's level, which is this.
    BelowLevel(Level),
    /// The receiver has asked to observe, and these members keep the group below the level for it.
    Lacking(Vec<Name>),
    /// Asks the leader to give `member` an office. It counts only in this term and in `view`, so
    /// that a late copy undoes no later appointment.
    Appoint {
        member: Key,
        office: Office,
        view: u64,
    },
    /// Asks the leader how far the log must be applied for a linearizable read.
    Read(u64),
    /// The answer to the `Read` with this id.
    ReadIndex {
        id: u64,
        index: u64,
    },
    /// The leader asks, in a round of this number, whether the receiver is still in its term.
    TermQuery(u64),
    TermConfirmed(u64),
    /// The leader holds its log durably up to this index, which may lie beyond its end.
    LeaderHolds(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Append {
    /// Changes whenever the leader goes back, so that it does so once for each loss.
    pub(crate) round: u64,
    pub(crate) prev: LogId,
    pub(crate) bodies: Vec<Body>,
    pub(crate) commit: u64,
    /// How many batches of the receiver's run the leader has taken.
    pub(crate) taken: Option<(RunId, u64)>,
    /// Whether this is a heartbeat, which is answered even when empty.
    pub(crate) beat: bool,
}

impl Append {
    /// The highest level that any of the entries raises the group to.
    pub(crate) fn rise(&self) -> Option<Level> {
        self.bodies.iter().filter_map(Body::rise).max()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ack {
    pub(crate) round: u64,
    pub(crate) outcome: Outcome,
    pub(crate) commit: LogId,
    /// Whether the application keeps up. If not, the leader sends no more entries.
    pub(crate) room: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Holds(LogId),
    /// The append did not fit a log that ends here.
    EndsAt(LogId),
    /// There is no log to append to.
    Blank,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) round: u64,
    pub(crate) at: LogId,
    pub(crate) total: u64,
    pub(crate) offset: u64,
    pub(crate) bytes: Bytes,
}

impl Call {
    fn needs_wire_2(&self) -> bool {
        match self {
            Self::Append(append) => append.bodies.iter().any(Body::is_beyond_first_level),
            // Without the first chunk, a member takes none of the others.
            Self::Chunk(chunk) => chunk.offset == 0 && Snapshot::states_level(&chunk.bytes),
            Self::Superseded(_)
            | Self::Acknowledged(_)
            | Self::StateQuery
            | Self::HasState(_)
            | Self::Highest { .. }
            | Self::LevelQuery(_)
            | Self::BelowLevel(_)
            | Self::Lacking(_)
            | Self::Appoint { .. }
            | Self::Read(_)
            | Self::ReadIndex { .. }
            | Self::TermQuery(_)
            | Self::TermConfirmed(_)
            | Self::LeaderHolds(_) => true,
            _ => false,
        }
    }

    /// Whether some correct member could say this in `term`.
    pub(crate) fn is_valid(&self, term: u64) -> bool {
        let reached = |at: &LogId| at.is_valid() && at.term <= term;
        term < COUNTER_LIMIT
            && match self {
                Self::PreVote { last } | Self::RequestVote { last } => reached(last),
                Self::Propose { first, batch } => batch.is_valid() && *first <= batch.number,
                Self::Append(Append { prev, bodies, .. }) => {
                    let step = |at: LogId, body: &Body| body.may_follow(at).then(|| at.then(body));
                    reached(prev)
                        && bodies.iter().try_fold(*prev, step).is_some_and(|p| reached(&p))
                }
                Self::Ack(Ack { outcome: Outcome::Blank, commit, .. }) => reached(commit),
                Self::Ack(Ack {
                    outcome: Outcome::Holds(at) | Outcome::EndsAt(at),
                    commit,
                    ..
                }) => reached(at) && reached(commit),
                Self::Chunk(Chunk { at, total, offset, bytes, .. }) => {
                    reached(at) && offset.saturating_add(bytes.len() as u64) <= *total
                }
                Self::Met(names) | Self::Lacking(names) => names.len() <= MAX_MEMBERS,
                _ => true,
            }
    }
}

/// The other end of a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Peer {
    pub(crate) name: Name,
    pub(crate) incarnation: Incarnation,
    pub(crate) key: Key,
}

impl Peer {
    pub(crate) fn new(name: Name, incarnation: Incarnation) -> Self {
        Self { key: Key::new(&name, incarnation), name, incarnation }
    }

    pub(crate) fn of(member: &Member) -> Self {
        Self::new(member.name.clone(), member.incarnation)
    }
}

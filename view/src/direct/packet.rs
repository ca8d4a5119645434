//! What the two ends of a session say to each other.

use bytes::Bytes;
use ordercast_causal::Chunk;
use ordercast_protocol::{Incarnation, Versioned};
use serde::{Deserialize, Serialize};

/// What travels between two members' [`Direct`](super::Direct) layers.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packet {
    /// Names the session. The caller draws it at random.
    pub(super) ticket: u64,
    pub(super) body: Body,
}

impl Versioned for Packet {
    fn for_wire_1(self) -> Option<Self> {
        None
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Body {
    /// The caller asks for a key.
    Open { from: Incarnation, to: Incarnation },
    /// From the caller. Without a segment, it only asks whether the session stands.
    Call { key: u64, segment: Option<Segment> },
    /// A key opens one session only, so that no packet is ever taken by two.
    Accept { key: u64 },
    /// The callee is alive, and has no view with these two incarnations.
    Later,
    /// From the callee. Without a segment, it only says that the session stands.
    Answer(Option<Segment>),
    /// The callee has no such session, and never will again.
    Unknown,
    /// The same from the caller, so that the callee stops replying and hands up what it has left.
    Closed,
}

/// A packet of one of the session's two lanes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Segment {
    Calls(ordercast_causal::Packet<Chunk>),
    Replies(ordercast_causal::Packet<Chunk>),
}

/// What the caller puts on its lane.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Call {
    Message(Bytes),
    Request(u64, Bytes),
}

/// What the callee puts on its lane: the number of a request, and the reply unless it declined.
pub(super) type Reply = (u64, Option<Bytes>);

/// The most that a call or a reply adds to its payload.
pub(super) const OVERHEAD: usize = 32;

pub(super) fn encode(entry: &impl Serialize) -> Bytes {
    postcard::to_allocvec(entry).expect("bytes have a known length").into()
}

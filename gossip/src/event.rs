use std::sync::Arc;

use bytes::Bytes;
use ordercast_protocol::Name;

use crate::Member;

/// What a node tells its application.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<A> {
    /// A published message. Each is delivered at most once, at its publisher too.
    Message {
        /// The publisher.
        from: Name,
        /// What it published.
        data: Bytes,
    },
    /// Messages that can no longer be repaired, and will not be delivered here.
    Gap {
        /// The publisher.
        from: Name,
        /// How many.
        count: u64,
    },
    /// Another member changed. Changes that the application has not taken yet merge into one.
    Member(Member<A>),
    /// A live process at this address uses this node's name. Peers flap between the two.
    NameClash(A),
    /// A live process at this address took this node's name while this one was stalled or cut off.
    /// This node no longer claims the name or answers probes: let it leave, and stop it.
    Replaced(A),
    /// This key's value is over the size limit or cannot be encoded, so it is not being repaired.
    Unsendable(Arc<str>),
    /// This node missed a deletion that its peers have since forgotten. So it has taken every value
    /// out of its store, and gets the peers' afresh. Its deletions stay, but updates that had reached
    /// no peer are only among the values set aside. This comes instead of a change for each key.
    #[non_exhaustive]
    SetAside {
        /// How many keys had a value.
        keys: usize,
    },
    /// This member is of version 0.1.0, or has no tombstone time. Deletions are refused while it is
    /// known. Soon after the cluster's first, it shares only messages and membership with this node.
    CannotDelete(Name),
    /// Tombstones are kept beyond their time, because no majority of the members has shown that it
    /// has them. That lasts until enough members return, or the absent ones are written off.
    #[non_exhaustive]
    TombstonesKept {
        /// The absent members that count toward a majority.
        absent: Vec<Name>,
    },
}

/// Why a node did not take what the application gave it. Nothing changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// A backlog is full.
    #[error("the backlog is full: take the node's events, let it send, and try again")]
    Full,
    /// It can never be sent.
    #[error("{size} bytes is over the limit of {limit}")]
    TooLarge {
        /// Its size.
        size: usize,
        /// The largest size allowed.
        limit: usize,
    },
    /// The writer must not go on from the store that it wrote to.
    #[error("the store was set aside: take its values, and write as a new incarnation")]
    SetAside,
}

impl Refused {
    pub(crate) fn if_over(size: usize, limit: usize) -> Result<(), Self> {
        if size > limit { Err(Self::TooLarge { size, limit }) } else { Ok(()) }
    }
}

/// Why an update was not made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UpdateError<E> {
    /// The node did not run the change.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// The change itself failed.
    #[error(transparent)]
    Change(E),
}

/// Why a key was not deleted, or not set to expire. Nothing changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeleteError {
    /// An update would have been refused too.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// This node has no [`tombstone_time`](crate::Config::tombstone_time).
    #[error("keys cannot be deleted or expire until every node is given a tombstone time")]
    NotOptedIn,
    /// For its first repair period or two, a node is still finding out who the members are.
    #[error("the node has just started, and does not know its members yet: try again")]
    Starting,
    /// This node has seeds, and has never met a peer. To use it alone, write the absent off.
    #[error("keys cannot be deleted or expire until this node has reached one of its seeds")]
    NoPeer,
    /// These known members have not opted in. A dead one counts until it is forgotten.
    #[error(
        "keys cannot be deleted or expire while a known member is of version 0.1.0 or has no \
         tombstone time: {}",
        Vec::from_iter(.0.iter().map(Name::as_str)).join(", ")
    )]
    Members(Vec<Name>),
}

/// Why a saved fate or history was not restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSaved {
    /// This node has no [`tombstone_time`](crate::Config::tombstone_time).
    #[error("the store has deleted or expiring keys, so its node needs a tombstone time")]
    NotOptedIn,
    /// The bytes are not what a node gave to be saved.
    #[error("a record of deletions does not decode")]
    Damaged,
}

/// What a node has done since it started, and what it holds now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Packets sent.
    pub packets_sent: u64,
    /// Their bytes, overhead included.
    pub bytes_sent: u64,
    /// Messages and deltas sent as rumors.
    pub rumors_sent: u64,
    /// Messages and values sent as repairs.
    pub repairs_sent: u64,
    /// Times that something was not sent, passed on or taken in, because a limit was reached.
    /// Anti-entropy makes up for it once there is room.
    pub shed: u64,
    /// Rumors still being spread.
    pub backlog: usize,
    /// Bytes of messages kept for repair.
    pub retained_bytes: usize,
    /// Publishing runs that are remembered.
    pub publishers: usize,
    /// Keys in the store that have a value.
    pub keys: usize,
    /// Tombstones that are not yet forgotten.
    pub tombstones: usize,
    /// Times that the store was [set aside](Event::SetAside).
    pub set_aside: u64,
    /// Messages published here that no peer is known to have. They may be lost if this node stops.
    pub unconfirmed: u64,
    /// Lifeguard's doubt about this node itself, from 0 to 7. It probes that much more slowly.
    pub self_doubt: u32,
}

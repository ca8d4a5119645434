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
    /// Keys in the store.
    pub keys: usize,
    /// Messages published here that no peer is known to have. They may be lost if this node stops.
    pub unconfirmed: u64,
    /// Lifeguard's doubt about this node itself, from 0 to 7. It probes that much more slowly.
    pub self_doubt: u32,
}

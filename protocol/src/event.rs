use bytes::Bytes;

use crate::{GroupId, Halt, Level, MemberId, View, keys::Repeat, spool::Blob};

/// What a layer tells the application. A fixed group gives only `Deliver`, and `Early` on request.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event<T, S = MemberId> {
    /// The next message in the layer's order.
    Deliver(Delivery<T, S>),
    /// A message that has no position yet. It comes again as `Deliver` once it has.
    Early(Delivery<T, S>),
    /// The group formed or changed, or this member entered it.
    View(View),
    /// This member skips history here: the application replaces its state with `state`.
    Snapshot {
        /// In a total order, the last position that `state` includes.
        position: Option<u64>,
        /// What an application gave to [`Group::provide_snapshot`](crate::Group::provide_snapshot).
        state: Bytes,
    },
    /// The layer needs the application's state as of all the events before this one.
    SnapshotWanted(SnapshotId),
    /// The oldest outstanding [`Group::barrier`](crate::Group::barrier) is reached.
    Barrier,
    /// The group went on without this member, which now rejoins under a new run.
    Excluded,
    /// An own message that the group may or may not have delivered. It is never resent.
    Unconfirmed(T),
    /// [`Group::leave`](crate::Group::leave) is complete, or the member has halted. No event follows.
    Left,
    /// An own message that was delivered here, and that the group may have discarded all the same.
    /// It comes when a member without safe delivery loses its place, before any `Unconfirmed`.
    Unsettled(T),
    /// The member stops, for this reason. Its unconfirmed messages and `Left` follow.
    Halted(Halt),
    /// The group has lost its majority, and this one takes over from its best survivor. What only
    /// the lost members had delivered is gone, and other messages may take those positions.
    Regrouped(GroupId),
    /// The group is at this level from here on. A rise comes at the same place at every member.
    /// A member that enters a group, or skips a rise, gets this before its next view. It never
    /// comes for [`Level::FIRST`].
    Level(Level),
    /// Takes the place of [`Snapshot`](Self::Snapshot) for a large state, in a layer that has been
    /// given a [spool](crate::spool).
    SpooledSnapshot {
        /// In a total order, the last position that `state` includes.
        position: Option<u64>,
        /// What an application gave to its layer.
        state: Blob,
    },
    /// Takes the place of an own [keyed](crate::Group::broadcast_keyed) message, which no member
    /// delivers because its key had been used.
    Repeated(Repeat),
}

impl<T, S> Event<T, S> {
    /// The delivery, if this is [`Event::Deliver`].
    pub fn into_delivery(self) -> Option<Delivery<T, S>> {
        match self {
            Self::Deliver(delivery) => Some(delivery),
            _ => None,
        }
    }

    /// The position and the state, if this is a snapshot of either kind.
    pub fn snapshot(&self) -> Option<(Option<u64>, Blob)> {
        match self {
            Self::Snapshot { position, state } => Some((*position, state.clone().into())),
            Self::SpooledSnapshot { position, state } => Some((*position, state.clone())),
            _ => None,
        }
    }

    /// Whether this is a snapshot of either kind.
    pub fn is_snapshot(&self) -> bool {
        matches!(self, Self::Snapshot { .. } | Self::SpooledSnapshot { .. })
    }
}

/// Pairs a request for the application's state with its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SnapshotId(pub u64);

/// A message, and its place in the order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Delivery<T, S = MemberId> {
    /// Who sent it.
    pub sender: S,
    /// Its number among the sender's messages, from 1.
    pub seq: u64,
    /// Its number in a total order, from 1 and without gaps.
    pub position: Option<u64>,
    /// Whether this very layer accepted it. A replay of an earlier run's message is not own.
    pub own: bool,
    /// What was sent.
    pub payload: T,
}

impl<T, S> Delivery<T, S> {
    /// Another member's message, with no position.
    pub fn new(sender: S, seq: u64, payload: T) -> Self {
        Self { sender, seq, position: None, own: false, payload }
    }

    /// Sets [`position`](Self::position).
    #[must_use]
    pub fn at(self, position: Option<u64>) -> Self {
        Self { position, ..self }
    }

    /// Sets [`own`](Self::own).
    #[must_use]
    pub fn own(self, own: bool) -> Self {
        Self { own, ..self }
    }

    /// The same delivery of a converted payload.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Delivery<U, S> {
        let Self { sender, seq, position, own, payload } = self;
        Delivery { sender, seq, position, own, payload: convert(payload) }
    }
}

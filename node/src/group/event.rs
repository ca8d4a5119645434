//! What a member tells its application, and how the application answers.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{self as protocol, Name, Run, SnapshotId, View};
use ordercast_view::direct::RequestId;
use serde::{Serialize, de::DeserializeOwned};

use super::handoff::{Handoff, encode};
use crate::{RecvError, SendError, codec};

/// A message, its sender, and its place in the order.
pub type Delivery<T> = protocol::Delivery<T, Run>;

/// What a member tells its application. Every order gives the same events.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T> {
    /// The next message in the group's order. One that was sent in
    /// [causal order only](crate::Sender::send_causal) has no position.
    Deliver(Delivery<T>),
    /// The group formed or changed, or this member entered it.
    View(View),
    /// This member skips history here, so the application replaces its state.
    Snapshot {
        /// In a total order, the last position that `state` includes.
        position: Option<u64>,
        /// What an application gave to [`SnapshotRequest::provide`].
        state: Bytes,
    },
    /// The group needs the application's state as of all the events before this one, for a joiner
    /// or to shorten its log.
    SnapshotWanted(SnapshotRequest),
    /// The group went on without this member, which now rejoins by itself.
    Excluded,
    /// An own message that the group may or may not have delivered. It is never resent, and it
    /// comes before any later own message is delivered. Without safe delivery, it may be one that
    /// this member had delivered before it lost its place in the group.
    Unconfirmed(T),
    /// The group had lost its majority, and [starts over](crate::Config::regroup) from its best
    /// survivor. What only the lost members had delivered is gone, and its positions are used again.
    Regrouped,
    /// A message that was [sent to](crate::Sender::send_to) this member alone.
    #[non_exhaustive]
    Direct {
        /// Who sent it.
        from: Name,
        /// The message.
        payload: T,
    },
    /// An own direct message that may or may not have arrived, since one of the two members has left
    /// the view or has restarted. It is never resent.
    #[non_exhaustive]
    UnconfirmedDirect {
        /// Whom it was for.
        to: Name,
        /// The message.
        payload: T,
    },
    /// A member has [asked](crate::Sender::ask) this one, and waits for a reply.
    Request(Request<T>),
    /// This member has learned of a new sequencer or leader. It says so only with
    /// [`Config::leader_events`](crate::Config::leader_events).
    Leader(Name),
}

/// A message that wants a reply.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<T> {
    /// Who asks.
    pub from: Name,
    /// The message.
    pub payload: T,
    /// The way to answer.
    pub responder: Responder,
}

/// Answers one [`Request`], now or later and from any thread. Dropping it declines.
pub struct Responder {
    /// Taken once no answer is left to give.
    pub(super) id: Option<RequestId>,
    pub(super) handoff: Arc<Handoff>,
}

impl Responder {
    /// Replies, and never waits. A reply that nobody waits for any more is dropped.
    ///
    /// # Errors
    /// The reply cannot be encoded or is too large, and the request is declined.
    pub fn reply(self, reply: &impl Serialize) -> Result<(), SendError> {
        self.reply_raw(encode(reply)?)
    }

    /// Like [`reply`](Self::reply), for bytes that travel as they are.
    ///
    /// # Errors
    /// The reply is too large, and the request is declined.
    pub fn reply_raw(mut self, reply: Bytes) -> Result<(), SendError> {
        self.handoff.check_size(&reply).map(|()| self.answer(Some(reply)))
    }

    fn answer(&mut self, reply: Option<Bytes>) {
        if let Some(id) = self.id.take() {
            self.handoff.switchboard.reply(&id, reply);
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.answer(None);
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}

/// Asks for the application's state.
///
/// Dropping it says that the application has no state, so that others get theirs from another
/// member. An application that has provided a state before must answer every request: if it drops
/// one, its member stops with [`RecvError::StateWithheld`]. So does a member whose application panics
/// while it holds one, unless it is known to have no state.
pub struct SnapshotRequest {
    /// Taken once no answer is left to give.
    pub(super) id: Option<SnapshotId>,
    pub(super) handoff: Arc<Handoff>,
}

impl SnapshotRequest {
    /// Answers. This may come later and from another thread, while events go on. No bytes at all
    /// are a state like any other.
    pub fn provide(mut self, state: impl Into<Bytes>) {
        self.answer(Some(state.into()));
    }

    fn answer(&mut self, state: Option<Bytes>) {
        if let Some(id) = self.id.take() {
            self.handoff.provide_snapshot(id, state.map(Into::into));
        }
    }
}

impl Drop for SnapshotRequest {
    fn drop(&mut self) {
        // A panic does not show that there is no state, and the layer would wait for its answer for ever.
        if self.id.take_if(|_| std::thread::panicking() && self.handoff.may_have_state()).is_some()
        {
            self.handoff.fail(RecvError::StateWithheld);
        }
        self.answer(None);
    }
}

impl fmt::Debug for SnapshotRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotRequest").field(&self.id.map_or(0, |id| id.0)).finish()
    }
}

impl<T> Event<T> {
    /// Whether this member may have missed messages that others delivered, or delivered some that they
    /// never will. A cache that is invalidated by messages must forget everything here.
    pub fn is_discontinuity(&self) -> bool {
        matches!(self, Self::Snapshot { .. } | Self::Excluded | Self::Regrouped)
    }
}

impl Event<Bytes> {
    #[inline(always)]
    pub(super) fn decode_delivery<T: DeserializeOwned>(
        delivery: Delivery<Bytes>,
    ) -> Result<Event<T>, RecvError> {
        match codec::decode(&delivery.payload) {
            Ok(message) => Ok(Event::Deliver(delivery.map(|_| message))),
            Err(cause) => Err(RecvError::Undecodable { delivery, cause }),
        }
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<Event<T>, RecvError> {
        Ok(match self {
            Self::Deliver(delivery) => return Self::decode_delivery(delivery),
            Self::Unconfirmed(payload) => Event::Unconfirmed(decode_own(payload)?),
            Self::UnconfirmedDirect { to, payload } => {
                Event::UnconfirmedDirect { to, payload: decode_own(payload)? }
            }
            Self::Direct { from, payload } => {
                Event::Direct { payload: decode_direct(&from, payload)?, from }
            }
            Self::Request(Request { from, payload, responder }) => {
                Event::Request(Request { payload: decode_direct(&from, payload)?, from, responder })
            }
            Self::Leader(name) => Event::Leader(name),
            Self::View(view) => Event::View(view),
            Self::Snapshot { position, state } => Event::Snapshot { position, state },
            Self::SnapshotWanted(request) => Event::SnapshotWanted(request),
            Self::Excluded => Event::Excluded,
            Self::Regrouped => Event::Regrouped,
        })
    }
}

fn decode_own<T: DeserializeOwned>(payload: Bytes) -> Result<T, RecvError> {
    codec::decode(&payload).map_err(|cause| RecvError::UndecodableUnconfirmed { payload, cause })
}

fn decode_direct<T: DeserializeOwned>(from: &Name, payload: Bytes) -> Result<T, RecvError> {
    let failed = |cause| RecvError::UndecodableDirect {
        from: from.clone(),
        payload: payload.clone(),
        cause,
    };
    codec::decode(&payload).map_err(failed)
}

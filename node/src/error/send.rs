use ordercast_protocol::{Ineligible, Name};
use ordercast_view::direct::NoReply;

use crate::CodecError;

/// A message that was not accepted, and so will never be delivered.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// It is over the group's limit.
    #[error("the message takes {bytes} bytes, and the limit is {limit}")]
    TooLarge {
        /// Its encoded size.
        bytes: usize,
        /// See [`Config::max_message_bytes`](crate::Config::max_message_bytes).
        limit: usize,
    },
    /// It is [nested too deeply](CodecError::MAX_DEPTH), or does something that postcard cannot,
    /// such as `#[serde(flatten)]` or leaving out a field by `skip_serializing_if`.
    #[error("the message cannot be encoded: {0}")]
    Encode(CodecError),
    /// This member is leaving, or has stopped.
    #[error("this member is leaving, or has stopped")]
    Closed,
    /// An earlier message is unconfirmed, and [`stop_at_gap`](crate::Config::stop_at_gap) is set.
    #[error("an earlier message is unconfirmed, and nothing may follow it until `resume`")]
    Gap,
    /// The group is full. Only [`try_send`](crate::Sender::try_send) says so, where `send` waits.
    #[error("the group has no room for another message yet")]
    Full,
    /// Only a sequencer group and a causal one take a message in causal order only.
    #[error("only a sequencer group or a causal one takes a message in causal order only")]
    Unsupported,
    /// Some members could not understand it.
    #[error(transparent)]
    NeedsLevel(#[from] NeedsLevel),
    /// The member that it was for is not in the view.
    #[error("the view has no member called {0}")]
    NoSuchMember(Name),
    /// The member that it was for is still in the view, but is silent or its process is gone.
    #[error("{0} is suspected to have failed")]
    Suspected(Name),
    /// A request's time ran out before it could be sent.
    #[error(
        "the deadline came before the request could be sent: this member is not in the group, or \
         has too many requests open"
    )]
    Expired,
}

/// Why a message with a key has no position.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendOnceError {
    /// This try was not sent.
    #[error(transparent)]
    NotSent(#[from] SendError),
    /// It was sent, and this member lost its place before it came back. Send it again.
    #[error(transparent)]
    Unconfirmed(#[from] Unconfirmed),
    /// The key has been used for a message with other bytes. This one is not delivered.
    #[error("the key has been used for another message, at position {position}")]
    #[non_exhaustive]
    KeyReused {
        /// That of the other message.
        position: u64,
    },
    /// Members can agree on which try came first only in a total order.
    #[error("a key needs a total order: sequencer, vote or consensus")]
    Unordered,
}

/// The group is below [level](crate::Level) 2, which has observers, appointments, and causal-only,
/// direct and keyed messages.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "that needs level 2, and the group is kept at level 1 by {}: upgrade each, or end its hold",
    Vec::from_iter(lacking.iter().map(Name::as_str)).join(", ")
)]
#[non_exhaustive]
pub struct NeedsLevel {
    /// The members that are of an older release, are [held](crate::Config::hold_level), or are not
    /// heard.
    pub lacking: Vec<Name>,
}

/// Why a request to one member has no reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// The request was not sent.
    #[error(transparent)]
    NotSent(#[from] SendError),
    /// The request was sent, and the member may have acted on it.
    #[error("there is no reply, as {0}")]
    NoReply(#[from] NoReply),
}

/// Why a member was not made the leader, a voter or an observer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AppointError {
    /// The group's order or its view rules that out.
    #[error(transparent)]
    Ineligible(#[from] Ineligible),
    /// Some members could not understand it.
    #[error(transparent)]
    NeedsLevel(#[from] NeedsLevel),
    /// It has not happened in time, and may still.
    #[error(
        "that has not happened yet: it needs a majority of the voters, and a member that is to lead \
         or vote must be up and have caught up"
    )]
    Unsettled,
    /// The member that was asked stopped first.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// The member has left its group or failed, and answers no more.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("this member has stopped")]
#[non_exhaustive]
pub struct Stopped;

/// The group may or may not have delivered a message. It is never sent again by itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the outcome is unknown: the group may or may not have delivered the message")]
#[non_exhaustive]
pub struct Unconfirmed;

/// Why a barrier was not passed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BarrierError {
    /// The group's order cannot make the promise.
    #[error("a barrier needs consensus, or a total order with safe delivery")]
    Unsupported,
    /// The member stopped first.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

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

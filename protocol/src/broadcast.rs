use crate::{Event, Protocol, Status};

/// What an application needs from a layer: send to everyone, itself included, and deliver.
pub trait Broadcast: Protocol {
    /// What the application sends.
    type Payload;
    /// How a delivery names its sender.
    type Sender;

    /// Accepts a message for the whole group.
    ///
    /// # Errors
    /// The message was not accepted, and the error hands it back.
    fn broadcast(&mut self, payload: Self::Payload) -> Result<(), SendError<Self::Payload>>;

    /// The next delivery or other event. A message holds room in its sender's buffer until every
    /// member has taken it from here, so an application that stops polling pushes back on senders.
    fn poll_event(&mut self) -> Option<Event<Self::Payload, Self::Sender>>;

    /// What this layer holds back, and whom it waits for.
    fn status(&self) -> Status<Self::Peer>;
}

/// Delivers each message once, and each sender's messages in the order it sent them.
pub trait FifoOrder: Broadcast {}

/// Delivers a message only after everything that its sender had delivered before sending it.
pub trait CausalOrder: FifoOrder {}

/// Delivers in one order at every member, and gives each message its position in that order.
pub trait TotalOrder: FifoOrder {}

/// A refused send, with the payload handed back.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError<T> {
    /// There is no room now.
    #[error("the send buffer is full: drive the layer, take its events, and try again")]
    Full(T),
    /// There will never be room.
    #[error("the message is over the limit of {limit} bytes")]
    TooLarge {
        /// The refused message.
        payload: T,
        /// The largest size accepted.
        limit: usize,
    },
    /// This member has left the group, or is leaving.
    #[error("this member has left the group")]
    Closed(T),
    /// The layer cannot order a message in that way, or not at its group's level.
    #[error("this group cannot order a message in that way")]
    Unsupported(T),
}

impl<T> SendError<T> {
    /// The refused message.
    pub fn into_payload(self) -> T {
        match self {
            Self::Full(payload) | Self::Closed(payload) | Self::Unsupported(payload) => payload,
            Self::TooLarge { payload, .. } => payload,
        }
    }

    /// The same refusal of a converted payload.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> SendError<U> {
        match self {
            Self::Full(payload) => SendError::Full(convert(payload)),
            Self::TooLarge { payload, limit } => {
                SendError::TooLarge { payload: convert(payload), limit }
            }
            Self::Closed(payload) => SendError::Closed(convert(payload)),
            Self::Unsupported(payload) => SendError::Unsupported(convert(payload)),
        }
    }
}

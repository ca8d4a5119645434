use bytes::Bytes;

use crate::Time;

/// What a driver needs from a layer.
///
/// After any call that takes `&mut self`, on this trait or another, the driver drains
/// [`poll_transmit`](Self::poll_transmit) and then asks [`poll_timeout`](Self::poll_timeout).
/// It may make many calls first: whatever is ready then travels in one batch. Sealing that batch
/// can make events, so look for those afterwards too. A missed poll only delays. The network may
/// lose, repeat and reorder messages, but must not alter them.
pub trait Protocol {
    /// How this layer refers to the other end of a link.
    type Peer: Clone + Ord;
    /// What travels between peers.
    type Message;

    /// Takes a message from the network.
    ///
    /// # Errors
    /// No correct peer could have sent the message. It changed nothing, and the layer goes on.
    fn handle_message(
        &mut self,
        now: Time,
        from: Self::Peer,
        message: Self::Message,
    ) -> Result<(), InvalidMessage>;

    /// Does whatever is due. Early, late and repeated calls are harmless.
    fn handle_timeout(&mut self, now: Time);

    /// The next message to put on the network.
    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Self::Peer, Self::Message>>;

    /// When to call [`handle_timeout`](Self::handle_timeout) next, or `None` while idle.
    fn poll_timeout(&self) -> Option<Time>;
}

/// A message and where it goes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Transmit<P, M> {
    /// The receiver, which is never the sender itself.
    pub to: P,
    /// What to send.
    pub message: M,
}

impl<P, M> Transmit<P, M> {
    /// Addresses `message` to `to`.
    pub fn new(to: P, message: M) -> Self {
        Self { to, message }
    }
}

/// What a driver needs to put a message on the wire, besides its encoding.
pub trait Versioned: Sized {
    /// What to send in its place to a peer that speaks only wire version 1, if anything.
    fn for_wire_1(self) -> Option<Self>;

    /// Its large buffers, in the order in which they are encoded. A driver may write from these, where
    /// it would otherwise copy them for each peer.
    fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        core::iter::empty()
    }
}

/// A message that no correct peer could have sent. Duplicates and latecomers are not invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid message: {reason}")]
pub struct InvalidMessage {
    reason: &'static str,
}

impl InvalidMessage {
    /// Names what was wrong with the message.
    pub const fn new(reason: &'static str) -> Self {
        Self { reason }
    }

    /// `Ok` if `valid`, and otherwise an error that gives `reason`.
    pub const fn unless(valid: bool, reason: &'static str) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self::new(reason)) }
    }
}

/// A layer that keeps state on disk. It asks for reads and writes, and is told when they are done.
///
/// The driver drains [`poll_storage`](Self::poll_storage) whenever it drains
/// [`poll_transmit`](Protocol::poll_transmit), serves the requests in order, and answers each
/// once, in order. It answers a write only when that write and all before it are durable. If
/// storage fails, the driver drops the layer without an answer.
pub trait Durable: Protocol {
    /// A read, or a write that must be applied whole or not at all.
    type Request;
    /// The answer to one request.
    type Response;

    /// The next request for storage.
    fn poll_storage(&mut self) -> Option<Self::Request>;

    /// Takes the answer to the oldest unanswered request.
    fn handle_storage(&mut self, now: Time, response: Self::Response);
}

/// Storage that answers at once and cannot fail, such as a disk modelled in memory.
pub trait Storage<L: Durable> {
    /// Applies one request.
    fn serve(&mut self, request: L::Request) -> L::Response;
}

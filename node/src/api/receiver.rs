//! Receiving the group's messages and changes, in order.

use std::{collections::VecDeque, fmt, future::poll_fn, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{self as protocol, Halt, Name, Run, SnapshotId, View};
use serde::de::DeserializeOwned;
use tokio::task::coop::consume_budget;

use crate::{
    CodecError, StoreError, codec,
    driver::handoff::{Handoff, RawEvent},
};

/// A message, its sender, and its place in the order.
pub type Delivery<T> = protocol::Delivery<T, Run>;

/// What a member tells its application. Every order gives the same events.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T> {
    /// The next message in the group's order.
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
    /// An own message that the group may or may not have delivered. It is never resent.
    Unconfirmed(T),
}

/// Asks for the application's state. Dropping it answers with no bytes, which suits an application
/// that has no state.
pub struct SnapshotRequest {
    id: SnapshotId,
    /// What dropping answers with.
    state: Option<Bytes>,
    handoff: Arc<Handoff>,
}

impl SnapshotRequest {
    /// Answers. This may come later and from another thread, while events go on.
    pub fn provide(mut self, state: impl Into<Bytes>) {
        self.state = Some(state.into());
    }

    /// Gives no answer if `make` fails, because an empty one would pass for the state.
    pub(crate) fn provide_with<E>(
        mut self,
        make: impl FnOnce() -> Result<Bytes, E>,
    ) -> Result<(), E> {
        self.state = None;
        self.state = Some(make()?);
        Ok(())
    }
}

impl Drop for SnapshotRequest {
    fn drop(&mut self) {
        if let Some(state) = self.state.take().filter(|_| !std::thread::panicking()) {
            self.handoff.provide_snapshot(self.id, Some(state));
        }
    }
}

impl fmt::Debug for SnapshotRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotRequest").field(&self.id.0).finish()
    }
}

/// Why [`Receiver::recv`] gave no event. The member has stopped, unless a variant says otherwise.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecvError {
    /// This delivery is not of the expected type. Delivery goes on with the next.
    #[error("message {} of {} does not decode: {cause}", delivery.seq, delivery.sender.name)]
    Undecodable {
        /// The message as it came, with its position.
        delivery: Delivery<Bytes>,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// An unconfirmed own message is not of the expected type. Delivery goes on.
    #[error("an unconfirmed message does not decode: {cause}")]
    UndecodableUnconfirmed {
        /// The message as it was sent.
        payload: Bytes,
        /// What was wrong with it.
        cause: CodecError,
    },
    /// The disk is full or failing. What was being written was not acknowledged.
    #[error(transparent)]
    Storage(#[from] StoreError),
    /// The group has a live member of this name already.
    #[error("duplicate name: another running process is called {0}; stop it, or take another name")]
    DuplicateName(Name),
    /// The member stopped rather than differ from its group.
    #[error(transparent)]
    Halted(Halt),
    /// The member's task panicked, or its runtime shut down.
    #[error("the member's task ended unexpectedly")]
    Aborted,
}

/// The events of one member, with messages of type `T`. Dropping it makes the member leave.
///
/// A member whose events are not taken stays in the group, and in the end makes senders wait.
pub struct Receiver<T> {
    handoff: Arc<Handoff>,
    taken: VecDeque<RawEvent>,
    message: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    /// The next event, or `None` once the member has stopped. Cancel-safe.
    ///
    /// # Errors
    /// A message did not decode, and the next call goes on after it; or the member failed.
    pub async fn recv(&mut self) -> Result<Option<Event<T>>, RecvError> {
        self.recv_raw().await?.map(Event::decode).transpose()
    }
}

impl<T> Receiver<T> {
    pub(crate) fn new(handoff: Arc<Handoff>) -> Self {
        Self { handoff, taken: VecDeque::new(), message: PhantomData }
    }

    /// Like [`recv`](Self::recv), with each message as the bytes that were sent.
    ///
    /// # Errors
    /// The member failed.
    #[inline]
    pub async fn recv_raw(&mut self) -> Result<Option<Event<Bytes>>, RecvError> {
        // However long the application takes over a backlog, the driver must get its turns.
        consume_budget().await;
        loop {
            while let Some(event) = self.taken.pop_front() {
                if let RawEvent::Deliver(delivery) = event {
                    return Ok(Some(Event::Deliver(delivery)));
                }
                if let Some(event) = self.translate(event) {
                    return Ok(Some(event));
                }
            }
            if !poll_fn(|cx| self.handoff.poll_events(cx, &mut self.taken)).await? {
                return Ok(None);
            }
        }
    }

    /// Whether the next `recv` may have to wait, which is the moment to flush buffered output.
    pub fn is_idle(&self) -> bool {
        self.taken.iter().all(|event| matches!(event, RawEvent::Barrier | RawEvent::Left))
    }

    /// For any event but a delivery.
    #[cold]
    fn translate(&self, event: RawEvent) -> Option<Event<Bytes>> {
        Some(match event {
            RawEvent::View(view) => Event::View(view),
            RawEvent::Snapshot { position, state } => Event::Snapshot { position, state },
            RawEvent::SnapshotWanted(id) => {
                let handoff = self.handoff.clone();
                Event::SnapshotWanted(SnapshotRequest { id, state: Some(Bytes::new()), handoff })
            }
            RawEvent::Excluded => Event::Excluded,
            RawEvent::Unconfirmed(payload) => Event::Unconfirmed(payload),
            RawEvent::Barrier => {
                self.handoff.pass_barrier();
                return None;
            }
            _ => return None,
        })
    }
}

impl Event<Bytes> {
    fn decode<T: DeserializeOwned>(self) -> Result<Event<T>, RecvError> {
        Ok(match self {
            Self::Deliver(delivery) => match codec::decode(&delivery.payload) {
                Ok(message) => Event::Deliver(delivery.map(|_| message)),
                Err(cause) => return Err(RecvError::Undecodable { delivery, cause }),
            },
            Self::Unconfirmed(payload) => match codec::decode(&payload) {
                Ok(message) => Event::Unconfirmed(message),
                Err(cause) => return Err(RecvError::UndecodableUnconfirmed { payload, cause }),
            },
            Self::View(view) => Event::View(view),
            Self::Snapshot { position, state } => Event::Snapshot { position, state },
            Self::SnapshotWanted(request) => Event::SnapshotWanted(request),
            Self::Excluded => Event::Excluded,
        })
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.handoff.abandon();
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

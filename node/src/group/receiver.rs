//! Receiving the group's messages and changes, in order.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    marker::PhantomData,
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_core::Stream;
use ordercast_protocol::{self as protocol, Run, SnapshotId, View};
use serde::de::DeserializeOwned;
use tokio::task::{coop::consume_budget, yield_now};

use super::pace::Pace;
use crate::{
    RecvError, codec,
    group::handoff::{Handoff, RawEvent},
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
    /// An own message that the group may or may not have delivered. It is never resent, and it
    /// comes before any later own message is delivered. Without safe delivery, it may be one that
    /// this member had delivered before it lost its place in the group.
    Unconfirmed(T),
    /// The group had lost its majority, and [starts over](crate::Config::regroup) from its best
    /// survivor. What only the lost members had delivered is gone, and its positions are used again.
    Regrouped,
}

/// Asks for the application's state.
///
/// Dropping it says that the application has no state, so that others get theirs from another
/// member. An application that has provided a state before must answer every request: if it drops
/// one, its member stops with [`RecvError::StateWithheld`].
pub struct SnapshotRequest {
    /// Taken once no answer is left to give.
    id: Option<SnapshotId>,
    handoff: Arc<Handoff>,
}

impl SnapshotRequest {
    /// Answers. This may come later and from another thread, while events go on. No bytes at all
    /// are a state like any other.
    pub fn provide(mut self, state: impl Into<Bytes>) {
        self.answer(Some(state.into()));
    }

    fn answer(&mut self, state: Option<Bytes>) {
        if let Some(id) = self.id.take() {
            self.handoff.provide_snapshot(id, state);
        }
    }
}

impl Drop for SnapshotRequest {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.answer(None);
        }
    }
}

impl fmt::Debug for SnapshotRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotRequest").field(&self.id.map_or(0, |id| id.0)).finish()
    }
}

/// The events of one member, with messages of type `T`. Dropping it makes the member leave.
///
/// A member whose events are not taken stays in the group, and in the end makes senders wait.
pub struct Receiver<T> {
    handoff: Arc<Handoff>,
    taken: VecDeque<RawEvent>,
    pace: Pace,
    /// The last call gave an event, so the time since then was the application's.
    is_busy: bool,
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

/// Gives what [`recv`](Receiver::recv) gives.
impl<T: DeserializeOwned> Stream for Receiver<T> {
    type Item = Result<Event<T>, RecvError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // `recv` keeps all its state in the receiver, so a new call goes on where the last stopped.
        pin!(self.get_mut().recv()).poll(cx).map(Result::transpose)
    }
}

impl<T> Receiver<T> {
    pub(crate) fn new(handoff: Arc<Handoff>) -> Self {
        let (taken, pace) = (VecDeque::new(), Pace::default());
        Self { handoff, taken, pace, is_busy: false, message: PhantomData }
    }

    pub(crate) fn handoff(&self) -> Arc<Handoff> {
        self.handoff.clone()
    }

    /// Like [`recv`](Self::recv), with each message as the bytes that were sent.
    ///
    /// # Errors
    /// The member failed.
    #[inline]
    pub async fn recv_raw(&mut self) -> Result<Option<Event<Bytes>>, RecvError> {
        // However long the application takes over a backlog, the driver must get its turns.
        let was_busy = mem::take(&mut self.is_busy);
        if self.pace.has_ticked() && was_busy {
            yield_now().await;
        }
        consume_budget().await;
        loop {
            while let Some(event) = self.taken.pop_front() {
                if let RawEvent::Deliver(delivery) = event {
                    self.is_busy = true;
                    return Ok(Some(Event::Deliver(delivery)));
                }
                if let Some(event) = self.translate(event) {
                    self.is_busy = true;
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
        let is_hidden = |event| {
            matches!(
                event,
                &RawEvent::Barrier | &RawEvent::Level(_) | &RawEvent::Left | &RawEvent::Halted(_)
            )
        };
        self.taken.iter().all(is_hidden)
    }

    /// For any event but a delivery.
    #[cold]
    fn translate(&self, event: RawEvent) -> Option<Event<Bytes>> {
        Some(match event {
            RawEvent::View(view) => Event::View(view),
            RawEvent::Snapshot { position, state } => Event::Snapshot { position, state },
            RawEvent::SnapshotWanted(id) => {
                let handoff = self.handoff.clone();
                Event::SnapshotWanted(SnapshotRequest { id: Some(id), handoff })
            }
            RawEvent::Excluded => Event::Excluded,
            RawEvent::Regrouped(_) => Event::Regrouped,
            RawEvent::Unsettled(payload) | RawEvent::Unconfirmed(payload) => {
                Event::Unconfirmed(payload)
            }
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
            Self::Regrouped => Event::Regrouped,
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

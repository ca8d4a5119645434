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
use ordercast_protocol::Batch;
use ordercast_view::direct;
use serde::de::DeserializeOwned;
use tokio::task::{coop::consume_budget, yield_now};

use super::{
    event::{Event, Request, Responder, SnapshotRequest},
    handoff::{Arrival, Handoff, RawEvent},
    pace::Pace,
};
use crate::RecvError;

/// The events of one member, with messages of type `T`. Dropping it makes the member leave.
///
/// A member whose events are not taken stays in the group, and in the end makes senders wait.
pub struct Receiver<T> {
    handoff: Arc<Handoff>,
    /// The deliveries that come before `taken`.
    batch: Option<Batch>,
    taken: VecDeque<Arrival>,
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
        Self { handoff, batch: None, taken, pace, is_busy: false, message: PhantomData }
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
        // This much is inlined, so that most deliveries are put together where they are used.
        if self.pace.is_up_to_date()
            && let Some(batch) = &mut self.batch
        {
            consume_budget().await;
            if let Some(delivery) = batch.next() {
                self.is_busy = true;
                return Ok(Some(Event::Deliver(delivery)));
            }
        }
        let mut next = pin!(self.next_event());
        poll_fn(
            #[inline(never)]
            |cx| next.as_mut().poll(cx),
        )
        .await
    }

    async fn next_event(&mut self) -> Result<Option<Event<Bytes>>, RecvError> {
        // However long the application takes over a backlog, the driver must get its turns.
        let was_busy = mem::take(&mut self.is_busy);
        if self.pace.has_ticked() && was_busy {
            yield_now().await;
        }
        consume_budget().await;
        loop {
            if let Some(batch) = &mut self.batch
                && let Some(delivery) = batch.next()
            {
                self.is_busy = true;
                return Ok(Some(Event::Deliver(delivery)));
            }
            self.batch = None;
            if let Some(event) = self.taken.pop_front() {
                if let Arrival::Layer(RawEvent::Deliver(delivery)) = event {
                    self.is_busy = true;
                    return Ok(Some(Event::Deliver(delivery)));
                }
                if let Some(event) = self.translate(event) {
                    self.is_busy = true;
                    return Ok(Some(event));
                }
            } else if !poll_fn(|cx| self.handoff.poll_events(cx, &mut self.taken)).await? {
                return Ok(None);
            }
        }
    }

    /// Whether the next `recv` may have to wait, which is the moment to flush buffered output.
    pub fn is_idle(&self) -> bool {
        let is_hidden = |event: &Arrival| {
            use ordercast_protocol::Event::{Barrier, Halted, Left, Level, Repeated};
            matches!(event, Arrival::Layer(Barrier | Level(_) | Left | Halted(_) | Repeated(_)))
        };
        self.batch.as_ref().is_none_or(|batch| batch.len() == 0) && self.taken.iter().all(is_hidden)
    }

    /// For any event but a delivery.
    #[cold]
    fn translate(&mut self, arrival: Arrival) -> Option<Event<Bytes>> {
        match arrival {
            Arrival::Layer(event) => self.translate_change(event),
            Arrival::Leader(name) => Some(Event::Leader(name)),
            Arrival::Direct(direct::Event::Message { from, payload }) => {
                Some(Event::Direct { from, payload })
            }
            Arrival::Direct(direct::Event::Unconfirmed { to, payload }) => {
                Some(Event::UnconfirmedDirect { to, payload })
            }
            Arrival::Direct(direct::Event::Request { id, payload }) => {
                let (from, handoff) = (id.from.clone(), self.handoff.clone());
                let responder = Responder { id: Some(id), handoff };
                Some(Event::Request(Request { from, payload, responder }))
            }
            Arrival::Direct(_) => None,
            Arrival::Batch(batch) => {
                self.batch = Some(batch);
                None
            }
        }
    }

    fn translate_change(&mut self, event: RawEvent) -> Option<Event<Bytes>> {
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
                self.handoff.pass_barriers(&mut self.taken);
                return None;
            }
            _ => return None,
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

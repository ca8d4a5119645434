//! Receiving the group's messages and changes, in order.

use std::{
    collections::VecDeque,
    fmt,
    marker::PhantomData,
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_core::Stream;
use ordercast_protocol::Batch;
use ordercast_view::direct;
use serde::de::DeserializeOwned;
use tokio::task::{coop::poll_proceed, yield_now};

use super::{
    event::{Delivery, Event, Request, Responder, SnapshotRequest},
    handoff::{Arrival, Handoff, RawEvent},
    pace::Pace,
};
use crate::RecvError;

/// The events of one member, with messages of type `T`. Dropping it makes the member leave.
///
/// A member whose events are not taken stays in the group, and in the end makes senders wait.
pub struct Receiver<T> {
    handoff: Arc<Handoff>,
    /// The deliveries that come before `taken`. The first is made a call ahead, since a processor is
    /// slow to load in one piece what it has just stored in several.
    delivery: Option<Delivery<Bytes>>,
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
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Result<Option<Event<T>>, RecvError>> {
        Recv(self)
    }

    #[inline(always)]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event<T>>, RecvError>> {
        Poll::Ready(match ready!(self.poll_ready(cx))? {
            Next::Delivery => Event::decode_delivery(self.pop_delivery()).map(Some),
            Next::Other(event) => event.decode().map(Some),
            Next::End => Ok(None),
        })
    }
}

/// Gives what [`recv`](Receiver::recv) gives.
impl<T: DeserializeOwned> Stream for Receiver<T> {
    type Item = Result<Event<T>, RecvError>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx).map(Result::transpose)
    }
}

/// A delivery is large, and moving it about costs more than all else on its way. So it stays in the
/// receiver until code that is inlined moves it to where it is used.
enum Next {
    Delivery,
    Other(Event<Bytes>),
    End,
}

struct Recv<'a, T>(&'a mut Receiver<T>);

impl<T: DeserializeOwned> Future for Recv<'_, T> {
    type Output = Result<Option<Event<T>>, RecvError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_recv(cx)
    }
}

struct RecvRaw<'a, T>(&'a mut Receiver<T>);

impl<T> Future for RecvRaw<'_, T> {
    type Output = Result<Option<Event<Bytes>>, RecvError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(match ready!(self.0.poll_ready(cx))? {
            Next::Delivery => Some(Event::Deliver(self.0.pop_delivery())),
            Next::Other(event) => Some(event),
            Next::End => None,
        }))
    }
}

impl<T> Receiver<T> {
    pub(crate) fn new(handoff: Arc<Handoff>) -> Self {
        let (taken, pace) = (VecDeque::new(), Pace::default());
        Self {
            handoff,
            delivery: None,
            batch: None,
            taken,
            pace,
            is_busy: false,
            message: PhantomData,
        }
    }

    pub(crate) fn handoff(&self) -> Arc<Handoff> {
        self.handoff.clone()
    }

    /// Like [`recv`](Self::recv), with each message as the bytes that were sent.
    ///
    /// # Errors
    /// The member failed.
    #[inline]
    pub fn recv_raw(&mut self) -> impl Future<Output = Result<Option<Event<Bytes>>, RecvError>> {
        RecvRaw(self)
    }

    #[inline(always)]
    fn pop_delivery(&mut self) -> Delivery<Bytes> {
        let delivery = self.delivery.take().expect("it was found ready");
        self.prepare_delivery();
        delivery
    }

    #[inline(never)]
    fn prepare_delivery(&mut self) {
        if let Some(Some(delivery)) = self.batch.as_mut().map(Batch::next) {
            self.delivery = Some(delivery);
        }
    }

    #[inline(always)]
    fn has_delivery(&self) -> bool {
        self.delivery.is_some()
    }

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<Next, RecvError>> {
        if !(self.has_delivery() && self.pace.is_up_to_date()) {
            return self.poll_slowly(cx);
        }
        // A yield takes a system call, which costs as much as dozens of small deliveries.
        if self.delivery.as_ref().is_some_and(|delivery| delivery.seq.is_multiple_of(2)) {
            ready!(poll_proceed(cx)).made_progress();
        }
        self.is_busy = true;
        Poll::Ready(Ok(Next::Delivery))
    }

    #[inline(never)]
    fn poll_slowly(&mut self, cx: &mut Context<'_>) -> Poll<Result<Next, RecvError>> {
        // However long the application takes over a backlog, the driver must get its turns.
        let was_busy = mem::take(&mut self.is_busy);
        if self.pace.has_ticked() && was_busy {
            ready!(pin!(yield_now()).poll(cx));
        }
        ready!(poll_proceed(cx)).made_progress();
        let next = loop {
            if self.has_delivery() {
                break Next::Delivery;
            }
            self.batch = None;
            if let Some(arrival) = self.taken.pop_front() {
                if let Some(event) = self.translate(arrival) {
                    break Next::Other(event);
                }
            } else if !ready!(self.handoff.poll_events(cx, &mut self.taken))? {
                break Next::End;
            }
        };
        self.is_busy = true;
        Poll::Ready(Ok(next))
    }

    /// Whether the next `recv` may have to wait, which is the moment to flush buffered output.
    pub fn is_idle(&self) -> bool {
        let is_hidden = |event: &Arrival| {
            use ordercast_protocol::Event::{Barrier, Halted, Left, Level, Repeated};
            matches!(event, Arrival::Layer(Barrier | Level(_) | Left | Halted(_) | Repeated(_)))
        };
        !self.has_delivery() && self.taken.iter().all(is_hidden)
    }

    fn translate(&mut self, arrival: Arrival) -> Option<Event<Bytes>> {
        match arrival {
            Arrival::Layer(event) => self.translate_layer(event),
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
                self.prepare_delivery();
                None
            }
        }
    }

    fn translate_layer(&mut self, event: RawEvent) -> Option<Event<Bytes>> {
        Some(match event {
            RawEvent::Deliver(delivery) => Event::Deliver(delivery),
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

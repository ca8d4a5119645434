//! Sending to the group, and the other things that an application asks of its member.

use std::{
    fmt,
    marker::PhantomData,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Level, Name, keys::Repeat};
use serde::Serialize;
use tokio::{
    sync::oneshot,
    task::{coop::consume_budget, yield_now},
};

use crate::{
    BarrierError, CodecError, InitError, NotReady, SendError, Status, Stopped, Unconfirmed, codec,
    group::{
        call::{Call, Calls},
        handoff::Handoff,
        order::Order,
        outbox::{Outbox, PARCEL_BYTES, Wish, copy},
    },
};

/// Sends messages of type `T` to the whole group, this member included. Clones share one member.
///
/// A message keeps its room until every member's application has received it. So keep calling
/// [`recv`](crate::Receiver::recv), in another task or in the same `select!`, while you send.
///
/// Messages travel as postcard, which does not describe its data. It can write but not read
/// `serde_json::Value`, or an enum with serde's `tag` or `untagged`. Such a message is sent, and is
/// [`Undecodable`](crate::RecvError::Undecodable) at every member.
///
/// A message is encoded under a lock that the member needs too. So its `Serialize` must not wait
/// for a lock of your own, or send anything.
///
/// For binary data use [`Bytes`](crate::Bytes). Serde copies that whole, and a `Vec<u8>` one byte at a
/// time. Postcard writes both alike, so a running group can change from one to the other.
pub struct Sender<T> {
    pub(super) handoff: Arc<Handoff>,
    pub(super) order: Order,
    pub(super) calls: Calls,
    local_addr: SocketAddr,
    message: PhantomData<fn(&T)>,
}

/// Resolves when this member delivers its own message: to its position, if the order is total.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<Option<u64>, Repeat>>);

impl Future for Receipt {
    type Output = Result<Option<u64>, Unconfirmed>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|it| it.ok().and_then(Result::ok).ok_or(Unconfirmed))
    }
}

impl<T: Serialize> Sender<T> {
    /// Queues a message, and waits only if the group is full. It then comes back from
    /// [`recv`](crate::Receiver::recv), either delivered or unconfirmed.
    ///
    /// Senders that wait are served in turn.
    ///
    /// Cancel-safe: if the future is dropped before it completes, nothing was sent.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send(&self, message: &T) -> Result<(), SendError> {
        self.offer(|buffer| codec::encode(message, buffer), || None).await
    }

    /// Like [`send`](Self::send), but never waits, and so can be called from any thread. The member
    /// makes room only while its runtime runs, so do not call this in a loop that never awaits.
    ///
    /// # Errors
    /// The message was not accepted, which may be only because the group is [full](SendError::Full).
    pub fn try_send(&self, message: &T) -> Result<(), SendError> {
        let encode = |buffer: &mut BytesMut| codec::encode(message, buffer);
        let put = |outbox: &mut Outbox| outbox.push(encode, || None);
        self.handoff.offer(&mut None, false, put).unwrap_or(Err(SendError::Full))
    }

    /// Like [`send`](Self::send), and gives a [`Receipt`] to await the message's position with.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_tracked(&self, message: &T) -> Result<Receipt, SendError> {
        self.offer_tracked(|buffer| codec::encode(message, buffer)).await
    }

    /// Like [`send`](Self::send), for a message that needs causal order only. It takes no position,
    /// and waits for the sequencer only if one of its causes does. Its causes are all that this member
    /// has sent or delivered before. All members that pass into the next view deliver it in the same
    /// one, but each at another place among the messages that are not its causes or effects.
    ///
    /// # Errors
    /// The message was not accepted, perhaps because the order is neither sequencer nor causal.
    pub async fn send_causal(&self, message: &T) -> Result<(), SendError> {
        self.offer_causal(|buffer| codec::encode(message, buffer)).await
    }
}

impl<T> Sender<T> {
    pub(crate) fn new(
        handoff: Arc<Handoff>,
        calls: Calls,
        (order, local_addr): (Order, SocketAddr),
    ) -> Self {
        Self { handoff, order, calls, local_addr, message: PhantomData }
    }

    /// Like [`send`](Self::send), for bytes that travel as they are. Receive them with
    /// [`recv_raw`](crate::Receiver::recv_raw).
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_raw(&self, payload: &[u8]) -> Result<(), SendError> {
        self.send_raw_then(payload, || ()).await
    }

    /// Like [`send_raw`](Self::send_raw), but takes over the buffer. A message of 63 KiB or more is then
    /// written to the sockets from there, and a smaller one is copied to travel with others.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_buffer(&self, payload: Bytes) -> Result<(), SendError> {
        match payload.len() {
            ..PARCEL_BYTES => self.send_raw(&payload).await,
            _ => self.put(|outbox| outbox.adopt(payload.clone())).await,
        }
    }

    /// Like [`send_tracked`](Self::send_tracked), for bytes that travel as they are.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_tracked_raw(&self, payload: &[u8]) -> Result<Receipt, SendError> {
        self.offer_tracked(copy(payload)).await
    }

    async fn offer_tracked(
        &self,
        encode: impl Fn(&mut BytesMut) -> Result<usize, CodecError>,
    ) -> Result<Receipt, SendError> {
        let (claim, receipt) = oneshot::channel();
        let mut claim = Some(claim);
        self.offer(encode, || claim.take().map(Wish::Receipt)).await?;
        Ok(Receipt(receipt))
    }

    /// Like [`send_causal`](Self::send_causal), for bytes that travel as they are.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_causal_raw(&self, payload: &[u8]) -> Result<(), SendError> {
        self.offer_causal(copy(payload)).await
    }

    async fn offer_causal(
        &self,
        encode: impl Fn(&mut BytesMut) -> Result<usize, CodecError>,
    ) -> Result<(), SendError> {
        match self.order {
            Order::Causal => self.offer(encode, || None).await,
            Order::Sequencer => {
                self.handoff.switchboard.pass_gate().await?;
                self.offer(encode, || Some(Wish::CausalOnly)).await
            }
            _ => Err(SendError::Unsupported),
        }
    }

    /// Calls `accepted` in the order in which the messages of all clones are accepted.
    pub(crate) async fn send_raw_then(
        &self,
        payload: &[u8],
        mut accepted: impl FnMut(),
    ) -> Result<(), SendError> {
        let unclaimed = || {
            accepted();
            None
        };
        self.offer(copy(payload), unclaimed).await
    }

    pub(super) fn offer(
        &self,
        encode: impl Fn(&mut BytesMut) -> Result<usize, CodecError>,
        mut accepted: impl FnMut() -> Option<Wish>,
    ) -> impl Future<Output = Result<(), SendError>> {
        self.put(move |outbox| outbox.push(&encode, &mut accepted))
    }

    async fn put(
        &self,
        mut put: impl FnMut(&mut Outbox) -> Result<(), SendError>,
    ) -> Result<(), SendError> {
        // A sender that never has to wait must still let the driver run.
        if self.handoff.is_driver_overdue() {
            yield_now().await;
        }
        if self.handoff.is_send_charged() {
            consume_budget().await;
        }
        let mut ticket = None;
        match self.handoff.offer(&mut ticket, true, &mut put) {
            // Passing the outcome on whole would copy all the room that an error takes.
            Some(Ok(())) => return Ok(()),
            Some(refusal) => return refusal,
            None => {}
        }
        loop {
            // This hears of all room made from here on, though it has not been polled.
            let room = self.handoff.room.notified();
            match self.handoff.offer(&mut ticket, true, &mut put) {
                Some(outcome) => return outcome,
                None => room.await,
            }
        }
    }

    /// Accepts messages again after a [`Gap`](SendError::Gap). Call it once the application has
    /// seen its unconfirmed messages, and knows which to send again. A send that was waiting at
    /// the gap still fails.
    pub fn resume(&self) {
        self.handoff.resume();
    }

    /// Waits until the application has handled every event that the member has passed on so far.
    pub(crate) async fn handled(&self) -> Result<(), Stopped> {
        self.handoff.watch_inbox().await.map_err(|_| Stopped)
    }

    /// Waits until the application has handled every message that any member had delivered before
    /// this call, so that a local read after it is linearizable. A message counts as handled when
    /// [`recv`](crate::Receiver::recv) is called again.
    ///
    /// # Errors
    /// The order is neither consensus nor total and safe, or the member stopped.
    pub async fn barrier(&self) -> Result<(), BarrierError> {
        if self.call(Call::Barrier).await? { Ok(()) } else { Err(BarrierError::Unsupported) }
    }

    /// What this member holds back, and whom it waits for.
    ///
    /// # Errors
    /// The member has stopped.
    pub async fn status(&self) -> Result<Status, Stopped> {
        self.call(Call::Status).await
    }

    /// Asks the group to drop a member that is gone for good. A later view shows the outcome.
    /// Gives false if the view has no other member of that name.
    ///
    /// # Errors
    /// This member has stopped.
    pub async fn remove(&self, member: &Name) -> Result<bool, Stopped> {
        self.call(|answer| Call::Remove(member.clone(), answer)).await
    }

    /// Starts to leave the group, and refuses further sends. Keep receiving: the events end within
    /// five seconds, also when no majority answers, after any unconfirmed messages.
    pub fn leave(&self) {
        self.handoff.close();
    }

    /// Like [`leave`](Self::leave), but a durable consensus member gives up its vote too, so that
    /// the group no longer counts it. This is how a group shrinks.
    ///
    /// # Errors
    /// The member had stopped already.
    pub async fn retire(&self) -> Result<(), Stopped> {
        self.call(Call::Retire).await
    }

    /// Raises the level at which this member [holds](crate::Config::hold_level) its group. The group
    /// rises once every member allows it, which [`status`](Self::status) shows.
    ///
    /// # Errors
    /// The member has stopped.
    pub async fn allow_level(&self, level: Level) -> Result<(), Stopped> {
        self.call(|answer| Call::AllowLevel(level, answer)).await
    }

    /// Waits until this member is in a group that can deliver, and has caught up with it. Keep
    /// receiving meanwhile.
    ///
    /// # Errors
    /// The member stopped first.
    pub async fn ready(&self) -> Result<(), Stopped> {
        self.call(Call::Ready).await
    }

    /// Whether this member is [ready](Self::ready) at this moment, which is what a probe asks.
    ///
    /// # Errors
    /// It is not, for this reason.
    pub async fn readiness(&self) -> Result<(), NotReady> {
        self.status().await?.readiness()
    }

    /// Makes this member, which was started to [join](crate::Config::join) and has found no group, found
    /// one. It returns once that group can deliver.
    ///
    /// Every address that the member joins through must answer that it knows no group, and pledge itself
    /// to this attempt. With `expected`, the size that the group is to have, those and this member must
    /// be a majority of it. Without that, members that cannot see each other can both be made to found.
    ///
    /// # Errors
    /// It has founded no group, unless it has stopped.
    pub async fn init(&self, expected: Option<usize>) -> Result<(), InitError> {
        self.call(|answer| Call::Init(expected, answer)).await?
    }

    /// Where this member listens, which is how to learn the port after asking for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    pub(super) async fn call<A>(
        &self,
        call: impl FnOnce(oneshot::Sender<A>) -> Call,
    ) -> Result<A, Stopped> {
        self.calls.call(call).await
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::new(self.handoff.clone(), self.calls.clone(), (self.order, self.local_addr))
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("local_addr", &self.local_addr).finish_non_exhaustive()
    }
}

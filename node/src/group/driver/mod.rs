//! The one task that runs a member: it joins a layer to the sockets, the disk, the clock and the
//! application.
//!
//! Each *turn* gives the layer everything that is ready before asking what it has to send. Batches
//! thus grow with the load, and nothing ever waits for a batch to fill.

mod application;
pub(crate) mod marker;
mod naming;
mod stall;
pub(crate) mod storage;

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use ordercast_protocol::{Group, Name, Reason, Time, Transmit, Versioned};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{mpsc, oneshot},
    task::{coop::unconstrained, yield_now},
    time::Sleep,
};

use self::{
    application::Application,
    marker::Marker,
    naming::{Claim, Dispute},
    stall::Stall,
    storage::Disk,
};
use crate::{
    Address, Order, PeerStatus, RecvError, Status, Wait, codec,
    endpoint::{News, Reply, Request, Transport},
    group::{call::Call, handoff::Handoff, metrics::Ordering},
};

/// How long a leaving member tries to hand the layer what `send` had accepted. With the layer's
/// four seconds and the transport's linger, leaving takes under five.
const DRAIN: Duration = Duration::from_millis(400);
/// A turn this long after the last means that the process was paused or starved.
const PAUSE: Duration = Duration::from_millis(500);

/// What a driver needs besides its layer.
pub(crate) struct Harness {
    pub(crate) transport: Transport,
    pub(crate) handoff: Arc<Handoff>,
    pub(crate) calls: mpsc::Receiver<Call>,
    pub(crate) marker: Option<Marker>,
    /// How long a founder listens before it founds.
    pub(crate) founding_wait: Duration,
    /// What to tell an operator for as long as the member knows no group.
    pub(crate) hindrance: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Draining { until: Instant },
    Leaving,
}

pub(crate) struct Driver<L, D> {
    layer: L,
    disk: D,
    transport: Transport,
    application: Application,
    calls: mpsc::Receiver<Call>,
    /// Those who wait until the member is ready.
    awaiting_ready: Vec<oneshot::Sender<()>>,
    phase: Phase,
    /// Whether leaving gives up this member's vote too.
    retires: bool,
    marker: Option<Marker>,
    founding_wait: Duration,
    hindrance: Option<String>,
    stall: Stall,
    /// The moment that the layer knows as [`Time::ZERO`].
    epoch: Instant,
    /// The start of the current turn.
    now: Instant,
    /// Whether the current turn came after a [`PAUSE`].
    is_late: bool,
    timer: Pin<Box<Sleep>>,
    dispute: Dispute,
}

impl<L, D> Driver<L, D>
where
    L: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned>,
    D: Disk<L>,
{
    pub(crate) fn new(layer: L, disk: D, harness: Harness) -> Self {
        let Harness { mut transport, handoff, calls, marker, founding_wait, hindrance } = harness;
        let metrics = Ordering::register(&transport.me().group, &transport.me().name);
        let now = Instant::now();
        transport.describe(now, layer.group_id(), layer.standing());
        Self {
            layer,
            disk,
            dispute: Dispute::new(transport.timeouts()),
            transport,
            application: Application::new(handoff, metrics),
            calls,
            awaiting_ready: Vec::new(),
            phase: Phase::Running,
            retires: false,
            marker,
            founding_wait,
            hindrance,
            stall: Stall::default(),
            epoch: now,
            now,
            is_late: false,
            timer: Box::pin(tokio::time::sleep_until(now.into())),
        }
    }

    pub(crate) async fn run(mut self) {
        let failure = loop {
            // A turn bounds its own work. Tokio's budget would end it before the writes.
            match unconstrained(poll_fn(|cx| self.turn(cx))).await {
                Ok(()) if self.application.has_left => break None,
                Ok(()) => yield_now().await,
                Err(failure) => break Some(failure),
            }
            if let Some(marker) = self.marker.take_if(|_| self.layer.group_id().is_some())
                && let Err(cause) = marker.write().await
            {
                break Some(RecvError::FoundOnce { path: marker.0, cause });
            }
        };
        // The port and the data directory are free by the time the application hears of the end.
        self.application.metrics.stop();
        tokio::join!(self.transport.close(), self.disk.close());
        self.application.finish(failure);
    }

    /// `Ready` means that there is more to do, once the runtime has polled the sockets.
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), RecvError>> {
        let last_turn = std::mem::replace(&mut self.now, Instant::now());
        let was_late = std::mem::replace(&mut self.is_late, self.now - last_turn > PAUSE);
        if self.is_late && !was_late {
            // Hear what the others said meanwhile, before any timeout finds them silent. On a busy
            // runtime every turn is late, so only the first of a series is given up.
            return Poll::Ready(Ok(()));
        }
        let view_before = self.application.latest_view;
        self.serve_application(cx);
        let (mut more, heard) = self.receive(cx);
        self.handle_news()?;
        self.disk.answer(cx, self.time(), &mut self.layer)?;
        if self.layer.poll_timeout().is_some_and(|due| due <= self.time()) {
            self.layer.handle_timeout(self.time());
        }
        more |= self.exchange();
        if self.is_marker_due() {
            return Poll::Ready(Ok(()));
        }
        self.transport.flush(cx, self.now);
        if !self.awaiting_ready.is_empty() && self.is_ready() {
            self.awaiting_ready.drain(..).for_each(|answer| _ = answer.send(()));
        }

        // Contacts change with the view, and with whatever a joiner hears.
        let joining = heard && self.application.view.is_none();
        let new_contacts = joining || self.application.latest_view != view_before;
        if new_contacts || self.now >= self.transport.upkeep_at() {
            self.upkeep();
            // Keepalives wait to be written, and new dials to be polled.
            more = true;
        }
        if more || self.application.has_left { Poll::Ready(Ok(())) } else { self.sleep(cx).map(Ok) }
    }

    fn time(&self) -> Time {
        Time::ZERO + (self.now - self.epoch)
    }

    /// Until the marker is written, neither the application nor a peer may learn of the group.
    fn is_marker_due(&self) -> bool {
        self.marker.is_some() && self.layer.group_id().is_some()
    }

    fn is_ready(&self) -> bool {
        self.phase == Phase::Running && self.application.view.is_some() && self.layer.is_ready()
    }

    fn serve_application(&mut self, cx: &mut Context<'_>) {
        let wishes = self.application.handoff.wishes(cx);
        for (id, state) in wishes.snapshots {
            self.layer.declare_state(state.is_some());
            self.layer.provide_snapshot(id, state.unwrap_or_default());
        }
        if wishes.leave && self.phase == Phase::Running {
            self.phase = Phase::Draining { until: self.now + DRAIN };
        }
        // A caller that has given up needs no answer.
        while let Poll::Ready(Some(call)) = self.calls.poll_recv(cx) {
            match call {
                Call::Status(answer) => drop(answer.send(self.status())),
                Call::Remove(name, answer) => _ = answer.send(self.remove(&name)),
                Call::Barrier(answer) if self.is_group_safe() && self.layer.barrier() => {
                    self.application.handoff.await_barrier(answer);
                }
                Call::Barrier(answer) => _ = answer.send(false),
                Call::Ready(answer) => {
                    self.awaiting_ready.retain(|answer| !answer.is_closed());
                    self.awaiting_ready.push(answer);
                }
                Call::Retire(answer) => {
                    self.retire();
                    _ = answer.send(());
                }
            }
        }
    }

    /// Safe delivery here alone gives no barrier, since the others may deliver ahead of this member.
    fn is_group_safe(&self) -> bool {
        self.transport.me().safe || self.transport.me().order == Order::Consensus
    }

    fn retire(&mut self) {
        tracing::info!("asked to retire");
        self.retires = true;
        self.application.handoff.close();
        if self.phase == Phase::Running {
            self.phase = Phase::Draining { until: self.now + DRAIN };
        }
    }

    /// Returns whether more may be ready at once, and whether any message came.
    fn receive(&mut self, cx: &mut Context<'_>) -> (bool, bool) {
        let (time, mut heard) = (self.time(), false);
        let more = self.transport.receive(cx, self.now, |from, frame| {
            heard = true;
            let message = codec::decode(frame).map_err(|_| "it does not decode".to_owned())?;
            self.layer.handle_message(time, from.clone(), message).map_err(|e| e.to_string())
        });
        (more, heard)
    }

    fn handle_news(&mut self) -> Result<(), RecvError> {
        while let Some(news) = self.transport.next_news() {
            match news {
                News::Connected(peer) => self.layer.handle_connected(self.time(), peer),
                News::Gone(peer) => self.layer.handle_refused(self.time(), &peer),
                News::Standing(theirs) => self.layer.handle_standing(self.time(), theirs),
                News::NameInUse { refuser_delivers } => self.yield_name(refuser_delivers)?,
                News::Request(operator, request) => {
                    let reply = match request {
                        Request::Status => Reply::Status(Box::new(self.status())),
                        Request::Remove(name) => Reply::Removing(self.remove(&name)),
                        Request::Retire => {
                            self.retire();
                            Reply::Retiring(self.addresses_of_others())
                        }
                    };
                    self.transport.reply(operator, reply);
                }
            }
        }
        Ok(())
    }

    fn yield_name(&mut self, refuser_delivers: bool) -> Result<(), RecvError> {
        let claim = match (self.application.latest_view, self.layer.standing()) {
            (_, Some(standing)) if standing.can_deliver => Claim::Delivering,
            (Some(_), _) => Claim::Lapsed,
            (None, _) => Claim::NeverAdmitted,
        };
        if self.dispute.is_lost(self.now, claim, refuser_delivers) {
            return Err(RecvError::DuplicateName(self.transport.me().name.clone()));
        }
        Ok(())
    }

    fn addresses_of_others(&self) -> Vec<Address> {
        let members = self.application.view.iter().flat_map(|view| &view.members);
        let others = members.filter(|member| member.name != self.transport.me().name);
        others.filter_map(|member| self.transport.locate(member)).collect()
    }

    fn remove(&mut self, member: &Name) -> bool {
        tracing::info!("asked to remove {member}");
        self.layer.remove(self.time(), member)
    }

    /// Deliveries make room for sends, and sealing a batch can bring deliveries, so this goes round
    /// more than once. Returns whether the last round still moved something.
    fn exchange(&mut self) -> bool {
        for round in 0..3 {
            if self.is_marker_due() {
                break;
            }
            let moved = self.application.deliver(&mut self.layer) | self.feed();
            let time = self.time();
            while let Some(Transmit { to, message }) = self.layer.poll_transmit(time) {
                self.transport.send(self.now, &to, message);
            }
            self.disk.submit(&mut self.layer);
            if round > 0 && !moved {
                return false;
            }
        }
        true
    }

    fn feed(&mut self) -> bool {
        let fed = self.phase != Phase::Leaving && self.application.feed(&mut self.layer);
        let Phase::Draining { until } = self.phase else { return fed };
        if self.now >= until || !(fed || self.application.is_refused()) {
            self.phase = Phase::Leaving;
            match self.retires {
                true => self.layer.retire(self.time()),
                false => self.layer.leave(self.time()),
            }
            return true;
        }
        fed
    }

    fn upkeep(&mut self) {
        self.transport.describe(self.now, self.layer.group_id(), self.layer.standing());
        self.transport.upkeep(self.now, self.layer.contacts(), self.layer.founders());
        let status = self.status();
        // A founder's wait is no stall, and neither is the moment that founding takes after it.
        if self.now - self.epoch >= self.founding_wait * 3 / 2 {
            self.stall.log_once(&status);
        }
        self.application.metrics.observe(&status);
    }

    fn sleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut due = self.transport.upkeep_at();
        if let Some(timeout) = self.layer.poll_timeout() {
            due = due.min(self.now + timeout.since(self.time()).min(PAUSE));
        }
        if let Phase::Draining { until } = self.phase {
            due = due.min(until);
        }
        // Waking early is harmless, and cheaper than moving the timer for every message.
        if self.timer.is_elapsed() || due < self.timer.deadline().into_std() {
            self.timer.as_mut().reset(due.into());
        }
        self.timer.as_mut().poll(cx)
    }

    fn status(&mut self) -> Status {
        let (layer, me, time) = (self.layer.status(), self.transport.me(), self.time());
        let mut waits: Vec<_> =
            layer.waits.into_iter().map(|w| Wait { member: w.member, reason: w.reason }).collect();
        if self.application.is_behind {
            let own = Wait { member: me.name.clone(), reason: Reason::Application };
            waits.retain(|wait| *wait != own);
            waits.insert(0, own);
        }
        let peer = |peer: ordercast_protocol::PeerStatus<Name>| PeerStatus {
            linked: self.transport.is_linked(self.now, &peer.member),
            lag: peer.lag,
            silent_for: match peer.last_heard {
                Some(heard) => Some(time.since(heard)),
                // Consensus followers, for one, exchange nothing but keepalives.
                None => self.transport.silent_for(self.now, &peer.member),
            },
            name: peer.member,
        };
        let (view, delivered) = (self.application.view.clone(), self.application.delivered);
        let waiting = !waits.is_empty() || view.is_none();
        Status {
            name: me.name.clone(),
            group: me.group.clone(),
            order: me.order,
            view,
            ready: self.is_ready(),
            leader: layer.leader,
            delivered,
            held_back: layer.held_back,
            buffered_messages: layer.buffered_messages,
            buffered_bytes: layer.buffered_bytes,
            stalled_for: self.stall.measure(self.now, waiting, delivered),
            waits,
            peers: layer.peers.into_iter().map(peer).collect(),
            warnings: self.hindrances().chain(self.transport.complaints(self.now)).collect(),
        }
    }

    /// What keeps this member from founding a group, apart from its connections.
    fn hindrances(&self) -> impl Iterator<Item = String> {
        let listens = self.now - self.epoch < self.founding_wait;
        let listening =
            listens.then(|| "it listens for a running group before it founds one".into());
        let is_outside = self.layer.group_id().is_none();
        self.hindrance.clone().or(listening).filter(|_| is_outside).into_iter()
    }
}

//! Runs one member on an endpoint: it joins a layer to the network, the disk, the clock and the
//! application.
//!
//! Each *turn* gives the layer everything that is ready before asking what it has to send.

mod application;
mod appointments;
mod backups;
mod founding;
mod history;
mod level;
pub(super) mod marker;
mod naming;
mod report;
mod stall;
pub(super) mod storage;
mod usage;

use std::{
    mem,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use ordercast_protocol::parcel::{Manner, Parcel};
use ordercast_protocol::{Group, Level, Name, SendError, Time, Transmit, Versioned};
use ordercast_total::causal::sharing;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use self::{
    application::Application,
    appointments::{Appointment, Asker},
    backups::Backups,
    level::LevelWatch,
    marker::Marker,
    naming::{Claim, Dispute},
    stall::Stall,
    storage::Disk,
    usage::Usage,
};
use super::{
    bulletin::Bulletin, call::Call, handoff::Handoff, init::Initiator, metrics::Ordering,
    order::Order, sources::Search,
};
use crate::{
    RecvError, codec,
    datadir::Spooler,
    endpoint::{Inbound, Latch, News, Plane, Shortcut, Tenant, Timeouts, Transport, Turn},
};

/// How long a leaving member tries to hand the layer what `send` had accepted. With the layer's
/// four seconds and the endpoint's linger, leaving takes under five.
const DRAIN: Duration = Duration::from_millis(400);

/// An upkeep looks at every peer, and the news of each calls for one. So with many, it pauses this long
/// for each beyond the first few.
const UPKEEP_PAUSE: Duration = Duration::from_millis(2);
const FEW_PEERS: usize = 8;

const UNDECODABLE: &str = "it does not decode";

/// What is settled about a member when it starts.
pub(super) struct Profile {
    pub(super) name: Name,
    pub(super) group: Name,
    pub(super) order: Order,
    /// Whether no member delivers what the group could still discard.
    pub(super) is_safe: bool,
    /// Whether it has been started as an observer.
    pub(super) is_observer: bool,
    /// Whether it may found a group without being asked to.
    pub(super) is_founder: bool,
    pub(super) leader_events: bool,
    pub(super) timeouts: Timeouts,
    /// How long a founder listens before it founds.
    pub(super) founding_wait: Duration,
    /// What to tell an operator for as long as the member knows no group.
    pub(super) hindrance: Option<String>,
    /// Set if the application is a replica.
    pub(super) bulletin: Option<Arc<Bulletin>>,
    pub(super) spooler: Option<Arc<Spooler>>,
}

/// What a driver needs besides its layer.
pub(super) struct Harness {
    pub(super) profile: Profile,
    pub(super) handoff: Arc<Handoff>,
    pub(super) calls: mpsc::Receiver<Call>,
    pub(super) marker: Option<Marker>,
    pub(super) initiator: Arc<Initiator>,
    pub(super) search: Option<Search>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Draining { until: Instant },
    Leaving,
}

pub(super) struct Driver<L, D> {
    layer: L,
    disk: D,
    profile: Profile,
    application: Application,
    calls: mpsc::Receiver<Call>,
    has_calls: Latch,
    /// Those who wait until the member is ready.
    awaiting_ready: Vec<oneshot::Sender<()>>,
    backups: Backups,
    appointments: Vec<Appointment>,
    level: LevelWatch,
    /// When the direct traffic next needs a turn.
    direct_due: Option<Instant>,
    phase: Phase,
    /// Whether leaving gives up this member's vote too.
    retires: bool,
    marker: Option<Marker>,
    initiator: Arc<Initiator>,
    search: Option<Search>,
    usage: Usage,
    delivered_at_upkeep: u64,
    stall: Stall,
    dispute: Dispute,
    /// The moment that the layer knows as [`Time::ZERO`].
    started: Instant,
    /// The time of the latest call from the endpoint.
    now: Instant,
    /// The same, as the layer counts it.
    time: Time,
    /// Whom the layer needs, or how it stands, may have changed since the last upkeep.
    is_upkeep_due: bool,
    /// Until then, that waits for more of its kind.
    upkeep_held_until: Instant,
    failure: Option<RecvError>,
}

impl<L, D> Tenant for Driver<L, D>
where
    L: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned> + Send + 'static,
    D: Disk<L> + Send + 'static,
{
    fn handle_news(&mut self, now: Instant, news: News) {
        let time = self.advance_to(now);
        // A standing is repeated all the time, and matters only if it is another group's.
        self.is_upkeep_due |=
            !matches!(news, News::Standing(theirs) if Some(theirs.group) == self.layer.group_id());
        if let News::Connected(peer) | News::Gone(peer) = &news {
            let is_up = matches!(news, News::Connected(_));
            self.application.handoff.switchboard.handle_link(peer, is_up);
        }
        match news {
            News::Connected(peer) => self.layer.handle_connected(time, peer),
            News::Gone(peer) => self.layer.handle_refused(time, &peer),
            News::Standing(theirs) => self.layer.handle_standing(time, theirs),
            News::NameInUse { refuser_delivers } => self.yield_name(refuser_delivers),
            News::Incompatible(cause) => self.failure = Some(RecvError::Incompatible(cause)),
            News::Closing => self.application.handoff.close(),
        }
    }

    fn handle_message(
        &mut self,
        now: Instant,
        (from, plane): (&Name, Plane),
        Inbound { bytes, buffer }: Inbound<'_>,
    ) -> Result<(), String> {
        if plane == Plane::Direct {
            let packet = codec::decode_flat(bytes).ok_or(UNDECODABLE)?;
            let switchboard = &self.application.handoff.switchboard;
            return switchboard.handle_packet(now, from, packet).map_err(|it| it.to_string());
        }
        // Contacts change with whatever a joiner hears.
        self.is_upkeep_due |= self.application.view.is_none();
        let decode = || codec::decode_flat(bytes).ok_or(UNDECODABLE);
        let message = buffer.map_or_else(decode, |buffer| sharing(buffer, decode))?;
        let time = self.advance_to(now);
        self.layer.handle_message(time, from.clone(), message).map_err(|it| it.to_string())
    }

    fn turn(&mut self, cx: &mut Context<'_>, transport: &mut Transport<'_>) -> Turn {
        self.advance_to(transport.now);
        let turn = self.failure.take().map_or_else(|| self.work(cx, transport), Err);
        transport.wake_after_writing(&mut self.application.sleepers);
        turn.unwrap_or_else(|failure| {
            self.failure = Some(failure);
            Turn::Never
        })
    }

    fn accept_shortcut(&mut self, shortcut: Shortcut) {
        _ = self.application.handoff.shortcut.set(shortcut);
    }

    fn stop(self: Box<Self>, freed: oneshot::Receiver<()>) {
        let Self { mut application, disk, failure, .. } = *self;
        application.metrics.stop();
        // The port and the data directory are free by the time the application hears of the end.
        let finish = async move {
            _ = tokio::join!(freed, disk.close());
            application.finish(failure);
        };
        tokio::spawn(finish.in_current_span());
    }
}

impl<L, D> Driver<L, D>
where
    L: Group<Payload = Bytes, Message: Serialize + Versioned> + 'static,
    D: Disk<L>,
{
    fn work(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport<'_>,
    ) -> Result<Turn, RecvError> {
        if let Some(marker) = self.marker.as_mut().filter(|_| self.layer.group_id().is_some()) {
            match marker.poll_write(cx) {
                Poll::Ready(written) => written.map(|()| self.marker = None)?,
                Poll::Pending => return Ok(Turn::Woken),
            }
        }
        let view_before = self.application.latest_view;
        self.serve_application(cx, transport);
        while let Some(operator) = transport.next_operator() {
            self.serve_operator(transport, operator);
        }
        self.serve_backups(cx, transport);
        self.disk.answer(cx, self.time, &mut self.layer)?;
        let has_fetched = self.profile.spooler.as_ref().map_or(Ok(false), |it| it.take_news(cx))?;
        if has_fetched || self.layer.poll_timeout().is_some_and(|due| due <= self.time) {
            self.layer.handle_timeout(self.time);
        }
        let mut more = self.exchange(cx, transport);
        if self.is_marker_due() {
            return Ok(Turn::AtOnce);
        }
        self.application.note_leader(self.layer.leader(), self.profile.leader_events);
        more |= !self.appointments.is_empty() && self.serve_appointments(transport);
        if !self.awaiting_ready.is_empty() && self.is_ready() {
            self.awaiting_ready.drain(..).for_each(|answer| _ = answer.send(()));
        }
        if self.application.has_left {
            return Ok(Turn::Never);
        }
        if let Some(version) = self.profile.bulletin.as_ref().and_then(|it| it.version()) {
            self.is_upkeep_due |= transport.set_application_version(version);
        }
        let has_changed = self.application.latest_view != view_before
            || self.layer.level() != self.level.reviewed;
        let is_due = self.is_upkeep_due && self.now >= self.upkeep_held_until;
        if is_due || has_changed || self.now >= transport.upkeep_at() {
            self.upkeep(transport);
            self.review_level(transport)?;
        }
        Ok(if more { Turn::AtOnce } else { Turn::At(self.deadline(transport)) })
    }

    /// Deliveries make room for sends, and sealing a batch can bring deliveries, so this goes round
    /// more than once. Returns whether the last round still moved something.
    fn exchange(&mut self, cx: &Context<'_>, transport: &mut Transport<'_>) -> bool {
        for round in 0..3 {
            if self.is_marker_due() {
                break;
            }
            let delivered = self.application.deliver(&mut self.layer, L::poll_batch);
            if delivered {
                transport.note_delivery();
            }
            let is_within_share = self.is_within_share(transport, round == 0 || delivered);
            let moved = delivered | self.feed(is_within_share);
            while let Some(Transmit { to, message }) = self.layer.poll_transmit(self.time) {
                transport.send((&to, Plane::Group), message);
            }
            // Within a turn, only handing over events gives the direct traffic more to send.
            let switchboard = &self.application.handoff.switchboard;
            if (round == 0 || delivered) && !switchboard.is_at_rest() {
                let send = |to: Name, packet| transport.send((&to, Plane::Direct), packet);
                self.direct_due = switchboard.transmit((self.now, cx.waker()), send);
            }
            self.disk.submit(&mut self.layer);
            if round > 0 && !moved {
                return false;
            }
        }
        true
    }

    /// Whether the layer may be given another outbox. One that leaves must take all that it can.
    fn is_within_share(&mut self, transport: &mut Transport<'_>, may_have_freed: bool) -> bool {
        let added = mem::take(&mut self.application.fed_bytes);
        let is_sharing = transport.is_shared() && !D::SYNCS && self.phase == Phase::Running;
        if is_sharing && (may_have_freed || added > 0) {
            self.usage.update(self.now, added, || self.layer.status().buffered_bytes);
        }
        let Some(bytes) = self.usage.busy_bytes(self.now).filter(|_| is_sharing) else {
            transport.release_share();
            return true;
        };
        bytes < transport.claim_share()
    }
}

impl<L: Group<Payload = Bytes>, D> Driver<L, D> {
    pub(super) fn new(layer: L, disk: D, harness: Harness) -> Self {
        let Harness { profile, handoff, calls, marker, initiator, search } = harness;
        let metrics = Ordering::register(&profile.group, &profile.name, profile.bulletin.is_some());
        let now = Instant::now();
        Self {
            layer,
            disk,
            dispute: Dispute::new(profile.timeouts),
            profile,
            application: Application::new(handoff, metrics),
            calls,
            has_calls: Latch::default(),
            awaiting_ready: Vec::new(),
            backups: Backups::default(),
            appointments: Vec::new(),
            level: LevelWatch::default(),
            direct_due: None,
            phase: Phase::Running,
            retires: false,
            marker,
            initiator,
            search,
            usage: Usage::new(now),
            delivered_at_upkeep: 0,
            stall: Stall::default(),
            started: now,
            now,
            time: Time::ZERO,
            is_upkeep_due: true,
            upkeep_held_until: now,
            failure: None,
        }
    }

    fn advance_to(&mut self, now: Instant) -> Time {
        if now > self.now {
            self.now = now;
            self.time = Time::ZERO + self.age();
        }
        self.time
    }

    /// Until the marker is written, neither the application nor a peer may learn of the group.
    fn is_marker_due(&self) -> bool {
        self.marker.is_some() && self.layer.group_id().is_some()
    }

    fn is_ready(&self) -> bool {
        self.phase == Phase::Running && self.application.view.is_some() && self.layer.is_ready()
    }

    fn serve_application(&mut self, cx: &mut Context<'_>, transport: &mut Transport<'_>)
    where
        L: 'static,
        D: Disk<L>,
    {
        let orders = self.application.handoff.instructions(cx);
        for (id, state) in orders.snapshots {
            self.layer.declare_state(state.is_some());
            self.layer.provide_blob(id, state.unwrap_or_default());
        }
        if orders.leave && self.phase == Phase::Running {
            self.phase = Phase::Draining { until: self.now + DRAIN };
        }
        // A caller that has given up needs no answer.
        while let Some(call) = self.has_calls.next(cx, &mut self.calls) {
            match call {
                Call::Status(answer) => drop(answer.send(self.status(transport))),
                Call::Remove(name, answer) => _ = answer.send(self.remove(&name)),
                // Safe delivery here alone is not enough, as the others may deliver ahead of this member.
                Call::Barrier(answer) if self.profile.is_safe && self.layer.barrier() => {
                    self.application.handoff.await_barrier(answer);
                }
                Call::Barrier(answer) => _ = answer.send(false),
                Call::Ready(answer) => {
                    self.awaiting_ready.retain(|answer| !answer.is_closed());
                    self.awaiting_ready.push(answer);
                }
                Call::AllowLevel(level, answer) => {
                    self.layer.allow_level(self.time, level.min(Level::NEWEST));
                    _ = answer.send(());
                }
                Call::Appoint(member, office, answer) => {
                    self.request_appointment(
                        transport,
                        (member, office),
                        Asker::Application(answer),
                    );
                }
                Call::Init(expected, answer) => self.begin_init(transport, expected, answer),
                Call::Stance(answer) => _ = answer.send(self.stance()),
                Call::Found(answer) => _ = answer.send(self.found()),
                Call::Replay(after, answer) => _ = answer.send(self.replay(after)),
                Call::Refill(replay, answer) => self.refill(replay, answer),
                Call::Retire(answer) => {
                    self.retire();
                    _ = answer.send(());
                }
            }
        }
    }

    fn retire(&mut self) {
        tracing::info!("asked to retire");
        self.retires = true;
        self.application.handoff.close();
        if self.phase == Phase::Running {
            self.phase = Phase::Draining { until: self.now + DRAIN };
        }
    }

    fn yield_name(&mut self, refuser_delivers: bool) {
        let claim = match (self.application.latest_view, self.layer.standing()) {
            (_, Some(standing)) if standing.can_deliver => Claim::Delivering,
            (Some(_), _) => Claim::Lapsed,
            (None, _) => Claim::NeverAdmitted,
        };
        if !self.dispute.is_lost(self.now, claim, refuser_delivers) {
            return;
        }
        let cause = RecvError::DuplicateName(self.profile.name.clone());
        match self.application.view.is_some() && !self.profile.is_safe {
            // Only a layer that leaves hands back the messages that nobody else has delivered.
            true => self.application.end_for(cause),
            false => self.failure = Some(cause),
        }
    }

    fn remove(&mut self, member: &Name) -> bool {
        tracing::info!("asked to remove {member}");
        self.layer.remove(self.time, member)
    }

    fn feed(&mut self, is_within_share: bool) -> bool {
        let may_feed = is_within_share && self.phase != Phase::Leaving;
        let hand = |parcel| hand(&mut self.layer, parcel);
        let fed = may_feed && self.application.feed(hand);
        let Phase::Draining { until } = self.phase else { return fed };
        let is_drained = !fed
            && !self.application.is_refused()
            && self.application.handoff.switchboard.is_drained();
        if self.now >= until || is_drained {
            self.phase = Phase::Leaving;
            match self.retires {
                true => self.layer.retire(self.time),
                false => self.layer.leave(self.time),
            }
            return true;
        }
        fed
    }

    fn upkeep(&mut self, transport: &mut Transport<'_>) {
        let identity = (self.layer.group_id(), self.layer.standing());
        transport.set_level(self.layer.level());
        let round_trip = transport.review_round_trip();
        self.layer.set_round_trip(round_trip);
        self.application.handoff.review_buffers(round_trip);
        if let Some(search) = &mut self.search {
            search.set_urgent(!identity.1.is_some_and(|standing| standing.can_deliver));
            search.take_news().into_iter().for_each(|found| transport.set_discovered(found));
        }
        transport.upkeep(identity, &self.layer.contacts(), &self.layer.founders());
        let many = transport.peer_count().saturating_sub(FEW_PEERS) as u32;
        (self.is_upkeep_due, self.upkeep_held_until) = (false, self.now + UPKEEP_PAUSE * many);
        let has_delivered = mem::replace(&mut self.delivered_at_upkeep, self.application.delivered)
            < self.application.delivered;
        self.layer.limit_log_memory(transport.share_log_memory(has_delivered));
        let status = self.status(transport);
        // A founder's wait is no stall, and neither is the moment that founding takes after it.
        if self.age() >= self.profile.founding_wait * 3 / 2 {
            self.stall.log_once(&status);
        }
        self.application.metrics.observe(&status);
    }

    fn deadline(&self, transport: &Transport<'_>) -> Instant {
        let mut wait = transport.upkeep_at().saturating_duration_since(self.now);
        if let Some(timeout) = self.layer.poll_timeout() {
            wait = wait.min(timeout.since(self.time));
        }
        let upkeep = self.is_upkeep_due.then_some(self.upkeep_held_until);
        let due = self.direct_due.into_iter().chain(upkeep).fold(self.now + wait, Instant::min);
        match self.phase {
            Phase::Draining { until } => until.min(due),
            Phase::Running | Phase::Leaving => due,
        }
    }
}

fn hand(layer: &mut impl Group<Payload = Bytes>, parcel: Parcel) -> Result<(), SendError<()>> {
    let handed = match parcel {
        Parcel::Many(messages) => {
            return layer.broadcast_framed(messages).map_err(|it| it.map(drop));
        }
        Parcel::One(message, Manner::Plain) => layer.broadcast(message),
        Parcel::One(message, Manner::CausalOnly) => layer.broadcast_causal_only(message),
        Parcel::One(message, Manner::Keyed(key)) => layer.broadcast_keyed(key, message),
    };
    handed.map_err(|refusal| refusal.map(drop))
}

//! A member's direct messages, requests and replies, which senders and the driver work on in turn.
//!
//! They do not pass through the outbox, so a member that is slow to take its own holds up neither the
//! group's messages nor those for another member.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Waker,
    time::Instant,
};

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Name, Protocol, Time, View};
use ordercast_view::direct::{AskId, Direct, Event, Packet, Refusal, Replies, RequestId};
use tokio::sync::{Notify, oneshot};

use crate::{NeedsLevel, SendError};

pub(crate) struct Switchboard {
    state: Mutex<State>,
    /// Nobody has taken the lock since the driver found nothing to do, so its turns can pass this by.
    /// Whoever clears it either is the driver, or wakes it afterwards.
    is_at_rest: AtomicBool,
    /// Notified whenever a sender that was turned away may now get through.
    change: Notify,
    /// The moment that `Direct` knows as [`Time::ZERO`].
    started: Instant,
}

struct State {
    direct: Direct,
    gate: Gate,
    askers: BTreeMap<AskId, oneshot::Sender<Replies<Bytes>>>,
    driver: Option<Waker>,
    has_waiters: bool,
}

/// Whether the group takes what needs level 2.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Gate {
    /// It is too early to tell: a new group takes a moment to rise.
    Undecided,
    Open,
    Shut(NeedsLevel),
    /// The member is leaving, or has stopped.
    Closed,
}

/// A request that has been sent. Dropping it ends the wait for replies.
pub(crate) struct OpenAsk<'a> {
    switchboard: &'a Switchboard,
    id: AskId,
    pub(crate) replies: oneshot::Receiver<Replies<Bytes>>,
}

impl Drop for OpenAsk<'_> {
    fn drop(&mut self) {
        let mut state = self.switchboard.lock();
        if state.askers.remove(&self.id).is_some() {
            state.direct.give_up(self.id);
            wake_driver(state);
        }
    }
}

fn wake_driver(mut state: MutexGuard<'_, State>) {
    let driver = state.driver.take();
    drop(state);
    driver.into_iter().for_each(Waker::wake);
}

/// The application's side.
impl Switchboard {
    pub(crate) fn new(direct: Direct) -> Self {
        let (gate, askers) = (Gate::Undecided, BTreeMap::new());
        let state = State { direct, gate, askers, driver: None, has_waiters: false };
        let (state, is_at_rest) = (Mutex::new(state), AtomicBool::new(false));
        Self { state, is_at_rest, change: Notify::new(), started: Instant::now() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_at_rest.store(false, Relaxed);
        state
    }

    pub(crate) fn time(&self, at: Instant) -> Time {
        Time::ZERO + at.saturating_duration_since(self.started)
    }

    /// Waits until the group is known to be at level 2.
    pub(crate) async fn pass_gate(&self) -> Result<(), SendError> {
        if self.lock().gate == Gate::Open {
            return Ok(());
        }
        self.admit(|_| Ok(Some(()))).await
    }

    pub(crate) async fn send(&self, to: &Name, payload: &Bytes) -> Result<(), SendError> {
        self.admit(|state| outcome(state.direct.send(to, payload), Some(to))).await
    }

    /// `to` is the one member that `ask` turns to, if it is only one.
    pub(crate) async fn ask(
        &self,
        to: Option<&Name>,
        ask: impl Fn(&mut Direct) -> Result<AskId, Refusal>,
    ) -> Result<OpenAsk<'_>, SendError> {
        let (id, replies) = self
            .admit(|state| {
                let Some(id) = outcome(ask(&mut state.direct), to)? else { return Ok(None) };
                let (asker, replies) = oneshot::channel();
                state.askers.insert(id, asker);
                Ok(Some((id, replies)))
            })
            .await?;
        Ok(OpenAsk { switchboard: self, id, replies })
    }

    /// `reply` is within the limit. `None` declines.
    pub(crate) fn reply(&self, to: &RequestId, reply: Option<Bytes>) {
        let mut state = self.lock();
        let outcome = state.direct.reply(to, reply);
        debug_assert_eq!(outcome, Ok(()));
        wake_driver(state);
    }

    /// Repeats `attempt` until it has room.
    async fn admit<T>(
        &self,
        attempt: impl Fn(&mut State) -> Result<Option<T>, SendError>,
    ) -> Result<T, SendError> {
        loop {
            // This hears of every change from here on, though it has not been polled.
            let change = self.change.notified();
            {
                let mut state = self.lock();
                let tried = match &state.gate {
                    Gate::Undecided => Ok(None),
                    Gate::Open => attempt(&mut state),
                    Gate::Shut(cause) => Err(cause.clone().into()),
                    Gate::Closed => Err(SendError::Closed),
                };
                if let Some(outcome) = tried.transpose() {
                    wake_driver(state);
                    return outcome;
                }
                state.has_waiters = true;
            }
            change.await;
        }
    }
}

/// `None` if there is no room yet. Sizes have been checked.
fn outcome<T>(tried: Result<T, Refusal>, to: Option<&Name>) -> Result<Option<T>, SendError> {
    match (tried, to) {
        (Err(Refusal::NoSuchMember), Some(to)) => Err(SendError::NoSuchMember(to.clone())),
        (Err(Refusal::Suspected), Some(to)) => Err(SendError::Suspected(to.clone())),
        (tried, _) => Ok(tried.ok()),
    }
}

/// The driver's side.
impl Switchboard {
    /// A gate that is closed stays so.
    pub(crate) fn set_gate(&self, gate: Gate) {
        let mut state = self.lock();
        if state.gate != Gate::Closed && state.gate != gate {
            state.gate = gate;
            drop(state);
            self.change.notify_waiters();
        }
    }

    pub(crate) fn handle_packet(
        &self,
        now: Instant,
        from: &Name,
        packet: Packet,
    ) -> Result<(), InvalidMessage> {
        self.lock().direct.handle_message(self.time(now), from.clone(), packet)
    }

    pub(crate) fn handle_link(&self, peer: &Name, is_up: bool) {
        let direct = &mut self.lock().direct;
        if is_up { direct.handle_connected(peer) } else { direct.handle_refused(peer) }
    }

    /// Gives the events that belong before `view`, which is `None` once the member has no place.
    pub(crate) fn handle_view(&self, view: Option<&View>) -> Vec<Event> {
        let direct = &mut self.lock().direct;
        direct.handle_view(view);
        std::iter::from_fn(|| direct.poll_ended()).collect()
    }

    /// Whether there is nothing to send or hand over, now or at any later time.
    #[inline]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_at_rest.load(Relaxed)
    }

    /// Hands events to `take`, for as long as that returns true.
    pub(crate) fn take_events(&self, mut take: impl FnMut(Event) -> bool) {
        let direct = &mut self.lock().direct;
        while direct.poll_event().is_some_and(&mut take) {}
    }

    /// Sends what is due, hands out the replies that are complete, and says when to call again.
    /// Whatever a sender does from here on wakes `driver`.
    pub(crate) fn transmit(
        &self,
        (now, driver): (Instant, &Waker),
        mut send: impl FnMut(Name, Packet),
    ) -> Option<Instant> {
        let (time, mut guard) = (self.time(now), self.lock());
        let state = &mut *guard;
        state.driver.get_or_insert_with(|| driver.clone());
        if state.direct.poll_timeout().is_some_and(|due| due <= time) {
            state.direct.handle_timeout(time);
        }
        while let Some(transmit) = state.direct.poll_transmit(time) {
            send(transmit.to, transmit.message);
        }
        state.hand_out_replies();
        let due = state.direct.poll_timeout().map(|due| now + due.since(time));
        let is_at_rest = due.is_none() && !state.has_waiters && !state.direct.has_events();
        self.is_at_rest.store(is_at_rest, Relaxed);
        if std::mem::take(&mut state.has_waiters) {
            drop(guard);
            self.change.notify_waiters();
        }
        due
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.lock().direct.is_drained()
    }

    /// Ends all sessions and requests, and gives the events that are left.
    pub(crate) fn end(&self) -> Vec<Event> {
        self.set_gate(Gate::Closed);
        let events = self.handle_view(None);
        self.lock().hand_out_replies();
        events
    }
}

impl State {
    fn hand_out_replies(&mut self) {
        while let Some((id, replies)) = self.direct.poll_replies() {
            if let Some(asker) = self.askers.remove(&id) {
                _ = asker.send(replies);
            }
        }
    }
}

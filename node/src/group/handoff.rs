//! The queues between the application and the driver.
//!
//! Each side takes the other's queue whole, and wakes the other only when a queue stops being empty
//! or full. Under load a message thus costs one uncontended lock to send, and none to receive.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Batch, Framing, Name, Run, SnapshotId, spool::Blob};
use ordercast_view::direct::{self, Direct};
use serde::Serialize;
use tokio::sync::{Notify, oneshot, watch};

use super::{
    barriers::Barriers,
    outbox::{Outbox, Outgoing, copy},
    pace::Pace,
    switchboard::{Gate, Switchboard},
};
use crate::{RecvError, SendError, codec, endpoint::Shortcut};

/// A layer's event, with its payload still encoded.
pub(crate) type RawEvent = ordercast_protocol::Event<Bytes, Run>;

/// What waits in the inbox.
pub(crate) enum Arrival {
    Layer(RawEvent),
    /// It is never empty.
    Batch(Batch),
    Direct(direct::Event),
    Leader(Name),
}

impl Arrival {
    fn is_barrier(&mut self) -> bool {
        matches!(self, Self::Layer(RawEvent::Barrier))
    }
}

/// Few enough events that they are still in the cache when the application takes them.
const INBOX: Load = Load { messages: 512, bytes: 512 * 1024 };
/// What a replica sets aside while it restores a snapshot, so that the group need not wait for it.
pub(crate) const BACKLOG: Load = Load { messages: 512 * 1024, bytes: 64 * 1024 * 1024 };

/// The size of a queue. A queue that is below its limit admits any one message.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(crate) fn fits_inbox(self) -> bool {
        self.messages < INBOX.messages && self.bytes < INBOX.bytes
    }
}

/// What the application asked for without waiting.
pub(crate) struct Instructions {
    /// Answers to requests for the state. `None` says that the application has none.
    pub(crate) snapshots: Vec<(SnapshotId, Option<Blob>)>,
    pub(crate) leave: bool,
}

pub(crate) struct Handoff {
    state: Mutex<State>,
    /// Notified when the outbox has room again, or closes.
    pub(crate) room: Notify,
    max_message_bytes: usize,
    pub(crate) stop_at_gap: bool,
    /// Shared by all senders.
    pace: Pace,
    sends: AtomicU8,
    /// Set if the driver runs on a worker thread, which a sender would have to wake.
    pub(crate) shortcut: OnceLock<Shortcut>,
    pub(crate) switchboard: Switchboard,
}

/// A sender's place among those that wait for room.
///
/// Each time the outbox is emptied, the oldest ticket is called, and its message is then admitted
/// even if others have filled the outbox first. No sender waits for another to be polled.
pub(crate) struct Ticket<'a> {
    handoff: &'a Handoff,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.handoff.lock().uncalled.remove(&self.number);
    }
}

struct State {
    driver: Option<Waker>,
    receiver: Option<Waker>,

    outbox: Outbox,
    /// Own messages have been taken from the outbox, and not all have come back.
    is_awaiting_own: bool,
    closed: bool,
    /// How many tickets have been given out, and those that still wait for their turn.
    tickets: u64,
    uncalled: BTreeSet<u64>,
    /// Sends are refused until the application resumes.
    at_gap: bool,
    /// The tickets below this were waiting at a gap.
    first_valid_ticket: u64,

    events: VecDeque<Arrival>,
    /// What they amount to.
    load: Load,
    /// So much of the inbox does not count against its limit.
    allowance: Load,
    /// The driver has more events than the inbox took.
    backlog: bool,
    barriers: Barriers,
    /// Those who wait until the application has handled the inbox, and what it took from there last.
    inbox_watchers: Vec<oneshot::Sender<()>>,
    taken_watchers: Vec<oneshot::Sender<()>>,
    snapshots: Vec<(SnapshotId, Option<Blob>)>,
    has_state: Option<bool>,
    /// `None` once the member has stopped.
    leader: Option<watch::Sender<Option<Name>>>,
    abandoned: bool,
    ended: bool,
    failure: Option<RecvError>,
}

impl State {
    fn new(outbox: Outbox, has_state: Option<bool>) -> Self {
        Self {
            driver: None,
            receiver: None,
            outbox,
            is_awaiting_own: false,
            closed: false,
            tickets: 0,
            uncalled: BTreeSet::new(),
            at_gap: false,
            first_valid_ticket: 0,
            events: VecDeque::new(),
            load: Load::default(),
            allowance: Load::default(),
            backlog: false,
            barriers: Barriers::default(),
            inbox_watchers: Vec::new(),
            taken_watchers: Vec::new(),
            snapshots: Vec::new(),
            has_state,
            leader: Some(watch::Sender::new(None)),
            abandoned: false,
            ended: false,
            failure: None,
        }
    }

    /// The application has handled what it took last, and is about to take the inbox.
    fn pass_watchers(&mut self) {
        let Self { inbox_watchers, taken_watchers, .. } = self;
        taken_watchers.drain(..).for_each(|watcher| _ = watcher.send(()));
        mem::swap(inbox_watchers, taken_watchers);
        if self.events.is_empty() {
            taken_watchers.drain(..).for_each(|watcher| _ = watcher.send(()));
        }
    }

    fn dismiss_watchers(&mut self) {
        self.inbox_watchers.clear();
        self.taken_watchers.clear();
    }
}

/// Wakes after the lock is released, so that the woken thread does not run into it.
fn wake(waker: Option<Waker>, state: MutexGuard<'_, State>) {
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
}

/// The application's side.
impl Handoff {
    pub(crate) fn new(
        framing: Framing,
        max_message_bytes: usize,
        has_state: Option<bool>,
        stop_at_gap: bool,
        direct: Direct,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State::new(Outbox::new(framing, max_message_bytes), has_state)),
            room: Notify::new(),
            max_message_bytes,
            stop_at_gap,
            pace: Pace::default(),
            sends: AtomicU8::new(0),
            shortcut: OnceLock::new(),
            switchboard: Switchboard::new(direct),
        })
    }

    pub(crate) fn check_size(&self, payload: &[u8]) -> Result<(), SendError> {
        let (bytes, limit) = (payload.len(), self.max_message_bytes);
        if bytes <= limit { Ok(()) } else { Err(SendError::TooLarge { bytes, limit }) }
    }

    pub(crate) fn watch_leader(&self) -> watch::Receiver<Option<Name>> {
        self.lock().leader.as_ref().map_or_else(|| watch::channel(None).1, watch::Sender::subscribe)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        // Only a user's `Serialize` can panic under the lock, and the outbox tidies up after that.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether senders have been at work for a while, and the driver has not fetched their messages.
    #[inline]
    pub(crate) fn is_driver_overdue(&self) -> bool {
        self.pace.has_ticked() && self.lock().outbox.len() > 0
    }

    /// Whether this send counts against tokio's budget. If each did, a busy sender would be stopped
    /// before a buffer is half full, and small writes would cost more than its messages.
    #[inline]
    pub(crate) fn is_send_charged(&self) -> bool {
        // Senders that race may lose a count, which does no harm.
        let sends = self.sends.load(Relaxed).wrapping_add(1);
        self.sends.store(sends, Relaxed);
        sends.is_multiple_of(8)
    }

    /// Lets `put` append a message, or gives `None` and a `ticket` to try again with if the outbox is
    /// full. A sender that `may_drive` sends a lone message itself, if that spares waking a thread.
    #[inline]
    pub(crate) fn offer<'a>(
        &'a self,
        ticket: &mut Option<Ticket<'a>>,
        may_drive: bool,
        put: impl FnOnce(&mut Outbox) -> Result<(), SendError>,
    ) -> Option<Result<(), SendError>> {
        let mut guard = self.lock();
        let state = &mut *guard;
        if state.closed {
            return Some(Err(SendError::Closed));
        }
        let number = ticket.as_ref().map(|ticket| ticket.number);
        if state.at_gap || number.is_some_and(|number| number < state.first_valid_ticket) {
            return Some(Err(SendError::Gap));
        }
        if state.outbox.is_full() && number.is_none_or(|number| state.uncalled.contains(&number)) {
            ticket.get_or_insert_with(|| {
                let number = state.tickets;
                state.tickets += 1;
                state.uncalled.insert(number);
                Ticket { handoff: self, number }
            });
            return None;
        }
        if let Err(refusal) = put(&mut state.outbox) {
            return Some(Err(refusal));
        }
        if state.outbox.len() == 1 {
            self.call_driver(guard, may_drive);
        }
        Some(Ok(()))
    }

    fn call_driver(&self, mut state: MutexGuard<'_, State>, may_drive: bool) {
        // While others are under way the group is busy, and this one should wait for company.
        let shortcut = self.shortcut.get().filter(|_| may_drive && !state.is_awaiting_own);
        let driver = state.driver.take();
        drop(state);
        if let Some(driver) = driver
            && !shortcut.is_some_and(Shortcut::take_turn)
        {
            driver.wake();
        }
    }

    /// Appends a message that is within the limit, unless the outbox is full or closed.
    pub(crate) fn try_offer_raw(&self, message: &[u8]) -> bool {
        let put = |outbox: &mut Outbox| outbox.push(copy(message), || None);
        matches!(self.offer(&mut None, false, put), Some(Ok(())))
    }

    pub(crate) fn resume(&self) {
        self.lock().at_gap = false;
    }

    /// Answers once the application has handled all that is in the inbox, unless it never will.
    pub(crate) fn watch_inbox(&self) -> oneshot::Receiver<()> {
        let (watcher, answer) = oneshot::channel();
        let mut state = self.lock();
        if !state.abandoned && !state.ended {
            state.inbox_watchers.push(watcher);
        }
        wake(state.receiver.take(), state);
        answer
    }

    /// Swaps the inbox with `empty`. Gives false once the driver has ended and all is taken.
    pub(crate) fn poll_events(
        &self,
        cx: &mut Context<'_>,
        empty: &mut VecDeque<Arrival>,
    ) -> Poll<Result<bool, RecvError>> {
        let mut state = self.lock();
        state.pass_watchers();
        // After a restore the allowance halves with each batch, so senders slow down and never stop.
        let Load { messages, bytes } = state.allowance;
        let (messages, bytes) =
            (messages.min(state.load.messages / 2), bytes.min(state.load.bytes / 2));
        state.allowance = Load { messages, bytes };
        if !state.events.is_empty() {
            empty.shrink_to(4 * INBOX.messages);
            mem::swap(&mut state.events, empty);
            state.load = Load::default();
            wake(if state.backlog { state.driver.take() } else { None }, state);
            Poll::Ready(Ok(true))
        } else if state.ended {
            Poll::Ready(state.failure.take().map_or(Ok(false), Err))
        } else {
            state.receiver = Some(cx.waker().clone());
            Poll::Pending
        }
    }

    /// The application is about to take no events for a long time.
    pub(crate) fn widen_inbox(&self) {
        let mut state = self.lock();
        state.allowance = BACKLOG;
        wake(state.driver.take(), state);
    }

    /// The application has handled everything before the oldest barrier, and so before those at the
    /// front of `taken` too.
    pub(crate) fn pass_barriers(&self, taken: &mut VecDeque<Arrival>) {
        let mut state = self.lock();
        state.barriers.pass();
        while taken.pop_front_if(Arrival::is_barrier).is_some() {
            state.barriers.pass();
        }
        wake(state.driver.take(), state);
    }

    /// `None` says that the application has no state.
    pub(crate) fn provide_snapshot(&self, id: SnapshotId, snapshot: Option<Blob>) {
        let mut state = self.lock();
        // The group takes this member for a donor by now, and would take no bytes for the state.
        if *state.has_state.get_or_insert(snapshot.is_some()) && snapshot.is_none() {
            drop(state);
            return self.fail(RecvError::StateWithheld);
        }
        state.snapshots.push((id, snapshot));
        wake(state.driver.take(), state);
    }

    pub(crate) fn may_have_state(&self) -> bool {
        self.lock().has_state != Some(false)
    }

    /// Makes the member leave, and ends its events with `cause`, unless it is leaving already.
    pub(crate) fn fail(&self, cause: RecvError) {
        let mut state = self.lock();
        if !state.closed {
            state.failure = Some(cause);
        }
        drop(state);
        self.close();
    }

    /// Accepts no more messages, which makes the driver leave the group.
    pub(crate) fn close(&self) {
        self.switchboard.set_gate(Gate::Closed);
        let mut state = self.lock();
        state.closed = true;
        wake(state.driver.take(), state);
        self.room.notify_waiters();
    }

    /// Nobody will take events any more.
    pub(crate) fn abandon(&self) {
        let mut state = self.lock();
        state.abandoned = true;
        state.events.clear();
        state.load = Load::default();
        state.dismiss_watchers();
        drop(state);
        self.close();
    }
}

/// The driver's side.
impl Handoff {
    /// Call this first in each turn: whatever the application does from here on wakes `cx`.
    pub(crate) fn instructions(&self, cx: &mut Context<'_>) -> Instructions {
        let mut state = self.lock();
        state.driver.get_or_insert_with(|| cx.waker().clone());
        state.barriers.answer_passed();
        Instructions { snapshots: mem::take(&mut state.snapshots), leave: state.closed }
    }

    /// Empties the outbox into `outstanding`, which has the own messages that have not come back.
    pub(crate) fn take_outbox(&self, outstanding: &mut Outgoing) {
        let mut state = self.lock();
        state.is_awaiting_own = state.outbox.len() > 0 || outstanding.parcels.messages() > 0;
        if state.outbox.len() > 0 {
            state.outbox.drain_into(outstanding);
            state.uncalled.pop_first();
            drop(state);
            self.room.notify_waiters();
        }
    }

    pub(crate) fn review_buffers(&self, round_trip: Duration) {
        self.lock().outbox.review_buffers(round_trip);
    }

    /// Refuses the sends that wait now, and all others until the application resumes.
    pub(crate) fn stop_sends(&self) {
        let mut state = self.lock();
        (state.at_gap, state.first_valid_ticket) = (true, state.tickets);
        drop(state);
        self.room.notify_waiters();
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.lock().abandoned
    }

    pub(crate) fn inbox(&self) -> Load {
        let state = self.lock();
        let messages = state.load.messages.saturating_sub(state.allowance.messages);
        Load { messages, bytes: state.load.bytes.saturating_sub(state.allowance.bytes) }
    }

    /// Moves `events`, which amount to `added`, to the inbox. With a `backlog`, the driver is woken when
    /// there is room.
    pub(crate) fn publish(&self, events: &mut VecDeque<Arrival>, added: Load, backlog: bool) {
        self.publish_quietly(events, added, backlog).into_iter().for_each(Waker::wake);
    }

    /// The same, but leaves it to the caller to wake whoever waits.
    #[must_use]
    pub(crate) fn publish_quietly(
        &self,
        events: &mut VecDeque<Arrival>,
        added: Load,
        backlog: bool,
    ) -> Option<Waker> {
        let mut state = self.lock();
        state.backlog = backlog;
        // An application that waits has handled all before these, so it need not be woken for them.
        while state.receiver.is_some()
            && !state.abandoned
            && events.pop_front_if(Arrival::is_barrier).is_some()
        {
            state.barriers.pass();
        }
        state.barriers.answer_passed();
        if state.abandoned || events.is_empty() {
            events.clear();
        } else if state.events.is_empty() {
            mem::swap(&mut state.events, events);
            state.load = added;
        } else {
            state.events.append(events);
            state.load.messages += added.messages;
            state.load.bytes += added.bytes;
        }
        // If the application emptied the inbox meanwhile, it will not come back to do the waking.
        match state.events.is_empty() {
            true if backlog => state.driver.take(),
            true => None,
            false => state.receiver.take(),
        }
    }

    pub(crate) fn set_leader(&self, leader: Option<Name>) {
        self.lock().leader.as_ref().map(|watch| watch.send_replace(leader));
    }

    /// Notes a barrier that the layer has accepted, and gives its number. `waiter` is told once the
    /// application has handled all before it.
    pub(crate) fn await_barrier(&self, waiter: oneshot::Sender<bool>) -> u64 {
        self.lock().barriers.push(waiter)
    }

    /// No more events follow. Only the first call counts.
    pub(crate) fn end(&self, failure: Option<RecvError>) {
        self.close();
        self.switchboard.end();
        self.set_leader(None);
        let mut state = self.lock();
        state.leader = None;
        if !mem::replace(&mut state.ended, true) {
            state.failure = failure.or(state.failure.take());
        }
        state.outbox.discard();
        state.barriers.close();
        state.dismiss_watchers();
        wake(state.receiver.take(), state);
    }
}

pub(super) fn encode(message: &impl Serialize) -> Result<Bytes, SendError> {
    let mut bytes = BytesMut::new();
    codec::encode(message, &mut bytes).map_err(SendError::Encode)?;
    Ok(bytes.freeze())
}

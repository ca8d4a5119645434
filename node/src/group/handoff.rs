//! The queues between the application and the driver.
//!
//! Each side takes the other's queue whole, and wakes the other only when a queue stops being empty
//! or full. Under load a message thus costs one uncontended lock to send, and none to receive.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{
    Batch, Name, Run, SnapshotId,
    keys::{MessageKey, Repeat},
    spool::Blob,
};
use ordercast_view::direct::{self, Direct};
use serde::Serialize;
use tokio::sync::{Notify, oneshot, watch};

use super::{
    pace::Pace,
    switchboard::{Gate, Switchboard},
};
use crate::{CodecError, RecvError, SendError, codec};

/// A layer's event, with its payload still encoded.
pub(crate) type RawEvent = ordercast_protocol::Event<Bytes, Run>;
/// Waits for the position of an own message, or to hear that it was a repeat. Dropping it means
/// "unconfirmed".
pub(crate) type Claimant = oneshot::Sender<Result<Option<u64>, Repeat>>;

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

/// Own messages, with what their senders have asked for those at some indices.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) messages: VecDeque<Bytes>,
    pub(crate) claims: VecDeque<(u64, Claimant)>,
    pub(crate) manners: VecDeque<(u64, Manner)>,
}

/// How a message is sent, if not plainly in the group's order.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Manner {
    CausalOnly,
    Keyed(MessageKey),
}

/// What a sender asks for one message.
pub(crate) enum Wish {
    /// To be told its position.
    Receipt(Claimant),
    CausalOnly,
    Once(MessageKey, Claimant),
}

const OUTBOX: Load = Load { messages: 2048, bytes: 128 * 1024 };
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
    fn is_below(self, limit: Self) -> bool {
        self.messages < limit.messages && self.bytes < limit.bytes
    }

    pub(crate) fn fits_inbox(self) -> bool {
        self.is_below(INBOX)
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

#[derive(Default)]
struct State {
    driver: Option<Waker>,
    receiver: Option<Waker>,

    encoded: BytesMut,
    /// How much of `encoded` is whole messages. A failed encoding may leave more.
    encoded_bytes: usize,
    lengths: Vec<usize>,
    accepted: u64,
    claims: VecDeque<(u64, Claimant)>,
    manners: VecDeque<(u64, Manner)>,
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
    /// One for each `Barrier` event to come, in order.
    barriers: VecDeque<oneshot::Sender<bool>>,
    /// So many of them are to be answered. The driver does that, since waking each caller from
    /// another thread would cost a system call, and keep their next calls from sharing a round.
    passed_barriers: usize,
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
    /// The application has handled what it took last, and is about to take the inbox.
    fn pass_watchers(&mut self) {
        let Self { inbox_watchers, taken_watchers, .. } = self;
        taken_watchers.drain(..).for_each(|watcher| _ = watcher.send(()));
        mem::swap(inbox_watchers, taken_watchers);
        if self.events.is_empty() {
            taken_watchers.drain(..).for_each(|watcher| _ = watcher.send(()));
        }
    }

    fn answer_barriers(&mut self) {
        let passed = mem::take(&mut self.passed_barriers).min(self.barriers.len());
        self.barriers.drain(..passed).for_each(|waiter| _ = waiter.send(true));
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
        max_message_bytes: usize,
        has_state: Option<bool>,
        stop_at_gap: bool,
        direct: Direct,
    ) -> Arc<Self> {
        let leader = Some(watch::Sender::new(None));
        Arc::new(Self {
            state: Mutex::new(State { has_state, leader, ..State::default() }),
            room: Notify::new(),
            max_message_bytes,
            stop_at_gap,
            pace: Pace::default(),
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
        // Only a user's `Serialize` can panic under the lock, and `offer` tidies up after that.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether senders have been at work for a while, and the driver has not fetched their messages.
    #[inline]
    pub(crate) fn is_driver_overdue(&self) -> bool {
        self.pace.has_ticked() && !self.lock().lengths.is_empty()
    }

    /// Appends a message, or gives `None` and a `ticket` to try again with if the outbox is full.
    /// `accepted` runs before any other message can follow, and may have a wish for it.
    pub(crate) fn offer<'a>(
        &'a self,
        ticket: &mut Option<Ticket<'a>>,
        encode: impl FnOnce(&mut BytesMut) -> Result<usize, CodecError>,
        accepted: impl FnOnce() -> Option<Wish>,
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
        let load = Load { messages: state.lengths.len(), bytes: state.encoded_bytes };
        if !load.is_below(OUTBOX) && number.is_none_or(|number| state.uncalled.contains(&number)) {
            ticket.get_or_insert_with(|| {
                let number = state.tickets;
                state.tickets += 1;
                state.uncalled.insert(number);
                Ticket { handoff: self, number }
            });
            return None;
        }
        if state.accepted == 0 {
            // A `BytesMut` that has been split goes back to its first capacity when it must grow.
            state.encoded = BytesMut::with_capacity(OUTBOX.bytes);
        }
        state.encoded.truncate(state.encoded_bytes);
        let limit = self.max_message_bytes;
        let bytes = match encode(&mut state.encoded) {
            Ok(bytes) if bytes <= limit => bytes,
            Ok(bytes) => return Some(Err(SendError::TooLarge { bytes, limit })),
            Err(error) => return Some(Err(SendError::Encode(error))),
        };
        state.encoded_bytes += bytes;
        state.lengths.push(bytes);
        match accepted() {
            Some(Wish::Receipt(claim)) => state.claims.push_back((state.accepted, claim)),
            Some(Wish::CausalOnly) => state.manners.push_back((state.accepted, Manner::CausalOnly)),
            Some(Wish::Once(key, claim)) => {
                state.manners.push_back((state.accepted, Manner::Keyed(key)));
                state.claims.push_back((state.accepted, claim));
            }
            None => {}
        }
        state.accepted += 1;
        wake(if state.lengths.len() == 1 { state.driver.take() } else { None }, guard);
        Some(Ok(()))
    }

    /// Appends a message that is within the limit, unless the outbox is full or closed.
    pub(crate) fn try_offer_raw(&self, message: &[u8]) -> bool {
        matches!(self.offer(&mut None, copy(message), || None), Some(Ok(())))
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
        state.passed_barriers += 1;
        while taken.pop_front_if(Arrival::is_barrier).is_some() {
            state.passed_barriers += 1;
        }
        wake(state.driver.take(), state);
    }

    /// `None` says that the application has no state.
    pub(crate) fn provide_snapshot(&self, id: SnapshotId, snapshot: Option<Blob>) {
        let mut state = self.lock();
        // The group takes this member for a donor by now, and would take no bytes for the state.
        if *state.has_state.get_or_insert(snapshot.is_some()) && snapshot.is_none() {
            if !state.closed {
                state.failure = Some(RecvError::StateWithheld);
            }
            drop(state);
            return self.close();
        }
        state.snapshots.push((id, snapshot));
        wake(state.driver.take(), state);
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
        state.answer_barriers();
        Instructions { snapshots: mem::take(&mut state.snapshots), leave: state.closed }
    }

    /// Empties the outbox. The messages are slices of one buffer.
    pub(crate) fn take_outbox(&self, Outgoing { messages, claims, manners }: &mut Outgoing) {
        let mut state = self.lock();
        if !state.lengths.is_empty() {
            let length = mem::take(&mut state.encoded_bytes);
            let mut bytes = state.encoded.split_to(length).freeze();
            messages.extend(state.lengths.drain(..).map(|length| bytes.split_to(length)));
            claims.append(&mut state.claims);
            manners.append(&mut state.manners);
            state.uncalled.pop_first();
            drop(state);
            self.room.notify_waiters();
        }
    }

    /// Refuses the sends that wait now, and all others until the application resumes.
    pub(crate) fn stop_sends(&self) {
        let mut state = self.lock();
        (state.at_gap, state.first_valid_ticket) = (true, state.tickets);
        drop(state);
        self.room.notify_waiters();
    }

    pub(crate) fn inbox(&self) -> Load {
        let state = self.lock();
        let messages = state.load.messages.saturating_sub(state.allowance.messages);
        Load { messages, bytes: state.load.bytes.saturating_sub(state.allowance.bytes) }
    }

    /// Moves `events`, which amount to `added`, to the inbox. With a `backlog`, the driver is woken when
    /// there is room.
    pub(crate) fn publish(&self, events: &mut VecDeque<Arrival>, added: Load, backlog: bool) {
        let mut state = self.lock();
        state.backlog = backlog;
        // An application that waits has handled all before these, so it need not be woken for them.
        while state.receiver.is_some()
            && !state.abandoned
            && events.pop_front_if(Arrival::is_barrier).is_some()
        {
            state.passed_barriers += 1;
        }
        state.answer_barriers();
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
        let waker = match state.events.is_empty() {
            true if backlog => state.driver.take(),
            true => None,
            false => state.receiver.take(),
        };
        wake(waker, state);
    }

    pub(crate) fn set_leader(&self, leader: Option<Name>) {
        self.lock().leader.as_ref().map(|watch| watch.send_replace(leader));
    }

    pub(crate) fn await_barrier(&self, waiter: oneshot::Sender<bool>) {
        self.lock().barriers.push_back(waiter);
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
        state.claims.clear();
        state.answer_barriers();
        state.barriers.clear();
        state.dismiss_watchers();
        wake(state.receiver.take(), state);
    }
}

pub(super) fn encode(message: &impl Serialize) -> Result<Bytes, SendError> {
    let mut bytes = BytesMut::new();
    codec::encode(message, &mut bytes).map_err(SendError::Encode)?;
    Ok(bytes.freeze())
}

/// Encodes `payload` as it is.
pub(super) fn copy(payload: &[u8]) -> impl Fn(&mut BytesMut) -> Result<usize, CodecError> {
    |buffer| {
        buffer.extend_from_slice(payload);
        Ok(payload.len())
    }
}

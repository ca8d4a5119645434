//! The task that joins a [`Machine`]'s replicator to its member, its callers and the clocks.

use std::{
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use ordercast_protocol::Time;
use ordercast_replica::driver::{Encoded, Now, Replicator, Summary};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use super::{events::Events, handle::lock, progress::Announcer};
use crate::{CommandError, Machine, ReplicaError, group::handoff::RawEvent};

pub(super) struct Caller<M: Machine> {
    pub(super) answer: oneshot::Sender<Result<M::Output, CommandError>>,
    pub(super) _room: OwnedSemaphorePermit,
}

pub(super) enum Request<M: Machine> {
    Command { command: Encoded, asked: Instant, deadline: Instant, caller: Caller<M> },
    AllowVersion(u32, oneshot::Sender<()>),
}

/// Holds the moment that the replicator knows as [`Time::ZERO`].
#[derive(Clone, Copy)]
pub(super) struct Clocks(Instant);

impl Clocks {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) fn now(self) -> Now {
        // In this order, a pause between the two can only make a caller seem to have asked later.
        Now { monotonic: self.time(Instant::now()), calendar: SystemTime::now().into() }
    }

    fn time(self, instant: Instant) -> Time {
        Time::ZERO + (instant - self.0)
    }

    fn instant(self, time: Time) -> Instant {
        self.0 + time.since(Time::ZERO)
    }
}

pub(super) struct Task<M: Machine> {
    replicator: Arc<Mutex<Replicator<M, Caller<M>>>>,
    requests: mpsc::UnboundedReceiver<Request<M>>,
    announcer: Announcer,
    summary: watch::Sender<Summary>,
    clocks: Clocks,
    is_inside: bool,
}

impl<M: Machine> Task<M> {
    pub(super) fn new(
        replicator: Arc<Mutex<Replicator<M, Caller<M>>>>,
        requests: mpsc::UnboundedReceiver<Request<M>>,
        (announcer, summary): (Announcer, watch::Sender<Summary>),
        clocks: Clocks,
    ) -> Self {
        announcer.bulletin.post(&summary.borrow());
        Self { replicator, requests, announcer, summary, clocks, is_inside: false }
    }

    pub(super) async fn run(mut self, mut events: Events) {
        let outcome = self.serve(&mut events).await;
        self.close();
        self.announcer.end(outcome, &mut events).await;
    }

    async fn serve(&mut self, events: &mut Events) -> Result<(), ReplicaError> {
        let (handoff, mut timer) = (events.handoff.clone(), pin!(sleep_until(Instant::now())));
        loop {
            // This hears of all room made from here on, though it has not been polled.
            let (room, mut is_full) = (handoff.room.notified(), false);
            let due = self.transmit(|message| {
                is_full |= !handoff.try_offer_raw(message);
                !is_full
            });
            if let Some(due) = due.filter(|due| timer.is_elapsed() || *due < timer.deadline()) {
                timer.as_mut().reset(due);
            }
            events.give_way().await;
            tokio::select! {
                biased;
                has_events = events.wait() => match has_events? {
                    true => events.run(|event, events| self.handle(event, events))?,
                    false => return Ok(()),
                },
                Some(request) = self.requests.recv() => self.take(request),
                () = room, if is_full => {}
                () = &mut timer, if due.is_some() => {}
            }
        }
    }

    fn handle(&mut self, event: RawEvent, events: &Events) -> Result<(), ReplicaError> {
        let (mut replicator, bulletin) = (lock(&self.replicator), &self.announcer.bulletin);
        match &event {
            RawEvent::SnapshotWanted(id) => {
                let state = replicator.snapshot().map_err(ReplicaError::of)?;
                bulletin.note_snapshot(replicator.position(), state.len());
                events.provide(*id, state);
            }
            RawEvent::Snapshot { position, state } => {
                bulletin.note_snapshot(position.unwrap_or(0), state.len());
            }
            RawEvent::View(_) => self.is_inside = true,
            RawEvent::Excluded => self.is_inside = false,
            _ => {}
        }
        replicator.handle_event(event).map_err(ReplicaError::of)
    }

    fn take(&self, request: Request<M>) {
        match request {
            Request::Command { command, asked, deadline, caller } => {
                let (asked, deadline) = (self.clocks.time(asked), self.clocks.time(deadline));
                lock(&self.replicator).submit(command, asked, deadline, caller);
            }
            Request::AllowVersion(version, answer) => {
                lock(&self.replicator).allow_version(version);
                let _ = answer.send(());
            }
        }
    }

    /// Sends what is due, and tells everyone who waits. Returns when to do that again.
    fn transmit(&mut self, send: impl FnMut(&[u8]) -> bool) -> Option<Instant> {
        // This ends, since callers wait for room that only the outcomes below give back.
        while let Ok(request) = self.requests.try_recv() {
            self.take(request);
        }
        let mut replicator = lock(&self.replicator);
        let due = replicator.transmit(self.clocks.now(), send);
        let summary = replicator.summary();
        if *self.summary.borrow() != summary {
            self.announcer.bulletin.post(&summary);
            self.summary.send_replace(summary);
        }
        self.announcer.advance(self.is_inside, replicator.position(), replicator.changes());
        answer_callers(&mut replicator);
        due.map(|due| self.clocks.instant(due))
    }

    fn close(&mut self) {
        self.requests.close();
        // If the machine has panicked, the callers are still whole.
        let mut replicator = self.replicator.lock().unwrap_or_else(PoisonError::into_inner);
        replicator.close();
        answer_callers(&mut replicator);
    }
}

fn answer_callers<M: Machine>(replicator: &mut Replicator<M, Caller<M>>) {
    while let Some((caller, outcome)) = replicator.poll_outcome() {
        let _ = caller.answer.send(outcome);
    }
}

impl<M: Machine> Drop for Task<M> {
    fn drop(&mut self) {
        self.close();
    }
}

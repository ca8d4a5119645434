//! Joins a [`Machine`]'s replicator to its member, its callers and the clocks.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    thread,
    time::SystemTime,
};

use ordercast_protocol::Time;
use ordercast_replica::driver::{Encoded, Now, Replicator, SessionClock, Stop, Summary};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot, watch},
    time::Instant,
};

use super::{answers::Answers, copy::lock, events::Events, progress::Announcer};
use crate::{
    CommandError, Machine, ReplicaError,
    group::{bulletin::Bulletin, handoff::RawEvent},
};

pub(super) type Copy<M> = Replicator<M, Caller<M>>;

pub(super) struct Caller<M: Machine> {
    pub(super) answer: oneshot::Sender<Result<M::Output, CommandError>>,
    /// What the caller concludes if it gets no answer in time, since the machine holds up this task.
    pub(super) fallback: Arc<Mutex<CommandError>>,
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
    pub(super) requests: mpsc::UnboundedReceiver<Request<M>>,
    pub(super) answers: Answers<Result<M::Output, CommandError>>,
    pub(super) bulletin: Arc<Bulletin>,
    pub(super) summary: watch::Sender<Summary>,
    pub(super) session_clock: Arc<Mutex<SessionClock>>,
    /// Held from reading the time until the fallbacks say what was sent. So a caller that takes it
    /// after its deadline finds its last fallback: no later turn sends its command.
    pub(super) sending: Arc<Mutex<()>>,
    pub(super) clocks: Clocks,
    pub(super) is_inside: bool,
}

impl<M: Machine> Task<M> {
    pub(super) fn run(
        mut self,
        events: &mut Events<Copy<M>>,
        announcer: &Announcer,
    ) -> Result<(), ReplicaError> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.serve(events, announcer)));
        self.requests.close();
        // If the machine has panicked, the callers are still whole.
        let mut replicator = events.copy.salvage();
        replicator.close();
        self.collect_outcomes(&mut replicator);
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).map(|()| replicator.save())
    }

    fn serve(
        &mut self,
        events: &mut Events<Copy<M>>,
        announcer: &Announcer,
    ) -> Result<(), ReplicaError> {
        let (handoff, waker) = (events.handoff.clone(), events.waker.clone());
        let cx = &mut Context::from_waker(&waker);
        loop {
            // This hears of all room made from here on, though it has not been polled.
            let (room, mut is_full) = (pin!(handoff.room.notified()), false);
            let due = self.transmit(&mut events.copy.work(), announcer, |message| {
                is_full |= !handoff.try_offer_raw(message);
                !is_full
            });
            self.answers.flush();
            match events.poll()? {
                Poll::Ready(true) => {
                    events.run(|replicator, event| self.handle(replicator, event))?
                }
                Poll::Ready(false) => return Ok(()),
                Poll::Pending => match (self.requests.poll_recv(cx), due) {
                    (Poll::Ready(Some(request)), _) => self.take(&mut events.copy.work(), request),
                    _ if is_full && room.poll(cx).is_ready() => {}
                    (_, Some(due)) => thread::park_timeout(due - Instant::now()),
                    (_, None) => thread::park(),
                },
            }
        }
    }

    fn handle(&mut self, replicator: &mut Copy<M>, event: RawEvent) -> Result<(), Stop> {
        match &event {
            RawEvent::View(_) => self.is_inside = true,
            RawEvent::Excluded => self.is_inside = false,
            _ => {}
        }
        let handled = replicator.handle_event(event);
        self.bulletin.set_applied(replicator.position());
        handled
    }

    fn take(&self, replicator: &mut Copy<M>, request: Request<M>) {
        match request {
            Request::Command { command, asked, deadline, caller } => {
                let (asked, deadline) = (self.clocks.time(asked), self.clocks.time(deadline));
                replicator.submit(command, asked, deadline, caller);
            }
            Request::AllowVersion(version, answer) => {
                replicator.allow_version(version);
                let _ = answer.send(());
            }
        }
    }

    /// Sends what is due, and tells everyone who waits. Returns when to do that again.
    fn transmit(
        &mut self,
        replicator: &mut Copy<M>,
        announcer: &Announcer,
        send: impl FnMut(&[u8]) -> bool,
    ) -> Option<Instant> {
        // This ends, since callers wait for room that only the outcomes below give back.
        while let Ok(request) = self.requests.try_recv() {
            self.take(replicator, request);
        }
        let due = self.send_due(replicator, send);
        *lock(&self.session_clock) = replicator.session_clock();
        let summary = replicator.summary();
        if *self.summary.borrow() != summary {
            self.bulletin.post(&summary);
            self.summary.send_replace(summary);
        }
        announcer.advance(self.is_inside, replicator.position(), replicator.changes());
        self.collect_outcomes(replicator);
        due.map(|due| self.clocks.instant(due))
    }

    fn send_due(
        &self,
        replicator: &mut Copy<M>,
        mut send: impl FnMut(&[u8]) -> bool,
    ) -> Option<Time> {
        let (_sending, mut messages) = (self.sending.lock(), 0);
        let due = replicator.transmit(self.clocks.now(), |message| {
            messages += 1;
            send(message)
        });
        for (caller, unknown) in replicator.sent_commands().take(messages) {
            *lock(&caller.fallback) = unknown;
        }
        due
    }

    fn collect_outcomes(&mut self, replicator: &mut Copy<M>) {
        while let Some((caller, outcome)) = replicator.poll_outcome() {
            self.answers.push(caller.answer, outcome);
        }
    }
}

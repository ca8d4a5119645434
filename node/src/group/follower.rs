//! The task that applies a member's events to its state machine.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use tokio::sync::{oneshot, watch};

use crate::{
    Delivery, Event, Receiver, ReplicaError, StateMachine, codec, group::handoff::RawEvent,
};

pub(super) enum Phase {
    Outside,
    Inside,
    Ended(Result<(), ReplicaError>),
}

pub(super) struct Shared<M: StateMachine> {
    machine: Mutex<M>,
    /// One for each own command under way, oldest first. Dropping one means "outcome unknown".
    callers: Mutex<VecDeque<oneshot::Sender<M::Output>>>,
}

impl<M: StateMachine> Shared<M> {
    pub(super) fn new(machine: M) -> Arc<Self> {
        Arc::new(Self { machine: Mutex::new(machine), callers: Mutex::default() })
    }

    pub(super) fn machine(&self) -> MutexGuard<'_, M> {
        self.machine.lock().expect("the state machine has panicked")
    }

    pub(super) fn callers(&self) -> MutexGuard<'_, VecDeque<oneshot::Sender<M::Output>>> {
        self.callers.lock().expect("nothing panics while it holds the callers")
    }
}

/// Whether the follower could read a stored event.
pub(super) fn vet<M: StateMachine>(
    event: &RawEvent,
    after: Option<u64>,
    skipped: &BTreeSet<u64>,
) -> Result<(), ReplicaError> {
    match event {
        RawEvent::Deliver(delivery) if delivery.position > after => {
            read_command::<M>(delivery, skipped).map(drop)
        }
        RawEvent::Snapshot { position, state } if *position > after => {
            read_snapshot::<M>(state).map(drop)
        }
        _ => Ok(()),
    }
}

/// Gives `None` for a skipped position, even if its command decodes: it may not at another member.
fn read_command<M: StateMachine>(
    delivery: &Delivery<Bytes>,
    skipped: &BTreeSet<u64>,
) -> Result<Option<M::Command>, ReplicaError> {
    let position = delivery.position.expect("a replica's order is total");
    if skipped.contains(&position) {
        return Ok(None);
    }
    let command = codec::decode(&delivery.payload);
    command.map(Some).map_err(|cause| ReplicaError::Command { position, cause })
}

/// A type that decodes from no bytes has one value, so it cannot differ from the group's.
fn read_snapshot<M: StateMachine>(state: &[u8]) -> Result<M::Snapshot, ReplicaError> {
    codec::decode(state)
        .map_err(|cause| if state.is_empty() { ReplicaError::NoState } else { cause.into() })
}

pub(super) struct Follower<M: StateMachine> {
    pub(super) events: Receiver<M::Command>,
    pub(super) shared: Arc<Shared<M>>,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) skipped: Arc<BTreeSet<u64>>,
}

impl<M: StateMachine> Follower<M> {
    pub(super) async fn run(mut self) {
        let outcome = self.follow().await;
        if let Err(error) = &outcome {
            tracing::error!("the replica stops: {error}");
            // Receiving more would pass barriers, and answer requests for a state that is behind.
            self.events.abandon().await;
        }
        self.phase.send_replace(Phase::Ended(outcome));
    }

    async fn follow(&mut self) -> Result<(), ReplicaError> {
        let failed = |failure| ReplicaError::Member(Arc::new(failure));
        while let Some(event) = self.events.recv_raw().await.map_err(failed)? {
            self.handle(event)?;
        }
        Ok(())
    }

    fn handle(&self, event: Event<Bytes>) -> Result<(), ReplicaError> {
        let next_caller = || self.shared.callers().pop_front();
        match event {
            Event::Deliver(delivery) => {
                let caller = delivery.own.then(next_caller).flatten();
                let Some(command) = read_command::<M>(&delivery, &self.skipped)? else {
                    tracing::warn!(position = delivery.position, "skipped a command, as set");
                    return Ok(());
                };
                let output = self.shared.machine().apply(command);
                if let Some(caller) = caller {
                    let _ = caller.send(output);
                }
            }
            Event::Snapshot { state, .. } => {
                let snapshot = read_snapshot::<M>(&state)?;
                self.shared.machine().restore(snapshot);
            }
            Event::SnapshotWanted(request) => request.provide_with(|| {
                let snapshot = self.shared.machine().snapshot();
                codec::encode_checked(&snapshot)
            })?,
            Event::Unconfirmed(_) => drop(next_caller()),
            Event::View(_) => drop(self.phase.send_replace(Phase::Inside)),
            Event::Excluded => drop(self.phase.send_replace(Phase::Outside)),
            Event::Regrouped => {}
        }
        Ok(())
    }
}

impl<M: StateMachine> Drop for Follower<M> {
    fn drop(&mut self) {
        self.shared.callers().clear();
    }
}

//! A user's state machine, kept the same at every member by a total order.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::BytesMut;
use ordercast_protocol::Name;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout_at},
};

use super::start::require;
use crate::{
    BarrierError, CodecError, Config, Event, Receiver, RecvError, SendError, Sender, StartError,
    Status, Stopped, codec,
};

/// State that every member changes by the same commands in the same order.
///
/// The methods run on the member's runtime, so they should not block.
pub trait StateMachine: Send + 'static {
    /// What members send. A command that does not decode is logged and skipped, so upgrade every
    /// member before any sends a new kind of command.
    type Command: Serialize + DeserializeOwned + Send + 'static;
    /// What applying a command tells the member that sent it.
    type Output: Send + 'static;
    /// The whole state, as it travels to a joiner or is stored.
    type Snapshot: Serialize + DeserializeOwned;

    /// Applies the next command. This must depend on nothing but the state and the command.
    fn apply(&mut self, command: Self::Command) -> Self::Output;

    /// The state after the commands applied so far.
    fn snapshot(&self) -> Self::Snapshot;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);
}

/// One member's copy of a [`StateMachine`], from [`Config::replicate`](crate::Config::replicate).
/// Clones share it, and the member leaves when the last is dropped.
pub struct Replica<M: StateMachine> {
    lease: Arc<Lease<M::Command>>,
    shared: Arc<Shared<M>>,
    phase: watch::Receiver<Phase>,
}

/// Makes the member leave once the application holds nothing of it.
struct Lease<T>(Sender<T>);

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        self.0.leave();
    }
}

enum Phase {
    Outside,
    Inside,
    Ended(Result<(), ReplicaError>),
}

struct Shared<M: StateMachine> {
    machine: Mutex<M>,
    /// One for each own command under way, oldest first. Dropping one means "outcome unknown".
    callers: Mutex<VecDeque<oneshot::Sender<M::Output>>>,
}

/// Why [`Replica::execute`] gave no output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExecuteError {
    /// The command was refused, and will never be applied.
    #[error(transparent)]
    Refused(#[from] SendError),
    /// The group stayed full. The command will never be applied.
    #[error("the group had no room in time, and the command was not sent")]
    Busy,
    /// The command was sent, and time ran out or this member lost its place in the group.
    #[error("the outcome is unknown: the command may have been applied, or may yet be")]
    OutcomeUnknown,
}

/// Why a replica stopped without being asked to. It leaves its group rather than differ from it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ReplicaError {
    /// The member failed.
    #[error(transparent)]
    Member(Arc<RecvError>),
    /// A snapshot could not be encoded, or one that came is of another type.
    #[error("cannot encode or decode a snapshot: {0}")]
    Snapshot(#[from] CodecError),
    /// The state machine panicked, or the runtime shut down.
    #[error("the state machine's task ended unexpectedly")]
    Aborted,
}

impl Config {
    /// Starts the member as one copy of a state machine. Every founder's `machine` must be in the
    /// same state; a joiner's is replaced by the group's.
    ///
    /// # Errors
    /// The order is not total, or [`start`](Self::start) fails.
    pub async fn replicate<M: StateMachine>(self, machine: M) -> Result<Replica<M>, StartError> {
        let needs = "a state machine needs a total order: sequencer, vote or consensus";
        require(self.order.is_total(), needs)?;
        let (sender, receiver) = self.start().await?;
        Ok(Replica::new(machine, sender, receiver))
    }
}

impl<M: StateMachine> Replica<M> {
    pub(crate) fn new(
        machine: M,
        sender: Sender<M::Command>,
        events: Receiver<M::Command>,
    ) -> Self {
        let shared = Arc::new(Shared { machine: Mutex::new(machine), callers: Mutex::default() });
        let (announce, phase) = watch::channel(Phase::Outside);
        tokio::spawn(Follower { events, shared: shared.clone(), phase: announce }.run());
        Self { lease: Arc::new(Lease(sender)), shared, phase }
    }

    fn sender(&self) -> &Sender<M::Command> {
        &self.lease.0
    }

    /// Waits until this member is in the group, and has been given the group's state if it joined.
    ///
    /// # Errors
    /// The member stopped first. [`stopped`](Self::stopped) says why.
    pub async fn joined(&self) -> Result<(), Stopped> {
        let mut phase = self.phase.clone();
        let phase = phase.wait_for(|phase| !matches!(phase, Phase::Outside)).await;
        phase.is_ok_and(|phase| matches!(*phase, Phase::Inside)).then_some(()).ok_or(Stopped)
    }

    /// Waits until this member has stopped. A service should watch this, and end when it fails.
    ///
    /// # Errors
    /// It stopped without being asked to, for this reason.
    pub async fn stopped(&self) -> Result<(), ReplicaError> {
        let mut phase = self.phase.clone();
        match phase.wait_for(|phase| matches!(phase, Phase::Ended(_))).await.as_deref() {
            Ok(Phase::Ended(outcome)) => outcome.clone(),
            _ => Err(ReplicaError::Aborted),
        }
    }

    /// Has every member apply `command`, and gives the output of applying it here.
    ///
    /// # Errors
    /// The command was not sent, or its outcome is unknown after `timeout`.
    pub async fn execute(
        &self,
        command: &M::Command,
        timeout: Duration,
    ) -> Result<M::Output, ExecuteError> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let deadline = Instant::now() + timeout.min(YEAR);
        let (caller, output) = oneshot::channel();
        let mut caller = Some(caller);
        let send = self.sender().send_then(command, || self.shared.callers().extend(caller.take()));
        timeout_at(deadline, send).await.map_err(|_| ExecuteError::Busy)??;
        let output = timeout_at(deadline, output).await;
        output.ok().and_then(Result::ok).ok_or(ExecuteError::OutcomeUnknown)
    }

    /// Looks at this member's copy, which may lag. Call [`barrier`](Self::barrier) first for a
    /// linearizable read.
    ///
    /// # Panics
    /// If the state machine has panicked, and so may be in any state.
    pub fn read<R>(&self, look: impl FnOnce(&M) -> R) -> R {
        look(&self.shared.machine())
    }

    /// Waits until this copy has applied all that any member had applied before the call.
    ///
    /// # Errors
    /// The order is neither consensus nor safe, or the member stopped.
    pub async fn barrier(&self) -> Result<(), BarrierError> {
        self.sender().barrier().await
    }

    /// See [`Sender::status`].
    ///
    /// # Errors
    /// The member has stopped.
    pub async fn status(&self) -> Result<Status, Stopped> {
        self.sender().status().await
    }

    /// See [`Sender::remove`].
    ///
    /// # Errors
    /// This member has stopped.
    pub async fn remove(&self, member: &Name) -> Result<bool, Stopped> {
        self.sender().remove(member).await
    }

    /// See [`Sender::local_addr`].
    pub fn local_addr(&self) -> std::net::SocketAddr {
        self.sender().local_addr()
    }

    /// Leaves the group, within five seconds.
    ///
    /// # Errors
    /// The replica had stopped already, for this reason.
    pub async fn leave(&self) -> Result<(), ReplicaError> {
        self.sender().leave();
        self.stopped().await
    }
}

impl<M: StateMachine> Clone for Replica<M> {
    fn clone(&self) -> Self {
        Self { lease: self.lease.clone(), shared: self.shared.clone(), phase: self.phase.clone() }
    }
}

impl<M: StateMachine> fmt::Debug for Replica<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("local_addr", &self.local_addr()).finish_non_exhaustive()
    }
}

impl<M: StateMachine> Shared<M> {
    fn machine(&self) -> MutexGuard<'_, M> {
        self.machine.lock().expect("the state machine has panicked")
    }

    fn callers(&self) -> MutexGuard<'_, VecDeque<oneshot::Sender<M::Output>>> {
        self.callers.lock().expect("nothing panics while it holds the callers")
    }
}

/// The task that applies events to the machine.
struct Follower<M: StateMachine> {
    events: Receiver<M::Command>,
    shared: Arc<Shared<M>>,
    phase: watch::Sender<Phase>,
}

impl<M: StateMachine> Follower<M> {
    async fn run(mut self) {
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Some(event) = self.events.recv().await.transpose()
        {
            outcome = self.handle(event);
        }
        let outcome = outcome.inspect_err(|error| tracing::error!("the replica stops: {error}"));
        self.phase.send_replace(Phase::Ended(outcome));
    }

    fn handle(&self, event: Result<Event<M::Command>, RecvError>) -> Result<(), ReplicaError> {
        let next_caller = || self.shared.callers().pop_front();
        match event {
            Ok(Event::Deliver(delivery)) => {
                let output = self.shared.machine().apply(delivery.payload);
                if let Some(caller) = delivery.own.then(next_caller).flatten() {
                    let _ = caller.send(output);
                }
            }
            Ok(Event::Snapshot { state, .. }) => {
                self.shared.machine().restore(codec::decode(&state)?);
            }
            Ok(Event::SnapshotWanted(request)) => request.provide_with(|| {
                let mut state = BytesMut::new();
                codec::encode(&self.shared.machine().snapshot(), &mut state).map(|_| state.freeze())
            })?,
            Ok(Event::Unconfirmed(_)) | Err(RecvError::UndecodableUnconfirmed { .. }) => {
                next_caller();
            }
            Ok(Event::View(_)) => drop(self.phase.send_replace(Phase::Inside)),
            Ok(Event::Excluded) => drop(self.phase.send_replace(Phase::Outside)),
            // Every replica of this type skips it too, and stopping would stop them all.
            Err(ref error @ RecvError::Undecodable { ref delivery, .. }) => {
                tracing::error!(position = delivery.position, "skipped a command: {error}");
                delivery.own.then(next_caller);
            }
            Err(failure) => return Err(ReplicaError::Member(Arc::new(failure))),
        }
        Ok(())
    }
}

impl<M: StateMachine> Drop for Follower<M> {
    fn drop(&mut self) {
        self.shared.callers().clear();
    }
}

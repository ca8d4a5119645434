//! A user's state machine, kept the same at every member by a total order.

use std::{fmt, sync::Arc, time::Duration};

use ordercast_protocol::{Level, Name};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout_at},
};

use super::{
    StateMachine,
    follower::{self, Follower, Phase, Shared},
};
use crate::{
    BarrierError, Config, ReplicaError, SendError, Sender, StartError, Status, Stopped, codec,
    error::require,
};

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

impl Config {
    /// Starts the member as one copy of a state machine.
    ///
    /// Every member starts from the state of the first founder's `machine`, which a data directory
    /// keeps. So a joiner's or a restarted member's `machine` is replaced by the group's.
    ///
    /// # Errors
    /// The order is not total, the machine cannot read back its own snapshot or what the data
    /// directory holds, or [`start`](Self::start) fails.
    pub async fn replicate<M: StateMachine>(
        mut self,
        machine: M,
    ) -> Result<Replica<M>, StartError> {
        let needs = "a state machine needs a total order: sequencer, vote or consensus";
        require(self.order.is_total(), needs)?;
        let state = codec::encode_checked(&machine.snapshot()).map_err(ReplicaError::Snapshot)?;
        let (after, settings) = (self.after, &mut self.application);
        let skipped = Arc::new(settings.skipped.clone());
        settings.has_state = Some(true);
        // A machine that resumes has applied commands already.
        settings.founding_state = after.is_none_or(|position| position == 0).then_some(state);
        settings.safe_here = true;
        settings.vet = Some(Arc::new({
            let skipped = skipped.clone();
            move |event| Ok(follower::vet::<M>(event, after, &skipped)?)
        }));

        let (sender, events) = self.start().await?;
        let (events, shared) = (events.once_each(), Shared::new(machine));
        let (announce, phase) = watch::channel(Phase::Outside);
        tokio::spawn(Follower { events, shared: shared.clone(), phase: announce, skipped }.run());
        Ok(Replica { lease: Arc::new(Lease(sender)), shared, phase })
    }
}

impl<M: StateMachine> Replica<M> {
    fn sender(&self) -> &Sender<M::Command> {
        &self.lease.0
    }

    /// Waits until this member is in the group, and has been given the group's state if it joined.
    /// A durable member may still be replaying its log, which [`ready`](Self::ready) waits for.
    ///
    /// # Errors
    /// The member stopped first. [`stopped`](Self::stopped) says why.
    pub async fn joined(&self) -> Result<(), Stopped> {
        let mut phase = self.phase.clone();
        let phase = phase.wait_for(|phase| !matches!(phase, Phase::Outside)).await;
        phase.is_ok_and(|phase| matches!(*phase, Phase::Inside)).then_some(()).ok_or(Stopped)
    }

    /// Waits until this member is in a group that can deliver, and the machine has applied all that
    /// it had to catch up on.
    ///
    /// # Errors
    /// The member stopped first. [`stopped`](Self::stopped) says why.
    pub async fn ready(&self) -> Result<(), Stopped> {
        self.sender().ready().await?;
        self.sender().handled().await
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
    /// After `Ok` the group cannot discard the command, whatever [`Config::safe`] says.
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
        let command = codec::encode_checked(command).map_err(SendError::Encode)?;
        let (caller, output) = oneshot::channel();
        let mut caller = Some(caller);
        let send =
            self.sender().send_raw_then(&command, || self.shared.callers().extend(caller.take()));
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

    /// See [`Sender::allow_level`].
    ///
    /// # Errors
    /// This member has stopped.
    pub async fn allow_level(&self, level: Level) -> Result<(), Stopped> {
        self.sender().allow_level(level).await
    }

    /// See [`Sender::resume`].
    pub fn resume(&self) {
        self.sender().resume();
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

    /// Leaves the group for good. See [`Sender::retire`].
    ///
    /// # Errors
    /// The replica had stopped already, for this reason.
    pub async fn retire(&self) -> Result<(), ReplicaError> {
        // If the member has stopped, `stopped` says why.
        let _ = self.sender().retire().await;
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

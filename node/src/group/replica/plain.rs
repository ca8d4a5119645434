//! A member that keeps a [`StateMachine`].

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use ordercast_replica::driver::{Follower, Stop, Support};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    answers::Answers,
    copy::lock,
    events::Events,
    handle::{Handle, Started, Tenant, common_methods, prepare},
    progress::Announcer,
};
use crate::{
    Config, ReplicaError, SendError, StartError, StateMachine, Stopped,
    group::{LONGEST_TIMEOUT, bulletin::Bulletin, handoff::RawEvent},
};

/// One for each own command under way, oldest first. Dropping one means "outcome unknown".
type Callers<O> = Arc<Mutex<VecDeque<oneshot::Sender<O>>>>;

/// One member's copy of a [`StateMachine`], from [`Config::replicate`](crate::Config::replicate).
/// Clones share it, and the member leaves when the last is dropped.
pub struct Replica<M: StateMachine> {
    handle: Handle<Follower<M>>,
    callers: Callers<M::Output>,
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
    /// Starts the member as one copy of a [`StateMachine`]. For a [`Machine`](crate::Machine), see
    /// [`start_machine`](Self::start_machine).
    ///
    /// Every member starts from the state of the first founder's `machine`, which a data directory
    /// keeps. So a joiner's or a restarted member's `machine` is replaced by the group's.
    ///
    /// # Errors
    /// The order is not total, the machine cannot read back its own snapshot or what the data
    /// directory holds, or [`start`](Self::start) fails.
    pub async fn replicate<M: StateMachine>(self, machine: M) -> Result<Replica<M>, StartError> {
        let position = self.after.unwrap_or(0);
        let follower = Follower::new(machine, position, self.application.skipped.clone());
        let (state, follower) = prepare(move || Ok((follower.snapshot()?, follower))).await?;
        let tenant = Tenant {
            support: Support::of_state_machine(),
            founding_state: (position == 0).then_some(state),
            vetter: follower.vetter(),
        };
        let (started, callers) = (Started::new(self, tenant).await?, Callers::default());
        let bulletin = started.bulletin.clone();
        let task = Task::<M> {
            callers: callers.clone(),
            answers: Answers::start(),
            bulletin,
            is_inside: false,
            changes: 0,
        };
        let handle = started.serve(follower, |events, announcer| task.follow(events, announcer))?;
        Ok(Replica { handle, callers })
    }
}

impl<M: StateMachine> Replica<M> {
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
        let deadline = Instant::now() + timeout.min(LONGEST_TIMEOUT);
        let command = Follower::<M>::encode(command).map_err(SendError::Encode)?;
        let (caller, output) = oneshot::channel();
        let mut caller = Some(caller);
        let accepted = || lock(&self.callers).extend(caller.take());
        let mut lapse = ExecuteError::Busy;
        let call = async {
            self.handle.sender().send_raw_then(&command, accepted).await?;
            lapse = ExecuteError::OutcomeUnknown;
            output.await.map_err(|_| ExecuteError::OutcomeUnknown)
        };
        timeout_at(deadline, call).await.unwrap_or(Err(lapse))
    }

    /// Waits until this member is in a group that can deliver, and the machine has applied all that
    /// it had to catch up on.
    ///
    /// # Errors
    /// The member stopped first. [`stopped`](Self::stopped) says why.
    pub async fn ready(&self) -> Result<(), Stopped> {
        self.handle.sender().ready().await?;
        self.handle.sender().handled().await
    }

    /// See [`Sender::resume`](crate::Sender::resume).
    pub fn resume(&self) {
        self.handle.sender().resume();
    }

    common_methods!();
}

impl<M: StateMachine> Clone for Replica<M> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), callers: self.callers.clone() }
    }
}

impl<M: StateMachine> fmt::Debug for Replica<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("local_addr", &self.local_addr()).finish_non_exhaustive()
    }
}

/// Applies the member's events.
struct Task<M: StateMachine> {
    callers: Callers<M::Output>,
    answers: Answers<M::Output>,
    bulletin: Arc<Bulletin>,
    is_inside: bool,
    changes: u64,
}

impl<M: StateMachine> Task<M> {
    fn follow(
        mut self,
        events: &mut Events<Follower<M>>,
        announcer: &Announcer,
    ) -> Result<(), ReplicaError> {
        while events.wait()? {
            events.run(|follower, event| self.handle(follower, event))?;
            announcer.advance(self.is_inside, self.bulletin.applied(), self.changes);
            self.answers.flush();
        }
        Ok(())
    }

    #[inline]
    fn handle(&mut self, follower: &mut Follower<M>, event: RawEvent) -> Result<(), Stop> {
        let next_caller = || lock(&self.callers).pop_front();
        match event {
            RawEvent::Deliver(delivery) => {
                let caller = delivery.own.then(next_caller).flatten();
                let output = follower.apply(&delivery)?;
                self.bulletin.set_applied(follower.position());
                self.changes += u64::from(output.is_some());
                if let Some((caller, output)) = caller.zip(output) {
                    self.answers.push(caller, output);
                }
            }
            RawEvent::Unconfirmed(_) => drop(next_caller()),
            RawEvent::View(_) => {
                self.is_inside = true;
                self.bulletin.set_version(0);
            }
            RawEvent::Excluded => self.is_inside = false,
            other => {
                if let Some((position, state)) = other.snapshot() {
                    follower.restore(position.unwrap_or(0), &state)?;
                    self.bulletin.set_applied(follower.position());
                    self.changes += 1;
                }
            }
        }
        Ok(())
    }
}

impl<M: StateMachine> Drop for Task<M> {
    fn drop(&mut self) {
        lock(&self.callers).clear();
    }
}

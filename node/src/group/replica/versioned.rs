//! A member that keeps a [`Machine`].

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use ordercast_replica::driver::{
    Encoded, LEAST_LEVEL, Replicator, Saved, SessionClock, Settings, Stop, Summary, Support,
};
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    time::{Instant, timeout_at},
};

use super::{
    answers::Answers,
    copy::lock,
    handle::{Handle, Started, Tenant, common_methods, prepare},
    versioned_task::{Caller, Clocks, Copy, Request, Task},
};
use crate::{
    CommandError, CommandId, Config, Machine, Session, StartError, Stopped, StoredMachine,
    datadir::Resume,
    error::{parse_name, require},
    group::LONGEST_TIMEOUT,
    random,
};

/// So many commands may be under way from one member. Each counts once for every [`UNIT`] that it has
/// begun, so they take no more than 16 MiB, unless one alone is larger.
const ROOM: u32 = 4096;
const UNIT: usize = 4096;
/// The replica answers each caller by its deadline, unless the machine holds it up. A caller waits
/// this much longer, so that an output which the replica counts as given in time is not missed.
const OVERDUE: Duration = Duration::from_millis(250);
/// A report may carry a view of the largest group.
const LEAST_MESSAGE_LIMIT: usize = 128 << 10;

/// One member's copy of a [`Machine`], from [`Config::start_machine`]. Clones share it, and the member
/// leaves when the last is dropped.
pub struct Replicated<M: Machine> {
    pub(super) handle: Handle<Copy<M>>,
    /// Every command in it holds some of `room`.
    requests: mpsc::UnboundedSender<Request<M>>,
    room: Arc<Semaphore>,
    summary: watch::Receiver<Summary>,
    session_clock: Arc<Mutex<SessionClock>>,
    /// See [`Task::sending`].
    sending: Arc<Mutex<()>>,
    clocks: Clocks,
}

impl Config {
    /// Starts the member as one copy of a [`Machine`].
    ///
    /// Every member starts from the state of the first founder's `machine`, which a data directory
    /// keeps. So a joiner's or a restarted member's `machine` is replaced by the group's.
    ///
    /// # Errors
    /// The order is not total, a setting does not suit a machine, the code cannot read its own
    /// snapshot or what the data directory holds, or [`start`](Self::start) fails.
    pub async fn start_machine<M: Machine>(self, machine: M) -> Result<Replicated<M>, StartError> {
        self.start_replicator(|settings| Ok(Replicator::new(machine, settings))).await
    }

    /// Like [`start_machine`](Self::start_machine), for a machine that keeps its state on disk. After
    /// a restart it gets only the commands that it has not [saved](StoredMachine::save).
    ///
    /// Its store goes with the member's [data directory](Self::data_dir). Beside any other, it is
    /// replaced by the group's state, and the member never founds a group.
    ///
    /// # Errors
    /// There is no data directory, the machine's bookmark is damaged or of a later release, or as
    /// for `start_machine`.
    pub async fn start_stored_machine<M: StoredMachine>(
        self,
        machine: M,
    ) -> Result<Replicated<M>, StartError> {
        require(self.data_dir.is_some(), "a `StoredMachine` needs a data directory for its log")?;
        self.start_replicator(|settings| Replicator::stored(machine, settings)).await
    }

    async fn start_replicator<M: Machine>(
        mut self,
        make: impl FnOnce(Settings) -> Result<Copy<M>, Stop> + Send + 'static,
    ) -> Result<Replicated<M>, StartError> {
        self.check_for::<M>()?;
        let mut settings = Settings::new(parse_name(self.name())?, random());
        settings.hold_version = self.application.hold_version.unwrap_or(u32::MAX);
        settings.skipped = self.application.skipped.clone();
        settings.max_message_bytes = self.max_message_bytes;
        let make = move || {
            let replicator = make(settings)?;
            let state = (replicator.saved() == Saved::Nothing).then(|| replicator.snapshot());
            Ok((state.transpose()?, replicator))
        };
        let (founding_state, mut replicator) = prepare(make).await?;
        self.application.is_machine = true;
        self.application.has_history = founding_state.is_none();
        if let Saved::Position(incarnation, position) = replicator.saved() {
            self.application.resume = Some(Resume { position, incarnation: Some(incarnation) });
        }
        let tenant =
            Tenant { support: Support::of::<M>(), founding_state, vetter: replicator.vetter() };
        let started = Started::new(self, tenant).await?;
        let bulletin = started.bulletin.clone();
        bulletin.incarnation.get().into_iter().for_each(|it| replicator.bind(*it));
        bulletin.post(&replicator.summary());

        let (publisher, summary) = watch::channel(replicator.summary());
        let ((requests, inbox), clocks) = (mpsc::unbounded_channel(), Clocks::start());
        let (session_clock, sending) = (Arc::<Mutex<_>>::default(), Arc::<Mutex<_>>::default());
        let task = Task {
            requests: inbox,
            answers: Answers::start(),
            bulletin,
            summary: publisher,
            session_clock: session_clock.clone(),
            sending: sending.clone(),
            clocks,
            is_inside: false,
        };
        let handle = started.serve(replicator, |events, announcer| task.run(events, announcer))?;
        let room = Arc::new(Semaphore::new(ROOM as usize));
        Ok(Replicated { handle, requests, room, summary, session_clock, sending, clocks })
    }

    fn check_for<M: Machine>(&self) -> Result<(), StartError> {
        let unsuited = |setting, cause| format!("`{setting}` does not suit a `Machine`: {cause}");
        let cause = "its timers and sessions are only in its snapshots";
        require(self.after.is_none(), unsuited("resume_after", cause))?;
        let cause = "it sends an unconfirmed command again by itself";
        require(!self.application.stop_at_gap, unsuited("stop_at_gap", cause))?;
        let is_level_allowed = self.highest_level >= LEAST_LEVEL || M::OLDEST_VERSION == 0;
        require(is_level_allowed, unsuited("hold_level", "it needs level 2"))?;
        let is_readable = self.application.hold_version.is_none_or(|it| it >= M::OLDEST_VERSION);
        require(is_readable, "`hold_version` is below the machine's `OLDEST_VERSION`")?;
        let needs =
            format!("a `Machine` needs `max_message_bytes` of {LEAST_MESSAGE_LIMIT} or more");
        require(self.max_message_bytes >= LEAST_MESSAGE_LIMIT, needs)
    }
}

impl<M: Machine> Replicated<M> {
    /// Has every member apply `command` once, and gives its output. If this member loses its place or
    /// its leader meanwhile, it sends the command again by itself.
    ///
    /// Commands whose calls overlap may be applied in any order. Dropping the future does not withdraw
    /// the command.
    ///
    /// # Errors
    /// The command was not applied, or its outcome is [unknown](CommandError::Unknown) after `timeout`.
    pub async fn execute(
        &self,
        command: &M::Command,
        timeout: Duration,
    ) -> Result<M::Output, CommandError> {
        self.submit(None, command, timeout).await
    }

    /// Like [`execute`](Self::execute), under the caller's own `id`. If a command with that id has been
    /// applied, through any member, this gives that one's output and applies nothing.
    ///
    /// # Errors
    /// As for `execute`, or the id has [expired](CommandError::Expired). An error says nothing of the
    /// other calls that were made with this id.
    pub async fn execute_once(
        &self,
        id: CommandId,
        command: &M::Command,
        timeout: Duration,
    ) -> Result<M::Output, CommandError> {
        self.submit(Some(id), command, timeout).await
    }

    /// Begins a series of ids for [`execute_once`](Self::execute_once). It sends nothing.
    pub fn session(&self) -> Session {
        Session::new(lock(&self.session_clock).time(self.clocks.now()), random())
    }

    async fn submit(
        &self,
        id: Option<CommandId>,
        command: &M::Command,
        timeout: Duration,
    ) -> Result<M::Output, CommandError> {
        let asked = Instant::now();
        let deadline = asked + timeout.min(LONGEST_TIMEOUT);
        let mut summary = self.summary.clone();
        // Until then, this member does not know the version whose form the command must have.
        let encoded = match timeout_at(deadline, summary.wait_for(|it| it.is_ready)).await {
            Ok(Ok(summary)) => Some(Encoded::new::<M>(command, id, &summary)?),
            Ok(Err(_)) => return Err(CommandError::Closed),
            Err(_) => None,
        };
        let Some(command) = encoded else { return Err(self.why_not_ready().await) };
        let units = (command.size() / UNIT + 1).min(ROOM as usize) as u32;
        let room = timeout_at(deadline, self.room.clone().acquire_many_owned(units)).await;
        let room = room.ok().and_then(Result::ok).ok_or(CommandError::Busy)?;
        let (answer, outcome) = oneshot::channel();
        let fallback = Arc::new(Mutex::new(CommandError::Busy));
        let caller = Caller { answer, fallback: fallback.clone(), _room: room };
        // The task answers every command that it has taken, so one that it drops was never sent.
        let _ = self.requests.send(Request::Command { command, asked, deadline, caller });
        match timeout_at(deadline + OVERDUE, outcome).await {
            Ok(outcome) => outcome.unwrap_or(Err(CommandError::Closed)),
            Err(_) => {
                let _sending = self.sending.lock();
                Err(lock(&fallback).clone())
            }
        }
    }

    async fn why_not_ready(&self) -> CommandError {
        match self.status().await {
            Ok(status) if status.view.is_some() && status.level < LEAST_LEVEL => {
                CommandError::NeedsLevel { lacking: status.level_held_by }
            }
            Ok(_) => CommandError::Busy,
            Err(_) => CommandError::Closed,
        }
    }

    /// Waits until this member is in a group that can deliver, has applied all that it had to catch up
    /// on, and has compared its clock with the others'.
    ///
    /// # Errors
    /// The member stopped first. [`stopped`](Self::stopped) says why.
    pub async fn ready(&self) -> Result<(), Stopped> {
        self.handle.sender().ready().await?;
        self.handle.sender().handled().await?;
        self.summary.clone().wait_for(|summary| summary.is_ready).await.map(drop).or(Err(Stopped))
    }

    /// The group's application version, as of this copy's [position](Self::position).
    pub fn version(&self) -> u32 {
        self.summary.borrow().version
    }

    /// Raises the version at which this member [holds](Config::hold_version) its group. The group rises
    /// once every member allows it, which [`status`](Self::status) shows.
    ///
    /// # Errors
    /// The member has stopped.
    pub async fn allow_version(&self, version: u32) -> Result<(), Stopped> {
        let (answer, answered) = oneshot::channel();
        let _ = self.requests.send(Request::AllowVersion(version, answer));
        answered.await.or(Err(Stopped))
    }

    common_methods!();
}

impl<M: Machine> Clone for Replicated<M> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            requests: self.requests.clone(),
            room: self.room.clone(),
            summary: self.summary.clone(),
            session_clock: self.session_clock.clone(),
            sending: self.sending.clone(),
            clocks: self.clocks,
        }
    }
}

impl<M: Machine> fmt::Debug for Replicated<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicated").field("local_addr", &self.local_addr()).finish_non_exhaustive()
    }
}

//! What a member process keeps, and how it answers the campaign's calls.

use ordercast::{
    CommandError, Config, ExecuteError, Replica, ReplicaError, Replicated, StartError, StateMachine,
};
use tokio::time::timeout;

use super::{
    Defect, Workload,
    calls::{CALL_TIMEOUT, Reply, Request, State},
    jobs,
    linearizability::{Call, INITIAL},
    queue::{Command, Queue},
    store::{Holder, Store},
};

pub(super) struct Register {
    state: State,
    defect: Option<Defect>,
}

impl StateMachine for Register {
    type Command = Call;
    type Output = State;
    type Snapshot = State;

    fn apply(&mut self, call: Call) -> State {
        let found = self.state;
        let value = call.stores(found.value).unwrap_or(found.value);
        let digest = (found.digest ^ value).wrapping_mul(0x100_0000_01b3).rotate_left(17);
        self.state = State { value, applied: found.applied + 1, digest, ..found };
        found
    }

    fn snapshot(&self) -> State {
        self.state
    }

    fn restore(&mut self, state: State) {
        if self.defect != Some(Defect::IgnoresSnapshots) {
            self.state = state;
        }
    }
}

#[derive(Clone)]
pub(super) enum Service {
    Register(Replica<Register>),
    Queue(Replicated<Queue>),
    Store(Holder),
}

/// Calls a method that both kinds of replica have.
macro_rules! either {
    ($service:expr, $($call:tt)*) => {
        match $service {
            Service::Register(replica) => replica.$($call)*.await,
            Service::Queue(replica) => replica.$($call)*.await,
            Service::Store(holder) => holder.replica.$($call)*.await,
        }
    };
}

impl Service {
    /// `founder` is the number of this process.
    pub(super) async fn start(
        config: Config,
        (workload, defect): (Workload, Option<Defect>),
        founder: usize,
    ) -> Result<Self, StartError> {
        let state = State { value: INITIAL, founder, applied: 0, digest: 0 };
        Ok(match workload {
            Workload::Register => {
                Self::Register(config.replicate(Register { state, defect }).await?)
            }
            Workload::Queue => Self::Queue(config.start_machine(Queue::default()).await?),
            Workload::Store => {
                Self::Store(Holder::new(config.start_machine(Store::new(founder, defect)).await?))
            }
        })
    }

    pub(super) async fn stopped(&self) -> Result<(), ReplicaError> {
        either!(self, stopped())
    }

    /// Gives `None` if the outcome is unknown.
    pub(super) async fn answer(&self, request: Request, defect: Option<Defect>) -> Option<Reply> {
        match (request, self) {
            (Request::Call(call), Self::Register(it)) => call_register(it, call, defect).await,
            (Request::Job(call), Self::Queue(it)) => call_queue(it, call, defect).await,
            (Request::Call(call), Self::Store(it)) => it.call_map(call, defect).await,
            (Request::Lock(call), Self::Store(it)) => Some(it.call_lock(call).await),
            (Request::Call(_) | Request::Job(_) | Request::Lock(_), _) => {
                unreachable!("it is for another workload")
            }
            (Request::Ready, _) => {
                let ready = async { either!(self, ready()) };
                timeout(CALL_TIMEOUT, ready).await.ok()?.ok().and(Some(Reply::Ready))
            }
            (Request::Status, _) => Some(Reply::Status(either!(self, status()).ok()?.into())),
            (Request::Remove(name), _) => Some(Reply::Removing(either!(self, remove(&name)).ok()?)),
            // The exit status tells how these end.
            (Request::Leave, _) => either!(self, leave()).ok().and(None),
            (Request::Retire, _) => either!(self, retire()).ok().and(None),
        }
    }
}

async fn call_register(
    replica: &Replica<Register>,
    call: Call,
    defect: Option<Defect>,
) -> Option<Reply> {
    if call != Call::Read {
        return match replica.execute(&call, CALL_TIMEOUT).await {
            Ok(found) => Some(Reply::Found(found)),
            Err(ExecuteError::OutcomeUnknown) => None,
            Err(_) => Some(Reply::Refused),
        };
    }
    if defect == Some(Defect::SkipsBarrier) {
        // With no state at all, it would be caught before any fault.
        (replica.read(|register| register.state.applied) > 0).then_some(())?;
    } else {
        timeout(CALL_TIMEOUT, replica.barrier()).await.ok()?.ok()?;
    }
    Some(Reply::Found(replica.read(|register| register.state)))
}

async fn call_queue(
    queue: &Replicated<Queue>,
    call: jobs::Call,
    defect: Option<Defect>,
) -> Option<Reply> {
    let (id, command) = match call {
        jobs::Call::Enqueue(id) => (Some(id), Command::Enqueue { work: id.number().to_string() }),
        jobs::Call::Claim { term } if defect == Some(Defect::ShortensLeases) => {
            (None, Command::Claim { term: term * 4 / 5 })
        }
        jobs::Call::Claim { term } => (None, Command::Claim { term }),
        jobs::Call::Complete { job, token } => (None, Command::Complete { job, token }),
        jobs::Call::Audit => {
            timeout(CALL_TIMEOUT, queue.barrier()).await.ok()?.ok()?;
            return Some(Reply::Job(jobs::Answer::Queue(queue.read(Queue::clone))));
        }
    };
    let outcome = match id.filter(|_| defect != Some(Defect::IgnoresIds)) {
        Some(id) => queue.execute_once(id, &command, CALL_TIMEOUT).await,
        None => queue.execute(&command, CALL_TIMEOUT).await,
    };
    match outcome {
        Ok(output) => Some(Reply::Job(jobs::Answer::Output(output))),
        Err(CommandError::Unknown(_)) => None,
        Err(CommandError::Busy | CommandError::Closed) => Some(Reply::Refused),
        Err(error) => {
            eprintln!("no call should end so: {error}");
            std::process::exit(1)
        }
    }
}

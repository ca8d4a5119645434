//! The member process: a replicated register that takes requests on its standard input.

use std::{io, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use ordercast::{
    Config, ExecuteError, Halt, Name, Order, RecvError, Replica, ReplicaError, StateMachine, Status,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    time::timeout,
};

use super::{
    Defect, Mode,
    linearizability::{Call, INITIAL},
};

/// Half the default, so that a campaign fits more faults in.
pub(super) const FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
/// The exit status of a member whose group has lost to another.
pub(super) const SUPERSEDED: u8 = 3;
/// Numbers the process. It is in the environment so that a restart has the original command line.
pub(super) const PROCESS_VARIABLE: &str = "ORDERCAST_CAMPAIGN_PROCESS";
/// Some calls outlast a failover within this, and others end with their outcome unknown.
const CALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// So little that a member that was away for a second or two needs a snapshot.
const RETAIN_BYTES: u64 = 16 << 10;

/// A member's command line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) name: Name,
    pub(super) mode: Mode,
    pub(super) listen: SocketAddr,
    pub(super) advertise: SocketAddr,
    /// A member that is not among them joins through them.
    pub(super) founders: Vec<(Name, SocketAddr)>,
    pub(super) data_dir: PathBuf,
    pub(super) defect: Option<Defect>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Call(Call),
    Ready,
    Status,
    Remove(Name),
    Leave,
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    /// The state that the call found.
    Found(State),
    /// The call will never take effect.
    Refused,
    Unknown,
    Ready,
    Status(Box<Status>),
    Removing(bool),
}

/// The register, and what shows where its value came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) value: u64,
    /// The process whose founding state this stems from. Two histories never share one.
    pub(super) founder: usize,
    /// How many commands have been applied, and a hash of them in their order.
    pub(super) applied: u64,
    pub(super) digest: u64,
}

struct Register {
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

impl Settings {
    fn config(&self) -> Config {
        let config = Config::new(&self.name, self.listen).advertise(self.advertise);
        let config = config.failure_timeout(FAILURE_TIMEOUT);
        let is_founder = self.founders.iter().any(|(name, _)| *name == self.name);
        let config = self.founders.iter().fold(config, |config, (name, address)| {
            if is_founder { config.peer(name, address) } else { config.join(address) }
        });
        let consensus = |config: Config| config.order(Order::Consensus).retain_bytes(RETAIN_BYTES);
        match self.mode {
            Mode::Sequencer => config.order(Order::Sequencer).safe(true),
            Mode::Consensus => consensus(config),
            Mode::Durable => consensus(config).data_dir(&self.data_dir),
        }
    }
}

/// Runs a member until it stops or its input ends. `settings` is what the campaign passed.
///
/// # Panics
/// If anything but the campaign started this process.
pub async fn serve(settings: &str) -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let settings: Settings = serde_json::from_str(settings).expect("the campaign's settings");
    let process = std::env::var(PROCESS_VARIABLE).ok().and_then(|text| text.parse().ok());
    let founder = process.expect("the campaign numbers each process");
    let state = State { value: INITIAL, founder, applied: 0, digest: 0 };
    let defect = settings.defect;
    let replica = match settings.config().replicate(Register { state, defect }).await {
        Ok(replica) => replica,
        Err(error) => {
            eprintln!("cannot start: {error}");
            return ExitCode::FAILURE;
        }
    };

    let take_requests = async {
        let mut lines = BufReader::new(stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            let (id, request): (u64, _) = serde_json::from_str(&line).expect("a request");
            let replica = replica.clone();
            tokio::spawn(async move {
                let reply = answer(&replica, request, defect).await.unwrap_or(Reply::Unknown);
                println!("{}", serde_json::json!((id, reply)));
            });
        }
    };
    let outcome = tokio::select! {
        outcome = replica.stopped() => outcome,
        () = take_requests => Ok(()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(ReplicaError::Member(error))
            if matches!(*error, RecvError::Halted(Halt::Superseded { .. })) =>
        {
            SUPERSEDED.into()
        }
        Err(error) => {
            eprintln!("stopped: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn answer(
    replica: &Replica<Register>,
    request: Request,
    defect: Option<Defect>,
) -> Option<Reply> {
    match request {
        Request::Call(Call::Read) => {
            if defect == Some(Defect::SkipsBarrier) {
                // With no state at all, it would be caught before any fault.
                (replica.read(|register| register.state.applied) > 0).then_some(())?;
            } else {
                timeout(CALL_TIMEOUT, replica.barrier()).await.ok()?.ok()?;
            }
            Some(Reply::Found(replica.read(|register| register.state)))
        }
        Request::Call(call) => match replica.execute(&call, CALL_TIMEOUT).await {
            Ok(found) => Some(Reply::Found(found)),
            Err(ExecuteError::OutcomeUnknown) => None,
            Err(_) => Some(Reply::Refused),
        },
        Request::Ready => {
            timeout(CALL_TIMEOUT, replica.ready()).await.ok()?.ok().and(Some(Reply::Ready))
        }
        Request::Status => Some(Reply::Status(replica.status().await.ok()?.into())),
        Request::Remove(name) => Some(Reply::Removing(replica.remove(&name).await.ok()?)),
        // The exit status tells how these end.
        Request::Leave => replica.leave().await.ok().and(None),
        Request::Retire => replica.retire().await.ok().and(None),
    }
}

//! The member process: a replica that takes requests on its standard input.

use std::{io, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use ordercast::{Config, Halt, Name, Order, RecvError, ReplicaError};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use super::{Defect, Mode, Workload, calls::Reply, service::Service};

/// Half the default, so that a campaign fits more faults in.
pub(super) const FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
/// The exit status of a member whose group has lost to another.
pub(super) const SUPERSEDED: u8 = 3;
/// Numbers the process. It is in the environment so that a restart has the original command line.
pub(super) const PROCESS_VARIABLE: &str = "ORDERCAST_CAMPAIGN_PROCESS";
/// So little that a member that was away for a second or two needs a snapshot.
const RETAIN_BYTES: u64 = 16 << 10;

/// A member's command line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) name: Name,
    pub(super) mode: Mode,
    pub(super) workload: Workload,
    pub(super) listen: SocketAddr,
    pub(super) advertise: SocketAddr,
    /// A member that is not among them joins through them.
    pub(super) founders: Vec<(Name, SocketAddr)>,
    pub(super) data_dir: PathBuf,
    pub(super) defect: Option<Defect>,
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
    let defect = settings.defect;
    let replica =
        match Service::start(settings.config(), (settings.workload, defect), founder).await {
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
                let reply = replica.answer(request, defect).await.unwrap_or(Reply::Unknown);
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

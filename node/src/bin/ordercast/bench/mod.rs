//! `ordercast bench`: one process a member, over loopback TCP, through the public API.

mod callers;
mod failover;
pub(crate) mod member;
mod messages;
mod payload;
mod relay;
mod report;
mod schedule;

use std::{
    ffi::OsString,
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::{ValueEnum, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use ordercast::{Config, Order, Remote};
use serde::Serialize;
use tempfile::TempDir;

use self::{
    member::{Latency, Load},
    payload::Payload,
    report::{Report, micros},
};
use crate::common::{
    CredentialFlags, Failure, Outcome, Shutdown,
    cluster::{self, Process},
    print,
};

/// How long a member may go without progress.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a run that is past its time is asked whether it still delivers.
const OVERTIME_POLL: Duration = Duration::from_secs(10);
const PROGRESS_STEP: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// fifo, causal, sequencer, vote or consensus
    #[arg(long, default_value_t)]
    order: Order,
    /// How many member processes to start
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..=256))]
    members: u16,
    /// Bytes in each message
    #[arg(long, default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(1..=Config::DEFAULT_MAX_MESSAGE_BYTES as i64))]
    size: u32,
    /// How long all members send
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// The type of each message
    #[arg(long, value_enum, default_value_t, conflicts_with = "failover")]
    payload: Payload,
    /// The kind of tokio runtime that each member runs on
    #[arg(long, value_enum, default_value_t, conflicts_with = "failover")]
    runtime: Runtime,
    /// Put a relay with this round trip on each link. With 0 it shows what the relay itself costs
    #[arg(long, value_name = "MILLISECONDS", conflicts_with = "failover")]
    #[arg(value_parser = value_parser!(u16).range(..=500))]
    round_trip_ms: Option<u16>,
    /// Offer so many messages a second, from all members together, and time them under that load
    #[arg(long, value_name = "N", conflicts_with = "failover")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Open so many groups on each member's endpoint, and load them all
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with_all = ["failover", "rate"])]
    #[arg(value_parser = value_parser!(u16).range(1..=1024))]
    groups: u16,
    /// Run a `Replica` at each member, with so many callers that each wait for their command's output
    #[arg(long, value_name = "N", conflicts_with_all = ["failover", "rate", "groups", "payload"])]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    callers: Option<u16>,
    /// Measure safe delivery
    #[arg(long)]
    safe: bool,
    #[command(flatten)]
    credentials: CredentialFlags,
    /// Measure durable consensus, in a temporary directory made inside this one
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Measure instead how long delivery pauses after SIGKILL and SIGSTOP of the sequencer or leader
    #[arg(long)]
    failover: bool,
    /// How many failovers of each kind to time
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    trials: u16,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 86400")
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Runtime {
    #[default]
    CurrentThread,
    /// That of `#[tokio::main]`
    MultiThread,
}

fn spelling(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

pub(crate) async fn run(args: Args) -> Outcome {
    if args.data_dir.is_some() && args.order != Order::Consensus {
        return Err(Failure::usage("--data-dir needs --order consensus"));
    }
    if args.callers.is_some() && !args.order.is_total() {
        return Err(Failure::usage("--callers needs --order sequencer, vote or consensus"));
    }
    if args.round_trip_ms.is_some() && args.members > relay::MOST_MEMBERS {
        let most = relay::MOST_MEMBERS;
        return Err(Failure::usage(format!("--round-trip-ms takes at most {most} members")));
    }
    args.credentials.key.load()?;
    if let Some(listed) = args.credentials.tls.load()?.map(|tls| tls.names()) {
        let is_listed = |name: &String| listed.iter().any(|it| it.eq_ignore_ascii_case(name));
        let names = cluster::names(args.members.into());
        if !names.iter().all(is_listed) {
            let fault = "all members show this certificate, so its DNS names must include";
            return Err(Failure::usage(format!("{fault} {}", names.join(", "))));
        }
    }
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build, so the figures are far too low: use --release");
    }
    if args.failover {
        Shutdown::interrupts(failover::run(&args)).await
    } else {
        Shutdown::interrupts(speed(&args)).await
    }
}

async fn speed(args: &Args) -> Outcome {
    let scratch = args.scratch()?;
    let route = |address| match args.round_trip_ms {
        Some(round_trip) => relay::to(address, Duration::from_millis(round_trip.into())),
        None => Ok(address),
    };
    let flags =
        |name: &str| [args.member_flags(name, scratch.as_ref()), args.load_flags()].concat();
    let mut processes = cluster::found_behind(route, "bench-member", args.members.into(), flags)?;
    let length = (args.seconds + member::LATENCY_PHASE).div_duration_f64(PROGRESS_STEP);
    let progress = progress(length as u64);
    let advance = async {
        loop {
            tokio::time::sleep(PROGRESS_STEP).await;
            progress.inc(1);
        }
    };
    let report = tokio::select! {
        report = measure(args, &mut processes, &progress) => report,
        never = advance => never,
    };
    progress.finish_and_clear();
    cluster::stop(processes).await;
    let report = report?;
    print(if args.json { serde_json::to_string(&report)? } else { report.table() })?;
    if args.order.is_total() && !report.same_order {
        return Err(Failure::failed("the members delivered in different orders"));
    }
    Ok(())
}

async fn measure(
    args: &Args,
    processes: &mut [Process],
    progress: &ProgressBar,
) -> Outcome<Report> {
    cluster::next_of_each::<()>(processes, PATIENCE).await?;
    progress.set_message("throughput");
    for process in processes.iter_mut() {
        process.tell("load").await?;
    }
    let first = args.credentials.remote(processes[0].address.into())?.group("default".parse()?);
    let loads: Vec<Load> = tokio::select! {
        loads = cluster::next_of_each(processes, Duration::MAX) => loads?,
        stall = stall(&first, args.seconds) => return Err(stall),
    };
    let sent: u64 = loads.iter().map(|load| load.sent).sum();
    if let Some(Load { delivered, .. }) = loads.iter().find(|load| load.delivered != sent) {
        return Err(Failure::failed(format!("a member delivered {delivered} of {sent} messages")));
    }

    progress.set_message("latency");
    let follower = &mut processes[loads.iter().rposition(|load| !load.is_leader).unwrap_or(0)];
    follower.tell("latency").await?;
    let latency: Latency = follower.next(PATIENCE).await?;

    let seconds = loads.iter().map(|load| load.seconds).fold(0.0, f64::max);
    let peak_kib = loads.iter().filter_map(|load| load.peak_memory_kib).max();
    let loaded = || loads.iter().filter_map(|load| load.latency.as_ref());
    Ok(Report {
        order: args.order,
        members: args.members,
        size: args.size,
        seconds: args.seconds.as_secs_f64(),
        deliveries_per_second: (sent as f64 / seconds) as u64,
        latency_p50_us: micros(latency.p50_nanos),
        latency_p99_us: micros(latency.p99_nanos),
        same_order: loads.iter().all(|load| load.order == loads[0].order),
        peak_memory_mib: peak_kib.map(|kib| (kib * 10 / 1024) as f64 / 10.0),
        payload: args.payload,
        runtime: args.runtime,
        groups: args.groups,
        callers: args.callers,
        round_trip_ms: args.round_trip_ms,
        offered_per_second: args.rate,
        loaded_p50_us: loaded().map(|it| it.p50_nanos).max().map(micros),
        loaded_p99_us: loaded().map(|it| it.p99_nanos).max().map(micros),
    })
}

/// Waits out the `load`, and returns once `member` has stopped delivering. An overloaded machine may
/// need minutes for what the members have buffered, and that is a result, not a failure.
async fn stall(member: &Remote, load: Duration) -> Failure {
    tokio::time::sleep(load).await;
    let (mut delivered, mut since) = (0, Instant::now());
    while since.elapsed() < PATIENCE {
        tokio::time::sleep(OVERTIME_POLL).await;
        if let Ok(status) = member.status().await
            && status.delivered > delivered
        {
            (delivered, since) = (status.delivered, Instant::now());
        }
    }
    let seconds = PATIENCE.as_secs();
    Failure::failed(format!("no progress for {seconds} s, after {delivered} deliveries"))
}

/// Drawn on standard error, and only if that is a terminal.
fn progress(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:<11}{bar:40} {percent:>3}%");
    ProgressBar::new(steps).with_style(style.expect("the template is constant"))
}

impl Args {
    fn scratch(&self) -> Outcome<Option<TempDir>> {
        let create =
            |parent| std::fs::create_dir_all(parent).and_then(|()| TempDir::new_in(parent));
        let scratch = self.data_dir.as_ref().map(create).transpose();
        scratch.map_err(|error| Failure::failed(format!("cannot use --data-dir: {error}")))
    }

    fn load_flags(&self) -> Vec<OsString> {
        let own_rate = self.rate.map(|rate| f64::from(rate) / f64::from(self.members));
        let flags = [
            format!("--size={}", self.size),
            format!("--seconds={}", self.seconds.as_secs_f64()),
            format!("--payload={}", spelling(self.payload)),
            format!("--runtime={}", spelling(self.runtime)),
            format!("--groups={}", self.groups),
            // An encoded message also has its length, and a command its member.
            format!("--max-message-bytes={}", Config::DEFAULT_MAX_MESSAGE_BYTES + size_of::<u64>()),
        ];
        let flags = flags.into_iter().chain(own_rate.map(|rate| format!("--rate={rate}")));
        let flags = flags.chain(self.callers.map(|callers| format!("--callers={callers}")));
        flags.map(OsString::from).collect()
    }

    fn member_flags(&self, name: &str, scratch: Option<&TempDir>) -> Vec<OsString> {
        let mut flags = vec![format!("--order={}", self.order).into()];
        flags.extend(self.safe.then(|| "--safe".into()));
        flags.extend(self.credentials.to_flags());
        if let Some(scratch) = scratch {
            flags.extend(["--data-dir".into(), scratch.path().join(name).into()]);
        }
        flags
    }
}

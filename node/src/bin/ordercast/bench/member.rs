//! One process of a benchmark. It takes its cues from standard input, and ends when that does.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use ordercast::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Runtime,
    callers::Callers,
    messages::Messages,
    payload::{Payload, Raw, Typed},
};
use crate::{
    common::{Lines, Outcome, print},
    node::NodeFlags,
};

/// The first round trips fill caches and wake cores, and are not counted.
const WARM_UP: Duration = Duration::from_millis(100);
pub(super) const LATENCY_PHASE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) flags: NodeFlags,
    #[arg(long)]
    pub(super) size: usize,
    #[arg(long)]
    pub(super) seconds: f64,
    #[arg(long)]
    payload: Payload,
    #[arg(long)]
    pub(crate) runtime: Runtime,
    /// Of this member alone.
    #[arg(long)]
    pub(super) rate: Option<f64>,
    #[arg(long)]
    pub(super) groups: u16,
    #[arg(long)]
    pub(super) callers: Option<u16>,
}

/// A way to use a group.
pub(super) trait Workload: Sized {
    /// Returns once the member is in its group.
    async fn start(args: &Args) -> Outcome<Self>;

    /// Sends for the set time, and returns once it has what all members have sent.
    async fn load(&mut self, args: &Args) -> Outcome<Share>;

    async fn is_leader(&self) -> Outcome<bool>;

    /// Takes what another member sends meanwhile. Cancel-safe.
    async fn idle(&mut self) -> Outcome;

    /// Sends one message, and waits for it.
    async fn round_trip(&mut self) -> Outcome;
}

/// What a workload adds to a [`Load`].
pub(super) struct Share {
    pub(super) sent: u64,
    pub(super) delivered: u64,
    pub(super) order: u64,
    pub(super) nanos: Option<Histogram<u64>>,
}

/// What one member saw while all were sending.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Load {
    pub(super) sent: u64,
    pub(super) delivered: u64,
    pub(super) seconds: f64,
    /// A digest of the deliveries, which depends on their order.
    pub(super) order: u64,
    pub(super) peak_memory_kib: Option<u64>,
    pub(super) is_leader: bool,
    /// That of its own messages, if they were offered at a fixed rate or by callers.
    pub(super) latency: Option<Latency>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Latency {
    pub(super) p50_nanos: u64,
    pub(super) p99_nanos: u64,
}

impl Latency {
    fn of(nanos: &Histogram<u64>) -> Self {
        Self { p50_nanos: nanos.value_at_quantile(0.5), p99_nanos: nanos.value_at_quantile(0.99) }
    }
}

pub(crate) async fn run(args: Args) -> Outcome {
    match args.payload {
        _ if args.callers.is_some() => follow_cues::<Callers>(args).await,
        Payload::Raw => follow_cues::<Messages<Raw>>(args).await,
        Payload::String => follow_cues::<Messages<Typed<String>>>(args).await,
        Payload::Vec => follow_cues::<Messages<Typed<Vec<u8>>>>(args).await,
        Payload::Bytes => follow_cues::<Messages<Typed<Bytes>>>(args).await,
    }
}

async fn follow_cues<W: Workload>(args: Args) -> Outcome {
    let mut cues = Lines::stdin(16);
    let mut workload = tokio::select! {
        workload = W::start(&args) => workload?,
        _ = cues.next() => return Ok(()),
    };
    print(serde_json::to_string(&())?)?;
    if cues.next().await?.is_none() {
        return Ok(());
    }
    tokio::select! {
        load = load(&args, &mut workload) => print(serde_json::to_string(&load?)?)?,
        _ = cues.next() => return Ok(()),
    }
    loop {
        tokio::select! {
            idled = workload.idle() => idled?,
            cue = cues.next() => match cue? {
                Some(_) => print(serde_json::to_string(&latency(&mut workload).await?)?)?,
                None => return Ok(()),
            },
        }
    }
}

async fn load(args: &Args, workload: &mut impl Workload) -> Outcome<Load> {
    let start = Instant::now();
    let Share { sent, delivered, order, nanos } = workload.load(args).await?;
    Ok(Load {
        sent,
        delivered,
        seconds: start.elapsed().as_secs_f64(),
        order,
        peak_memory_kib: peak_memory_kib(),
        is_leader: workload.is_leader().await?,
        latency: nanos.as_ref().map(Latency::of),
    })
}

/// Times one message at a time, from `send` to its delivery here.
async fn latency(workload: &mut impl Workload) -> Outcome<Latency> {
    let (mut nanos, start) = (Histogram::new(3)?, Instant::now());
    while nanos.is_empty() || start.elapsed() < WARM_UP + LATENCY_PHASE {
        let sent = Instant::now();
        workload.round_trip().await?;
        if sent - start >= WARM_UP {
            nanos.record(sent.elapsed().as_nanos() as u64)?;
        }
    }
    Ok(Latency::of(&nanos))
}

/// Only Linux says.
fn peak_memory_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}

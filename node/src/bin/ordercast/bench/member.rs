//! One process of a benchmark. It takes its cues from standard input, and ends when that does.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use ordercast::{Bytes, Delivery, Event, Receiver, Sender};
use serde::{Deserialize, Serialize};

use crate::{
    common::{Failure, Lines, Outcome, print},
    node::NodeFlags,
};

/// The first round trips fill caches and wake cores, and are not counted.
const WARM_UP: Duration = Duration::from_millis(100);
pub(super) const LATENCY_PHASE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: NodeFlags,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    seconds: f64,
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
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Latency {
    pub(super) p50_nanos: u64,
    pub(super) p99_nanos: u64,
}

pub(crate) async fn run(args: Args) -> Outcome {
    let (sender, mut receiver) = args.flags.start().await?;
    let mut cues = Lines::stdin(16);
    let payload = vec![b'x'; args.size];
    tokio::select! {
        formed = first_view(&mut receiver) => print(serde_json::to_string(&formed?)?)?,
        _ = cues.next() => return Ok(()),
    }
    if cues.next().await?.is_none() {
        return Ok(());
    }
    tokio::select! {
        load = load(&args, &payload, &sender, &mut receiver) => print(serde_json::to_string(&load?)?)?,
        _ = cues.next() => return Ok(()),
    }
    loop {
        tokio::select! {
            delivery = next_delivery(&mut receiver) => drop(delivery?),
            cue = cues.next() => match cue? {
                Some(_) => print(serde_json::to_string(&latency(&payload, &sender, &mut receiver).await?)?)?,
                None => return Ok(()),
            },
        }
    }
}

async fn first_view(receiver: &mut Receiver<()>) -> Outcome {
    while let Some(event) = receiver.recv_raw().await? {
        if matches!(event, Event::View(_)) {
            break;
        }
    }
    Ok(())
}

/// Sends for the set time and then an empty message, and receives until all have done so.
async fn load(
    args: &Args,
    payload: &[u8],
    sender: &Sender<()>,
    receiver: &mut Receiver<()>,
) -> Outcome<Load> {
    let start = Instant::now();
    let (sending, seconds, payload) = (sender.clone(), args.seconds, payload.to_vec());
    let sending = tokio::spawn(async move {
        // Reading the clock for every small message would be a fair part of what is measured.
        let (burst, mut sent) = ((8192 / payload.len() as u64).clamp(1, 64), 0);
        while sent % burst != 0 || start.elapsed().as_secs_f64() < seconds {
            sending.send_raw(&payload).await?;
            sent += 1;
        }
        sending.send_raw(&[]).await.map(|()| sent)
    });
    let (mut tally, mut unfinished) = (Tally::default(), args.flags.peers.len());
    while unfinished > 0 {
        let delivery = next_delivery(receiver).await?;
        tally.add(&delivery)?;
        unfinished -= usize::from(delivery.payload.is_empty());
    }
    let seconds = start.elapsed().as_secs_f64();
    let status = sender.status().await?;
    Ok(Load {
        sent: sending.await??,
        delivered: tally.runs.iter().map(|(_, seq)| seq - 1).sum(),
        seconds,
        order: tally.order.finish(),
        peak_memory_kib: peak_memory_kib(),
        is_leader: status.leader == Some(status.name),
    })
}

#[derive(Default)]
struct Tally {
    /// Each run's id and latest number.
    runs: Vec<(u64, u64)>,
    order: DefaultHasher,
}

impl Tally {
    fn add(&mut self, delivery: &Delivery<Bytes>) -> Outcome {
        let id = delivery.sender.id.0;
        id.hash(&mut self.order);
        match self.runs.iter_mut().find(|(run, _)| *run == id) {
            Some((_, latest)) if *latest + 1 == delivery.seq => *latest += 1,
            None if delivery.seq == 1 => self.runs.push((id, 1)),
            _ => return Err(Failure::failed(format!("out of sender order: {delivery:?}"))),
        }
        Ok(())
    }
}

/// Times one message at a time, from `send` to its delivery here.
async fn latency(
    payload: &[u8],
    sender: &Sender<()>,
    receiver: &mut Receiver<()>,
) -> Outcome<Latency> {
    let mut nanos = Histogram::<u32>::new(3)?;
    let start = Instant::now();
    while nanos.is_empty() || start.elapsed() < WARM_UP + LATENCY_PHASE {
        let sent = Instant::now();
        sender.send_raw(payload).await?;
        next_delivery(receiver).await?;
        if sent - start >= WARM_UP {
            nanos.record(sent.elapsed().as_nanos() as u64)?;
        }
    }
    Ok(Latency {
        p50_nanos: nanos.value_at_quantile(0.5),
        p99_nanos: nanos.value_at_quantile(0.99),
    })
}

/// A change of view or a skip would spoil the figures, so it ends the run.
async fn next_delivery(receiver: &mut Receiver<()>) -> Outcome<Delivery<Bytes>> {
    loop {
        match receiver.recv_raw().await? {
            Some(Event::Deliver(delivery)) => return Ok(delivery),
            Some(Event::SnapshotWanted(_) | Event::Leader(_)) => {}
            other => return Err(Failure::failed(format!("the group was disturbed: {other:?}"))),
        }
    }
}

/// Only Linux says.
fn peak_memory_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}

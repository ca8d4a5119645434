//! One process of a benchmark. It takes its cues from standard input, and ends when that does.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use ordercast::{Bytes, Delivery, Event, Receiver, SendError, Sender};
use serde::{Deserialize, Serialize};

use super::{
    Runtime,
    payload::{Calls, Message, Payload, Raw, Typed},
    schedule::Schedule,
};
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
    #[arg(long)]
    payload: Payload,
    #[arg(long)]
    pub(crate) runtime: Runtime,
    /// Of this member alone.
    #[arg(long)]
    rate: Option<f64>,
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
    /// That of its own messages, if they were offered at a fixed rate.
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
        Payload::Raw => follow_cues::<Raw>(args).await,
        Payload::String => follow_cues::<Typed<String>>(args).await,
        Payload::Vec => follow_cues::<Typed<Vec<u8>>>(args).await,
        Payload::Bytes => follow_cues::<Typed<Bytes>>(args).await,
    }
}

async fn follow_cues<C: Calls>(args: Args) -> Outcome {
    let (sender, mut receiver) = args.flags.start().await?;
    let mut cues = Lines::stdin(16);
    tokio::select! {
        formed = first_view(&mut receiver) => print(serde_json::to_string(&formed?)?)?,
        _ = cues.next() => return Ok(()),
    }
    if cues.next().await?.is_none() {
        return Ok(());
    }
    tokio::select! {
        load = load::<C>(&args, &sender, &mut receiver) => print(serde_json::to_string(&load?)?)?,
        _ = cues.next() => return Ok(()),
    }
    loop {
        tokio::select! {
            delivery = next_delivery::<C>(&mut receiver) => drop(delivery?),
            cue = cues.next() => match cue? {
                Some(_) => print(serde_json::to_string(&latency::<C>(args.size, &sender, &mut receiver).await?)?)?,
                None => return Ok(()),
            },
        }
    }
}

async fn first_view<T>(receiver: &mut Receiver<T>) -> Outcome {
    while let Some(event) = receiver.recv_raw().await? {
        if matches!(event, Event::View(_)) {
            break;
        }
    }
    Ok(())
}

/// Sends for the set time and then an empty message, and receives until all have done so.
async fn load<C: Calls>(
    args: &Args,
    sender: &Sender<C::Message>,
    receiver: &mut Receiver<C::Message>,
) -> Outcome<Load> {
    let (start, schedule) = (Instant::now(), args.rate.map(Schedule::start).transpose()?);
    let sending = send_all::<C>(sender.clone(), (args.size, args.seconds), schedule.clone());
    let (sending, mut nanos) = (tokio::spawn(sending), Histogram::new(3)?);
    let (mut tally, mut unfinished) = (Tally::default(), args.flags.peers.len());
    while unfinished > 0 {
        let delivery = next_delivery::<C>(receiver).await?;
        tally.add(&delivery)?;
        if delivery.payload.as_ref().is_empty() {
            unfinished -= 1;
        } else if let Some(schedule) = schedule.as_ref().filter(|_| delivery.own) {
            nanos.record(schedule.lateness(delivery.seq - 1).as_nanos() as u64)?;
        }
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
        latency: schedule.map(|_| Latency::of(&nanos)),
    })
}

/// Gives the count of messages before the empty one.
async fn send_all<C: Calls>(
    sender: Sender<C::Message>,
    (size, seconds): (usize, f64),
    schedule: Option<Arc<Schedule>>,
) -> Result<u64, SendError> {
    let (start, message, mut sent) = (Instant::now(), C::message(size), 0);
    // Reading the clock for every small message would be a fair part of what is measured.
    let burst = (8192 / size as u64).clamp(1, 64);
    loop {
        let due = match &schedule {
            Some(it) if sent < it.count(seconds) => {
                it.due_beyond(sent).await.min(it.count(seconds))
            }
            None if start.elapsed().as_secs_f64() < seconds => sent + burst,
            _ => return C::send(&sender, &C::message(0)).await.map(|()| sent),
        };
        for _ in sent..due {
            C::send(&sender, &message).await?;
        }
        sent = due;
    }
}

#[derive(Default)]
struct Tally {
    /// Each run's id and latest number.
    runs: Vec<(u64, u64)>,
    order: DefaultHasher,
}

impl Tally {
    fn add(&mut self, delivery: &Delivery<impl Message>) -> Outcome {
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
async fn latency<C: Calls>(
    size: usize,
    sender: &Sender<C::Message>,
    receiver: &mut Receiver<C::Message>,
) -> Outcome<Latency> {
    let (mut nanos, message) = (Histogram::new(3)?, C::message(size));
    let start = Instant::now();
    while nanos.is_empty() || start.elapsed() < WARM_UP + LATENCY_PHASE {
        let sent = Instant::now();
        C::send(sender, &message).await?;
        next_delivery::<C>(receiver).await?;
        if sent - start >= WARM_UP {
            nanos.record(sent.elapsed().as_nanos() as u64)?;
        }
    }
    Ok(Latency::of(&nanos))
}

/// A change of view or a skip would spoil the figures, so it ends the run.
async fn next_delivery<C: Calls>(
    receiver: &mut Receiver<C::Message>,
) -> Outcome<Delivery<C::Message>> {
    loop {
        match C::recv(receiver).await? {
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

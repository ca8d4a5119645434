//! One member. It answers each line of its input with one line of JSON.

use std::{
    collections::BTreeMap,
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use ordercast::{Bytes, Config, Replica, Replicated, Status};
use ordercast_integration_tests::{peak_resident_kib, resident_kib};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    time::sleep,
};

use crate::{
    Args, Kind, NAMES, Outcome,
    freezes::{Span, length},
    machines::{LONGEST_COPY, Sharded, Whole},
    stored::{Pairs, StoredMap},
};

const TIMEOUT: Duration = Duration::from_secs(600);
const LOAD_BYTES: usize = 256 << 10;
pub(crate) const SLOW: Duration = Duration::from_millis(5);
const REST: Duration = Duration::from_millis(1);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) view: u64,
    pub(crate) resident_mib: u64,
    pub(crate) peak_mib: u64,
    pub(crate) own_copy: Duration,
    pub(crate) writing: Writing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Writing {
    pub(crate) commands: u64,
    pub(crate) longest: Duration,
    /// The commands that took longer than [`SLOW`].
    pub(crate) slow: Vec<Span>,
    pub(crate) snapshots: u64,
}

#[derive(Clone)]
enum Handle {
    Whole(Replica<Whole>),
    Parts(Replicated<Sharded>),
    Stored(Replicated<StoredMap>),
}

/// The handles have the same methods, and no trait in common.
macro_rules! call {
    ($handle:expr, $($call:tt)*) => {
        match $handle {
            Handle::Whole(it) => it.$($call)*.await?,
            Handle::Parts(it) => it.$($call)*.await?,
            Handle::Stored(it) => it.$($call)*.await?,
        }
    };
}

impl Handle {
    async fn start(args: &Args, index: usize) -> Outcome<Self> {
        let dir = args.scratch.as_ref().ok_or("no scratch directory")?.join(NAMES[index]);
        let mut config = Config::new(NAMES[index], args.address[index]).order(args.order);
        if args.durable {
            config = config.data_dir(&dir);
        }
        config = args.retain_bytes.into_iter().fold(config, Config::retain_bytes);
        let (founders, is_joiner) =
            (NAMES.iter().zip(&args.address[..args.founders]), index >= args.founders);
        config = match is_joiner {
            true => config.join(args.address[0]),
            false => founders.fold(config, |config, (name, address)| config.peer(name, address)),
        };
        let slowness = Duration::from_secs(if is_joiner { args.restore_seconds } else { 0 });
        Ok(match args.machine {
            Kind::Whole => {
                Self::Whole(config.replicate(Whole { map: BTreeMap::new(), slowness }).await?)
            }
            Kind::Parts => Self::Parts(config.start_machine(Sharded::new(slowness)).await?),
            Kind::Stored => Self::Stored(
                config.start_stored_machine(StoredMap::open(&dir.with_extension("redb"))?).await?,
            ),
        })
    }

    async fn put(&self, numbers: impl Iterator<Item = usize>, value_bytes: usize) -> Outcome {
        let value = Bytes::from(vec![b'x'; value_bytes]);
        let pairs: Pairs = numbers.map(|number| (key(number), value.clone())).collect();
        call!(self, execute(&pairs, TIMEOUT));
        Ok(())
    }

    async fn status(&self) -> Outcome<Status> {
        Ok(call!(self, status()))
    }

    /// Whether the machine has all `count` keys. One on disk is asked only for a few.
    fn is_complete(&self, count: usize) -> bool {
        match self {
            Self::Whole(it) => it.read(|it| it.map.len() == count),
            Self::Parts(it) => it.read(|it| it.len() == count),
            Self::Stored(it) => {
                let has =
                    |number| it.read(|map| map.get(&key(number)).is_ok_and(|it| it.is_some()));
                (0..count).rev().step_by(count.div_ceil(100)).all(has)
            }
        }
    }

    /// Overwrites values, one command at a time.
    async fn write(self, args: Args, index: usize, is_over: Arc<AtomicBool>) -> Outcome<Writing> {
        let (mut writing, mut next) = (Writing::default(), index * args.keys() / args.founders);
        let snapshot = async || {
            Outcome::Ok(
                self.status().await?.replica.and_then(|it| it.snapshot).map(|it| it.position),
            )
        };
        let mut latest = snapshot().await?;
        while !is_over.load(Relaxed) {
            let start = SystemTime::now();
            self.put((next..next + args.batch).map(|it| it % args.keys()), args.value_bytes)
                .await?;
            let span = start..SystemTime::now();
            (writing.longest, next) = (writing.longest.max(length(&span)), next + args.batch);
            writing.slow.extend((length(&span) > SLOW).then_some(span));
            writing.commands += 1;
            if writing.commands.is_multiple_of(100) {
                writing.snapshots +=
                    u64::from(std::mem::replace(&mut latest, snapshot().await?) != latest);
            }
            sleep(REST).await;
        }
        Ok(writing)
    }
}

fn key(number: usize) -> String {
    format!("{number:08}")
}

pub(crate) async fn run(args: Args, index: usize) -> Outcome {
    let (handle, mut lines) = (Handle::start(&args, index).await?, BufReader::new(stdin()).lines());
    let (is_over, mut writer) = (Arc::new(AtomicBool::new(false)), None);
    while let Some(line) = lines.next_line().await? {
        let mut writing = Writing::default();
        match line.as_str() {
            "ready" => call!(&handle, ready()),
            "load" => {
                let step = LOAD_BYTES / args.value_bytes;
                for first in (0..args.keys()).step_by(step) {
                    handle.put(first..args.keys().min(first + step), args.value_bytes).await?;
                }
            }
            "check" => {
                // Its own command follows all others.
                handle.put(0..1, args.value_bytes).await?;
                handle.is_complete(args.keys()).then_some(()).ok_or("keys are missing")?;
            }
            "write" => {
                // This starts the peak of memory over.
                fs::write("/proc/self/clear_refs", "5")?;
                LONGEST_COPY.store(0, Relaxed);
                writer =
                    Some(tokio::spawn(handle.clone().write(args.clone(), index, is_over.clone())));
            }
            "stop" => {
                is_over.store(true, Relaxed);
                writing = writer.take().ok_or("nobody writes")?.await??;
            }
            other => return Err(format!("unknown cue {other}").into()),
        }
        let report = Report {
            view: handle.status().await?.view.map_or(0, |view| view.id),
            resident_mib: resident_kib()? >> 10,
            peak_mib: peak_resident_kib()? >> 10,
            own_copy: Duration::from_micros(LONGEST_COPY.load(Relaxed)),
            writing,
        };
        println!("{}", serde_json::to_string(&report)?);
    }
    Ok(())
}

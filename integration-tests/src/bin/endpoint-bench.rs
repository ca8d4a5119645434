//! Measures many groups on one endpoint, in three processes, each of which is this program again.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use cpu_time::ProcessTime;
use ordercast::{Endpoint, EndpointConfig, Event, Order, Receiver, Remote, Sender};
use ordercast_integration_tests::resident_kib;
use tokio::{task::spawn_blocking, time::sleep};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
type Member = (Sender<()>, Receiver<()>);

const NAMES: [&str; 3] = ["a", "b", "c"];
const WARM_UP: Duration = Duration::from_secs(1);
const PING: Duration = Duration::from_millis(1);
/// For `backup`: the messages that each member has under way, and the log that it keeps.
const IN_FLIGHT: usize = 100;
const RETAIN_BYTES: u64 = 8 << 20;

#[derive(Parser)]
struct Args {
    case: Case,
    #[arg(long, default_value_t)]
    order: Order,
    /// How many groups are idle or busy
    #[arg(long, default_value_t = 100)]
    groups: usize,
    /// Bytes in each message
    #[arg(long, default_value_t = 100)]
    size: usize,
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// Run as this member
    #[arg(long, hide = true)]
    member: Option<usize>,
    #[arg(long, hide = true)]
    address: Vec<SocketAddr>,
    #[arg(long, hide = true)]
    scratch: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Processor time and memory, with nothing sent
    Idle,
    /// Deliveries a second in all groups together, with every member sending in each
    Busy,
    /// The latency of one group, while a second is saturated and a third has a reader that has stopped
    Beside,
    /// The longest pause of the writers in one durable group, without backups and then with them
    Backup,
}

fn main() -> Outcome {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Some(index) = args.member else { return runtime.block_on(launch(&args)) };
    runtime.block_on(member(&args, index))?;
    // The groups need not leave.
    std::process::exit(0)
}

/// Each member prints a line when it is ready, and another with its result. It waits for a line
/// after each, so that all measure at once, and none ends early.
async fn launch(args: &Args) -> Outcome {
    let scratch = tempfile::tempdir()?;
    let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0")?.local_addr());
    let ports = ports.into_iter().collect::<io::Result<Vec<_>>>()?;
    let mut members = Vec::new();
    for index in 0..NAMES.len() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args().skip(1)).arg(format!("--member={index}"));
        command.args(ports.iter().map(|address| format!("--address={address}")));
        command.arg("--scratch").arg(scratch.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        members.push((child, lines));
    }
    for is_result in [false, true] {
        for (name, (_, lines)) in NAMES.iter().zip(&mut members) {
            let line = lines.next().ok_or("a member ended early")??;
            if is_result {
                println!("{name}: {line}");
            }
        }
        for (child, _) in &mut members {
            child.stdin.as_mut().ok_or("no input")?.write_all(b"\n")?;
        }
        if !is_result && args.case == Case::Backup {
            back_up(&ports, &scratch.path().join("backup"), Duration::from_secs(args.seconds))
                .await?;
        }
    }
    members.iter_mut().try_for_each(|(child, _)| child.wait().map(drop))?;
    Ok(())
}

/// Leaves the members alone for one `span`, and then asks each in turn for backups for another.
async fn back_up(members: &[SocketAddr], file: &Path, span: Duration) -> Outcome {
    sleep(WARM_UP + span).await;
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < span {
        Remote::new(members[count % members.len()].into(), None).backup(file, drop).await?;
        count += 1;
    }
    println!("{count} backups, the last of {} KiB", file.metadata()?.len() >> 10);
    Ok(())
}

/// Keeps [`IN_FLIGHT`] messages under way, and times the gaps between their deliveries.
async fn write(args: &Args, (sender, mut events): Member) -> Outcome<String> {
    let (payload, span) = (vec![b'x'; args.size], Duration::from_secs(args.seconds));
    for _ in 0..IN_FLIGHT {
        sender.send_raw(&payload).await?;
    }
    let mut results = Vec::new();
    for (span, what) in [(WARM_UP, "warming up"), (span, "without backups"), (span, "with them")] {
        let (start, mut last, mut longest, mut count) =
            (Instant::now(), Instant::now(), Duration::ZERO, 0);
        while last - start < span {
            let event = events.recv_raw().await?.ok_or("it has stopped")?;
            if matches!(event, Event::Deliver(delivery) if delivery.own) {
                (longest, last, count) = (longest.max(last.elapsed()), Instant::now(), count + 1);
                sender.send_raw(&payload).await?;
            }
        }
        results.push(format!(
            "{what} {longest:.1?}, at {} writes a second",
            count / span.as_secs().max(1)
        ));
    }
    tokio::spawn(count(events, Arc::default()));
    Ok(format!("the longest pause {}", results[1..].join("; ")))
}

async fn report(line: &str) -> Outcome {
    println!("{line}");
    let cue = spawn_blocking(|| io::stdin().read_line(&mut String::new())).await??;
    if cue == 0 { Err("the benchmark has ended".into()) } else { Ok(()) }
}

async fn member(args: &Args, index: usize) -> Outcome {
    let endpoint = EndpointConfig::new(NAMES[index], args.address[index]).bind().await?;
    let (span, before) = (Duration::from_secs(args.seconds), resident_kib()?);
    let groups = match args.case {
        Case::Idle | Case::Busy => args.groups,
        Case::Beside => 3,
        Case::Backup => 1,
    };
    let mut members = open(args, &endpoint, groups).await?;
    report("ready").await?;
    if args.case == Case::Backup {
        return report(&write(args, members.remove(0)).await?).await;
    }
    let (delivered, payload) = (Arc::new(AtomicU64::new(0)), vec![b'x'; args.size]);
    let (mut unread, mut pings, mut senders) = (Vec::new(), None, Vec::new());
    for (group, (sender, events)) in members.into_iter().enumerate() {
        let role = (args.case == Case::Beside).then_some((group, index));
        match role {
            Some((1, 2)) => unread.push(events),
            Some((2, 1)) => pings = Some((sender.clone(), events)),
            _ => drop(tokio::spawn(count(events, delivered.clone()))),
        }
        if args.case != Case::Idle && role.is_none_or(|(group, _)| group < 2) {
            tokio::spawn(saturate(sender.clone(), payload.clone()));
        }
        senders.push(sender);
    }
    sleep(WARM_UP).await;
    let (start, cpu, first) = (Instant::now(), ProcessTime::now(), delivered.load(Relaxed));
    let latency = match &mut pings {
        Some(member) => ping(member, &payload, span).await?,
        None => (sleep(span).await, String::new()).1,
    };
    let seconds = start.elapsed().as_secs_f64();
    let share = 100.0 * cpu.elapsed().as_secs_f64() / seconds;
    let rate = (delivered.load(Relaxed) - first) as f64 / seconds;
    let each = (resident_kib()? - before) / senders.len() as u64;
    for sender in &senders {
        let view = sender.status().await?.view.map(|view| view.id);
        (view == Some(1)).then_some(()).ok_or("a group was disturbed")?;
    }
    report(&format!(
        "{share:.1}% of a core, {each} KiB a group, {rate:.0} deliveries a second{latency}"
    ))
    .await
}

async fn open(args: &Args, endpoint: &Endpoint, count: usize) -> Outcome<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    for group in 0..count {
        let mut config = endpoint.group(format!("g{group}")).order(args.order).stateless();
        if let Some(scratch) = args.scratch.as_ref().filter(|_| args.case == Case::Backup) {
            let dir = scratch.join(endpoint.name().as_str());
            config = config.order(Order::Consensus).data_dir(dir).retain_bytes(RETAIN_BYTES);
        }
        let config =
            NAMES.iter().zip(&args.address).fold(config, |it, (name, at)| it.peer(name, at));
        members.push(config.start().await?);
    }
    for (sender, _) in &members {
        sender.ready().await?;
    }
    Ok(members)
}

async fn saturate(sender: Sender<()>, payload: Vec<u8>) {
    while sender.send_raw(&payload).await.is_ok() {}
}

async fn count(mut events: Receiver<()>, delivered: Arc<AtomicU64>) {
    while let Ok(Some(event)) = events.recv_raw().await {
        // All tasks share one thread, so this needs no locked instruction.
        let step = u64::from(matches!(event, Event::Deliver(_)));
        delivered.store(delivered.load(Relaxed) + step, Relaxed);
    }
}

/// Times one message at a time, from `send` to its delivery here.
async fn ping((sender, events): &mut Member, payload: &[u8], span: Duration) -> Outcome<String> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < span {
        let sent = Instant::now();
        sender.send_raw(payload).await?;
        while !matches!(events.recv_raw().await?.ok_or("it has stopped")?, Event::Deliver(_)) {}
        times.push(sent.elapsed());
        sleep(PING).await;
    }
    times.sort();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    Ok(format!("; the quiet group's latency is {median:.1?}, and {p99:.1?} at p99"))
}

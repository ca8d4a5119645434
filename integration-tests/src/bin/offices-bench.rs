//! Measures observers and transfers in a consensus group. Each member is this program again.

use std::{
    cell::RefCell,
    error::Error,
    io::{self, BufRead, BufReader, Lines, Write},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use cpu_time::ProcessTime;
use ordercast::{Config, Event, Order, Remote, Sender};
use ordercast_integration_tests::resident_kib;
use rustix::process::{Pid, Signal, kill_process, nice};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, stdin},
    time::{interval, sleep},
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const VOTERS: usize = 3;
/// Less than the silence after which an observer is dropped.
const PHASE: Duration = Duration::from_secs(4);
const TRANSFERS: usize = 30;
const PAYLOAD: [u8; 100] = [b'x'; 100];

#[derive(Parser)]
struct Args {
    case: Case,
    #[arg(long, default_value_t = 20)]
    observers: usize,
    /// Messages that each voter sends in a millisecond. Without it, each sends all that it can
    #[arg(long)]
    pace: Option<usize>,
    /// Give each voter a data directory
    #[arg(long)]
    durable: bool,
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
    /// The voters' rate and memory while all observers run, while half are frozen, and afterwards
    Observers,
    /// The longest pause in delivery, without transfers and then with them
    Transfer,
}

/// What one member has seen since it was last asked.
#[derive(Default, Serialize, Deserialize)]
struct Sample {
    deliveries: u64,
    snapshots: usize,
    longest_pause: Duration,
    cpu: Duration,
    resident_kib: u64,
}

struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    fn sample(&mut self) -> Outcome<Sample> {
        self.child.stdin.as_mut().ok_or("no input")?.write_all(b"\n")?;
        Ok(serde_json::from_str(&self.lines.next().ok_or("a member ended early")??)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn main() -> Outcome {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Some(index) = args.member else { return runtime.block_on(launch(&args)) };
    let outcome = runtime.block_on(member(&args, index));
    runtime.shutdown_background();
    outcome
}

async fn launch(args: &Args) -> Outcome {
    let scratch = tempfile::tempdir()?;
    let ports = [(); VOTERS].map(|()| TcpListener::bind("127.0.0.1:0")?.local_addr());
    let ports = ports.into_iter().collect::<io::Result<Vec<_>>>()?;
    let mut members = Vec::new();
    for index in 0..VOTERS + if args.case == Case::Observers { args.observers } else { 0 } {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args().skip(1)).arg(format!("--member={index}"));
        command.args(ports.iter().map(|address| format!("--address={address}")));
        command.arg("--scratch").arg(scratch.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        members.push(Process { child, lines });
    }
    // A member answers once it is ready, and a voter sends from then on.
    members.iter_mut().rev().try_for_each(|member| member.sample().map(drop))?;
    let (voters, observers) = members.split_at_mut(VOTERS);
    measure("warming up", voters, sleep(PHASE)).await?;
    if args.case == Case::Transfer {
        measure("without transfers", voters, sleep(PHASE)).await?;
        return measure("with transfers", voters, transfer(&ports)).await?;
    }
    let frozen = &mut observers[..args.observers / 2];
    let signal = |frozen: &[Process], signal| {
        frozen.iter().try_for_each(|it| kill_process(Pid::from_child(&it.child), signal))
    };
    measure("all run", voters, sleep(PHASE)).await?;
    frozen.iter_mut().try_for_each(|observer| observer.sample().map(drop))?;
    signal(frozen, Signal::STOP)?;
    measure("half are frozen", voters, sleep(PHASE)).await?;
    signal(frozen, Signal::CONT)?;
    measure("all run again", voters, sleep(PHASE)).await?;
    let samples = frozen.iter_mut().map(Process::sample).collect::<Outcome<Vec<_>>>()?;
    let recovered = samples.iter().filter(|it| it.snapshots > 0).count();
    println!("{recovered} of the {} that were frozen got a snapshot", samples.len());
    Ok(())
}

async fn transfer(voters: &[SocketAddr]) -> Outcome {
    for heir in (1..=TRANSFERS).map(|round| round % VOTERS) {
        Remote::new(voters[0].into(), None).transfer(&format!("m{heir}").parse()?).await?;
        sleep(PHASE / TRANSFERS as u32).await;
    }
    Ok(())
}

async fn measure<T>(
    what: &str,
    voters: &mut [Process],
    work: impl Future<Output = T>,
) -> Outcome<T> {
    voters.iter_mut().try_for_each(|voter| voter.sample().map(drop))?;
    let (start, output) = (Instant::now(), work.await);
    let samples = voters.iter_mut().map(Process::sample).collect::<Outcome<Vec<_>>>()?;
    let seconds = start.elapsed().as_secs_f64();
    println!(
        "{what}: {:.0} deliveries a second; the longest pause {:.1?}; at most {:.0}% of a core and {} MiB",
        samples[0].deliveries as f64 / seconds,
        samples.iter().map(|it| it.longest_pause).max().unwrap_or_default(),
        samples.iter().map(|it| 100.0 * it.cpu.as_secs_f64() / seconds).fold(0.0, f64::max),
        samples.iter().map(|it| it.resident_kib >> 10).max().unwrap_or(0),
    );
    Ok(output)
}

/// A voter fails if any message is lost, repeated or in doubt.
async fn member(args: &Args, index: usize) -> Outcome {
    let (name, is_voter) = (format!("m{index}"), index < VOTERS);
    let config = if is_voter {
        let peers = args.address.iter().enumerate();
        let config = peers.fold(Config::new(&name, args.address[index]), |it, (peer, at)| {
            it.peer(format!("m{peer}"), at)
        });
        args.scratch
            .iter()
            .filter(|_| args.durable)
            .fold(config, |it, dir| it.data_dir(dir.join(&name)))
    } else {
        // Observers would have machines of their own, so here they get what the voters leave.
        nice(19)?;
        Config::new(&name, "127.0.0.1:0").join(args.address[0]).observer(true)
    };
    let (sender, mut events) = config.order(Order::Consensus).stateless().start::<()>().await?;
    let (sample, mut seqs) = (RefCell::new(Sample::default()), [0; VOTERS]);
    let receive = async {
        let mut last = Instant::now();
        while let Some(event) = events.recv_raw().await? {
            let mut sample = sample.borrow_mut();
            match event {
                Event::Deliver(it) if is_voter => {
                    let seq = &mut seqs[usize::from(it.sender.name.as_str().as_bytes()[1] - b'0')];
                    (std::mem::replace(seq, it.seq) + 1 == it.seq)
                        .then_some(())
                        .ok_or("a message is lost")?;
                    sample.deliveries += 1;
                    if events.is_idle() {
                        let pause = std::mem::replace(&mut last, Instant::now()).elapsed();
                        sample.longest_pause = sample.longest_pause.max(pause);
                    }
                }
                Event::Snapshot { .. } => sample.snapshots += 1,
                Event::Unconfirmed(_) => Err("a message is in doubt")?,
                _ => {}
            }
        }
        Ok(())
    };
    let answer = async {
        sender.ready().await?;
        let (mut cues, mut cpu) = (tokio::io::BufReader::new(stdin()).lines(), ProcessTime::now());
        let mut load = is_voter.then(|| send(sender.clone(), args.pace));
        while cues.next_line().await?.is_some() {
            load.take().map(tokio::spawn);
            let cpu = std::mem::replace(&mut cpu, ProcessTime::now()).elapsed();
            println!(
                "{}",
                serde_json::json!(Sample { cpu, resident_kib: resident_kib()?, ..sample.take() })
            );
        }
        Ok(())
    };
    tokio::select! {
        outcome = receive => outcome,
        outcome = answer => outcome,
    }
}

async fn send(sender: Sender<()>, pace: Option<usize>) -> Option<()> {
    let mut ticks = interval(Duration::from_millis(1));
    loop {
        ticks.tick().await;
        for _ in 0..pace.unwrap_or(usize::MAX) {
            sender.send_raw(&PAYLOAD).await.ok()?;
        }
    }
}

//! Measures replicas of a large map, each in a process of its own, which is this program again.

mod freezes;
mod machines;
mod member;
// A link to the example, since a package can hold no path that leaves it.
mod stored;

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Lines, Write},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use ordercast::Order;

use self::member::{Report, SLOW};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// How long the writers run before a join, and after it.
const MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone, Parser)]
struct Args {
    case: Case,
    #[arg(long, default_value = "parts")]
    machine: Kind,
    #[arg(long, default_value_t)]
    order: Order,
    /// Give each member a data directory, which needs --order consensus
    #[arg(long)]
    durable: bool,
    #[arg(long)]
    retain_bytes: Option<u64>,
    #[arg(long, default_value_t = 3, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=3))]
    founders: usize,
    /// The size of all values together
    #[arg(long, default_value_t = 500)]
    megabytes: usize,
    #[arg(long, default_value_t = 1000)]
    value_bytes: usize,
    /// The values in each of a writer's commands, which come a millisecond after each other
    #[arg(long, default_value_t = 1)]
    batch: usize,
    /// Added to the time that the joiner's `restore` takes
    #[arg(long, default_value_t = 0)]
    restore_seconds: u64,
    /// How long the case `routine` writes
    #[arg(long, default_value_t = 40)]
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
    /// A member joins while the founders write. A machine on disk is then killed and restarted
    Join,
    /// The founders write for long enough to take routine snapshots
    Routine,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// A `StateMachine` whose snapshot is a clone
    Whole,
    /// A `Machine` that copies cheaply
    Parts,
    /// The example that keeps its state in `redb`, which needs --durable
    Stored,
}

impl Args {
    fn keys(&self) -> usize {
        self.megabytes * 1_000_000 / self.value_bytes
    }
}

struct Process(Child, Lines<BufReader<ChildStdout>>);

impl Process {
    fn start(index: usize, addresses: &[SocketAddr], scratch: &Path) -> Outcome<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args().skip(1)).arg(format!("--member={index}"));
        command
            .args(addresses.iter().map(|it| format!("--address={it}")))
            .arg("--scratch")
            .arg(scratch);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        Ok(Self(child, lines))
    }

    fn ask(&mut self, cue: &str) -> Outcome<Report> {
        writeln!(self.0.stdin.as_mut().ok_or("no input")?, "{cue}")?;
        Ok(serde_json::from_str(&self.1.next().ok_or("a member ended early")??)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn ask_all(members: &mut [Process], cue: &str) -> Outcome<Vec<Report>> {
    members.iter_mut().map(|member| member.ask(cue)).collect()
}

fn main() -> Outcome {
    let args = Args::parse();
    let Some(index) = args.member else { return launch(&args) };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(tracing_subscriber::filter::LevelFilter::WARN)
        .init();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(member::run(args, index))
}

fn launch(args: &Args) -> Outcome {
    let scratch = tempfile::tempdir()?;
    let listeners = NAMES.map(|_| TcpListener::bind("127.0.0.1:0"));
    let addresses =
        listeners.into_iter().map(|it| it?.local_addr()).collect::<io::Result<Vec<_>>>()?;
    let start = |index| Process::start(index, &addresses, scratch.path());
    let mut founders = (0..args.founders).map(start).collect::<Outcome<Vec<_>>>()?;
    ask_all(&mut founders, "ready")?;
    let loading = Instant::now();
    founders[0].ask("load")?;
    ask_all(&mut founders, "check")?;
    println!("loaded in {:.1?}", loading.elapsed());

    let (frozen, before) = (freezes::watch()?, ask_all(&mut founders, "write")?);
    sleep(MARGIN);
    let (started, mut joiner) = (Instant::now(), None);
    if args.case == Case::Join {
        let process = joiner.insert(start(args.founders)?);
        let Report { peak_mib, resident_mib, .. } = process.ask("ready")?;
        println!(
            "joined in {:.1?}, with a peak of {peak_mib} MiB, and then {resident_mib}",
            started.elapsed()
        );
        process.ask("check")?;
    }
    sleep(if joiner.is_some() { MARGIN } else { Duration::from_secs(args.seconds) });
    let (after, mut frozen) = (ask_all(&mut founders, "stop")?, Vec::from_iter(frozen.try_iter()));
    frozen.sort_by_key(|freeze| freeze.start);
    println!("a core of this machine stood still {} times", frozen.len());
    for ((name, before), after) in NAMES.iter().zip(before).zip(after) {
        let Report { view, peak_mib, own_copy, writing, .. } = after;
        let running = writing.slow.iter().map(|span| freezes::outside(span, &frozen));
        println!(
            "{name}: {} changes of view, {} snapshots, {} commands of which the longest took {:.1?}, \
             or {:.1?} while all cores ran; its own copy took {own_copy:.1?}; {} MiB before, and a peak of {peak_mib}",
            view - before.view,
            writing.snapshots,
            writing.commands,
            writing.longest,
            running.fold(writing.longest.min(SLOW), Duration::max),
            before.resident_mib
        );
    }
    if joiner.is_some() && args.machine == Kind::Stored {
        founders.extend(joiner);
        // The last founder has a full log, and the joiner next to none.
        for index in [args.founders - 1, args.founders] {
            drop(founders.remove(index));
            let started = Instant::now();
            founders.insert(index, start(index)?);
            let peak_mib = founders[index].ask("ready")?.peak_mib;
            println!(
                "{} restarted in {:.1?}, with a peak of {peak_mib} MiB",
                NAMES[index],
                started.elapsed()
            );
            founders[index].ask("check")?;
        }
    }
    Ok(())
}

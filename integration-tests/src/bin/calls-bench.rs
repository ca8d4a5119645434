//! Times the calls of three replicas, each in a process of its own, and prints JSON. They are durable,
//! unless the argument names an order to use in memory.
//!
//! It uses only what version 0.1.0 has, so that `peers/durable.py` can build it against that too.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ordercast::{Config, Order, Replica, StateMachine};
use tokio::task::{JoinSet, spawn_blocking};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const NAMES: [&str; 3] = ["a", "b", "c"];
const DURABLE: &str = "durable";
const SPAN: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each has a name, whether it writes, and the callers at each member. Without any, one follower has one.
const CASES: [(&str, bool, usize); 4] = [
    ("lone_writes", true, 0),
    ("writes", true, 64),
    ("lone_reads", false, 0),
    ("reads", false, 64),
];

struct Tally(usize);

impl StateMachine for Tally {
    type Command = String;
    type Output = ();
    type Snapshot = usize;

    fn apply(&mut self, text: String) {
        self.0 += text.len();
    }

    fn snapshot(&self) -> usize {
        self.0
    }

    fn restore(&mut self, bytes: usize) {
        self.0 = bytes;
    }
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, order, dir, addresses @ ..] = &arguments[..] else {
        return launch(arguments.first().map_or(DURABLE, String::as_str));
    };
    let own = NAMES.iter().position(|it| it == name).ok_or("no such member")?;
    let config = Config::new(name, &addresses[own]);
    let config = NAMES.iter().zip(addresses).fold(config, |it, (name, at)| it.peer(name, at));
    let config = match order.as_str() {
        DURABLE => config.order(Order::Consensus).data_dir(dir),
        order => config.order(order.parse()?).safe(true),
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(member(config))
}

/// Each member prints a line for each case, and waits for a line after it.
fn launch(order: &str) -> Outcome {
    let (scratch, listeners) =
        (tempfile::tempdir()?, NAMES.map(|_| TcpListener::bind("127.0.0.1:0")));
    let addresses = listeners.into_iter().map(|it| Ok(it?.local_addr()?.to_string()));
    let (addresses, mut members) = (addresses.collect::<io::Result<Vec<_>>>()?, Vec::new());
    for name in NAMES {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([name, order]).arg(scratch.path().join(name)).args(&addresses);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        members.push((child, lines));
    }
    let mut rates = serde_json::Map::new();
    for (case, ..) in CASES {
        let mut all = Vec::new();
        for (_, lines) in &mut members {
            all.push(lines.next().ok_or("a member ended early")??.parse::<f64>()?);
        }
        all.retain(|rate| *rate > 0.0);
        rates.insert(case.into(), (all.iter().sum::<f64>() / all.len() as f64).round().into());
        for (child, _) in &mut members {
            child.stdin.as_mut().ok_or("no input")?.write_all(b"\n")?;
        }
    }
    println!("{}", serde_json::Value::Object(rates));
    members.iter_mut().try_for_each(|(child, _)| Ok(child.wait().map(drop)?))
}

async fn member(config: Config) -> Outcome {
    let replica = config.replicate(Tally(0)).await?;
    replica.barrier().await?;
    for (_, writes, callers) in CASES {
        let status = replica.status().await?;
        let last_follower = NAMES
            .iter()
            .rfind(|it| status.leader.as_ref().is_none_or(|leader| leader.as_str() != **it));
        let callers = callers.max(usize::from(last_follower == Some(&status.name.as_str())));
        let start = Instant::now();
        let tasks: JoinSet<_> =
            (0..callers).map(|_| call(replica.clone(), writes, start)).collect();
        let count = tasks.join_all().await.into_iter().sum::<Outcome<u32>>()?;
        println!("{}", f64::from(count) / start.elapsed().as_secs_f64());
        spawn_blocking(|| io::stdin().read_line(&mut String::new())).await??;
    }
    // The group need not be left.
    std::process::exit(0)
}

async fn call(replica: Replica<Tally>, writes: bool, start: Instant) -> Outcome<u32> {
    let (text, mut count) = ("x".repeat(100), 0);
    while start.elapsed() < SPAN {
        match writes {
            true => replica.execute(&text, TIMEOUT).await?,
            false => replica.barrier().await.map(|()| replica.read(|_| ()))?,
        }
        count += 1;
    }
    Ok(count)
}

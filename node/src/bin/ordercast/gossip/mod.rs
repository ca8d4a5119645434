//! `ordercast gossip`: commands in, events out.

mod command;

use std::{net::SocketAddr, time::Duration};

use ordercast::{
    Address, Name, StartError,
    gossip::{Config, DeleteError, Error, Event, Events, Member, Node, Tuning, crdt::GCounter},
};
use serde::Serialize;
use tokio::{sync::mpsc, time::sleep};

use self::command::Command;
use crate::common::{Data, Failure, Line, Lines, MemberFlags, Outcome, Output, Shutdown, TlsFlags};

type Counter = GCounter<Name>;

/// After a signal, the process ends by this time even if nobody reads its output.
const LAST_MOMENT: Duration = Duration::from_millis(4500);
/// A longer key would leave its counter little of the limit on a value's size.
const MAX_KEY_BYTES: usize = 1024;

#[derive(Debug, clap::Args)]
#[command(after_help = "Commands, one a line of standard input:
  add KEY N            add N to the replicated counter KEY
  get KEY              print the counter's value here
  publish TEXT         send TEXT to every member
  members              print the known members

With --tombstone-seconds on every member:
  delete KEY           delete the counter KEY
  expire KEY SECONDS   delete it after SECONDS, or `never`
  write-off            stop keeping tombstones for the members that are absent")]
pub(crate) struct Args {
    #[command(flatten)]
    flags: MemberFlags,
    /// A member to join through. It may start later, and the flag may be repeated
    #[arg(long, value_name = "ADDR")]
    seed: Vec<Address>,
    /// The most bytes to send in a second
    #[arg(long, value_name = "N", default_value_t = Tuning::default().bytes_per_second)]
    bytes_per_second: usize,
    /// For how long a missed message can be repaired
    #[arg(long, value_name = "N", default_value_t = Tuning::default().retention.as_secs())]
    retention_seconds: u64,
    /// Allows `delete` and `expire`. A deletion is remembered for at least this long, and a member
    /// that misses it for longer sets its store aside
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(2..))]
    tombstone_seconds: Option<u64>,
}

impl Args {
    async fn start(&self) -> Outcome<(Node<Counter>, Events<Counter>)> {
        let MemberFlags { name, listen, group, advertise, data_dir, insecure, .. } = &self.flags;
        let mut tuning = Tuning::default();
        tuning.bytes_per_second = self.bytes_per_second;
        tuning.retention = Duration::from_secs(self.retention_seconds);
        tuning.publisher_memory = tuning.publisher_memory.max(tuning.retention.saturating_mul(4));
        tuning.tombstone_time = self.tombstone_seconds.map(Duration::from_secs);
        let mut config = Config::new(name, listen).group(group).insecure(*insecure).tuning(tuning);
        config = self.seed.iter().fold(config, Config::seed);
        config = advertise.iter().fold(config, Config::advertise);
        config = data_dir.iter().fold(config, Config::data_dir);
        config = self
            .flags
            .prepare(&TlsFlags::default())
            .await?
            .0
            .into_iter()
            .fold(config, Config::keys);
        config.start().await.map_err(|error| match error {
            StartError::Settings(_) => Failure::usage(error),
            _ => Failure::failed(error),
        })
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Record<'a> {
    Value {
        key: String,
        value: u128,
    },
    Message {
        from: &'a Name,
        #[serde(flatten)]
        data: Data<'a>,
    },
    Gap {
        from: &'a Name,
        count: u64,
    },
    Members {
        members: Vec<Row>,
    },
    Member(Row),
    Unconfirmed {
        count: u64,
    },
    SetAside {
        keys: usize,
    },
    CannotDelete {
        name: &'a Name,
    },
    TombstonesKept {
        absent: &'a [Name],
    },
    WrittenOff {
        names: Vec<Name>,
    },
    Error {
        message: String,
    },
}

#[derive(Debug, Serialize)]
struct Row {
    name: Name,
    state: String,
}

impl From<&Member> for Row {
    fn from(member: &Member) -> Self {
        Self { name: member.name.clone(), state: member.health.to_string() }
    }
}

impl<'a> Record<'a> {
    fn of(event: &'a Event<SocketAddr>) -> Option<Self> {
        let message = match event {
            Event::Message { from, data } => {
                return Some(Self::Message { from, data: Data::new(data) });
            }
            Event::Gap { from, count } => return Some(Self::Gap { from, count: *count }),
            Event::Member(member) => return Some(Self::Member(member.into())),
            Event::SetAside { keys, .. } => return Some(Self::SetAside { keys: *keys }),
            Event::CannotDelete(name) => return Some(Self::CannotDelete { name }),
            Event::TombstonesKept { absent, .. } => return Some(Self::TombstonesKept { absent }),
            Event::NameClash(address) => {
                format!("duplicate name: the process at {address} has the same --name as this one")
            }
            Event::Replaced(address) => {
                format!("duplicate name: the process at {address} has replaced this one")
            }
            Event::Unsendable(key) => format!("the counter {key:?} has grown too large to repair"),
            _ => return None,
        };
        Some(Self::Error { message })
    }
}

pub(crate) async fn run(args: Args) -> Outcome {
    let mut shutdown = Shutdown::listen()?;
    let (node, events) = tokio::select! {
        started = args.start() => started?,
        () = shutdown.requested() => return Ok(()),
    };
    let (reply, replies) = mpsc::channel(256);
    let input = tokio::spawn(obey_input(node.clone(), reply));
    let print_and_leave = async {
        let mut output = Output::stdout();
        let printed = print(&mut output, events, replies).await;
        let left = node.leave().await;
        if let count @ 1.. = node.stats().unconfirmed {
            output.push(&Record::Unconfirmed { count });
        }
        let flushed = output.flush().await;
        left?;
        printed.and(flushed)
    };
    let leave_on_signal = async {
        shutdown.requested().await;
        input.abort();
        tokio::join!(node.leave(), sleep(LAST_MOMENT)).0?;
        tracing::warn!("leaving with events unprinted, as standard output takes no more");
        Ok(())
    };
    tokio::select! {
        outcome = print_and_leave => outcome,
        outcome = leave_on_signal => outcome,
    }
}

async fn print(
    output: &mut Output,
    mut events: Events<Counter>,
    mut replies: mpsc::Receiver<Record<'static>>,
) -> Outcome {
    let push =
        |output: &mut Output, event| Record::of(&event).iter().for_each(|it| output.push(it));
    loop {
        tokio::select! {
            Some(reply) = replies.recv() => output.push(&reply),
            event = events.recv() => match event? {
                Some(event) => push(output, event),
                None if replies.is_empty() => return Ok(()),
                None => {}
            },
        }
        while let Ok(reply) = replies.try_recv() {
            output.push(&reply);
        }
        while !output.is_full()
            && let Some(event) = events.try_recv()
        {
            push(output, event);
        }
        output.flush().await?;
    }
}

async fn obey_input(node: Node<Counter>, replies: mpsc::Sender<Record<'static>>) {
    let limit = Tuning::default().max_message_bytes;
    let mut lines = Lines::stdin(limit + "publish ".len());
    for number in 1u64.. {
        let outcome = match lines.next().await {
            Ok(Some(Line::Text(line))) => obey(&node, &line).await,
            Ok(Some(Line::TooLong { bytes, .. })) => {
                Err(format!("it has {bytes} bytes, and a message may have {limit}"))
            }
            Ok(None) => break,
            Err(error) => {
                let message = format!("cannot read standard input: {error}");
                let _ = replies.send(Record::Error { message }).await;
                break;
            }
        };
        let refusal = |why| Some(Record::Error { message: format!("line {number}: {why}") });
        if let Some(reply) = outcome.unwrap_or_else(refusal)
            && replies.send(reply).await.is_err()
        {
            break;
        }
    }
}

async fn obey(node: &Node<Counter>, line: &[u8]) -> Result<Option<Record<'static>>, String> {
    let text = |error: Error| match error {
        Error::Deletion(DeleteError::NotOptedIn) => format!("{error}: set --tombstone-seconds"),
        _ => error.to_string(),
    };
    match Command::parse(line)? {
        Command::Blank => Ok(None),
        Command::Add { key, .. } | Command::Delete { key } if key.len() > MAX_KEY_BYTES => {
            Err(format!("a key may have {MAX_KEY_BYTES} bytes, and this one has {}", key.len()))
        }
        Command::Add { key, amount } => {
            let added = node.update(key, |counter, writer| counter.add(writer, amount)).await;
            added.map(|()| None).map_err(|error| error.to_string())
        }
        Command::Get { key } => {
            // What has been printed then survives a crash.
            node.flush().await.map_err(text)?;
            let value = node.read(key, Counter::value).unwrap_or(0);
            Ok(Some(Record::Value { key: key.to_owned(), value }))
        }
        Command::Delete { key } => node.delete(key).await.map(|()| None).map_err(text),
        Command::Expire { key, after } => match node.expire(key, after).await.map_err(text)? {
            true => Ok(None),
            false => Err("there is no such counter here: add to it first".to_owned()),
        },
        Command::WriteOff => Ok(Some(Record::WrittenOff { names: node.write_off_absent() })),
        Command::Publish(data) => node.publish(data).await.map(|()| None).map_err(text),
        Command::Members => {
            Ok(Some(Record::Members { members: node.members().iter().map(Row::from).collect() }))
        }
    }
}

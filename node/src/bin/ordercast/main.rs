//! The `ordercast` command. Each subcommand has a module; `common` holds what they share.

mod appoint;
mod backup;
mod bench;
mod check;
mod common;
mod completions;
mod demo;
mod gossip;
mod init;
mod inspect;
mod keygen;
mod node;
mod recover;
mod remove;
mod restore;
mod retire;
mod sim;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::common::{Log, Outcome, environment};

/// Ordered group messaging: run members, inspect them, and check what they delivered.
#[derive(Debug, Parser)]
#[command(name = "ordercast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// What to log on standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Watch three processes keep one bank account, while one of them is killed
    Demo,
    /// Run a member: send each line of input, and print what the group delivers
    Node(node::Args),
    /// Run a gossiping member: count, publish and watch members, in no order
    Gossip(gossip::Args),
    /// Check the outputs of `node` for repeats, sender order and agreement
    Check(check::Args),
    /// Make a member that was started with --join, and has found no group, found one
    Init(init::Args),
    /// Say what a member holds back, and whom it waits for
    Status(status::Args),
    /// Remove a member that is gone for good
    Remove(remove::Args),
    /// Make a running member give up its vote and stop, so that the group shrinks
    Retire(retire::Args),
    /// Make a voter the leader of its consensus group
    Transfer(appoint::Args),
    /// Give an observer a vote
    Promote(appoint::Args),
    /// Make a voter an observer
    Demote(appoint::Args),
    /// Make a consensus member's data a group of one, when its majority is gone for good
    Recover(recover::Args),
    /// Copy a running durable group's snapshot and log to a file
    Backup(backup::Args),
    /// Fill an empty data directory from a backup, as a new group of one
    Restore(restore::Args),
    /// Say what a backup or a stopped member's data directory holds
    Inspect(inspect::Args),
    /// Run the real layers on a simulated network: a fault campaign, or a named scenario
    Sim(sim::Args),
    /// Measure throughput, latency and memory, or failover, with real processes
    Bench(bench::Args),
    #[command(hide = true)]
    BenchMember(bench::member::Args),
    /// Write a new group key, readable by its owner only
    Keygen(keygen::Args),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
}

impl Command {
    async fn run(self) -> Outcome {
        match self {
            Self::Demo => demo::run().await,
            Self::Node(args) => node::run(args).await,
            Self::Gossip(args) => gossip::run(args).await,
            Self::Check(args) => check::run(&args),
            Self::Init(args) => init::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Remove(args) => remove::run(args).await,
            Self::Retire(args) => retire::run(args).await,
            Self::Transfer(args) => appoint::transfer(args).await,
            Self::Promote(args) => appoint::promote(args).await,
            Self::Demote(args) => appoint::demote(args).await,
            Self::Recover(args) => recover::run(&args),
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => restore::run(&args),
            Self::Inspect(args) => inspect::run(&args),
            Self::Sim(args) => sim::run(&args),
            Self::Bench(args) => bench::run(args).await,
            Self::BenchMember(args) => bench::member::run(args).await,
            Self::Keygen(args) => keygen::run(&args),
            Self::Completions(args) => completions::run(&args, Cli::command()),
        }
    }
}

fn main() -> ExitCode {
    let matches = environment::matches(Cli::command());
    let Cli { command, log } = Cli::from_arg_matches(&matches).unwrap_or_else(|it| it.exit());
    tracing_subscriber::fmt()
        .with_writer(|| Log)
        .with_max_level(log)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    run(command).map_or_else(|failure| failure.report(Log), |()| ExitCode::SUCCESS)
}

fn run(command: Command) -> Outcome {
    // With one thread, a message passes from the socket to the application without a wake-up.
    let mut builder = match &command {
        Command::BenchMember(args) if args.runtime == bench::Runtime::MultiThread => {
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(command.run());
    // A read of standard input cannot be cancelled, so it must not be waited for.
    runtime.shutdown_background();
    outcome
}

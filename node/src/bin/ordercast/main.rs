//! The `ordercast` command. Each subcommand has a module; `common` holds what they share.

mod common;
mod keygen;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::common::{Failure, Outcome};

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
    /// Write a new group key, readable by its owner only
    Keygen(keygen::Args),
}

impl Command {
    async fn run(self) -> Outcome {
        match self {
            Self::Keygen(args) => keygen::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, log } = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(log)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    run(command).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run(command: Command) -> Outcome {
    // With one thread, a message passes from the socket to the application without a wake-up.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run());
    // A read of standard input cannot be cancelled, so it must not be waited for.
    runtime.shutdown_background();
    outcome
}

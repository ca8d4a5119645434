//! `ordercast sim`: the real layers on a simulated network.

mod campaign;
mod gossip;
mod story;

use std::path::{Path, PathBuf};

use ordercast_sim::Trace;

use crate::common::{Failure, Outcome};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    scenario: Option<Scenario>,
    #[command(flatten)]
    campaign: campaign::Args,
}

/// With no scenario, a seeded fault campaign runs.
#[derive(Debug, clap::Subcommand)]
enum Scenario {
    /// An answer overtakes its question on the way to the sequencer
    QuestionAnswer(story::Args),
    /// Two members withdraw from one account at the same moment
    Withdrawals(story::Args),
    #[command(flatten)]
    Gossip(gossip::Scenario),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Order {
    Fifo,
    Causal,
    /// The sequencer on causal delivery
    Sequencer,
    SequencerOnFifo,
    /// The vote on FIFO delivery
    Vote,
    VoteOnCausal,
    Consensus,
}

impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        clap::ValueEnum::to_possible_value(self).map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

#[derive(Debug, clap::Args)]
struct Diagram {
    /// Draw the run as an SVG file
    #[arg(long, value_name = "FILE")]
    diagram: Option<PathBuf>,
}

impl Diagram {
    fn draw(&self, trace: Option<&Trace>, title: &str, lanes: &[impl AsRef<str>]) -> Outcome {
        match (&self.diagram, trace) {
            (Some(path), Some(trace)) => write_svg(path, &trace.to_svg(title, lanes)),
            _ => Ok(()),
        }
    }
}

fn write_svg(path: &Path, svg: &str) -> Outcome {
    let failed = |error| Failure::failed(format_args!("cannot write {}: {error}", path.display()));
    std::fs::write(path, svg).map_err(failed)
}

pub(crate) fn run(Args { scenario, campaign }: &Args) -> Outcome {
    match scenario {
        None => campaign::run(campaign),
        Some(Scenario::QuestionAnswer(args)) => story::run(story::Story::QuestionAnswer, args),
        Some(Scenario::Withdrawals(args)) => story::run(story::Story::Withdrawals, args),
        Some(Scenario::Gossip(scenario)) => scenario.run(),
    }
}

//! One rumor among nodes whose rounds are in step, each contacting one peer a round.

use std::{sync::Arc, time::Duration};

use clap::value_parser;
use ordercast_gossip::{Config, Direction, Gossip, Stop, Strategy, sizing};
use ordercast_protocol::Time;
use ordercast_sim::Sim;

use super::{Chance, plot};
use crate::{
    common::{Outcome, print},
    sim::{Diagram, write_svg},
};

#[derive(Debug, clap::Args)]
pub(in crate::sim) struct Args {
    /// How many nodes
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(2..=100_000))]
    nodes: u32,
    /// How many runs to average
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=100_000))]
    runs: u32,
    #[command(flatten)]
    chance: Chance,
}

#[derive(Debug, clap::Args)]
pub(in crate::sim) struct CoverageArgs {
    #[command(flatten)]
    epidemic: Args,
    #[command(flatten)]
    diagram: Diagram,
}

struct Outbreak {
    sim: Sim<Gossip<u32>>,
    period: Duration,
    informed: u32,
}

impl Outbreak {
    fn start(args: &Args, run: u32, config: &Config) -> Outcome<Self> {
        let mut sim = Sim::new(args.chance.draw(run, args.nodes), args.chance.network());
        let peers = Arc::from_iter(0..args.nodes);
        for at in 0..args.nodes {
            let (name, seed) = (at.to_string().parse()?, args.chance.draw(run, at));
            let mut node =
                Gossip::with_peers(config.clone(), name, at, peers.clone(), seed, Time::ZERO)?;
            if at == 0 {
                node.publish(Time::ZERO, b"news")?;
            }
            sim.add(at, node);
        }
        let mut outbreak = Self { sim, period: config.period, informed: 0 };
        // From here on, each period holds one whole round.
        outbreak.advance(config.period / 2);
        Ok(outbreak)
    }

    fn advance(&mut self, span: Duration) {
        self.sim
            .run_for(span, |_, node, _| self.informed += u32::from(node.poll_event().is_some()));
    }

    fn round(&mut self) {
        self.advance(self.period);
    }
}

fn rumors_only(direction: Direction, stop: Stop, feedback: bool) -> Config {
    let mut config = Config::default();
    (config.direction, config.strategy, config.fanout) = (direction, Strategy::Rumors, 1);
    (config.stop, config.feedback, config.max_transmissions) = (stop, feedback, u32::MAX);
    config
}

impl Args {
    fn describe(&self) -> String {
        let (nodes, runs, loss) = (self.nodes, self.runs, 100.0 * self.chance.loss);
        format!("{nodes} nodes, one contact a round, {loss:.0}% loss, mean of {runs} runs")
    }
}

pub(super) fn coverage(CoverageArgs { epidemic: args, diagram }: &CoverageArgs) -> Outcome {
    use Direction::{Pull, Push, PushPull};
    print(format_args!("Rounds until every node is informed: {}\n", args.describe()))?;
    print("direction    mean  fewest  most  estimate with no loss")?;
    let mut curves = Vec::new();
    for (name, direction) in [("push", Push), ("pull", Pull), ("push-pull", PushPull)] {
        let config = rumors_only(direction, Stop::Counter(u32::MAX), false);
        let runs = (0..args.runs).map(|run| shares_by_round(args, run, &config));
        let curve = plot::Curve { name, runs: runs.collect::<Outcome<_>>()? };
        let (mean, estimate) =
            (curve.mean_rounds(), sizing::rounds_to_reach_all(args.nodes as usize, 1, direction));
        let (fewest, most) = (curve.rounds().min().unwrap_or(0), curve.rounds().max().unwrap_or(0));
        print(format_args!("{name:<11}{mean:>6.1}{fewest:>8}{most:>6}{estimate:>10}"))?;
        curves.push(curve);
    }
    let draw = |path: &_| write_svg(path, &plot::coverage(&args.describe(), &curves));
    diagram.diagram.as_deref().map_or(Ok(()), draw)
}

/// The share of nodes that is informed at the start, and after each round until all are.
fn shares_by_round(args: &Args, run: u32, config: &Config) -> Outcome<Vec<f64>> {
    let mut config = config.clone();
    // At heavy loss the last node takes many rounds, and the rumor must not expire first.
    (config.retention, config.publisher_memory) = (Duration::MAX / 4, Duration::MAX);
    let (mut outbreak, mut shares) = (Outbreak::start(args, run, &config)?, Vec::new());
    loop {
        shares.push(f64::from(outbreak.informed) / f64::from(args.nodes));
        if outbreak.informed == args.nodes {
            return Ok(shares);
        }
        outbreak.round();
    }
}

pub(super) fn rumors(args: &Args) -> Outcome {
    let counter: fn(u32) -> Stop = Stop::Counter;
    let with_feedback = ("feedback, counter", counter, true);
    let header = "rule               k  never reached  messages a node";
    print(format_args!("A pushed rumor, with no repair: {}\n\n{header}", args.describe()))?;
    print_rule(args, Direction::Push, with_feedback)?;
    print_rule(args, Direction::Push, ("blind, coin", Stop::Coin, false))?;
    print(format_args!("\nA pulled rumor\n\n{header}"))?;
    print_rule(args, Direction::Pull, with_feedback)
}

fn print_rule(
    args: &Args,
    direction: Direction,
    (rule, stop, feedback): (&str, fn(u32) -> Stop, bool),
) -> Outcome {
    for k in 1..=5 {
        let (config, mut missed, mut sent) = (rumors_only(direction, stop(k), feedback), 0, 0);
        for run in 0..args.runs {
            let mut outbreak = Outbreak::start(args, run, &config)?;
            while outbreak.sim.layers().any(|(_, node)| node.stats().backlog > 0) {
                outbreak.round();
            }
            missed += u64::from(args.nodes - outbreak.informed);
            sent += outbreak.sim.layers().map(|(_, it)| it.stats().rumors_sent).sum::<u64>();
        }
        let each = |total| total as f64 / f64::from(args.runs) / f64::from(args.nodes);
        print(format_args!("{rule:<18}{k:>2}{:>15.4}{:>17.2}", each(missed), each(sent)))?;
    }
    Ok(())
}

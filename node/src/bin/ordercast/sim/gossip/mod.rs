//! The gossip scenarios of `ordercast sim`.

mod epidemic;
mod partition;
mod plot;

use ordercast_sim::Network;

use crate::common::Outcome;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Scenario {
    /// Gossip: how many rounds push, pull and push-pull take to inform every node
    Coverage(epidemic::CoverageArgs),
    /// Gossip: how many nodes a rumor misses before it dies, and what it costs
    Rumors(epidemic::Args),
    /// Gossip: a cluster is cut in two, counts on both sides, and heals
    Partition(partition::Args),
}

impl Scenario {
    pub(super) fn run(&self) -> Outcome {
        match self {
            Self::Coverage(args) => epidemic::coverage(args),
            Self::Rumors(args) => epidemic::rumors(args),
            Self::Partition(args) => partition::run(args),
        }
    }
}

#[derive(Debug, clap::Args)]
struct Chance {
    /// The share of packets that is lost, from 0 to 0.9
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = parse_loss)]
    loss: f64,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn parse_loss(text: &str) -> Result<f64, &'static str> {
    let loss = text.trim().parse().ok().filter(|loss| (0.0..=0.9).contains(loss));
    loss.ok_or("give a share from 0 to 0.9, such as 0.2 for 20%")
}

impl Chance {
    fn network(&self) -> Network {
        Network::default().loss(self.loss)
    }

    /// Differs for each `run` of this seed, and for each of its `node`s.
    fn draw(&self, run: u32, node: u32) -> u64 {
        self.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (u64::from(run) << 32 | u64::from(node))
    }
}

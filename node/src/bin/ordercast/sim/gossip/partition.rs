//! SWIM and a counter through a partition, with the default settings.

use std::time::Duration;

use clap::value_parser;
use ordercast_crdt::{GCounter, Writer};
use ordercast_gossip::{Config, Gossip};
use ordercast_protocol::Time;
use ordercast_sim::Sim;

use super::Chance;
use crate::common::{Failure, Outcome, print};

const PATIENCE: Duration = Duration::from_secs(600);
const KEY: &str = "visits";

#[derive(Debug, clap::Args)]
pub(in crate::sim) struct Args {
    /// How many nodes
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(2..=1000))]
    nodes: u32,
    #[command(flatten)]
    chance: Chance,
}

struct Story(Sim<Gossip<u32, GCounter<u32>>>);

impl Story {
    fn say(&self, text: &str) -> Outcome {
        print(format_args!("{:>6.1} s  {text}", self.0.now().since(Time::ZERO).as_secs_f64()))
    }

    /// Runs until each node takes as many members to be present, and reads such a count, as
    /// `expected` gives for it. Then says `text`.
    fn until(&mut self, text: &str, expected: impl Fn(u32) -> (u32, u32)) -> Outcome {
        let holds = |(&at, node): (&u32, &Gossip<u32, GCounter<u32>>)| {
            let present = node.members().iter().filter(|it| it.health.is_present()).count();
            let (members, count) = expected(at);
            present == members as usize && node.get(KEY).map_or(0, GCounter::value) == count.into()
        };
        let deadline = self.0.now() + PATIENCE;
        while !self.0.layers().all(holds) {
            if self.0.now() > deadline {
                return Err(Failure::failed(format_args!("not true after {PATIENCE:?}: {text}")));
            }
            self.0.run_for(Duration::from_millis(100), |_, _, _| {});
        }
        self.say(text)
    }
}

pub(super) fn run(&Args { nodes, ref chance }: &Args) -> Outcome {
    let mut story = Story(Sim::new(chance.draw(0, nodes), chance.network()));
    for at in 0..nodes {
        let (name, seed) = (at.to_string().parse()?, chance.draw(0, at));
        let mut node = Gossip::new(Config::default(), name, at, seed, Time::ZERO)?;
        node.set_seeds(vec![0]);
        story.0.add(at, node);
    }
    story.say(&format!("{nodes} nodes start, and each knows one address"))?;
    story.until("every node knows every other", |_| (nodes, 0))?;

    let (few, many) = (nodes.div_ceil(3), nodes - nodes.div_ceil(3));
    story.0.partition(&Vec::from_iter(0..few));
    for at in 0..nodes {
        let add = |counter: &mut GCounter<_>| counter.add(&mut Writer::new(at, 1), 1);
        story.0.with(&at, |node, _| node.update(KEY, add)).transpose()?;
    }
    story.say(&format!("the network splits into {few} and {many}, and each node adds 1"))?;
    let apart = format!("each side takes the other for dead; they read {few} and {many}");
    story.until(&apart, |at| if at < few { (few, few) } else { (many, many) })?;

    story.0.heal();
    story.say("the network heals")?;
    story.until(&format!("all are members again, and all read {nodes}"), |_| (nodes, nodes))
}

//! A simulated cluster that records what each node tells its application.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use ordercast_crdt::{GCounter, Writer};
use ordercast_gossip::{Config, Event, Gossip, Health, Member, State, Stats};
use ordercast_protocol::{Name, Time};
use ordercast_sim::{Network, Sim};

pub(crate) type Counter = GCounter<u32>;

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    change(&mut config);
    config
}

/// A LAN that reorders, and loses this share.
pub(crate) fn lan(loss: f64) -> Network {
    Network::default().delay(Duration::from_micros(200)..=Duration::from_millis(5)).loss(loss)
}

pub(crate) fn name(node: u32) -> Name {
    format!("n{node}").parse().unwrap()
}

/// What one process has been told.
#[derive(Debug, Default, Clone)]
pub(crate) struct Log {
    pub(crate) messages: Vec<Bytes>,
    pub(crate) gaps: u64,
    pub(crate) members: BTreeMap<Name, Member<u32>>,
    pub(crate) suspicions: usize,
    pub(crate) deaths: usize,
    pub(crate) warnings: Vec<Event<u32>>,
    /// Whether its application has stopped reading.
    pub(crate) stalled: bool,
}

impl Log {
    fn read<V: State>(&mut self, node: &mut Gossip<u32, V>) {
        while !self.stalled
            && let Some(event) = node.poll_event()
        {
            match event {
                Event::Message { data, .. } => self.messages.push(data),
                Event::Gap { count, .. } => self.gaps += count,
                Event::Member(member) => {
                    self.suspicions += usize::from(member.health == Health::Suspect);
                    self.deaths += usize::from(member.health == Health::Dead);
                    self.members.insert(member.name.clone(), member);
                }
                warning => self.warnings.push(warning),
            }
        }
    }

    pub(crate) fn sorted_messages(&self) -> Vec<Bytes> {
        let mut messages = self.messages.clone();
        messages.sort_unstable();
        messages
    }
}

pub(crate) struct Cluster<V: State = Counter> {
    pub(crate) sim: Sim<Gossip<u32, V>>,
    pub(crate) logs: Vec<Log>,
    pub(crate) config: Config,
    seed: u64,
    starts: u64,
}

impl<V: State> Cluster<V> {
    pub(crate) fn empty(config: Config, network: Network, seed: u64) -> Self {
        let mut sim: Sim<Gossip<u32, V>> = Sim::new(seed, network);
        let limit = config.packet_bytes;
        sim.filter(move |from, to, packet| {
            assert!(from != to && packet.0.len() <= limit, "seed {seed}: {from} sent {packet:?}");
            true
        });
        Self { sim, logs: Vec::new(), config, seed, starts: 0 }
    }

    /// Nodes that share one list of peers.
    pub(crate) fn fixed(size: u32, config: Config, network: Network, seed: u64) -> Self {
        let (mut cluster, peers) = (Self::empty(config, network, seed), Arc::from_iter(0..size));
        for at in 0..size {
            let (config, seed, peers) = (cluster.config.clone(), cluster.draw(), peers.clone());
            let node = Gossip::with_peers(config, name(at), at, peers, seed, Time::ZERO);
            cluster.add(at, node.unwrap());
        }
        cluster
    }

    /// Nodes that have found each other through node 0.
    pub(crate) fn formed(size: u32, config: Config, network: Network, seed: u64) -> Self {
        let mut cluster = Self::empty(config, network, seed);
        for at in 0..size {
            cluster.start(at, name(at), vec![0]);
            cluster.run(Duration::from_millis(7));
        }
        cluster.until(seconds(60), "the cluster forms", Self::all_see_all_alive);
        cluster
    }

    /// Starts or restarts a process at address `at`.
    pub(crate) fn start(&mut self, at: u32, name: Name, seeds: Vec<u32>) {
        let mut node =
            Gossip::new(self.config.clone(), name, at, self.draw(), self.sim.now()).unwrap();
        node.set_seeds(seeds);
        self.add(at, node);
    }

    fn add(&mut self, at: u32, node: Gossip<u32, V>) {
        self.logs.resize(self.logs.len().max(at as usize + 1), Log::default());
        self.logs[at as usize] = Log::default();
        self.sim.add(at, node);
    }

    /// A number that no other start of this or another cluster gets.
    pub(crate) fn draw(&mut self) -> u64 {
        self.starts += 1;
        self.seed << 32 | self.starts
    }

    pub(crate) fn node(&self, at: u32) -> &Gossip<u32, V> {
        self.sim.get(&at).unwrap()
    }

    pub(crate) fn with<R>(
        &mut self,
        at: u32,
        act: impl FnOnce(&mut Gossip<u32, V>, Time) -> R,
    ) -> R {
        let result = self.sim.with(&at, act).unwrap();
        self.sim.with(&at, |node, _| self.logs[at as usize].read(node));
        result
    }

    pub(crate) fn publish(&mut self, at: u32, data: &[u8]) {
        self.with(at, |node, now| node.publish(now, data)).unwrap();
    }

    pub(crate) fn run(&mut self, span: Duration) {
        self.sim.run_for(span, |&at, node, _| self.logs[at as usize].read(node));
        assert_eq!(self.sim.tally().invalid, None, "seed {}", self.seed);
    }

    /// Runs until `done`, and returns how long that took.
    #[track_caller]
    pub(crate) fn until(
        &mut self,
        limit: Duration,
        what: &str,
        done: impl Fn(&Self) -> bool,
    ) -> Duration {
        let start = self.sim.now();
        while !done(self) {
            assert!(
                self.sim.now().since(start) < limit,
                "seed {}: not in {limit:?}: {what}",
                self.seed
            );
            self.run(Duration::from_millis(100));
        }
        self.sim.now().since(start)
    }

    /// The logs of the running nodes.
    pub(crate) fn running(&self) -> impl Iterator<Item = &Log> {
        self.sim.layers().map(|(&at, _)| &self.logs[at as usize])
    }

    pub(crate) fn all_have(&self, messages: usize) -> bool {
        self.running().all(|log| log.messages.len() == messages)
    }

    /// Whether each running node counts just the other running nodes as present, and as alive.
    pub(crate) fn all_see_all_alive(&self) -> bool {
        let others = self.running().count() - 1;
        self.running().all(|log| {
            let mut present = log.members.values().filter(|it| it.health.is_present());
            present.clone().count() == others
                && present
                    .all(|it| it.health == Health::Alive && self.sim.get(&it.address).is_some())
        })
    }

    pub(crate) fn all_see(&self, node: u32, health: Health) -> bool {
        let (name, others) = (name(node), self.sim.layers().filter(|(at, _)| **at != node));
        others
            .map(|(&at, _)| self.logs[at as usize].members.get(&name))
            .all(|member| member.is_some_and(|it| it.health == health))
    }

    pub(crate) fn total(&self, figure: impl Fn(Stats) -> u64) -> u64 {
        self.sim.layers().map(|(_, node)| figure(node.stats())).sum()
    }
}

impl Cluster {
    pub(crate) fn count(&mut self, at: u32, key: &str, amount: u64) {
        let add = |it: &mut Counter| it.add(&mut Writer::new(at, 1), amount);
        self.with(at, |node, _| node.update(key, add)).unwrap();
    }

    pub(crate) fn all_read(&self, key: &str, total: u128) -> bool {
        self.sim.layers().all(|(_, node)| node.get(key).map_or(0, Counter::value) == total)
    }
}

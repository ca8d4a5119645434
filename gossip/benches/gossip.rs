//! The processor time of whole clusters, with the simulator as their network.

use std::{sync::Arc, time::Duration};

use criterion::{Criterion, Throughput, criterion_main};
use ordercast_crdt::{GCounter, Writer};
use ordercast_gossip::{Config, Gossip};
use ordercast_protocol::Time;
use ordercast_sim::{Network, Sim};

type Cluster = Sim<Gossip<u64, GCounter<u64>>>;

const SECOND: Duration = Duration::from_secs(1);

fn cluster(size: u64, network: Network, swim: bool) -> Cluster {
    let (mut sim, peers) = (Sim::new(1, network), Arc::from_iter(0..size));
    for at in 0..size {
        let (config, name) = (Config::default(), at.to_string().parse().unwrap());
        let node = match swim {
            true => Gossip::new(config, name, at, at, Time::ZERO),
            false => Gossip::with_peers(config, name, at, peers.clone(), at, Time::ZERO),
        };
        sim.add(at, node.unwrap());
        sim.with(&at, |node, _| node.set_seeds(vec![0]));
    }
    run(&mut sim, 10 * SECOND);
    sim
}

/// Returns the number of events.
fn run(sim: &mut Cluster, span: Duration) -> u64 {
    let mut events = 0;
    sim.run_for(span, |_, node, _| {
        events += std::iter::from_fn(|| node.poll_event()).count() as u64;
    });
    events
}

fn deliveries(c: &mut Criterion) {
    const MESSAGES: u64 = 100;
    let lossy = Network::default().delay(Duration::ZERO..=SECOND / 50).loss(0.1);
    for (name, network) in [("in order", Network::default()), ("lossy and reordered", lossy)] {
        let mut group = c.benchmark_group(format!("deliver 100 B/{name}"));
        for size in [3, 16, 64] {
            let mut sim = cluster(size, network.clone(), false);
            group.throughput(Throughput::Elements(MESSAGES * size));
            group.bench_function(size.to_string(), |b| {
                b.iter(|| {
                    for message in 0..MESSAGES {
                        sim.with(&(message % size), |it, now| it.publish(now, &[0; 100]).unwrap());
                    }
                    let mut delivered = 0;
                    while delivered < MESSAGES * size {
                        delivered += run(&mut sim, SECOND);
                    }
                });
            });
        }
    }
}

fn membership(c: &mut Criterion) {
    let mut group = c.benchmark_group("an idle second with SWIM");
    for size in [3, 16, 64] {
        let mut sim = cluster(size, Network::default(), true);
        group.throughput(Throughput::Elements(size));
        group.bench_function(size.to_string(), |b| b.iter(|| run(&mut sim, SECOND)));
    }
}

fn repair(c: &mut Criterion) {
    for keys in [1000, 100_000] {
        let (mut sim, mut writer) = (cluster(2, Network::default(), false), Writer::new(0, 1));
        let mut value = GCounter::new();
        let mut raise = |sim: &mut Cluster, nodes: u64, keys: u64| {
            value.add(&mut writer, 1).unwrap();
            for (at, key) in (0..nodes).flat_map(|at| (0..keys).map(move |key| (at, key))) {
                sim.with(&at, |node, _| node.restore(&key.to_string(), value.clone()));
            }
            run(sim, SECOND);
            assert_eq!(sim.get(&1).unwrap().get("9"), Some(&value));
        };
        raise(&mut sim, 2, keys);
        c.bench_function(&format!("repair 10 keys/{keys}"), |b| b.iter(|| raise(&mut sim, 1, 10)));
    }
}

fn benches() {
    let mut c = Criterion::default().configure_from_args();
    deliveries(&mut c);
    membership(&mut c);
    repair(&mut c);
}

criterion_main!(benches);

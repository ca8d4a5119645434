//! Budgets, and packets that no correct peer sends.

use std::time::Duration;

use ordercast_gossip::{Config, Gossip, Health, Packet, Stop, Strategy, WIRE_VERSION};
use ordercast_protocol::{Protocol, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cluster::{Cluster, Counter, config, lan, name, seconds};

#[test]
fn under_overload_the_budget_holds_the_publisher_waits_and_failures_are_still_found() {
    const BUDGET: u64 = 20_000;
    for strategy in [Strategy::Rumors, Strategy::AntiEntropy, Strategy::Both] {
        let config = config(|it| {
            (it.strategy, it.bytes_per_second, it.backlog_bytes) =
                (strategy, BUDGET as usize, 30_000);
        });
        let mut cluster: Cluster = Cluster::formed(8, config, lan(0.0), 1);
        cluster.sim.crash(&7);
        let mut busiest = 0;
        for _ in 0..12 {
            for at in 0..7 {
                let taken =
                    |_: &u32| cluster.with(at, |it, now| it.publish(now, &[0; 500])).is_ok();
                assert!((0..1000).take_while(taken).count() < 100, "{strategy:?} takes too much");
            }
            let before = cluster.node(0).stats().bytes_sent;
            cluster.run(seconds(1));
            busiest = busiest.max(cluster.node(0).stats().bytes_sent - before);
        }
        // A second may also hold one burst, of a round's budget and a packet.
        assert!((BUDGET * 9 / 10..=BUDGET * 6 / 5 + 1200).contains(&busiest), "{busiest}");
        assert!(cluster.all_see(7, Health::Dead), "{strategy:?}");
        assert!(cluster.running().all(|log| log.suspicions == 1), "{strategy:?} delays probes");
    }
}

#[test]
fn a_rumor_that_gets_no_feedback_stops_at_the_transmission_limit() {
    let mut cluster: Cluster = Cluster::fixed(4, Config::default(), lan(1.0), 1);
    cluster.publish(0, b"unheard");
    cluster.run(seconds(10));
    assert_eq!(cluster.total(|it| it.rumors_sent), u64::from(Config::default().max_transmissions));
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    type Change = fn(&mut Config);
    let broken: [(Change, &str); 7] = [
        (|it| it.fanout = 0, "fanout"),
        (|it| it.stop = Stop::Coin(0), "stop"),
        (|it| it.period = Duration::ZERO, "period"),
        (|it| it.packet_overhead = usize::MAX, "packet_overhead"),
        (|it| it.bytes_per_second = 0, "bytes_per_second"),
        (|it| it.retention = Duration::MAX, "publisher_memory"),
        (|it| it.suspicion_periods = 0, "suspicion_periods"),
    ];
    for (change, setting) in broken {
        let error = Gossip::<u32>::new(config(change), name(0), 0, 0, Time::ZERO).unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[test]
fn the_smallest_packet_carries_everything_with_the_longest_names() {
    let mut cluster: Cluster = Cluster::empty(config(|it| it.packet_bytes = 400), lan(0.3), 1);
    for at in 0..20 {
        cluster.start(at, format!("{at:064}").parse().unwrap(), vec![0]);
        cluster.with(at, |node, _| node.set_metadata(&[0; 128])).unwrap();
        (0..40).for_each(|size| cluster.publish(at, &vec![0; size * 10]));
    }
    cluster.until(seconds(120), "all converge", |it| it.all_have(800) && it.all_see_all_alive());
    assert_eq!(cluster.total(|it| it.shed), 0);
}

/// Real packets of every kind.
fn captured() -> Vec<Vec<u8>> {
    let (sender, packets) = std::sync::mpsc::channel();
    let mut cluster: Cluster = Cluster::formed(4, Config::default(), lan(0.4), 1);
    cluster.sim.filter(move |_, _, packet| sender.send(packet.0.to_vec()).is_ok());
    for key in 0..60 {
        cluster.publish(key % 4, &vec![1; key as usize * 50]);
        cluster.count(key % 4, &key.to_string(), 1);
    }
    cluster.sim.crash(&3);
    cluster.run(seconds(20));
    packets.try_iter().collect()
}

#[test]
fn damaged_packets_never_panic_and_refused_ones_change_nothing() {
    let (packets, mut rng) = (captured(), ChaCha8Rng::seed_from_u64(1));
    let mut node =
        Gossip::<u32, Counter>::new(Config::default(), name(0), 0, 1, Time::ZERO).unwrap();
    let (mut now, mut refused) = (Time::ZERO, 0);
    for _ in 0..50_000 {
        let mut bytes = packets[rng.random_range(0..packets.len())].clone();
        let index = rng.random_range(0..bytes.len().min(80));
        match rng.random_range(0..3) {
            0 => bytes.truncate(index),
            1 => bytes[index] = rng.random(),
            _ => drop(bytes.splice(index..=index, [0xff; 9].into_iter().chain([1]))),
        }
        let before = node.stats();
        if node.handle_message(now, 1, Packet(bytes.into())).is_err() {
            assert_eq!((node.stats(), node.poll_event()), (before, None));
            refused += 1;
        }
        now = now + Duration::from_millis(10);
        node.handle_timeout(now);
        while node.poll_event().is_some() || node.poll_transmit(now).is_some() {}
    }
    assert!((5000..45_000).contains(&refused), "{refused} were refused");
}

#[test]
fn a_packet_survives_json_and_another_wire_version_is_refused_by_name() {
    let mut node =
        Gossip::<u32, Counter>::new(Config::default(), name(9), 9, 1, Time::ZERO).unwrap();
    let mut bytes = captured().swap_remove(0);
    let json = serde_json::to_string(&Packet(bytes.clone().into())).unwrap();
    node.handle_message(Time::ZERO, 1, serde_json::from_str(&json).unwrap()).unwrap();
    bytes[0] = WIRE_VERSION + 1;
    let error = node.handle_message(Time::ZERO, 1, Packet(bytes.into())).unwrap_err();
    assert!(error.to_string().contains("wire version"), "{error}");
}

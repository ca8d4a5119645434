//! Published messages are delivered once, repaired, or reported as a gap.

use std::time::Duration;

use bytes::Bytes;
use ordercast_gossip::{Direction, Refused, Stop, Strategy};
use ordercast_sim::Network;

use crate::cluster::{Cluster, config, lan, name, seconds};

#[test]
fn every_direction_works_with_every_strategy() {
    for direction in [Direction::Push, Direction::Pull, Direction::PushPull] {
        for strategy in [Strategy::Rumors, Strategy::AntiEntropy, Strategy::Both] {
            let config = config(|it| {
                (it.direction, it.strategy, it.stop) = (direction, strategy, Stop::Counter(12));
            });
            let mut cluster: Cluster = Cluster::formed(16, config, lan(0.1).duplication(0.1), 1);
            for at in 0..16 {
                cluster.publish(at, b"the same text is still another message");
                cluster.count(at, "total", 2);
            }
            let what = format!("{direction:?} with {strategy:?} converges");
            cluster.until(seconds(60), &what, |it| it.all_have(16) && it.all_read("total", 32));
            cluster.run(seconds(5));
            assert!(cluster.all_have(16), "{what}, and repeats nothing");
            assert_eq!(cluster.total(|it| it.rumors_sent) > 0, strategy != Strategy::AntiEntropy);
            assert!(strategy != Strategy::Rumors || cluster.total(|it| it.repairs_sent) == 0);
        }
    }
}

#[test]
fn anti_entropy_reaches_the_nodes_that_a_dead_rumor_missed() {
    let outcome = |strategy, seed, span| {
        let config = config(|it| {
            (it.direction, it.strategy, it.fanout) = (Direction::Push, strategy, 1);
            (it.stop, it.feedback) = (Stop::Counter(1), false);
        });
        let mut cluster: Cluster = Cluster::fixed(4, config, Network::default(), seed);
        cluster.publish(0, b"news");
        cluster.run(span);
        let informed = cluster.running().filter(|log| !log.messages.is_empty()).count();
        (informed, cluster.total(|it| it.backlog as u64))
    };
    // The rumor has gone there and back before the first exchange of digests.
    let died = |&seed: &u64| outcome(Strategy::Both, seed, Duration::from_millis(900)) == (2, 0);
    let seed = (0..100).find(died).unwrap();
    assert_eq!(outcome(Strategy::Rumors, seed, seconds(30)), (2, 0));
    assert_eq!(outcome(Strategy::Both, seed, seconds(30)), (4, 0));
}

#[test]
fn nothing_crosses_a_partition_and_what_all_have_discarded_is_a_gap() {
    let mut cluster: Cluster =
        Cluster::formed(4, config(|it| it.retention = seconds(30)), lan(0.0), 1);
    cluster.sim.partition(&[0, 1]);
    (0..3).for_each(|_| cluster.publish(0, b"expires"));
    cluster.run(seconds(60));
    cluster.publish(0, b"survives");
    cluster.run(seconds(5));
    assert!(cluster.logs[2..].iter().all(|log| log.messages.is_empty() && log.gaps == 0));

    cluster.sim.heal();
    cluster.run(seconds(20));
    for log in &cluster.logs[2..] {
        assert_eq!((&log.messages[..], log.gaps), (&[Bytes::from("survives")][..], 3));
    }
    assert!(cluster.logs[..2].iter().all(|log| log.messages.len() == 4 && log.gaps == 0));
}

#[test]
fn without_repair_a_hole_becomes_a_gap() {
    let config = config(|it| (it.strategy, it.retention) = (Strategy::Rumors, seconds(5)));
    let mut cluster: Cluster = Cluster::fixed(2, config, lan(0.0), 1);
    cluster.sim.partition(&[0]);
    cluster.publish(0, b"lost");
    cluster.run(seconds(10));
    cluster.sim.heal();
    cluster.publish(0, b"arrives");
    cluster.until(seconds(12), "the gap is reported", |it| it.logs[1].gaps == 1);
    assert_eq!(cluster.logs[1].messages, ["arrives"]);
}

/// Publishes numbered messages as fast as node 0 takes them, and returns how often it refused.
fn flood(cluster: &mut Cluster, count: u32) -> usize {
    let mut refusals = 0;
    for number in 0..count {
        while let Err(refused) = cluster.with(0, |it, now| it.publish(now, &number.to_be_bytes())) {
            assert_eq!(refused, Refused::Full);
            refusals += 1;
            assert!(refusals < 10_000, "the publisher is stuck");
            cluster.run(Duration::from_millis(100));
        }
    }
    refusals
}

fn numbered(count: u32) -> Vec<Bytes> {
    (0..count).map(|number| Bytes::copy_from_slice(&number.to_be_bytes())).collect()
}

#[test]
fn batches_of_tiny_messages_all_decode() {
    for count in [255, 256, 65_536] {
        let config = config(|it| (it.backlog, it.packet_bytes) = (1 << 17, 65_507));
        let mut cluster: Cluster = Cluster::fixed(2, config, lan(0.0), 1);
        assert_eq!(flood(&mut cluster, count), 0);
        cluster.until(seconds(60), "all arrive", |it| it.all_have(count as usize));
        assert_eq!(cluster.logs[1].sorted_messages(), numbered(count));
    }
}

#[test]
fn after_a_burst_ten_times_every_buffer_rumors_stop_and_nothing_repeats() {
    let config = config(|it| {
        (it.backlog, it.max_message_bytes, it.retention_bytes) = (200, 100, 200 * 280);
    });
    let mut cluster: Cluster = Cluster::formed(8, config, lan(0.1).duplication(0.3), 1);
    assert!(flood(&mut cluster, 2000) > 0, "overload pushes back on the publisher");
    cluster.run(seconds(30));
    let rumors = cluster.total(|it| it.rumors_sent);
    cluster.run(seconds(30));
    assert_eq!(cluster.total(|it| it.rumors_sent), rumors);
    for log in cluster.running() {
        assert!(log.sorted_messages().is_sorted_by(|a, b| a < b), "a message came twice");
        assert_eq!(log.messages.len() as u64 + log.gaps, 2000);
    }
    assert!(cluster.sim.layers().all(|(_, node)| node.stats().retained_bytes <= 200 * 280));
}

#[test]
fn an_application_that_stops_reading_catches_up_later() {
    let mut cluster: Cluster = Cluster::formed(3, config(|it| it.backlog = 50), lan(0.0), 1);
    cluster.logs[2].stalled = true;
    flood(&mut cluster, 500);
    cluster.run(seconds(10));
    assert_eq!(cluster.logs[1].messages.len(), 500);
    assert_eq!(cluster.with(2, |node, now| node.publish(now, b"x")), Err(Refused::Full));
    cluster.logs[2].stalled = false;
    cluster.until(seconds(30), "it catches up", |it| it.all_have(500));
    assert_eq!(cluster.logs[2].sorted_messages(), numbered(500));
}

#[test]
fn a_node_that_is_alone_is_never_blocked_and_a_joiner_gets_its_messages() {
    let mut cluster: Cluster = Cluster::formed(1, config(|it| it.backlog = 50), lan(0.0), 1);
    assert_eq!(flood(&mut cluster, 500), 0);
    cluster.start(1, name(1), vec![0]);
    cluster.until(seconds(30), "the joiner has all", |it| it.all_have(500));
}

#[test]
fn silent_publishers_are_forgotten_without_repeats_or_false_gaps() {
    let config = config(|it| (it.retention, it.publisher_memory) = (seconds(5), seconds(40)));
    let mut cluster: Cluster = Cluster::formed(4, config, lan(0.1), 1);
    for (published, silence) in (1..).zip([10, 19, 21, 39, 41, 90]) {
        cluster.publish(0, b"again");
        cluster.run(seconds(silence));
        assert!(cluster.all_have(published) && cluster.running().all(|log| log.gaps == 0));
    }
    assert_eq!(cluster.total(|it| (it.publishers + it.retained_bytes) as u64), 0);
}

#[test]
fn a_message_at_the_limit_crosses_a_lossy_network_and_a_larger_one_is_refused() {
    let mut cluster: Cluster = Cluster::formed(4, config(|_| {}), lan(0.2), 1);
    let (limit, size) = (1 << 20, (1 << 20) + 1);
    let data = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
    let refused = cluster.with(0, |node, now| node.publish(now, &data));
    assert_eq!(refused, Err(Refused::TooLarge { size, limit }));
    cluster.publish(0, &data[..limit]);
    cluster.until(seconds(40), "it arrives", |it| it.all_have(1));
    assert!(cluster.running().all(|log| log.messages[0] == data[..limit] && log.deaths == 0));
}

#[test]
fn what_a_node_publishes_while_cut_off_is_unconfirmed_until_a_peer_has_it() {
    use ordercast_gossip::Strategy::{AntiEntropy, Both};
    // After a second its peers still seem alive, and after a minute it knows that it is alone.
    for (strategy, alone_for) in [(Both, 1), (Both, 60), (AntiEntropy, 1)] {
        let config = config(|it| it.strategy = strategy);
        let mut cluster: Cluster = Cluster::formed(3, config, lan(0.0), 1);
        cluster.publish(0, b"before");
        cluster.until(seconds(20), "confirmed", |it| it.node(0).stats().unconfirmed == 0);
        cluster.sim.partition(&[0]);
        cluster.run(seconds(alone_for));
        (0..100).for_each(|_| cluster.publish(0, b"cut off"));
        cluster.run(seconds(30));
        assert_eq!(cluster.node(0).stats().unconfirmed, 100);
        cluster.sim.heal();
        cluster.until(seconds(60), "confirmed", |it| it.node(0).stats().unconfirmed == 0);
        assert!(cluster.logs[1..].iter().any(|log| log.messages.len() == 101));
    }
}

//! Large messages, large snapshots, slow members, and the limits that they meet.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use ordercast_protocol::{Broadcast, Event, SendError};
use ordercast_sim::Network;
use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, MS, SECOND, name, numbered};

fn small() -> Config {
    Config::default().retain_bytes(20_000).buffer(50, 5_000).unwrap()
}

/// Tracks the size of the largest packet from now on.
fn largest_packet(cluster: &mut Cluster) -> Rc<Cell<usize>> {
    let largest = Rc::new(Cell::new(0));
    let seen = largest.clone();
    cluster.sim.filter(move |_, _, message| {
        seen.set(seen.get().max(postcard::to_allocvec(message).unwrap().len()));
        true
    });
    largest
}

#[test]
fn the_majority_goes_on_without_a_silent_member() {
    let mut cluster = Cluster::in_memory("abc", small());
    cluster.isolate("c");
    cluster.send_numbers('b', 0..3_000);
    cluster.agree("ab", 3_000);
    cluster.sim.heal();
    assert_eq!(cluster.agree("abc", 3_000), numbered(0..3_000));
    assert!(cluster.node('c').skipped());
}

#[test]
fn the_others_go_on_in_bounded_memory_when_one_application_stops_reading() {
    for (stopped, others) in [('c', "ab"), ('a', "bc")] {
        let mut cluster = Cluster::in_memory("abc", small());
        cluster.with(stopped, |node, _| node.appetite = 0);
        cluster.send_numbers('b', 0..5_000);
        cluster.agree(others, 5_000);
        let held = cluster.node(stopped).layer.status().held_back;
        assert!((1..400).contains(&held), "it holds {held} messages");
        cluster.with(stopped, |node, _| node.appetite = usize::MAX);
        assert_eq!(cluster.agree("abc", 5_000), numbered(0..5_000));
    }
}

#[test]
fn a_slow_member_that_gains_ground_skips_nothing_unless_patience_is_zero() {
    for (patience, skips) in [(250 * MS, false), (std::time::Duration::ZERO, true)] {
        let mut cluster = Cluster::in_memory("abc", small().patience(patience));
        let mut sent = 0;
        while sent < 3_000 {
            let message = numbered(sent..sent + 1).remove(0);
            if cluster.with('a', |node, _| node.layer.broadcast(message)).is_ok() {
                sent += 1;
            } else {
                cluster.with('c', |node, _| node.appetite = node.state.len() + 5);
                cluster.run(MS);
            }
        }
        cluster.with('c', |node, _| node.appetite = usize::MAX);
        assert_eq!(cluster.agree("abc", 3_000), numbered(0..3_000));
        assert_eq!(cluster.node('c').skipped(), skips);
    }
}

#[test]
fn a_member_that_misses_the_start_of_a_burst_skips_nothing() {
    let mut cluster = Cluster::in_memory("abc", small());
    cluster.run(5 * SECOND);
    cluster.sim.pause(&name('c'));
    let mut sent = 0;
    for _ in 0..400 {
        sent +=
            cluster.with('a', |node, _| node.layer.broadcast(vec![7; 2_000].into()).iter().count());
        cluster.run(MS);
    }
    cluster.sim.resume(&name('c'));
    cluster.agree("abc", sent);
    assert!(sent > 10 && !cluster.node('c').skipped());
}

#[test]
fn own_messages_within_a_snapshot_come_back_as_unconfirmed() {
    let mut cluster = Cluster::in_memory("abc", small());
    cluster.cut('a', 'c');
    cluster.send('c', "mine");
    cluster.send_numbers('b', 0..1_000);
    cluster.agree("ab", 1_001);
    cluster.sim.heal();
    assert_eq!(cluster.agree("abc", 1_001).iter().filter(|m| *m == "mine").count(), 1);
    assert!(cluster.node('c').events.contains(&Event::Unconfirmed("mine".into())));
}

#[test]
fn a_message_as_large_as_the_limit_travels_in_small_packets() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    let largest = largest_packet(&mut cluster);
    let message: Bytes = (0..16 << 20).map(|at| (at % 251) as u8).collect();
    let over = Bytes::from([&message[..], b"!"].concat());
    let refusal = cluster.with('b', |node, _| node.layer.broadcast(over));
    assert!(matches!(refusal, Err(SendError::TooLarge { limit: 16_777_216, .. })));
    cluster.send('b', message.clone());
    assert_eq!(
        cluster.with('b', |node, _| node.layer.broadcast("x".into())),
        Err(SendError::Full("x".into()))
    );
    cluster.send('c', "small");
    assert!(cluster.agree("abc", 2) == ["small".into(), message]);
    assert!(largest.get() < 200 << 10 && cluster.leaders() == "a");
}

#[test]
fn a_large_snapshot_crosses_a_lossy_link_while_traffic_goes_on() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.send('a', vec![7; 12 << 20]);
    cluster.agree("abc", 1);
    let largest = largest_packet(&mut cluster);
    cluster.sim.set_network(Network::default().delay(5 * MS..=5 * MS).loss(0.02));
    cluster.start('d');
    let mut sent = 0;
    while cluster.node('d').view().is_none() {
        cluster.send_numbers('a', sent..sent + 1);
        sent += 1;
        cluster.run(10 * MS);
        assert!(cluster.node('a').state.len() + 25 > sent && sent < 1_000, "traffic has stopped");
    }
    assert!(sent > 10 && cluster.node('d').skipped() && largest.get() < 200 << 10);
    cluster.agree("abcd", sent + 1);
}

#[test]
fn a_follower_catches_up_from_the_leaders_disk() {
    let mut cluster = Cluster::on_disk("abc", Config::default().cache_bytes(1_000));
    let c = cluster.kill('c');
    cluster.send_numbers('b', 0..5_000);
    cluster.agree("ab", 5_000);
    cluster.boot(c.me, c.storage);
    assert_eq!(cluster.agree("abc", 5_000), numbered(0..5_000));
    assert!(!cluster.node('c').skipped());
}

#[test]
fn a_durable_voter_that_is_behind_gains_on_a_saturated_group() {
    let config = Config::default().buffer(1_000, 5_000).unwrap().piece_bytes(1_000).unwrap();
    let mut cluster = Cluster::on_disk("abc", config.cache_bytes(1_000));
    cluster.sim.set_network(Network::default().delay(5 * MS..=5 * MS));
    let c = cluster.kill('c');
    let saturate = |cluster: &mut Cluster, span: u32| {
        for _ in 0..span {
            for member in "ab".chars() {
                let message = Bytes::from(vec![7; 900]);
                cluster
                    .with(member, |node, _| while node.layer.broadcast(message.clone()).is_ok() {});
            }
            cluster.run(MS);
        }
    };
    saturate(&mut cluster, 2_000);
    let missed = cluster.node('a').state.len();
    cluster.boot(c.me, c.storage);
    saturate(&mut cluster, 4_000);
    let [a, c] = ['a', 'c'].map(|member| cluster.node(member).state.len());
    assert!(missed > 1_000 && a > missed * 5 / 2, "the group sent {missed}, and then {a}");
    assert!(a - c < 50, "c has {c} of {a}");
}

#[test]
fn batches_of_tiny_messages_travel_in_few_packets() {
    for count in [255, 256, 65_536] {
        let mut cluster =
            Cluster::in_memory("abc", Config::default().buffer(count, 1 << 20).unwrap());
        let messages: Vec<Bytes> = (0..count).map(|n| vec![n as u8; n % 2].into()).collect();
        let before = cluster.sim.tally().sent;
        cluster.with('b', |node, _| {
            messages.iter().for_each(|m| node.layer.broadcast(m.clone()).unwrap())
        });
        cluster.until(|cluster| cluster.node('c').state.len() == count);
        assert!(cluster.sim.tally().sent - before < 40);
        assert!(cluster.agree("abc", count) == messages);
    }
}

#[test]
fn an_idle_group_sends_only_heartbeats_and_writes_nothing() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    cluster.send('b', "x");
    cluster.agree("abc", 1);
    "abc".chars().for_each(|member| cluster.with(member, |node, _| node.disk_stalled = true));
    let before = cluster.sim.tally().sent;
    cluster.run(10 * SECOND);
    assert_eq!(cluster.sim.tally().sent - before, 100 * 2 * 2);
    assert!(cluster.sim.get(&name('a')).unwrap().unserved.is_empty());
}

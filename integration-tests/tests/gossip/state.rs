//! Replicated state converges, at a cost that follows the difference.

use std::{convert::Infallible, time::Duration};

use ordercast_crdt::{HybridTime, LwwRegister, Removable, Writer};
use ordercast_gossip::{Config, Direction, Event, Gossip, State, Strategy};
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, config, lan, name, seconds};

/// A state that is not from the CRDT crate.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Highest(u32);

impl State for Highest {
    fn join(&mut self, other: &Self) -> bool {
        let raised = other.0 > self.0;
        self.0 = self.0.max(other.0);
        raised
    }
}

fn fill(cluster: &mut Cluster<Highest>, at: u32, keys: u32) {
    let restore = |node: &mut Gossip<_, _>, key: u32| node.restore(&key.to_string(), Highest(1));
    cluster.with(at, |node, _| (0..keys).for_each(|key| restore(node, key)));
}

fn bytes_sent_in(cluster: &mut Cluster<Highest>, span: Duration) -> u64 {
    let before = cluster.total(|it| it.bytes_sent);
    cluster.run(span);
    cluster.total(|it| it.bytes_sent) - before
}

#[test]
fn ten_thousand_nodes_converge_at_twenty_percent_loss() {
    let mut cluster: Cluster = Cluster::fixed(10_000, Config::default(), lan(0.2), 1);
    for at in [0, 5000, 9999] {
        cluster.publish(at, b"news");
        cluster.count(at, "total", 2);
    }
    let took = cluster.until(seconds(20), "all", |it| it.all_have(3) && it.all_read("total", 6));
    println!("10,000 nodes converged in {took:?}");
}

#[test]
fn a_million_keys_that_differ_in_ten_reconcile_in_under_50_kb_and_idle_cheaply() {
    let mut cluster = Cluster::fixed(2, Config::default(), lan(0.0), 1);
    let differing = || (0..10).map(|index| (index % 2, (index * 99_991).to_string()));
    (0..2).for_each(|at| fill(&mut cluster, at, 1_000_000));
    for (at, key) in differing() {
        cluster.with(at, |node, _| node.restore(&key, Highest(2)));
    }
    let repair = bytes_sent_in(&mut cluster, Duration::from_millis(1900));
    for (at, key) in differing() {
        assert_eq!(cluster.node(1 - at).get(&key), Some(&Highest(2)));
    }
    assert!(repair < 50_000, "{repair} bytes");

    let mut small = Cluster::fixed(2, Config::default(), lan(0.0), 1);
    (0..2).for_each(|at| fill(&mut small, at, 10));
    small.run(Duration::from_millis(1900));
    let [large, small] = [cluster, small].map(|mut it| bytes_sent_in(&mut it, seconds(100)) / 200);
    println!("repair: {repair} bytes; idle: {large} B/s with 1,000,000 keys, {small} B/s with 10");
    assert!(large <= small + 1, "only the length of one digest's encoding may differ");
}

#[test]
fn a_large_store_reaches_an_empty_replica_in_every_direction() {
    for direction in [Direction::Push, Direction::Pull, Direction::PushPull] {
        let config = config(|it| (it.direction, it.bytes_per_second) = (direction, 100_000));
        let mut cluster = Cluster::fixed(2, config, lan(0.2), 1);
        fill(&mut cluster, 0, 30_000);
        cluster.until(seconds(300), "all keys arrive", |it| it.node(1).stats().keys == 30_000);
        let repairs = cluster.total(|it| it.repairs_sent);
        assert!(repairs < 60_000, "{direction:?} took {repairs} repairs");
    }
}

#[test]
fn a_node_that_is_busy_sending_stale_values_still_gets_the_new_ones() {
    for direction in [Direction::Push, Direction::Pull] {
        let config = config(|it| (it.direction, it.bytes_per_second) = (direction, 10_000));
        let mut cluster = Cluster::fixed(2, config.clone(), lan(0.0), 1);
        // The exchanges that make node 1 busy come just before those that it needs.
        cluster.run(Duration::from_millis(if direction == Direction::Push { 700 } else { 300 }));
        let stale = Gossip::with_peers(config, name(1), 1, [0].into(), 1, cluster.sim.now());
        cluster.sim.add(1, stale.unwrap());
        fill(&mut cluster, 1, 1000);
        cluster.with(0, |it, _| (0..1000).for_each(|key| it.restore(&key.to_string(), Highest(2))));
        cluster.until(seconds(60), "all is new", |it| it.node(1).entries().all(|it| it.1.0 == 2));
    }
}

#[test]
fn anti_entropy_moves_state_only_in_the_chosen_direction() {
    for (direction, expected) in [(Direction::Push, [1, 2]), (Direction::Pull, [2, 1])] {
        let config = config(|it| (it.direction, it.strategy) = (direction, Strategy::AntiEntropy));
        let mut cluster = Cluster::fixed(2, config.clone(), lan(0.0), 1);
        // Node 1 knows of no peer, so it only answers.
        let passive = Gossip::with_peers(config, name(1), 1, [].into(), 1, cluster.sim.now());
        cluster.sim.add(1, passive.unwrap());
        (0..2).for_each(|at| cluster.with(at, |it, _| it.restore(&at.to_string(), Highest(1))));
        cluster.run(seconds(5));
        assert_eq!([0, 1].map(|at| cluster.node(at).stats().keys), expected);
    }
}

type Text = Removable<LwwRegister<String, u32>>;

fn write(cluster: &mut Cluster<Text>, at: u32, key: &str, micros: u64, text: &str) {
    let (writer, time) = (Writer::new(at, cluster.draw()), HybridTime { micros, counter: 0 });
    let set = |it: &mut Text| it.update(|it| it.set(&writer, time, text.into()));
    cluster.with(at, |node, _| node.update(key, set)).unwrap();
}

fn read<'a>(node: &'a Gossip<u32, Text>, key: &str) -> Option<&'a str> {
    Some(node.get(key)?.get()?.get()?)
}

fn all_read(cluster: &Cluster<Text>, key: &str, text: Option<&str>) -> bool {
    cluster.sim.layers().all(|(_, node)| read(node, key) == text)
}

#[test]
fn a_key_deleted_during_a_partition_stays_deleted_when_repair_comes_in_pieces() {
    let mut cluster = Cluster::formed(4, config(|it| it.bytes_per_second = 20_000), lan(0.3), 1);
    write(&mut cluster, 2, "doomed", 1, "old");
    cluster.until(seconds(20), "all have it", |it| all_read(it, "doomed", Some("old")));
    cluster.sim.partition(&[0, 1]);
    cluster.with(0, |node, _| node.update("doomed", Text::remove)).unwrap();
    (0..400).for_each(|key| write(&mut cluster, key % 4, &key.to_string(), 1, &"x".repeat(100)));
    cluster.run(seconds(90));
    assert_eq!(read(cluster.node(3), "doomed"), Some("old"));

    cluster.sim.heal();
    cluster.until(seconds(200), "all is repaired", |it| {
        assert_eq!([0, 1].map(|at| read(it.node(at), "doomed")), [None, None]);
        all_read(it, "doomed", None) && it.total(|stats| stats.keys as u64) == 4 * 401
    });
}

#[test]
fn a_member_that_restarts_elsewhere_with_its_clock_back_is_one_member_whose_writes_win() {
    const HOUR: u64 = 3_600_000_000;
    let mut cluster = Cluster::formed(4, Config::default(), lan(0.1), 1);
    write(&mut cluster, 3, "key", 2 * HOUR, "before");
    cluster.until(seconds(20), "all have it", |it| all_read(it, "key", Some("before")));
    cluster.sim.crash(&3);
    cluster.start(4, name(3), vec![0]);
    cluster.until(seconds(20), "it catches up", |it| all_read(it, "key", Some("before")));
    write(&mut cluster, 4, "key", HOUR, "after");
    cluster.until(seconds(20), "it wins", |it| all_read(it, "key", Some("after")));
    cluster.until(seconds(20), "it is known at its new address", Cluster::all_see_all_alive);
    assert!(cluster.sim.layers().all(|(_, node)| node.members().len() == 4));
}

#[test]
fn five_hundred_nodes_with_long_names_a_huge_value_and_an_empty_joiner_converge() {
    // The cluster itself checks that no packet is over 1,200 bytes.
    let mut cluster = Cluster::empty(Config::default(), lan(0.05), 1);
    let long_name = |at: u32| format!("{at:040}").parse().unwrap();
    (0..499).for_each(|at| cluster.start(at, long_name(at), vec![0]));
    let huge = "x".repeat(100 * 1200);
    write(&mut cluster, 7, "huge", 1, &huge);
    let converged =
        |it: &Cluster<Text>| all_read(it, "huge", Some(&huge)) && it.all_see_all_alive();
    cluster.until(seconds(60), "499 converge", converged);
    cluster.start(499, long_name(499), vec![250]);
    cluster.until(seconds(60), "the joiner catches up", converged);
}

#[test]
fn a_value_over_the_limit_is_reported_once_and_holds_up_no_other() {
    let mut cluster = Cluster::formed(2, config(|it| it.max_message_bytes = 500), lan(0.0), 1);
    write(&mut cluster, 0, "large", 1, &"x".repeat(500));
    write(&mut cluster, 0, "small", 1, "x");
    cluster.run(seconds(10));
    assert_eq!(cluster.logs[0].warnings, [Event::Unsendable("large".into())]);
    assert!(all_read(&cluster, "small", Some("x")));
    write(&mut cluster, 0, "large", 2, "shrunk");
    cluster.until(seconds(5), "it travels again", |it| all_read(it, "large", Some("shrunk")));
}

#[test]
fn many_updates_of_one_key_in_a_round_make_one_rumor_and_one_report() {
    let mut cluster = Cluster::fixed(2, config(|it| it.backlog = 1), lan(0.0), 1);
    for number in 1..=1000 {
        let raise = |it: &mut Highest| {
            it.0 = number;
            Ok::<_, Infallible>(Highest(number))
        };
        cluster.with(0, |node, _| node.update("key", raise)).unwrap();
    }
    assert_eq!(cluster.node(0).stats().backlog, 1);
    assert!(cluster.node(0).check_update("another").is_err());
    cluster.run(Duration::from_millis(300));
    assert_eq!(cluster.node(1).get("key"), Some(&Highest(1000)));
    for at in 0..2 {
        let changes = cluster.with(at, |node, _| [node.poll_changed(), node.poll_changed()]);
        assert_eq!(changes, [Some("key".into()), None]);
    }
}

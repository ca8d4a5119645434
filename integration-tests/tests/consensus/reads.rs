//! Barriers that take no entry in the log.

use std::{cell::Cell, rc::Rc};

use ordercast_protocol::{Event, Group, Level};
use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, MS, SECOND, name};

pub(crate) fn risen(founders: &'static str) -> Cluster {
    rise(Cluster::on_disk(founders, Config::default().highest_level(Level::SECOND)))
}

pub(crate) fn risen_in_memory(founders: &'static str) -> Cluster {
    rise(Cluster::in_memory(founders, Config::default().highest_level(Level::SECOND)))
}

fn rise(mut cluster: Cluster) -> Cluster {
    cluster.until(|it| it.sim.layers().all(|(_, node)| node.layer.level() == Level::SECOND));
    // This ends between two heartbeats.
    cluster.run(SECOND + 10 * MS);
    cluster
}

pub(crate) fn barriers(cluster: &Cluster, member: char) -> usize {
    cluster.node(member).events.iter().filter(|event| **event == Event::Barrier).count()
}

pub(crate) fn ask(cluster: &mut Cluster, member: char) {
    assert!(cluster.with(member, |node, _| node.layer.barrier()));
}

#[test]
fn a_read_needs_no_disk_and_at_most_two_round_trips() {
    for (founders, member, trips) in
        [("a", 'a', 0), ("abc", 'a', 1), ("abc", 'b', 1), ("abcde", 'b', 2)]
    {
        let mut cluster = risen(founders);
        founders.chars().for_each(|it| cluster.with(it, |node, _| node.disk_stalled = true));
        ask(&mut cluster, member);
        assert_eq!(cluster.until(|it| barriers(it, member) == 1), 2 * trips * MS);
        assert!(cluster.sim.layers().all(|(_, node)| node.unserved.is_empty()));
    }
}

#[test]
fn reads_that_wait_together_share_a_round() {
    let (mut cluster, queries) = (risen("abc"), Rc::new(Cell::new(0)));
    let count = queries.clone();
    cluster.sim.filter(move |_, _, message| {
        count.set(count.get() + usize::from(format!("{message:?}").contains("TermQuery")));
        true
    });
    (0..100).for_each(|_| ask(&mut cluster, 'a'));
    cluster.until(|cluster| barriers(cluster, 'a') == 100);
    assert!((2..=4).contains(&queries.get()), "{}", queries.get());
}

/// The leader and a follower are paused while the others go on, so both still take it for the leader.
#[test]
fn a_deposed_leader_grants_no_read() {
    for (founders, stale, reader) in [("abc", "a", 'a'), ("abcde", "ab", 'a'), ("abcde", "ab", 'b')]
    {
        let mut cluster = risen(founders);
        // An answer to an earlier round must not count for a later one.
        ask(&mut cluster, reader);
        cluster.run(SECOND);
        stale.chars().for_each(|it| cluster.sim.pause(&name(it)));
        cluster.isolate(stale);
        cluster.send('c', "x");
        cluster.until(|cluster| cluster.node('c').state.len() == 1);
        stale.chars().for_each(|it| cluster.sim.resume(&name(it)));
        assert!(cluster.leaders().contains('a'));
        ask(&mut cluster, reader);
        cluster.run(5 * SECOND);
        assert_eq!(barriers(&cluster, reader), 1);
        cluster.sim.heal();
        cluster.until(|cluster| barriers(cluster, reader) == 2);
        assert_eq!(cluster.node(reader).state, ["x"]);
    }
}

#[test]
fn a_new_leader_grants_no_read_until_it_knows_what_is_committed() {
    // Among three, the read would wait for all that the leader has sent in any case.
    let mut cluster = risen("abcde");
    cluster.send('a', "x");
    cluster.until(|it| {
        "bcde".chars().all(|member| it.node(member).storage.load().unwrap().last() == 1)
    });
    "bcde".chars().for_each(|member| cluster.cut('a', member));
    cluster.until(|cluster| cluster.node('a').state.len() == 1);
    cluster.kill('a');
    // The term's first entry never arrives, though all else does.
    cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("Term("));
    cluster.until(|cluster| cluster.leaders().len() == 1);
    let leader = cluster.leaders().parse().unwrap();
    assert!(cluster.node(leader).state.is_empty());
    ask(&mut cluster, leader);
    cluster.run(500 * MS);
    assert_eq!(barriers(&cluster, leader), 0);
    cluster.sim.filter(|_, _, _| true);
    cluster.until(|cluster| barriers(cluster, leader) == 1);
    assert_eq!(cluster.node(leader).state, ["x"]);
}

#[test]
fn a_read_follows_the_members_own_earlier_messages() {
    for member in ['a', 'b'] {
        let mut cluster = risen("abc");
        cluster.send(member, "x");
        ask(&mut cluster, member);
        cluster.until(|cluster| barriers(cluster, member) == 1);
        assert!(matches!(cluster.node(member).events[..], [.., Event::Deliver(_), Event::Barrier]));
    }
}

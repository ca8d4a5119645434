//! Nothing is promised before its write is durable, and what is durable comes back.

use bytes::Bytes;
use ordercast_protocol::{Broadcast, Event, Group, GroupId, Reason, Storage, Wait};
use ordercast_total::consensus::{Config, Request};

use crate::cluster::{Cluster, MS, Node, SECOND, name, numbered};

fn stall(cluster: &mut Cluster, members: &str, stalled: bool) {
    members.chars().for_each(|member| cluster.with(member, |node, _| node.disk_stalled = stalled));
}

fn positions(node: &Node) -> Vec<u64> {
    node.events.iter().filter_map(|event| event.clone().into_delivery()?.position).collect()
}

#[test]
fn a_leader_sends_while_it_syncs_and_counts_itself_only_afterwards() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    stall(&mut cluster, "ac", true);
    cluster.send('a', "x");
    cluster.run(350 * MS);
    assert_eq!(cluster.node('b').storage.load().unwrap().last(), 1);
    assert!(cluster.sim.layers().all(|(_, node)| node.state.is_empty()));
    assert!(
        cluster.node('a').layer.status().waits.contains(&Wait::new(name('a'), Reason::Storage))
    );
    // The acknowledgement that has come counts by itself, with no further one.
    cluster.cut('b', 'a');
    stall(&mut cluster, "a", false);
    assert!(cluster.until(|cluster| cluster.node('b').state.len() == 1) <= 2 * MS);
}

#[test]
fn a_leader_counts_no_entry_as_committed_on_the_strength_of_its_unsynced_copy() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    stall(&mut cluster, "ac", true);
    cluster.send('a', "x");
    cluster.run(50 * MS);
    let waits = cluster.node('a').layer.status().waits;
    assert!(waits.contains(&Wait::new(name('c'), Reason::Acknowledgement)), "{waits:?}");
}

#[test]
fn a_leader_whose_disk_is_stuck_is_replaced() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    stall(&mut cluster, "a", true);
    cluster.send('b', "x");
    assert!(cluster.until(|cluster| cluster.node('c').state.len() == 1) < 2 * SECOND);
}

#[test]
fn voters_take_their_routine_snapshots_at_different_times() {
    let mut cluster = Cluster::on_disk("abc", Config::default().retain_bytes(60_000));
    for number in 0..600 {
        cluster.send('a', number.to_string());
        cluster.run(MS);
    }
    let mut all: Vec<_> =
        cluster.sim.layers().flat_map(|(_, node)| node.snapshots.clone()).collect();
    all.sort();
    assert!(all.len() >= 6 && all.windows(2).all(|pair| pair[1] - pair[0] > 50), "{all:?}");
}

#[test]
fn a_lone_voter_delivers_only_what_is_durable() {
    let mut cluster = Cluster::on_disk("a", Config::default());
    stall(&mut cluster, "a", true);
    cluster.send('a', "x");
    cluster.run(SECOND);
    assert!(cluster.node('a').state.is_empty());
    stall(&mut cluster, "a", false);
    assert_eq!(cluster.agree("a", 1), ["x"]);
}

#[test]
fn followers_acknowledge_only_what_is_durable() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    stall(&mut cluster, "bc", true);
    cluster.send('a', "x");
    cluster.run(500 * MS);
    assert!(cluster.node('a').state.is_empty());
    stall(&mut cluster, "b", false);
    assert_eq!(cluster.agree("ab", 1), ["x"]);
    assert!(cluster.node('c').state.is_empty());
}

#[test]
fn a_vote_counts_only_once_it_is_durable() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    stall(&mut cluster, "c", true);
    cluster.kill('a');
    cluster.run(5 * SECOND);
    assert_eq!(cluster.leaders(), "");
    stall(&mut cluster, "c", false);
    cluster.until(|cluster| cluster.leaders().len() == 1);
}

/// The engine truncates without an action, and would merge the two pending appends wrongly.
#[test]
fn entries_replaced_by_a_new_leader_are_replaced_on_disk_too() {
    for is_slow in [false, true] {
        let mut cluster = Cluster::on_disk("abc", Config::default());
        cluster.isolate("a");
        stall(&mut cluster, "a", is_slow);
        cluster.send_numbers('a', 100..120);
        cluster.send('b', "kept");
        cluster.agree("bc", 1);
        // Its own messages must not be resent, so that only the replacement remains.
        cluster.sim.heal();
        cluster.cut('a', 'b');
        cluster.cut('a', 'c');
        cluster.send('b', "more");
        cluster.run(3 * SECOND);
        stall(&mut cluster, "a", false);
        cluster.restart('a');
        cluster.sim.heal();
        assert_eq!(cluster.agree("abc", 2), ["kept", "more"]);
        assert_eq!(cluster.node('a').storage.load().unwrap().last(), 2);
    }
}

#[test]
fn a_crash_between_any_two_steps_reuses_no_number_and_leaves_no_hole() {
    for (victim, writes_last) in [('a', true), ('a', false), ('b', true), ('b', false)] {
        for steps in 0..60 {
            let mut cluster = Cluster::on_disk("abc", Config::default());
            cluster.send_numbers(victim, 0..3);
            cluster.send_numbers('c', 10..13);
            cluster.step(steps);
            stall(&mut cluster, &victim.to_string(), !writes_last);
            cluster.step(2);
            let before = cluster.node(victim).state.clone();
            cluster.restart(victim);
            cluster.send(victim, "after");
            cluster.run(3 * SECOND);
            let log = cluster.agree("abc", cluster.node('c').state.len());
            assert!(log.starts_with(&before) && log.contains(&"after".into()));
            let only = |sent: Vec<Bytes>| {
                log.iter().filter(|m| sent.contains(m)).cloned().collect::<Vec<_>>()
            };
            assert_eq!(only(numbered(10..13)), numbered(10..13));
            assert!(numbered(0..3).starts_with(&only(numbered(0..3))));
        }
    }
}

#[test]
fn a_restarted_member_replays_from_disk_without_a_majority() {
    let mut cluster = Cluster::on_disk("abc", Config::default().cache_bytes(0));
    cluster.send_numbers('b', 0..50);
    cluster.agree("abc", 50);
    let (a, b) = (cluster.lose('a'), cluster.lose('b'));
    cluster.restart('c');
    assert_eq!(cluster.agree("c", 50), numbered(0..50));
    assert_eq!(cluster.node('c').members(), "abc");
    cluster.boot(a.me, a.storage);
    cluster.boot(b.me, b.storage);
    cluster.send_numbers('b', 50..51);
    assert_eq!(cluster.agree("abc", 51), numbered(0..51));
}

#[test]
fn an_application_resumes_after_the_position_that_it_names() {
    let config = Config::default().retain_bytes(5_000);
    let mut cluster = Cluster::on_disk("abc", config.clone());
    cluster.send_numbers('a', 0..100);
    cluster.agree("abc", 100);
    for (after, expected) in [(95, 96..101), (100, 0..0)] {
        cluster.config = config.clone().resume_after(after);
        cluster.restart('c');
        cluster.run(SECOND);
        assert_eq!(positions(cluster.node('c')), expected.collect::<Vec<_>>());
        assert!(!cluster.node('c').skipped());
    }
    cluster.config = config.resume_after(1);
    cluster.restart('c');
    assert_eq!(cluster.agree("c", 100), numbered(0..100));
    assert!(cluster.node('c').skipped(), "what is no longer retained comes as a snapshot");
}

#[test]
fn recovery_makes_a_group_of_one_that_others_can_join_and_the_old_cannot() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    cluster.send_numbers('b', 0..5);
    cluster.agree("abc", 5);
    let (old, _, mut c) = (cluster.lose('a'), cluster.lose('b'), cluster.lose('c'));
    let write = c.storage.load().unwrap().recover(&c.me, GroupId(99)).unwrap();
    c.storage.serve(Request::Write(write));
    cluster.run(SECOND);
    cluster.boot(c.me, c.storage);
    cluster.start('b');
    cluster.until_view("cb");
    cluster.send_numbers('b', 5..6);
    assert_eq!(cluster.agree("bc", 6), numbered(0..6));

    cluster.boot(old.me, old.storage);
    cluster.run(5 * SECOND);
    assert_eq!(cluster.node('c').members(), "cb");
    assert!(cluster.sim.tally().invalid.as_ref().unwrap().to_string().contains("another group"));
}

#[test]
fn a_member_in_memory_asks_nothing_of_storage() {
    let mut cluster = Cluster::in_memory("abc", Config::default().retain_bytes(0));
    stall(&mut cluster, "abc", true);
    cluster.send_numbers('b', 0..20);
    cluster.with('c', |node, _| node.layer.barrier());
    cluster.agree("abc", 20);
    assert!(cluster.node('c').events.contains(&Event::Barrier));
    assert!(
        cluster
            .sim
            .layers()
            .all(|(_, node)| node.unserved.is_empty() && node.storage == Default::default())
    );
}

//! Elections, failover and handover.

use std::time::Duration;

use ordercast_protocol::{Broadcast, Event, Group, GroupId, Incarnation, Member, Reason};
use ordercast_total::consensus::{Config, Consensus};

use crate::cluster::{Cluster, MS, SECOND, name, numbered};

fn failover(seed: u64, end: impl Fn(&mut Cluster)) -> Duration {
    let mut cluster = Cluster::unstarted("abc", Config::default(), true, seed).found();
    cluster.run(seed as u32 * MS);
    cluster.send('c', "before");
    cluster.step(seed as usize % 12);
    end(&mut cluster);
    cluster.send('c', "after");
    let took = cluster.until(|cluster| cluster.node('c').state.len() == 2);
    assert_eq!(cluster.agree("bc", 2), ["before", "after"]);
    took
}

#[test]
fn a_refused_redial_starts_the_election_at_once() {
    let slowest = (0..200).map(|seed| failover(seed, |cluster| drop(cluster.kill('a')))).max();
    assert!(slowest < Some(100 * MS), "{slowest:?}");
}

#[test]
fn a_silent_leader_is_replaced_within_three_seconds() {
    let slowest = (0..200).map(|seed| failover(seed, |cluster| drop(cluster.lose('a')))).max();
    assert!(slowest < Some(3 * SECOND), "{slowest:?}");
}

#[test]
fn a_leader_that_stops_cleanly_hands_over_and_stays_a_voter() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    cluster.send('a', "last");
    cluster.with('a', |node, now| node.layer.leave(now));
    assert!(cluster.until(|cluster| cluster.node('a').has_left()) < 150 * MS);
    cluster.lose('a');
    cluster.send('b', "next");
    assert!(cluster.until(|cluster| cluster.node('b').state.len() == 2) < 20 * MS);
    assert_eq!(cluster.agree("bc", 2), ["last", "next"]);
    assert_eq!(cluster.node('b').members(), "abc");
}

#[test]
fn cutting_one_link_changes_the_leader_at_most_once() {
    for cuts in [&[('a', 'c')][..], &[('c', 'a')], &[('a', 'c'), ('c', 'a')]] {
        let mut cluster = Cluster::in_memory("abc", Config::default());
        cuts.iter().for_each(|(from, to)| cluster.cut(*from, *to));
        let mut leaders = Vec::new();
        for number in 0..600 {
            cluster.send_numbers('b', number..number + 1);
            cluster.run(100 * MS);
            leaders.push(cluster.leaders());
        }
        leaders.dedup();
        assert!(leaders.len() <= 2, "{leaders:?}");
        assert_eq!(cluster.agree("ab", 600), numbered(0..600));
    }
}

#[test]
fn neither_a_returning_member_nor_a_false_alarm_unseats_the_leader() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.isolate("c");
    cluster.run(20 * SECOND);
    cluster.sim.heal();
    cluster.with('b', |node, now| node.layer.handle_refused(now, &name('z')));
    for _ in 0..2_000 {
        cluster.run(MS);
        assert_eq!(cluster.leaders(), "a");
    }
    cluster.with('b', |node, now| node.layer.handle_refused(now, &name('a')));
    cluster.run(SECOND);
    assert_eq!(cluster.leaders(), "a");
}

/// Pre-vote must not be combined with a loyalty that outlasts the leader.
#[test]
fn a_leader_that_is_heard_but_deaf_steps_down_and_is_replaced() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.cut('b', 'a');
    cluster.cut('c', 'a');
    cluster.send('b', "x");
    assert!(cluster.until(|cluster| cluster.node('b').state.len() == 1) < 4 * SECOND);
    assert!(!cluster.leaders().contains('a'));
}

#[test]
fn an_even_split_delivers_nothing_says_why_and_heals_unaided() {
    let mut cluster = Cluster::in_memory("abcd", Config::default());
    cluster.isolate("ab");
    cluster.send('a', "left");
    cluster.send('c', "right");
    cluster.run(120 * SECOND);
    cluster.agree("abcd", 0);
    assert_eq!(cluster.node('a').layer.status().waits[0].reason, Reason::Majority);
    cluster.sim.heal();
    cluster.agree("abcd", 2);
}

#[test]
fn a_member_that_has_consumed_800_of_1000_delivers_the_rest_before_anything_new() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.with('b', |node, _| node.appetite = 800);
    cluster.send_numbers('a', 0..1_000);
    cluster.agree("ac", 1_000);
    cluster.kill('a');
    cluster.until(|cluster| cluster.leaders() == "b");
    cluster.send_numbers('b', 1_000..1_010);
    cluster.agree("c", 1_010);
    assert_eq!(cluster.node('b').state.len(), 800);
    cluster.with('b', |node, _| node.appetite = usize::MAX);
    assert_eq!(cluster.agree("bc", 1_010), numbered(0..1_010));
    assert!(!cluster.node('b').skipped());
}

#[test]
fn resends_to_a_new_leader_are_delivered_once_and_in_order() {
    // The log then holds batches twice: the sender has not seen those that were committed.
    for retain in [0, 1 << 20] {
        let config = Config::default().retain_bytes(retain);
        let mut cluster = Cluster::in_memory("abc", config);
        cluster.with('c', |node, _| node.appetite = 0);
        cluster.send_numbers('c', 0..10);
        cluster.agree("ab", 10);
        cluster.cut('c', 'a');
        cluster.send_numbers('c', 10..20);
        cluster.kill('a');
        cluster.send_numbers('c', 20..30);
        assert_eq!(cluster.agree("b", 30), numbered(0..30));
    }
}

#[test]
fn followers_hear_of_a_commit_without_waiting_for_a_heartbeat() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.run(10 * MS);
    cluster.send('b', "x");
    assert_eq!(cluster.until(|cluster| cluster.node('c').state.len() == 1), 4 * MS);
}

#[test]
fn a_barrier_at_a_deposed_leader_waits_for_what_it_missed() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.sim.pause(&name('a'));
    cluster.isolate("a");
    cluster.send('b', "x");
    cluster.agree("bc", 1);
    cluster.sim.resume(&name('a'));
    cluster.with('a', |node, _| node.layer.barrier());
    cluster.run(5 * SECOND);
    cluster.sim.heal();
    cluster.until(|cluster| cluster.node('a').events.contains(&Event::Barrier));
    assert!(matches!(cluster.node('a').events[..], [.., Event::Deliver(_), Event::Barrier]));
}

#[test]
fn a_fixed_group_decides_in_three_round_trips_with_a_late_majority() {
    let voters = ['a', 'b', 'c'].map(|letter| Member::new(name(letter), Incarnation(1), ""));
    let mut cluster = Cluster::unstarted("", Config::default(), false, 0);
    for (letter, me) in ['a', 'b'].into_iter().zip(&voters) {
        let (config, now) = (Config::default(), cluster.sim.now());
        let layer = Consensus::fixed(me.clone(), voters.to_vec(), GroupId(1), config, 0, now);
        cluster.add(me.clone(), layer, Default::default());
        cluster.send(letter, letter.to_string());
    }
    cluster.with('b', |node, now| node.layer.campaign(now));
    assert!(cluster.until(|cluster| !cluster.node('a').state.is_empty()) <= 6 * MS);
    assert_eq!(cluster.agree("ab", 2), ["b", "a"]);
}

//! Founding, joining, leaving and removal.

use ordercast_protocol::{Broadcast, Event, Group, Member, Reason, SendError, Wait};
use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, MS, Node, SECOND, name, numbered};

fn remove(cluster: &mut Cluster, by: char, member: char) -> bool {
    cluster.with(by, |node, now| node.layer.remove(now, &name(member)))
}

#[test]
fn founders_wait_for_each_other_and_say_so() {
    let mut cluster = Cluster::unstarted("abc", Config::default(), false, 0);
    cluster.start('c');
    cluster.start('a');
    cluster.run(10 * SECOND);
    assert_eq!(cluster.node('a').layer.status().waits, [Wait::new(name('b'), Reason::Founder)]);
    assert!(matches!(
        cluster.with('a', |node, _| node.layer.broadcast("x".into())),
        Err(SendError::Full(_))
    ));
    cluster.start('b');
    assert!(cluster.until_view("abc") < 10 * MS);
}

#[test]
fn a_member_that_lost_its_state_does_not_vote_for_its_predecessor() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.isolate("c");
    cluster.send('a', "held by a and b");
    cluster.agree("ab", 1);
    cluster.sim.heal();
    cluster.isolate("a");
    cluster.restart('b');
    cluster.send('c', "later");
    cluster.run(20 * SECOND);
    assert_eq!(cluster.leaders(), "", "b and c together would forget a delivered message");
    cluster.sim.heal();
    assert_eq!(cluster.agree("abc", 2), ["held by a and b", "later"]);
    cluster.until_view("acb");
}

#[test]
fn founders_that_restart_one_by_one_without_a_majority_found_a_new_group() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    let old = cluster.node('a').layer.group_id();
    cluster.kill('b');
    cluster.restart('a');
    cluster.start('b');
    cluster.run(20 * SECOND);
    assert!(cluster.node('a').view().is_none());
    cluster.restart('c');
    cluster.until_view("abc");
    assert_ne!(cluster.node('a').layer.group_id(), old);
}

#[test]
fn a_joiner_has_no_vote_until_it_has_caught_up() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    cluster.send_numbers('a', 0..10);
    cluster.start('d');
    cluster.until(|cluster| cluster.node('d').layer.status().leader.is_some());
    cluster.with('d', |node, _| node.disk_stalled = true);
    cluster.run(SECOND);
    cluster.kill('c');
    cluster.send_numbers('b', 10..20);
    cluster.agree("ab", 20);
    assert_eq!(cluster.node('a').members(), "abc");
    cluster.with('d', |node, _| node.disk_stalled = false);
    assert_eq!(cluster.agree("abd", 20), numbered(0..20));
    assert_eq!(cluster.node('d').members(), "abcd");
    assert!(matches!(cluster.node('d').events[0], Event::Snapshot { position: Some(10), .. }));
}

#[test]
fn a_joiner_that_dies_at_any_step_leaves_no_ghost() {
    let mut outcomes = std::collections::BTreeSet::new();
    for steps in 0..120 {
        let mut cluster = Cluster::in_memory("abc", Config::default());
        cluster.start('d');
        cluster.step(steps);
        cluster.lose('d');
        cluster.send('b', "x");
        cluster.run(10 * SECOND);
        // Once admitted it is a member like any other, and stays one until it is removed.
        outcomes.insert(remove(&mut cluster, 'b', 'd'));
        cluster.agree("abc", 1);
        assert_eq!(cluster.node('c').members(), "abc");
        assert_eq!(cluster.node('a').layer.contacts().len(), 2, "after {steps} steps");
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn eight_members_start_at_once() {
    let mut cluster = Cluster::unstarted("abc", Config::default(), true, 0);
    "hgfedcba".chars().for_each(|member| cluster.start(member));
    assert!(cluster.until_view("abcdefgh") < 2 * SECOND);
    "abcdefgh".chars().for_each(|member| cluster.send(member, member.to_string()));
    cluster.agree("abcdefgh", 8);
}

#[test]
fn sending_resumes_when_a_member_leaves_and_rejoins_while_a_window_is_full() {
    let mut cluster = Cluster::in_memory("abc", Config::default().buffer(5, 500).unwrap());
    cluster.send_numbers('b', 0..5);
    cluster.with('a', |node, now| node.layer.leave(now));
    cluster.send_numbers('b', 5..10);
    cluster.until(|cluster| cluster.node('a').has_left());
    cluster.restart('a');
    cluster.send_numbers('b', 10..100);
    assert_eq!(cluster.agree("abc", 100), numbered(0..100));
}

#[test]
fn a_group_of_two_survives_a_clean_leave() {
    for (leaver, stayer) in [('a', "b"), ('b', "a")] {
        let mut cluster = Cluster::in_memory("ab", Config::default());
        cluster.send(leaver, "bye");
        cluster.with(leaver, |node, now| node.layer.leave(now));
        assert!(cluster.until(|cluster| cluster.node(leaver).has_left()) < 300 * MS);
        cluster.lose(leaver);
        cluster.send(stayer.parse().unwrap(), "alone");
        assert_eq!(cluster.agree(stayer, 2), ["bye", "alone"]);
    }
}

#[test]
fn all_members_leave_at_once_each_with_every_message() {
    for durable in [false, true] {
        let mut cluster = Cluster::unstarted("abcde", Config::default(), durable, 0).found();
        cluster.send_numbers('e', 0..10);
        let (start, mut leaving) = (cluster.sim.now(), String::new());
        while !cluster.running().is_empty() {
            cluster.step(1);
            for member in cluster.running().chars() {
                if cluster.node(member).has_left() {
                    cluster.kill(member);
                } else if cluster.node(member).state.len() == 10 && !leaving.contains(member) {
                    leaving.push(member);
                    cluster.with(member, |node, now| node.layer.leave(now));
                }
            }
            assert!(cluster.sim.now().since(start) < SECOND, "{} remain", cluster.running());
        }
    }
}

#[test]
fn a_leaver_without_a_majority_gets_its_messages_back() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.isolate("b");
    cluster.send('b', "x");
    cluster.with('b', |node, now| node.layer.leave(now));
    assert!(matches!(
        cluster.with('b', |node, _| node.layer.broadcast("y".into())),
        Err(SendError::Closed(_))
    ));
    assert!(cluster.until(|cluster| cluster.node('b').has_left()) < 4 * SECOND);
    assert!(cluster.node('b').events.ends_with(&[Event::Unconfirmed("x".into()), Event::Left]));
}

/// The engine sends nothing to a removed member.
#[test]
fn a_removed_member_is_told_at_once_or_when_it_next_asks() {
    for (member, is_away) in [('c', false), ('c', true), ('a', false)] {
        let mut cluster = Cluster::on_disk("abc", Config::default());
        assert!(!remove(&mut cluster, 'b', 'b') && !remove(&mut cluster, 'b', 'z'));
        if is_away {
            cluster.isolate("c");
        }
        assert!(remove(&mut cluster, 'b', member));
        cluster.until(|cluster| cluster.node('b').members().len() == 2);
        cluster.run(if is_away { 5 * SECOND } else { 5 * MS });
        assert_eq!(cluster.node(member).events.contains(&Event::Excluded), !is_away);
        cluster.sim.heal();
        cluster.until(|cluster| cluster.node(member).events.contains(&Event::Excluded));
        cluster.send(member, "back");
        assert_eq!(cluster.agree("abc", 1), ["back"]);
    }
}

#[test]
fn a_member_that_restarts_at_another_address_is_one_member() {
    for member in ['a', 'c'] {
        let mut cluster = Cluster::on_disk("abc", Config::default());
        let Node { me, storage, .. } = cluster.kill(member);
        let moved = Member::new(me.name, me.incarnation, "there");
        cluster.boot(moved.clone(), storage);
        cluster.until_view("abc");
        assert!(cluster.node('b').layer.contacts().contains(&moved));
    }
}

#[test]
fn tables_stay_bounded_when_a_member_restarts_1000_times() {
    for durable in [false, true] {
        let mut cluster =
            Cluster::unstarted("abc", Config::default().retain_bytes(2_000), durable, 0).found();
        let mut sizes = Vec::new();
        for round in 1..=1_000 {
            cluster.restart('c');
            cluster.send('c', "");
            cluster.until(|cluster| cluster.node('c').state.len() == round);
            // The leader's whole state in print, less the application's byte a message.
            let (layer, snapshot) = (format!("{:?}", cluster.node('a').layer), r"\0");
            sizes.push(layer.replace(snapshot, "").len());
        }
        assert!(sizes[900..].iter().max().unwrap() < &(2 * sizes[..100].iter().max().unwrap()));
    }
}

#[test]
fn a_joiner_has_no_vote_until_it_is_in_touch_with_every_live_voter() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.start('d');
    cluster.cut('c', 'd');
    cluster.run(20 * SECOND);
    assert_eq!(cluster.node('a').members(), "abc");
    assert_eq!(cluster.node('d').layer.status().waits[0].reason, Reason::Admission);
    cluster.sim.heal();
    cluster.until_view("abcd");
}

/// The engine would let `d` neither campaign nor vote, and three of the four are needed.
#[test]
fn a_leader_that_is_cut_off_while_completing_its_own_removal_strands_nobody() {
    for steps in 0..30 {
        let mut cluster = Cluster::in_memory("abcd", Config::default());
        cluster.isolate("ad");
        remove(&mut cluster, 'a', 'd');
        cluster.run(10 * MS);
        cluster.kill('a');
        cluster.sim.heal();
        cluster.until(|cluster| cluster.leaders() == "d");
        cluster.step(steps);
        cluster.cut('d', 'b');
        cluster.cut('d', 'c');
        cluster.run(5 * SECOND);
        cluster.sim.heal();
        cluster.send('b', "x");
        assert_eq!(cluster.agree("bc", 1), ["x"]);
    }
}

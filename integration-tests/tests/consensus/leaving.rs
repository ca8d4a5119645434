//! Members that stop, or stop leading, leave nothing behind.

use ordercast_protocol::{Broadcast, Group, GroupId, Incarnation, Member, Protocol, Time};
use ordercast_total::consensus::{Config, Consensus, Message};

use crate::cluster::{Cluster, MS, SECOND, name};

#[test]
fn a_member_without_a_log_leaves_at_once() {
    for durable in [false, true] {
        for member in ['a', 'd'] {
            let mut cluster = Cluster::unstarted("abc", Config::default(), durable, 0);
            cluster.start(member);
            cluster.with(member, |node, now| node.layer.leave(now));
            assert!(cluster.until(|cluster| cluster.node(member).has_left()) < 10 * MS);
        }
    }
}

#[test]
fn a_founder_that_is_leaving_founds_nothing() {
    for (leaver, other) in [('a', 'b'), ('b', 'a')] {
        let mut cluster = Cluster::unstarted("ab", Config::default(), false, 0);
        cluster.start(leaver);
        cluster.with(leaver, |node, now| {
            // The leave cannot end while the application takes no events.
            node.appetite = 0;
            node.layer.leave(now);
        });
        cluster.start(other);
        cluster.run(2 * SECOND);
        assert_eq!(cluster.node(leaver).layer.group_id(), None);
        assert_eq!(cluster.node(other).layer.group_id(), None);
    }
}

/// Tells incarnation `to` that its group has lost to another.
fn superseded(group: GroupId, to: Incarnation) -> Message {
    let call = serde_json::json!({ "Superseded": 0 });
    let call = serde_json::json!({ "group": group, "from": 0, "to": to, "term": 0, "call": call });
    serde_json::from_value(serde_json::json!({ "Call": call })).unwrap()
}

#[test]
fn a_member_that_has_halted_asks_for_no_removal() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    let (mut node, now) = (cluster.lose('c'), cluster.sim.now());
    let message = superseded(node.layer.group_id().unwrap(), node.me.incarnation);
    node.handle_message(now, name('a'), message).unwrap();
    while node.poll_transmit(now).is_some() {}
    assert!(node.has_left());
    node.handle_timeout(now + 2 * SECOND);
    assert_eq!(node.poll_transmit(now + 2 * SECOND), None);
}

#[test]
fn a_leader_that_steps_down_forgets_who_asked_to_join() {
    let mut cluster = Cluster::in_memory("abc", Config::default());
    cluster.lose('b');
    cluster.lose('c');
    // The change that enrols `d` is never committed, so `e` has to wait.
    for joiner in ['d', 'e'] {
        cluster.start(joiner);
        cluster.run(100 * MS);
        cluster.lose(joiner);
    }
    let seeks_e = |cluster: &Cluster| {
        cluster.node('a').layer.contacts().iter().any(|member| member.name == name('e'))
    };
    assert!(seeks_e(&cluster));
    cluster.run(3 * SECOND);
    assert_eq!(cluster.leaders(), "");
    assert!(!seeks_e(&cluster));
}

#[test]
fn a_fixed_group_cannot_be_superseded() {
    let voters = ['a', 'b'].map(|letter| Member::new(name(letter), Incarnation(0), ""));
    let (me, group) = (voters[0].clone(), GroupId(7));
    let mut layer = Consensus::fixed(me, voters.into(), group, Config::default(), 0, Time::ZERO);
    let message = superseded(group, Incarnation(0));
    assert!(layer.handle_message(Time::ZERO, name('b'), message).is_err());
    assert!(layer.broadcast("still open".into()).is_ok());
}

//! The group's level, with disks. What holds under views too is tested beside those.

use bytes::Bytes;
use ordercast_protocol::{Event, Group, Halt, Level, Run, Storage, founding::Policy};
use ordercast_total::consensus::{Config, Request};

use crate::cluster::{Cluster, MS, Node, SECOND, name};

fn allowing(level: u16) -> Config {
    Config::default().retain_bytes(2_000).highest_level(Level(level))
}

fn allow(cluster: &mut Cluster, members: &str, level: u16) {
    for member in members.chars() {
        cluster.with(member, |node, now| node.layer.allow_level(now, Level(level)));
    }
}

#[track_caller]
fn assert_level(cluster: &Cluster, members: &str, level: u16) {
    for node in members.chars().map(|member| cluster.node(member)) {
        assert_eq!(node.layer.level(), Level(level));
        assert_eq!(node.storage.load().unwrap().level(), Level(level));
        assert_eq!(node.events.contains(&Event::Level(Level(level))), level > 1);
    }
}

const BELOW: Event<Bytes, Run> =
    Event::Halted(Halt::BelowLevel { level: Level(2), highest: Level::FIRST });

#[test]
fn a_group_at_the_first_level_stores_what_it_would_without_levels() {
    let stored = |highest| {
        let mut cluster = Cluster::on_disk("abc", allowing(1));
        allow(&mut cluster, "ab", highest);
        for number in 0..50 {
            cluster.send_numbers('a', number..number + 1);
            cluster.agree("abc", number + 1);
        }
        cluster.kill('a').storage
    };
    assert_eq!(stored(2), stored(1));
}

#[test]
fn a_write_states_the_level_before_anything_of_it_is_stored() {
    let mut cluster = Cluster::on_disk("a", allowing(1));
    cluster.with('a', |node, _| node.disk_stalled = true);
    allow(&mut cluster, "a", 2);
    cluster.run(SECOND);
    assert_level(&cluster, "a", 1);
    let Some(Request::Write(write)) = cluster.node('a').unserved.back() else { panic!() };
    assert_eq!((write.level(), write.state[0]), (Level(2), 2));
}

#[test]
fn the_level_survives_compaction_restarts_and_recovery() {
    let mut cluster = Cluster::on_disk("abc", allowing(1));
    allow(&mut cluster, "abc", 2);
    cluster.config = allowing(2);
    cluster.run(SECOND);
    cluster.send_numbers('a', 0..300);
    cluster.agree("abc", 300);
    "abc".chars().for_each(|member| cluster.restart(member));
    cluster.start('d');
    cluster.until_view("abcd");
    assert!("abcd".chars().all(|member| cluster.node(member).skipped()));
    assert_level(&cluster, "abcd", 2);

    let Node { me, mut storage, .. } = cluster.kill('b');
    "acd".chars().for_each(|member| _ = cluster.kill(member));
    let stored = storage.load().unwrap();
    let write = stored.recover(&me, stored.group().unwrap().recovered(0)).unwrap();
    assert_eq!(write.level(), Level(2));
    storage.serve(Request::Write(write));
    cluster.boot(me, storage);
    cluster.until_view("b");
    assert_level(&cluster, "b", 2);
}

#[test]
fn a_member_that_restarts_below_its_stored_level_stops() {
    let mut cluster = Cluster::on_disk("a", allowing(2));
    cluster.config = allowing(1);
    cluster.restart('a');
    cluster.run(SECOND);
    assert_eq!(cluster.node('a').events, [BELOW, Event::Left]);
}

#[test]
fn a_declaration_does_not_outlive_its_process() {
    let mut cluster = Cluster::on_disk("abc", allowing(1));
    allow(&mut cluster, "ac", 2);
    cluster.run(SECOND);
    let Node { me, storage, .. } = cluster.lose('c');
    allow(&mut cluster, "b", 2);
    cluster.run(5 * SECOND);
    assert_level(&cluster, "ab", 1);
    assert_eq!(cluster.node('b').layer.lacking(Level(2)), [name('c')]);

    cluster.boot(me, storage);
    cluster.run(5 * SECOND);
    assert_level(&cluster, "abc", 1);
    allow(&mut cluster, "c", 2);
    cluster.run(100 * MS);
    assert_level(&cluster, "abc", 2);
}

#[test]
fn a_learner_holds_the_level_down() {
    let mut cluster = Cluster::on_disk("abc", allowing(1));
    cluster.sim.filter(|from, to, _| (from, to) != (&name('d'), &name('b')));
    cluster.start('d');
    cluster.run(SECOND);
    allow(&mut cluster, "abc", 2);
    cluster.run(3 * SECOND);
    assert_eq!(cluster.node('a').members(), "abc");
    assert_eq!(cluster.node('a').layer.lacking(Level(2)), [name('d')]);
    assert_level(&cluster, "abc", 1);
}

#[test]
fn a_member_that_confirmed_and_then_restarts_lower_stores_nothing_of_the_rise() {
    for messages in [0, 300] {
        let mut cluster = Cluster::on_disk("abc", allowing(1));
        // Only the log or a snapshot can tell `c`.
        cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("BelowLevel"));
        allow(&mut cluster, "abc", 2);
        cluster.until(|it| it.node('a').storage.load().unwrap().level() == Level(2));
        let Node { me, storage, .. } = cluster.lose('c');
        cluster.send_numbers('a', 0..messages);
        cluster.agree("ab", messages);
        cluster.boot(me, storage);
        cluster.until(|cluster| cluster.node('c').has_left());
        assert!(cluster.node('c').events.contains(&BELOW));
        assert_level(&cluster, "c", 1);
    }
}

#[test]
fn a_rise_survives_the_loss_of_its_leader_at_any_step() {
    for steps in 0..40 {
        let mut cluster = Cluster::on_disk("abc", allowing(1));
        allow(&mut cluster, "abc", 2);
        cluster.step(steps);
        cluster.config = allowing(2);
        cluster.restart('a');
        cluster.run(5 * SECOND);
        assert_level(&cluster, "abc", 2);
    }
}

#[test]
fn a_joiner_that_asks_while_a_rise_is_uncommitted_is_never_enrolled() {
    let mut cluster = Cluster::on_disk("abc", allowing(1));
    allow(&mut cluster, "abc", 2);
    cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("[Level("));
    cluster.run(50 * MS);
    assert_eq!(cluster.node('a').storage.load().unwrap().level(), Level(2));
    cluster.start('d');
    cluster.run(50 * MS);
    assert_eq!(cluster.node('a').layer.level(), Level::FIRST);
    assert_eq!(cluster.node('a').layer.contacts().len(), 2);
    cluster.sim.filter(|_, _, _| true);
    cluster.until(|cluster| cluster.node('d').events.contains(&BELOW));
}

#[test]
fn a_group_that_regroups_keeps_its_level() {
    let config = allowing(2).founding(Policy::default().regroup(true));
    let mut cluster = Cluster::in_memory("abc", config);
    "bc".chars().for_each(|member| _ = cluster.kill(member));
    "bc".chars().for_each(|member| cluster.start(member));
    cluster.until(|it| it.node('a').events.iter().any(|it| matches!(it, Event::Regrouped(_))));
    assert_eq!(cluster.node('a').layer.level(), Level(2));
}

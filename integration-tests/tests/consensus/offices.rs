//! Observers, and appointments to lead, vote and observe.

use std::{cell::RefCell, rc::Rc};

use ordercast_protocol::{Broadcast, Event, Group, Ineligible, Level, Office, Protocol};
use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, MS, SECOND, name, numbered};

fn config() -> Config {
    Config::default().highest_level(Level::SECOND).retain_bytes(20_000)
}

/// The voters, and after a `+` the observers, as `at` sees them.
fn offices(cluster: &Cluster, at: char) -> String {
    let node = cluster.node(at);
    let observers = node.view().into_iter().flat_map(|view| &view.observers);
    format!("{}+{}", node.members(), String::from_iter(observers.map(|it| it.name.as_str())))
}

#[track_caller]
fn until_offices(cluster: &mut Cluster, expected: &str) {
    cluster
        .until(|it| expected.chars().filter(|at| *at != '+').all(|at| offices(it, at) == expected));
}

fn observed(mut cluster: Cluster, observers: &str) -> Cluster {
    cluster.config = cluster.config.observer(true);
    for observer in observers.chars() {
        cluster.start(observer);
        cluster.until(|it| it.node(observer).view().is_some());
    }
    cluster.config = cluster.config.observer(false);
    cluster.run(SECOND);
    cluster
}

fn appoint(
    cluster: &mut Cluster,
    by: char,
    member: char,
    office: Office,
) -> Result<(), Ineligible> {
    cluster.with(by, |node, now| node.layer.appoint(now, &name(member), office, now + 5 * SECOND))
}

fn was_disturbed(cluster: &Cluster, member: char) -> bool {
    cluster
        .node(member)
        .events
        .iter()
        .any(|it| matches!(it, Event::Excluded | Event::Unconfirmed(_)))
}

#[test]
fn observers_deliver_and_send_and_make_no_majority() {
    let mut cluster = observed(Cluster::on_disk("abc", config()), "xyz");
    until_offices(&mut cluster, "abc+xyz");
    cluster.send_numbers('x', 0..10);
    cluster.agree("abcxyz", 10);

    cluster.isolate("axyz");
    cluster.send('a', "needs a second voter");
    cluster.run(10 * SECOND);
    assert!("axyz".chars().all(|it| cluster.node(it).state.len() == 10));
    assert!(["b", "c"].contains(&&*cluster.leaders()));
    cluster.sim.heal();
    cluster.agree("abcxyz", 11);
}

#[test]
fn voters_never_wait_for_an_observer_and_one_that_has_fallen_off_the_log_gets_a_snapshot() {
    let time_with = |hinder: fn(&mut Cluster)| {
        let mut cluster =
            observed(Cluster::in_memory("abc", config().buffer(64, 8_000).unwrap()), "x");
        hinder(&mut cluster);
        let start = cluster.sim.now();
        cluster.send_numbers('b', 0..3_000);
        cluster.until(|it| it.node('a').state.len() == 3_000);
        let time = cluster.sim.now().since(start);
        cluster.sim.heal();
        cluster.sim.resume(&name('x'));
        cluster.with('x', |node, _| node.appetite = usize::MAX);
        assert_eq!(cluster.agree("abcx", 3_000), numbered(0..3_000));
        assert!(!was_disturbed(&cluster, 'x'));
        let events = &cluster.node('x').events;
        (time, events.iter().filter(|it| matches!(it, Event::Deliver(_))).count())
    };
    let (usual, _) = time_with(|_| {});
    for hinder in [
        |it: &mut Cluster| it.sim.pause(&name('x')),
        |it: &mut Cluster| it.with('x', |node, _| node.appetite = 0),
        |it: &mut Cluster| it.sim.throttle(&name('a'), &name('x'), 20_000),
    ] {
        let (time, deliveries) = time_with(hinder);
        assert!(
            time < usual * 11 / 10 && deliveries < 3_000,
            "{time:?}, not {usual:?}: {deliveries}"
        );
    }
}

#[test]
fn a_silent_observer_is_dropped_and_comes_back_as_one() {
    let mut cluster = observed(Cluster::on_disk("abc", config()), "x");
    appoint(&mut cluster, 'a', 'c', Office::Observer).unwrap();
    until_offices(&mut cluster, "ab+xc");
    cluster.isolate("ab");
    cluster.until(|it| offices(it, 'a') == "ab+");
    cluster.send_numbers('a', 0..5);
    cluster.sim.heal();
    cluster.agree("abcx", 5);
    assert!(["ab+xc", "ab+cx"].contains(&&*offices(&cluster, 'c')));
}

#[test]
fn a_durable_observer_keeps_its_place_through_a_restart() {
    let mut cluster = observed(Cluster::on_disk("abc", config()), "x");
    cluster.run(20 * SECOND);
    let (view, node) = (cluster.node('a').view().cloned(), cluster.kill('x'));
    cluster.run(2 * SECOND);
    cluster.boot(node.me, node.storage);
    cluster.send('x', "back");
    cluster.agree("abcx", 1);
    assert_eq!(cluster.node('x').view().cloned(), view);
}

#[test]
fn a_member_changes_its_office_under_load_with_none_of_its_messages_in_doubt() {
    let mut cluster = observed(Cluster::on_disk("abc", config()), "x");
    let steps = [
        ('b', 'x', Office::Voter, "abcx+"),
        ('x', 'a', Office::Observer, "bcx+a"),
        ('a', 'x', Office::Observer, "bc+ax"),
        ('a', 'a', Office::Voter, "bca+x"),
    ];
    let mut sent = 0;
    for (by, member, office, expected) in steps {
        appoint(&mut cluster, by, member, office).unwrap();
        while "abcx".chars().any(|at| offices(&cluster, at) != expected) {
            assert!(sent < 2_000, "{member} never became {office}");
            cluster.send_numbers(member, sent..sent + 1);
            cluster.run(MS);
            sent += 1;
        }
        assert_eq!(cluster.agree("abcx", sent), numbered(0..sent));
    }
    assert!("abcx".chars().all(|it| !was_disturbed(&cluster, it)));
}

#[test]
fn a_transfer_takes_a_few_round_trips_and_loses_nothing() {
    let mut cluster = observed(Cluster::on_disk("abc", config()), "x");
    let mut sent = 0;
    for (by, heir) in [('x', 'b'), ('b', 'c'), ('a', 'a'), ('c', 'a')] {
        let start = cluster.sim.now();
        appoint(&mut cluster, by, heir, Office::Leader).unwrap();
        while cluster.leaders() != heir.to_string() {
            assert!(cluster.sim.now().since(start) < 50 * MS, "{heir} does not lead");
            cluster.send_numbers('x', sent..sent + 5);
            cluster.run(MS);
            sent += 5;
        }
        assert_eq!(cluster.agree("abcx", sent), numbered(0..sent));
        assert_eq!(cluster.node('x').layer.leader(), Some(name(heir)));
    }
}

#[test]
fn a_transfer_to_a_voter_that_is_down_pauses_nothing_and_lapses() {
    let mut cluster = Cluster::on_disk("abc", config());
    let node = cluster.kill('c');
    appoint(&mut cluster, 'b', 'c', Office::Leader).unwrap();
    for count in 1..=60 {
        cluster.send('b', "goes on");
        assert!(cluster.until(|it| it.node('b').state.len() == count) < 20 * MS);
        cluster.run(100 * MS);
    }
    cluster.boot(node.me, node.storage);
    cluster.run(5 * SECOND);
    assert_eq!(cluster.leaders(), "a");
}

#[test]
fn a_late_copy_of_an_appointment_undoes_no_later_one() {
    let mut cluster = Cluster::on_disk("abc", config());
    let copies = Rc::new(RefCell::new(Vec::new()));
    let kept = copies.clone();
    cluster.sim.filter(move |from, _, message| {
        kept.borrow_mut().extend(
            format!("{message:?}").contains("Appoint").then(|| (from.clone(), message.clone())),
        );
        true
    });
    // The first copies come in their own term, and the others in a later one.
    for appointments in [
        [('c', Office::Observer), ('c', Office::Voter)],
        [('c', Office::Leader), ('a', Office::Leader)],
    ] {
        for (member, office) in appointments {
            appoint(&mut cluster, 'b', member, office).unwrap();
            cluster.run(SECOND);
        }
        let view = cluster.node('a').view().cloned();
        let copies = copies.take();
        assert!(copies.len() >= 2 && view.as_ref().unwrap().id == 3);
        for (from, message) in copies {
            cluster.with('a', |node, now| node.handle_message(now, from, message)).unwrap();
            cluster.run(SECOND);
            assert_eq!((cluster.node('a').view(), &*cluster.leaders()), (view.as_ref(), "a"));
        }
    }
}

#[test]
fn what_the_view_rules_out_is_refused_at_once() {
    let mut cluster = observed(Cluster::in_memory("a", config()), "x");
    assert_eq!(appoint(&mut cluster, 'x', 'x', Office::Leader), Err(Ineligible::NoVote));
    assert_eq!(appoint(&mut cluster, 'x', 'a', Office::Observer), Err(Ineligible::LastVoter));
    assert_eq!(appoint(&mut cluster, 'a', 'z', Office::Voter), Err(Ineligible::NoSuchMember));
}

#[test]
fn below_level_2_an_observer_is_told_who_keeps_it_out() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    for member in "ab".chars() {
        cluster.with(member, |node, now| node.layer.allow_level(now, Level::SECOND));
    }
    cluster.config = config().observer(true);
    cluster.start('x');
    cluster.run(5 * SECOND);
    assert_eq!(appoint(&mut cluster, 'a', 'b', Office::Leader), Err(Ineligible::NeedsLevel));
    assert_eq!(cluster.node('x').layer.lacking(Level::SECOND), [name('c')]);
    assert!(cluster.with('x', |node, _| node.layer.broadcast("early".into())).is_err());
    assert_eq!(offices(&cluster, 'a'), "abc+");

    cluster.with('c', |node, now| node.layer.allow_level(now, Level::SECOND));
    until_offices(&mut cluster, "abc+x");
}

#[test]
fn a_process_takes_the_place_of_its_namesake_in_either_office() {
    let mut cluster = observed(Cluster::in_memory("ab", config()), "x");
    for (is_observer, expected) in [(false, "abx+"), (true, "ab+x"), (true, "ab+x")] {
        cluster.config = config().observer(is_observer);
        cluster.restart('x');
        until_offices(&mut cluster, expected);
    }
    cluster.with('x', |node, now| node.layer.leave(now));
    assert!(cluster.until(|it| it.node('x').has_left() && offices(it, 'a') == "ab+") < 50 * MS);
}

#[test]
fn a_demoted_voter_that_was_dropped_asks_to_observe_before_it_has_replayed_its_log() {
    let mut cluster = Cluster::on_disk("abc", config());
    cluster.send_numbers('a', 0..5);
    cluster.agree("abc", 5);
    appoint(&mut cluster, 'a', 'c', Office::Observer).unwrap();
    until_offices(&mut cluster, "ab+c");
    cluster.run(SECOND);
    let node = cluster.kill('c');
    until_offices(&mut cluster, "ab+");
    cluster.appetite = 1;
    cluster.boot(node.me, node.storage);
    cluster.run(5 * SECOND);
    assert_eq!(offices(&cluster, 'a'), "ab+c");
}

#[test]
fn a_leader_keeps_the_lead_while_its_demotion_could_not_be_committed() {
    let mut cluster = Cluster::on_disk("abc", config());
    cluster.kill('c');
    appoint(&mut cluster, 'a', 'a', Office::Observer).unwrap();
    appoint(&mut cluster, 'b', 'b', Office::Observer).unwrap();
    for _ in 0..1_000 {
        cluster.run(MS);
        assert_eq!((&*cluster.leaders(), &*offices(&cluster, 'b')), ("a", "abc+"));
    }
}

fn healing(voters: &'static str, observers: &str) -> Cluster {
    let mut cluster =
        observed(Cluster::on_disk(voters, config().heal_after(5 * SECOND)), observers);
    // A refused redial must not count as silence since the leader was elected.
    cluster.run(10 * SECOND);
    cluster
}

#[test]
fn a_voter_that_stays_dead_is_swapped_for_an_observer_and_not_before_its_time() {
    for (dead, healed) in [('c', "abx+y"), ('a', "bcx+y")] {
        let mut cluster = healing("abc", "xy");
        cluster.kill(dead);
        cluster.run(4 * SECOND);
        assert_eq!(offices(&cluster, 'x'), "abc+xy");
        until_offices(&mut cluster, healed);
        let sizes = cluster.node('b').events.iter().filter_map(|event| match event {
            Event::View(view) => Some(view.members.len()),
            _ => None,
        });
        assert_eq!(sizes.min(), Some(3));
        // The group now survives a second death.
        cluster.kill('b');
        cluster.send('x', "still here");
        cluster.agree("xy", 1);
    }
}

#[test]
fn nothing_heals_without_a_majority_or_without_an_observer_that_has_caught_up() {
    let mut cluster = healing("abc", "xy");
    "bc".chars().for_each(|voter| drop(cluster.kill(voter)));
    cluster.run(30 * SECOND);
    assert_eq!(offices(&cluster, 'a'), "abc+xy");

    let mut cluster = healing("abc", "x");
    cluster.kill('c');
    cluster.run(3 * SECOND);
    cluster.isolate("x");
    cluster.run(30 * SECOND);
    assert_eq!(offices(&cluster, 'a'), "abc+");
    cluster.sim.heal();
    until_offices(&mut cluster, "abx+");
}

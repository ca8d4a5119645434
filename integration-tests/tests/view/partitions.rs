//! Cut links, stalls and slow applications.

use ordercast_protocol::{Group, Reason};
use ordercast_view::{Config, causal, sequencer, vote};

use crate::cluster::{Cluster, millis, name};

#[test]
fn one_cut_link_costs_one_view_change_and_its_repair_another() {
    for cuts in [&[("a", "c")][..], &[("c", "a")], &[("a", "c"), ("c", "a")]] {
        let mut cluster = Cluster::new("abc", vote);
        cuts.iter().for_each(|(from, to)| cluster.cut(from, to));
        cluster.run(millis(60_000));
        assert_eq!((cluster.view_count(), cluster.members('b').len()), (2, 2), "{cuts:?}");
        cluster.sim.heal();
        cluster.run(millis(60_000));
        assert_eq!((cluster.view_count(), cluster.agreed_members("abc").len()), (3, 3), "{cuts:?}");
    }
}

#[test]
fn a_member_that_is_cut_off_says_so_gets_its_messages_back_and_rejoins() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.sim.partition(&[name('c')]);
    cluster.send('c', "unheard");
    cluster.run(millis(3_000));
    assert_eq!(cluster.waits('c')[0].1, Reason::Majority);
    assert_eq!((cluster.members('c'), cluster.agreed_members("ab")), ("abc".into(), "ab".into()));
    cluster.send('a', "meanwhile");
    cluster.sim.heal();
    cluster.run(millis(2_000));
    assert_eq!(cluster.agreed_state("abc"), ["meanwhile"]);
    let c = cluster.app('c');
    assert_eq!((c.exclusions, &c.unconfirmed[..]), (1, &["unheard".to_owned()][..]));
    assert_ne!(c.views[0].members[2].incarnation, c.views[1].members[2].incarnation);
}

#[test]
fn an_even_split_installs_nothing_and_heals_with_nobody_excluded() {
    let mut cluster = Cluster::new("abcd", sequencer);
    cluster.sim.partition(&[name('a'), name('b')]);
    cluster.send('d', "patient");
    cluster.run(millis(60_000));
    cluster.sim.heal();
    cluster.run(millis(5_000));
    assert_eq!((cluster.view_count(), cluster.agreed_state("abcd")), (1, vec!["patient".into()]));
}

#[test]
fn a_causal_group_rides_out_a_partition_for_as_long_as_its_buffers_last() {
    let stack = ordercast_causal::Config::default().buffer(4, 1 << 20);
    let mut cluster = Cluster::configured("abc", Config::default().stack(stack), causal);
    cluster.sim.partition(&[name('c')]);
    cluster.send('a', "left");
    cluster.send('c', "right");
    cluster.run(millis(60_000));
    assert_eq!(
        (cluster.agreed_state("ab"), cluster.agreed_state("c")),
        (vec!["left".into()], vec!["right".into()])
    );
    cluster.sim.heal();
    cluster.run(millis(2_000));
    assert_eq!(
        (cluster.view_count(), cluster.app('a').state.len(), cluster.app('c').state.len()),
        (1, 2, 2)
    );

    cluster.sim.partition(&[name('c')]);
    (0..5).for_each(|_| cluster.send('a', "filler"));
    cluster.run(millis(3_000));
    assert_eq!((cluster.agreed_members("ab"), cluster.agreed_state("b").len()), ("ab".into(), 7));
}

#[test]
fn a_machine_that_stalls_all_members_excludes_none() {
    let mut cluster = Cluster::new("abc", sequencer);
    "abc".chars().for_each(|member| cluster.sim.pause(&name(member)));
    cluster.run(millis(30_000));
    for member in "abc".chars() {
        cluster.sim.resume(&name(member));
        cluster.run(millis(400));
    }
    cluster.run(millis(5_000));
    assert_eq!(cluster.view_count(), 1);
}

#[test]
fn a_stalled_application_stays_in_and_view_changes_do_not_grow_its_backlog() {
    let stack = ordercast_causal::Config::default().buffer(2, 1 << 20);
    let mut cluster = Cluster::configured("abc", Config::default().stack(stack), sequencer);
    cluster.app('b').stalled = true;
    let (line, mut accepted) = ("x".repeat(40_000), Vec::new());
    for _ in 0..6 {
        accepted.push((0..99).take_while(|_| cluster.try_send('a', &line)).count());
        cluster.run(millis(5_000));
        assert_eq!(cluster.waits('a')[0], ("b".into(), Reason::Application));
        cluster.with('a', |layer, now| layer.remove(now, &name('c')));
        cluster.run(millis(2_000));
        assert_eq!(cluster.members('a'), "abc");
    }
    assert!(accepted[0] > 0 && accepted[1..] == [0; 5], "{accepted:?}");
    cluster.app('b').stalled = false;
    cluster.run(millis(2_000));
    assert_eq!(cluster.agreed_state("abc").len(), accepted[0]);
    assert!(cluster.try_send('a', &line));
}

#[test]
fn an_idle_group_sends_only_heartbeats() {
    let mut cluster = Cluster::new("abc", vote);
    cluster.send('a', "once");
    cluster.run(millis(1_000));
    let before = cluster.sim.tally().sent;
    cluster.run(millis(10_000));
    assert_eq!(cluster.sim.tally().sent - before, 6 * 40, "six links, four beats a second");
}

#[test]
fn an_excluded_member_sends_nothing_until_its_application_has_the_new_state() {
    let mut cluster = Cluster::new("abc", causal);
    cluster.sim.partition(&[name('c')]);
    cluster.send('c', "discarded");
    cluster.with('a', |layer, now| layer.remove(now, &name('c')));
    cluster.run(millis(3_000));
    cluster.app('c').stalled = true;
    cluster.sim.heal();
    cluster.run(millis(3_000));
    assert_eq!(cluster.agreed_members("ab"), "abc");
    assert_eq!(cluster.app('c').state, ["discarded"]);
    assert!(!cluster.try_send('c', "its effect"));

    cluster.app('c').stalled = false;
    cluster.run_until(|it| it.try_send('c', "fresh"));
    cluster.run(millis(100));
    assert_eq!(cluster.agreed_state("abc"), ["fresh"]);
    assert_eq!(cluster.app('c').unsettled, ["discarded"]);
}

#[test]
fn a_survivor_that_missed_the_decision_learns_it_from_the_excluded_member() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.sim.hold(&name('b'), &name('c'));
    for asker in ['b', 'c'] {
        cluster.with(asker, |layer, now| layer.remove(now, &name('a')));
    }
    // From the moment that b knows the decision, c hears nothing of b, and at first nothing of a.
    cluster.sim.cut(&name('a'), &name('c'));
    let deadline = cluster.sim.now() + millis(1_000);
    while cluster.members('b') != "bc" {
        let packets = cluster.sim.take(&name('b'), &name('c'));
        packets.into_iter().for_each(|packet| cluster.sim.deliver(packet));
        assert!(cluster.step(deadline));
    }
    cluster.run(millis(100));
    assert_eq!((cluster.members('c').as_str(), cluster.app('a').exclusions), ("abc", 1));
    cluster.sim.heal();
    cluster.run(millis(1_000));
    assert_eq!(cluster.members('c'), "bc");
}

#[test]
fn asking_to_remove_a_live_member_that_the_majority_needs_does_not_stop_the_group() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.send('b', "patient");
    cluster.sim.crash(&name('c'));
    cluster.with('b', |layer, now| layer.remove(now, &name('a')));
    cluster.run(millis(8_000));
    // It votes for its own removal, and joins again as the youngest.
    assert_eq!(
        (cluster.agreed_members("ab"), cluster.agreed_state("ab")),
        ("ba".into(), vec!["patient".into()])
    );
}

#[test]
fn a_removal_that_no_majority_heard_lapses_when_its_member_turns_out_to_live() {
    let mut cluster = Cluster::new("abc", sequencer);
    "ab".chars().for_each(|member| cluster.sim.partition(&[name(member)]));
    cluster.with('b', |layer, now| layer.remove(now, &name('a')));
    cluster.run(millis(8_000));
    cluster.sim.heal();
    cluster.cut("b", "ac");
    cluster.run(millis(300));
    cluster.sim.heal();
    cluster.run(millis(8_000));
    assert_eq!(cluster.app('a').exclusions, 0);
}

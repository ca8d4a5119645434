//! Crashes before and during a view change. `a` is the first sequencer.

use std::cell::Cell;
use std::rc::Rc;

use ordercast_protocol::{Group, Reason};
use ordercast_view::{Config, fifo, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, millis, name};

#[test]
fn orders_that_one_survivor_saw_stand_and_new_messages_come_last() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.cut("a", "c");
    cluster.send('c', "c1");
    cluster.run(millis(2));
    cluster.send('b', "b1");
    cluster.run(millis(5));
    assert_eq!((cluster.app('b').state.len(), cluster.app('c').state.len()), (2, 0));

    cluster.sim.crash(&name('a'));
    cluster.sim.hold(&name('c'), &name('b'));
    ["c2", "c3"].into_iter().for_each(|line| cluster.send('c', line));
    let late = cluster.sim.take(&name('c'), &name('b'));
    cluster.sim.release_all();
    cluster.kill('a');
    late.into_iter().rev().for_each(|packet| cluster.sim.deliver(packet));
    cluster.run_until(|cluster| cluster.try_send('c', "c4"));
    cluster.run(millis(1_000));
    assert_eq!(cluster.agreed_members("bc"), "bc");
    assert_eq!(cluster.agreed_state("bc"), ["c1", "b1", "c2", "c3", "c4"]);
}

#[test]
fn a_cut_does_not_die_with_the_only_holder_of_a_message() {
    let mut cluster = Cluster::new("abcde", fifo);
    // Only e gets a's message, and e's data never leaves it: just its heartbeats and its report do.
    let reported = Rc::new(Cell::new(false));
    let seen = reported.clone();
    cluster.sim.filter(move |from, _, message| {
        seen.set(
            seen.get() || (*from == name('e') && format!("{message:?}").contains("report: [1,")),
        );
        *from != name('e') || message.data().is_none()
    });
    cluster.cut("a", "bcd");
    cluster.send('a', "rare");
    cluster.run(millis(2));
    assert_eq!(cluster.app('e').state, ["rare"]);
    cluster.kill('a');
    cluster.with('b', |layer, now| layer.remove(now, &name('a')));
    cluster.run(millis(500));
    assert!(reported.get());
    assert_eq!(cluster.view_count(), 1, "nobody may propose a cut that only e holds");

    cluster.sim.crash(&name('e'));
    cluster.run(millis(4_000));
    cluster.send('b', "after");
    cluster.run(millis(100));
    assert_eq!(cluster.agreed_members("bcd"), "bcd");
    assert_eq!(cluster.agreed_state("bcd"), ["after"]);
}

#[test]
fn a_suspected_sequencer_cannot_safely_deliver_past_the_cut() {
    let mut cluster = Cluster::configured("abc", Config::default().safe(true), sequencer);
    // Only data flows at first, so b and c stay frozen, and a does not learn of it.
    let data_only = Rc::new(Cell::new(true));
    let flag = data_only.clone();
    cluster.sim.filter(move |_, _, message| !flag.get() || message.data().is_some());
    for member in ['b', 'c'] {
        cluster.with(member, |layer, now| layer.remove(now, &name('a')));
    }
    cluster.send('a', "late");
    cluster.run(millis(500));
    assert!(cluster.agreed_state("abc").is_empty(), "b and c hold it, but must not say so");

    cluster.cut("a", "bc");
    data_only.set(false);
    cluster.run_until(|cluster| cluster.try_send('b', "next"));
    cluster.sim.heal();
    cluster.run(millis(3_000));
    assert_eq!(cluster.agreed_state("abc"), ["next"]);
    assert_eq!(cluster.app('a').unconfirmed, ["late"]);
}

/// The second crash falls after each step of the change in turn, among them the moment at which a
/// majority has accepted the proposal of `b` and nobody knows that yet. The last packets of the
/// first to die arrive once the others have taken `late` steps, before or after they suspect it.
fn survives_a_second_crash_at_every_step<G: Layer>(victim: char, late: usize, make: Make<G>) {
    let mut stages = std::collections::BTreeSet::new();
    for steps in 0..2_000 {
        let mut cluster = Cluster::new("abcde", make);
        let agreeing = Rc::new(Cell::new(false));
        let seen = agreeing.clone();
        cluster.sim.filter(move |_, _, message| {
            seen.set(seen.get() || format!("{message:?}").contains("Agree"));
            true
        });
        "bcde".chars().for_each(|member| cluster.sim.hold(&name('a'), &name(member)));
        "abcde".chars().for_each(|member| cluster.send(member, &member.to_string()));
        let take = |member| cluster.sim.take(&name('a'), &name(member));
        let mut last_packets: Vec<_> = "bcde".chars().flat_map(take).collect();
        assert!(!last_packets.is_empty());
        cluster.kill('a');
        let limit = cluster.sim.now() + millis(4_000);
        for step in 0..steps {
            if step == late {
                last_packets.drain(..).for_each(|packet| cluster.sim.deliver(packet));
            }
            cluster.step(limit);
        }
        let installed = cluster.view_count() > 1;
        stages.insert((agreeing.get(), installed));
        cluster.sim.filter(|_, _, _| true);
        cluster.sim.crash(&name(victim));
        last_packets.into_iter().for_each(|packet| cluster.sim.deliver(packet));
        cluster.run(millis(4_000));
        let survivors = "bcde".replace(victim, "");
        assert_eq!(cluster.agreed_members(&survivors), survivors, "after {steps} steps");
        let state = cluster.agreed_state(&survivors);
        assert!(survivors.chars().all(|it| state.contains(&it.to_string())), "after {steps} steps");
        if installed {
            break;
        }
    }
    assert_eq!(
        stages,
        [(false, false), (true, false), (true, true)].into(),
        "before, in and after"
    );
}

#[test]
fn a_view_has_one_content_whenever_its_proposer_or_a_voter_dies() {
    for late in [0, 30, usize::MAX] {
        survives_a_second_crash_at_every_step('b', late, sequencer);
        survives_a_second_crash_at_every_step('e', late, vote);
    }
}

#[test]
fn delivery_resumes_in_a_few_round_trips_after_a_refusal_and_in_the_timeout_without() {
    for (refused, limit) in [(true, 20), (false, 2_300)] {
        let mut cluster = Cluster::new("abc", sequencer);
        cluster.sim.crash(&name('a'));
        cluster.send('c', "waiting");
        refused.then(|| cluster.kill('a'));
        let took = cluster.run_until(|cluster| !cluster.app('c').state.is_empty());
        assert!(took < millis(limit), "{took:?} of simulated time");
    }
}

#[test]
fn survivors_without_a_majority_say_so_and_a_restart_of_all_founds_anew() {
    let mut cluster = Cluster::new("abc", sequencer);
    let old_group = cluster.with('c', |layer, _| layer.group_id());
    "ab".chars().for_each(|member| cluster.kill(member));
    "ab".chars().for_each(|member| cluster.start(member));
    cluster.run(millis(10_000));
    assert_eq!(cluster.view_count(), 1);
    assert_eq!(
        cluster.waits('c')[..2],
        [("a".into(), Reason::Majority), ("b".into(), Reason::Majority)]
    );

    cluster.forget_views();
    cluster.start('c');
    cluster.run(millis(2_000));
    assert_eq!(cluster.agreed_members("abc"), "abc");
    assert_ne!(cluster.with('c', |layer, _| layer.group_id()), old_group);
}

#[test]
fn a_barrier_outlasts_a_view_change_and_needs_safe_total_order() {
    let mut cluster = Cluster::configured("abc", Config::default().safe(true), sequencer);
    cluster.sim.crash(&name('a'));
    assert!(cluster.with('c', |layer, _| layer.barrier()));
    cluster.run(millis(1_000));
    assert_eq!(cluster.app('c').barriers, 0);
    cluster.run(millis(3_000));
    assert_eq!(cluster.app('c').barriers, 1);
    assert!(!Cluster::new("a", sequencer).with('a', |layer, _| layer.barrier()));
}

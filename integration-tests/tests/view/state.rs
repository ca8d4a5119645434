//! Who gives a joiner the application's state, and what happens if nobody can.

use ordercast_protocol::{Group, Halt, Member, Start, Time, founding::Policy};
use ordercast_total::consensus::{self, Consensus};
use ordercast_view::{Config, fifo, sequencer};

use crate::cluster::{Cluster, Layer, Make, consensus, millis, name};

/// A group in which only the members in `stateful` have a state, and one line has been delivered.
fn mixed<G: Layer>(stateful: &str, make: Make<G>) -> Cluster<G> {
    let mut cluster = Cluster::unstarted("abc", Config::default(), make);
    for member in "abc".chars() {
        cluster.start(member);
        cluster.declare_state(member, stateful.contains(member));
    }
    cluster.run_until(|cluster| cluster.try_send('b', "before"));
    cluster.run(millis(1_000));
    cluster
}

fn fetches_from_a_member_with_state<G: Layer>(make: Make<G>) {
    for (stateful, is_told) in ["a", "b", "c"].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let mut cluster = mixed(stateful, make);
        // A joiner that is not told who lacks a state will ask such a member.
        cluster
            .sim
            .filter(move |_, _, message| is_told || !format!("{message:?}").contains("NoState"));
        cluster.start('d');
        cluster.run_until(|cluster| cluster.members('d').len() == 4);
        assert_eq!(cluster.app('d').state, ["before"], "only {stateful} has a state");
    }
}

#[test]
fn a_member_that_has_no_state_is_never_the_source_of_one() {
    fetches_from_a_member_with_state(sequencer);
    fetches_from_a_member_with_state(fifo);
    fetches_from_a_member_with_state(consensus);
}

fn admits_without_any_state<G: Layer>(make: Make<G>) {
    let mut cluster = mixed("", make);
    cluster.start('d');
    cluster.declare_state('d', false);
    cluster.run_until(|cluster| cluster.try_send('d', "after"));
    cluster.run(millis(100));
    assert_eq!(cluster.app('d').state, ["after"]);
}

#[test]
fn a_group_in_which_nobody_has_a_state_admits_joiners() {
    admits_without_any_state(sequencer);
    admits_without_any_state(consensus);
}

fn gives_up_without_donors<G: Layer>(make: Make<G>, leaves: bool) {
    let mut cluster = Cluster::new("a", make);
    cluster.send('a', &"x".repeat(4 << 20));
    cluster.run(millis(1_000));
    cluster.start('b');
    cluster.throttle(200_000);
    cluster.run(millis(2_000));
    if leaves {
        cluster.with('a', |layer, now| layer.leave(now));
        cluster.run_until(|cluster| cluster.app('a').left);
    }
    cluster.sim.crash(&name('a'));
    // The port goes on refusing, also after the packets that were queued have arrived.
    cluster.run_until(|cluster| {
        cluster.kill('a');
        cluster.app('b').left
    });
    assert_eq!((cluster.app('b').halt, cluster.app('b').state.len()), (Some(Halt::NoDonor), 0));
}

#[test]
fn a_joiner_whose_donors_have_all_gone_gives_up() {
    for leaves in [true, false] {
        gives_up_without_donors(sequencer, leaves);
        gives_up_without_donors(consensus, leaves);
    }
}

fn only_a_has_a_state(me: Member, start: Start, _: Config, seed: u64, now: Time) -> Consensus {
    let policy = Policy::default().state((me.name == name('a')).then(|| "basis".into()));
    Consensus::new(me, start, consensus::Config::default().founding(policy), seed, now)
}

#[test]
fn founders_start_over_if_the_only_founding_state_is_lost_before_it_is_passed_on() {
    let mut cluster = Cluster::unstarted("abcde", Config::default(), only_a_has_a_state);
    cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("Chunk"));
    "abcde".chars().for_each(|member| cluster.start(member));
    cluster.run(millis(600));
    assert_eq!((cluster.members('a').len(), cluster.members('b').len()), (5, 0));
    cluster.kill('a');
    cluster.forget_views();
    cluster.run_until(|cluster| {
        "bcde".chars().all(|member| cluster.with(member, |layer, _| layer.group_id().is_none()))
    });
    cluster.sim.filter(|_, _, _| true);
    cluster.start('a');
    cluster.run_until(|cluster| "abcde".chars().all(|it| cluster.members(it).len() == 5));
    assert_eq!(cluster.agreed_state("bcde"), ["basis"]);
}

//! What operators and applications do to a running group.

use ordercast_protocol::{Event, Group, Halt, Reason};
use ordercast_view::{Config, causal, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, consensus, millis, name};

fn removes_only_the_member_named<G: Layer>(make: Make<G>) {
    for (asked, removed) in [('c', 'a'), ('a', 'c'), ('b', 'a'), ('c', 'b')] {
        let mut cluster = Cluster::new("abc", make);
        cluster.run(millis(2_000));
        assert!(cluster.with(asked, |layer, now| layer.remove(now, &name(removed))));
        cluster.run(millis(8_000));
        for member in "abc".chars() {
            let exclusions = cluster.app(member).exclusions;
            assert_eq!(exclusions, usize::from(member == removed), "{asked} removes {removed}");
        }
    }
}

#[test]
fn removing_a_live_member_of_an_idle_group_excludes_only_that_member() {
    removes_only_the_member_named(sequencer);
    removes_only_the_member_named(vote);
    removes_only_the_member_named(causal);
    removes_only_the_member_named(consensus);
}

fn stops_when_replaced<G: Layer>(make: Make<G>) {
    let mut cluster = Cluster::new("abc", make);
    let frozen = cluster.sim.crash(&name('c')).unwrap();
    cluster.run(millis(3_500));
    cluster.start('c');
    cluster.run(millis(2_000));
    assert_eq!(cluster.agreed_members("abc"), "abc");

    // The first process wakes, and its links take the place of the second's.
    cluster.sim.add(name('c'), frozen);
    cluster.run_until(|cluster| cluster.app('c').left);
    assert_eq!(cluster.app('c').halt, Some(Halt::Replaced));
}

#[test]
fn a_process_that_wakes_to_find_its_name_taken_stops() {
    stops_when_replaced(sequencer);
    stops_when_replaced(consensus);
}

fn serves_a_barrier_in_turn<G: Layer>(make: Make<G>) {
    let mut cluster = Cluster::configured("abc", Config::default().safe(true), make);
    let line = "x".repeat(100_000);
    while cluster.try_send('b', &line) {}
    assert!(cluster.with('b', |layer, _| layer.barrier()));
    // Like a driver, the application refills the buffer as soon as it has taken its events.
    let (deadline, mut delivered) = (cluster.sim.now() + millis(10_000), 0);
    while delivered < 200 {
        let step = cluster.sim.step(deadline, |at, layer, _| {
            while let Some(event) = layer.poll_event() {
                if *at == name('b') && event == Event::Barrier {
                    delivered = usize::MAX;
                }
                delivered = delivered.saturating_add(usize::from(*at == name('b')));
            }
            while *at == name('b') && layer.broadcast(line.clone().into()).is_ok() {}
        });
        assert!(step.is_some(), "the group has stopped");
    }
    assert_eq!(delivered, usize::MAX, "200 later messages overtook the barrier");
}

#[test]
fn a_barrier_is_served_in_turn_beside_a_sender_that_never_pauses() {
    serves_a_barrier_in_turn(sequencer);
    serves_a_barrier_in_turn(consensus);
}

fn sends_nothing_past_an_unread_gap<G: Layer>(make: Make<G>) {
    let mut cluster = Cluster::configured("abc", Config::default().safe(true), make);
    cluster.sim.partition(&[name('c')]);
    ["one", "two"].into_iter().for_each(|line| cluster.send('c', line));
    cluster.with('a', |layer, now| layer.remove(now, &name('c')));
    cluster.run(millis(3_000));
    cluster.app('c').stalled = true;
    cluster.sim.heal();
    cluster.run(millis(5_000));
    // A log that is compacted meanwhile gives c its exclusion and its return in one snapshot.
    cluster.sim.partition(&[name('c')]);
    for _ in 0..20 {
        cluster.try_send('a', &"x".repeat(1_000));
        cluster.run(millis(250));
    }
    cluster.sim.heal();
    cluster.run(millis(5_000));
    // The application takes one event at a time, and tries to send after each.
    let mut unconfirmed = 0;
    cluster.run_until(|cluster| {
        let event = cluster.with('c', |layer, _| layer.poll_event());
        unconfirmed += usize::from(matches!(event, Some(Event::Unconfirmed(_))));
        event.is_some_and(|it| it == Event::Excluded || unconfirmed > 0)
            && cluster.try_send('c', "three")
            || unconfirmed == 2
    });
    assert_eq!(unconfirmed, 2, "a message was accepted before the application knew of the gap");
}

#[test]
fn nothing_is_accepted_until_the_application_has_read_of_a_gap_in_its_messages() {
    sends_nothing_past_an_unread_gap(sequencer);
    sends_nothing_past_an_unread_gap(consensus);
    sends_nothing_past_an_unread_gap(|me, start, _, seed, now| {
        let config = ordercast_total::consensus::Config::default().retain_bytes(8_000);
        ordercast_total::consensus::Consensus::new(me, start, config, seed, now)
    });
}

fn learns_of_the_founders<G: Layer>(make: Make<G>) {
    let mut cluster = Cluster::new("a", make);
    cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("Origin"));
    cluster.start('b');
    cluster.run_until(|cluster| cluster.members('b') == "ab");
    assert_eq!(cluster.with('b', |layer, _| layer.founders()), []);
    cluster.sim.filter(|_, _, _| true);
    cluster.run_until(|cluster| cluster.with('b', |layer, _| layer.founders().len()) == 1);
}

#[test]
fn a_joiner_learns_of_the_founders_although_the_first_word_of_them_was_lost() {
    learns_of_the_founders(sequencer);
    learns_of_the_founders(consensus);
}

#[test]
fn a_founder_that_missed_its_charter_while_it_sought_an_old_group_gets_it_later() {
    let mut cluster = Cluster::new("ab", sequencer);
    cluster.start('c');
    cluster.run_until(|cluster| cluster.members('c') == "abc");
    cluster.cut("c", "ab");
    cluster.sim.filter(|_, _, message| !format!("{message:?}").contains("Charter"));
    cluster.forget_views();
    "ab".chars().for_each(|founder| cluster.start(founder));
    cluster.run_until(|cluster| cluster.members('a') == "ab");

    cluster.sim.heal();
    cluster.cut("a", "bc");
    cluster.with('b', |layer, now| layer.handle_connected(now, name('c')));
    cluster.run_until(|cluster| cluster.waits('b').iter().any(|it| it.1 == Reason::Admission));
    cluster.kill('c');
    cluster.sim.heal();
    cluster.sim.filter(|_, _, _| true);
    cluster.run_until(|cluster| cluster.members('b') == "ab");
}

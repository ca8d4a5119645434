//! Joining, leaving and restarting.

use std::cell::RefCell;
use std::rc::Rc;

use ordercast_protocol::{Broadcast, Group, Incarnation, Member, Protocol, SendError, Start, Time};
use ordercast_sim::Network;
use ordercast_view::{Config, causal, fifo, sequencer};

use crate::cluster::{Cluster, millis, name};

#[test]
fn a_joiner_that_dies_at_any_step_leaves_no_ghost() {
    let mut admitted = [0; 2];
    for steps in 0..120 {
        let mut cluster = Cluster::new("abc", sequencer);
        cluster.send('b', "before");
        cluster.start('d');
        let limit = cluster.sim.now() + millis(1_000);
        (0..steps).for_each(|_| _ = cluster.step(limit));
        cluster.sim.crash(&name('d'));
        cluster.run(millis(4_000));
        cluster.send('c', "after");
        cluster.run(millis(100));
        assert_eq!(cluster.agreed_members("abc"), "abc", "after {steps} steps");
        assert_eq!(cluster.agreed_state("abc"), ["before", "after"]);
        admitted[usize::from(cluster.view_count() > 1)] += 1;
    }
    assert!(admitted[0] > 0 && admitted[1] > 0, "{admitted:?}");
}

#[test]
fn eight_members_that_start_at_once_all_get_in() {
    Cluster::new("abcdefgh", sequencer);

    let mut cluster = Cluster::new("a", sequencer);
    cluster.send('a', "history");
    "bcdefghi".chars().for_each(|member| cluster.start(member));
    cluster.run(millis(3_000));
    assert_eq!(cluster.agreed_members("abcdefghi").len(), 9);
    assert_eq!(cluster.agreed_state("abcdefghi"), ["history"]);
}

#[test]
fn a_large_state_arrives_at_the_exact_cut_though_any_donor_dies_midway() {
    for donor in "abc".chars() {
        let mut cluster = Cluster::new("abc", sequencer);
        cluster.send('a', &"x".repeat(3 << 20));
        cluster.run(millis(100));
        cluster.start('d');
        cluster.run_until(|cluster| cluster.members('a') == "abcd");
        cluster.run(millis(20));
        assert!(cluster.app('d').state.is_empty());
        assert_eq!(cluster.members('d'), "", "a joiner's first view follows its state");
        cluster.kill(donor);
        let rest = "abcd".replace(donor, "");
        cluster.run_until(|cluster| cluster.try_send(rest.chars().next().unwrap(), "later"));
        cluster.run(millis(1_000));
        assert_eq!(cluster.agreed_state(&rest).len(), 2);
    }
}

#[test]
fn sending_resumes_when_a_member_leaves_and_rejoins_while_the_window_is_full() {
    let stack = ordercast_causal::Config::default().buffer(2, 1 << 20).window(1, 1 << 20);
    let mut cluster = Cluster::configured("abc", Config::default().stack(stack), causal);
    cluster.app('c').stalled = true;
    let line = "x".repeat(40_000);
    let accepted = (0..99).take_while(|_| cluster.try_send('a', &line)).count();
    cluster.run(millis(100));
    assert!(!cluster.try_send('a', &line));

    cluster.with('c', |layer, now| layer.leave(now));
    cluster.run_until(|cluster| cluster.members('a') == "ab");
    cluster.start('c');
    cluster.run_until(|cluster| cluster.try_send('a', "resumed"));
    cluster.run(millis(1_000));
    assert_eq!(cluster.agreed_members("abc"), "abc");
    assert_eq!(cluster.agreed_state("abc").len(), accepted + 1);
}

#[test]
fn a_leaver_delivers_its_last_messages_and_even_two_become_one() {
    let mut cluster = Cluster::new("ab", sequencer);
    cluster.send('a', "farewell");
    cluster.with('a', |layer, now| layer.leave(now));
    assert!(matches!(
        cluster.with('a', |layer, _| layer.broadcast("more".into())),
        Err(SendError::Closed(_))
    ));
    assert!(cluster.run_until(|cluster| cluster.app('a').left) < millis(50));
    assert_eq!(cluster.agreed_state("ab"), ["farewell"]);
    cluster.send('b', "alone");
    cluster.run(millis(10));
    assert_eq!((cluster.members('b'), cluster.app('b').state.len()), ("b".into(), 2));
}

#[test]
fn all_may_leave_at_the_same_moment() {
    let mut cluster = Cluster::new("abcde", sequencer);
    cluster.sim.set_network(Network::default().loss(0.2));
    for member in "abcde".chars() {
        cluster.send(member, "bye");
        cluster.with(member, |layer, now| layer.leave(now));
    }
    let took = cluster.run_until(|cluster| "abcde".chars().all(|member| cluster.app(member).left));
    assert!(took < millis(4_000));
    assert_eq!(cluster.agreed_state("abcde").len(), 5);
}

#[test]
fn a_leaver_that_no_majority_answers_gets_its_messages_back_in_time() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.sim.partition(&[name('c')]);
    cluster.send('c', "unheard");
    cluster.with('c', |layer, now| layer.leave(now));
    assert!(cluster.run_until(|cluster| cluster.app('c').left) < millis(4_000));
    assert_eq!(cluster.app('c').unconfirmed, ["unheard"]);
}

#[test]
fn a_member_that_restarts_1000_times_at_new_addresses_is_one_member() {
    let mut cluster = Cluster::new("abc", fifo);
    for _ in 0..1_000 {
        let views = cluster.view_count();
        cluster.start('c');
        cluster.run_until(|cluster| cluster.view_count() > views && cluster.members('c') == "abc");
    }
    cluster.run(millis(1_000));
    assert_eq!(cluster.agreed_members("abc"), "abc");
    let contacts = cluster.with('a', |layer, _| layer.contacts());
    assert_eq!(Vec::from_iter(contacts.iter().map(|it| &*it.address)), ["host-2", "host-1003"]);
}

#[test]
fn a_message_as_large_as_the_limit_travels_in_parts_between_heartbeats() {
    let mut cluster = Cluster::new("abc", sequencer);
    cluster.sim.set_network(Network::default().delay(millis(100)..=millis(100)));
    let sizes = Rc::new(RefCell::new(Vec::new()));
    let seen = sizes.clone();
    cluster.sim.filter(move |from, to, message| {
        if (from, to) == (&name('b'), &name('a')) {
            let size = postcard::experimental::serialized_size(message).unwrap();
            seen.borrow_mut().push(message.data().map(|_| size));
        }
        true
    });
    assert!(!cluster.try_send('b', &"x".repeat((16 << 20) + 1)));
    cluster.send('b', &"x".repeat(16 << 20));
    let took =
        cluster.run_until(|cluster| "abc".chars().all(|it| cluster.app(it).state.len() == 1));
    assert!(took > millis(2_500), "it must outlast the failure timeout, but took {took:?}");
    assert_eq!((cluster.agreed_state("abc")[0].len(), cluster.view_count()), (16 << 20, 1));
    assert!(sizes.borrow().iter().flatten().all(|&size| size < 130 << 10));
    assert!(sizes.borrow().iter().filter(|size| size.is_none()).count() >= 10, "heartbeats");
}

#[test]
fn a_founder_that_is_leaving_pledges_nothing() {
    let [mut a, mut b] = ['a', 'b'].map(|letter| {
        let me = Member::new(name(letter), Incarnation(1), "");
        let start = Start::Found(['a', 'b'].map(name).into());
        fifo(me, start, Config::default(), 1, Time::ZERO)
    });
    let hello = a.poll_transmit(Time::ZERO).unwrap().message;
    b.leave(Time::ZERO);
    b.handle_message(Time::ZERO, name('a'), hello).unwrap();
    assert!(b.poll_transmit(Time::ZERO).is_none());
}

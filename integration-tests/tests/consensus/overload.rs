//! A group with more to do than it can must not make itself more work.

use std::cell::Cell;
use std::rc::Rc;

use ordercast_protocol::{Broadcast, Name};
use ordercast_sim::Network;
use ordercast_total::consensus::{Config, Message};

use crate::cluster::{Cluster, MS, SECOND, name};

const PIECE: usize = 1 << 10;

fn config() -> Config {
    Config::default().piece_bytes(PIECE).unwrap().buffer(1_000, 32 * PIECE).unwrap()
}

fn fill_buffer(cluster: &mut Cluster, member: char) {
    while cluster.with(member, |node, _| node.layer.broadcast(vec![0; 500].into())).is_ok() {}
}

/// Adds up the packets with data that `is_counted` picks, and drops them if `drops`.
fn count_bytes(
    cluster: &mut Cluster,
    drops: bool,
    is_counted: impl Fn(&Name, &Name) -> bool + 'static,
) -> Rc<Cell<usize>> {
    let total = Rc::new(Cell::new(0));
    let seen = total.clone();
    cluster.sim.filter(move |from, to, message: &Message| {
        let size = postcard::experimental::serialized_size(message).unwrap();
        let is_data = size > PIECE / 2 && is_counted(from, to);
        seen.set(seen.get() + if is_data { size } else { 0 });
        !(is_data && drops)
    });
    total
}

#[test]
fn a_member_gives_a_new_leader_its_buffer_only_as_fast_as_that_takes_it() {
    let mut cluster = Cluster::in_memory("abc", config());
    cluster.lose('a');
    fill_buffer(&mut cluster, 'c');
    let sent = count_bytes(&mut cluster, true, |from, to| (from, to) == (&name('c'), &name('b')));
    cluster.with('b', |node, now| node.layer.campaign(now));
    cluster.run(50 * MS);
    assert_eq!(cluster.leaders(), "b");
    assert!((1..3 * PIECE).contains(&sent.get()), "{} bytes", sent.get());
}

#[test]
fn the_leader_of_a_large_group_has_less_in_flight_to_each_member() {
    let members = "abcdefghijklmnopqrstuvwx";
    let mut cluster = Cluster::in_memory(members, config());
    let sent = count_bytes(&mut cluster, false, |from, _| *from == name('a'));
    members.chars().skip(1).for_each(|member| cluster.cut('a', member));
    members.chars().for_each(|member| fill_buffer(&mut cluster, member));
    cluster.run(20 * MS);
    // Eight windows in all, where a window each would be 23.
    assert!((1..10 * 64 * PIECE).contains(&sent.get()), "{} bytes", sent.get());
}

#[test]
fn a_leader_is_elected_although_votes_take_longer_than_the_election_timeout() {
    let mut cluster = Cluster::in_memory("abcde", config());
    cluster.lose('a');
    cluster.sim.set_network(Network::default().delay(2 * SECOND..=2 * SECOND));
    cluster.until(|cluster| cluster.leaders().len() == 1);
}

#[test]
fn one_lost_proposal_is_the_only_one_that_is_sent_again() {
    let mut cluster = Cluster::in_memory("abc", config());
    let count = 32 * PIECE / 500;
    fill_buffer(&mut cluster, 'c');
    cluster.agree("abc", count);
    cluster.sim.hold(&name('c'), &name('a'));
    fill_buffer(&mut cluster, 'c');
    let mut proposals = cluster.sim.take(&name('c'), &name('a'));
    cluster.sim.release_all();
    proposals.drain(1..).for_each(|packet| cluster.sim.deliver(packet));
    let again = count_bytes(&mut cluster, false, |from, _| *from == name('c'));
    cluster.agree("abc", 2 * count);
    assert!((1..2 * PIECE).contains(&again.get()), "{} bytes", again.get());
}

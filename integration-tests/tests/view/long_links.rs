//! Windows follow a long path, once the driver has said how long it is.

use std::{cell::Cell, rc::Rc, time::Duration};

use ordercast_causal::Chunk;
use ordercast_protocol::Group;
use ordercast_sim::Network;
use ordercast_total::Sequencer;
use ordercast_view::{Views, causal, fifo, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, consensus, millis, name};

const MEGABYTES: usize = 40;

fn distant<G: Layer>(make: Make<G>, told: Duration) -> Cluster<G> {
    let mut cluster = Cluster::new("abc", make);
    cluster.sim.set_network(Network::default().delay(millis(50)..=millis(50)));
    "abc".chars().for_each(|it| cluster.with(it, |layer, _| layer.set_round_trip(told)));
    // An application with a state would encode all of it at each compaction.
    "abc".chars().for_each(|it| cluster.app(it).is_stateless = true);
    cluster
}

/// Gives how long the messages of a follower took, and the most that it had buffered.
fn stream<G: Layer>(cluster: &mut Cluster<G>) -> (Duration, usize) {
    let (line, mut sent, mut most) = ("x".repeat(50_000), 0, 0);
    let took = cluster.run_until(|cluster| {
        sent += (sent..20 * MEGABYTES).take_while(|_| cluster.try_send('b', &line)).count();
        most = most.max(cluster.with('b', |layer, _| layer.status().buffered_bytes));
        "abc".chars().all(|member| cluster.app(member).state.len() == 20 * MEGABYTES)
    });
    (took, most)
}

fn check<G: Layer>(make: Make<G>) {
    let (untold, short_buffer) = stream(&mut distant(make, Duration::ZERO));
    let (mut cluster, bytes) = (distant(make, millis(100)), Rc::new(Cell::new(0)));
    let count = bytes.clone();
    cluster.sim.filter(move |_, _, message| {
        count.set(count.get() + postcard::experimental::serialized_size(message).unwrap());
        true
    });
    let (told, long_buffer) = stream(&mut cluster);
    println!("{untold:?} with {short_buffer} bytes, {told:?} with {long_buffer}");
    assert!(told < untold / 2 && (4 * short_buffer..19 << 20).contains(&long_buffer));
    let copies = if std::any::type_name::<G>().ends_with("Consensus") { 3 } else { 2 };
    assert!(bytes.get() < copies * MEGABYTES * 1_010_000, "data was sent again");

    cluster.run(millis(5_000));
    let line = "y".repeat(50_000);
    let taken = (0..1_000).take_while(|_| cluster.try_send('b', &line)).count();
    assert!(taken * line.len() < 2 * short_buffer, "it has not shrunk, and took {taken}");
}

#[test]
fn buffers_grow_with_the_path_up_to_their_bound_and_shrink_again() {
    check(fifo);
    check(causal);
    check(sequencer);
    check(vote);
    check(consensus);
}

#[test]
fn a_long_path_costs_no_probes() {
    let mut cluster = distant(sequencer, millis(100));
    let probes = Rc::new(Cell::new(0));
    let count = probes.clone();
    cluster.sim.filter(move |_, _, message| {
        count.set(count.get() + usize::from(format!("{message:?}").contains("wants_reply: true")));
        true
    });
    cluster.send('b', "x");
    cluster.run(millis(2_000));
    assert_eq!((cluster.agreed_state("abc").len(), probes.get()), (1, 0));
}

/// A group in which `c` has begun to fetch a state of 16 MiB.
struct Join {
    cluster: Cluster<Views<Sequencer<Chunk>>>,
    state: Vec<String>,
    parts: Rc<Cell<usize>>,
}

impl Join {
    fn new(path: Network, told: Duration, loses: fn(usize) -> bool) -> Self {
        let mut cluster = Cluster::new("ab", sequencer);
        let state = Vec::from_iter(('a'..='p').map(|it| it.to_string().repeat(1 << 20)));
        for line in &state {
            cluster.run_until(|cluster| cluster.try_send('a', line));
        }
        cluster.run(millis(1_000));
        cluster.sim.set_network(path);
        let parts = Rc::new(Cell::new(0));
        let count = parts.clone();
        cluster.sim.filter(move |_, _, message| {
            let is_part = postcard::experimental::serialized_size(message).unwrap() > 100_000;
            count.set(count.get() + usize::from(is_part));
            !(is_part && loses(count.get()))
        });
        cluster.start('c');
        cluster.with('c', |layer, _| layer.set_round_trip(told));
        Self { cluster, state, parts }
    }

    /// Gives how long the rest took, and how many parts were sent in all.
    fn finish(mut self) -> (Duration, usize) {
        let took = self.cluster.run_until(|cluster| !cluster.app('c').state.is_empty());
        assert!(self.cluster.app('c').state == self.state);
        (took, self.parts.get())
    }
}

fn steady() -> Network {
    Network::default().delay(millis(50)..=millis(50))
}

#[test]
fn a_joiner_fetches_a_state_in_a_window_that_follows_the_path() {
    let (untold, _) = Join::new(steady(), Duration::ZERO, |_| false).finish();
    let (told, parts) = Join::new(steady(), millis(100), |_| false).finish();
    let (lossy, lossy_parts) = Join::new(steady(), millis(100), |part| part % 60 == 0).finish();
    println!("{untold:?}, {told:?} in {parts} parts, {lossy:?} in {lossy_parts} with losses");
    assert!(told < untold / 3 && parts <= 130, "{told:?} in {parts} parts");
    assert!(lossy < untold / 2 && lossy_parts < 140, "{lossy:?} in {lossy_parts} parts");
}

#[test]
fn a_grown_window_survives_parts_that_overtake_each_other_or_come_twice() {
    let path = || Network::default().delay(millis(45)..=millis(55)).duplication(0.1);
    let (untold, _) = Join::new(path(), Duration::ZERO, |_| false).finish();
    let (told, parts) = Join::new(path(), millis(100), |_| false).finish();
    assert!(told < untold / 3 && parts < 140, "{told:?} in {parts} parts, against {untold:?}");
}

#[test]
fn one_pause_costs_a_joiner_at_most_one_window() {
    let mut join = Join::new(steady(), millis(100), |_| false);
    join.cluster.throttle(12_500_000);
    join.cluster.run_until(|_| join.parts.get() > 50);
    "ab".chars().for_each(|donor| join.cluster.sim.pause(&name(donor)));
    join.cluster.run(millis(300));
    "ab".chars().for_each(|donor| join.cluster.sim.resume(&name(donor)));
    let (_, parts) = join.finish();
    println!("{parts} parts");
    assert!(parts <= 128 + 24 + 2, "{parts} parts");
}

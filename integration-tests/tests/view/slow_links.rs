//! Repeats must not crowd out new data on a link with little bandwidth.

use std::time::Duration;

use ordercast_view::{causal, fifo, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, consensus, millis};

/// How long 2 MB from a follower take over links of 300 kB/s. One link alone needs 6.7 s.
fn sending<G: Layer>(make: Make<G>) -> Duration {
    let mut cluster = Cluster::new("abc", make);
    cluster.throttle(300_000);
    let (line, mut sent) = ("x".repeat(1_000), 0);
    let took = cluster.run_until(|cluster| {
        sent += (sent..2_000).take_while(|_| cluster.try_send('b', &line)).count();
        "abc".chars().all(|member| cluster.app(member).state.len() == 2_000)
    });
    assert_eq!(cluster.view_count(), 1);
    took
}

#[test]
fn two_megabytes_cross_slow_links_in_under_twice_the_least_time() {
    let times =
        [sending(fifo), sending(causal), sending(sequencer), sending(vote), sending(consensus)];
    println!("{times:?}");
    assert!(times.iter().all(|took| *took < millis(14_000)), "{times:?} of simulated time");
}

/// How long a joiner takes to fetch 4 MiB over 2 MB/s. The bytes alone need 2.1 s.
fn joining<G: Layer>(make: Make<G>) -> Duration {
    let mut cluster = Cluster::new("abc", make);
    cluster.send('a', &"x".repeat(4 << 20));
    cluster.run(millis(1_000));
    cluster.start('d');
    cluster.throttle(2_000_000);
    cluster.run_until(|cluster| cluster.app('d').state.len() == 1)
}

#[test]
fn a_joiner_fetches_a_state_at_the_pace_of_a_slow_link() {
    let times = [joining(sequencer), joining(causal), joining(consensus)];
    println!("{times:?}");
    assert!(times.iter().all(|took| *took < millis(2_500)), "{times:?} of simulated time");
}

/// A joiner fetches 4 MiB over slow links, and its donor dies meanwhile. Gives how many of the 300 kB
/// that are sent in that time have been delivered before it has the state.
fn delivered_during_a_join(backlog_bytes: usize) -> usize {
    let stack = ordercast_causal::Config::default().buffer(4096, 20_000);
    let config = ordercast_view::Config::default().stack(stack).backlog_bytes(backlog_bytes);
    let mut cluster = Cluster::configured("abc", config, sequencer);
    cluster.send('a', &"x".repeat(4 << 20));
    cluster.run(millis(1_000));
    cluster.start('d');
    cluster.throttle(2_000_000);
    cluster.run(millis(500));
    let received = |cluster: &mut Cluster<_>| {
        cluster.with('d', |layer, _| {
            ordercast_protocol::Broadcast::status(layer).transfer.map(|it| it.received)
        })
    };
    assert!(received(&mut cluster) > Some(0));
    cluster.kill('b');
    let (line, mut sent, mut delivered) = ("y".repeat(1_000), 0, 0);
    cluster.run_until(|cluster| {
        sent += (sent..300).take_while(|_| cluster.try_send('c', &line)).count();
        if received(cluster).is_some() {
            delivered = cluster.app('a').state.len() - 1;
        }
        cluster.app('d').state.len() == 301
    });
    delivered
}

#[test]
fn senders_wait_for_a_joiner_only_once_its_backlog_is_full() {
    assert_eq!(delivered_during_a_join(1 << 20), 300);
    assert!((30..200).contains(&delivered_during_a_join(100_000)));
}

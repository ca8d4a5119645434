//! Among three voters, a follower delivers without being told that an entry is committed.

use ordercast_protocol::{Event, Group, Level};
use ordercast_total::consensus::Config;

use crate::{
    cluster::{Cluster, MS, SECOND, name},
    reads::{ask, barriers, risen, risen_in_memory},
};

fn delivered(cluster: &Cluster) -> Vec<usize> {
    cluster.sim.layers().map(|(_, node)| node.state.len()).collect()
}

fn hold_back(cluster: &mut Cluster, calls: &'static [&str]) {
    cluster.sim.filter(|_, _, message| calls.iter().all(|it| !format!("{message:?}").contains(it)));
}

#[test]
fn a_followers_message_comes_back_in_one_round_trip_among_three_and_in_two_among_more() {
    for (founders, trips) in [("abc", 1), ("abcd", 2), ("abcde", 2)] {
        for mut cluster in [risen(founders), risen_in_memory(founders)] {
            cluster.send('b', "x");
            assert_eq!(cluster.until(|it| it.node('b').state.len() == 1), 2 * trips * MS);
        }
    }
}

#[test]
fn a_follower_waits_for_both_disks() {
    for stalled in ['a', 'b'] {
        let mut cluster = risen("abc");
        cluster.sim.pause(&name('c'));
        hold_back(&mut cluster, &["Ack"]);
        cluster.with(stalled, |node, _| node.disk_stalled = true);
        cluster.send('a', "x");
        cluster.run(50 * MS);
        assert_eq!(delivered(&cluster), [0, 0, 0]);
        cluster.with(stalled, |node, _| node.disk_stalled = false);
        cluster.run(5 * MS);
        assert_eq!(delivered(&cluster), [0, 1, 0]);
    }
}

#[test]
fn a_follower_does_not_conclude_anything_about_an_entry_of_an_earlier_term() {
    let mut cluster = risen("abc");
    hold_back(&mut cluster, &["Ack", "LeaderHolds"]);
    cluster.cut('a', 'c');
    cluster.send('a', "x");
    // With this behind it, the entry travels ahead of the one that opens the next term.
    cluster.send('a', vec![0; 300_000]);
    cluster.run(10 * MS);
    cluster.kill('a');
    hold_back(&mut cluster, &["Term("]);
    cluster.until(|cluster| cluster.leaders().len() == 1);
    cluster.run(300 * MS);
    assert_eq!(delivered(&cluster), [0, 0]);
    assert_eq!(cluster.node('c').storage.load().unwrap().last(), 1);
    hold_back(&mut cluster, &[]);
    assert_eq!(cluster.agree("bc", 2)[0], "x");
}

#[test]
fn a_read_covers_what_only_a_follower_knows_to_be_committed() {
    for (mut cluster, reader) in [(risen("abc"), 'a'), (risen_in_memory("abc"), 'c')] {
        cluster.sim.filter(|_, to, message| {
            let message = format!("{message:?}");
            !message.contains("Ack") && (*to != name('c') || !message.contains("Append"))
        });
        cluster.send('b', "x");
        cluster.run(10 * MS);
        assert_eq!(delivered(&cluster), [0, 1, 0]);
        ask(&mut cluster, reader);
        cluster.run(10 * MS);
        assert_eq!(barriers(&cluster, reader), 0);
        hold_back(&mut cluster, &[]);
        cluster.until(|cluster| barriers(cluster, reader) == 1);
        assert!(matches!(cluster.node(reader).events[..], [.., Event::Deliver(_), Event::Barrier]));
    }
}

#[test]
fn a_read_whose_index_dies_with_its_leader_is_asked_again() {
    let mut cluster = risen_in_memory("abc");
    hold_back(&mut cluster, &["Append"]);
    for _ in 0..20 {
        cluster.send('a', "lost");
        cluster.run(MS);
    }
    ask(&mut cluster, 'b');
    cluster.run(10 * MS);
    cluster.kill('a');
    hold_back(&mut cluster, &[]);
    assert!(cluster.until(|cluster| barriers(cluster, 'b') == 1) < SECOND);
    assert!(cluster.node('b').state.is_empty() && cluster.node('b').layer.is_ready());
}

#[test]
fn a_read_does_not_wait_for_the_applications_of_followers() {
    let config = Config::default().highest_level(Level::SECOND).retain_bytes(1000);
    let mut cluster = Cluster::in_memory("abc", config.buffer(100, 1000).unwrap());
    cluster.run(2 * SECOND);
    "bc".chars().for_each(|member| cluster.with(member, |node, _| node.appetite = 0));
    cluster.send('b', vec![0; 5000]);
    cluster.run(SECOND);
    cluster.send('c', "held back");
    cluster.run(5 * MS);
    ask(&mut cluster, 'a');
    assert_eq!(cluster.until(|cluster| barriers(cluster, 'a') == 1), 2 * MS);
    assert_eq!(delivered(&cluster), [1, 0, 0]);
}

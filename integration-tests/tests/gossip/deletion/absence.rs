//! Nodes that are cut off, frozen or stopped, for less and for more than the tombstone time.

use ordercast_gossip::{Event, Refused};

use super::{TOMBSTONE_TIME, counted, disk::Disk, opted_in};
use crate::cluster::{Cluster, lan, name, seconds};

#[test]
fn a_node_that_missed_a_forgotten_deletion_sets_its_store_aside() {
    for absence in ["cut off", "frozen", "stopped"] {
        let mut cluster = counted(3, &["doomed", "kept"]);
        cluster.sim.partition(&[2]);
        // The rumor of this update is still to be sent when a frozen node wakes.
        cluster.count(2, "doomed", 1);
        cluster.count(2, "unspread", 7);
        let disk = Disk::of(&mut cluster, 2);
        match absence {
            "frozen" => cluster.sim.pause(&2),
            "stopped" => drop(cluster.sim.crash(&2)),
            _ => {}
        }
        cluster.delete(0, "doomed");
        cluster.run(seconds(5));
        cluster.forget(&[0, 1]);
        cluster.sim.heal();
        match absence {
            "stopped" => disk.start(&mut cluster, 2),
            _ => cluster.sim.resume(&2),
        }
        cluster.stays_deleted("doomed", &[0, 1]);

        assert_eq!(
            (cluster.set_aside(), cluster.all_read("kept", 3)),
            (vec![2], true),
            "{absence}"
        );
        assert_eq!(cluster.node(2).check_update("kept"), Err(Refused::SetAside));
        let mut aside = cluster.with(2, |node, _| node.take_set_aside()).unwrap();
        aside.sort_by(|a, b| a.0.cmp(&b.0));
        let aside = Vec::from_iter(aside.iter().map(|(key, it)| (key.as_str(), it.value())));
        assert_eq!(aside, [("doomed", 4), ("kept", 3), ("unspread", 7)]);
        assert_eq!(cluster.node(2).check_update("kept"), Ok(()));
    }
}

#[test]
fn a_node_that_returns_within_the_tombstone_time_keeps_its_store() {
    // It is cut off at each point of an epoch, while deletions go on.
    for start in 0..6 {
        let mut cluster = counted(3, &["doomed"]);
        cluster.delete(0, "earlier");
        cluster.run(seconds(10 + start));
        cluster.delete(0, "doomed");
        cluster.sim.partition(&[2]);
        cluster.count(2, "unspread", 7);
        cluster.delete(2, "its own");
        cluster.run(TOMBSTONE_TIME - seconds(3));
        cluster.sim.heal();
        cluster.stays_deleted("doomed", &[0, 1]);
        assert!(cluster.set_aside().is_empty() && cluster.all_read("unspread", 7), "{start}");
    }
}

#[test]
fn a_late_deletion_lasts_the_whole_tombstone_time_where_it_arrives() {
    let mut cluster = counted(5, &["doomed"]);
    cluster.delete(0, "earlier");
    cluster.forget(&[0]);
    cluster.sim.partition(&[4]);
    cluster.delete(4, "doomed");
    cluster.run(TOMBSTONE_TIME - seconds(3));
    cluster.sim.heal();
    cluster.sim.partition(&[3]);
    cluster.until(seconds(10), "it arrives", |it| it.read(0, "doomed").is_none());
    cluster.run(TOMBSTONE_TIME - seconds(5));
    cluster.sim.heal();
    cluster.stays_deleted("doomed", &[0]);
    assert!(cluster.set_aside().is_empty());
}

#[test]
fn a_node_that_missed_no_deletion_keeps_its_store_however_long_it_was_away() {
    let mut cluster = counted(3, &["early", "late"]);
    cluster.delete(0, "early");
    cluster.until(seconds(5), "it spreads", |it| it.all_lack("early"));
    cluster.sim.partition(&[2]);
    cluster.count(2, "unspread", 7);
    cluster.run(3 * TOMBSTONE_TIME);
    cluster.sim.heal();
    cluster.run(seconds(10));
    assert!(cluster.all_read("unspread", 7) && cluster.set_aside().is_empty());
}

#[test]
fn a_whole_cluster_that_was_stopped_for_longer_loses_nothing() {
    let mut cluster = counted(3, &["doomed", "kept"]);
    cluster.sim.partition(&[2]);
    cluster.delete(0, "doomed");
    cluster.run(seconds(3));
    let disks = [0, 1, 2].map(|at| Disk::of(&mut cluster, at));
    (0..3).for_each(|at| drop(cluster.sim.crash(&at)));
    cluster.sim.heal();
    cluster.run(100 * TOMBSTONE_TIME);
    for at in 0..3 {
        disks[at as usize].start(&mut cluster, at);
        cluster.run(seconds(5));
    }
    cluster.stays_deleted("doomed", &[0, 1]);
    assert!(cluster.all_read("kept", 3) && cluster.set_aside().is_empty());
}

#[test]
fn deletions_on_both_sides_of_a_long_partition_all_stand() {
    for (size, minority) in [(5, &[0, 1][..]), (4, &[2, 3]), (3, &[0])] {
        let mut cluster = counted(size, &["here", "there", "kept"]);
        let majority = Vec::from_iter((0..size).filter(|at| !minority.contains(at)));
        cluster.sim.partition(minority);
        cluster.delete(majority[0], "here");
        cluster.delete(minority[0], "there");
        cluster.run(10 * TOMBSTONE_TIME);
        let tombstones = [majority[0], minority[0]].map(|at| cluster.node(at).stats().tombstones);
        assert_eq!(tombstones, [0, 1]);
        let warnings = &cluster.logs[minority[0] as usize].warnings;
        let [Event::TombstonesKept { absent, .. }] = &warnings[..] else { panic!("{warnings:?}") };
        assert_eq!(*absent, Vec::from_iter(majority.iter().copied().map(name)));

        cluster.sim.heal();
        cluster.stays_deleted("there", minority);
        cluster.stays_deleted("here", &majority);
        assert!(cluster.all_read("kept", size.into()) && cluster.set_aside() == minority);
    }
}

#[test]
fn an_old_deletion_that_returns_spares_what_was_written_since() {
    for waits in [false, true] {
        let mut cluster = counted(3, &["key", "other"]);
        cluster.delete(0, "key");
        cluster.until(seconds(5), "it spreads", |it| it.all_lack("key"));
        cluster.sim.partition(&[2]);
        cluster.delete(0, "other");
        if waits {
            cluster.forget(&[0, 1]);
        }
        cluster.count(0, "key", 5);
        cluster.run(3 * TOMBSTONE_TIME);
        cluster.sim.heal();
        cluster.stays_deleted("other", &[0, 1]);
        assert!(cluster.all_read("key", 5) && cluster.set_aside() == [2]);
    }
}

#[test]
fn a_node_that_hears_its_peers_and_never_gets_the_tombstone_is_set_aside() {
    let mut cluster = counted(3, &["doomed", "kept"]);
    cluster.sim.filter(|_, &to, packet| to != 2 || !packet.0.windows(6).any(|it| it == b"doomed"));
    cluster.delete(0, "doomed");
    cluster.run(3 * TOMBSTONE_TIME);
    assert!(cluster.all_see_all_alive() && cluster.read(2, "doomed") == Some(3));
    cluster.stays_deleted("doomed", &[0, 1]);
    assert!(cluster.set_aside() == [2] && cluster.all_read("kept", 3));
}

#[test]
fn a_node_that_hears_its_peers_and_is_not_heard_keeps_its_tombstone_until_they_have_it() {
    for (mute, other) in [(0, 1), (1, 2), (2, 0)] {
        let mut cluster = counted(3, &["doomed"]);
        cluster.sim.filter(move |&from, _, packet| {
            from != mute || !packet.0.windows(6).any(|it| it == b"doomed")
        });
        cluster.delete(other, "other");
        cluster.delete(mute, "doomed");
        cluster.run(4 * TOMBSTONE_TIME);
        assert!(cluster.read(other, "doomed") == Some(3) && cluster.all_see_all_alive());
        assert!(cluster.node(mute).fate("doomed").is_some());
        cluster.sim.filter(|_, _, _| true);
        cluster.stays_deleted("doomed", &[mute]);
        assert!(cluster.set_aside().iter().all(|&at| at == mute));
    }
}

#[test]
fn a_member_that_is_present_and_slow_to_get_a_tombstone_costs_nobody_a_store() {
    for (size, slow) in [(2, 0), (2, 1), (3, 2)] {
        let mut cluster = counted(size, &["doomed", "other", "kept"]);
        cluster.sim.filter(move |_, &to, packet| {
            to != slow || !packet.0.windows(6).any(|it| it == b"doomed")
        });
        cluster.delete(slow, "other");
        cluster.delete((slow + 1) % size, "doomed");
        cluster.run(5 * TOMBSTONE_TIME / 2);
        cluster.sim.filter(|_, _, _| true);
        cluster.stays_deleted("doomed", &[(slow + 1) % size]);
        assert!(cluster.set_aside().is_empty(), "{slow} of {size}");
    }
}

#[test]
fn newcomers_that_meet_each_other_first_still_join_the_history_of_their_cluster() {
    let mut cluster = counted(2, &["doomed"]);
    cluster.delete(0, "doomed");
    cluster.forget(&[0]);
    (2..4).for_each(|at| cluster.start(at, name(at), vec![0, 1, 2, 3]));
    (2..4).for_each(|at| cluster.count(at, "joined", 1));
    cluster.sim.partition(&[2, 3]);
    cluster.run(seconds(1) / 2);
    cluster.sim.heal();
    cluster.run(seconds(10));
    assert!(cluster.all_read("joined", 2) && cluster.set_aside().is_empty());
}

#[test]
fn a_packet_that_is_older_than_a_forgotten_deletion_is_not_merged() {
    let mut cluster = counted(3, &["key"]);
    cluster.sim.hold(&1, &0);
    cluster.count(1, "key", 1);
    cluster.run(seconds(2));
    let old = cluster.sim.take(&1, &0);
    cluster.sim.release_all();
    cluster.delete(2, "key");
    cluster.run(seconds(5));
    cluster.forget(&[0, 1, 2]);
    old.into_iter().for_each(|packet| cluster.sim.deliver(packet));
    cluster.stays_deleted("key", &[0, 1, 2]);
    assert!(cluster.set_aside().is_empty());
}

#[test]
fn a_node_that_ran_alone_before_it_first_met_a_cluster_prevails_over_nobody() {
    for is_restarted in [false, true] {
        let mut cluster = counted(2, &["doomed", "kept"]);
        cluster.start(2, name(2), vec![]);
        cluster.count(2, "kept", 1);
        cluster.run(seconds(2));
        cluster.delete(2, "private");
        cluster.run(5 * TOMBSTONE_TIME);
        assert_eq!(cluster.node(2).stats().tombstones, 0);
        cluster.delete(0, "doomed");
        cluster.forget(&[0]);
        match is_restarted {
            // What it restores may be an old copy, from before it shared its values.
            true => Disk::of(&mut cluster, 2).start(&mut cluster, 2),
            false => cluster.with(2, |node, _| node.set_seeds(vec![0])),
        }
        cluster.run(seconds(10));
        let (set_aside, total) = if is_restarted { (vec![2], 2) } else { (vec![], 3) };
        assert!(cluster.set_aside() == set_aside && cluster.all_read("kept", total));
    }
}

/// Node 3 joins, and is sent no packet with the tombstone of "doomed", which has been settled.
fn join_without_the_tombstone(cluster: &mut Cluster) {
    cluster.delete(0, "doomed");
    cluster.run(TOMBSTONE_TIME * 3 / 4);
    cluster.sim.filter(|&from, &to, packet| {
        to != 3 || from == 2 || !packet.0.windows(6).any(|it| it == b"doomed")
    });
    cluster.start(3, name(3), vec![0]);
    cluster.count(3, "joined", 1);
    cluster.until(seconds(10), "it joins", |it| it.read(0, "joined").is_some());
}

#[test]
fn a_joiner_keeps_its_store_when_tombstones_are_forgotten_before_they_reach_it() {
    let mut cluster = counted(2, &["doomed", "kept"]);
    join_without_the_tombstone(&mut cluster);
    cluster.stays_deleted("doomed", &[0, 1, 3]);
    assert!(cluster.set_aside().is_empty() && cluster.all_read("kept", 2));
}

#[test]
fn an_old_deletion_that_returns_spares_a_key_that_a_joiner_wrote_without_its_tombstone() {
    let mut cluster = counted(3, &["doomed", "other"]);
    cluster.delete(0, "doomed");
    cluster.until(seconds(5), "it spreads", |it| it.all_lack("doomed"));
    cluster.sim.partition(&[2]);
    cluster.delete(0, "other");
    cluster.count(0, "doomed", 5);
    cluster.run(TOMBSTONE_TIME * 3 / 4);
    cluster.sim.filter(|_, &to, packet| to != 3 || !packet.0.windows(6).any(|it| it == b"doomed"));
    cluster.start(3, name(3), vec![0]);
    cluster.count(3, "doomed", 1);
    cluster.run(2 * TOMBSTONE_TIME);
    cluster.sim.filter(|_, _, _| true);
    cluster.until(seconds(10), "the two merge", |it| it.read(3, "doomed") == Some(6));
    cluster.sim.heal();
    cluster.stays_deleted("other", &[0, 1]);
    assert!(cluster.all_read("doomed", 6) && cluster.set_aside() == [2]);
}

#[test]
fn two_old_deletions_that_return_in_turn_both_spare_the_key_that_was_created_since() {
    for is_forgotten_between in [false, true] {
        let mut cluster = counted(5, &["key", "kept"]);
        let disks = [3, 4].map(|at| {
            cluster.delete(0, "key");
            cluster.until(seconds(5), "it spreads", |it| it.all_lack("key"));
            let disk = Disk::of(&mut cluster, at);
            cluster.sim.crash(&at);
            cluster.delete(0, "other");
            cluster.forget(&[0]);
            cluster.count(0, "key", 1);
            cluster.until(seconds(5), "it spreads", |it| it.all_read("key", 1));
            (at, disk)
        });
        for (at, disk) in disks {
            disk.start(&mut cluster, at);
            cluster.run(seconds(10));
            assert!(cluster.all_read("key", 1), "after {at} has returned");
            if is_forgotten_between {
                cluster.forget(&[0]);
            }
        }
        assert_eq!(cluster.set_aside(), [3, 4]);
    }
}

#[test]
fn an_old_deletion_that_returns_spares_a_key_that_a_joiner_and_a_member_both_created() {
    let mut cluster = counted(3, &["doomed", "other"]);
    cluster.delete(0, "doomed");
    cluster.until(seconds(5), "it spreads", |it| it.all_lack("doomed"));
    cluster.sim.partition(&[2]);
    cluster.delete(0, "other");
    cluster.run(TOMBSTONE_TIME * 3 / 4);
    let has_key = |packet: &[u8]| packet.windows(6).any(|it| it == b"doomed");
    cluster.sim.filter(move |&from, &to, packet| ![from, to].contains(&3) || !has_key(&packet.0));
    cluster.start(3, name(3), vec![0]);
    cluster.count(3, "doomed", 1);
    cluster.run(2 * TOMBSTONE_TIME);
    cluster.count(0, "doomed", 5);
    cluster.sim.filter(|_, _, _| true);
    cluster.until(seconds(10), "the two merge", |it| it.read(0, "doomed") == Some(6));
    cluster.sim.heal();
    cluster.stays_deleted("other", &[0, 1]);
    assert!(cluster.all_read("doomed", 6) && cluster.set_aside() == [2]);
}

#[test]
fn a_joiner_that_lacks_a_tombstone_takes_no_value_from_a_node_that_lacks_it_too() {
    let mut cluster = counted(3, &["doomed"]);
    cluster.sim.partition(&[2]);
    join_without_the_tombstone(&mut cluster);
    cluster.with(2, |node, _| node.set_seeds(vec![3]));
    cluster.stays_deleted("doomed", &[0, 1]);
}

#[test]
fn a_joiner_whose_peers_have_died_takes_values_from_a_node_that_was_behind() {
    let mut cluster = counted(3, &["doomed"]);
    cluster.sim.partition(&[2]);
    cluster.count(2, "unspread", 7);
    join_without_the_tombstone(&mut cluster);
    (0..2).for_each(|at| drop(cluster.sim.crash(&at)));
    cluster.with(2, |node, _| node.set_seeds(vec![3]));
    cluster.until(2 * TOMBSTONE_TIME, "they converge", |it| it.all_read("unspread", 7));
}

#[test]
fn a_large_store_with_tombstones_is_copied_in_pages_after_it_was_set_aside() {
    let mut cluster: Cluster = Cluster::formed(3, opted_in(), lan(0.0), 1);
    cluster.run(seconds(5));
    cluster.count(2, "doomed", 1);
    cluster.until(seconds(5), "it spreads", |it| it.all_read("doomed", 1));
    cluster.sim.partition(&[2]);
    cluster.delete(0, "doomed");
    cluster.forget(&[0]);
    (0..3000).for_each(|key| cluster.count(0, &key.to_string(), 1));
    cluster.run(seconds(5));
    (0..1000).for_each(|key| cluster.delete(0, &key.to_string()));
    cluster.run(seconds(5));
    let before = cluster.total(|it| it.bytes_sent);
    cluster.sim.heal();
    cluster.until(seconds(15), "it catches up", |it| {
        let stats = it.node(2).stats();
        (stats.keys, stats.tombstones) == (2000, 1000)
    });
    let bytes = cluster.total(|it| it.bytes_sent) - before;
    assert!(bytes < 3000 * 15, "{bytes} bytes");
    assert_eq!((cluster.read(2, "2999"), cluster.set_aside()), (Some(1), vec![2]));
}

#[test]
fn a_restored_key_that_is_forgotten_before_the_application_first_asks_is_still_reported() {
    let mut cluster = counted(3, &["key"]);
    Disk::of(&mut cluster, 2).start(&mut cluster, 2);
    cluster.delete(0, "key");
    cluster.run(seconds(5));
    cluster.forget(&[0, 1, 2]);
    assert_eq!(cluster.with(2, |node, _| node.poll_changed()).as_deref(), Some("key"));
}

//! Members whose settings differ.

use ordercast_gossip::{Config, DeleteError, Event, Gossip, Health, InvalidSaved, Strategy};
use ordercast_protocol::Time;

use super::{TOMBSTONE_TIME, counted, disk::Disk, opted_in};
use crate::cluster::{Cluster, Counter, config, lan, name, seconds};

fn refusal(cluster: &mut Cluster, at: u32) -> Option<DeleteError> {
    let expiry = cluster.with(at, |node, now| node.expire(now, "unknown", seconds(1))).err();
    assert_eq!(cluster.with(at, |node, _| node.delete("unknown")).err(), expiry);
    expiry
}

#[test]
fn deletion_is_refused_until_the_last_member_has_opted_in_and_no_count_is_lost_meanwhile() {
    let mut cluster: Cluster = Cluster::formed(3, Config::default(), lan(0.05), 1);
    cluster.count(0, "key", 1);
    assert_eq!(refusal(&mut cluster, 0), Some(DeleteError::NotOptedIn));
    cluster.config = opted_in();
    for at in 0..3 {
        cluster.run(seconds(5));
        // Each restarts with an empty store, and counts at once.
        cluster.start(at, name(at), vec![0, 1, 2]);
        cluster.count(at, &at.to_string(), 1);
        assert_eq!(refusal(&mut cluster, at), Some(DeleteError::Starting));
        cluster.until(seconds(20), "all agree", |it| {
            it.all_read("key", 1) && it.all_read(&at.to_string(), 1) && it.all_see_all_alive()
        });
        cluster.run(seconds(2));
        let others = Vec::from_iter((at + 1..3).map(name));
        assert_eq!(refusal(&mut cluster, 0), (at < 2).then_some(DeleteError::Members(others)));
    }
    cluster.delete(0, "key");
    cluster.run(seconds(3));
    cluster.stays_deleted("key", &[0, 1, 2]);
}

#[test]
fn a_member_without_the_opt_in_that_turns_up_later_brings_no_key_back_and_stops_deletions() {
    let mut cluster = counted(3, &["doomed", "kept"]);
    let old = cluster.node(0).get("doomed").unwrap().clone();
    cluster.delete(0, "doomed");
    cluster.run(seconds(3));
    cluster.forget(&[0, 1, 2]);
    // Version 0.1.0 would refuse a packet that starts with a status, or with the rumor of an entry.
    cluster.sim.filter(|_, &to, packet| {
        assert!(to != 3 || !matches!(packet.0[1..], [10, ..] | [1, 1, _, _, 2, ..]), "{packet:?}");
        true
    });
    cluster.config = Config::default();
    cluster.start(3, name(3), vec![0]);
    cluster.with(3, |node, _| node.restore("doomed", old));
    cluster.run(seconds(3));
    cluster.count(3, "doomed", 1);
    cluster.count(0, "kept", 1);
    cluster.publish(3, b"messages still pass");
    cluster.run(seconds(30));
    assert!((0..3).all(|at| cluster.read(at, "doomed").is_none()) && cluster.all_have(1));
    assert_eq!(cluster.read(3, "kept"), None);
    assert_eq!(cluster.logs[1].warnings, [Event::CannotDelete(name(3))]);

    // One that is dead may only be cut off.
    cluster.sim.partition(&[3]);
    cluster.until(seconds(60), "it is dead", |it| it.all_see(3, Health::Dead));
    assert_eq!(refusal(&mut cluster, 1), Some(DeleteError::Members(vec![name(3)])));
    cluster.sim.heal();
    cluster.until(seconds(60), "it is back", Cluster::all_see_all_alive);
    cluster.with(3, |node, now| node.leave(now));
    cluster.until(seconds(10), "it has left", |it| it.all_see(3, Health::Left));
    assert_eq!(refusal(&mut cluster, 1), None);

    cluster.sim.filter(|_, _, _| true);
    cluster.config = opted_in();
    Disk::of(&mut cluster, 3).start(&mut cluster, 3);
    cluster.stays_deleted("doomed", &[0, 1, 2]);
    assert!(cluster.set_aside() == [3] && cluster.all_read("kept", 4));
}

#[test]
fn the_longest_tombstone_time_among_the_members_applies() {
    let mut cluster = counted(2, &["key"]);
    cluster.config.tombstone_time = Some(3 * TOMBSTONE_TIME);
    cluster.start(2, name(2), vec![0]);
    cluster.run(seconds(5));
    cluster.delete(0, "key");
    cluster.run(3 * TOMBSTONE_TIME);
    assert_eq!(cluster.total(|it| it.tombstones as u64), 3);
    cluster.forget(&[0, 1, 2]);
}

#[test]
fn settings_under_which_a_tombstone_could_miss_a_node_are_refused() {
    let error = |change: fn(&mut Config)| {
        let config = config(|it| (*it = opted_in(), change(it)).1);
        let node =
            Gossip::<_, Counter>::with_peers(config.clone(), name(0), 0, [].into(), 1, Time::ZERO);
        config.validate().err().or(node.err()).unwrap().to_string()
    };
    assert!(error(|it| it.repair_period = TOMBSTONE_TIME).contains("twice repair_period"));
    assert!(error(|it| it.strategy = Strategy::Rumors).contains("anti-entropy"));
    assert!(error(|it| it.max_message_bytes = 1000).contains("16 KiB"));
    assert!(error(|_| {}).contains("fixed peers"));
}

#[test]
fn saved_deletions_are_refused_if_damaged_or_without_the_opt_in() {
    let mut cluster = counted(1, &["key"]);
    cluster.delete(0, "key");
    let saved = cluster.with(0, |node, _| node.fate("key").zip(node.poll_unsaved_history()));
    let (fate, history) = saved.unwrap();
    for (config, cut, error) in
        [(opted_in(), 1, InvalidSaved::Damaged), (Config::default(), 0, InvalidSaved::NotOptedIn)]
    {
        let mut node = Gossip::<_, Counter>::new(config, name(0), 0, 1, Time::ZERO).unwrap();
        assert_eq!(node.restore_fate("key", &fate[..fate.len() - cut]), Err(error));
        assert_eq!(node.restore_history(&history[..history.len() - cut]), Err(error));
    }
}

#[test]
fn a_tombstone_time_that_was_too_long_stops_applying_once_it_is_corrected() {
    let mut cluster = counted(3, &["key"]);
    for time in [1000 * TOMBSTONE_TIME, TOMBSTONE_TIME] {
        cluster.config.tombstone_time = Some(time);
        Disk::of(&mut cluster, 2).start(&mut cluster, 2);
        cluster.run(seconds(5));
    }
    cluster.delete(0, "key");
    cluster.forget(&[0]);
}

//! Keys that delete themselves.

use std::time::Duration;

use super::{TOMBSTONE_TIME, counted, disk::Disk};
use crate::cluster::{Cluster, seconds};

fn expire(cluster: &mut Cluster, at: u32, key: &str, after: Duration) -> bool {
    cluster.with(at, |node, now| node.expire(now, key, after)).unwrap()
}

#[test]
fn a_key_expires_at_its_deadline_whatever_its_updates_and_is_forgotten() {
    let mut cluster = counted(3, &["key", "spared"]);
    assert!(["key", "spared"].iter().all(|key| expire(&mut cluster, 0, key, seconds(10))));
    assert!(!expire(&mut cluster, 0, "unknown", seconds(10)));
    cluster.run(seconds(5));
    cluster.count(1, "key", 1);
    expire(&mut cluster, 1, "spared", Duration::MAX);
    cluster.run(Duration::from_millis(4990));
    assert!(cluster.all_read("key", 4));
    cluster.run(Duration::from_millis(20));
    assert!(cluster.all_lack("key"));
    assert!(cluster.forget(&[0, 1, 2]) >= TOMBSTONE_TIME);
    assert!(cluster.all_read("spared", 3) && cluster.total(|it| it.keys as u64) == 3);
}

#[test]
fn an_expired_key_starts_afresh_and_without_a_deadline() {
    let mut cluster = counted(3, &["key"]);
    cluster.sim.partition(&[2]);
    expire(&mut cluster, 0, "key", Duration::ZERO);
    assert_eq!(cluster.read(0, "key"), None);
    cluster.count(0, "key", 10);
    cluster.sim.heal();
    cluster.run(3 * TOMBSTONE_TIME);
    assert!(cluster.all_read("key", 10));
}

#[test]
fn a_node_that_missed_a_renewal_removes_the_key_from_no_other() {
    let mut cluster = counted(3, &["key"]);
    expire(&mut cluster, 0, "key", seconds(5));
    cluster.run(seconds(2));
    cluster.sim.partition(&[2]);
    expire(&mut cluster, 0, "key", seconds(100));
    cluster.run(seconds(4));
    assert_eq!([0, 2].map(|at| cluster.read(at, "key")), [Some(3), None]);
    cluster.sim.heal();
    // The rumor of this update is no stand-in for the whole value.
    cluster.count(0, "key", 1);
    cluster.sim.run_for(seconds(10), |_, node, _| {
        assert!(node.get("key").is_none_or(|it| it.value() >= 3));
    });
    cluster.run(3 * TOMBSTONE_TIME);
    assert!(cluster.all_read("key", 4));
}

#[test]
fn a_node_that_missed_an_expiry_altogether_does_not_bring_the_key_back() {
    let mut cluster = counted(3, &["key"]);
    cluster.sim.partition(&[2]);
    expire(&mut cluster, 0, "key", seconds(1));
    cluster.run(3 * TOMBSTONE_TIME);
    cluster.sim.heal();
    cluster.stays_deleted("key", &[0, 1]);
    assert_eq!(cluster.set_aside(), [2]);
}

#[test]
fn the_earliest_calendar_expires_a_key_and_one_that_goes_back_does_not_revive_it() {
    let mut cluster = counted(3, &["key"]);
    let set = |cluster: &mut Cluster, at, calendar| {
        cluster.with(at, |node, now| node.set_calendar(now, seconds(calendar)));
    };
    (0..3).for_each(|at| set(&mut cluster, at, if at == 1 { 5000 } else { 1000 }));
    expire(&mut cluster, 1, "key", seconds(5));
    cluster.run(seconds(8));
    set(&mut cluster, 1, 0);
    cluster.stays_deleted("key", &[0, 1, 2]);
}

#[test]
fn a_deadline_passes_while_its_node_is_stopped() {
    let mut cluster = counted(1, &["short", "long"]);
    expire(&mut cluster, 0, "short", seconds(10));
    expire(&mut cluster, 0, "long", seconds(100));
    let disk = Disk::of(&mut cluster, 0);
    cluster.sim.crash(&0);
    cluster.run(seconds(50));
    disk.start(&mut cluster, 0);
    cluster.run(Duration::ZERO);
    assert_eq!(["short", "long"].map(|key| cluster.read(0, key)), [None, Some(1)]);
}

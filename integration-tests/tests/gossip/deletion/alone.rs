//! Nodes that update and delete keys before they have met a peer.

use super::{TOMBSTONE_TIME, counted, disk::Disk};
use crate::cluster::{Cluster, name, seconds};

/// Starts node 2 with the others as its seeds, but cut off from them, and lets it look around.
fn start_cut_off(cluster: &mut Cluster, disk: &Disk) {
    cluster.start(2, name(2), vec![]);
    cluster.sim.partition(&[2]);
    disk.start(cluster, 2);
    cluster.run(seconds(2));
}

#[test]
fn an_old_copy_from_before_the_first_meeting_does_not_repeat_its_deletion() {
    let mut cluster = counted(2, &["key"]);
    start_cut_off(&mut cluster, &Disk::default());
    cluster.delete(2, "key");
    cluster.count(2, "key", 5);
    let old_copy = Disk::of(&mut cluster, 2);
    cluster.sim.heal();
    cluster.until(seconds(10), "it spreads", |it| it.all_read("key", 5));
    cluster.delete(0, "key");
    cluster.count(0, "key", 1);
    cluster.run(TOMBSTONE_TIME / 2);
    old_copy.start(&mut cluster, 2);
    cluster.run(seconds(10));
    assert!(cluster.all_read("key", 1));
}

#[test]
fn a_node_that_seeks_its_seeds_keeps_its_deletions_for_them_however_old_their_history() {
    for is_restarted in [false, true] {
        let mut cluster = counted(2, &["other"]);
        cluster.delete(0, "other");
        cluster.forget(&[0, 1]);
        cluster.count(0, "key", 1);
        start_cut_off(&mut cluster, &Disk::default());
        cluster.count(2, "its own", 1);
        if is_restarted {
            let disk = Disk::of(&mut cluster, 2);
            start_cut_off(&mut cluster, &disk);
        }
        cluster.delete(2, "key");
        cluster.run(3 * TOMBSTONE_TIME);
        cluster.sim.heal();
        cluster.stays_deleted("key", &[2]);
    }
}

#[test]
fn a_node_whose_seeds_never_answer_forgets_once_they_are_written_off() {
    let mut cluster = counted(2, &[]);
    start_cut_off(&mut cluster, &Disk::default());
    cluster.delete(2, "key");
    cluster.with(2, |node, _| node.write_off_absent());
    cluster.forget(&[2]);
}

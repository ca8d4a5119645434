//! Nodes that update and delete keys before they have met a peer.

use ordercast_gossip::DeleteError;

use super::{TOMBSTONE_TIME, counted, disk::Disk};
use crate::cluster::{Cluster, seconds};

/// Starts node 2 with no seeds, and lets it look around.
fn start_alone(cluster: &mut Cluster, disk: &Disk) {
    disk.start(cluster, 2);
    cluster.with(2, |node, _| node.set_seeds(vec![]));
    cluster.run(seconds(2));
}

fn join(cluster: &mut Cluster) {
    cluster.with(2, |node, _| node.set_seeds(vec![0]));
}

#[test]
fn an_old_copy_from_before_the_first_meeting_does_not_repeat_its_deletion() {
    let mut cluster = counted(2, &["key"]);
    start_alone(&mut cluster, &Disk::default());
    cluster.delete(2, "key");
    cluster.count(2, "key", 5);
    let old_copy = Disk::of(&mut cluster, 2);
    join(&mut cluster);
    cluster.until(seconds(10), "it spreads", |it| it.all_read("key", 5));
    cluster.delete(0, "key");
    cluster.count(0, "key", 1);
    cluster.run(TOMBSTONE_TIME / 2);
    old_copy.start(&mut cluster, 2);
    cluster.run(seconds(10));
    assert!(cluster.all_read("key", 1));
}

#[test]
fn the_deletion_of_a_node_that_ran_alone_is_news_to_a_cluster_however_old() {
    for is_restarted in [false, true] {
        let mut cluster = counted(2, &["other"]);
        cluster.delete(0, "other");
        cluster.forget(&[0, 1]);
        cluster.count(0, "key", 1);
        start_alone(&mut cluster, &Disk::default());
        cluster.count(2, "its own", 1);
        if is_restarted {
            let disk = Disk::of(&mut cluster, 2);
            start_alone(&mut cluster, &disk);
        }
        cluster.delete(2, "key");
        join(&mut cluster);
        cluster.stays_deleted("key", &[2]);
    }
}

#[test]
fn a_node_that_has_never_reached_its_seeds_deletes_only_once_they_are_written_off() {
    let mut cluster = counted(2, &[]);
    start_alone(&mut cluster, &Disk::default());
    cluster.sim.partition(&[2]);
    join(&mut cluster);
    assert_eq!(cluster.with(2, |node, _| node.delete("key")), Err(DeleteError::NoPeer));
    cluster.with(2, |node, _| node.write_off_absent());
    cluster.delete(2, "key");
    cluster.forget(&[2]);
}

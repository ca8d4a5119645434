//! What a member puts into a backup.

use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, SECOND};

#[test]
fn a_backup_leaves_out_what_is_stored_and_not_committed() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    cluster.send_numbers('a', 0..3);
    cluster.agree("abc", 3);
    cluster.isolate("a");
    cluster.send('a', "never committed");
    cluster.run(SECOND);
    let node = cluster.node('a');
    let (stored, plan) = (node.storage.load().unwrap(), node.layer.plan_backup().unwrap());
    assert_eq!((stored.last(), plan.last_position), (4, 3));
    assert!(*plan.indices.end() < stored.last_index());
}

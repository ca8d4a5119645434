//! What a member puts into a backup.

use ordercast_total::consensus::{Config, NoBackup};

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

#[test]
fn an_empty_snapshot_is_no_backup_while_a_member_that_is_down_may_have_the_state() {
    let mut cluster = Cluster::on_disk("abc", Config::default().retain_bytes(300));
    cluster.stateless = "a";
    let restart_stateless = |cluster: &mut Cluster| {
        cluster.restart('a');
        cluster.run(SECOND);
    };
    restart_stateless(&mut cluster);
    cluster.send_numbers('a', 0..200);
    cluster.agree("bc", 200);
    cluster.run(SECOND);
    let [b, c] = ['b', 'c'].map(|member| cluster.kill(member));
    restart_stateless(&mut cluster);
    assert_eq!(cluster.node('a').layer.plan_backup().err(), Some(NoBackup::MayBeStateless));

    for node in [b, c] {
        cluster.boot(node.me, node.storage);
    }
    cluster.run(SECOND);
    cluster.with('a', |node, _| node.layer.prepare_backup());
    cluster.run(SECOND);
    assert_eq!(cluster.node('a').layer.plan_backup().err(), Some(NoBackup::Stateless));
}

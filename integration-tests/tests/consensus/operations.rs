//! What operators do with disks and voters.

use ordercast_protocol::{Event, Group, GroupId, Halt, founding::Policy, standing::Standing};
use ordercast_total::consensus::Config;

use crate::cluster::{Cluster, MS, Node, SECOND};

fn halt(node: &Node) -> Option<Halt> {
    node.events
        .iter()
        .find_map(|event| if let Event::Halted(it) = event { Some(*it) } else { None })
}

/// Stops `c`, copies its disk, and runs it on for `meanwhile`. Then starts it from the copy.
fn put_back_a_copy(meanwhile: impl Fn(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::on_disk("abc", Config::default().retain_bytes(2_000));
    cluster.send_numbers('a', 0..3);
    cluster.agree("abc", 3);
    let Node { me, storage, .. } = cluster.kill('c');
    cluster.boot(me.clone(), storage.clone());
    cluster.run(SECOND);
    meanwhile(&mut cluster);
    cluster.boot(me, storage);
    cluster.until(|cluster| cluster.node('c').has_left());
    assert_eq!(halt(cluster.node('c')), Some(Halt::OldCopy));
    cluster
}

/// A new leader knows nothing of what `c` acknowledged, so only the log can tell.
fn stop_c_and_change_leaders(cluster: &mut Cluster) {
    cluster.kill('c');
    cluster.restart('a');
    cluster.until(|cluster| cluster.leaders().len() == 1);
}

#[test]
fn an_old_copy_stops_when_the_log_shows_a_run_that_it_does_not_know() {
    put_back_a_copy(|cluster| {
        cluster.send('c', "from the run that the copy has missed");
        cluster.agree("abc", 4);
        stop_c_and_change_leaders(cluster);
    });
}

#[test]
fn an_old_copy_stops_although_the_run_that_it_missed_sent_nothing() {
    put_back_a_copy(stop_c_and_change_leaders);
}

#[test]
fn an_old_copy_stops_when_a_snapshot_shows_such_a_run() {
    put_back_a_copy(|cluster| {
        stop_c_and_change_leaders(cluster);
        cluster.send_numbers('b', 3..300);
        cluster.agree("ab", 300);
    });
}

#[test]
fn a_copy_made_while_the_member_ran_stops_when_the_leader_remembers_more() {
    let mut cluster = Cluster::on_disk("abc", Config::default());
    let copy = cluster.node('c').storage.clone();
    cluster.send_numbers('a', 0..3);
    cluster.agree("abc", 3);
    let me = cluster.kill('c').me;
    cluster.boot(me, copy);
    cluster.until(|cluster| cluster.node('c').has_left());
    assert_eq!(halt(cluster.node('c')), Some(Halt::OldCopy));
}

#[test]
fn an_old_copy_stays_stopped_however_often_it_is_started() {
    let mut cluster = put_back_a_copy(stop_c_and_change_leaders);
    for _ in 0..3 {
        cluster.run(10 * MS);
        cluster.restart('c');
        cluster.run(3 * SECOND);
        assert_eq!(halt(cluster.node('c')), Some(Halt::OldCopy));
    }
}

#[test]
fn two_voters_on_disk_become_one_when_either_retires() {
    for (retiring, staying) in [('a', 'b'), ('b', 'a')] {
        let mut cluster = Cluster::on_disk("ab", Config::default());
        cluster.with(retiring, |node, now| node.layer.retire(now));
        cluster.until(|cluster| cluster.node(retiring).has_left());
        cluster.kill(retiring);
        cluster.send(staying, "alone");
        cluster.agree(&staying.to_string(), 1);
        assert_eq!(cluster.node(staying).members(), staying.to_string());
    }
}

/// The only member resumes after a position that its log has not reached, and `b` asks to join.
fn ahead_of_its_log(has_state: bool) -> Cluster {
    let mut cluster = Cluster::on_disk("a", Config::default().resume_after(1_000));
    cluster.with('a', |node, _| node.layer.declare_state(has_state));
    cluster.config = Config::default();
    cluster.start('b');
    cluster
}

#[test]
fn a_member_without_a_state_that_resumes_beyond_its_log_admits_joiners() {
    ahead_of_its_log(false).until_view("ab");
}

#[test]
fn a_state_from_beyond_the_log_is_never_given_to_a_joiner() {
    let mut cluster = ahead_of_its_log(true);
    cluster.until(|cluster| cluster.node('a').has_left());
    assert_eq!(halt(cluster.node('a')), Some(Halt::AheadOfLog { after: 1_000, last: 0 }));
    assert!(!cluster.node('b').skipped());
}

#[test]
fn a_founder_joins_the_group_that_is_left_when_a_better_one_falls_silent() {
    let config = Config::default().founding(Policy::default().wait(500 * MS));
    let mut cluster = Cluster::in_memory("a", config);
    "bc".chars().for_each(|member| cluster.start(member));
    cluster.until_view("abc");
    cluster.restart('a');
    let better = Standing::new(GroupId(1), true, None);
    cluster.with('a', |node, now| node.layer.handle_standing(now, better));
    cluster.until(|cluster| cluster.node('a').view().is_some());
    assert_eq!(cluster.node('a').layer.group_id(), cluster.node('b').layer.group_id());
}

//! Which side of a cluster may forget, as members come, go and restart.

use ordercast_gossip::{Event, Health};

use super::{TOMBSTONE_TIME, counted, disk::Disk, opted_in};
use crate::cluster::{Cluster, lan, name, seconds};

impl Cluster {
    /// Deletes a key at each of two nodes, and says which of them has forgotten its own in due course.
    fn forgetters(&mut self, [here, there]: [u32; 2]) -> [bool; 2] {
        self.delete(here, "here");
        self.delete(there, "there");
        self.run(3 * TOMBSTONE_TIME);
        [here, there].map(|at| self.node(at).stats().tombstones == 0)
    }

    fn split(&mut self, side: &[u32]) {
        self.sim.heal();
        self.sim.partition(side);
    }

    fn restart(&mut self, at: u32) {
        Disk::of(self, at).start(self, at);
    }

    /// Stops each of the `leavers` as soon as it is quiet, as `Node` does, or after three seconds.
    fn stop_when_quiet(&mut self, leavers: &[u32]) -> Vec<(u32, Disk)> {
        let mut disks = Vec::new();
        for step in (0..300).rev() {
            self.run(seconds(1) / 100);
            for &at in leavers {
                if self.sim.with(&at, |node, _| node.is_quiet() || step == 0) == Some(true) {
                    disks.push((at, Disk::of(self, at)));
                    self.sim.crash(&at);
                }
            }
        }
        disks
    }

    /// Heals, and checks that both deletions of [`forgetters`](Self::forgetters) stand.
    #[track_caller]
    fn reunite(&mut self, [here, there]: [u32; 2]) {
        self.sim.heal();
        self.stays_deleted("here", &[here]);
        self.stays_deleted("there", &[there]);
    }
}

/// Five nodes, of which 3 and 4 have been cut off and struck off, and still have the list of five.
fn three_of_five() -> Cluster {
    let mut cluster = counted(5, &["here", "there"]);
    cluster.split(&[3, 4]);
    cluster.run(TOMBSTONE_TIME);
    cluster
}

#[test]
fn a_minority_does_not_become_a_majority_by_new_members() {
    let mut cluster = counted(5, &["here", "there"]);
    cluster.split(&[3, 4]);
    cluster.delete(0, "here");
    cluster.delete(3, "there");
    cluster.run(seconds(60));
    for at in 5..8 {
        cluster.start(at, name(at), vec![3]);
    }
    cluster.sim.partition(&[0, 1, 2]);
    cluster.run(4 * TOMBSTONE_TIME);
    assert!((3..8).all(|at| cluster.node(at).stats().tombstones == 1));
}

#[test]
fn nodes_that_were_struck_off_make_no_majority_by_their_old_list() {
    for is_restarted in [false, true] {
        let mut cluster = three_of_five();
        cluster.split(&[0, 1]);
        if is_restarted {
            (2..5).for_each(|at| cluster.restart(at));
            cluster.run(seconds(2));
        }
        assert_eq!(cluster.forgetters([0, 2]), [true, false]);
        cluster.reunite([0, 2]);
    }
}

#[test]
fn a_voter_that_has_lost_its_past_makes_no_majority_with_those_that_were_left_behind() {
    for has_old_copy in [false, true] {
        let mut cluster = counted(5, &["here", "there"]);
        let old_copy = Disk::of(&mut cluster, 2);
        cluster.split(&[3, 4]);
        cluster.run(TOMBSTONE_TIME);
        cluster.split(&[0, 1]);
        if has_old_copy { old_copy } else { Disk::default() }.start(&mut cluster, 2);
        cluster.run(seconds(5));
        assert_eq!(cluster.forgetters([0, 3]), [true, false]);
        cluster.reunite([0, 3]);
    }
}

#[test]
fn two_voters_without_disks_make_no_majority_with_those_that_were_left_behind() {
    let mut cluster = three_of_five();
    cluster.delete(0, "here");
    cluster.forget(&[0]);
    cluster.split(&[0]);
    (1..3).for_each(|at| Disk::default().start(&mut cluster, at));
    cluster.delete(3, "there");
    cluster.run(6 * TOMBSTONE_TIME);
    assert_eq!(cluster.node(3).stats().tombstones, 1);
    cluster.reunite([0, 3]);
}

#[test]
fn neither_of_a_pair_forgets_by_itself() {
    let mut cluster = counted(2, &["here", "there", "kept"]);
    cluster.split(&[1]);
    assert_eq!(cluster.forgetters([0, 1]), [false, false]);
    cluster.reunite([0, 1]);
    assert!(cluster.all_read("kept", 2) && cluster.set_aside().is_empty());
}

#[test]
fn an_old_copy_of_a_node_that_was_the_only_voter_makes_no_majority_with_a_newcomer() {
    let mut cluster = counted(3, &["here", "there"]);
    cluster.split(&[1]);
    cluster.sim.partition(&[2]);
    cluster.run(TOMBSTONE_TIME);
    cluster.with(0, |node, _| node.write_off_absent());
    let old_copy = Disk::of(&mut cluster, 0);
    cluster.sim.heal();
    cluster.until(seconds(60), "they meet", Cluster::all_see_all_alive);
    cluster.run(seconds(5));
    cluster.split(&[0]);
    old_copy.start(&mut cluster, 0);
    cluster.start(3, name(3), vec![0]);
    cluster.split(&[0, 3]);
    cluster.run(seconds(2));
    assert_eq!(cluster.forgetters([0, 1]), [false, true]);
    cluster.reunite([0, 1]);
}

#[test]
fn most_members_may_leave_at_once_and_are_no_majority_when_they_return() {
    let mut cluster = counted(5, &["here", "there"]);
    (2..5).for_each(|at| cluster.with(at, |node, now| node.leave(now)));
    let disks = cluster.stop_when_quiet(&[2, 3, 4]);
    cluster.split(&[0, 1]);
    disks.iter().for_each(|(at, disk)| disk.start(&mut cluster, *at));
    cluster.run(seconds(2));
    assert_eq!(cluster.forgetters([0, 2]), [true, false]);
}

#[test]
fn voters_that_leave_just_as_their_successors_come_stay_until_those_have_taken_over() {
    let mut cluster = counted(3, &["key"]);
    (3..5).for_each(|at| cluster.start(at, name(at), vec![0]));
    cluster.run(seconds(3));
    // The first of those who stay hears of it late.
    cluster.sim.pause(&3);
    (0..3).for_each(|at| cluster.with(at, |node, now| node.leave(now)));
    cluster.stop_when_quiet(&[0, 1, 2]);
    cluster.sim.resume(&3);
    cluster.delete(4, "key");
    cluster.forget(&[4]);
}

#[test]
fn a_cluster_that_is_stopped_one_member_at_a_time_goes_on_forgetting_when_all_return() {
    let (mut cluster, mut disks) = (counted(5, &["key"]), Vec::new());
    for at in 0..5 {
        cluster.with(at, |node, now| node.leave(now));
        disks.extend(cluster.stop_when_quiet(&[at]));
    }
    disks.iter().for_each(|(at, disk)| disk.start(&mut cluster, *at));
    cluster.run(seconds(5));
    cluster.delete(0, "key");
    cluster.forget(&[0]);
}

#[test]
fn members_that_are_cut_off_just_as_the_cluster_forms_found_no_list_of_their_own() {
    let mut cluster: Cluster = Cluster::empty(opted_in(), lan(0.0), 1);
    // The two sides exchange only news of members.
    cluster.sim.filter(|&from, &to, packet| (from < 3) == (to < 3) || packet.0[1] == 0);
    (0..5).for_each(|at| cluster.start(at, name(at), vec![0]));
    cluster.until(seconds(1), "the cluster forms", Cluster::all_see_all_alive);
    cluster.split(&[3, 4]);
    cluster.run(seconds(3));
    assert_eq!(cluster.forgetters([0, 3]), [true, false]);
}

#[test]
fn a_write_off_beside_a_quorum_makes_no_rival_list() {
    let mut cluster = counted(3, &["here", "there"]);
    cluster.sim.crash(&2);
    cluster.until(seconds(60), "it is dead", |it| it.all_see(2, Health::Dead));
    cluster.run(seconds(2));
    let has_changed = cluster.with(0, |node, _| {
        node.poll_unsaved_history();
        node.write_off_absent();
        node.poll_unsaved_history().is_some()
    });
    assert!(!has_changed);
}

#[test]
fn two_of_three_go_on_forgetting_when_one_of_them_restarts() {
    let mut cluster = counted(3, &["key"]);
    cluster.sim.crash(&0);
    cluster.run(TOMBSTONE_TIME / 2);
    cluster.restart(1);
    cluster.delete(2, "key");
    cluster.forget(&[2]);
}

#[test]
fn a_cluster_that_shrinks_step_by_step_or_replaces_its_members_goes_on_forgetting() {
    let mut cluster = counted(5, &["kept"]);
    for crashed in [&[0, 1][..], &[2]] {
        crashed.iter().for_each(|at| drop(cluster.sim.crash(at)));
        cluster.run(TOMBSTONE_TIME);
    }
    cluster.delete(4, "key");
    cluster.forget(&[4]);
    for (old, new) in [(3, 5), (4, 6)] {
        cluster.start(new, name(new), vec![old]);
        cluster.run(seconds(4));
        cluster.with(old, |node, now| node.leave(now));
        cluster.until(seconds(5), "it has left", |it| it.all_see(old, Health::Left));
        cluster.sim.crash(&old);
    }
    cluster.delete(5, "key");
    cluster.forget(&[5]);
    assert!(cluster.all_read("kept", 5));
}

#[test]
fn a_first_voter_that_cannot_catch_up_holds_up_no_change_of_voters() {
    let mut cluster = counted(5, &["doomed"]);
    cluster.sim.filter(|_, &to, packet| to != 0 || !packet.0.windows(6).any(|it| it == b"doomed"));
    cluster.delete(1, "doomed");
    cluster.run(3 * TOMBSTONE_TIME / 2);
    cluster.sim.crash(&4);
    cluster.forget(&[1]);
}

#[test]
fn one_write_off_lets_all_survivors_forget() {
    let mut cluster = counted(5, &["key"]);
    (0..3).for_each(|at| drop(cluster.sim.crash(&at)));
    cluster.delete(3, "key");
    cluster.run(3 * TOMBSTONE_TIME);
    assert_eq!(cluster.total(|it| it.tombstones as u64), 2);
    assert_eq!(cluster.with(4, |node, _| node.write_off_absent()).len(), 3);
    for _ in 0..3 {
        cluster.delete(3, "key");
        cluster.forget(&[3, 4]);
    }
}

#[test]
fn survivors_forget_once_the_absent_are_written_off_and_two_such_sides_do_not_mix() {
    let mut cluster = counted(3, &["here", "there", "kept"]);
    cluster.split(&[2]);
    assert_eq!(cluster.forgetters([0, 2]), [true, false]);
    assert_eq!(cluster.with(2, |node, _| node.write_off_absent()), [name(0), name(1)]);
    cluster.forget(&[0, 1, 2]);
    cluster.sim.heal();
    cluster.stays_deleted("here", &[0, 1]);
    assert!(cluster.set_aside() == [2] && cluster.all_read("kept", 3));
}

#[test]
fn a_node_that_joins_a_minority_learns_who_is_missing() {
    let mut cluster = counted(3, &["key"]);
    (0..2).for_each(|at| drop(cluster.sim.crash(&at)));
    cluster.run(TOMBSTONE_TIME);
    cluster.start(3, name(3), vec![2]);
    cluster.delete(2, "key");
    cluster.run(2 * TOMBSTONE_TIME);
    let warnings = &cluster.logs[3].warnings;
    let [Event::TombstonesKept { absent, .. }] = &warnings[..] else { panic!("{warnings:?}") };
    assert_eq!(*absent, [name(0), name(1)]);
}

#[test]
fn more_members_than_vote_go_on_forgetting_after_all_restart_and_a_third_stay_away() {
    let mut cluster: Cluster = Cluster::formed(150, opted_in(), lan(0.02), 1);
    cluster.run(seconds(10));
    let disks = Vec::from_iter((0..150).map(|at| Disk::of(&mut cluster, at)));
    (0..150).for_each(|at| drop(cluster.sim.crash(&at)));
    (50..150).for_each(|at| disks[at as usize].start(&mut cluster, at));
    cluster.run(seconds(10));
    cluster.delete(50, "key");
    cluster.run(seconds(5));
    cluster.forget(&Vec::from_iter(50..150));
}

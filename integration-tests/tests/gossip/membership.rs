//! SWIM under the faults that users of such systems have reported.

use std::time::Duration;

use ordercast_gossip::{Config, Event, Health};

use crate::cluster::{Cluster, config, lan, name, seconds};

fn formed(size: u32) -> Cluster {
    Cluster::formed(size, Config::default(), lan(0.0), 1)
}

#[test]
fn a_crash_is_known_to_all_whatever_the_size() {
    for size in [2, 3, 5, 32] {
        let mut cluster = formed(size);
        cluster.sim.crash(&1);
        cluster.until(seconds(12), "all know", |it| it.all_see(1, Health::Dead));
        assert!(cluster.running().all(|log| log.deaths == 1));
    }
}

#[test]
fn one_cut_link_keeps_all_alive_through_the_third_node() {
    for cuts in [&[(0, 2)][..], &[(2, 0)], &[(0, 2), (2, 0)]] {
        let mut cluster = formed(3);
        cuts.iter().for_each(|(from, to)| cluster.sim.cut(from, to));
        cluster.run(seconds(300));
        assert!(cluster.running().all(|log| log.suspicions == 0), "{cuts:?}");
    }
}

#[test]
fn a_stale_death_notice_with_a_high_incarnation_does_not_kill_a_restarted_member() {
    let mut cluster = formed(4);
    // Each change of metadata raises the incarnation.
    (0..1000).for_each(|_| cluster.with(3, |node, _| node.set_metadata(b"old")).unwrap());
    cluster.run(seconds(2));
    cluster.sim.crash(&3);
    cluster.until(seconds(20), "all know", |it| it.all_see(3, Health::Dead));

    // Only node 2 keeps the notice, and brings it when the new process is well established.
    cluster.sim.pause(&2);
    [0, 1, 3].into_iter().for_each(|at| cluster.start(at, name(at), vec![0]));
    cluster.run(seconds(20));
    assert_eq!(cluster.logs[0].members[&name(3)].health, Health::Alive);
    cluster.sim.resume(&2);
    cluster.until(seconds(20), "all are alive", Cluster::all_see_all_alive);
    cluster.run(seconds(60));
    assert!(cluster.all_see_all_alive());
    assert_eq!(cluster.logs[2].members[&name(3)].metadata, "");
}

#[test]
fn a_split_that_outlasts_the_memory_of_the_dead_heals_unaided() {
    let mut cluster: Cluster =
        Cluster::formed(4, config(|it| it.forget_after = seconds(60)), lan(0.1), 1);
    (0..4).for_each(|at| cluster.with(at, |node, _| node.set_seeds(Vec::new())));
    cluster.sim.partition(&[0, 1]);
    cluster.run(seconds(600));
    assert!(cluster.sim.layers().all(|(_, node)| node.members().len() == 2));
    cluster.sim.heal();
    cluster.until(seconds(15), "it heals", Cluster::all_see_all_alive);
}

#[test]
fn a_lone_node_returns_from_a_partition_without_killing_anyone() {
    let mut cluster = formed(16);
    cluster.sim.partition(&[5]);
    cluster.run(seconds(300));
    assert_eq!(cluster.logs[5].deaths, 15);
    assert_eq!(cluster.node(5).stats().self_doubt, 7, "it has come to doubt itself");
    cluster.sim.heal();
    cluster.until(seconds(15), "it heals", Cluster::all_see_all_alive);
    cluster.run(seconds(60));
    assert_eq!(cluster.running().map(|log| log.deaths).sum::<usize>(), 15 + 15);
    assert_eq!(cluster.node(5).stats().self_doubt, 0);
}

#[test]
fn a_short_stall_is_refuted_and_a_stalled_node_blames_nobody() {
    let mut cluster = formed(16);
    for (stall, deaths) in [(3, 0), (60, 15)] {
        cluster.sim.pause(&5);
        cluster.run(seconds(stall));
        cluster.sim.resume(&5);
        cluster.run(seconds(30));
        assert!(cluster.all_see_all_alive() && cluster.logs[0].suspicions > 0);
        assert_eq!(cluster.running().map(|log| log.deaths).sum::<usize>(), deaths);
        assert_eq!(cluster.logs[5].deaths, 0);
    }
}

#[test]
fn a_thousand_restarts_leave_the_member_tables_bounded() {
    for renamed in [false, true] {
        let config = config(|it| it.forget_after = seconds(30));
        let mut cluster: Cluster = Cluster::formed(4, config, lan(0.1), 1);
        for restart in 0..1000 {
            cluster.start(3, name(if renamed { 100 + restart } else { 3 }), vec![0]);
            cluster.run(seconds(if renamed { 3 } else { 1 }));
            let size = cluster.node(0).members().len();
            assert!(size <= if renamed { 40 } else { 4 }, "{size} after {restart}");
        }
        cluster.until(seconds(300), "only four are left", |it| {
            it.sim.layers().all(|(_, node)| node.members().len() == 4)
        });
    }
}

#[test]
fn a_seed_that_is_missing_then_wrong_then_right_gives_one_cluster() {
    let mut cluster = formed(3);
    cluster.start(3, name(3), Vec::new());
    cluster.start(4, name(4), vec![3]);
    for seeds in [vec![], vec![77]] {
        cluster.with(3, |node, _| node.set_seeds(seeds));
        cluster.run(seconds(30));
        assert_eq!(cluster.node(3).members().len(), 2);
    }
    cluster.with(3, |node, _| node.set_seeds(vec![0]));
    cluster.until(seconds(15), "one cluster forms", Cluster::all_see_all_alive);
}

#[test]
fn a_leaver_is_never_taken_for_dead_and_may_come_back() {
    let mut cluster: Cluster = Cluster::formed(32, Config::default(), lan(0.1), 1);
    cluster.with(3, |node, now| node.leave(now));
    cluster.run(Duration::from_millis(10));
    cluster.sim.crash(&3);
    cluster.run(seconds(30));
    assert!(cluster.all_see(3, Health::Left) && cluster.running().all(|log| log.deaths == 0));
    cluster.start(3, name(3), vec![0]);
    cluster.until(seconds(15), "it is back", Cluster::all_see_all_alive);
}

#[test]
fn what_a_node_wrote_before_it_joined_outlives_its_quick_leave() {
    let mut cluster = formed(3);
    cluster.start(3, name(3), vec![0]);
    cluster.count(3, "total", 1);
    cluster.publish(3, b"in passing");
    cluster.run(Duration::from_millis(20));
    cluster.with(3, |node, now| node.leave(now));
    let is_quiet = (0..3000).any(|_| {
        cluster.run(Duration::from_millis(1));
        cluster.with(3, |node, _| node.is_quiet())
    });
    assert!(is_quiet, "it is still talking after the three seconds that a node lingers");
    assert_eq!(cluster.node(3).stats().unconfirmed, 0);
    cluster.sim.crash(&3);
    cluster.until(seconds(10), "all have it", |it| it.all_have(1) && it.all_read("total", 1));
}

#[test]
fn all_members_can_leave_at_once() {
    let mut cluster: Cluster = Cluster::formed(20, Config::default(), lan(0.2), 1);
    for at in 0..20 {
        cluster.publish(at, b"goodbye");
        cluster.with(at, |node, now| node.leave(now));
    }
    // The last one may repeat itself to a single peer that has gone, up to the limit.
    for _ in 0..=cluster.config.max_transmissions {
        cluster.run(cluster.config.period);
        for at in 0..20 {
            if cluster.sim.with(&at, |node, _| node.is_quiet()) == Some(true) {
                cluster.sim.crash(&at);
            }
        }
    }
    assert_eq!(cluster.running().count(), 0);
}

#[test]
fn metadata_reaches_all_and_has_a_limit() {
    let mut cluster = formed(8);
    assert!(cluster.with(0, |node, _| node.set_metadata(&[7; 129])).is_err());
    cluster.with(0, |node, _| node.set_metadata(&[7; 128])).unwrap();
    cluster.until(seconds(3), "all have it", |it| {
        it.logs[1..].iter().all(|log| log.members[&name(0)].metadata == [7; 128][..])
    });
}

#[test]
fn two_live_processes_with_one_name_both_report_it_without_a_storm() {
    let mut cluster = formed(3);
    cluster.start(3, name(2), vec![2]);
    cluster.run(seconds(60));
    assert_eq!(cluster.logs[2].warnings, [Event::NameClash(3)]);
    assert_eq!(cluster.logs[3].warnings, [Event::NameClash(2)]);
    assert!(cluster.total(|it| it.packets_sent) < 4 * 60 * 40);
}

#[test]
fn a_process_that_was_replaced_while_stalled_or_cut_off_gives_up_its_name() {
    for (seed, is_stalled, away) in (1..=10).flat_map(|seed| {
        [(seed, true, 3500), (seed, true, 60_000), (seed, false, 3500), (seed, false, 60_000)]
    }) {
        let mut cluster: Cluster = Cluster::formed(3, Config::default(), lan(0.0), seed);
        if is_stalled {
            cluster.sim.pause(&2)
        } else {
            cluster.sim.partition(&[2])
        }
        cluster.run(Duration::from_millis(away));
        cluster.start(3, name(2), vec![0]);
        if !is_stalled {
            cluster.sim.partition(&[2]);
        }
        cluster.run(seconds(2));
        if is_stalled {
            cluster.sim.resume(&2)
        } else {
            cluster.sim.heal()
        }
        let case = format!("seed {seed}, stalled {is_stalled}, for {away} ms");
        cluster.until(seconds(60), &case, |it| it.node(2).is_replaced());
        assert_eq!(cluster.logs[2].warnings, [Event::Replaced(3)], "{case}");

        // Not even its leave harms the successor.
        cluster.run(seconds(5));
        cluster.with(2, |node, now| node.leave(now));
        for _ in 0..200 {
            cluster.run(Duration::from_millis(100));
            for member in cluster.logs[..2].iter().map(|log| &log.members[&name(2)]) {
                assert_eq!((member.address, member.health), (3, Health::Alive), "{case}");
            }
        }
        assert!(!cluster.node(3).is_replaced(), "{case}");
    }
}

#[test]
fn seeds_that_are_oneself_or_silent_do_not_delay_the_one_that_answers() {
    let mut cluster = formed(2);
    cluster.start(2, name(2), vec![2, 77, 78, 79, 0]);
    cluster.until(Duration::from_millis(100), "it joins", |it| it.node(2).members().len() > 1);
}

#[test]
fn a_full_member_table_refuses_newcomers_until_one_has_gone() {
    let mut cluster: Cluster = Cluster::formed(3, config(|it| it.max_members = 2), lan(0.0), 1);
    cluster.start(3, name(3), vec![0]);
    cluster.run(seconds(10));
    assert!(cluster.node(0).stats().shed > 0 && cluster.node(0).members().len() == 3);
    cluster.sim.crash(&1);
    cluster.until(seconds(60), "it takes the place", |it| it.all_see(3, Health::Alive));
}

//! What a deletion does to a key, and what it costs.

use std::{convert::Infallible, fmt::Debug, time::Duration};

use allocation_counter::measure;
use ordercast_crdt::{
    GCounter, GSet, HybridTime, LwwRegister, Map, MvRegister, OrSet, PnCounter, Removable, Writer,
};
use ordercast_gossip::State;

use super::{TOMBSTONE_TIME, counted, opted_in};
use crate::cluster::{Cluster, lan, name, seconds};

#[test]
fn a_tombstone_lasts_the_stated_time_and_not_twice_that() {
    let mut cluster = counted(3, &["first", "second", "kept"]);
    // The second deletion falls at another point of an epoch.
    for key in ["first", "second"] {
        cluster.delete(0, key);
        cluster.until(seconds(5), "it spreads", |it| it.all_lack(key));
        let lasted = cluster.forget(&[1]);
        assert!(TOMBSTONE_TIME <= lasted && lasted < 2 * TOMBSTONE_TIME, "{lasted:?}");
        cluster.run(seconds(4));
    }
    assert!(cluster.all_read("kept", 3) && cluster.total(|it| it.keys as u64) == 3);
    assert!(cluster.running().all(|log| log.warnings.is_empty()));
}

#[test]
fn a_deletion_beats_an_update_that_has_not_seen_it_and_later_updates_add_up() {
    let mut cluster = counted(3, &["key"]);
    cluster.sim.partition(&[0]);
    cluster.delete(0, "key");
    cluster.count(1, "key", 100);
    cluster.run(seconds(2));
    cluster.sim.heal();
    cluster.until(seconds(10), "the deletion wins", |it| it.all_lack("key"));
    (0..3).for_each(|at| cluster.count(at, "key", 10));
    cluster.until(seconds(10), "they add up", |it| it.all_read("key", 30));
}

#[test]
fn an_application_that_asks_late_still_hears_that_a_key_it_knew_has_gone() {
    let mut cluster = counted(2, &["known"]);
    let changes = |cluster: &mut Cluster| {
        cluster.with(1, |node, _| Vec::from_iter(std::iter::from_fn(|| node.poll_changed())))
    };
    assert_eq!(changes(&mut cluster), ["known".into()]);
    cluster.count(1, "passing", 1);
    ["known", "passing"].iter().for_each(|key| cluster.delete(1, key));
    cluster.forget(&[1]);
    assert_eq!(changes(&mut cluster), ["known".into()]);
}

#[test]
fn an_update_is_not_spread_into_the_life_after_its_deletion() {
    let mut cluster = counted(2, &["key"]);
    cluster.count(0, "key", 100);
    cluster.delete(0, "key");
    cluster.count(0, "key", 1);
    cluster.run(seconds(5));
    assert!(cluster.all_read("key", 1));
}

/// `write` makes the update with this number. An earlier number must beat a later one, or show in it.
fn starts_afresh<V: State + PartialEq + Debug>(write: impl Fn(&mut V, &mut Writer<u32>, u64) -> V) {
    let mut cluster = Cluster::<V>::formed(3, opted_in(), lan(0.1), 1);
    cluster.run(seconds(2));
    for (number, waits) in [(9, false), (8, false), (7, true), (6, false)] {
        let mut expected = V::default();
        write(&mut expected, &mut Writer::new(0, 1), number);
        let change = |it: &mut V| Ok::<_, Infallible>(write(it, &mut Writer::new(0, 1), number));
        cluster.with(0, |node, _| node.update("key", change)).unwrap();
        let all_have = |it: &Cluster<V>| (0..3).all(|at| it.node(at).get("key") == Some(&expected));
        cluster.until(seconds(10), "all have just this update", all_have);
        if waits {
            cluster.forget(&[0, 1, 2]);
            assert!(all_have(&cluster), "the value outlasts the tombstones before it");
        }
        cluster.delete(1, "key");
        cluster.until(seconds(10), "it is deleted", |it| it.node(0).get("key").is_none());
        if waits {
            cluster.forget(&[0]);
        }
    }
}

#[test]
fn a_deleted_key_of_each_type_starts_afresh_with_or_without_its_tombstone() {
    let time = |micros| HybridTime { micros, counter: 0 };
    starts_afresh(|it: &mut GCounter<_>, writer, n| it.add(writer, n).unwrap());
    starts_afresh(|it: &mut PnCounter<_>, writer, n| it.subtract(writer, n).unwrap());
    starts_afresh(|it: &mut GSet<_>, _, n| it.insert(n));
    starts_afresh(|it: &mut OrSet<_, _>, writer, n| it.insert(writer, n).unwrap());
    starts_afresh(|it: &mut LwwRegister<_, _>, writer, n| it.set(writer, time(n), n).unwrap());
    starts_afresh(|it: &mut MvRegister<_, _>, writer, n| it.set(writer, n).unwrap());
    starts_afresh(|it: &mut Removable<GCounter<_>>, writer, n| {
        it.update(|it| it.add(writer, n)).unwrap()
    });
    starts_afresh(|it: &mut Map<_, GCounter<_>>, writer, n| {
        it.update(n, |it| it.add(writer, n)).unwrap()
    });
}

#[test]
fn steady_deletions_keep_few_tombstones_and_cost_no_node_its_store_while_others_join() {
    let mut cluster: Cluster = Cluster::formed(5, opted_in(), lan(0.2), 1);
    let mut size = 5;
    cluster.run(seconds(2));
    for step in 0..1500u32 {
        if step % 200 == 199 {
            // Two start together, and write before they have met anyone.
            for at in size..size + 2 {
                cluster.start(at, name(at), (0..size + 2).collect());
                cluster.count(at, "joined", 1);
            }
            size += 2;
        }
        cluster.count(step % 5, &step.to_string(), 1);
        cluster.delete((step + 1) % 5, &step.wrapping_sub(50).to_string());
        cluster.delete((step + 2) % 5, "deleted again and again");
        cluster.run(Duration::from_millis(100));
        let tombstones = cluster.node(0).stats().tombstones as u128;
        // At this loss some member often lags, and epochs wait for it.
        assert!(tombstones < 4 * TOMBSTONE_TIME.as_millis() / 100, "{tombstones} at step {step}");
    }
    cluster.run(seconds(10));
    assert!(cluster.all_read("joined", 14) && cluster.running().all(|log| log.warnings.is_empty()));
    assert!(cluster.sim.layers().all(|(_, node)| node.stats().keys == 51));
}

#[test]
fn a_hundred_nodes_forget_together() {
    let mut cluster = counted(100, &[]);
    (0..100).for_each(|at| cluster.delete(at, &at.to_string()));
    let took = cluster.forget(&Vec::from_iter(0..100));
    println!("100 nodes forgot their tombstones in {took:?}");
    assert!(cluster.running().all(|log| log.warnings.is_empty()));
}

#[test]
fn the_memory_of_deleted_keys_is_given_back() {
    const KEYS: u32 = 20_000;
    let mut cluster = counted(2, &["kept"]);
    let each_key = |cluster: &mut Cluster, act: fn(&mut Cluster, &str)| {
        for key in 0..KEYS {
            act(cluster, &format!("key-{key}"));
            cluster.run(Duration::from_micros(500));
        }
    };
    let filled = measure(|| {
        each_key(&mut cluster, |it, key| it.count(0, key, 1));
        cluster.until(seconds(60), "all arrive", |it| it.node(1).stats().keys > KEYS as usize);
        cluster.run(seconds(5));
    });
    let deleted = measure(|| {
        each_key(&mut cluster, |it, key| it.delete(1, key));
        cluster.until(seconds(60), "all are deleted", |it| it.node(0).stats().keys == 1);
        cluster.run(seconds(5));
    });
    let forgotten = measure(|| _ = cluster.forget(&[0, 1]));
    let filled = filled.bytes_current;
    let deleted = filled + deleted.bytes_current;
    let left = deleted + forgotten.bytes_current;
    println!("heap of two nodes: {filled} bytes filled, {deleted} deleted, {left} forgotten");
    assert!(left < filled / 20, "{left} of {filled} bytes are left");
}

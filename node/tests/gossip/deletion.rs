//! Deletion and expiry across processes, kills and restarts.

use std::{convert::Infallible, time::Duration};

use ordercast::{
    Inspection, Name,
    gossip::{Config, Event, Node, Tuning, crdt::GCounter},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    cluster::{Cluster, Gossiping, figure},
    support::{PATIENCE, Process, Signal, expect, free_address, run, wait_until},
};

type Counter = GCounter<Name>;

fn inspect(dir: &str) -> [u64; 2] {
    let (status, output) = run(&format!("inspect --json --data-dir {dir}"));
    assert_eq!(status, 0, "{output}");
    let report: Value = serde_json::from_str(&output).unwrap();
    ["format", "keys"].map(|field| report[field].as_u64().unwrap())
}

fn refusal(process: &mut Process, line: &str) -> String {
    process.ask(line, "error")["message"].as_str().unwrap().to_owned()
}

#[test]
fn a_killed_and_a_frozen_process_that_missed_a_deletion_bring_no_key_back() {
    let (cluster, metrics) = (Cluster::new(), free_address());
    let (dir, flags) = (cluster.path("d"), "--tombstone-seconds 2");
    let stored = format!("{flags} --data-dir {dir}");
    let mut a = cluster.start("a", &format!("{flags} --metrics {metrics}"));
    let [mut b, mut c, mut e] = ["b", "c", "e"].map(|name| cluster.start(name, flags));
    let mut d = cluster.start("d", &stored);
    d.tell("add doomed 1\nadd brief 1\nadd kept 1\n");
    for process in [&mut a, &mut b, &mut c, &mut d, &mut e] {
        ["doomed", "brief", "kept"].iter().for_each(|key| process.await_value(key, 1));
    }
    d.kill();
    e.signal(Signal::STOP);

    let has = |keys, tombstones| {
        ["keys", "tombstones"].map(|name| figure(metrics, name, "")) == [keys, tombstones].map(Some)
    };
    wait_until("the metrics to show all keys", || has(3, 0));
    b.tell("delete doomed\nexpire brief 0.2\n");
    wait_until("both to be forgotten", || has(1, 0));
    e.signal(Signal::CONT);
    let mut d = cluster.start("d", &stored);
    assert_eq!(d.await_event("set_aside"), json!({"type": "set_aside", "keys": 3}));
    // The frozen one keeps its store only if the tombstones have waited in its socket.
    ["doomed", "brief"].iter().for_each(|key| e.await_value(key, 0));
    d.tell("add kept 2\n");
    for process in [&mut a, &mut b, &mut c, &mut d, &mut e] {
        process.await_value("kept", 3);
        assert_eq!(["doomed", "brief"].map(|key| process.get(key)), [0, 0]);
    }
    d.stop();
    assert_eq!(
        [dir.clone(), format!("{dir}/set-aside-1")].map(|it| inspect(&it)),
        [[2, 1], [1, 3]]
    );

    let mut d = cluster.start("d", &stored);
    d.tell("add kept 1\n");
    assert_eq!(["doomed", "kept"].map(|key| d.get(key)), [0, 4]);
    a.await_value("kept", 4);
    assert!(a.events("set_aside").is_empty() && d.events("set_aside").is_empty());
}

#[test]
fn deletion_is_refused_with_its_cause_until_every_known_member_has_opted_in() {
    let cluster = Cluster::new();
    let mut old = cluster.start("old", "");
    old.tell("add hits 1\n");
    assert!(refusal(&mut old, "delete hits").contains("--tombstone-seconds"));
    let mut new = cluster.start("new", "--tombstone-seconds 60");
    assert_eq!(new.await_event("cannot_delete"), json!({"type": "cannot_delete", "name": "old"}));
    for line in ["delete hits", "expire hits 1"] {
        assert!(refusal(&mut new, line).ends_with("has no tombstone time: old"));
    }
    new.await_value("hits", 1);
    old.stop();
    new.await_member("old", "left");
    assert!(refusal(&mut new, "expire unknown 1").contains("no such counter"));
    new.tell("delete hits\n");
    assert_eq!(new.get("hits"), 0);
    expect("gossip --name a --listen 127.0.0.1:0 --tombstone-seconds 1", 2, "--tombstone-seconds");
}

#[test]
fn a_directory_rises_to_format_2_at_its_first_deletion_and_then_needs_the_opt_in() {
    let cluster = Cluster::new();
    let dir = cluster.path("a");
    let life = |input: &str| {
        let flags = format!("--tombstone-seconds 60 --data-dir {dir}");
        let mut a = cluster.start_at("a", cluster.seed, &flags, |_| {});
        a.tell(input);
        let values = ["one", "two"].map(|key| a.get(key));
        a.kill();
        (values, inspect(&dir))
    };
    assert_eq!(life("add one 1\nadd two 2\n"), ([1, 2], [1, 2]));
    assert_eq!(life("delete one\n"), ([0, 2], [2, 1]));
    assert_eq!(life(""), ([0, 2], [2, 1]));
    expect(
        &format!("gossip --name a --listen 127.0.0.1:0 --data-dir {dir}"),
        1,
        "--tombstone-seconds",
    );
}

#[test]
fn a_survivor_keeps_its_tombstones_until_the_absent_member_is_written_off() {
    let (cluster, metrics) = (Cluster::new(), free_address());
    let mut b = cluster.start("b", &format!("--tombstone-seconds 2 --metrics {metrics}"));
    let mut a = cluster.start("a", "--tombstone-seconds 2");
    a.tell("add hits 1\n");
    b.await_value("hits", 1);
    a.kill();
    b.tell("delete hits\n");
    b.await_event("tombstones_kept");
    b.await_member("a", "dead");
    assert_eq!(figure(metrics, "tombstones", ""), Some(1));
    assert_eq!(b.ask("write-off", "written_off")["names"], json!(["a"]));
    wait_until("it to be forgotten", || figure(metrics, "tombstones", "") == Some(0));
}

fn brisk(name: &str) -> Config {
    let mut tuning = Tuning::default();
    (tuning.period, tuning.repair_period) = (Duration::from_millis(10), Duration::from_millis(50));
    tuning.tombstone_time = Some(Duration::from_millis(400));
    Config::new(name, free_address()).tuning(tuning)
}

async fn incarnation(node: &Node<Counter>) -> u64 {
    let mut seen = 0;
    let look = node.update("probe", |_, writer| {
        seen = writer.incarnation();
        Ok::<_, Infallible>(Counter::new())
    });
    look.await.unwrap();
    seen
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_sets_its_store_aside_is_a_new_incarnation_from_then_on() {
    let dir = TempDir::new().unwrap();
    let (a, _) = brisk("a").start::<Counter>().await.unwrap();
    let config = brisk("b").seed(a.local_addr()).data_dir(dir.path());
    let (b, _) = config.clone().start::<Counter>().await.unwrap();
    let first = incarnation(&b).await;
    timeout(PATIENCE, a.next_change()).await.unwrap().unwrap();
    b.leave().await.unwrap();
    a.delete("probe").await.unwrap();
    wait_until("b to have left", || a.members().iter().any(|it| !it.health.is_present()));
    a.write_off_absent();
    wait_until("it to be forgotten", || a.stats().tombstones == 0);

    let (b, mut events) = config.clone().start::<Counter>().await.unwrap();
    let mut next = async || timeout(PATIENCE, events.recv()).await.unwrap().unwrap();
    while !matches!(next().await, Some(Event::SetAside { keys: 1, .. })) {}
    assert_eq!((b.keys().len(), b.stats().set_aside), (0, 1));
    let second = incarnation(&b).await;
    b.leave().await.unwrap();
    let (b, _) = config.start::<Counter>().await.unwrap();
    assert!(first < second && incarnation(&b).await == second);
    assert_eq!(Inspection::of(dir.path().join("set-aside-1")).unwrap().name.as_str(), "b");
}

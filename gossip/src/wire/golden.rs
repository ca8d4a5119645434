//! The wire format, pinned. Each line of `golden.txt`, `catch_up.txt` and `deletion.txt` is one kind
//! of item: its bytes, and their meaning.
//!
//! If a test here fails, the format has changed and needs a new version. The file is then written
//! anew by the ignored test.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc,
    time::Duration,
};

use ordercast_crdt::{GCounter, Writer};
use ordercast_protocol::Time;
use ordercast_sim::{Network, Sim};
use serde_json::json;

use super::{Content, Item, Topic, decode, encode};
use crate::{
    Config, Gossip,
    catch_up::{Greeting, Message},
    table::Step,
};

type Counter = GCounter<u32>;
type Cluster = Sim<Gossip<u32, Counter>>;

const GOLDEN: &str = include_str!("golden.txt");
const CATCH_UP: &str = include_str!("catch_up.txt");
const DELETION: &str = include_str!("deletion.txt");

fn meaning(item: &Item<u32>) -> String {
    let content = match item {
        Item::Whole { bytes, .. } => json!(Content::<Counter>::decode(bytes).unwrap()),
        Item::CatchUp(Message::Page(page)) => {
            let entries = page.entries::<Counter>().unwrap();
            entries.iter().map(|(key, value)| json!([key.as_str(), value])).collect()
        }
        Item::CatchUp(page @ Message::FatedPage(..)) => {
            let entries = page.entries::<Counter>().unwrap();
            entries.iter().map(|(_, key, fate, value)| json!([key.as_str(), fate, value])).collect()
        }
        _ => json!(Greeting::of(item).map(|it| format!("{it:?}"))),
    };
    json!([item, content]).to_string()
}

fn cluster(size: u32, network: Network) -> Cluster {
    cluster_with(&Config::default(), size, network)
}

fn cluster_with(config: &Config, size: u32, network: Network) -> Cluster {
    let mut sim = Sim::new(1, network);
    (0..size).for_each(|at| sim.add(at, node(config, at, at.into(), Time::ZERO)));
    sim
}

fn node(config: &Config, at: u32, seed: u64, now: Time) -> Gossip<u32, Counter> {
    let name = format!("n{at}").parse().unwrap();
    let mut node = Gossip::new(config.clone(), name, at, seed, now).unwrap();
    node.set_seeds(vec![0]);
    node
}

fn opted_in() -> Config {
    Config { tombstone_time: Some(Duration::from_secs(8)), ..Config::default() }
}

fn count(sim: &mut Cluster, at: u32, key: u32) {
    let add = |it: &mut Counter| it.add(&mut Writer::new(at, 1), 5);
    sim.with(&at, |node, _| node.update(&key.to_string(), add).unwrap());
}

/// Runs for half a minute, and shows `see` every item that is sent.
fn watch(sim: &mut Cluster, mut see: impl FnMut(Item<u32>)) {
    let (sender, packets) = mpsc::channel();
    sim.filter(move |_, _, packet| sender.send(packet.clone()).is_ok());
    sim.run_for(Duration::from_secs(30), |_, node, _| while node.poll_event().is_some() {});
    for packet in packets.try_iter() {
        decode(&packet, &Config::default()).unwrap().into_iter().for_each(&mut see);
    }
}

#[test]
fn items_of_wire_version_1_keep_their_meaning() {
    assert!(GOLDEN.lines().count() >= 20, "too few kinds of item");
    keep_their_meaning(GOLDEN);
}

#[test]
fn items_of_catch_up_version_1_keep_their_meaning() {
    assert_eq!(CATCH_UP.lines().count(), 5, "a greeting and four messages");
    keep_their_meaning(CATCH_UP);
}

#[test]
fn items_of_deletion_version_1_keep_their_meaning() {
    assert_eq!(
        DELETION.lines().count(),
        11,
        "a member, three statuses, two rolls, four entries and a page"
    );
    keep_their_meaning(DELETION);
}

#[test]
fn a_member_keeps_its_mark_of_deletion_version_1() {
    let mut marks = BTreeSet::new();
    delete_and_expire(|item| {
        marks.extend(json!(item)["Swim"]["Member"]["record"]["run"].as_u64().map(|run| run >> 32));
    });
    assert_eq!(marks, [0x6465_6c31].into());
}

/// Shows `see` the items of two nodes that delete one key, let another expire, and forget both.
fn delete_and_expire(mut see: impl FnMut(Item<u32>)) -> Cluster {
    let mut sim = cluster_with(&opted_in(), 2, Network::default());
    (0..3).for_each(|key| count(&mut sim, 0, key));
    watch(&mut sim, &mut see);
    sim.with(&0, |node, now| {
        node.delete("0").unwrap();
        node.expire(now, "1", Duration::ZERO).unwrap();
        node.expire(now, "2", Duration::from_secs(3600)).unwrap();
    });
    watch(&mut sim, &mut see);
    sim
}

#[test]
#[ignore = "writes the golden file of deletion"]
fn write_the_golden_file_of_deletion() {
    let mut lines = BTreeMap::<&str, String>::new();
    let mut keep = |item: Item<u32>| {
        let line = format!("{} {}\n", hex::encode(encode(&item)), meaning(&item));
        let kinds = [
            "FatedPage",
            "Unwritten",
            "Expired",
            "deadline",
            "Entry",
            "\"history\":null",
            "\"proposal\":[",
            "\"proposal\":{",
            "Status",
            "Roll",
            "\"run\"",
        ];
        if let Some(kind) = kinds.into_iter().find(|kind| line.contains(kind)) {
            // A status is longest with a vote, and a page is shortest where its span ends.
            let kept = lines.entry(kind).or_insert(line.clone());
            if (line.len() < kept.len()) != (kind == "Status") {
                *kept = line;
            }
        }
    };
    let mut sim = delete_and_expire(&mut keep);
    sim.with(&0, |node, _| node.delete("2").unwrap());
    count(&mut sim, 0, 3);
    watch(&mut sim, &mut keep);
    sim.partition(&[1]);
    (4..1100).for_each(|key| count(&mut sim, 0, key));
    watch(&mut sim, &mut keep);
    sim.heal();
    watch(&mut sim, &mut keep);
    // A restart calls for a ballot.
    sim.add(1, node(&opted_in(), 1, 2, sim.now()));
    watch(&mut sim, &mut keep);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wire/deletion.txt");
    std::fs::write(path, lines.into_values().collect::<String>()).unwrap();
}

fn keep_their_meaning(golden: &str) {
    for line in golden.lines() {
        let (bytes, meant) = line.split_once(' ').unwrap();
        let bytes = hex::decode(bytes).unwrap();
        let item: Item<u32> = postcard::from_bytes(&bytes).unwrap();
        assert_eq!((meaning(&item).as_str(), encode(&item)), (meant, bytes.clone()));
    }
}

/// Two versions that hashed equal stores differently would repair each other for ever.
#[test]
fn a_store_keeps_its_digest_of_wire_version_1() {
    let (mut sim, mut last) = (cluster(2, Network::default()), None);
    (0..40).for_each(|key| count(&mut sim, key % 2, key));
    watch(&mut sim, |item| {
        if let Item::Digest(Topic::State, Step::Open { digest, .. }) = item {
            last = Some(digest);
        }
    });
    assert_eq!(last, Some(18_395_099_162_899_832_815));
}

/// Keeps the shortest item of each kind in a run with loss, a partition and a crash.
#[test]
#[ignore = "writes the golden file"]
fn write_the_golden_file() {
    let mut lines = BTreeMap::<String, String>::new();
    let mut keep = |item: Item<u32>| {
        let line = format!("{} {}\n", hex::encode(encode(&item)), meaning(&item));
        // Only the names of variants start with a capital.
        let kind = line.split('"').filter(|word| word.starts_with(char::is_uppercase)).collect();
        let kept = lines.entry(kind).or_insert(line.clone());
        if line.len() < kept.len() {
            *kept = line;
        }
    };
    let mut sim = cluster(5, Network::default().loss(0.2));
    watch(&mut sim, &mut keep);
    sim.partition(&[4]);
    for key in 0..60 {
        count(&mut sim, key % 5, key);
        sim.with(&(key % 5), |node, now| node.publish(now, &vec![1; key as usize * 50]).unwrap());
    }
    watch(&mut sim, &mut keep);
    sim.heal();
    sim.crash(&3);
    watch(&mut sim, &mut keep);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wire/golden.txt");
    std::fs::write(path, lines.into_values().collect::<String>()).unwrap();
}

//! The wire format, pinned. Each line of a golden file is one packet: its bytes, and their meaning.
//!
//! If a test here fails, the wire format has changed and needs a new version. The files are then
//! written anew by the ignored test.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use ordercast_protocol::{Member, Start, Time};
use ordercast_total::consensus::{self, Consensus};
use ordercast_view::{Config, causal, fifo, sequencer, vote};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::{Cluster, Layer, Make, millis, name};

fn path(order: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/view/golden", &format!("{order}.txt")].iter().collect()
}

fn by_consensus(me: Member, start: Start, _: Config, seed: u64, now: Time) -> Consensus {
    Consensus::new(me, start, consensus::Config::default(), seed, now)
}

fn check<G: Layer<Message: Serialize + DeserializeOwned>>(order: &str, _: Make<G>) {
    let golden = std::fs::read_to_string(path(order)).unwrap();
    assert!(golden.lines().count() >= 12, "{order} has too few kinds of packet");
    for line in golden.lines() {
        let (bytes, meaning) = line.split_once(' ').unwrap();
        let bytes = hex::decode(bytes).unwrap();
        let message: G::Message = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(serde_json::to_string(&message).unwrap(), meaning);
        assert_eq!(postcard::to_allocvec(&message).unwrap(), bytes);
    }
}

#[test]
fn packets_of_wire_version_1_keep_their_meaning() {
    check("fifo", fifo);
    check("causal", causal);
    check("sequencer", sequencer);
    check("vote", vote);
    check("consensus", by_consensus);
}

/// The names of all fields and variants in a packet, which tell its kind.
fn kind(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => {
            fields.values().flat_map(kind).chain(fields.keys().cloned()).collect()
        }
        Value::Array(items) => items.iter().flat_map(kind).collect(),
        Value::String(text) if text.starts_with(char::is_uppercase) => [text.clone()].into(),
        _ => BTreeSet::new(),
    }
}

/// Keeps the shortest packet of each kind in a run with loss, a restart, an exclusion and a leave.
fn write<G: Layer<Message: Serialize>>(order: &str, make: Make<G>) {
    let lines = Rc::new(RefCell::new(BTreeMap::<_, String>::new()));
    let seen = lines.clone();
    let mut cluster = Cluster::unstarted("abc", Config::default().safe(true), make);
    cluster.sim.filter(move |_, _, message| {
        let bytes = hex::encode(postcard::to_allocvec(message).unwrap());
        let line = format!("{bytes} {}\n", serde_json::to_string(message).unwrap());
        let mut lines = seen.borrow_mut();
        let kept =
            lines.entry(kind(&serde_json::to_value(message).unwrap())).or_insert(line.clone());
        if line.len() < kept.len() {
            *kept = line;
        }
        true
    });
    "abc".chars().for_each(|member| cluster.start(member));
    cluster.run_until(|cluster| cluster.try_send('b', "hello"));
    cluster.sim.set_network(ordercast_sim::Network::default().loss(0.2));
    for member in "abcabc".chars() {
        cluster.run_until(|cluster| cluster.try_send(member, "again"));
        cluster.with(member, |layer, _| layer.barrier());
    }
    cluster.start('d');
    cluster.run(millis(5_000));
    cluster.send('c', &"x".repeat((64 << 10) + 1));
    cluster.run(millis(3_000));
    cluster.sim.partition(&[name('d')]);
    cluster.with('a', |layer, now| layer.remove(now, &name('d')));
    cluster.run(millis(5_000));
    cluster.with('a', |layer, now| layer.leave(now));
    cluster.run(millis(5_000));
    cluster.sim.heal();
    cluster.run(millis(5_000));
    let text: String = lines.take().into_values().filter(|line| line.len() < 4_000).collect();
    std::fs::write(path(order), text).unwrap();
}

#[test]
#[ignore = "writes the golden files"]
fn write_golden_files() {
    write("fifo", fifo);
    write("causal", causal);
    write("sequencer", sequencer);
    write("vote", vote);
    write("consensus", by_consensus);
}

//! The wire format, pinned. Each line of a golden file is one packet: its bytes, and their meaning.
//!
//! If a test here fails, the wire format has changed and needs a new version. The ignored test
//! writes the files that are missing, and never replaces one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use ordercast_protocol::{
    Incarnation, Level, Member, Office, Protocol, Start, Time, View, keys::MessageKey,
};
use ordercast_total::consensus::{self, Consensus};
use ordercast_view::{
    Config, causal,
    direct::{self, Direct},
    fifo, sequencer, vote,
};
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
    check_file::<G::Message>(order, 12);
}

fn check_file<M: Serialize + DeserializeOwned>(order: &str, kinds: usize) {
    let golden = std::fs::read_to_string(path(order)).unwrap();
    assert!(golden.lines().count() >= kinds, "{order} has too few kinds of packet");
    for line in golden.lines() {
        let (bytes, meaning) = line.split_once(' ').unwrap();
        let bytes = hex::decode(bytes).unwrap();
        let message: M = postcard::from_bytes(&bytes).unwrap();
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

#[test]
fn packets_of_level_2_keep_their_meaning() {
    check("sequencer-level-2", sequencer);
    check("consensus-level-2", by_consensus);
    check_file::<direct::Packet>("direct", 6);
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

/// The shortest packet of each kind.
#[derive(Clone, Default)]
struct Samples(Rc<RefCell<BTreeMap<BTreeSet<String>, String>>>);

impl Samples {
    fn note(&self, message: &impl Serialize) {
        let bytes = hex::encode(postcard::to_allocvec(message).unwrap());
        let line = format!("{bytes} {}\n", serde_json::to_string(message).unwrap());
        let mut lines = self.0.borrow_mut();
        let kept =
            lines.entry(kind(&serde_json::to_value(message).unwrap())).or_insert(line.clone());
        if line.len() < kept.len() {
            *kept = line;
        }
    }

    fn of<G: Layer>(cluster: &mut Cluster<G>) -> Self {
        let samples = Self::default();
        let seen = samples.clone();
        cluster.sim.filter(move |_, _, message| {
            seen.note(message);
            true
        });
        samples
    }

    fn write(self, file: &str) {
        let text: String = self.0.take().into_values().filter(|line| line.len() < 4_000).collect();
        if !path(file).exists() {
            std::fs::write(path(file), text).unwrap();
        }
    }
}

/// A run with loss, a restart, an exclusion and a leave.
fn write<G: Layer<Message: Serialize>>(order: &str, make: Make<G>) {
    let mut cluster = Cluster::unstarted("abc", Config::default().safe(true), make);
    let samples = Samples::of(&mut cluster);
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
    samples.write(order);
}

/// A run with a rise, a key, a causal-only message, reads, an observer, a joiner and a removal.
fn write_level_2<G: Layer<Message: Serialize>>(file: &str, make: Make<G>) {
    let mut cluster = Cluster::unstarted("abc", Config::default().safe(true), make);
    let samples = Samples::of(&mut cluster);
    "abc".chars().for_each(|member| cluster.start(member));
    cluster.run(millis(1_000));
    "abc"
        .chars()
        .for_each(|it| cluster.with(it, |layer, now| layer.allow_level(now, Level::SECOND)));
    cluster.run(millis(4_000));
    let key = MessageKey::new([7; 16], 9);
    cluster.with('b', |layer, _| layer.broadcast_keyed(key, "once".into())).unwrap();
    "ab".chars().for_each(|member| _ = cluster.with(member, |layer, _| layer.barrier()));
    cluster.run(millis(1_000));
    cluster.highest_level = Level::SECOND;
    cluster.start('d');
    cluster.run(millis(3_000));
    _ = cluster.with('c', |layer, _| layer.broadcast_causal_only("causal".into()));
    _ = cluster
        .with('b', |it, now| it.appoint(now, &name('c'), Office::Observer, now + millis(5_000)));
    cluster.run(millis(3_000));
    cluster.with('b', |layer, now| layer.remove(now, &name('d')));
    cluster.run(millis(3_000));
    samples.write(file);
}

/// A message, a request and its reply.
fn write_direct() {
    let (samples, names) = (Samples::default(), [name('a'), name('b')]);
    let members =
        names.iter().zip(1..).map(|(it, life)| Member::new(it.clone(), Incarnation(life), ""));
    let view = View::new(1, members.collect());
    let mut ends = names.clone().map(|name| Direct::new(name, Config::default(), 1));
    ends[0].handle_view(Some(&view));
    ends[0].send(&names[1], &"hi".into()).unwrap();
    ends[0].ask(&names[1], "well?".into(), Time::ZERO + millis(9_000)).unwrap();
    for step in 0..400 {
        let (now, from, to) = (Time::ZERO + millis(10 * step as u64), step % 2, 1 - step % 2);
        if step == 20 {
            ends[1].handle_view(Some(&view));
        }
        ends[from].handle_timeout(now);
        while let Some(event) = ends[from].poll_event() {
            if let direct::Event::Request { id, .. } = event {
                ends[from].reply(&id, Some("yes".into())).unwrap();
            }
        }
        while let Some(transmit) = ends[from].poll_transmit(now) {
            samples.note(&transmit.message);
            ends[to].handle_message(now, names[from].clone(), transmit.message).unwrap();
        }
    }
    samples.write("direct");
}

#[test]
#[ignore = "writes the golden files"]
fn write_golden_files() {
    write("fifo", fifo);
    write("causal", causal);
    write("sequencer", sequencer);
    write("vote", vote);
    write("consensus", by_consensus);
    write_level_2("sequencer-level-2", sequencer);
    write_level_2("consensus-level-2", by_consensus);
    write_direct();
}

//! Messages survive both encodings, and damaged ones do no harm.

use std::cell::RefCell;
use std::rc::Rc;

use ordercast_protocol::{Broadcast, Durable, Group, Level, Name, Office, Protocol};
use ordercast_total::consensus::{Config, Consensus, Message};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cluster::{Cluster, SECOND};

/// Each message of an eventful run, with its sender, and its receiver as it was at about that time.
fn traffic() -> Vec<(Name, Message, Consensus)> {
    let config = Config::default().retain_bytes(500).piece_bytes(64).unwrap();
    let mut cluster = Cluster::unstarted("abc", config, true, 0);
    let sent = Rc::new(RefCell::new(Vec::new()));
    let tap = sent.clone();
    cluster.sim.filter(move |from, to, message| {
        tap.borrow_mut().push((from.clone(), to.clone(), message.clone()));
        true
    });
    let acts: [fn(&mut Cluster); 11] = [
        |cluster| "abc".chars().for_each(|member| cluster.start(member)),
        |cluster| cluster.send_numbers('b', 0..3),
        |cluster| cluster.send('c', "short"),
        |cluster| cluster.start('d'),
        |cluster| cluster.restart('a'),
        |cluster| _ = cluster.with('c', |node, now| node.layer.remove(now, &"d".parse().unwrap())),
        |cluster| {
            cluster.with(cluster.leaders().parse().unwrap(), |node, now| node.layer.leave(now))
        },
        |cluster| {
            cluster.config = cluster.config.clone().highest_level(Level::SECOND);
            cluster.running().chars().for_each(|member| cluster.restart(member));
            cluster.until(|it| {
                it.running().chars().all(|at| it.node(at).layer.level() == Level::SECOND)
            });
        },
        |cluster| {
            cluster
                .running()
                .chars()
                .for_each(|it| _ = cluster.with(it, |node, _| node.layer.barrier()))
        },
        |cluster| {
            cluster.config = cluster.config.clone().observer(true);
            cluster.start('x');
        },
        |cluster| {
            let x = "x".parse().unwrap();
            cluster
                .with('x', |node, now| node.layer.appoint(now, &x, Office::Voter, now + SECOND))
                .unwrap();
        },
    ];
    let mut traffic = Vec::new();
    for act in acts {
        act(&mut cluster);
        let end = cluster.sim.now() + SECOND / 4;
        while cluster.sim.step(end, |_, _, _| {}).is_some() {
            for (from, to, message) in sent.take() {
                traffic
                    .extend(cluster.sim.get(&to).map(|node| (from, message, node.layer.clone())));
            }
        }
    }
    traffic
}

#[test]
fn every_message_survives_postcard_and_json() {
    let mut all = String::new();
    for (_, message, _) in traffic() {
        let json = serde_json::to_string(&message).unwrap();
        assert_eq!(serde_json::from_str::<Message>(&json).unwrap(), message);
        assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&message).unwrap()), Ok(message));
        all += &json;
    }
    let kinds = "Hello Charter Join Refer Canvass Support Candidacy Vote Handover Propose \
        Append Ack Chunk ChunkAck Met Remove JoinAsObserver Appoint observers Read ReadIndex TermQuery \
        TermConfirmed";
    kinds.split(' ').for_each(|kind| assert!(all.contains(&format!("\"{kind}\"")), "no {kind}"));
}

/// Replaces one of the numbers in `message` by a neighbour or an extreme.
fn damage(message: &Message, rng: &mut ChaCha8Rng) -> Option<Message> {
    let json = serde_json::to_string(message).unwrap();
    let starts: Vec<_> = json.match_indices([':', '[']).map(|(at, _)| at + 1).collect();
    let start = starts[rng.random_range(0..starts.len())];
    let end = start + json[start..].find(|c: char| !c.is_ascii_digit())?;
    let old: u64 = json[start..end].parse().ok()?;
    let new = [0, old.wrapping_sub(1), old.wrapping_add(1), old / 2, 200, (1 << 60) - 1, u64::MAX];
    let new = new[rng.random_range(0..new.len())];
    serde_json::from_str(&format!("{}{new}{}", &json[..start], &json[end..])).ok()
}

#[test]
fn damaged_messages_never_panic_and_refused_ones_change_no_status() {
    let (traffic, mut rng, mut refused) = (traffic(), ChaCha8Rng::seed_from_u64(1), 0);
    for (at, (_, _, receiver)) in traffic.iter().enumerate().cycle().take(60 * traffic.len()) {
        let mut layer = receiver.clone();
        let now = layer.poll_timeout().unwrap_or_default();
        for (from, message, _) in traffic[at..].iter().take(12) {
            let message = damage(message, &mut rng).unwrap_or_else(|| message.clone());
            let before = layer.status().held_back;
            if layer.handle_message(now, from.clone(), message).is_err() {
                refused += 1;
                assert_eq!(layer.status().held_back, before);
            }
            layer.handle_timeout(now);
            while layer.poll_transmit(now).is_some() || layer.poll_event().is_some() {}
            while layer.poll_storage().is_some() {}
        }
    }
    assert!(refused > 1_000);
}

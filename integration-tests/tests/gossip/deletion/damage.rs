//! Packets that were damaged on their way.

use std::{sync::mpsc, time::Duration};

use ordercast_gossip::Packet;
use ordercast_protocol::Protocol;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::counted;
use crate::cluster::seconds;

#[test]
fn damaged_statuses_and_tombstones_never_panic_and_refused_ones_change_nothing() {
    let mut refused = 0;
    for seed in 0..20 {
        let (mut cluster, (sender, packets)) = (counted(2, &["a", "b"]), mpsc::channel());
        // These start with a body or a status.
        let is_chosen = |packet: &Packet| [1, 10].contains(&packet.0[1]);
        cluster
            .sim
            .filter(move |&from, _, it| !is_chosen(it) || sender.send((from, it.clone())).is_ok());
        cluster.delete(0, "a");
        cluster.with(1, |node, now| node.expire(now, "b", seconds(3))).unwrap();
        cluster.run(seconds(5 + seed));
        let packets = Vec::from_iter(packets.try_iter());
        let mut nodes = [0, 1].map(|at| cluster.sim.crash(&at).unwrap());
        let (mut rng, mut now) = (ChaCha8Rng::seed_from_u64(seed), cluster.sim.now());
        for _ in 0..500 {
            let (from, packet) = packets.choose(&mut rng).unwrap();
            let (mut bytes, node) = (packet.0.to_vec(), &mut nodes[1 - *from as usize]);
            let index = rng.random_range(0..bytes.len());
            match rng.random_range(0..3) {
                0 => bytes[index] = rng.random_range(0..8),
                1 => bytes[index] = rng.random(),
                _ => drop(bytes.splice(index..=index, [0xff, 0xff, 0xff, 0xff, 0x07])),
            }
            let before = node.stats();
            if node.handle_message(now, *from, Packet(bytes.into())).is_err() {
                assert_eq!(node.stats(), before);
                refused += 1;
            }
            now = now + Duration::from_millis(100);
            node.handle_timeout(now);
            node.take_set_aside();
            let _ = node.delete("a");
            while node.poll_transmit(now).is_some() {}
        }
    }
    assert!((1000..9000).contains(&refused), "{refused} were refused");
}

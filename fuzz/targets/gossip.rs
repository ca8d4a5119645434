//! Gossip packets: rumors, fragments, digests, state, deletion and SWIM.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use ordercast_crdt::{GCounter, Writer};
use ordercast_fuzz::{Input, Network, Subject, drain, name};
use ordercast_gossip::{Config, Direction, Gossip, Packet, Strategy};
use ordercast_protocol::{Protocol, Time};

type Layer = Gossip<usize, GCounter<usize>>;

struct Node {
    layer: Layer,
    writer: Writer<usize>,
    config: Config,
    reading: bool,
}

fn start(config: &Config, address: usize, life: u64, now: Time) -> Layer {
    let seed = address as u64 + 4 * life;
    let mut layer = Gossip::new(config.clone(), name(address), address, seed, now).unwrap();
    layer.set_seeds(vec![0]);
    layer
}

impl Subject for Node {
    type Layer = Layer;

    fn layer(&mut self) -> &mut Layer {
        &mut self.layer
    }

    fn act(&mut self, now: Time, input: &mut Input) {
        let (layer, writer) = (&mut self.layer, &mut self.writer);
        match input.below(15) {
            0 => layer.leave(now),
            1 => *layer = start(&self.config, *writer.name(), input.number() % 64, now),
            2 => drop(layer.set_metadata(&[input.byte()])),
            3 => drop((layer.members(), layer.stats(), layer.is_quiet())),
            4 => self.reading = !self.reading,
            5 | 6 => {
                for key in 0..input.pick(&[1, 2, 40]) {
                    let _ = layer.update(&key.to_string(), |counter| counter.add(writer, 1));
                }
            }
            7 => drop(layer.delete(&input.below(3).to_string())),
            8 => drop(layer.expire(now, "0", Duration::from_millis(input.number() % 4096))),
            9 => drop((layer.take_set_aside(), layer.write_off_absent())),
            _ => drop(layer.publish(now, &vec![0xff; input.pick(&[1, 0, 500, 1000])])),
        }
    }

    fn tend(&mut self, _: Time) {
        if self.reading {
            drain(|| self.layer.poll_event());
            drain(|| self.layer.poll_changed());
        }
    }

    fn encode(&self, packet: Packet) -> Option<Vec<u8>> {
        Some(packet.0.to_vec())
    }

    fn receive(&mut self, now: Time, from: usize, bytes: &[u8]) {
        let _ = self.layer.handle_message(now, from, Packet(Bytes::copy_from_slice(bytes)));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let mut config = Config::default();
    config.strategy = input.pick(&[Strategy::Both, Strategy::Rumors, Strategy::AntiEntropy]);
    config.direction = input.pick(&[Direction::PushPull, Direction::Push, Direction::Pull]);
    (config.packet_bytes, config.max_message_bytes) = (400, 1000);
    (config.backlog, config.retention_bytes) = input.pick(&[(8192, 1 << 20), (2, 2000)]);
    let tombstone_time = input.pick(&[None, Some(Duration::from_secs(2))]);
    config.tombstone_time = tombstone_time.filter(|_| config.strategy != Strategy::Rumors);
    if config.tombstone_time.is_some() {
        config.max_message_bytes = 16 << 10;
        config.retention_bytes = config.retention_bytes.max(2 * config.max_message_bytes);
    }
    let node = |address| {
        let (layer, writer) = (start(&config, address, 0, Time::ZERO), Writer::new(address, 1));
        (address, Node { layer, writer, config: config.clone(), reading: true })
    };
    Network::new((0..3).map(node)).play(input);
});

//! The layers of a fixed group, through to their winding up. A refused packet must change nothing.
#![no_main]

use bytes::Bytes;
use ordercast_causal::{Causal, Config, Packed, Reliable};
use ordercast_fuzz::{Input, Network, Subject, drain};
use ordercast_protocol::{Broadcast, MemberId, Seat, Stack, Time};
use ordercast_total::{Sequencer, Vote};
use serde::{Serialize, de::DeserializeOwned};

trait Layer: Stack<Message: Serialize + DeserializeOwned> + Clone + Eq {}
impl<L: Stack<Message: Serialize + DeserializeOwned> + Clone + Eq> Layer for L {}

struct Member<L> {
    layer: L,
    send: fn(&mut L, &mut Input),
    reading: bool,
}

impl<L: Layer> Subject for Member<L> {
    type Layer = L;

    fn layer(&mut self) -> &mut L {
        &mut self.layer
    }

    fn act(&mut self, _: Time, input: &mut Input) {
        let (seat, layer) = (self.layer.seat(), &mut self.layer);
        let peer = MemberId(input.below(seat.size()) as u16);
        match input.below(16) {
            0 => drop(layer.freeze()),
            1 => layer.fetch(peer, &Vec::from_iter(seat.members().map(|_| input.number()))),
            2 => layer.close(&layer.held()),
            3 => drop(layer.mark()),
            4 => self.reading = !self.reading,
            5 | 6 => drop((layer.status(), layer.is_blocked_by(peer))),
            _ => (self.send)(layer, input),
        }
    }

    fn tend(&mut self, _: Time) {
        if self.reading {
            drain(|| self.layer.poll_event());
        }
    }

    fn receive(&mut self, now: Time, from: MemberId, bytes: &[u8]) {
        let Ok(message) = postcard::from_bytes(bytes) else { return };
        let before = self.layer.clone();
        if let Err(refusal) = self.layer.handle_message(now, from, message) {
            assert!(self.layer == before, "{refusal}, and yet it changed the layer");
        }
    }
}

fn play<L: Layer>(mut input: Input, make: fn(Seat, Config) -> L, send: fn(&mut L, &mut Input)) {
    let mut limit = || input.pick(&[64, 1, 2]);
    let config = Config::default().buffer(limit(), 999).window(limit(), 999).packet(limit(), 999);
    let config = config.safe(input.flag());
    let member = |seat| Member { layer: make(seat, config.clone()), send, reading: true };
    Network::new(Seat::all(input.pick(&[3, 2])).map(|seat| (seat.me(), member(seat)))).play(input);
}

fn send(layer: &mut impl Broadcast<Payload = u8>, _: &mut Input) {
    let _ = layer.broadcast(1);
}

fn send_either_kind(layer: &mut Sequencer<u8>, input: &mut Input) {
    let _ = if input.flag() { layer.broadcast_causal(1) } else { layer.broadcast(1) };
}

fn send_bytes(layer: &mut impl Broadcast<Payload = Bytes>, input: &mut Input) {
    let _ = layer.broadcast(vec![1; input.below(8)].into());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let early = |seat, config| Sequencer::on_causal(seat, config).with_early_delivery();
    let packed = |seat, config| Packed::new(Reliable::new(seat, config), 6);
    match input.below(7) {
        0 => play(input, Reliable::new, send),
        1 => play(input, Causal::new, send),
        2 => play(input, Sequencer::on_fifo, send),
        3 => play(input, early, send_either_kind),
        4 => play(input, Vote::on_fifo, send),
        5 => play(input, Vote::on_causal, send),
        _ => play(input, packed, send_bytes),
    }
});

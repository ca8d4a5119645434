//! Groups with views: founding, heartbeats, view changes, joins, state transfer and rival groups.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use ordercast_fuzz::{Input, Network, Subject, member, name, operate, policy, read_events};
use ordercast_protocol::{Group, Level, Member, Start, Time, Versioned, standing::Standing};
use ordercast_view::Config;
use serde::{Serialize, de::DeserializeOwned};

trait Layer: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned> {}
impl<G: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned>> Layer for G {}

type Make<G> = fn(Member, Start, Config, u64, Time) -> G;

struct Process<G> {
    group: G,
    restart: Box<dyn FnMut(Time) -> G>,
    reading: bool,
    is_on_wire_1: bool,
}

impl<G: Layer> Subject for Process<G> {
    type Layer = G;

    fn layer(&mut self) -> &mut G {
        &mut self.group
    }

    fn act(&mut self, now: Time, input: &mut Input) {
        match input.below(12) {
            0 => self.group = (self.restart)(now),
            1 => self.reading = !self.reading,
            2 => self.is_on_wire_1 = !self.is_on_wire_1,
            _ => operate(&mut self.group, now, input),
        }
    }

    fn encode(&self, message: G::Message) -> Option<Vec<u8>> {
        let message = if self.is_on_wire_1 { message.for_wire_1()? } else { message };
        Some(postcard::to_allocvec(&message).unwrap())
    }

    fn standing(&self) -> Option<Standing> {
        self.group.standing()
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        self.group.handle_standing(now, theirs);
    }

    fn tend(&mut self, _: Time) {
        if self.reading {
            read_events(&mut self.group);
        }
    }
}

fn play<G: Layer + 'static>(mut input: Input, make: Make<G>) {
    let heartbeat = Duration::from_millis(250);
    let config = Config::default().timeouts(heartbeat, 4 * heartbeat).unwrap().safe(input.flag());
    let config = config.highest_level(input.pick(&[Level::SECOND, Level::FIRST]));
    let founders = input.pick(&[3, 2, 1]);
    let process = |index| {
        let founding = (index < founders).then(|| Start::Found((0..founders).map(name).collect()));
        let (start, mut life) = (founding.unwrap_or(Start::Join), 0);
        let config = config.clone().founding(policy(&mut input));
        let mut restart = move |now| {
            life += 1;
            let me = member(index, life);
            make(me.clone(), start.clone(), config.clone(), me.incarnation.0, now)
        };
        let group = restart(Time::ZERO);
        let restart = Box::new(restart);
        (name(index), Process { group, restart, reading: true, is_on_wire_1: false })
    };
    let mut network = Network::new((0..=founders).map(process));
    if input.below(4) > 0 {
        network.flow(&[0, 1250, 250]);
    }
    network.play(input);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    match input.below(4) {
        0 => play(input, ordercast_view::fifo),
        1 => play(input, ordercast_view::causal),
        2 => play(input, ordercast_view::sequencer),
        _ => play(input, ordercast_view::vote),
    }
});

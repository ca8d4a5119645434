//! Direct messages, requests and replies, with views that come and go.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use ordercast_fuzz::{Input, Network, Subject, drain, member, name};
use ordercast_protocol::{Time, View};
use ordercast_view::{
    Config,
    direct::{Direct, Event, Until},
};

struct Process {
    direct: Direct,
    reading: bool,
}

impl Subject for Process {
    type Layer = Direct;

    fn layer(&mut self) -> &mut Direct {
        &mut self.direct
    }

    fn act(&mut self, now: Time, input: &mut Input) {
        let (peer, payload) =
            (name(input.below(4)), Bytes::from(vec![1; input.pick(&[0, 3, 70_000])]));
        let deadline = now + Duration::from_millis(input.pick(&[0, 100, 10_000]));
        match input.below(10) {
            0 => {
                let members =
                    (0..input.below(4)).map(|index| member(index, input.pick(&[0, 0, 1])));
                self.direct.handle_view(Some(&View::new(2, members.collect())));
            }
            1 => self.direct.handle_view(None),
            2 => self.direct.handle_connected(&peer),
            3 => self.direct.handle_refused(&peer),
            4 => self.reading = !self.reading,
            5 => _ = self.direct.ask(&peer, payload, deadline),
            6 => {
                _ = self.direct.ask_all(payload, input.pick(&[Until::First, Until::All]), deadline)
            }
            _ => _ = self.direct.send(&peer, &payload),
        }
    }

    fn tend(&mut self, _: Time) {
        drain(|| self.direct.poll_replies());
        for event in drain(|| self.reading.then(|| self.direct.poll_event())?) {
            if let Event::Request { id, payload } = event {
                _ = self.direct.reply(&id, Some(payload).filter(|it| !it.is_empty()));
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let view = View::new(1, (0..3).map(|index| member(index, 0)).collect());
    let process = |index| {
        let mut direct = Direct::new(name(index), Config::default(), index as u64);
        direct.handle_view(Some(&view));
        (name(index), Process { direct, reading: true })
    };
    Network::new((0..3).map(process)).play(Input(bytes));
});

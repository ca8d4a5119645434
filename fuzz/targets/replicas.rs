//! Replicas of a `Machine` on one order, whose messages and snapshots are falsified. Those that are
//! given the same events must hold the same.
#![no_main]

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use ordercast_fuzz::{Input, drain, member, name};
use ordercast_protocol::{Delivery, Event, Level, Run, RunId, Time, View};
use ordercast_replica::{
    Codec, Context, Machine, Session, Timestamp, digest,
    driver::{Encoded, Now, Replicator, Settings},
};

#[derive(Default)]
struct Notes(BTreeMap<u64, String>);

impl Machine for Notes {
    type Command = (u64, String);
    type Output = Option<String>;
    type Snapshot = BTreeMap<u64, String>;
    const CODEC: Codec = Codec::MessagePack;
    const VERSION: u32 = 2;
    const OLDEST_VERSION: u32 = 0;

    fn apply(&mut self, (key, text): (u64, String), context: &mut Context<'_>) -> Option<String> {
        context.set_timer(key, Duration::from_millis(key));
        self.0.insert(key, text)
    }

    fn on_timer(&mut self, key: u64, _: &mut Context<'_>) {
        self.0.remove(&key);
    }

    fn snapshot(&self) -> Self::Snapshot {
        self.0.clone()
    }

    fn restore(&mut self, notes: Self::Snapshot) {
        self.0 = notes;
    }

    fn digest(&self, _: u32) -> Option<u64> {
        digest(&self.0)
    }
}

struct Group {
    replicas: Vec<Replicator<Notes, ()>>,
    now: Time,
    position: u64,
    view: u64,
}

impl Group {
    /// Gives `None` once a replica has stopped.
    fn hand(&mut self, event: impl Fn(usize) -> Event<Bytes, Run>) -> Option<()> {
        let mut replicas = self.replicas.iter_mut().enumerate();
        replicas.try_for_each(|(at, replica)| replica.handle_event(event(at))).ok()
    }

    fn change_view(&mut self, size: usize) -> Option<()> {
        self.view += 1;
        let view = View::new(self.view, (0..size).map(|at| member(at, 0)).collect());
        self.hand(|_| Event::View(view.clone()))
    }

    fn transmit(&mut self, from: usize, is_falsified: bool, input: &mut Input) -> Option<()> {
        let calendar = Timestamp::UNIX_EPOCH + self.now.since(Time::ZERO);
        let mut messages = Vec::new();
        self.replicas[from].transmit(Now { monotonic: self.now, calendar }, |message| {
            messages.push(message.to_vec());
            true
        });
        for mut message in messages {
            if is_falsified {
                input.falsify(&mut message);
            }
            self.position += 1;
            let sender = Run { name: name(from), id: RunId(0) };
            let delivery = Delivery::new(sender, 1, Bytes::from(message)).at(Some(self.position));
            self.hand(|to| Event::Deliver(delivery.clone().own(to == from)))?;
        }
        drain(|| self.replicas[from].poll_outcome());
        Some(())
    }

    fn step(&mut self, input: &mut Input) -> Option<()> {
        let at = input.below(self.replicas.len());
        match input.below(12) {
            0 => self.change_view(1 + at)?,
            1 => {
                self.now = self.now + Duration::from_millis(input.pick(&[5, 600, 11_000, 1 << 27]))
            }
            2 | 3 => {
                let session = Session::new(self.replicas[at].time(), input.number());
                let id = input.flag().then(|| session.id(input.number()));
                let (command, summary) =
                    ((input.number(), "x".into()), self.replicas[at].summary());
                if let Ok(command) = Encoded::new::<Notes>(&command, id, &summary) {
                    let deadline = self.now + Duration::from_secs(1);
                    self.replicas[at].submit(command, self.now, deadline, ());
                }
            }
            4 => {
                let mut state = self.replicas[at].snapshot().ok()?.to_vec();
                input.falsify(&mut state);
                let (position, state) = (Some(self.position), Bytes::from(state));
                self.hand(|_| Event::Snapshot { position, state: state.clone() })?;
            }
            5 => self.transmit(at, true, input)?,
            _ => {
                self.now = self.now + Duration::from_millis(5);
                (0..self.replicas.len()).try_for_each(|from| self.transmit(from, false, input))?;
            }
        }
        let states: Vec<_> = self.replicas.iter().map(Replicator::snapshot).collect();
        assert!(states.iter().all(|state| *state == states[0]), "the replicas differ");
        Some(())
    }
}

fn run(mut input: Input) -> Option<()> {
    let start = |at| Replicator::new(Notes::default(), Settings::new(name(at), at as u64));
    let replicas = (0..3).map(start).collect();
    let mut group = Group { replicas, now: Time::ZERO, position: 0, view: 0 };
    group.hand(|_| Event::Level(Level::NEWEST))?;
    group.change_view(3)?;
    while !input.is_empty() {
        group.step(&mut input)?;
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    run(Input(bytes));
});

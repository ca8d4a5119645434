use std::{collections::VecDeque, fmt::Debug, time::Duration};

use bytes::Bytes;
use ordercast_protocol::keys::MessageKey;
use ordercast_protocol::{
    Event, Framed, Framing, Group, GroupId, Incarnation, Level, Member, Name, Office, Protocol,
    Time, Transmit, founding::Policy, standing::Standing,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::Input;

const MAX_IN_FLIGHT: usize = 64;

/// A member under test, with its application.
pub trait Subject {
    type Layer: Protocol<Peer: Debug, Message: Serialize + DeserializeOwned>;

    fn layer(&mut self) -> &mut Self::Layer;

    /// Does one thing that an application or a driver may do.
    fn act(&mut self, now: Time, input: &mut Input);

    /// Takes events and serves storage, as is due after every call.
    fn tend(&mut self, now: Time);

    /// The bytes that are sent for `message`, if any are.
    fn encode(&self, message: <Self::Layer as Protocol>::Message) -> Option<Vec<u8>> {
        Some(postcard::to_allocvec(&message).unwrap())
    }

    /// What a driver tells the other processes about this one's group, as time passes.
    fn standing(&self) -> Option<Standing> {
        None
    }

    fn handle_standing(&mut self, _now: Time, _theirs: Standing) {}

    fn receive(&mut self, now: Time, from: <Self::Layer as Protocol>::Peer, bytes: &[u8]) {
        if let Ok(message) = postcard::from_bytes(bytes) {
            let _ = self.layer().handle_message(now, from, message);
        }
    }
}

type Peer<S> = <<S as Subject>::Layer as Protocol>::Peer;

#[derive(Clone)]
struct Packet {
    from: usize,
    to: usize,
    bytes: Vec<u8>,
}

/// A few members, and the encoded packets between them.
pub struct Network<S: Subject> {
    members: Vec<(Peer<S>, S)>,
    in_flight: VecDeque<Packet>,
    now: Time,
}

impl<S: Subject> Network<S> {
    pub fn new(members: impl IntoIterator<Item = (Peer<S>, S)>) -> Self {
        let members = members.into_iter().collect();
        let mut network = Self { members, in_flight: VecDeque::new(), now: Time::ZERO };
        network.wait(0);
        network
    }

    /// Follows the input, and then lets the members act on all that they were told.
    pub fn play(mut self, mut input: Input) {
        while !input.is_empty() {
            self.step(&mut input);
        }
        self.flow(&[0, 30, 300, 3000]);
    }

    /// Waits each of these milliseconds, and delivers a bounded amount after each.
    pub fn flow(&mut self, waits: &[u64]) {
        for &millis in waits {
            self.wait(millis);
            (0..MAX_IN_FLIGHT).for_each(|_| self.deliver(0));
        }
    }

    fn step(&mut self, input: &mut Input) {
        let (action, size) = (input.below(12), self.members.len());
        match action {
            0 | 1 => {
                let member = input.below(size);
                self.members[member].1.act(self.now, input);
                self.poll(member);
            }
            2 => self.wait(input.pick(&[1, 3, 30, 100, 300, 1000, 3000, 400_000])),
            3 => self.flow(&[input.pick(&[0, 3, 30, 300])]),
            4 => (0..input.below(16)).for_each(|_| self.deliver(0)),
            _ => {
                let index = input.below(self.in_flight.len());
                let Some(packet) = self.in_flight.get_mut(index) else { return };
                match action {
                    5 => self.deliver(index),
                    6 => drop(self.in_flight.remove(index)),
                    7 => {
                        let (from, to) = (input.below(size), input.below(size));
                        let copy = Packet { from, to, ..packet.clone() };
                        self.in_flight.push_back(copy);
                    }
                    8 => {
                        let copy = packet.clone();
                        self.in_flight.push_back(copy);
                    }
                    _ => input.falsify(&mut packet.bytes),
                }
            }
        }
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        let standings = Vec::from_iter(self.members.iter().map(|(_, it)| it.standing()));
        for member in 0..self.members.len() {
            let subject = &mut self.members[member].1;
            let others = standings.iter().enumerate().filter(|(other, _)| *other != member);
            for standing in others.filter_map(|(_, standing)| *standing) {
                subject.handle_standing(self.now, standing);
            }
            subject.layer().handle_timeout(self.now);
            self.poll(member);
        }
    }

    fn deliver(&mut self, index: usize) {
        let Some(Packet { from, to, bytes }) = self.in_flight.remove(index) else { return };
        let from = self.members[from].0.clone();
        self.members[to].1.receive(self.now, from, &bytes);
        self.poll(to);
    }

    fn poll(&mut self, from: usize) {
        let (now, subject) = (self.now, &mut self.members[from].1);
        subject.tend(now);
        let sent = drain(|| subject.layer().poll_transmit(now));
        subject.tend(now);
        for Transmit { to, message } in sent {
            let to = self.members.iter().position(|(peer, _)| *peer == to);
            if let Some(to) = to.filter(|_| self.in_flight.len() < MAX_IN_FLIGHT)
                && let Some(bytes) = self.members[from].1.encode(message)
            {
                self.in_flight.push_back(Packet { from, to, bytes });
            }
        }
    }
}

/// All that `poll` gives. A poll that never runs dry would hang a driver.
pub fn drain<T>(poll: impl FnMut() -> Option<T>) -> Vec<T> {
    const ENDLESS: usize = 200_000;
    let all: Vec<T> = std::iter::from_fn(poll).take(ENDLESS).collect();
    assert!(all.len() < ENDLESS, "polling never ends");
    all
}

pub fn name(index: usize) -> Name {
    ["a", "b", "c", "d"][index].parse().unwrap()
}

/// Small incarnations are within reach of a falsified field.
pub fn member(index: usize, life: u64) -> Member {
    Member::new(name(index), Incarnation(index as u64 + 4 * life), "")
}

/// How one member founds. Members may differ in this, and in their founding state.
pub fn policy(input: &mut Input) -> Policy {
    let state = input.pick(&[None, Some("one"), Some("another"), Some("")]);
    Policy::default()
        .wait(Duration::from_millis(input.pick(&[0, 0, 100, 1250])))
        .calendar(Duration::from_secs(input.number()))
        .regroup(input.flag())
        .state(state.map(Bytes::from))
}

/// What a process may claim: mostly of this group or a neighbour, so that the ids are compared.
fn claim(ours: Option<GroupId>, input: &mut Input) -> Standing {
    let id = |input: &mut Input| match ours {
        Some(ours) if input.below(4) > 0 => {
            GroupId(ours.0.wrapping_add_signed(input.pick(&[-1, 0, 1])))
        }
        _ => GroupId(input.number()),
    };
    Standing::new(id(input), input.flag(), input.flag().then(|| id(input)))
}

/// One call of an application or a driver on a member of a group.
pub fn operate(group: &mut impl Group<Payload = Bytes>, now: Time, input: &mut Input) {
    match input.below(21) {
        0 => group.leave(now),
        1 => drop(group.remove(now, &name(input.below(4)))),
        2 => group.handle_refused(now, &name(input.below(4))),
        3 => (0..4).for_each(|peer| group.handle_connected(now, name(peer))),
        4 => drop(group.barrier()),
        5 => drop((group.status(), group.contacts(), group.founders(), group.is_ready())),
        6 => group.retire(now),
        7 | 8 => group.handle_standing(now, claim(group.group_id(), input)),
        9 => group.declare_state(input.flag()),
        10 => group.allow_level(now, Level(input.pick(&[2, 3]))),
        11 => drop((group.broadcast_causal_only(vec![2; input.below(4)].into()), group.leader())),
        12 | 13 => {
            let office = input.pick(&[Office::Leader, Office::Voter, Office::Observer]);
            _ = group.appoint(now, &name(input.below(4)), office, now + Duration::from_secs(10));
        }
        14 => drop(group.broadcast_keyed(MessageKey::new([input.byte() % 4; 16], 0), "k".into())),
        15 => group.set_round_trip(Duration::from_micros(input.number())),
        16 => {
            let framing = input.pick(&[Framing::Short, Framing::Long]);
            let frame = [&[1, 0, 0, 0][..framing.prefix_bytes()], b"f"].concat();
            let framed = Framed::new(frame.repeat(input.below(9)).into(), framing);
            drop(framed.map(|messages| group.broadcast_framed(messages)));
        }
        _ => drop(group.broadcast(vec![1; input.pick(&[0, 1, 3, 40])].into())),
    }
}

pub fn read_events(group: &mut impl Group<Payload = Bytes>) {
    for event in drain(|| group.poll_event()) {
        if let Event::SnapshotWanted(id) = event {
            group.provide_snapshot(id, Bytes::from_static(b"the state of the application"));
        }
    }
}

//! A whole group in one thread, with every member sending, for the benchmarks of the layers.
//!
//! Packets move as values, so the figures cover protocol work alone: no encoding and no sockets.

mod stacks;

use std::time::Duration;

use bytes::Bytes;
use cpu_time::ThreadTime;
use ordercast_protocol::Time;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

pub use self::stacks::{Fanout, Visitor, causal, each_stack, hold_back};

/// How many messages each member sends in a step.
const BURST: u64 = 16;
/// The time that a step takes on the members' clocks.
const STEP: Duration = Duration::from_micros(10);
/// A group that delivers nothing for this many steps is stuck.
const PATIENCE: u64 = 1_000_000;

/// A member as the workload sees it. Peers are indices.
pub trait Member {
    /// What travels between members.
    type Packet;

    /// Offers a message, which a full buffer may refuse.
    fn send(&mut self, payload: &Bytes);
    /// Does what is due, and hands over each outgoing packet with its receiver.
    fn transmit(&mut self, now: Time, wire: impl FnMut(usize, Self::Packet));
    /// Takes a packet.
    fn receive(&mut self, now: Time, from: usize, packet: Self::Packet);
    /// Takes all events, and counts the deliveries among them.
    fn read(&mut self) -> u64;
}

/// What the network and the applications do to a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conditions {
    /// Every packet arrives in the step that sent it.
    InOrder,
    /// Each step, a random half of the packets in flight arrive, in random order.
    Reordered,
    /// Each step, a random half of the links stall. Each link keeps its order.
    Skewed,
    /// Applications read only once each member has sent this many messages.
    Backlog(u64),
    /// One burst from member 0 to member 1 is overtaken by this many messages, again and again.
    Gap(u64),
}

/// Which work a run times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timed {
    /// All of it.
    Everything,
    /// Taking packets and reading events.
    Receiving,
}

#[derive(Debug)]
struct Flight<P> {
    from: usize,
    to: usize,
    sent_in: u64,
    packet: P,
}

/// A group under load.
#[derive(Debug)]
pub struct Workload<M: Member> {
    members: Vec<M>,
    conditions: Conditions,
    payload: Bytes,
    wire: Vec<Flight<M::Packet>>,
    /// By link, under [`Conditions::Skewed`].
    stalled: Vec<bool>,
    rng: Xoshiro256PlusPlus,
    step: u64,
    now: Time,
}

impl<M: Member> Workload<M> {
    /// Forms the group, and runs it with 100-byte messages until it delivers steadily.
    pub fn new(members: Vec<M>, conditions: Conditions) -> Self {
        let links = members.len().pow(2);
        let mut workload = Self {
            members,
            conditions: Conditions::InOrder,
            payload: vec![b'x'; 100].into(),
            wire: Vec::new(),
            stalled: vec![false; links],
            rng: Xoshiro256PlusPlus::seed_from_u64(1),
            step: 0,
            now: Time::ZERO,
        };
        // Founding and elections take many idle steps, so the clocks hurry through them.
        while workload.receive() == 0 {
            workload.send();
            workload.now = workload.now + 100 * STEP;
        }
        workload.run(4 * BURST * links as u64, Timed::Everything);
        Self { conditions, ..workload }
    }

    /// Runs whole steps until there have been that many deliveries, summed over all members, and
    /// returns what exactly that many took. It is processor time, which other programs barely affect.
    ///
    /// # Panics
    /// If the group stops delivering.
    pub fn run(&mut self, deliveries: u64, timed: Timed) -> Duration {
        let (start, mut receiving) = (ThreadTime::now(), Duration::ZERO);
        let (mut delivered, mut idle) = (0, 0);
        while delivered < deliveries {
            self.send();
            let start = (timed == Timed::Receiving).then(ThreadTime::now);
            let count = self.receive();
            receiving += start.map_or(Duration::ZERO, |start| start.elapsed());
            delivered += count;
            idle = if count == 0 { idle + 1 } else { 0 };
            assert!(idle < PATIENCE, "the group has stopped delivering");
        }
        let time = if timed == Timed::Receiving { receiving } else { start.elapsed() };
        time.mul_f64(deliveries as f64 / delivered as f64)
    }

    /// The first half of a step: all members send.
    pub fn send(&mut self) {
        (self.step, self.now) = (self.step + 1, self.now + STEP);
        for (from, member) in self.members.iter_mut().enumerate() {
            (0..BURST).for_each(|_| member.send(&self.payload));
            let sent_in = self.step;
            member.transmit(self.now, |to, packet| {
                self.wire.push(Flight { from, to, sent_in, packet });
            });
        }
    }

    /// The second half of a step: packets arrive, and all read. Returns the deliveries.
    pub fn receive(&mut self) -> u64 {
        self.carry();
        match self.conditions {
            Conditions::Backlog(length) if !self.step.is_multiple_of(length / BURST) => 0,
            _ => self.members.iter_mut().map(M::read).sum(),
        }
    }

    fn carry(&mut self) {
        match self.conditions {
            Conditions::Reordered => self.wire.shuffle(&mut self.rng),
            Conditions::Skewed => self.stalled.fill_with(|| self.rng.random()),
            _ => {}
        }
        let size = self.members.len();
        let arrives = |flight: &mut Flight<M::Packet>| match self.conditions {
            Conditions::InOrder | Conditions::Backlog(_) => true,
            Conditions::Reordered => self.rng.random(),
            Conditions::Skewed => !self.stalled[flight.from * size + flight.to],
            Conditions::Gap(length) => {
                let steps = length / BURST;
                let late = (flight.from, flight.to, flight.sent_in % steps) == (0, 1, 0);
                !late || self.step == flight.sent_in + steps
            }
        };
        for Flight { from, to, packet, .. } in self.wire.extract_if(.., arrives) {
            self.members[to].receive(self.now, from, packet);
        }
    }
}

//! Every layer and stack, with its default configuration, as a [`Member`].

use std::{hint::black_box, iter::from_fn};

use bytes::Bytes;
use ordercast_causal::{Causal, Config, HoldBack, Packed, Reliable, Stamped};
use ordercast_protocol::{
    self as protocol, Broadcast, Event, Group, Incarnation, MemberId, Name, Seat, SnapshotId,
    Stack, Start, Time,
};
use ordercast_total::{Sequencer, Vote, consensus::Consensus};
use ordercast_view as view;

use super::Member;

/// Something to do with each stack.
pub trait Visitor {
    /// `group` builds a group of the given size.
    fn visit<M: Member>(&mut self, name: &str, group: impl Fn(usize) -> Vec<M>);
}

/// Shows `visitor` every stack. Those named "node …" are the ones that the `ordercast` crate runs.
pub fn each_stack(visitor: &mut impl Visitor) {
    visitor.visit("hold-back", hold_back);
    visitor.visit("reliable", |size| fixed(size, Reliable::new));
    visitor.visit("causal", causal);
    visitor.visit("sequencer on fifo", |size| fixed(size, Sequencer::on_fifo));
    visitor.visit("sequencer on causal", |size| fixed(size, Sequencer::on_causal));
    visitor.visit("vote", |size| fixed(size, Vote::on_fifo));
    visitor.visit("packed reliable", |size| {
        fixed(size, |seat, config| Packed::new(Reliable::new(seat, config), usize::MAX))
    });
    visitor.visit("node fifo", |size| founded(size, view::fifo));
    visitor.visit("node causal", |size| founded(size, view::causal));
    visitor.visit("node sequencer", |size| founded(size, view::sequencer));
    visitor.visit("node vote", |size| founded(size, view::vote));
    visitor.visit("node consensus", |size| founded(size, Consensus::new));
}

/// A group of [`Causal`] layers.
pub fn causal(size: usize) -> Vec<impl Member> {
    fixed(size, Causal::new)
}

/// A group of [`HoldBack`] buffers.
pub fn hold_back(size: usize) -> Vec<impl Member> {
    let member = |me| Buffer { buffer: HoldBack::new(me), fanout: Fanout::new(me, size) };
    (0..size).map(member).collect()
}

fn fixed<L: Stack<Payload = Bytes>>(size: usize, new: fn(Seat, Config) -> L) -> Vec<Layer<L>> {
    let peers: Vec<_> = (0..size as u16).map(MemberId).collect();
    let layers = Seat::all(size).map(|seat| new(seat, Config::default()));
    layers.map(|layer| Layer { layer, peers: peers.clone(), snapshot: |_, _| {} }).collect()
}

fn founded<L: Group, C: Default>(
    size: usize,
    new: fn(protocol::Member, Start, C, u64, Time) -> L,
) -> Vec<Layer<L>> {
    let name = |index| format!("m{index:03}").parse().expect("it is a valid name");
    let peers: Vec<Name> = (0..size).map(name).collect();
    let member = |(name, seed): (&Name, u64)| {
        let me = protocol::Member::new(name.clone(), Incarnation(seed), "");
        let layer = new(me, Start::Found(peers.clone()), C::default(), seed, Time::ZERO);
        let snapshot = |layer: &mut L, id| layer.provide_snapshot(id, Bytes::new());
        Layer { layer, peers: peers.clone(), snapshot }
    };
    peers.iter().zip(1..).map(member).collect()
}

struct Layer<L: Broadcast> {
    layer: L,
    /// Sorted.
    peers: Vec<L::Peer>,
    snapshot: fn(&mut L, SnapshotId),
}

impl<L: Broadcast<Payload = Bytes>> Member for Layer<L> {
    type Packet = L::Message;

    fn send(&mut self, payload: &Bytes) {
        let _ = self.layer.broadcast(payload.clone());
    }

    fn transmit(&mut self, now: Time, mut wire: impl FnMut(usize, L::Message)) {
        if self.layer.poll_timeout().is_some_and(|due| due <= now) {
            self.layer.handle_timeout(now);
        }
        while let Some(packet) = self.layer.poll_transmit(now) {
            wire(self.peers.binary_search(&packet.to).expect("it is a member"), packet.message);
        }
    }

    fn receive(&mut self, now: Time, from: usize, packet: L::Message) {
        self.layer.handle_message(now, self.peers[from].clone(), packet).expect("it is valid");
    }

    fn read(&mut self) -> u64 {
        let mut deliveries = 0;
        while let Some(event) = self.layer.poll_event() {
            match black_box(&event) {
                Event::Deliver(_) => deliveries += 1,
                Event::SnapshotWanted(id) => (self.snapshot)(&mut self.layer, *id),
                _ => {}
            }
        }
        deliveries
    }
}

/// The transport of a buffer that has none: each message goes to every other member.
#[derive(Debug)]
pub struct Fanout<P> {
    me: usize,
    size: usize,
    /// Messages to send.
    pub queue: Vec<P>,
}

impl<P: Clone> Fanout<P> {
    /// For member `me` of `size`.
    pub fn new(me: usize, size: usize) -> Self {
        Self { me, size, queue: Vec::new() }
    }

    /// Empties the queue.
    pub fn transmit(&mut self, mut wire: impl FnMut(usize, P)) {
        for to in (0..self.size).filter(|&to| to != self.me) {
            self.queue.iter().for_each(|message| wire(to, message.clone()));
        }
        self.queue.clear();
    }
}

struct Buffer {
    buffer: HoldBack<usize, Bytes>,
    fanout: Fanout<Stamped<usize, Bytes>>,
}

impl Member for Buffer {
    type Packet = Stamped<usize, Bytes>;

    fn send(&mut self, payload: &Bytes) {
        self.fanout.queue.push(self.buffer.stamp(payload.clone()).expect("counts stay small"));
    }

    fn transmit(&mut self, _: Time, wire: impl FnMut(usize, Self::Packet)) {
        self.fanout.transmit(wire);
    }

    fn receive(&mut self, _: Time, _: usize, packet: Self::Packet) {
        self.buffer.receive(packet).expect("the window has room");
    }

    fn read(&mut self) -> u64 {
        from_fn(|| self.buffer.deliver()).map(black_box).count() as u64
    }
}

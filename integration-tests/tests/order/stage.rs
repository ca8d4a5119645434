//! A fixed group whose packets move only when the test says so.

use std::time::Duration;

use ordercast_causal::Config;
use ordercast_protocol::{Broadcast, Event, MemberId, Reason, Seat};
use ordercast_sim::{Network, Packet, Sim};

pub(crate) type Text = &'static str;

pub(crate) const A: MemberId = MemberId(0);
pub(crate) const B: MemberId = MemberId(1);
pub(crate) const C: MemberId = MemberId(2);
pub(crate) const D: MemberId = MemberId(3);

pub(crate) trait Layer:
    Broadcast<Peer = MemberId, Sender = MemberId, Payload = Text, Message: Clone>
{
}
impl<L: Broadcast<Peer = MemberId, Sender = MemberId, Payload = Text, Message: Clone>> Layer for L {}

pub(crate) struct Stage<L: Layer> {
    pub(crate) sim: Sim<L>,
    pub(crate) logs: Vec<Vec<Text>>,
    pub(crate) early: Vec<Vec<Text>>,
}

impl<L: Layer> Stage<L> {
    pub(crate) fn new(members: usize, make: fn(Seat, Config) -> L) -> Self {
        Self::configured(members, Config::default(), make)
    }

    pub(crate) fn configured(members: usize, config: Config, make: fn(Seat, Config) -> L) -> Self {
        let mut sim = Sim::new(0, Network::default());
        Seat::all(members).for_each(|seat| sim.add(seat.me(), make(seat, config.clone())));
        sim.hold_all();
        let mut stage =
            Self { sim, logs: vec![Vec::new(); members], early: vec![Vec::new(); members] };
        stage.wait(Duration::ZERO);
        stage
    }

    pub(crate) fn send(&mut self, member: MemberId, text: Text) {
        assert!(self.try_send(member, text), "{member} had no room for {text}");
    }

    pub(crate) fn try_send(&mut self, member: MemberId, text: Text) -> bool {
        let accepted = self.sim.with(&member, |layer, _| layer.broadcast(text).is_ok());
        self.wait(Duration::ZERO);
        accepted.unwrap()
    }

    pub(crate) fn give(&mut self, packet: &Packet<L::Message>) {
        self.sim.deliver(packet.clone());
        self.wait(Duration::ZERO);
    }

    /// Delivers all that waits on one link.
    pub(crate) fn pass(&mut self, from: MemberId, to: MemberId) {
        self.sim.take(&from, &to).iter().for_each(|packet| self.give(packet));
    }

    /// Lets every link flow, for far longer than any repair takes.
    pub(crate) fn settle(&mut self) {
        self.sim.release_all();
        self.wait(Duration::from_secs(10));
        assert_eq!(self.sim.tally().invalid, None);
    }

    pub(crate) fn wait(&mut self, span: Duration) {
        self.sim.run_for(span, |member, layer, _| {
            while let Some(event) = layer.poll_event() {
                match event {
                    Event::Deliver(next) => self.logs[member.index()].push(next.payload),
                    Event::Early(next) => self.early[member.index()].push(next.payload),
                    other => panic!("a fixed group gave {other:?}"),
                }
            }
        });
    }

    pub(crate) fn log(&self, member: MemberId) -> &[Text] {
        &self.logs[member.index()]
    }

    /// The log, which must be the same at every member.
    #[track_caller]
    pub(crate) fn agreed(&self) -> &[Text] {
        assert!(self.logs.iter().all(|log| *log == self.logs[0]), "{:?}", self.logs);
        &self.logs[0]
    }

    pub(crate) fn waits(&self, member: MemberId) -> Vec<(MemberId, Reason)> {
        let status = self.sim.get(&member).unwrap().status();
        status.waits.iter().map(|wait| (wait.member, wait.reason)).collect()
    }
}

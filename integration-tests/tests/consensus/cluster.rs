//! A simulated group whose applications and disks a test can stop and start.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Broadcast, Durable, Event, Group, Incarnation, InvalidMessage, Member, Name, Protocol, Run,
    Start, Storage, Time, Transmit, View,
};
use ordercast_sim::{Network, Sim};
use ordercast_total::consensus::{Config, Consensus, MemoryStorage, Message, Request};

pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn name(letter: char) -> Name {
    letter.to_string().parse().unwrap()
}

pub(crate) struct Node {
    pub(crate) layer: Consensus,
    pub(crate) me: Member,
    pub(crate) storage: MemoryStorage,
    pub(crate) unserved: VecDeque<Request>,
    pub(crate) disk_stalled: bool,
    /// Its snapshots are empty.
    is_stateless: bool,
    /// The application stops reading when its state has this many messages.
    pub(crate) appetite: usize,
    pub(crate) state: Vec<Bytes>,
    /// The index of each snapshot that it has given.
    pub(crate) snapshots: Vec<u64>,
    /// All events but requests for snapshots.
    pub(crate) events: Vec<Event<Bytes, Run>>,
}

impl Node {
    pub(crate) fn view(&self) -> Option<&View> {
        self.events.iter().rev().find_map(|event| match event {
            Event::View(view) => Some(view),
            _ => None,
        })
    }

    pub(crate) fn members(&self) -> String {
        self.view().iter().flat_map(|view| &view.members).map(|m| m.name.as_str()).collect()
    }

    pub(crate) fn skipped(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Snapshot { .. }))
    }

    pub(crate) fn has_left(&self) -> bool {
        self.events.last() == Some(&Event::Left)
    }

    fn read(&mut self) {
        while self.state.len() < self.appetite {
            let Some(event) = self.layer.poll_event() else { return };
            match &event {
                Event::Deliver(delivery) => self.state.push(delivery.payload.clone()),
                Event::SnapshotWanted(id) if self.is_stateless => {
                    self.layer.provide_snapshot(*id, Bytes::new());
                    continue;
                }
                Event::Snapshot { .. } if self.is_stateless => {}
                Event::Snapshot { state, .. } => self.state = postcard::from_bytes(state).unwrap(),
                Event::SnapshotWanted(id) => {
                    let state = postcard::to_allocvec(&self.state).unwrap();
                    self.snapshots.push(id.0);
                    self.layer.provide_snapshot(*id, state.into());
                    continue;
                }
                _ => {}
            }
            self.events.push(event);
        }
    }
}

impl Protocol for Node {
    type Peer = Name;
    type Message = Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        message: Message,
    ) -> Result<(), InvalidMessage> {
        self.layer.handle_message(now, from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.layer.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Message>> {
        loop {
            let transmit = self.layer.poll_transmit(now);
            self.read();
            self.unserved.extend(std::iter::from_fn(|| self.layer.poll_storage()));
            if transmit.is_some() || self.disk_stalled || self.unserved.is_empty() {
                return transmit.or_else(|| self.layer.poll_transmit(now));
            }
            for request in self.unserved.drain(..) {
                self.layer.handle_storage(now, self.storage.serve(request));
            }
        }
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.layer.poll_timeout()
    }
}

pub(crate) struct Cluster {
    pub(crate) sim: Sim<Node>,
    pub(crate) config: Config,
    /// The members whose applications have no state, from their next start on.
    pub(crate) stateless: &'static str,
    /// That of the members that start from now on.
    pub(crate) appetite: usize,
    founders: &'static str,
    durable: bool,
    starts: u64,
}

impl Cluster {
    pub(crate) fn in_memory(founders: &'static str, config: Config) -> Self {
        Self::unstarted(founders, config, false, 0).found()
    }

    pub(crate) fn on_disk(founders: &'static str, config: Config) -> Self {
        Self::unstarted(founders, config, true, 0).found()
    }

    pub(crate) fn unstarted(
        founders: &'static str,
        config: Config,
        durable: bool,
        seed: u64,
    ) -> Self {
        let sim = Sim::new(seed, Network::default());
        Self {
            sim,
            config,
            stateless: "",
            appetite: usize::MAX,
            founders,
            durable,
            starts: seed << 16,
        }
    }

    /// Starts the founders, and waits until the first of them leads.
    pub(crate) fn found(mut self) -> Self {
        self.founders.chars().for_each(|member| self.start(member));
        self.run(SECOND);
        assert_eq!(self.leaders(), "a");
        self
    }

    /// Starts a new incarnation, with nothing stored.
    pub(crate) fn start(&mut self, member: char) {
        let me = Member::new(name(member), Incarnation(self.starts), "here");
        self.boot(me, MemoryStorage::default());
    }

    pub(crate) fn boot(&mut self, me: Member, storage: MemoryStorage) {
        self.starts += 1;
        let is_founder = self.founders.contains(me.name.as_str());
        let founders = self.founders.chars().map(name).collect();
        let start = if is_founder { Start::Found(founders) } else { Start::Join };
        let (config, seed, now) = (self.config.clone(), self.starts, self.sim.now());
        let layer = if self.durable {
            Consensus::durable(me.clone(), start, config, seed, now, storage.load().unwrap())
        } else {
            Consensus::new(me.clone(), start, config, seed, now)
        };
        self.add(me, layer, storage);
    }

    pub(crate) fn add(&mut self, me: Member, mut layer: Consensus, storage: MemoryStorage) {
        let is_stateless = self.stateless.contains(me.name.as_str());
        if is_stateless {
            layer.declare_state(false);
        }
        let (new, others) = (me.name.clone(), self.running());
        let (unserved, state, snapshots, events) = Default::default();
        let (disk_stalled, appetite) = (false, self.appetite);
        let node = Node {
            layer,
            me,
            storage,
            unserved,
            disk_stalled,
            is_stateless,
            appetite,
            state,
            snapshots,
            events,
        };
        self.sim.add(new.clone(), node);
        for other in others.chars().map(name) {
            self.sim.with(&new, |node, now| node.layer.handle_connected(now, other.clone()));
            self.sim.with(&other, |node, now| node.layer.handle_connected(now, new.clone()));
        }
    }

    /// Kills a member without a sign to the others. Its unserved writes are lost.
    pub(crate) fn lose(&mut self, member: char) -> Node {
        self.sim.crash(&name(member)).unwrap()
    }

    /// Kills a member, whose port then refuses the others.
    pub(crate) fn kill(&mut self, member: char) -> Node {
        let node = self.lose(member);
        for other in self.running().chars() {
            self.with(other, |node, now| node.layer.handle_refused(now, &name(member)));
        }
        node
    }

    pub(crate) fn restart(&mut self, member: char) {
        let Node { me, storage, .. } = self.kill(member);
        if self.durable { self.boot(me, storage) } else { self.start(member) }
    }

    pub(crate) fn node(&self, member: char) -> &Node {
        self.sim.get(&name(member)).unwrap()
    }

    pub(crate) fn with<R>(&mut self, member: char, act: impl FnOnce(&mut Node, Time) -> R) -> R {
        self.sim.with(&name(member), act).unwrap()
    }

    pub(crate) fn running(&self) -> String {
        self.sim.layers().map(|(name, _)| name.as_str()).collect()
    }

    /// The members that think they lead.
    pub(crate) fn leaders(&self) -> String {
        let leaders = self
            .sim
            .layers()
            .filter(|(name, node)| node.layer.status().leader.as_ref() == Some(name));
        leaders.map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn cut(&mut self, from: char, to: char) {
        self.sim.cut(&name(from), &name(to));
    }

    pub(crate) fn isolate(&mut self, side: &str) {
        self.sim.partition(&side.chars().map(name).collect::<Vec<_>>());
    }

    /// Sends, waiting for room if need be.
    pub(crate) fn send(&mut self, member: char, message: impl Into<Bytes>) {
        let (message, deadline) = (message.into(), self.sim.now() + 30 * SECOND);
        while self.with(member, |node, _| node.layer.broadcast(message.clone())).is_err() {
            assert!(self.sim.now() < deadline, "{member} never had room");
            self.run(MS);
        }
    }

    /// Sends each number as a message of 100 bytes.
    pub(crate) fn send_numbers(&mut self, member: char, numbers: std::ops::Range<usize>) {
        numbered(numbers).into_iter().for_each(|message| self.send(member, message));
    }

    pub(crate) fn run(&mut self, span: Duration) {
        self.sim.run_for(span, |_, _, _| {});
    }

    /// Runs this many steps of the simulator.
    pub(crate) fn step(&mut self, steps: usize) {
        (0..steps).for_each(|_| _ = self.sim.step(self.sim.now() + SECOND, |_, _, _| {}));
    }

    /// Runs until `holds`, and says how long that took.
    #[track_caller]
    pub(crate) fn until(&mut self, holds: impl Fn(&Self) -> bool) -> Duration {
        let start = self.sim.now();
        while !holds(self) {
            assert!(
                self.sim.step(start + 30 * SECOND, |_, _, _| {}).is_some(),
                "it never happened"
            );
        }
        self.sim.now().since(start)
    }

    /// Waits until each of `members` has `count` messages, and checks that they have the same.
    #[track_caller]
    pub(crate) fn agree(&mut self, members: &str, count: usize) -> Vec<Bytes> {
        self.until(|cluster| members.chars().all(|m| cluster.node(m).state.len() >= count));
        self.run(SECOND);
        let states: Vec<_> = members.chars().map(|member| &self.node(member).state).collect();
        assert!(states.iter().all(|state| state.len() == count && *state == states[0]));
        assert_eq!(self.sim.tally().invalid, None);
        states[0].clone()
    }

    #[track_caller]
    pub(crate) fn until_view(&mut self, members: &str) -> Duration {
        self.until(|cluster| {
            let first = cluster.node(members.chars().next().unwrap());
            let is_in = |node: &Node| {
                node.view() == first.view()
                    && node.view().is_some_and(|view| view.members.contains(&node.me))
            };
            first.members().len() == members.len()
                && members.chars().all(|m| is_in(cluster.node(m)))
        })
    }
}

pub(crate) fn numbered(numbers: std::ops::Range<usize>) -> Vec<Bytes> {
    numbers.map(|number| format!("{number:100}").into()).collect()
}

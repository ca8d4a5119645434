use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use ordercast_protocol::{InvalidMessage, Protocol, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use crate::agenda::Agenda;
use crate::bottleneck::{Bottleneck, encoded_len};
use crate::trace::{Flight, Note};
use crate::{Mark, Network, Trace};

/// Timeouts at one instant before a layer counts as spinning.
const MOST_SPINS: u32 = 10_000;

type Filter<P> = Box<
    dyn FnMut(&<P as Protocol>::Peer, &<P as Protocol>::Peer, &<P as Protocol>::Message) -> bool,
>;
type Labeller<M> = Box<dyn Fn(&M) -> Option<String>>;

/// A discrete-event network of layers. The same seed and calls give the same run.
///
/// Methods that name a node panic if it was never [added](Self::add).
pub struct Sim<P: Protocol> {
    now: Time,
    rng: ChaCha8Rng,
    network: Network,
    nodes: Vec<Node<P>>,
    index: BTreeMap<P::Peer, usize>,
    agenda: Agenda<Task<P::Message>>,
    cuts: BTreeSet<(usize, usize)>,
    bottlenecks: BTreeMap<(usize, usize), Bottleneck<P::Message>>,
    held: BTreeMap<(usize, usize), Vec<Packet<P::Message>>>,
    filter: Option<Filter<P>>,
    tracing: Option<(Trace, Labeller<P::Message>)>,
    tally: Tally,
}

struct Node<P: Protocol> {
    peer: P::Peer,
    layer: Option<P>,
    /// While it is paused, what arrives for it.
    backlog: Option<Vec<Packet<P::Message>>>,
    timer: Option<Time>,
    flush_pending: bool,
    spins: (Time, u32),
}

enum Task<M> {
    Arrive(Packet<M>),
    Timeout(usize),
    Flush(usize),
}

/// A message on its way, as taken from a [held](Sim::hold) link.
#[derive(Debug, Clone)]
pub struct Packet<M> {
    /// What it carries.
    pub message: M,
    from: usize,
    to: usize,
    flight: Option<usize>,
}

/// Totals for a run so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Messages that nodes sent.
    pub sent: u64,
    /// Messages that were lost, cut off, or addressed to a crashed node.
    pub lost: u64,
    /// Messages that went over a [throttled](Sim::throttle) link.
    pub throttled: u64,
    /// The first message that a layer called invalid. Among correct layers there is none.
    pub invalid: Option<InvalidMessage>,
    /// A hash of who sent to whom and when, which tells whether a replay was exact.
    pub fingerprint: u64,
}

impl<P: Protocol<Message: Clone>> Sim<P> {
    /// An empty network, at time zero.
    pub fn new(seed: u64, network: Network) -> Self {
        Self {
            now: Time::ZERO,
            rng: ChaCha8Rng::seed_from_u64(seed),
            network,
            nodes: Vec::new(),
            index: BTreeMap::new(),
            agenda: Agenda::new(),
            cuts: BTreeSet::new(),
            bottlenecks: BTreeMap::new(),
            held: BTreeMap::new(),
            filter: None,
            tracing: None,
            tally: Tally::default(),
        }
    }

    /// Starts a node, or restarts one. Messages on their way to its predecessor reach it.
    pub fn add(&mut self, peer: P::Peer, layer: P) {
        let index = *self.index.entry(peer.clone()).or_insert(self.nodes.len());
        let (layer, spins) = (Some(layer), (self.now, 0));
        let node = Node { peer, layer, backlog: None, timer: None, flush_pending: true, spins };
        match self.nodes.get_mut(index) {
            Some(old) => *old = node,
            None => self.nodes.push(node),
        }
        // Not at once, so that the nodes added next exist to hear it.
        self.agenda.add(self.now, Task::Flush(index));
    }

    /// The simulated time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Totals for the run so far.
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// A node's layer, unless it has crashed or was never added.
    pub fn get(&self, peer: &P::Peer) -> Option<&P> {
        self.nodes[*self.index.get(peer)?].layer.as_ref()
    }

    /// A node's layer, even while it is paused. The node is not polled afterwards.
    pub(crate) fn get_mut(&mut self, peer: &P::Peer) -> Option<&mut P> {
        self.nodes[*self.index.get(peer)?].layer.as_mut()
    }

    /// The nodes that have not crashed, in the order they were first added.
    pub fn layers(&self) -> impl Iterator<Item = (&P::Peer, &P)> {
        self.nodes.iter().filter_map(|node| Some((&node.peer, node.layer.as_ref()?)))
    }

    /// Acts on a node as its application would, unless it is crashed or paused.
    pub fn with<R>(&mut self, peer: &P::Peer, act: impl FnOnce(&mut P, Time) -> R) -> Option<R> {
        let index = self.find(peer);
        let result = act(self.nodes[index].running()?, self.now);
        self.touch(index);
        self.wake(index);
        Some(result)
    }

    /// Runs the next thing that is due by `deadline`, and says which node acted. If there is
    /// nothing, moves the time on to `deadline`. `application` is called for that node, perhaps
    /// more than once, to take its events.
    ///
    /// # Panics
    /// If a layer keeps asking for a timeout at one instant.
    pub fn step(
        &mut self,
        deadline: Time,
        mut application: impl FnMut(&P::Peer, &mut P, Time),
    ) -> Option<P::Peer> {
        while let Some((at, task)) = self.agenda.pop_due(deadline) {
            self.now = at;
            let acted = match task {
                Task::Arrive(packet) => self.arrive(packet),
                Task::Timeout(index) => self.time_out(index),
                Task::Flush(index) => self.flush(index),
            };
            let Some(index) = acted else { continue };
            // Taking events can make packets, and polling for those can make events.
            for _ in 0..2 {
                let node = &mut self.nodes[index];
                if let Some(layer) = &mut node.layer {
                    application(&node.peer, layer, at);
                }
                if !node.flush_pending {
                    self.flush(index);
                }
            }
            return Some(self.nodes[index].peer.clone());
        }
        self.now = self.now.max(deadline);
        None
    }

    /// [Steps](Self::step) until `span` has passed.
    pub fn run_for(&mut self, span: Duration, mut application: impl FnMut(&P::Peer, &mut P, Time)) {
        let deadline = self.now + span;
        while self.step(deadline, &mut application).is_some() {}
    }

    /// Changes how links behave from now on.
    pub fn set_network(&mut self, network: Network) {
        self.network = network;
    }

    /// Shows `keep` every message as it is sent, with its sender and receiver. False drops it.
    pub fn filter(&mut self, keep: impl FnMut(&P::Peer, &P::Peer, &P::Message) -> bool + 'static) {
        self.filter = Some(Box::new(keep));
    }

    /// Drops whatever `from` sends to `to` from now on. The other direction still works.
    pub fn cut(&mut self, from: &P::Peer, to: &P::Peer) {
        self.cuts.insert((self.find(from), self.find(to)));
    }

    /// Cuts both directions between `side` and every other node.
    pub fn partition(&mut self, side: &[P::Peer]) {
        let side: BTreeSet<usize> = side.iter().map(|peer| self.find(peer)).collect();
        for outside in (0..self.nodes.len()).filter(|index| !side.contains(index)) {
            self.cuts
                .extend(side.iter().flat_map(|&inside| [(inside, outside), (outside, inside)]));
        }
    }

    /// Whether the link from `from` to `to` is cut.
    pub fn is_cut(&self, from: &P::Peer, to: &P::Peer) -> bool {
        self.cuts.contains(&(self.find(from), self.find(to)))
    }

    /// Limits what `from` sends to `to`. Messages queue in order, by their size in `postcard`'s
    /// encoding, and one that would wait over ten seconds is lost.
    ///
    /// # Panics
    /// If `bytes_per_second` is zero.
    pub fn throttle(&mut self, from: &P::Peer, to: &P::Peer, bytes_per_second: u32)
    where
        P::Message: Serialize,
    {
        self.narrow(from, to, Bottleneck::new(bytes_per_second, encoded_len));
    }

    pub(crate) fn narrow(&mut self, from: &P::Peer, to: &P::Peer, by: Bottleneck<P::Message>) {
        self.bottlenecks.insert((self.find(from), self.find(to)), by);
    }

    /// Mends every cut, and lifts every limit on bandwidth.
    pub fn heal(&mut self) {
        self.cuts.clear();
        self.bottlenecks.clear();
    }

    /// Whether no link is cut or throttled, and no node is paused.
    pub(crate) fn is_whole(&self) -> bool {
        let is_paused = |node: &Node<P>| node.backlog.is_some();
        self.cuts.is_empty() && self.bottlenecks.is_empty() && !self.nodes.iter().any(is_paused)
    }

    pub(crate) fn is_paused(&self, peer: &P::Peer) -> bool {
        self.nodes[self.find(peer)].backlog.is_some()
    }

    /// Stops a node as a long stall would. Its messages and timeouts wait.
    pub fn pause(&mut self, peer: &P::Peer) {
        let index = self.find(peer);
        self.nodes[index].backlog.get_or_insert_default();
    }

    /// Ends a pause.
    pub fn resume(&mut self, peer: &P::Peer) {
        let index = self.find(peer);
        let node = &mut self.nodes[index];
        let Some(backlog) = node.backlog.take() else { return };
        node.timer = None;
        self.agenda.add(self.now, Task::Flush(index));
        backlog.into_iter().for_each(|packet| self.agenda.add(self.now, Task::Arrive(packet)));
    }

    /// Kills a node, and hands back its layer. What it had not yet sent is lost.
    pub fn crash(&mut self, peer: &P::Peer) -> Option<P> {
        let index = self.find(peer);
        self.nodes[index].backlog = None;
        self.nodes[index].layer.take().inspect(|_| self.note(peer, Mark::Crash, "crash"))
    }

    /// From now on, what `from` sends to `to` waits on the link, for stepping by hand.
    pub fn hold(&mut self, from: &P::Peer, to: &P::Peer) {
        self.held.entry((self.find(from), self.find(to))).or_default();
    }

    /// Holds every link between the nodes added so far.
    pub fn hold_all(&mut self) {
        let nodes = 0..self.nodes.len();
        for link in nodes.clone().flat_map(|from| nodes.clone().map(move |to| (from, to))) {
            self.held.entry(link).or_default();
        }
    }

    /// Takes what waits on a held link, oldest first, to [deliver](Self::deliver) or to lose.
    pub fn take(&mut self, from: &P::Peer, to: &P::Peer) -> Vec<Packet<P::Message>> {
        let link = (self.find(from), self.find(to));
        self.held.get_mut(&link).map(std::mem::take).unwrap_or_default()
    }

    /// Hands a packet to its receiver at once.
    pub fn deliver(&mut self, packet: Packet<P::Message>) {
        if let Some(index) = self.arrive(packet) {
            self.wake(index);
        }
    }

    /// Lets every held link flow again, starting with what waits on it.
    pub fn release_all(&mut self) {
        for packet in std::mem::take(&mut self.held).into_values().flatten() {
            self.launch(packet);
        }
    }

    /// Starts a [`Trace`] of notes, and of the messages to which `label` gives a name.
    pub fn record(&mut self, label: impl Fn(&P::Message) -> Option<String> + 'static) {
        self.tracing = Some((Trace::default(), Box::new(label)));
    }

    /// Adds a mark to the trace, if one is being recorded.
    pub fn note(&mut self, peer: &P::Peer, mark: Mark, label: impl fmt::Display) {
        if let Some((trace, _)) = &mut self.tracing {
            let node = self.index[peer];
            trace.notes.push(Note { node, at: self.now, mark, label: label.to_string() });
        }
    }

    /// The trace, if one is being recorded.
    pub fn trace(&self) -> Option<&Trace> {
        self.tracing.as_ref().map(|(trace, _)| trace)
    }

    fn find(&self, peer: &P::Peer) -> usize {
        *self.index.get(peer).expect("the node was never added to the simulation")
    }

    fn arrive(&mut self, packet: Packet<P::Message>) -> Option<usize> {
        let from = self.nodes[packet.from].peer.clone();
        let node = &mut self.nodes[packet.to];
        if let Some(backlog) = &mut node.backlog {
            backlog.push(packet);
            return None;
        }
        let Some(layer) = &mut node.layer else {
            self.tally.lost += 1;
            return None;
        };
        if let (Some((trace, _)), Some(flight)) = (&mut self.tracing, packet.flight) {
            trace.flights[flight].arrived.get_or_insert(self.now);
        }
        if let Err(invalid) = layer.handle_message(self.now, from, packet.message) {
            self.tally.invalid.get_or_insert(invalid);
        }
        self.touch(packet.to);
        Some(packet.to)
    }

    fn time_out(&mut self, index: usize) -> Option<usize> {
        let (now, node) = (self.now, &mut self.nodes[index]);
        node.timer.take_if(|due| *due == now)?;
        node.spins = (now, if node.spins.0 == now { node.spins.1 + 1 } else { 0 });
        assert!(node.spins.1 < MOST_SPINS, "a layer's deadline does not move past {now:?}");
        let layer = node.running()?;
        if layer.poll_timeout().is_some_and(|due| due <= now) {
            layer.handle_timeout(now);
        }
        self.touch(index);
        Some(index)
    }

    fn touch(&mut self, index: usize) {
        if self.network.batching.is_zero() {
            self.flush(index);
        } else if !std::mem::replace(&mut self.nodes[index].flush_pending, true) {
            let lag = self.rng.random_range(Duration::ZERO..=self.network.batching);
            self.agenda.add(self.now + lag, Task::Flush(index));
        }
    }

    /// Lets the application see a node that acted outside a step.
    fn wake(&mut self, index: usize) {
        if !self.nodes[index].flush_pending {
            self.agenda.add(self.now, Task::Flush(index));
        }
    }

    fn flush(&mut self, index: usize) -> Option<usize> {
        self.nodes[index].flush_pending = false;
        while let Some(transmit) = self.nodes[index].running()?.poll_transmit(self.now) {
            self.send(index, &transmit.to, transmit.message);
        }
        let node = &mut self.nodes[index];
        let due = node.running()?.poll_timeout().map(|due| due.max(self.now));
        // A timer that is set too early stays: it finds nothing due, and sets the next.
        if let Some(due) = due.filter(|&due| node.timer.is_none_or(|set| due < set)) {
            node.timer = Some(due);
            self.agenda.add(due, Task::Timeout(index));
        }
        Some(index)
    }

    fn send(&mut self, from: usize, peer: &P::Peer, message: P::Message) {
        self.tally.sent += 1;
        let kept =
            self.filter.as_mut().is_none_or(|keep| keep(&self.nodes[from].peer, peer, &message));
        let Some(&to) = self.index.get(peer) else {
            self.tally.lost += 1;
            return;
        };
        let sent = self.now;
        for word in [from as u64, to as u64, sent.since(Time::ZERO).as_nanos() as u64] {
            // FNV-1a on whole words, which unlike the standard hasher never changes.
            self.tally.fingerprint = (self.tally.fingerprint ^ word).wrapping_mul(0x100_0000_01b3);
        }
        let flight = self.tracing.as_mut().and_then(|(trace, label)| {
            trace.flights.push(Flight { from, to, sent, arrived: None, label: label(&message)? });
            Some(trace.flights.len() - 1)
        });
        let packet = Packet { message, from, to, flight };
        if !kept || self.cuts.contains(&(from, to)) {
            self.tally.lost += 1;
        } else if let Some(waiting) = self.held.get_mut(&(from, to)) {
            waiting.push(packet);
        } else {
            self.launch(packet);
        }
    }

    fn launch(&mut self, packet: Packet<P::Message>) {
        let bottleneck = self.bottlenecks.get_mut(&(packet.from, packet.to));
        self.tally.throttled += u64::from(bottleneck.is_some());
        let leaves = bottleneck.map_or(Some(self.now), |it| it.pass(self.now, &packet.message));
        let Some(leaves) = leaves else {
            self.tally.lost += 1;
            return;
        };
        let copies = self.network.draw_copies(&mut self.rng);
        self.tally.lost += u64::from(copies == 0);
        for copy in std::iter::repeat_n(packet, copies) {
            self.agenda.add(leaves + self.network.draw_delay(&mut self.rng), Task::Arrive(copy));
        }
    }
}

impl<P: Protocol> Node<P> {
    fn running(&mut self) -> Option<&mut P> {
        self.layer.as_mut().filter(|_| self.backlog.is_none())
    }
}

impl<P: Protocol> fmt::Debug for Sim<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim")
            .field("now", &self.now)
            .field("tally", &self.tally)
            .finish_non_exhaustive()
    }
}

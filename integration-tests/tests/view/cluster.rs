//! A simulated group whose applications keep the list of lines delivered.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Event, Group, Halt, Incarnation, Level, Member, Name, Reason, Start, Time, View,
};
use ordercast_sim::{Network, Sim};
use ordercast_total::consensus::Consensus;
use ordercast_view::Config;
use serde::Serialize;

pub(crate) trait Layer:
    Group<Payload = Bytes, Message: Clone + Debug + Serialize> + 'static
{
}
impl<G: Group<Payload = Bytes, Message: Clone + Debug + Serialize> + 'static> Layer for G {}

pub(crate) type Make<G> = fn(Member, Start, Config, u64, Time) -> G;

/// Consensus in memory, for the scenarios that every group must pass.
pub(crate) fn consensus(me: Member, start: Start, _: Config, seed: u64, now: Time) -> Consensus {
    Consensus::new(me, start, ordercast_total::consensus::Config::default(), seed, now)
}

/// Members have one letter for a name, and a string lists several.
pub(crate) fn name(letter: char) -> Name {
    letter.to_string().parse().unwrap()
}

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Debug, Default)]
pub(crate) struct Application {
    pub(crate) state: Vec<String>,
    /// The messages that a snapshot stood for and did not hold, as nobody had a state.
    skipped: u64,
    /// The deliveries that had no position.
    pub(crate) unordered: u64,
    pub(crate) views: Vec<View>,
    /// Each level announced, with the length of the state at that point.
    pub(crate) levels: Vec<(Level, usize)>,
    pub(crate) unconfirmed: Vec<String>,
    pub(crate) unsettled: Vec<String>,
    pub(crate) halt: Option<Halt>,
    pub(crate) exclusions: usize,
    pub(crate) barriers: usize,
    pub(crate) left: bool,
    pub(crate) stalled: bool,
    /// It answers requests for a snapshot with nothing.
    pub(crate) is_stateless: bool,
}

pub(crate) struct Cluster<G: Layer> {
    pub(crate) sim: Sim<G>,
    /// What the processes allow that start from now on.
    pub(crate) highest_level: Level,
    applications: BTreeMap<Name, Application>,
    /// Every view that anyone has seen. A number with two contents fails the test at once.
    views: BTreeMap<u64, View>,
    founders: Vec<Name>,
    make: Make<G>,
    config: Config,
    lives: u64,
}

impl<G: Layer> Cluster<G> {
    pub(crate) fn new(founders: &str, make: Make<G>) -> Self {
        Self::configured(founders, Config::default(), make)
    }

    pub(crate) fn configured(letters: &str, config: Config, make: Make<G>) -> Self {
        let mut cluster = Self::unstarted(letters, config, make);
        letters.chars().for_each(|letter| cluster.start(letter));
        cluster.run(millis(600));
        assert_eq!(cluster.agreed_members(letters), letters);
        cluster
    }

    pub(crate) fn unstarted(founders: &str, config: Config, make: Make<G>) -> Self {
        let (sim, founders) =
            (Sim::new(0, Network::default()), founders.chars().map(name).collect());
        let (applications, views) = Default::default();
        Self {
            sim,
            highest_level: Level::FIRST,
            applications,
            views,
            founders,
            make,
            config,
            lives: 0,
        }
    }

    /// Starts or restarts a process with nothing, at a new address.
    pub(crate) fn start(&mut self, letter: char) {
        self.lives += 1;
        let me = Member::new(name(letter), Incarnation(self.lives), format!("host-{}", self.lives));
        let founds = self.founders.contains(&me.name);
        let start = if founds { Start::Found(self.founders.clone()) } else { Start::Join };
        let mut layer = (self.make)(me, start, self.config.clone(), self.lives, self.sim.now());
        layer.allow_level(self.sim.now(), self.highest_level);
        self.sim.add(name(letter), layer);
        self.applications.insert(name(letter), Application::default());
        let contact =
            self.sim.layers().map(|(peer, _)| peer.clone()).find(|peer| *peer != name(letter));
        if let Some(peer) = contact {
            self.with(letter, |layer, now| layer.handle_connected(now, peer));
        }
    }

    /// Says whether the application of a process that has just started has a state.
    pub(crate) fn declare_state(&mut self, letter: char, has_state: bool) {
        self.app(letter).is_stateless = !has_state;
        self.with(letter, |layer, _| layer.declare_state(has_state));
    }

    /// Limits every link between the processes started so far.
    pub(crate) fn throttle(&mut self, bytes_per_second: u32) {
        for from in self.applications.keys() {
            for to in self.applications.keys().filter(|to| *to != from) {
                self.sim.throttle(from, to, bytes_per_second);
            }
        }
    }

    /// Kills a process, as a peer on the same network would see it: its port refuses at once.
    pub(crate) fn kill(&mut self, letter: char) {
        self.sim.crash(&name(letter));
        for peer in self.applications.keys() {
            self.sim.with(peer, |layer, now| layer.handle_refused(now, &name(letter)));
        }
    }

    pub(crate) fn with<R>(&mut self, letter: char, act: impl FnOnce(&mut G, Time) -> R) -> R {
        self.sim.with(&name(letter), act).unwrap()
    }

    pub(crate) fn try_send(&mut self, letter: char, line: &str) -> bool {
        self.with(letter, |layer, _| layer.broadcast(Bytes::from(line.to_owned())).is_ok())
    }

    #[track_caller]
    pub(crate) fn send(&mut self, letter: char, line: &str) {
        assert!(self.try_send(letter, line), "{letter} had no room");
    }

    pub(crate) fn cut(&mut self, from: &str, to: &str) {
        from.chars()
            .for_each(|one| to.chars().for_each(|other| self.sim.cut(&name(one), &name(other))));
    }

    pub(crate) fn run(&mut self, span: Duration) {
        let deadline = self.sim.now() + span;
        while self.step(deadline) {}
    }

    /// Runs until `done`, which must come within a minute, and says how long it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.sim.now();
        while !done(self) {
            assert!(
                self.sim.now() < start + millis(60_000),
                "it never happened: {:#?}",
                self.views
            );
            self.run(millis(1));
        }
        self.sim.now().since(start)
    }

    pub(crate) fn step(&mut self, deadline: Time) -> bool {
        let acted = self.sim.step(deadline, |name, layer, _| {
            take_events(layer, self.applications.get_mut(name).unwrap(), &mut self.views);
        });
        assert_eq!(self.sim.tally().invalid, None);
        acted.is_some()
    }

    pub(crate) fn app(&mut self, letter: char) -> &mut Application {
        self.applications.get_mut(&name(letter)).unwrap()
    }

    /// The members of the latest view at `letter`, oldest first.
    pub(crate) fn members(&self, letter: char) -> String {
        let view = self.applications[&name(letter)].views.last();
        view.iter().flat_map(|view| &view.members).map(|member| member.name.as_str()).collect()
    }

    /// The members of the latest view, which must be the same at all of `letters`.
    #[track_caller]
    pub(crate) fn agreed_members(&self, letters: &str) -> String {
        self.agreed(letters, |application| application.views.last().cloned());
        self.members(letters.chars().next().unwrap())
    }

    #[track_caller]
    pub(crate) fn agreed_state(&self, letters: &str) -> Vec<String> {
        self.agreed(letters, |application| application.state.clone())
    }

    #[track_caller]
    fn agreed<T: PartialEq + Debug>(&self, letters: &str, part: fn(&Application) -> T) -> T {
        let mut parts: Vec<T> =
            letters.chars().map(|it| part(&self.applications[&name(it)])).collect();
        assert!(parts.windows(2).all(|pair| pair[0] == pair[1]), "{letters} differ: {parts:.200?}");
        parts.remove(0)
    }

    /// Makes way for a new group, whose views count from 1 again.
    pub(crate) fn forget_views(&mut self) {
        self.views.clear();
    }

    pub(crate) fn view_count(&self) -> usize {
        self.views.len()
    }

    pub(crate) fn waits(&self, letter: char) -> Vec<(String, Reason)> {
        let status = self.sim.get(&name(letter)).unwrap().status();
        status.waits.iter().map(|wait| (wait.member.to_string(), wait.reason)).collect()
    }
}

fn take_events(
    layer: &mut impl Layer,
    application: &mut Application,
    views: &mut BTreeMap<u64, View>,
) {
    let text = |bytes: &Bytes| String::from_utf8(bytes.to_vec()).unwrap();
    while let Some(event) = (!application.stalled).then(|| layer.poll_event()).flatten() {
        match event {
            Event::Deliver(next) => {
                application.state.push(text(&next.payload));
                application.unordered += u64::from(next.position.is_none());
                assert!(next.position.is_none_or(|it| it + application.unordered
                    == application.skipped + application.state.len() as u64));
            }
            Event::View(view) => {
                assert_eq!(*views.entry(view.id).or_insert(view.clone()), view);
                application.views.push(view);
            }
            Event::SnapshotWanted(id) if application.is_stateless => {
                layer.provide_snapshot(id, Bytes::new())
            }
            Event::Snapshot { state, position } if state.is_empty() && application.is_stateless => {
                (application.state, application.skipped) = (Vec::new(), position.unwrap_or(0));
            }
            Event::SnapshotWanted(id) => {
                layer.provide_snapshot(id, application.state.join("\n").into())
            }
            Event::Snapshot { state, .. } => {
                application.state = text(&state).lines().map(String::from).collect()
            }
            Event::SpooledSnapshot { state, .. } => {
                let state = state.read(0..state.size()).unwrap();
                application.state = text(&state).lines().map(String::from).collect()
            }
            Event::Unconfirmed(line) => application.unconfirmed.push(text(&line)),
            Event::Unsettled(line) => application.unsettled.push(text(&line)),
            Event::Halted(reason) => application.halt = Some(reason),
            Event::Excluded => application.exclusions += 1,
            Event::Barrier => application.barriers += 1,
            Event::Level(level) => application.levels.push((level, application.state.len())),
            Event::Regrouped(_) => views.clear(),
            Event::Left => application.left = true,
            other => panic!("unexpected {other:?}"),
        }
    }
}

//! Our SWIM and `foca`, each with its LAN defaults and a probe every second, in the same runs.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use bytes::Bytes;
use foca::{AccumulatingRuntime, Foca, NoCustomBroadcast, OwnedNotification, PostcardCodec, Timer};
use ordercast_gossip::{Config, Event, Gossip, Health};
use ordercast_protocol::{InvalidMessage, Protocol, Time, Transmit};
use ordercast_sim::Sim;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::cluster::{lan, name, seconds};

const NODES: u32 = 64;
const SEEDS: u64 = 20;

trait Detector: Protocol<Peer = u32, Message: Clone> {
    fn start(address: u32, seed: u64, now: Time) -> Self;
    /// The next member to be found up or down.
    fn poll_verdict(&mut self) -> Option<(u32, bool)>;
}

impl Detector for Gossip<u32> {
    fn start(address: u32, seed: u64, now: Time) -> Self {
        assert_eq!(Config::default().probe_period, seconds(1));
        let mut node = Self::new(Config::default(), name(address), address, seed, now).unwrap();
        node.set_seeds(vec![0]);
        node
    }

    fn poll_verdict(&mut self) -> Option<(u32, bool)> {
        let Event::Member(member) = self.poll_event()? else {
            unreachable!("nothing is published")
        };
        Some((member.address, member.health != Health::Dead))
    }
}

/// An identity that renews itself when declared down, as `foca` recommends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Id {
    address: u32,
    life: u32,
}

impl foca::Identity for Id {
    type Addr = u32;

    fn renew(&self) -> Option<Self> {
        Some(Self { life: self.life + 1, ..*self })
    }

    fn addr(&self) -> u32 {
        self.address
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        self.life > other.life
    }
}

struct Theirs {
    foca: Foca<Id, PostcardCodec, ChaCha8Rng, NoCustomBroadcast>,
    runtime: AccumulatingRuntime<Id>,
    timers: BTreeMap<Time, Vec<Timer<Id>>>,
}

impl Theirs {
    fn schedule(&mut self, now: Time) {
        while let Some((after, timer)) = self.runtime.to_schedule() {
            self.timers.entry(now + after).or_default().push(timer);
        }
    }
}

impl Protocol for Theirs {
    type Peer = u32;
    type Message = Bytes;

    fn handle_message(&mut self, now: Time, _: u32, data: Bytes) -> Result<(), InvalidMessage> {
        // It returns errors for what is normal here, such as a late answer.
        let _ = self.foca.handle_data(&data, &mut self.runtime);
        self.schedule(now);
        Ok(())
    }

    fn handle_timeout(&mut self, now: Time) {
        while let Some(due) = self.timers.first_entry().filter(|due| *due.key() <= now) {
            for timer in due.remove() {
                let _ = self.foca.handle_timer(timer, &mut self.runtime);
            }
        }
        self.schedule(now);
    }

    fn poll_transmit(&mut self, _: Time) -> Option<Transmit<u32, Bytes>> {
        self.runtime.to_send().map(|(to, data)| Transmit::new(to.address, data))
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.timers.keys().next().copied()
    }
}

impl Detector for Theirs {
    fn start(address: u32, seed: u64, _: Time) -> Self {
        let config = foca::Config::new_lan(NonZeroU32::new(NODES).unwrap());
        assert_eq!(config.probe_period, seconds(1));
        let (id, rng) = (Id { address, life: 0 }, ChaCha8Rng::seed_from_u64(seed));
        let mut foca = Foca::new(id, config, rng, PostcardCodec);
        let mut runtime = AccumulatingRuntime::new();
        if address > 0 {
            foca.announce(Id { address: 0, life: 0 }, &mut runtime).unwrap();
        }
        Self { foca, runtime, timers: BTreeMap::new() }
    }

    fn poll_verdict(&mut self) -> Option<(u32, bool)> {
        loop {
            match self.runtime.to_notify()? {
                OwnedNotification::MemberUp(id) => return Some((id.address, true)),
                OwnedNotification::MemberDown(id) => return Some((id.address, false)),
                _ => {}
            }
        }
    }
}

struct Trial<D: Detector> {
    sim: Sim<D>,
    /// For each node, a bit for each member that it takes to be up.
    up: [u64; NODES as usize],
    deaths: u64,
}

impl<D: Detector> Trial<D> {
    fn formed(seed: u64) -> Self {
        let up = std::array::from_fn(|node| 1 << node);
        let mut trial = Self { sim: Sim::new(seed, lan(0.0)), up, deaths: 0 };
        for address in 0..NODES {
            let node = D::start(address, seed << 32 | u64::from(address), trial.sim.now());
            trial.sim.add(address, node);
            trial.run(Duration::from_millis(37));
        }
        assert!(trial.until(Self::all_up) < seconds(300), "seed {seed}: no cluster");
        trial.run(seconds(10));
        trial
    }

    fn all_up(&self) -> bool {
        self.up.iter().all(|&up| up == u64::MAX)
    }

    fn run(&mut self, span: Duration) {
        self.sim.run_for(span, |&at, node, _| {
            while let Some((member, up)) = node.poll_verdict() {
                let view = &mut self.up[at as usize];
                *view = *view & !(1 << member) | u64::from(up) << member;
                self.deaths += u64::from(!up);
            }
        });
    }

    /// How long `done` takes, or five minutes.
    fn until(&mut self, done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.sim.now();
        while !done(self) && self.sim.now().since(start) < seconds(300) {
            self.run(Duration::from_millis(50));
        }
        self.sim.now().since(start)
    }

    /// The "dead" notices that applications get in two minutes, when nobody has died.
    fn false_deaths(seed: u64) -> u64 {
        let mut trial = Self::formed(seed);
        trial.sim.set_network(lan(0.3));
        trial.run(seconds(120));
        trial.deaths
    }

    fn detection(seed: u64) -> Duration {
        let mut trial = Self::formed(seed);
        trial.sim.crash(&(NODES - 1));
        trial.until(|it| it.up[..NODES as usize - 1].iter().all(|&up| up == u64::MAX >> 1))
    }

    fn healing(seed: u64) -> Duration {
        let mut trial = Self::formed(seed);
        trial.sim.partition(&Vec::from_iter(0..NODES / 2));
        trial.run(seconds(60));
        assert!(trial.deaths > 0, "seed {seed}: the partition went unnoticed");
        trial.sim.heal();
        trial.until(Self::all_up)
    }
}

/// The mean and the worst.
fn summary(trial: fn(u64) -> Duration) -> (Duration, Duration) {
    let times = Vec::from_iter((0..SEEDS).map(trial));
    (times.iter().sum::<Duration>() / SEEDS as u32, times.into_iter().max().unwrap())
}

#[test]
fn ten_times_fewer_false_deaths_at_thirty_percent_loss() {
    let trials = [Trial::<Gossip<u32>>::false_deaths, Trial::<Theirs>::false_deaths];
    let [ours, theirs] = trials.map(|trial| (0..SEEDS).map(trial).sum::<u64>());
    println!("false deaths: ours {ours}, foca {theirs}");
    assert!(theirs > 0 && ours * 10 <= theirs);
}

#[test]
fn a_crash_is_known_to_all_no_later() {
    let [ours, theirs] = [Trial::<Gossip<u32>>::detection, Trial::<Theirs>::detection].map(summary);
    println!("a crash is known to all, mean and worst: ours {ours:?}, foca {theirs:?}");
    assert!(ours.0 <= theirs.0 && ours.1 <= theirs.1);
}

#[test]
fn a_partition_of_a_minute_heals_within_fifteen_seconds() {
    let [ours, theirs] = [Trial::<Gossip<u32>>::healing, Trial::<Theirs>::healing].map(summary);
    println!("a partition heals, mean and worst: ours {ours:?}, foca {theirs:?}");
    assert!(ours.1 <= seconds(15));
}

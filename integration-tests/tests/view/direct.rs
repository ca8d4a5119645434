//! Direct messages and requests under seeded faults. `ORDERCAST_SEEDS` and `ORDERCAST_SEED` work here
//! too.
//!
//! The views come from a model: there is one series of them, and each process learns of each at a time
//! of its own. A process may start again as the same incarnation, as a durable one does.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use ordercast_integration_tests::{seeds, tight_config};
use ordercast_protocol::{Incarnation, Member, Name, Time, View};
use ordercast_sim::{Network, Sim};
use ordercast_view::{
    Config,
    direct::{AskId, Direct, Event, NoReply, Refusal, Replies, Until},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cluster::{millis, name};

const NAMES: [char; 4] = ['a', 'b', 'c', 'd'];

/// A message or a request. Its payload starts with its index among all.
struct Sent {
    process: usize,
    from: Name,
    /// `None` for a request.
    to: Option<Name>,
    takers: Vec<usize>,
    is_unconfirmed: bool,
}

#[derive(Default)]
struct Process {
    /// How many of the views it has seen.
    views: usize,
    is_stalled: bool,
    /// Each open request's index and deadline, and how many members it went to.
    asks: BTreeMap<AskId, (usize, Time, usize)>,
    /// The last that it took from each process.
    last_taken: BTreeMap<usize, usize>,
}

#[derive(Default)]
struct Record {
    sent: Vec<Sent>,
    processes: Vec<Process>,
    running: BTreeMap<Name, usize>,
    counts: BTreeMap<String, usize>,
}

fn index(payload: &[u8]) -> usize {
    usize::from_le_bytes(*payload.first_chunk().unwrap())
}

impl Record {
    fn count(&mut self, what: impl ToString) {
        *self.counts.entry(what.to_string()).or_default() += 1;
    }

    fn serve(&mut self, me: &Name, direct: &mut Direct, now: Time) {
        let process = self.running[me];
        while let Some((id, replies)) = direct.poll_replies() {
            self.judge(process, id, &replies);
        }
        assert!(
            self.processes[process].asks.values().all(|it| now <= it.1 + millis(100)),
            "a request is overdue"
        );
        while let Some(event) =
            (!self.processes[process].is_stalled).then(|| direct.poll_event()).flatten()
        {
            match event {
                Event::Message { from, payload } => {
                    assert_eq!(self.sent[index(&payload)].to.as_ref(), Some(me));
                    self.take(process, &from, index(&payload));
                }
                Event::Request { id, payload } => {
                    self.take(process, &id.from, index(&payload));
                    let reply = [&payload[..8], me.as_str().as_bytes()].concat().into();
                    direct
                        .reply(&id, (!index(&payload).is_multiple_of(9)).then_some(reply))
                        .unwrap();
                }
                Event::Unconfirmed { to, payload } => {
                    let sent = &mut self.sent[index(&payload)];
                    assert_eq!((sent.process, sent.to.as_ref()), (process, Some(&to)));
                    assert!(
                        !std::mem::replace(&mut sent.is_unconfirmed, true),
                        "it came back twice"
                    );
                    self.count("unconfirmed");
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn take(&mut self, process: usize, from: &Name, index: usize) {
        let sent = &mut self.sent[index];
        assert_eq!(sent.from, *from);
        assert!(sent.to.is_none() || sent.takers.is_empty(), "message {index} arrived twice");
        sent.takers.push(process);
        let before = self.processes[process].last_taken.insert(sent.process, index);
        assert!(before < Some(index), "{index} arrived after {before:?}");
        self.count("arrivals");
    }

    fn judge(&mut self, process: usize, id: AskId, replies: &Replies<Bytes>) {
        let (asked, _, members) = self.processes[process].asks.remove(&id).expect("it ends once");
        let mut names = Vec::from_iter(replies.missing.iter().map(|it| &it.0));
        for (name, reply) in &replies.received {
            assert_eq!((index(reply), &reply[8..]), (asked, name.as_str().as_bytes()));
            names.push(name);
            self.count("replies");
        }
        names.sort();
        assert!(names.len() == members && names.windows(2).all(|it| it[0] != it[1]), "{replies:?}");
        for (_, cause) in &replies.missing {
            assert!(*cause != NoReply::NotAwaited || replies.is_enough());
            assert!(*cause != NoReply::Declined || asked % 9 == 0);
            self.count(format!("{cause:?}"));
        }
    }
}

struct World {
    sim: Sim<Direct>,
    rng: ChaCha8Rng,
    config: Config,
    views: Vec<View>,
    /// Who has been told that whom it dials is gone, and so is owed word of a new link.
    refused: Vec<(Name, Name)>,
    record: Record,
}

impl World {
    fn new(seed: u64, config: Config) -> Self {
        let members = NAMES.map(|it| Member::new(name(it), Incarnation(0), ""));
        let (sim, rng) = (Sim::new(seed, Network::default()), ChaCha8Rng::seed_from_u64(seed));
        let views = vec![View::new(1, members.into())];
        let mut world =
            Self { sim, rng, config, views, refused: Vec::new(), record: Record::default() };
        NAMES.into_iter().for_each(|it| world.start(&name(it)));
        world
    }

    fn start(&mut self, me: &Name) {
        if self.record.running.contains_key(me) {
            self.sim.crash(me);
        }
        let views = self.views.len() - 1;
        self.record.running.insert(me.clone(), self.record.processes.len());
        self.record.processes.push(Process { views, ..Process::default() });
        self.sim.add(me.clone(), Direct::new(me.clone(), self.config.clone(), self.rng.random()));
        self.learn_view(me);
    }

    fn learn_view(&mut self, me: &Name) {
        let process = &mut self.record.processes[self.record.running[me]];
        if let Some(view) = self.views.get(process.views) {
            process.views += 1;
            self.sim.with(me, |direct, _| direct.handle_view(view.find(me).and(Some(view))));
        }
    }

    /// Drops `member` from the view, or lets it in as a new incarnation.
    fn change_view(&mut self, member: &Name) {
        let View { id, mut members, .. } = self.views.last().unwrap().clone();
        if members.extract_if(.., |it| it.name == *member).count() == 0 {
            members.push(Member::new(member.clone(), Incarnation(id), ""));
        }
        self.views.push(View::new(id + 1, members));
    }

    fn payload(&mut self) -> Bytes {
        let size =
            if self.rng.random_ratio(1, 40) { 150_000 } else { self.rng.random_range(0..200) };
        self.record.sent.len().to_le_bytes().into_iter().chain(vec![0; size]).collect()
    }

    fn note_sent(&mut self, from: &Name, to: Option<&Name>) {
        let (process, from, to) = (self.record.running[from], from.clone(), to.cloned());
        self.record.sent.push(Sent {
            process,
            from,
            to,
            takers: Vec::new(),
            is_unconfirmed: false,
        });
    }

    fn send(&mut self, from: &Name, to: &Name) -> Result<(), Refusal> {
        let payload = self.payload();
        self.sim.with(from, |direct, _| direct.send(to, &payload)).unwrap()?;
        self.note_sent(from, Some(to));
        Ok(())
    }

    fn ask(&mut self, from: &Name, until: Until, within: Duration) {
        let (payload, deadline) = (self.payload(), self.sim.now() + within);
        let Ok(id) = self.sim.with(from, |it, _| it.ask_all(payload, until, deadline)).unwrap()
        else {
            return;
        };
        let process = &mut self.record.processes[self.record.running[from]];
        let members = self.views[process.views - 1].members.len();
        process.asks.insert(id, (self.record.sent.len(), deadline, members));
        self.note_sent(from, None);
    }

    fn run(&mut self, span: Duration) {
        self.sim.run_for(span, |me, direct, now| self.record.serve(me, direct, now));
        assert_eq!(self.sim.tally().invalid, None);
    }

    fn act(&mut self) {
        let [one, other] = [(); 2].map(|()| name(NAMES[self.rng.random_range(0..NAMES.len())]));
        match self.rng.random_range(0..100) {
            0..40 => {
                let count = self.rng.random_range(1..6);
                if let Err(refusal) = (0..count).try_for_each(|_| self.send(&one, &other)) {
                    self.record.count(format!("refused as {refusal:?}"));
                }
            }
            40..55 => {
                let until =
                    [Until::First, Until::Majority, Until::All][self.rng.random_range(0..3)];
                let within = millis(self.rng.random_range(0..6_000));
                self.ask(&one, until, within);
            }
            55..78 => self.learn_view(&one),
            78..81 => self.change_view(&one),
            81..83 => self.start(&one),
            83..86 => self.sim.cut(&one, &other),
            86..89 => self.sim.heal(),
            89..92 => self.record.processes[self.record.running[&one]].is_stalled ^= true,
            92..94 => {
                self.sim.with(&one, |direct, _| direct.handle_refused(&other));
                self.refused.push((one, other));
            }
            94..97 => _ = self.sim.with(&one, |direct, _| direct.handle_connected(&other)),
            _ => {
                let [loss, duplication] = [(); 2].map(|()| self.rng.random_range(0.0..0.3));
                let delay = millis(1)..=millis(self.rng.random_range(1..400));
                self.sim.set_network(
                    Network::default().delay(delay).loss(loss).duplication(duplication),
                );
            }
        }
        let span = millis(self.rng.random_range(0..100));
        self.run(span);
    }

    /// Ends the faults. Then every message of a running process has arrived or has come back, unless
    /// the process that took it off the network died before its application had it.
    fn settle(&mut self) {
        self.sim.heal();
        self.sim.set_network(Network::default());
        for (one, other) in self.refused.drain(..) {
            self.sim.with(&one, |direct, _| direct.handle_connected(&other));
        }
        self.record.processes.iter_mut().for_each(|process| process.is_stalled = false);
        for me in NAMES.map(name) {
            if self.views.last().unwrap().find(&me).is_none() {
                self.change_view(&me);
            }
        }
        for me in NAMES.map(name) {
            (0..self.views.len()).for_each(|_| self.learn_view(&me));
        }
        self.run(millis(10_000));
        for (from, to) in NAMES.into_iter().flat_map(|from| NAMES.map(|to| (name(from), name(to))))
        {
            assert_eq!(self.send(&from, &to), Ok(()), "{from} cannot reach {to}");
        }
        self.run(millis(2_000));
        let Record { sent, running, processes, .. } = &self.record;
        for (index, it) in sent.iter().enumerate().filter(|(_, it)| running[&it.from] == it.process)
        {
            assert!(
                it.to.is_none() || it.is_unconfirmed || !it.takers.is_empty(),
                "message {index} is lost"
            );
        }
        assert!(running.values().all(|process| processes[*process].asks.is_empty()));
        assert!(self.sim.layers().all(|(_, direct)| direct.is_drained()));
    }
}

#[test]
fn each_message_arrives_once_and_in_order_or_comes_back_and_each_request_ends_in_time() {
    let mut counts = BTreeMap::new();
    seeds::each(150, |seed| {
        let mut world = World::new(seed, Config::default().stack(tight_config(seed)));
        (0..300).for_each(|_| world.act());
        world.settle();
        world
            .record
            .counts
            .into_iter()
            .for_each(|(what, count)| *counts.entry(what).or_insert(0) += count);
    });
    println!("{counts:#?}");
    let outcomes = "arrivals,unconfirmed,replies,Left,Suspected,Reset,Declined,TimedOut,NotAwaited,\
                    Excluded,refused as Full,refused as NoSuchMember,refused as Suspected";
    assert_eq!(outcomes.split(',').find(|what| !counts.contains_key(*what)), None);
}

#[test]
fn an_application_that_stops_taking_its_messages_holds_up_only_those_for_it() {
    let mut world = World::new(0, Config::default());
    world.record.processes[1].is_stalled = true;
    let (a, b, c) = (name('a'), name('b'), name('c'));
    let mut accepted = 0;
    for _ in 0..20 {
        accepted += (0..100_000).take_while(|_| world.send(&a, &b).is_ok()).count();
        world.run(millis(500));
    }
    assert!((100..10_000).contains(&accepted), "{accepted}");
    world.send(&a, &c).unwrap();
    world.run(millis(20));
    assert_eq!(world.record.counts["arrivals"], 1);
    world.settle();
    assert!(!world.record.counts.contains_key("unconfirmed"));
}

#[test]
fn a_view_without_a_member_ends_the_wait_for_it_at_once() {
    let mut world = World::new(0, Config::default());
    let (a, d) = (name('a'), name('d'));
    world.send(&a, &a).unwrap();
    world.sim.pause(&d);
    world.ask(&a, Until::All, millis(60_000));
    world.run(millis(500));
    assert!(!world.record.counts.contains_key("replies"));
    world.change_view(&d);
    world.learn_view(&a);
    world.run(millis(2));
    assert_eq!((world.record.counts["replies"], world.record.counts["Left"]), (3, 1));
}

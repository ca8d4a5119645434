//! Replicas that observe, on a model of the order with no faults of its own.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Delivery, Event, Incarnation, Level, Member, Name, Run, RunId, Time, View,
};
use ordercast_replica::{
    Context, Machine, Timestamp,
    driver::{Encoded, Now, Replicator, Settings, Stop},
};

const TICK: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);

/// Adds up its commands, each with `error` on top.
struct Sum {
    total: u64,
    error: u64,
}

impl Machine for Sum {
    type Command = u64;
    type Output = u64;
    type Snapshot = u64;

    fn apply(&mut self, amount: u64, _: &mut Context<'_>) -> u64 {
        self.total += amount + self.error;
        self.total
    }

    fn snapshot(&self) -> u64 {
        self.total
    }

    fn restore(&mut self, total: u64) {
        self.total = total;
    }

    fn digest(&self, _: u32) -> Option<u64> {
        Some(self.total)
    }
}

struct Process {
    name: Name,
    replicator: Replicator<Sum, ()>,
    /// It acts in one of every so many ticks, and never if this is 0.
    pace: u32,
    stop: Option<Stop>,
}

#[derive(Default)]
struct Group {
    processes: Vec<Process>,
    view: Option<View>,
    log: Vec<(Name, Bytes)>,
    ticks: u32,
}

fn name(letter: char) -> Name {
    letter.to_string().parse().unwrap()
}

impl Group {
    /// Of the `voters`, only those among `replicas` run a machine. Member x observes.
    fn new(voters: &str, replicas: &str) -> Self {
        let member = |letter| Member::new(name(letter), Incarnation(1), "");
        let view = View::new(1, voters.chars().map(member).collect());
        let mut group =
            Self { view: Some(view.with_observers(vec![member('x')])), ..Self::default() };
        replicas.chars().for_each(|letter| group.start(letter, 0));
        group.run(3 * SECOND + 60 * TICK);
        group
    }

    /// It replays the log, as a durable member does.
    fn start(&mut self, letter: char, error: u64) {
        let settings = Settings::new(name(letter), letter.into());
        let mut replicator = Replicator::new(Sum { total: 0, error }, settings);
        for event in [Event::Level(Level::SECOND), Event::View(self.view.clone().unwrap())] {
            replicator.handle_event(event).unwrap();
        }
        self.processes.push(Process { name: name(letter), replicator, pace: 1, stop: None });
    }

    fn process(&mut self, letter: char) -> &mut Process {
        self.processes.iter_mut().find(|it| it.name == name(letter)).unwrap()
    }

    fn now(&self) -> Now {
        let age = TICK * self.ticks;
        Now {
            monotonic: Time::ZERO + age,
            calendar: Timestamp::UNIX_EPOCH + SECOND * 1_000_000 + age,
        }
    }

    fn submit(&mut self, letter: char) {
        let (now, replicator) = (self.now().monotonic, &mut self.process(letter).replicator);
        let command = Encoded::new::<Sum>(&1, None, &replicator.summary()).unwrap();
        replicator.submit(command, now, now + 60 * SECOND, ());
    }

    fn run(&mut self, span: Duration) {
        for _ in 0..span.div_duration_f64(TICK) as u32 {
            self.ticks += 1;
            let now = self.now();
            let is_due =
                |it: &&mut Process| it.stop.is_none() && self.ticks.is_multiple_of(it.pace);
            for Process { name, replicator, stop, .. } in self.processes.iter_mut().filter(is_due) {
                let mut unread = self.log.iter().zip(1..).skip(replicator.position() as usize);
                let applied = unread.try_for_each(|((sender, message), position)| {
                    let run = Run { name: sender.clone(), id: RunId(1) };
                    let delivery = Delivery::new(run, position, message.clone()).at(Some(position));
                    replicator.handle_event(Event::Deliver(delivery.own(sender == name)))
                });
                *stop = applied.err();
                replicator.transmit(now, |message| {
                    self.log.push((name.clone(), Bytes::copy_from_slice(message)));
                    true
                });
            }
        }
    }
}

#[test]
fn an_observer_trusts_its_right_clock_sends_commands_and_is_otherwise_silent() {
    let mut group = Group::new("ab", "ab");
    // Its answer comes well after a's, while its last report is too old to vouch for any clock.
    group.process('b').pace = 20;
    group.start('x', 0);
    group.run(SECOND);
    let summary = group.process('x').replicator.summary();
    assert!(summary.is_ready && !summary.is_calendar_wrong);

    let before = group.log.len();
    group.submit('x');
    group.run(20 * SECOND);
    assert_eq!(group.process('x').replicator.poll_outcome(), Some(((), Ok(1))));
    assert_eq!(group.log[before..].iter().filter(|(sender, _)| *sender == name('x')).count(), 1);
}

#[test]
fn an_observer_that_asks_for_the_time_does_not_keep_a_lone_survivor_from_telling_it() {
    let mut group = Group::new("abc", "abx");
    group.process('b').pace = 0;
    group.run(SECOND + SECOND / 2);
    group.submit('x');
    group.run(5 * SECOND);
    assert_eq!(group.process('x').replicator.poll_outcome(), Some(((), Ok(1))));
}

#[test]
fn an_observer_that_comes_to_differ_stops_even_beside_a_single_voter() {
    for voters in ["a", "abc"] {
        let mut group = Group::new(voters, voters);
        group.start('x', 1);
        group.run(10 * SECOND);
        assert!(group.process('x').stop.is_none());
        group.submit('a');
        group.run(11 * SECOND);
        assert!(matches!(group.process('x').stop, Some(Stop::Differs { .. })), "{voters}");
        assert!(group.process('a').stop.is_none());
    }
}

//! Founding on request, among members that each see only some of the others.

use std::{collections::VecDeque, time::Duration};

use ordercast_integration_tests::seeds::each;
use ordercast_protocol::{
    Incarnation, InvalidMessage, Name, Protocol, Time, Transmit,
    founding::{Answer, Init, Pledger, Question, Stance},
};
use ordercast_sim::{Network, Sim};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const SIZE: usize = 5;
const MS: Duration = Duration::from_millis(1);

/// The number pairs an answer with its question, as a connection does.
#[derive(Debug, Clone)]
enum Message {
    Ask(u64, Question),
    Tell(u64, Answer),
}

struct Member {
    index: usize,
    pledger: Pledger,
    has_founded: bool,
    running: Option<Running>,
    outbox: VecDeque<Transmit<usize, Message>>,
    refusals: Vec<String>,
}

struct Running {
    init: Init<usize>,
    number: u64,
    answers: Vec<(usize, Option<Answer>)>,
    deadline: Time,
}

fn name(index: usize) -> Name {
    format!("m{index}").parse().unwrap()
}

impl Member {
    /// A member that starts with what `before` had stored, or with an empty disk.
    fn start(index: usize, life: u64, before: Option<Self>) -> Self {
        let pledge = before.as_ref().and_then(|it| it.pledger.pledge().cloned());
        Self {
            index,
            pledger: Pledger::new(name(index), Incarnation(life), pledge),
            has_founded: before.is_some_and(|it| it.has_founded),
            running: None,
            outbox: VecDeque::new(),
            refusals: Vec::new(),
        }
    }

    fn init(&mut self, now: Time, mut addresses: Vec<usize>, number: u64) {
        if let Some(attempt) = self.pledger.begin(number) {
            addresses.push(self.index);
            self.ask(now, Init::new(attempt, addresses, Some(SIZE)), number);
        }
    }

    fn answer(&mut self, question: Question) -> Answer {
        self.pledger
            .answer(question, if self.has_founded { Stance::InGroup } else { Stance::Seeking })
    }

    fn ask(&mut self, now: Time, init: Init<usize>, number: u64) {
        let Some((addresses, question)) = init.next_round() else {
            self.has_founded = true;
            return self.pledger.end();
        };
        let mut answers = Vec::new();
        for &to in addresses {
            answers.push((to, (to == self.index).then(|| self.answer(question.clone()))));
            let ask = Transmit::new(to, Message::Ask(number, question.clone()));
            self.outbox.extend((to != self.index).then_some(ask));
        }
        self.running = Some(Running { init, number, answers, deadline: now + 100 * MS });
        self.handle_timeout(now);
    }
}

impl Protocol for Member {
    type Peer = usize;
    type Message = Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: usize,
        message: Message,
    ) -> Result<(), InvalidMessage> {
        match message {
            Message::Ask(number, question) => {
                let answer = self.answer(question);
                self.outbox.push_back(Transmit::new(from, Message::Tell(number, answer)));
            }
            Message::Tell(number, answer) => {
                let round = self.running.iter_mut().filter(|it| it.number == number);
                let places = round.flat_map(|it| &mut it.answers).filter(|(at, _)| *at == from);
                places.for_each(|(_, place)| *place = Some(answer.clone()));
                self.handle_timeout(now);
            }
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Time) {
        let is_over =
            |it: &mut Running| it.deadline <= now || it.answers.iter().all(|(_, it)| it.is_some());
        let Some(Running { mut init, number, answers, .. }) = self.running.take_if(is_over) else {
            return;
        };
        match init.advance(answers.into_iter().map(|(_, it)| it.ok_or("silence".into())).collect())
        {
            Ok(()) => self.ask(now, init, number.wrapping_add(1)),
            Err(refusal) => {
                self.refusals.push(refusal.to_string());
                self.pledger.end();
            }
        }
    }

    fn poll_transmit(&mut self, _: Time) -> Option<Transmit<usize, Message>> {
        self.outbox.pop_front()
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.running.as_ref().map(|it| it.deadline)
    }
}

fn members(seed: u64, network: Network) -> Sim<Member> {
    let mut sim = Sim::new(seed, network);
    (0..SIZE).for_each(|index| sim.add(index, Member::start(index, 0, None)));
    sim
}

fn founders(sim: &Sim<Member>) -> Vec<usize> {
    sim.layers().filter(|(_, it)| it.has_founded).map(|(index, _)| *index).collect()
}

/// Runs an attempt to its end, and gives its refusal.
fn init(
    sim: &mut Sim<Member>,
    at: usize,
    addresses: impl IntoIterator<Item = usize>,
) -> Option<String> {
    let number = sim.now().since(Time::ZERO).as_nanos() as u64;
    sim.with(&at, |member, now| {
        member.refusals.clear();
        member.init(now, addresses.into_iter().collect(), number);
    });
    sim.run_for(2000 * MS, |_, _, _| {});
    sim.get(&at).unwrap().refusals.last().cloned()
}

#[test]
fn at_most_one_attempt_founds_under_faults_and_one_does_once_they_end() {
    each(400, |seed| {
        let faulty = Network::default().delay(MS..=30 * MS).loss(0.05).duplication(0.2);
        let (mut sim, mut rng) = (members(seed, faulty), ChaCha8Rng::seed_from_u64(seed));
        for _ in 0..60 {
            let some = Vec::from_iter((0..SIZE).filter(|_| rng.random_bool(0.5)));
            let at = rng.random_range(0..SIZE);
            match rng.random_range(0..12) {
                0 => sim.partition(&some),
                1..=3 => sim.heal(),
                4 => {
                    let before = sim.crash(&at);
                    sim.add(at, Member::start(at, 0, before));
                }
                _ => drop(sim.with(&at, |member, now| member.init(now, some, rng.random()))),
            }
            sim.run_for(rng.random_range(0..40) * MS, |_, _, _| {});
            assert!(founders(&sim).len() <= 1, "{:?} have all founded", founders(&sim));
        }
        sim.heal();
        sim.set_network(Network::default());
        sim.run_for(2000 * MS, |_, _, _| {});
        init(&mut sim, rng.random_range(0..SIZE), 0..SIZE);
        assert_eq!(founders(&sim).len(), 1);
    });
}

#[test]
fn of_two_attempts_at_once_exactly_one_founds() {
    each(50, |seed| {
        let mut sim = members(seed, Network::default().delay(MS..=5 * MS));
        for at in [1, 3] {
            sim.with(&at, |member, now| {
                member.init(now, (0..SIZE).rev().collect(), at as u64 * 100)
            });
        }
        sim.run_for(2000 * MS, |_, _, _| {});
        assert_eq!(founders(&sim).len(), 1);
    });
}

#[test]
fn a_pledge_to_a_founder_that_has_lost_its_disk_holds_until_every_member_has_answered() {
    let mut sim = members(0, Network::default());
    assert_eq!(init(&mut sim, 0, [1, 2]), None);
    sim.crash(&0);
    assert!(init(&mut sim, 3, [1, 4]).unwrap().contains("`init` at m0 has the pledge of m1"));
    sim.add(0, Member::start(0, 1, None));
    // The group could be running on the member that has not been asked.
    assert!(init(&mut sim, 3, [0, 1, 4]).unwrap().contains("so must every expected member"));
    assert_eq!(init(&mut sim, 3, 0..SIZE), None);
    assert_eq!(founders(&sim), [3]);
}

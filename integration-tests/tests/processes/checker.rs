//! The linearizability checker rejects what it should, and agrees with an exhaustive search.

use std::{collections::HashSet, mem::discriminant, time::Duration};

use ordercast_integration_tests::processes::linearizability::{
    Call::{self, CompareAndSet, Read, Write},
    INITIAL, Operation, Violation, check,
};
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use stateright::semantics::{ConsistencyTester, LinearizabilityTester, SequentialSpec};

fn answered(call: Call, start: u64, end: u64, found: u64) -> Operation {
    Operation { answer: Some((Duration::from_secs(end), found)), ..unanswered(call, start) }
}

fn unanswered(call: Call, start: u64) -> Operation {
    Operation { call, start: Duration::from_secs(start), answer: None }
}

#[test]
fn a_read_may_find_the_old_value_only_while_the_write_is_under_way() {
    let write = answered(Write(1), 1, 4, INITIAL);
    assert_eq!(check(&[write, answered(Read, 3, 9, INITIAL)]), Ok(()));
    let late = answered(Read, 5, 9, INITIAL);
    assert_eq!(check(&[write, late]), Err(Violation::Stale([late, write].into())));
}

#[test]
fn a_value_that_has_been_read_is_never_taken_back() {
    let history = [unanswered(Write(1), 1), answered(Read, 2, 3, 1), answered(Read, 4, 5, INITIAL)];
    assert!(matches!(check(&history), Err(Violation::Stale(_))));
}

#[test]
fn only_one_compare_and_set_can_win() {
    let set = |new| answered(CompareAndSet { expected: INITIAL, new }, 1, 2, INITIAL);
    assert!(matches!(check(&[set(1), set(2)]), Err(Violation::LostUpdate(_))));
}

#[test]
fn a_compare_and_set_that_failed_stores_nothing() {
    let history =
        [answered(CompareAndSet { expected: 7, new: 1 }, 1, 2, INITIAL), answered(Read, 3, 4, 1)];
    assert_eq!(check(&history), Err(Violation::Invented(history[1])));
}

#[test]
fn a_write_with_no_answer_takes_effect_once_at_most_and_at_any_later_time() {
    let mut history = vec![unanswered(Write(1), 1), unanswered(Write(2), 2)];
    for (time, found) in [(10, INITIAL), (20, 2), (30, 1)] {
        history.push(answered(Read, time, time + 1, found));
        assert_eq!(check(&history), Ok(()));
    }
    history.push(answered(Read, 40, 41, 2));
    assert!(matches!(check(&history), Err(Violation::Overlap(_))));
}

#[derive(Clone)]
struct Register(u64);

impl SequentialSpec for Register {
    type Op = Call;
    type Ret = u64;

    fn invoke(&mut self, call: &Call) -> u64 {
        let found = self.0;
        match *call {
            Write(new) => self.0 = new,
            CompareAndSet { expected, new } if expected == found => self.0 = new,
            _ => {}
        }
        found
    }
}

/// Stateright tries every order, which takes time exponential in the number of operations.
fn search_finds_an_order(history: &[Operation]) -> bool {
    let mut events = Vec::new();
    for (client, operation) in history.iter().enumerate() {
        events.push((operation.start, client, None));
        events.extend(operation.answer.map(|(end, found)| (end, client, Some(found))));
    }
    events.sort();
    let mut tester = LinearizabilityTester::new(Register(INITIAL));
    for (_, client, found) in events {
        match found {
            None => tester.on_invoke(client, history[client].call).unwrap(),
            Some(found) => tester.on_return(client, found).unwrap(),
        };
    }
    tester.is_consistent()
}

/// A history that a register gave, with up to two of its answers or times then changed.
fn draw(rng: &mut ChaCha8Rng) -> Vec<Operation> {
    let (count, mut register) = (rng.random_range(2..=7), Register(INITIAL));
    // Starts are even and ends odd, so that no start coincides with an end.
    let around = |rng: &mut ChaCha8Rng, moment: u64| {
        (2 * (moment - rng.random_range(0..3)), 2 * (moment + rng.random_range(0..3)) + 1)
    };
    // Only writes with no answer start chains that can overlap, so some histories have no others.
    let (mut history, has_many_chains) = (Vec::new(), rng.random());
    for new in 1..=count {
        let expected = if rng.random() { register.0 } else { rng.random_range(0..=count) };
        let call = [Read, Write(new), CompareAndSet { expected, new }][rng.random_range(0..3)];
        let (start, end) = around(rng, 2 * new);
        let operation = answered(call, start, end, register.0);
        let is_answered = if has_many_chains { call != Write(new) } else { rng.random_bool(0.65) };
        if is_answered || rng.random_bool(0.8) {
            register.invoke(&call);
        }
        history.push(if is_answered { operation } else { unanswered(call, start) });
    }
    history.shuffle(rng);
    for operation in history.iter_mut().take(rng.random_range(0..=2)) {
        let Some((end, found)) = operation.answer else { continue };
        let moment = 2 * rng.random_range(1..=count);
        let (moved_start, moved_end) = around(rng, moment);
        *operation = match rng.random() {
            true => answered(operation.call, moved_start, moved_end, found),
            false => Operation { answer: Some((end, rng.random_range(0..=count))), ..*operation },
        };
    }
    history
}

#[test]
fn it_agrees_with_an_exhaustive_search_on_random_histories() {
    let mut verdicts = HashSet::new();
    for seed in 0..20_000 {
        let history = draw(&mut ChaCha8Rng::seed_from_u64(seed));
        let verdict = check(&history);
        assert_eq!(verdict.is_ok(), search_finds_an_order(&history), "seed {seed}: {history:#?}");
        verdicts.insert(verdict.err().as_ref().map(discriminant));
    }
    assert_eq!(verdicts.len(), 5, "some histories pass, and each kind of violation occurs");
}

//! What each order promises, as scripts. In a sequencer's group, `A` is the sequencer.

use std::time::Duration;

use ordercast_causal::{Causal, Config};
use ordercast_protocol::{Reason, Seat};
use ordercast_total::{Sequencer, Vote};

use crate::stage::{A, B, C, D, Layer, Stage};

fn numbered_messages() -> Stage<impl Layer> {
    let mut stage = Stage::new(4, Sequencer::on_causal);
    ["1", "2", "3", "4"].into_iter().for_each(|text| stage.send(A, text));
    stage
}

#[test]
fn numbered_messages_in_any_order_and_repeated_are_delivered_once_in_one_order() {
    let mut stage = numbered_messages();
    for (member, arrival) in
        [(B, &[3, 2, 1, 0][..]), (C, &[1, 1, 3, 0, 2, 3]), (D, &[0, 2, 0, 3, 1])]
    {
        let packets = stage.sim.take(&A, &member);
        arrival.iter().for_each(|&index| stage.give(&packets[index]));
    }
    assert_eq!(stage.agreed(), ["1", "2", "3", "4"]);
}

#[test]
fn a_missing_number_holds_back_the_later_ones_until_it_comes() {
    let mut stage = numbered_messages();
    let packets = stage.sim.take(&A, &B);
    [0, 2, 3].into_iter().for_each(|index| stage.give(&packets[index]));
    assert_eq!(stage.log(B), ["1"]);
    assert_eq!(stage.waits(B), [(A, Reason::Gap)]);
    stage.give(&packets[1]);
    assert_eq!(stage.log(B), ["1", "2", "3", "4"]);
}

fn answer_overtakes_question<L: Layer>(make: fn(Seat, Config) -> L) -> Vec<&'static str> {
    let mut stage = Stage::new(3, make);
    stage.send(B, "question");
    stage.pass(B, C);
    assert_eq!((&stage.early[C.index()][..], stage.log(C)), (&["question"][..], &[][..]));
    stage.send(C, "answer");
    stage.pass(C, A);
    stage.pass(B, A);
    stage.settle();
    stage.agreed().to_vec()
}

#[test]
fn an_answer_that_overtakes_its_question_is_ordered_first_only_over_fifo() {
    let on_fifo = answer_overtakes_question(|seat, config| {
        Sequencer::on_fifo(seat, config).with_early_delivery()
    });
    assert_eq!(on_fifo, ["answer", "question"]);
    let on_causal = answer_overtakes_question(|seat, config| {
        Sequencer::on_causal(seat, config).with_early_delivery()
    });
    assert_eq!(on_causal, ["question", "answer"]);
}

fn balances_after_concurrent_withdrawals<L: Layer>(make: fn(Seat, Config) -> L) -> Vec<u32> {
    let mut stage = Stage::new(3, make);
    stage.send(B, "800");
    stage.send(C, "500");
    stage.settle();
    let withdraw = |balance: u32, amount: &&str| {
        balance.checked_sub(amount.parse().unwrap()).unwrap_or(balance)
    };
    stage.logs.iter().map(|log| log.iter().fold(1000, withdraw)).collect()
}

#[test]
fn concurrent_withdrawals_split_causal_replicas_but_no_total_order() {
    assert_eq!(balances_after_concurrent_withdrawals(Causal::new)[1..], [200, 500]);
    assert_eq!(balances_after_concurrent_withdrawals(Sequencer::on_fifo), [200; 3]);
    assert_eq!(balances_after_concurrent_withdrawals(Sequencer::on_causal), [200; 3]);
    assert_eq!(balances_after_concurrent_withdrawals(Vote::on_fifo), [200; 3]);
    assert_eq!(balances_after_concurrent_withdrawals(Vote::on_causal), [200; 3]);
}

#[test]
fn the_vote_breaks_a_tie_by_name_once_the_others_are_heard_later() {
    let mut stage = Stage::new(3, Vote::on_fifo);
    stage.send(A, "a's");
    stage.send(C, "c's");
    [(A, B), (C, B), (C, A), (B, A)].into_iter().for_each(|(from, to)| stage.pass(from, to));
    assert!(stage.agreed().is_empty(), "c has been heard only at stamp 1");
    stage.pass(A, C);
    stage.pass(C, B);
    assert_eq!(stage.log(B), ["a's"]);
    assert!(stage.log(C).is_empty(), "c has not heard b");
    stage.settle();
    assert_eq!(stage.agreed(), ["a's", "c's"]);
}

#[test]
fn the_vote_names_a_silent_member_and_one_word_from_it_is_enough() {
    let mut stage = Stage::new(3, Vote::on_fifo);
    stage.send(A, "hello");
    stage.pass(A, B);
    stage.pass(A, C);
    assert!(stage.log(B).is_empty());
    assert_eq!(stage.waits(B), [(C, Reason::Vote)]);
    let word = stage.sim.take(&C, &B);
    assert_eq!(word.len(), 1);
    stage.give(&word[0]);
    assert_eq!(stage.log(B), ["hello"]);
}

#[test]
fn the_vote_keeps_one_order_when_a_later_stamp_overtakes_a_message() {
    let mut stage = Stage::new(3, Vote::on_fifo);
    stage.send(A, "first");
    stage.send(C, "second");
    stage.pass(C, A);
    stage.pass(C, B);
    let [message, vote] = &stage.sim.take(&A, &B)[..] else { panic!("a sends these two") };
    stage.give(vote);
    assert!(stage.log(B).is_empty(), "a's later stamp must not count before its message");
    stage.give(message);
    stage.settle();
    assert_eq!(stage.agreed(), ["first", "second"]);
}

#[test]
fn a_safe_vote_does_not_skip_an_own_message_that_is_not_yet_stable() {
    let mut stage = Stage::configured(2, Config::default().safe(true), Vote::on_fifo);
    stage.send(A, "first");
    stage.send(B, "second");
    stage.pass(B, A);
    assert!(stage.log(A).is_empty());
    stage.settle();
    assert_eq!(stage.agreed(), ["first", "second"]);
}

fn drains_when_every_buffer_is_full<L: Layer>(make: fn(Seat, Config) -> L) {
    let mut stage = Stage::configured(3, Config::default().buffer(4, 1 << 20), make);
    for member in [A, B, C] {
        assert_eq!((0..9).take_while(|_| stage.try_send(member, "x")).count(), 4);
    }
    stage.settle();
    assert_eq!(stage.agreed().len(), 12);
    assert!([A, B, C].into_iter().all(|member| stage.try_send(member, "again")));
}

#[test]
fn orders_and_votes_flow_when_every_buffer_is_full() {
    drains_when_every_buffer_is_full(Sequencer::on_fifo);
    drains_when_every_buffer_is_full(Sequencer::on_causal);
    drains_when_every_buffer_is_full(Vote::on_fifo);
    drains_when_every_buffer_is_full(Vote::on_causal);
}

#[test]
fn when_the_sequencer_stops_nothing_is_ordered_and_the_members_name_it() {
    let mut stage = Stage::new(3, Sequencer::on_causal);
    stage.sim.crash(&A);
    stage.send(B, "stuck");
    stage.settle();
    assert!(stage.agreed().is_empty());
    assert_eq!([stage.waits(B), stage.waits(C)], [[(A, Reason::Order)]; 2]);
}

#[test]
fn causal_delivery_goes_on_across_a_partition_and_converges_after_it() {
    let mut stage = Stage::new(4, Causal::new);
    stage.sim.partition(&[A, B]);
    stage.send(A, "left");
    stage.send(C, "right");
    stage.settle();
    assert_eq!(stage.logs, [["left"], ["left"], ["right"], ["right"]]);
    stage.sim.heal();
    stage.settle();
    assert_eq!(
        stage.logs,
        [["left", "right"], ["left", "right"], ["right", "left"], ["right", "left"]]
    );
}

#[test]
fn an_effect_waits_for_its_cause_names_it_and_holds_up_nothing_else() {
    let mut stage = Stage::new(4, Causal::new);
    stage.send(A, "cause");
    stage.pass(A, B);
    stage.send(B, "effect");
    stage.send(D, "unrelated");
    stage.pass(B, C);
    stage.pass(D, C);
    assert_eq!((stage.log(C), stage.waits(C)), (&["unrelated"][..], vec![(A, Reason::Cause)]));
    stage.pass(A, C);
    assert_eq!(stage.log(C), ["unrelated", "cause", "effect"]);
}

#[test]
fn a_causal_only_message_waits_for_ordered_causes_and_for_nothing_else() {
    let mut stage = Stage::new(3, Sequencer::on_causal);
    stage.send(B, "ordered");
    stage.pass(B, C);
    stage.sim.with(&C, |layer, _| layer.broadcast_causal("concurrent").unwrap());
    stage.sim.with(&B, |layer, _| layer.broadcast_causal("effect").unwrap());
    stage.pass(C, B);
    stage.pass(B, C);
    stage.wait(Duration::ZERO);
    assert_eq!(
        [stage.log(B), stage.log(C)],
        [["concurrent"]; 2],
        "the sequencer has heard nothing"
    );
    stage.settle();
    assert_eq!([stage.log(B), stage.log(C)], [["concurrent", "ordered", "effect"]; 2]);
}

//! Repair, flow control and safe delivery.

use std::time::Duration;

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{Broadcast, MemberId, Reason, Seat, SendError, Time};
use ordercast_total::{Sequencer, Vote};

use crate::stage::{A, B, C, Layer, Stage};

#[test]
fn a_lost_last_message_is_found_by_a_probe() {
    let mut stage = Stage::new(2, Reliable::new);
    stage.send(A, "last");
    assert_eq!(stage.sim.take(&A, &B).len(), 1);
    stage.settle();
    assert_eq!(stage.agreed(), ["last"]);
}

#[test]
fn a_message_that_one_survivor_holds_outlives_its_sender() {
    let mut stage = Stage::new(3, Reliable::new);
    stage.send(A, "legacy");
    stage.pass(A, B);
    stage.sim.take(&A, &C);
    stage.sim.crash(&A);
    stage.settle();
    assert_eq!(stage.log(C), ["legacy"]);
}

#[test]
fn in_a_large_group_it_reaches_all_with_few_offers_from_each() {
    let mut stage = Stage::new(40, Reliable::new);
    stage.send(A, "legacy");
    stage.pass(A, B);
    (2..40).for_each(|member| drop(stage.sim.take(&A, &MemberId(member))));
    stage.sim.crash(&A);
    stage.wait(Duration::from_millis(600));
    let offered = (2..40).filter(|member| !stage.sim.take(&B, &MemberId(*member)).is_empty());
    assert_eq!(offered.count(), 4);
    stage.sim.release_all();
    while stage.logs.iter().any(Vec::is_empty) {
        assert!(stage.sim.now().since(Time::ZERO) < Duration::from_secs(5), "{:?}", stage.logs);
        stage.wait(Duration::from_millis(10));
    }
}

#[test]
fn members_share_the_buffer_of_their_group() {
    for (members, taken) in [(2, 10), (5, 4), (40, 1)] {
        let config = Config::default().buffer(99, 10).group_buffer(20);
        let mut stage = Stage::configured(members, config, Reliable::new);
        assert_eq!((0..99).take_while(|_| stage.try_send(A, "x")).count(), taken);
    }
}

#[test]
fn a_silent_peer_fills_only_its_own_window_and_then_the_buffer() {
    let config = Config::default().window(2, 1 << 20).buffer(10, 1 << 20);
    let mut stage = Stage::configured(3, config, Reliable::new);
    stage.sim.release_all();
    stage.sim.pause(&C);
    assert_eq!((0..99).take_while(|_| stage.try_send(A, "x")).count(), 10);
    stage.settle();
    assert_eq!(stage.log(B).len(), 10);
    assert_eq!(stage.waits(A), [(C, Reason::Acknowledgement)]);
    stage.sim.resume(&C);
    stage.settle();
    assert_eq!(stage.agreed().len(), 10);
    assert_eq!(stage.sim.get(&A).unwrap().status().buffered_messages, 0);
}

#[test]
fn an_application_that_stops_reading_pushes_back_and_is_named() {
    let mut stage = Stage::configured(2, Config::default().buffer(1, 1), Reliable::new);
    stage.send(A, "unread");
    stage.sim.release_all();
    stage.sim.run_for(Duration::from_secs(5), |_, _, _| {});
    assert!(!stage.try_send(A, "refused"));
    assert_eq!(stage.waits(A), [(B, Reason::Application)]);
}

#[test]
fn a_refused_message_is_handed_back_and_an_empty_buffer_takes_any_one() {
    let config = Config::default().buffer(8, 4).max_message_bytes(10);
    let mut layer = Sequencer::on_causal(Seat::new(1, 2).unwrap(), config);
    let too_large = SendError::TooLarge { payload: "eleven byte", limit: 10 };
    assert_eq!(layer.broadcast("eleven byte"), Err(too_large));
    assert_eq!(layer.broadcast("ten bytes!"), Ok(()));
    assert_eq!(layer.broadcast("x"), Err(SendError::Full("x")));
}

fn waits_until_all_hold_it<L: Layer>(make: fn(Seat, Config) -> L) {
    let mut stage = Stage::configured(3, Config::default().safe(true), make);
    stage.sim.pause(&C);
    stage.send(B, "safe");
    stage.settle();
    assert!(stage.agreed().is_empty());
    assert_eq!([stage.waits(A)[0], stage.waits(B)[0]], [(C, Reason::Acknowledgement); 2]);
    stage.sim.resume(&C);
    stage.settle();
    assert_eq!(stage.agreed(), ["safe"]);
}

#[test]
fn safe_delivery_waits_until_every_member_holds_the_message() {
    waits_until_all_hold_it(Reliable::new);
    waits_until_all_hold_it(Causal::new);
    waits_until_all_hold_it(Sequencer::on_causal);
    waits_until_all_hold_it(Vote::on_fifo);
}

#[test]
fn safe_delivery_waits_until_every_member_holds_the_order() {
    let mut stage = Stage::configured(3, Config::default().safe(true), Sequencer::on_causal);
    stage.send(B, "safe");
    [(B, A), (B, C), (A, B), (C, B), (B, A), (B, C), (A, B), (B, A), (A, B)]
        .into_iter()
        .for_each(|(from, to)| stage.pass(from, to));
    assert!(stage.agreed().is_empty(), "c has the message, but not the order");
    [(A, C), (C, A)].into_iter().for_each(|(from, to)| stage.pass(from, to));
    assert_eq!(stage.log(A), ["safe"]);
}

#[test]
fn acknowledgements_go_to_the_sender_alone_and_cover_many_messages() {
    let mut stage = Stage::new(16, Reliable::new);
    (0..100).for_each(|_| stage.send(A, "x"));
    stage.settle();
    assert_eq!(stage.agreed().len(), 100);
    let control = stage.sim.tally().sent - 100 * 15;
    assert_eq!(control, 2 * 15, "one acknowledgement from each, and one stability mark to each");
}

//! Each checker catches a layer that breaks its guarantee.

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_protocol::{Broadcast, Delivery, Event, Seat};
use ordercast_sim::group::{Campaign, Failure, Fault, FixedLayer};
use ordercast_sim::{History, Probe, Violation, check_agreement, shrink};
use ordercast_total::Sequencer;

use crate::campaign::campaign;
use crate::tampered::with_events;

fn first_failure<L: FixedLayer>(campaign: &Campaign, make: impl Fn(Seat) -> L) -> Failure {
    (0..50)
        .find_map(|seed| campaign.run_fixed(seed, &make).err())
        .expect("the fault went unnoticed")
}

/// The violation found when `tamper` stands between a correct FIFO layer and its application.
fn violation<T>(tamper: fn() -> T) -> Violation
where
    T: FnMut(&mut Reliable<Probe>) -> Option<Event<Probe>> + 'static,
{
    let broken = |seat| with_events(Reliable::new(seat, Config::default()), tamper());
    match first_failure(&campaign(3), broken).fault {
        Fault::Fixed(violation) => violation,
        other => panic!("{other}"),
    }
}

fn next(layer: &mut Reliable<Probe>) -> Option<Delivery<Probe>> {
    layer.poll_event()?.into_delivery()
}

#[test]
fn a_repeat_is_caught() {
    let found = violation(|| {
        let mut again = None;
        move |layer| {
            again
                .take()
                .or_else(|| next(layer).inspect(|it| again = (it.seq == 9).then(|| it.clone())))
                .map(Event::Deliver)
        }
    });
    assert!(matches!(found, Violation::Repeated { .. }), "{found}");
}

#[test]
fn an_invented_message_is_caught() {
    let found = violation(|| {
        |layer| {
            let forged = |it: Delivery<Probe>| {
                History::new(3).send(it.sender, u32::MAX, |_| true).map(|probe| it.map(|_| probe))
            };
            next(layer)
                .and_then(|it| if it.seq == 9 { forged(it) } else { Some(it) })
                .map(Event::Deliver)
        }
    });
    assert!(matches!(found, Violation::Invented { .. }), "{found}");
}

#[test]
fn a_swap_within_one_sender_is_caught() {
    let found = violation(|| {
        let mut stack = Vec::new();
        move |layer| {
            stack.extend(std::iter::from_fn(|| next(layer)));
            stack.pop().map(Event::Deliver)
        }
    });
    assert!(matches!(found, Violation::SenderOrder { .. }), "{found}");
}

#[test]
fn a_lost_tail_is_caught() {
    let found = violation(|| {
        |layer| {
            std::iter::from_fn(|| next(layer)).find(|it| it.own || it.seq < 9).map(Event::Deliver)
        }
    });
    assert!(matches!(found, Violation::Undelivered { .. }), "{found}");
}

#[test]
fn a_gap_in_positions_is_caught() {
    let found = violation(|| |layer| next(layer).map(|it| Event::Deliver(it.at(Some(2)))));
    assert!(matches!(found, Violation::Position { .. }), "{found}");
}

#[test]
fn fifo_passed_off_as_causal_is_caught() {
    let found =
        first_failure(&campaign(3).causal(true), |seat| Reliable::new(seat, Config::default()));
    assert!(matches!(found.fault, Fault::Fixed(Violation::CausalOrder { .. })), "{found}");
}

#[test]
fn a_sequencer_on_fifo_passed_off_as_causal_is_caught() {
    let layer = |seat| Sequencer::on_fifo(seat, Config::default()).with_early_delivery();
    let found = first_failure(&campaign(3).total(true).causal(true), layer);
    assert!(matches!(found.fault, Fault::Fixed(Violation::CausalOrder { .. })), "{found}");
}

#[test]
fn causal_passed_off_as_total_is_caught_and_shrunk_to_a_short_schedule() {
    let numbered = |seat| {
        let mut positions = 1..;
        with_events(Causal::new(seat, Config::default()), move |layer| {
            Some(Event::Deliver(layer.poll_event()?.into_delivery()?.at(positions.next())))
        })
    };
    let campaign = campaign(3).total(true).traced(true);
    let Failure { seed, fault, .. } = first_failure(&campaign, numbered);
    assert!(matches!(fault, Fault::Fixed(Violation::Disagreement(_))), "{fault}");

    let play = |plan: &[_]| campaign.play_fixed(seed, plan, numbered, |_| None);
    let short = shrink(campaign.plan(seed), |plan| play(plan).is_err());
    assert!(short.len() <= 4, "{short:?}");
    assert!(
        play(&short).unwrap_err().trace.unwrap().to_svg("", &["a", "b", "c"]).contains(".1</text>")
    );
}

#[test]
fn logs_of_different_lengths_agree_only_as_prefixes() {
    assert_eq!(check_agreement(&[&[][..], &[1], &[1, 2]]), Ok(()));
    assert_eq!(check_agreement(&[&[][..], &[1, 2], &[2, 1]]).unwrap_err().position, 1);
    assert_eq!(check_agreement(&[&["A"][..], &["A", "B"], &["A", "C"]]).unwrap_err().position, 2);
}

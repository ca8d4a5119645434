//! One process computes another state than the rest, and only the digests can tell.

use std::{cell::Cell, rc::Rc, time::Duration};

use ordercast_replica::driver::Stop;

use super::{
    each_seed,
    leases::{Leases, Take},
};
use crate::replica::{
    Campaign,
    code::Code,
    history::Note,
    plan::{self, Plan, Step},
    world::World,
};

/// Over two periods of the digests.
const TO_COMPARE: Duration = Duration::from_secs(12);

/// The process that starts when `countdown` reaches 0 is the faulty one.
fn codes(countdown: &Rc<Cell<i64>>) -> Vec<Code> {
    let countdown = countdown.clone();
    let new = move || {
        let mut machine = Leases::<1>::default();
        machine.is_faulty = countdown.replace(countdown.get() - 1) == 0;
        machine
    };
    Campaign::machine(new, |_, dice| Take::draw(1, dice)).into_codes()
}

fn play<'a>(codes: &'a [Code], members: usize, seed: u64, plan: &Plan) -> World<'a> {
    let mut world = World::new(codes, members, seed);
    world.comparison = None;
    let played = world.found(true).and_then(|()| world.follow(plan)).and_then(|()| world.mend());
    played.and_then(|()| world.run_for(TO_COMPARE)).expect("only a digest stops a member");
    world
}

fn only_commands(seed: u64, members: usize) -> Plan {
    let mut plan = plan::draw(seed, members, 1);
    plan.retain(|(_, step)| matches!(step, Step::Command { .. }));
    plan
}

fn stopped(world: &World<'_>) -> Vec<usize> {
    let stops = world.history.notes.iter().filter_map(|(_, note)| match note {
        Note::Stopped { member, stop: Stop::Differs { .. }, .. } => Some(*member),
        _ => None,
    });
    stops.collect()
}

fn is_disputed(world: &World<'_>) -> bool {
    let mut running = world.hosts.iter().filter_map(|host| host.process.as_ref());
    running.all(|process| process.replica.summary().disputed_at.is_some())
}

#[test]
fn the_one_that_differs_stops_and_no_other() {
    let countdown = Rc::default();
    let codes = codes(&countdown);
    each_seed(250, |seed| {
        // The first process only makes the founding state.
        let faulty = seed as usize % 3;
        countdown.set(faulty as i64 + 1);
        let world = play(&codes, 3, seed, &only_commands(seed, 3));
        let stopped = stopped(&world);
        (world, if stopped == [faulty] { Ok(()) } else { Err(format!("{stopped:?} stopped")) })
    });
}

#[test]
fn two_that_differ_both_go_on_and_say_so() {
    let countdown = Rc::default();
    let codes = codes(&countdown);
    each_seed(10, |seed| {
        countdown.set(1);
        let world = play(&codes, 2, seed, &only_commands(seed, 2));
        let is_right = stopped(&world).is_empty() && is_disputed(&world);
        (world, if is_right { Ok(()) } else { Err("no dispute is shown".into()) })
    });
}

fn hides_difference(world: &World<'_>, among: &[usize]) -> bool {
    let running = among.iter().filter_map(|&member| world.hosts[member].process.as_ref());
    let copies: Vec<_> = running.map(|it| (it.replica.position(), it.replica.state())).collect();
    let differ = |(at, state): &_| copies.iter().any(|it| it.0 == *at && it.1 != *state);
    copies.iter().any(differ) && !is_disputed(world)
}

fn shows_any_difference<'a>(
    (codes, countdown): (&'a [Code], &Cell<i64>),
    seed: u64,
) -> (World<'a>, Result<(), String>) {
    let members = [3, 5][seed as usize % 2];
    countdown.set(1 + seed as i64 / 2 % 5);
    let mut world = play(codes, members, seed, &plan::draw(seed, members, 1));
    let running = Vec::from_iter((0..members).filter(|&it| world.hosts[it].process.is_some()));
    // So many may have stopped that the rest can order no digest until those are started again.
    if hides_difference(&world, &running) && !world.can_order() {
        world
            .mend()
            .and_then(|()| world.run_for(TO_COMPARE))
            .expect("only a digest stops a member");
    }
    let is_hidden = hides_difference(&world, &running);
    (world, if is_hidden { Err("members differ, and nothing shows it".into()) } else { Ok(()) })
}

#[test]
fn under_faults_no_difference_stays_hidden() {
    let countdown = Rc::default();
    let codes = codes(&countdown);
    each_seed(150, |seed| shows_any_difference((&codes, &countdown), seed));
}

#[test]
fn a_joiner_stops_if_it_has_the_state_of_a_donor_that_was_outvoted() {
    let countdown = Rc::default();
    assert_eq!(shows_any_difference((&codes(&countdown), &countdown), 24_046).1, Ok(()));
}

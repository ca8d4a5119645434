//! What a `Machine` is promised, under every fault that a plan can hold. `ORDERCAST_SEEDS` sets how
//! many seeds each campaign runs, and `ORDERCAST_SEED` replays one.

mod checks;
mod digests;
mod leases;

use std::time::Duration;

use self::{
    checks::Run,
    leases::{Leases, Take, campaign},
};
use super::seeds;
use crate::replica::{
    code::Code,
    plan::{self, Step},
    transcript,
    world::World,
};

/// Panics with the seeds that fail, and the story of the first.
fn each_seed<'a>(count: u64, mut run: impl FnMut(u64) -> (World<'a>, Result<(), String>)) {
    let mut failures = Vec::new();
    for seed in seeds(count) {
        if let (world, Err(why)) = run(seed) {
            if failures.is_empty() {
                println!("{}", transcript::write(&world, 0));
            }
            failures.push(format!("ORDERCAST_SEED={seed}: {why}"));
        }
    }
    let first = failures[..failures.len().min(10)].join("\n");
    assert!(failures.is_empty(), "{} seeds fail:\n{first}", failures.len());
}

fn keeps_its_promises(codes: &[Code], members: usize, count: u64) {
    let mut hard_cases = [0; 3];
    each_seed(count, |seed| {
        let mut world = World::new(codes, members, seed);
        let played = world.play(&plan::draw(seed, members, codes.len()));
        let history = &world.history;
        let met = [history.full_buffers, history.lost, history.delivered_unconfirmed];
        hard_cases = std::array::from_fn(|kind| hard_cases[kind] + met[kind]);
        let checked = played.map_err(|it| it.description).and_then(|()| Run::of(&world).check());
        (world, checked)
    });
    let can_meet_them = members > 2 && seeds(count).count() as u64 >= count;
    assert!(!can_meet_them || !hard_cases.contains(&0), "too mild a campaign: {hard_cases:?}");
}

#[test]
fn three_members() {
    keeps_its_promises(&campaign::<1>().into_codes(), 3, 300);
}

#[test]
fn five_members() {
    keeps_its_promises(&campaign::<1>().into_codes(), 5, 60);
}

#[test]
fn one_member_or_two() {
    (1..=2).for_each(|members| keeps_its_promises(&campaign::<1>().into_codes(), members, 60));
}

#[test]
fn through_two_upgrades() {
    let upgrades = campaign::<1>().upgrade_to(campaign::<2>()).upgrade_to(campaign::<3>());
    keeps_its_promises(&upgrades.into_codes(), 3, 150);
}

#[test]
fn a_takeover_stops_at_the_version_of_a_member_that_lags() {
    let codes = [
        Code::of_machine(Leases::<0, 0>::default, |_, dice| Take::draw(0, dice)),
        Code::of_machine(Leases::<1, 0>::default, |_, dice| Take::draw(1, dice)),
        Code::of_machine(Leases::<2, 0>::default, |_, dice| Take::draw(2, dice)),
    ];
    let (mut world, long) = (World::new(&codes, 3, 0), Duration::from_secs(30));
    world.found(true).unwrap();
    for (member, code) in [(0, 2), (2, 2), (1, 1)] {
        world.act(Step::Crash(member)).unwrap();
        world.hosts[member].code = code;
        world.act(Step::Start { member, is_wiped: false }).unwrap();
        world.act(Step::Lag(1, Duration::from_secs(1))).unwrap();
        world.run_for(long).unwrap();
    }
    assert_eq!(world.version, 1);
}

#[test]
fn commands_go_on_when_one_of_two_restarts_with_its_calendar_far_behind() {
    let codes = campaign::<1>().into_codes();
    let mut world = World::new(&codes, 2, 0);
    world.found(true).unwrap();
    world.run_for(Duration::from_secs(5)).unwrap();
    let outage = Step::Wait(Duration::from_secs(3_600));
    for step in [Step::SetCalendar(0, -400_000_000), Step::Crash(0), outage] {
        world.act(step).unwrap();
    }
    world.calm().and_then(|()| world.probe()).map_err(|it| it.description).unwrap();
}

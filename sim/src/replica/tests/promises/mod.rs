//! What a `Machine` is promised, under every fault that a plan can hold. `ORDERCAST_SEEDS` sets how
//! many seeds each campaign runs, and `ORDERCAST_SEED` replays one.

mod checks;
mod digests;
mod leases;
mod scenarios;
mod stores;

use self::{checks::Run, leases::campaign};
use super::seeds;
use crate::replica::{code::Code, plan, transcript, world::World};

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

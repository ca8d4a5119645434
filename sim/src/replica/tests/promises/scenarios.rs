//! Plans for the cases of time and versions that few seeds reach.

use std::time::Duration;

use ordercast_protocol::Incarnation;

use super::{
    checks::Run,
    leases::{Leases, Take, campaign},
};
use crate::replica::{
    code::Code,
    plan::{self, Naming, Step},
    world::World,
};

const HOUR: Duration = Duration::from_secs(3_600);

#[test]
fn a_takeover_stops_at_the_version_of_a_member_that_lags() {
    let codes = [
        Code::of_machine(Leases::<0, 0>::default, |_, dice| Take::draw(0, dice)),
        Code::of_machine(Leases::<1, 0>::default, |_, dice| Take::draw(1, dice)),
        Code::of_machine(Leases::<2, 0>::default, |_, dice| Take::draw(2, dice)),
    ];
    let (mut world, long) = (World::new(&codes, 3, 0), Duration::from_secs(120));
    // Nobody waits beyond the grace for a member whose incarnation is older than its machine.
    world.hosts[1].member.incarnation = Incarnation(1);
    world.found(true).unwrap();
    for (member, code) in [(0, 2), (2, 2), (1, 1)] {
        world.act(Step::Crash(member)).unwrap();
        world.hosts[member].code = code;
        world.act(Step::Start { member, is_wiped: false }).unwrap();
        world.act(Step::Lag(1, Duration::from_secs(15))).unwrap();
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
    let outage = Step::Wait(HOUR);
    for step in [Step::SetCalendar(0, -400_000_000), Step::Crash(0), outage] {
        world.act(step).unwrap();
    }
    world.calm().and_then(|()| world.probe()).map_err(|it| it.description).unwrap();
}

/// Of three replicas, c is out of the view, and a has restarted after an outage with its calendar behind.
fn two_that_disagree(codes: &[Code]) -> World<'_> {
    let mut world = World::new(codes, 3, 0);
    world.found(true).unwrap();
    world.run_for(Duration::from_secs(5)).unwrap();
    let (crash, start) = (Step::Crash(0), Step::Start { member: 0, is_wiped: false });
    let outage = [Step::SetCalendar(0, -400_000_000), crash, Step::Wait(HOUR), start];
    for steps in [&[Step::Crash(2), Step::Exclude(2)][..], &[Step::Store(0)], &outage] {
        steps.iter().for_each(|step| world.act(*step).unwrap());
        world.run_for(Duration::from_secs(5)).unwrap();
    }
    world
}

fn is_command_taken(world: &mut World<'_>, seed: u64) -> bool {
    let patience = Duration::from_secs(5);
    world.act(Step::Command { member: 0, seed, patience, naming: Naming::None }).unwrap();
    world.run_for(2 * patience).unwrap();
    world.callers.attempts.last().unwrap().outcomes[0].1.is_ok()
}

#[test]
fn a_command_waits_for_the_third_clock_when_two_disagree() {
    let codes = campaign::<1>().into_codes();
    let mut world = two_that_disagree(&codes);
    let before = world.order.position;
    assert!(!is_command_taken(&mut world, 1));
    assert!(world.order.position - before < 60, "the wait floods the order with reports");
    world.calm().map_err(|it| it.description).unwrap();
    assert!(is_command_taken(&mut world, 2));
}

#[test]
fn a_group_that_has_shrunk_to_two_for_good_stops_waiting_for_a_third_clock() {
    let codes = campaign::<1>().into_codes();
    let mut world = two_that_disagree(&codes);
    world.run_for(HOUR / 5).unwrap();
    assert!(is_command_taken(&mut world, 1));
}

#[test]
fn the_version_waits_for_a_replica_that_has_never_reported() {
    let codes = campaign::<1>().upgrade_to(campaign::<2>()).into_codes();
    let mut world = World::new(&codes, 3, 0);
    world.found(true).unwrap();
    world.act(Step::Cut(2)).unwrap();
    (0..2).for_each(|member| world.act(Step::Upgrade { member, is_wiped: false }).unwrap());
    world.run_for(Duration::from_secs(30)).unwrap();
    assert_eq!(world.version, 1);
}

#[test]
fn a_replica_that_has_left_holds_the_version_through_an_outage_and_a_restart_of_the_rest() {
    let codes = campaign::<1>().upgrade_to(campaign::<2>()).into_codes();
    let mut world = World::new(&codes, 3, 0);
    world.found(true).unwrap();
    let upgrades = [0, 1].map(|member| Step::Upgrade { member, is_wiped: false });
    let (leave, stores) = ([Step::Crash(2), Step::Exclude(2)], [0, 1].map(Step::Store));
    for steps in [&leave[..], &stores, &upgrades, &[Step::Outage, Step::Wait(HOUR), Step::Resume]] {
        steps.iter().for_each(|step| world.act(*step).unwrap());
        world.run_for(Duration::from_secs(2)).unwrap();
    }
    assert_eq!(world.version, 1);
    world.run_for(Duration::from_secs(10)).unwrap();
    assert_eq!(world.version, 2);
}

#[test]
fn a_replica_that_is_slow_to_report_leaves_no_other_to_its_own_clock() {
    let codes = campaign::<1>().into_codes();
    let mut world = World::new(&codes, 2, 0);
    world.act(Step::SetCalendar(0, 3_600_000)).unwrap();
    world.act(Step::Stall(1)).unwrap();
    world.found(true).unwrap();
    world.run_for(Duration::from_secs(10)).unwrap();
    world.calm().map_err(|it| it.description).unwrap();
    Run::of(&world).check().unwrap();
}

fn play(members: usize, seed: u64) {
    let codes = campaign::<1>().into_codes();
    let mut world = World::new(&codes, members, seed);
    world.play(&plan::draw(seed, members, 1)).map_err(|it| it.description).unwrap();
    Run::of(&world).check().unwrap();
}

#[test]
fn a_pair_does_not_start_a_lease_at_an_agreed_time_that_is_older_than_both_clocks() {
    play(2, 11_669);
}

#[test]
fn commands_go_on_beside_a_joiner_that_is_slow_to_start_and_a_wrong_calendar_moves_no_time() {
    let codes = campaign::<1>().into_codes();
    let mut world = World::new(&codes, 3, 0);
    world.act(Step::SetCalendar(0, 3_600_000)).unwrap();
    world.found(true).unwrap();
    let rejoin = [Step::Crash(2), Step::Start { member: 2, is_wiped: true }];
    let hold_back = [Step::Lag(2, HOUR)];
    for steps in [&[][..], &hold_back, &rejoin, &[Step::Crash(1), Step::Exclude(1)], &[]] {
        steps.iter().for_each(|step| world.act(*step).unwrap());
        world.run_for(Duration::from_secs(5)).unwrap();
    }
    assert!(is_command_taken(&mut world, 1));
    world.calm().map_err(|it| it.description).unwrap();
    Run::of(&world).check().unwrap();
}

#[test]
fn a_replica_that_has_never_learned_the_time_reports_its_calendar_beside_a_slow_joiner() {
    play(2, 50_091);
}

#[test]
fn a_right_calendar_is_not_doubted_because_the_time_went_on_without_it() {
    play(3, 81_534);
}

//! Restarts and recovery give one group, and two groups that meet become one.

use ordercast_integration_tests::tight_config;
use ordercast_sim::group::{Action, Campaign, Outcome, Target};

use crate::setup::{A, B, C, Setup, Stack, kill, script, send};

fn is_one_group_throughout(outcome: &Outcome) -> bool {
    outcome.groups == 1 && outcome.rescues == 0
}

#[test]
fn a_lone_founder_that_restarts_is_back_in_the_one_group() {
    let restart = Action::Start { member: A, wiped: true };
    for stack in Stack::IN_MEMORY.into_iter().chain([Stack::Durable]) {
        for down in [0, 400, 7_000] {
            let before = [(2_000, Action::StartJoiners), (4_000, send(B)), (5_000, kill(1))];
            let plan = script(before.into_iter().chain([(5_000 + down, restart)]));
            Setup::new(stack, 1, 2)
                .expect(&plan, |it| is_one_group_throughout(it) && it.returned_founders == 1);
        }
    }
}

#[test]
fn founders_that_have_all_left_come_back_to_the_members_that_stayed() {
    let leaves = [(5_000, A), (6_000, B), (7_000, C)].map(|(at, it)| (at, Action::Leave(it)));
    let rest = [(2_000, Action::StartJoiners), (4_000, send(A)), (14_000, Action::StartAll)];
    let plan = script(leaves.into_iter().chain(rest));
    for stack in Stack::IN_MEMORY {
        Setup::new(stack, 3, 2)
            .expect(&plan, |it| is_one_group_throughout(it) && it.returned_founders == 3);
    }
}

/// The campaign fails the run if they found a second group beside the members that are left.
#[test]
fn founders_that_took_the_majority_with_them_found_nothing_until_the_operator_steps_in() {
    let plan =
        script([(2_000, Action::StartJoiners), (5_000, kill(7)), (12_000, Action::StartAll)]);
    for stack in [Stack::Sequencer, Stack::Vote, Stack::InMemory] {
        Setup::new(stack, 3, 2).expect(&plan, |it| it.rescues == 1 && it.superseded == 0);
    }
}

#[test]
fn two_founders_that_crash_in_turn_come_back_to_their_joiners() {
    let plan = script([(2_000, Action::StartJoiners), (6_800, kill(1)), (7_000, kill(2))]);
    Setup::new(Stack::Sequencer, 2, 2).expect(&plan, is_one_group_throughout);
}

fn founding_behind_a_cut() -> [(u64, Action); 5] {
    [
        (2_000, Action::StartJoiners),
        (15_000, Action::Isolate { member: A, with: 0 }),
        (15_000, kill(1)),
        (15_000, Action::Start { member: A, wiped: true }),
        (19_000, Action::Heal),
    ]
}

#[test]
fn of_two_groups_that_deliver_the_younger_stops_when_they_meet() {
    for stack in Stack::IN_MEMORY.into_iter().chain([Stack::Durable]) {
        let plan = script(founding_behind_a_cut());
        Setup::new(stack, 1, 4).expect(&plan, |it| it.groups == 2 && it.superseded == 1);
    }
}

#[test]
fn an_older_group_that_cannot_deliver_gives_way_to_one_that_can() {
    for stack in [Stack::Sequencer, Stack::InMemory] {
        let plan = script(founding_behind_a_cut());
        // Its one other member has no majority, and is the one to stop.
        Setup::new(stack, 1, 1).expect(&plan, |it| it.groups == 2 && it.rescues == 0);
    }
}

#[test]
fn a_joiner_that_reaches_two_groups_enters_the_one_that_can_deliver() {
    // b is all that is left of the first group, and c of the second. Only a's address is known to both.
    let plan = script([
        (2_000, Action::Start { member: B, wiped: true }),
        (4_000, Action::Pause(B)),
        (4_000, kill(1)),
        (4_000, Action::StartAll),
        (6_000, Action::Start { member: C, wiped: true }),
        (8_000, Action::Leave(A)),
        (9_000, Action::Resume),
        (9_000, Action::Pause(C)),
        (9_100, Action::StartAll),
        (9_800, Action::Resume),
    ]);
    for stack in [Stack::Sequencer, Stack::InMemory] {
        Setup::new(stack, 1, 2).expect(&plan, |it| it.groups == 2 && it.rescues == 0);
    }
}

#[test]
fn a_recovered_group_prevails_although_a_supervisor_keeps_restarting_the_old_members() {
    let busy = (4_000..20_000)
        .step_by(100)
        .flat_map(|at| [Action::StartAll, send(A), send(B), send(C)].map(|action| (at, action)));
    let plan = script(busy.chain([(3_000, Action::Recover(B))]));
    Setup::new(Stack::Durable, 3, 0).expect(&plan, |it| it.groups == 2 && it.superseded > 8);
}

#[test]
fn a_recovered_group_prevails_although_both_groups_keep_losing_power() {
    let cuts = (6_000..20_000)
        .step_by(2_600)
        .flat_map(|at| [(at, Action::PowerCut), (at, Action::StartAll)]);
    let busy = (4_000..20_000).step_by(100).flat_map(|at| [(at, send(A)), (at, send(B))]);
    let plan = script(cuts.chain(busy).chain([(3_000, Action::Recover(B))]));
    Setup::new(Stack::Durable, 3, 0).expect(&plan, |it| it.groups == 2);
}

#[test]
fn members_that_an_old_group_had_dismissed_can_send_in_a_new_one() {
    let restart = |at, members| [(at, kill(members)), (at, Action::StartAll)];
    let plan = script([restart(3_000, 4), restart(6_000, 6), restart(8_000, 1)].concat());
    Setup::new(Stack::InMemory, 3, 0).expect(&plan, |it| it.groups == 2 && it.rescues == 0);
}

#[test]
fn a_group_whose_majority_has_restarted_regroups_if_its_order_or_its_setting_allows() {
    let plan = script([(3_000, send(B)), (4_000, kill(6)), (4_100, Action::StartAll)]);
    for stack in Stack::IN_MEMORY {
        let regroups = !matches!(stack, Stack::Fifo | Stack::Causal);
        let setup = Setup { regroups, ..Setup::new(stack, 3, 0) };
        setup.expect(&plan, |it| it.successors == 1 && it.returned_founders == 2);
        if regroups {
            Setup::new(stack, 3, 0).expect(&plan, |it| it.successors == 0 && it.rescues == 1);
        }
    }
}

#[test]
fn the_other_survivors_follow_the_one_that_regroups() {
    let plan = script([(3_000, send(B)), (4_000, kill(0b11100)), (4_100, Action::StartAll)]);
    for stack in Stack::IN_MEMORY {
        let setup = Setup { regroups: true, ..Setup::new(stack, 5, 0) };
        setup.expect(&plan, |it| it.successors == 1 && it.superseded == 0);
    }
}

/// In this plan all three founders restart behind a cut, and found a second group.
#[test]
fn the_plan_of_seed_12285_ends_in_one_group() {
    let seed = 12_285;
    let campaign = Campaign::new(3).total(true).causal(true).safe(true).largest_message(150_000);
    let plan = campaign.plan(seed);
    let cut = Action::Isolate { member: Target::Leader, with: 1_294_885_800 };
    let cut = (std::time::Duration::from_nanos(6_306_281_537), cut);
    assert!(plan.len() == 172 && plan.contains(&cut), "the seed no longer draws the same plan");

    let config = ordercast_view::Config::default().safe(true).stack(tight_config(seed));
    let outcome = campaign.play(seed, &plan, |it| {
        ordercast_view::sequencer(it.me, it.start, config.clone(), it.seed, it.now)
    });
    let outcome = outcome.unwrap();
    assert!(outcome.groups == 2 && outcome.superseded > 0 && !outcome.stranded, "{outcome:?}");
    Setup { tight: true, ..Setup::new(Stack::Sequencer, 3, 2) }.play(seed, &plan).unwrap();
}

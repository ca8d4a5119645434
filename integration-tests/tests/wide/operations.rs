//! Ordinary operations never stop a group.

use ordercast_sim::group::Action;

use crate::setup::{A, B, C, Safety, Setup, Stack, script, send};

#[test]
fn a_member_whose_application_is_far_behind_leaves_the_other_able_to_go_on() {
    for (slow, sender) in [(B, A), (A, B)] {
        let flood = Action::Send { from: sender, count: 1_000, size: 100 };
        let plan = script((3_000..3_100).step_by(20).map(|at| (at, flood)).chain([
            (2_900, Action::Slow { member: slow, events_per_second: 500 }),
            // This comes back only after the flood, long after its sender must have gone.
            (3_400, send(slow)),
            (3_500, Action::Leave(slow)),
            // The faults end with the last step.
            (10_000, Action::Resume),
        ]));
        Setup::new(Stack::InMemory, 2, 0).expect(&plan, |it| it.leaves == 1 && it.groups == 1);
    }
}

#[test]
fn forty_five_that_ask_at_the_same_moment_all_join() {
    let freeze = [A, B, C].map(|founder| (2_000, Action::Pause(founder)));
    let rest = [(2_000, Action::StartJoiners), (2_500, Action::Resume)];
    let plan = script(freeze.into_iter().chain(rest));
    for stack in [Stack::Sequencer, Stack::Vote, Stack::InMemory] {
        assert_eq!(Setup::new(stack, 3, 45).play(0, &plan).unwrap().largest_view, 48);
    }
}

#[test]
fn a_member_that_leaves_while_cut_off_is_told_of_every_message_that_the_group_lacks() {
    let plan = script([
        (3_000, Action::Isolate { member: A, with: 0 }),
        (3_000, Action::Send { from: A, count: 100, size: 10 }),
        (6_000, Action::Leave(A)),
        (12_000, Action::Heal),
    ]);
    for stack in Stack::IN_MEMORY {
        let safety = if stack == Stack::InMemory { Safety::All } else { Safety::None };
        let setup = Setup { safety, ..Setup::new(stack, 3, 0) };
        setup.expect(&plan, |it| it.unconfirmed + it.unsettled == 100);
    }
}

#[test]
fn a_retired_voter_that_joins_again_with_its_disk_stays() {
    for down in (0..200).step_by(20) {
        let plan = script([(3_000, Action::Retire(B)), (3_010 + down, Action::StartAll)]);
        Setup::new(Stack::Durable, 4, 0).expect(&plan, |it| it.views == 3);
    }
}

//! Seeds of the campaigns that reach a case which the first few hundred do not.

use crate::{
    campaign::with_keys,
    setup::{Setup, Stack},
};

#[test]
fn a_barrier_covers_the_causal_only_messages_that_others_have_delivered() {
    // Few plans have a marker overtake one.
    for seed in [367, 1500, 2152, 3242] {
        Setup::mixed(Stack::Sequencer, seed).run(seed).unwrap();
    }
}

/// The older observer is a view behind, and still takes the demoted one for a voter.
#[test]
fn observers_that_each_wait_for_the_other_still_regroup() {
    Setup::mixed(Stack::InMemory, 432).run(432).unwrap();
}

#[test]
fn a_joiner_that_goes_on_alone_before_it_has_learned_the_founders_still_meets_them() {
    for (stack, seed) in [(Stack::InMemory, 1705), (Stack::InMemory, 3004), (Stack::Durable, 7768)]
    {
        Setup::mixed(stack, seed).run(seed).unwrap();
    }
}

#[test]
fn a_learner_that_restarts_with_the_whole_log_is_admitted_to_an_idle_group() {
    for seed in [10_520, 11_317] {
        Setup::drawn(Stack::Durable, seed).run(seed).unwrap();
    }
}

/// The joiner wants a snapshot after an entry that cannot be committed without that voter.
#[test]
fn a_voter_gets_its_snapshot_although_a_joiner_waits_for_a_later_one() {
    Setup { spools: true, ..Setup::mixed(Stack::InMemory, 9535) }.run(9535).unwrap();
}

#[test]
fn two_groups_without_a_majority_do_not_both_deliver_their_own_messages() {
    for stack in [Stack::Fifo, Stack::Causal] {
        Setup::drawn(stack, 13_743).run(13_743).unwrap();
    }
}

#[test]
fn a_founder_that_gives_up_on_one_group_listens_for_another() {
    Setup::mixed(Stack::Sequencer, 17_558).run(17_558).unwrap();
}

#[test]
fn a_founder_gives_up_on_a_group_whose_last_member_never_heard_of_its_admission() {
    with_keys(Stack::Vote, 16_655).run(16_655).unwrap();
}

/// The application of the member that regroups is stalled.
#[test]
fn a_successor_is_no_second_group_although_a_joiner_sees_it_first() {
    Setup::drawn(Stack::Fifo, 22_183).run(22_183).unwrap();
}

#[test]
fn the_last_requests_of_a_joiner_that_crashed_do_not_displace_its_successor() {
    Setup::drawn(Stack::Causal, 38_296).run(38_296).unwrap();
}

#[test]
fn a_founder_does_not_overlook_a_group_for_a_better_one_that_has_just_ended() {
    Setup::drawn(Stack::Sequencer, 82_337).run(82_337).unwrap();
}

/// Until it has entered, the one that is left can neither reach it nor regroup without it.
#[test]
fn a_joiner_is_welcomed_by_another_once_those_who_admitted_them_are_gone() {
    Setup::drawn(Stack::Sequencer, 92_133).run(92_133).unwrap();
}

//! Seeded campaigns. `ORDERCAST_SEEDS` sets how many seeds each runs, and `ORDERCAST_SEED` replays
//! one and prints its transcript.

use std::cell::Cell;

use ordercast_integration_tests::seeds::{reached, sweep};
use ordercast_protocol::Level;
use ordercast_sim::group::{Action, Outcome};

use crate::{
    keying::ANSWERED,
    setup::{Setup, Stack},
    spooling::{FRAMED, RESTORED},
};

fn check(stack: Stack) {
    // Only the sequencer itself can be left with deliveries in doubt, and few plans get it there.
    let seeds = if stack == Stack::Sequencer { 400 } else { 150 };
    let Some(outcomes) = sweep(seeds, |seed| Setup::drawn(stack, seed).run(seed)) else { return };
    let reached = |what, count| reached(&outcomes, what, count);
    reached("deliveries", |it| it.deliveries);
    reached("snapshots", |it| it.snapshots);
    reached("exclusions", |it| it.exclusions);
    reached("unconfirmed messages", |it| it.unconfirmed);
    reached("crashes", |it| it.crashes);
    reached("members that left", |it| it.leaves);
    reached("removals", |it| it.removals);
    reached("founders that came back to a running group", |it| it.returned_founders);
    reached("groups founded again", |it| it.groups - it.successors - 1);
    reached("groups that took over from another", |it| it.successors);
    reached("members stopped by a rival group", |it| it.superseded);
    reached("rises of the level", |it| it.rises);
    reached("members below the level", |it| it.below_level);
    reached("packets on slow links", |it| it.throttled);
    reached("events taken by slow applications", |it| it.slow_events);
    reached("runs in a group of one", |it| usize::from(it.largest_view == 1));
    reached("runs in a group of two", |it| usize::from(it.largest_view == 2));
    reached("runs in a group of 48", |it| usize::from(it.largest_view == 48));
    if !matches!(stack, Stack::Fifo | Stack::Causal) {
        reached("majorities lost for good", |it| it.rescues);
    }
    // The vote delivers a member's own message only after every other member has answered it.
    if matches!(stack, Stack::Fifo | Stack::Causal | Stack::Sequencer) {
        reached("own deliveries put in doubt", |it| it.unsettled);
    }
}

#[test]
fn fifo() {
    check(Stack::Fifo);
}

#[test]
fn causal() {
    check(Stack::Causal);
}

#[test]
fn sequencer() {
    check(Stack::Sequencer);
}

#[test]
fn vote() {
    check(Stack::Vote);
}

#[test]
fn consensus_in_memory() {
    check(Stack::InMemory);
}

#[test]
fn consensus_on_disk() {
    check(Stack::Durable);
}

#[test]
fn mixed_orders_under_a_sequencer() {
    let Some(outcomes) = sweep(150, |seed| Setup::mixed(Stack::Sequencer, seed).run(seed)) else {
        return;
    };
    reached(&outcomes, "causal-only deliveries", |it| it.causal_only);
    reached(&outcomes, "deliveries with a position", |it| it.deliveries - it.causal_only);
    reached(&outcomes, "changes of view", |it| it.views.saturating_sub(1) as usize);
    reached(&outcomes, "snapshots", |it| it.snapshots);
    reached(&outcomes, "barriers", |it| it.barriers);
    reached(&outcomes, "unconfirmed messages", |it| it.unconfirmed);
}

fn check_offices(stack: Stack) {
    let Some(outcomes) = sweep(100, |seed| Setup::mixed(stack, seed).run(seed)) else { return };
    reached(&outcomes, "deliveries at observers", |it| it.observed);
    reached(&outcomes, "promotions", |it| it.promotions);
    reached(&outcomes, "demotions", |it| it.demotions);
    reached(&outcomes, "exclusions", |it| it.exclusions);
    reached(&outcomes, "majorities lost for good", |it| it.rescues);
}

#[test]
fn offices_in_memory() {
    check_offices(Stack::InMemory);
}

#[test]
fn offices_on_disk() {
    check_offices(Stack::Durable);
}

fn check_spools(stack: Stack) {
    let setup = |seed| Setup { spools: true, ..Setup::mixed(stack, seed) };
    let Some(outcomes) = sweep(60, |seed| setup(seed).run(seed)) else { return };
    reached(&outcomes, "barriers", |it| it.barriers);
    assert!(RESTORED.get() > outcomes.len(), "few states went through a spool");
}

#[test]
fn spools_under_a_sequencer() {
    check_spools(Stack::Sequencer);
}

#[test]
fn spools_in_memory() {
    check_spools(Stack::InMemory);
}

#[test]
fn spools_on_disk() {
    check_spools(Stack::Durable);
}

pub(crate) fn with_keys(stack: Stack, seed: u64) -> Setup {
    Setup {
        has_keys: true,
        spools: seed.is_multiple_of(2),
        levels: (Level::SECOND, Level(3)),
        ..Setup::mixed(stack, seed)
    }
}

fn check_keys(stack: Stack) {
    let Some(outcomes) = sweep(40, |seed| with_keys(stack, seed).run(seed)) else { return };
    reached(&outcomes, "snapshots", |it| it.snapshots);
    reached(&outcomes, "unconfirmed messages", |it| it.unconfirmed);
    assert!(ANSWERED.get() > 10 * outcomes.len(), "few repeats were answered");
}

#[test]
fn keys_under_a_sequencer() {
    check_keys(Stack::Sequencer);
}

#[test]
fn keys_under_a_vote() {
    check_keys(Stack::Vote);
}

#[test]
fn keys_in_memory() {
    check_keys(Stack::InMemory);
}

#[test]
fn keys_on_disk() {
    check_keys(Stack::Durable);
}

fn check_long_paths(stack: Stack) {
    let setup = |seed| Setup { is_timed: true, ..Setup::mixed(stack, seed) };
    let Some(outcomes) = sweep(50, |seed| setup(seed).run(seed)) else { return };
    reached(&outcomes, "changes of view", |it| it.views.saturating_sub(1) as usize);
    reached(&outcomes, "unconfirmed messages", |it| it.unconfirmed);
    assert!(FRAMED.get() > outcomes.len(), "few messages were framed together");
}

#[test]
fn long_paths_under_a_sequencer() {
    check_long_paths(Stack::Sequencer);
}

#[test]
fn long_paths_in_memory() {
    check_long_paths(Stack::InMemory);
}

#[test]
fn long_paths_on_disk() {
    check_long_paths(Stack::Durable);
}

fn check_healing(stack: Stack) {
    let run = |seed| {
        let setup = Setup { heals: true, ..Setup::mixed(stack, seed) };
        let mut plan = setup.plan(seed);
        plan.retain(|(_, action)| seed % 2 == 0 || !matches!(action, Action::Appoint { .. }));
        setup.play(seed, &plan).map(|it| (it, seed))
    };
    let unasked = Cell::new(0);
    let count = |(outcome, seed): (Outcome, u64)| {
        unasked.set(unasked.get() + outcome.promotions * (seed as usize % 2));
        outcome
    };
    if sweep(60, |seed| run(seed).map(count)).is_some() {
        assert!(unasked.get() > 0, "no observer got a vote without being appointed");
    }
}

#[test]
fn healing_in_memory() {
    check_healing(Stack::InMemory);
}

#[test]
fn healing_on_disk() {
    check_healing(Stack::Durable);
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| Setup::drawn(Stack::Durable, seed).run(seed).unwrap();
    assert_eq!(run(7), run(7));
    assert_ne!(run(7).fingerprint, run(18).fingerprint);
}

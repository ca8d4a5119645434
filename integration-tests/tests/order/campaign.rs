//! Every stack under seeded loss, duplication, reordering, cuts, pauses and crashes.

use std::time::Duration;

use ordercast_causal::{Causal, Config, Reliable};
use ordercast_integration_tests::seeds::{reached, sweep};
use ordercast_integration_tests::tight_config;
use ordercast_protocol::Seat;
use ordercast_sim::group::{Campaign, FixedLayer};
use ordercast_total::{Sequencer, Vote};
use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed, TestRunner};

use crate::tampered::mixed;

pub(crate) fn campaign(members: usize) -> Campaign {
    Campaign::new(members).faults_for(Duration::from_secs(2))
}

/// Runs plain seeds, and then lets proptest pick the group, the limits and a part of the plan.
fn check<L: FixedLayer>(promises: fn(Campaign) -> Campaign, make: fn(Seat, Config) -> L) {
    let outcomes = sweep(100, |seed| {
        let safe = seed % 5 == 0;
        let campaign = promises(campaign(2 + seed as usize % 4)).safe(safe);
        campaign.run_fixed(seed, |seat| make(seat, tight_config(seed).safe(safe)))
    });
    let Some(outcomes) = outcomes else { return };
    reached(&outcomes, "deliveries", |outcome| outcome.deliveries);
    reached(&outcomes, "crashes", |outcome| outcome.crashes);

    let cases = Cases {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Cases::default()
    };
    let kept = prop::collection::vec(prop::bool::weighted(0.9), 400);
    let result = TestRunner::new(cases).run(
        &(1..=9usize, any::<bool>(), any::<u64>(), kept),
        |(members, safe, seed, kept)| {
            let campaign = promises(campaign(members)).safe(safe);
            let steps = campaign.plan(seed).into_iter().zip(kept);
            let plan: Vec<_> = steps.filter_map(|(step, kept)| kept.then_some(step)).collect();
            campaign.play_fixed(
                seed,
                &plan,
                |seat| make(seat, tight_config(seed).safe(safe)),
                |_| None,
            )?;
            Ok(())
        },
    );
    result.unwrap();
}

#[test]
fn fifo() {
    check(|it| it, Reliable::new);
}

#[test]
fn causal() {
    check(|it| it.causal(true), Causal::new);
}

#[test]
fn sequencer_on_fifo() {
    check(
        |it| it.total(true),
        |seat, config| Sequencer::on_fifo(seat, config).with_early_delivery(),
    );
}

#[test]
fn sequencer_on_causal() {
    check(
        |it| it.total(true).causal(true),
        |seat, config| Sequencer::on_causal(seat, config).with_early_delivery(),
    );
}

#[test]
fn sequencer_with_causal_only_messages() {
    check(
        |it| it.total(true).causal(true),
        |seat, config| mixed(Sequencer::on_causal(seat, config)),
    );
}

#[test]
fn sequencer_with_causal_only_messages_and_early_sights() {
    check(
        |it| it.total(true).causal(true),
        |seat, config| mixed(Sequencer::on_causal(seat, config).with_early_delivery()),
    );
}

#[test]
fn vote_on_fifo() {
    check(
        |it| it.total(true).causal(true),
        |seat, config| Vote::on_fifo(seat, config).with_early_delivery(),
    );
}

#[test]
fn vote_on_causal() {
    check(|it| it.total(true).causal(true), Vote::on_causal);
}

#[test]
fn a_seed_replays_exactly() {
    let campaign = campaign(4).total(true).traced(true);
    let run =
        |seed| campaign.run_fixed(seed, |seat| Vote::on_fifo(seat, tight_config(seed))).unwrap();
    assert_eq!(run(7), run(7));
    assert_ne!(run(7).fingerprint, run(8).fingerprint);
}

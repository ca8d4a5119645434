//! Every stack under crashes, restarts, joins, leaves and cuts, during view changes too.

use bytes::Bytes;
use ordercast_integration_tests::seeds::{reached, sweep};
use ordercast_integration_tests::tight_config;
use ordercast_protocol::{Group, Member, Start, Time};
use ordercast_sim::group::Campaign;
use ordercast_view::Config;

fn check<G>(promises: fn(Campaign) -> Campaign, make: fn(Member, Start, Config, u64, Time) -> G)
where
    G: Group<Payload = Bytes, Message: Clone>,
{
    let outcomes = sweep(120, |seed| {
        let (founders, safe) = ([3, 5, 4][seed as usize % 3], seed % 5 < 2);
        let largest = if seed % 7 == 0 { 150_000 } else { 2_000 };
        let campaign = promises(Campaign::new(founders)).safe(safe).largest_message(largest);
        let config = Config::default().safe(safe).stack(tight_config(seed));
        campaign.run(seed, |boot| make(boot.me, boot.start, config.clone(), boot.seed, boot.now))
    });
    let Some(outcomes) = outcomes else { return };
    let stranded: Vec<_> = (0..outcomes.len()).filter(|&seed| outcomes[seed].stranded).collect();
    println!("{} runs lost their majority: {stranded:?}", stranded.len());
    assert!(stranded.len() * 20 <= outcomes.len(), "too few runs were checked for progress");
    reached(&outcomes, "deliveries", |outcome| outcome.deliveries);
    reached(&outcomes, "changes of view", |outcome| outcome.views.saturating_sub(1) as usize);
    reached(&outcomes, "snapshots", |outcome| outcome.snapshots);
    reached(&outcomes, "exclusions", |outcome| outcome.exclusions);
    reached(&outcomes, "unconfirmed messages", |outcome| outcome.unconfirmed);
    reached(&outcomes, "crashes", |outcome| outcome.crashes);
}

#[test]
fn fifo() {
    check(|it| it, ordercast_view::fifo);
}

#[test]
fn causal() {
    check(|it| it.causal(true), ordercast_view::causal);
}

#[test]
fn sequencer() {
    check(|it| it.total(true).causal(true), ordercast_view::sequencer);
}

#[test]
fn vote() {
    check(|it| it.total(true).causal(true), ordercast_view::vote);
}

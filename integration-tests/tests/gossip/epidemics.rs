//! The real protocol against the mathematics of epidemics. All rounds are in step, and each
//! tolerance is four standard errors of the sample.

use std::time::Duration;

use ordercast_crdt::{Crdt, Writer};
use ordercast_gossip::{Config, Direction, Stop, Strategy, sizing};
use ordercast_sim::Network;

use crate::cluster::{Cluster, Counter, config, seconds};

fn one_contact_a_round(direction: Direction, stop: Stop, feedback: bool) -> Config {
    config(|it| {
        (it.direction, it.strategy, it.fanout) = (direction, Strategy::Rumors, 1);
        (it.stop, it.feedback, it.max_transmissions) = (stop, feedback, u32::MAX);
        it.repair_period = seconds(60);
    })
}

fn tireless(direction: Direction) -> Config {
    one_contact_a_round(direction, Stop::Counter(u32::MAX), false)
}

/// A cluster in which `informed` nodes know one rumor, stopped between two rounds.
fn outbreak(size: u32, informed: u32, config: Config, seed: u64) -> Cluster {
    let mut cluster: Cluster = Cluster::fixed(size, config, Network::default(), seed);
    let news = Counter::new().add(&mut Writer::new(0, 1), 1).unwrap();
    for at in 0..informed {
        let learn = |it: &mut Counter| it.merge(&news).then(|| news.clone()).ok_or(());
        cluster.with(at, |node, _| node.update("news", learn)).unwrap();
    }
    cluster.run(cluster.config.period / 2);
    cluster
}

/// Runs a round, and returns how many nodes then know.
fn round(cluster: &mut Cluster) -> u32 {
    cluster.run(cluster.config.period);
    cluster.total(|stats| stats.keys as u64) as u32
}

/// `slack` is the error of the reference itself, from rounding or from its own sampling.
#[track_caller]
fn assert_mean(what: &str, samples: impl IntoIterator<Item = f64>, expected: f64, slack: f64) {
    let samples = Vec::from_iter(samples);
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let variance = samples.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let tolerance = 4.0 * (variance / count).sqrt() + slack;
    println!("{what}: {mean:.4}, against {expected:.4} ± {tolerance:.4}");
    assert!((mean - expected).abs() <= tolerance, "{what}: {mean}, not {expected} ± {tolerance}");
}

#[test]
fn one_push_round_on_four_nodes_has_the_exact_odds() {
    let run = |seed| round(&mut outbreak(4, 2, tireless(Direction::Push), seed)) - 2;
    let new = Vec::from_iter((0..20_000).map(run));
    let share = |count| new.iter().map(move |&new| f64::from(u8::from(new == count)));
    assert_mean("all informed", share(2), 2.0 / 9.0, 0.0);
    assert_mean("nobody new", share(0), 1.0 / 9.0, 0.0);
    assert_mean("newly informed", new.iter().map(|&new| new.into()), 10.0 / 9.0, 0.0);
}

#[test]
fn a_round_informs_as_many_as_the_formula_says() {
    let by_hand = 30.0 * (1.0 - (1.0 - 1.0 / 39.0f64).powi(10));
    assert!((sizing::newly_informed(40, 10.0, 1, Direction::Push) - by_hand).abs() < 1e-9);
    for direction in [Direction::Push, Direction::Pull, Direction::PushPull] {
        for (informed, fanout) in [(1, 1), (10, 1), (30, 1), (5, 3)] {
            let mut config = tireless(direction);
            config.fanout = fanout;
            let run = |seed| round(&mut outbreak(40, informed, config.clone(), seed)) - informed;
            let expected = sizing::newly_informed(40, informed.into(), fanout, direction);
            let what = format!("{direction:?} to {fanout} from {informed}");
            assert_mean(&what, (0..300).map(run).map(f64::from), expected, 1e-9);
        }
    }
}

#[test]
fn a_thousand_nodes_take_the_known_number_of_rounds() {
    use Direction::{Pull, Push, PushPull};
    for (direction, expected) in [(Push, 18.0), (Pull, 13.8), (PushPull, 9.2)] {
        let run = |seed| {
            let mut cluster = outbreak(1000, 1, tireless(direction), seed);
            f64::from((1..100).find(|_| round(&mut cluster) == 1000).unwrap())
        };
        assert_mean(&format!("{direction:?} rounds"), (0..40).map(run), expected, 0.05);
        let estimate = sizing::rounds_to_reach_all(1000, 1, direction);
        assert!((f64::from(estimate) - expected).abs() < 1.0, "{direction:?}: {estimate}");
    }
}

/// Each column is the share never reached and the messages a node, as the paper prints them.
fn assert_demers_row(
    direction: Direction,
    stop: fn(u32) -> Stop,
    feedback: bool,
    row: &[(&str, &str)],
) {
    for (k, &(missed, traffic)) in (1..).zip(row) {
        let run = |seed| {
            let config = one_contact_a_round(direction, stop(k), feedback);
            let mut cluster = outbreak(1000, 1, config, seed);
            let mut informed = 1;
            while cluster.total(|stats| stats.backlog as u64) > 0 {
                informed = round(&mut cluster);
            }
            (1.0 - f64::from(informed) / 1e3, cluster.total(|it| it.rumors_sent) as f64 / 1e3)
        };
        let (shares, messages): (Vec<_>, Vec<_>) = (0..30).map(run).unzip();
        for (what, samples, printed) in [("missed", shares, missed), ("sent", messages, traffic)] {
            let rounding = 0.5 * 0.1f64.powi(printed.len() as i32 - 2);
            let what = format!("{:?} {what}", stop(k));
            assert_mean(&what, samples, printed.parse().unwrap(), rounding);
        }
    }
}

#[test]
fn feedback_and_a_counter_match_the_first_table_of_demers() {
    let row =
        [("0.18", "1.7"), ("0.037", "3.3"), ("0.011", "4.5"), ("0.0036", "5.6"), ("0.0012", "6.7")];
    assert_demers_row(Direction::Push, Stop::Counter, true, &row);
}

#[test]
fn a_blind_coin_matches_the_second_table_of_demers() {
    let row =
        [("0.96", "0.04"), ("0.20", "1.6"), ("0.060", "2.8"), ("0.021", "3.9"), ("0.008", "4.9")];
    assert_demers_row(Direction::Push, Stop::Coin, false, &row);
    assert!((sizing::share_missed(Stop::Coin(3)) - 0.060).abs() < 0.001);
}

/// The paper's third row misses 4 nodes in a million, which is too few to sample here.
#[test]
fn pulling_matches_the_third_table_of_demers() {
    let row = [("0.031", "2.70"), ("0.00058", "4.49")];
    assert_demers_row(Direction::Pull, Stop::Counter, true, &row);
}

#[test]
fn three_peers_a_second_at_two_kilobytes_is_six_a_node() {
    let mut config = tireless(Direction::Push);
    (config.fanout, config.period, config.packet_bytes) = (3, seconds(1), 2100);
    let mut cluster: Cluster = Cluster::fixed(1000, config, Network::default(), 1);
    cluster.publish(0, &[0; 1975]);
    cluster.until(seconds(20), "all are informed", |it| it.all_have(1));
    cluster.run(Duration::from_millis(500));
    let before = cluster.total(|stats| stats.bytes_sent);
    cluster.run(seconds(1));
    let sent = (cluster.total(|stats| stats.bytes_sent) - before) as f64;
    assert_eq!(sizing::bytes_per_second(3, seconds(1), 2000), 6e3);
    assert!((sent / 6e6 - 1.0).abs() < 0.01, "{sent} bytes");
}

//! Messages that ask a sequencer group for causal order only.

use ordercast_protocol::{Group, Level, SendError};
use ordercast_view::{Config, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, millis, name};

fn founded<G: Layer>(config: Config, make: Make<G>, level: Level) -> Cluster<G> {
    let mut cluster = Cluster::unstarted("abc", config, make);
    cluster.highest_level = level;
    "abc".chars().for_each(|member| cluster.start(member));
    cluster.run(millis(5_000));
    cluster
}

fn send_causal<G: Layer>(cluster: &mut Cluster<G>, member: char, line: &'static str) {
    cluster.with(member, |layer, _| layer.broadcast_causal_only(line.into())).unwrap();
    cluster.run(millis(50));
}

#[test]
fn with_the_sequencer_frozen_only_those_whose_causes_are_delivered_arrive() {
    let mut cluster = founded(Config::default(), sequencer, Level::SECOND);
    cluster.send('b', "ordered");
    cluster.run(millis(50));
    cluster.sim.pause(&name('a'));
    send_causal(&mut cluster, 'b', "after a delivered cause");
    cluster.send('b', "total");
    send_causal(&mut cluster, 'b', "after a waiting cause");
    send_causal(&mut cluster, 'c', "beside it");
    let arrived = ["ordered", "after a delivered cause", "beside it"];
    assert_eq!(cluster.agreed_state("bc"), arrived);

    cluster.sim.resume(&name('a'));
    cluster.run(millis(50));
    assert_eq!(cluster.agreed_state("bc")[3..], ["total", "after a waiting cause"]);
    assert_eq!((cluster.app('a').state.len(), cluster.app('a').unordered), (5, 3));
}

#[test]
fn with_safe_delivery_they_wait_until_every_member_holds_them() {
    let mut cluster = founded(Config::default().safe(true), sequencer, Level::SECOND);
    cluster.sim.pause(&name('a'));
    send_causal(&mut cluster, 'b', "held");
    assert!(cluster.agreed_state("bc").is_empty());
    cluster.run_until(|it| it.members('b') == "bc" && it.members('c') == "bc");
    assert_eq!(cluster.agreed_state("bc"), ["held"]);
}

#[test]
fn another_order_or_a_lower_level_refuses_them() {
    let refusal = Err(SendError::Unsupported("x".into()));
    let mut low = founded(Config::default(), sequencer, Level::FIRST);
    assert_eq!(low.with('b', |layer, _| layer.broadcast_causal_only("x".into())), refusal);
    let mut other = founded(Config::default(), vote, Level::SECOND);
    assert_eq!(other.with('b', |layer, _| layer.broadcast_causal_only("x".into())), refusal);
}

//! The group's level, under views and under consensus in memory.

use ordercast_protocol::{Group, Halt, Incarnation, Level, Member, Name, Protocol, Versioned};
use ordercast_view::{Config, fifo, sequencer, vote};

use crate::cluster::{Cluster, Layer, Make, consensus, millis, name};

/// Founders `a`, `b` and `c`, which allow these levels.
fn founded<G: Layer>(highest: [u16; 3], make: Make<G>) -> Cluster<G> {
    let mut cluster = Cluster::unstarted("abc", Config::default(), make);
    "abc".chars().zip(highest).for_each(|(member, level)| start(&mut cluster, member, level));
    cluster.run(millis(5_000));
    assert_eq!(cluster.agreed_members("abc"), "abc");
    cluster
}

fn start<G: Layer>(cluster: &mut Cluster<G>, member: char, highest: u16) {
    cluster.highest_level = Level(highest);
    cluster.start(member);
}

fn restart<G: Layer>(cluster: &mut Cluster<G>, member: char, highest: u16) {
    cluster.kill(member);
    cluster.run(millis(200));
    start(cluster, member, highest);
    for other in "abc".chars().filter(|other| *other != member) {
        cluster.with(member, |layer, now| layer.handle_connected(now, name(other)));
    }
    cluster.run(millis(5_000));
    assert_eq!(cluster.agreed_members("abc").len(), 3);
}

#[track_caller]
fn assert_level<G: Layer>(cluster: &mut Cluster<G>, members: &str, level: u16) {
    for member in members.chars() {
        assert_eq!(cluster.with(member, |layer, _| layer.level()), Level(level));
        let announced = cluster.app(member).levels.last().map(|(level, _)| *level);
        assert_eq!(announced, (level > 1).then_some(Level(level)));
    }
}

fn lacking<G: Layer>(cluster: &mut Cluster<G>, at: char, level: u16) -> String {
    cluster.with(at, |layer, _| layer.lacking(Level(level))).iter().map(Name::as_str).collect()
}

/// Runs a scenario under each kind of order.
macro_rules! everywhere {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn views() {
                $scenario(fifo);
                $scenario(sequencer);
            }

            #[test]
            fn by_consensus() {
                $scenario(consensus);
            }
        }
    )*};
}

everywhere!(
    founders_reach_their_lowest_level_in_the_first_view,
    a_rolling_upgrade_raises_the_level_with_the_last_member,
    a_held_member_lets_the_level_rise_while_messages_flow,
    a_joiner_below_the_level_is_refused,
    a_joiner_that_races_a_rise_is_counted_or_refused,
    a_member_of_wire_1_is_sent_nothing_about_levels
);

fn founders_reach_their_lowest_level_in_the_first_view<G: Layer>(make: Make<G>) {
    let mut cluster = founded([4, 3, 5], make);
    assert_level(&mut cluster, "abc", 3);
    assert_eq!(cluster.view_count(), 1);
    assert_eq!(lacking(&mut cluster, 'b', 3), "");
    assert_eq!(lacking(&mut cluster, 'b', 5), "ab");
}

fn a_rolling_upgrade_raises_the_level_with_the_last_member<G: Layer>(make: Make<G>) {
    let mut cluster = founded([1, 1, 1], make);
    for level in [2, 3] {
        for (member, left) in [('a', "bc"), ('b', "c")] {
            restart(&mut cluster, member, level);
            assert_level(&mut cluster, "abc", level - 1);
            "abc".chars().for_each(|at| assert_eq!(lacking(&mut cluster, at, level), left));
        }
        restart(&mut cluster, 'c', level);
        assert_level(&mut cluster, "abc", level);
        assert_eq!(cluster.app('c').views.len(), 1, "the rise took a view of its own");
    }
}

fn a_held_member_lets_the_level_rise_while_messages_flow<G: Layer>(make: Make<G>) {
    let mut cluster = founded([2, 1, 2], make);
    assert_level(&mut cluster, "abc", 1);
    let mut sent = Vec::new();
    for number in 0..400 {
        if number == 50 {
            cluster.with('b', |layer, now| layer.allow_level(now, Level(2)));
        }
        let line = number.to_string();
        sent.extend(cluster.try_send('c', &line).then_some(line));
        cluster.run(millis(2));
    }
    cluster.run(millis(1_000));
    assert_level(&mut cluster, "abc", 2);
    assert_eq!(cluster.agreed_state("abc"), sent);
    let places = ['a', 'b', 'c'].map(|member| cluster.app(member).levels.clone());
    assert!(places.iter().all(|it| *it == places[0] && it[0].1 < sent.len()), "{places:?}");
}

fn a_joiner_below_the_level_is_refused<G: Layer>(make: Make<G>) {
    let mut cluster = founded([3, 3, 3], make);
    for highest in [1, 2] {
        start(&mut cluster, 'd', highest);
        cluster.run(millis(2_000));
        let reason = Halt::BelowLevel { level: Level(3), highest: Level(highest) };
        assert_eq!(cluster.app('d').halt, Some(reason));
        assert_eq!(cluster.view_count(), 1);
        assert_eq!(cluster.with('a', |layer, _| layer.contacts().len()), 2);
    }
    start(&mut cluster, 'd', 3);
    cluster.run_until(|cluster| cluster.members('d') == "abcd");
    assert_level(&mut cluster, "abcd", 3);
}

fn a_joiner_that_races_a_rise_is_counted_or_refused<G: Layer>(make: Make<G>) {
    let mut outcomes = [0, 0];
    for steps in 0..100 {
        let mut cluster = founded([1, 2, 2], make);
        start(&mut cluster, 'd', 1);
        (0..steps).for_each(|_| _ = cluster.step(cluster.sim.now() + millis(1_000)));
        cluster.with('a', |layer, now| layer.allow_level(now, Level(2)));
        cluster.run(millis(3_000));
        let is_refused = cluster.app('d').halt.is_some();
        assert_eq!(cluster.agreed_members("abc"), if is_refused { "abc" } else { "abcd" });
        assert_level(&mut cluster, "abc", if is_refused { 2 } else { 1 });
        assert!(!is_refused || cluster.with('a', |layer, _| layer.contacts().len()) == 2);
        outcomes[usize::from(is_refused)] += 1;
    }
    assert!(outcomes[0] > 0, "the joiner was never counted");
}

fn a_member_of_wire_1_is_sent_nothing_about_levels<G: Layer<Message: Versioned>>(make: Make<G>) {
    let mut cluster = Cluster::unstarted("abc", Config::default(), make);
    cluster.sim.filter(|_, to, message| {
        let Some(older) = message.clone().for_wire_1() else { return *to != name('c') };
        let json = serde_json::to_string(&older).unwrap();
        assert!(["Level", "Highest", "Rise"].iter().all(|word| !json.contains(word)), "{json}");
        true
    });
    "abc".chars().zip([2, 2, 1]).for_each(|(member, level)| start(&mut cluster, member, level));
    cluster.run(millis(5_000));
    restart(&mut cluster, 'a', 2);
    cluster.send('c', "heard");
    cluster.run(millis(1_000));
    assert_eq!(cluster.agreed_state("abc"), ["heard"]);
    assert_level(&mut cluster, "abc", 1);

    cluster.with('c', |layer, now| layer.leave(now));
    cluster.run(millis(5_000));
    assert_level(&mut cluster, "ab", 2);
    start(&mut cluster, 'd', 2);
    start(&mut cluster, 'c', 1);
    cluster.run(millis(5_000));
    assert_eq!(cluster.agreed_members("abd"), "bad");
}

#[test]
fn a_joiner_that_cannot_read_its_refusal_is_not_admitted() {
    let mut cluster = founded([2, 2, 2], sequencer);
    let group = cluster.with('a', |layer, _| layer.group_id());
    let member = Member::new(name('d'), Incarnation(9), "");
    let join = serde_json::json!({ "Join": { "member": member, "heard": group } });
    let join = serde_json::json!({ "from": 9, "body": { "Entry": join } });
    for member in "abc".chars().cycle().take(30) {
        let join = serde_json::from_value(join.clone()).unwrap();
        cluster.with(member, |layer, now| layer.handle_message(now, name('d'), join)).unwrap();
        cluster.run(millis(50));
    }
    assert_eq!(cluster.view_count(), 1);
}

#[test]
fn the_view_that_drops_a_member_does_not_rise_above_it() {
    let mut cluster = founded([2, 2, 1], vote);
    cluster.kill('c');
    cluster.run_until(|cluster| cluster.members('a') == "ab");
    assert_level(&mut cluster, "a", 1);
    cluster.run(millis(3_000));
    assert_level(&mut cluster, "ab", 2);
}

#[test]
fn a_group_that_regroups_keeps_its_level() {
    let mut cluster = founded([2, 2, 2], fifo);
    let old = cluster.with('a', |layer, _| layer.group_id());
    "bc".chars().for_each(|member| cluster.kill(member));
    "bc".chars().for_each(|member| start(&mut cluster, member, 2));
    cluster.run_until(|cluster| cluster.with('a', |layer, _| layer.group_id()) != old);
    assert_level(&mut cluster, "a", 2);
    cluster.run_until(|cluster| "abc".chars().all(|it| cluster.members(it).len() == 3));
    assert_level(&mut cluster, "abc", 2);
}

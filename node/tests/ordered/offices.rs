//! Leaders, observers, and the operator's commands that appoint them.

use ordercast::{AppointError, Ineligible, Order};
use serde_json::json;

use crate::{
    library::{alone, founders, soon},
    support::{Group, Process, Signal, exchange, expect, wait_until},
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";

fn observe(group: &Group, name: &str, via: &Process) -> Process {
    group.outsider(name, &format!("{} --observer --join {}", group.flags, via.address))
}

#[track_caller]
fn await_offices(member: &mut Process, voters: &str, observers: &[&str]) {
    member.await_view(voters);
    let expected = if observers.is_empty() { json!(null) } else { json!(observers) };
    wait_until("the observers", || member.events("view").pop().unwrap()["observers"] == expected);
}

#[track_caller]
fn await_leader(member: &mut Process, leader: &str) {
    wait_until(format!("{leader} to lead"), || {
        member.events("leader").pop().is_some_and(|it| it["name"] == leader)
    });
}

#[test]
fn offices_change_under_load_and_nothing_is_lost() {
    let group = Group::new("abc", DURABLE);
    let [mut a, mut b, mut c] = group.form();
    let mut x = observe(&group, "x", &b);
    await_offices(&mut x, "abc", &["x"]);
    let via = c.address;
    let order = |words: &str, status, text| expect(&format!("{words} --via {via}"), status, text);
    expect(&format!("status {via}"), 0, "observers  x");
    order("transfer x", 1, "cannot make x the leader: an observer cannot lead");
    order("promote z", 1, "no member of that name");

    [&mut a, &mut x].into_iter().for_each(|member| member.stream(150));
    for leader in ["b", "c", "a"] {
        order(&format!("transfer {leader}"), 0, "leads");
        assert_eq!(c.status()["leader"], leader);
        await_leader(&mut x, leader);
    }
    order("promote x", 0, "x votes");
    order("transfer x", 0, "x leads");
    order("demote x", 0, "x observes");
    order("demote a", 0, "a observes");
    for member in [&mut a, &mut b, &mut c, &mut x] {
        member.await_deliveries(30_000);
        await_offices(member, "bc", &["x", "a"]);
        assert!(member.events("unconfirmed").is_empty() && member.events("excluded").is_empty());
    }
    Group::check("--complete", [&a, &b, &c, &x]);

    // The directory knows the office, and two voters need no observer.
    a.kill();
    let mut a = group.start("a");
    await_offices(&mut a, "bc", &["x", "a"]);
    expect(&format!("retire {}", x.address), 0, "x");
    await_offices(&mut b, "bc", &["a"]);
    a.signal(Signal::STOP);
    exchange(&mut [&mut b, &mut c]);
}

#[test]
fn a_frozen_observer_falls_behind_the_log_and_recovers_by_snapshot() {
    let group =
        Group::new("abc", "--order consensus --retain-bytes 20000 --failure-timeout-ms 100000");
    let [mut a, _b, _c] = group.form();
    let mut x = observe(&group, "x", &a);
    x.await_event("ready");
    let snapshots = x.events("snapshot").len();
    x.signal(Signal::STOP);
    a.tell(format!("{}\n", "x".repeat(1_000)).repeat(5_000));
    a.await_deliveries(5_000);
    x.signal(Signal::CONT);
    // A message that it sent earlier could be inside the snapshot, and so come back unconfirmed.
    wait_until("x to get a snapshot", || x.events("snapshot").len() > snapshots);
    x.tell("back\n");
    wait_until("x to deliver", || x.texts_from("x") == ["back"]);
    assert!(x.delivered() < 5_000 && x.events("excluded").is_empty());
}

#[test]
fn a_group_that_is_held_at_level_1_refuses_observers_and_appointments_by_name() {
    let group = Group::new("ab", "--order consensus");
    let (mut a, _b) = (group.start("a"), group.start_with("b", "--hold-level 1", |_| {}));
    a.await_event("ready");
    let mut x = observe(&group, "x", &a);
    expect(&format!("transfer b --via {}", a.address), 1, "kept at level 1 by b");
    assert_eq!(x.exit(), Some(1));
    assert!(
        x.errors().contains("cannot join as an observer") && x.errors().contains("by b"),
        "{}",
        x.errors()
    );
    for (flags, cause) in
        [("--join 127.0.0.1:1", "only consensus"), ("--order consensus", "never founds")]
    {
        expect(&format!("node --name x --listen 127.0.0.1:0 --observer {flags}"), 2, cause);
    }
}

#[tokio::test]
async fn a_watch_follows_the_lead_when_a_leader_leaves() {
    for order in [Order::Sequencer, Order::Consensus] {
        let mut members = Vec::new();
        for config in founders::<3>(order) {
            let (sender, mut events) =
                config.failure_timeout(crate::support::PATIENCE * 4).start::<u8>().await.unwrap();
            tokio::spawn(async move { while let Ok(Some(_)) = events.recv().await {} });
            members.push(sender);
        }
        let mut watch = members[2].watch_leader();
        while soon(watch.next()).await.unwrap().is_none_or(|it| it.as_str() != "m0") {}
        // No timeout would end within the test's patience, so the lead is handed over.
        members[0].leave();
        while soon(watch.next()).await.unwrap().is_none_or(|it| it.as_str() == "m0") {}
        members[2].leave();
        while soon(watch.next()).await.is_ok() {}
        assert_eq!(watch.current(), None);
    }
    let (sender, _events) = alone::<u8>(|config| config).await;
    assert_eq!(
        sender.transfer(&"a".parse().unwrap()).await,
        Err(AppointError::Ineligible(Ineligible::Unsupported))
    );
}

//! `ordercast status` names the cause of a stall, and the member behind it.

use std::{io, process::Stdio, thread};

use serde_json::{Value, json};

use crate::support::{Group, Process, Signal, expect, wait_for, wait_until};

/// Waits until `reporter` puts this cause first, and gives its sentence. Any letter of `member` will do.
#[track_caller]
fn await_cause(reporter: &Process, member: &str, reason: &str) -> String {
    let mut seen = Value::Null;
    wait_for(format!("{} to wait for {member}: {reason}", reporter.name), || {
        let status = reporter.status();
        if status["waits"] != seen {
            seen = status["waits"].clone();
            eprintln!("{} waits for {seen}", reporter.name);
        }
        let is_first = |member| seen[0] == json!({"member": member, "reason": reason});
        let named = member.chars().any(is_first);
        named.then(|| status["summary"].as_str().unwrap().into())
    })
}

#[test]
fn a_silent_voter() {
    let group = Group::new("abc", "--order vote");
    let [mut a, b, c] = group.form();
    c.signal(Signal::STOP);
    a.tell("anyone?\n");
    // At first b has not voted either.
    let sentence = await_cause(&b, "c", "vote");
    assert!(sentence.starts_with("1 message held for "), "{sentence}");
    assert!(sentence.contains("waiting for c to vote, last heard "), "{sentence}");
}

#[test]
fn a_lost_sequencer() {
    let group = Group::new("abc", "");
    let [a, mut b, c] = group.form();
    expect(&format!("status {}", c.address), 0, "sequencer  a");
    a.signal(Signal::STOP);
    b.tell("anyone?\n");
    await_cause(&c, "a", "order");
}

#[test]
fn a_missing_cause() {
    let group = Group::new("abc", "--order causal").proxied();
    let [mut a, mut b, mut c] = group.form();
    let network = group.network.as_ref().unwrap();
    // The question cannot reach c, and c cannot ask b for it.
    network.stall("a", "c");
    network.stall("c", "b");
    a.tell("question\n");
    b.await_deliveries(1);
    b.tell("answer\n");
    await_cause(&c, "a", "cause");
    network.heal();
    c.await_deliveries(2);
    assert_eq!(c.deliveries().next().unwrap()["data"], "question");
}

#[test]
fn a_lost_majority() {
    for order in ["sequencer", "consensus"] {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b, mut c] = group.form();
        [&a, &b].into_iter().for_each(|member| member.signal(Signal::STOP));
        [&mut a, &mut b].into_iter().for_each(Process::kill);
        c.tell("anyone?\n");
        let sentence = await_cause(&c, "ab", "majority");
        assert!(
            sentence.contains("no majority") && sentence.contains("; likewise for "),
            "{sentence}"
        );
        wait_until("a long stall", || c.status()["stalled_seconds"].as_f64() > Some(2.0));
        assert_eq!(c.errors().matches("no majority").count(), 1, "{}", c.errors());
    }
}

#[test]
fn a_slow_application_holds_senders_back_and_is_not_excluded() {
    let group = Group::new("abc", "");
    let mut c = group.start_with("c", "", |command| _ = command.stdout(Stdio::piped()));
    let lines = ("x".repeat(1000) + "\n").repeat(20_000);
    std::fs::write(group.path("input"), lines).unwrap();
    let input = std::fs::File::open(group.path("input")).unwrap();
    let [mut a, b] =
        [group.start("a"), group.start_with("b", "", |command| _ = command.stdin(input))];
    a.await_view("abc");
    await_cause(&c, "c", "application");
    await_cause(&b, "c", "application");
    wait_until("longer than any timeout", || b.status()["stalled_seconds"].as_f64() > Some(3.5));
    assert!(a.delivered() < 20_000);

    let mut output = c.child.stdout.take().unwrap();
    thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    a.await_deliveries(20_000);
    assert_eq!(a.events("view").len(), 1);
}

#[test]
fn a_founder_that_has_not_started() {
    let group = Group::new("ab", "");
    let a = group.start("a");
    a.await_complaint("waiting for b to start");
    assert!(await_cause(&a, "b", "founder").starts_with("outside the group for "));
}

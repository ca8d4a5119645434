//! The command's input, output and exits.

use std::{collections::BTreeSet, fs, process::Stdio};

use serde_json::json;

use crate::{
    cluster::{Cluster, Gossiping},
    support::{Signal, expect, free_address, wait_until},
};

#[test]
fn two_processes_count_publish_and_list_members() {
    let cluster = Cluster::new();
    let (mut a, mut b) = (cluster.start("a", ""), cluster.start("b", ""));
    a.tell("\u{feff}ADD  hits 2\r\n\r\n  \r\nPublish  \"ça\"  va \r\npublish \"ça\"  va\r\n");
    b.tell(b"add hits 4\npublish \xff\n");
    for process in [&mut a, &mut b] {
        process.await_value("hits", 6);
        assert_eq!(
            process.ask("get Hits", "value"),
            json!({"type":"value","key":"Hits","value":0})
        );
        wait_until("three messages", || process.events("message").len() == 3);
        let mut messages = process.events("message");
        messages.sort_by_key(|message| message["from"].to_string());
        let text = json!({"type":"message","from":"a","data":"\"ça\"  va"});
        let bytes = json!({"type":"message","from":"b","data_base64":"/w=="});
        assert_eq!(messages, [text.clone(), text, bytes]);
        assert!(process.events("error").is_empty());
    }
    let members = json!([{"name":"a","state":"alive"}, {"name":"b","state":"alive"}]);
    wait_until("both members", || b.ask("members", "members")["members"] == members);
}

#[test]
fn bad_lines_get_one_error_each_and_the_node_goes_on() {
    let cluster = Cluster::new();
    let mut a = cluster.start("a", "");
    a.tell(format!("add k {}\n", u64::MAX));
    let (long, key) = ("x".repeat(2 << 20), "k".repeat(1025));
    for (line, hint) in [
        ("add k 1".to_owned(), "line 2: the update would take a count past"),
        ("frobnicate".to_owned(), "line 3: \"frobnicate\" is not a command"),
        (format!("publish {long}"), "line 4: it has 2097160 bytes"),
        (format!("add {key} 1"), "line 5: a key may have 1024 bytes"),
    ] {
        let error = a.ask(&line, "error");
        assert!(error["message"].as_str().unwrap().contains(hint), "{error}");
    }

    // The total is exact beyond 64 bits, and the end of input stops nothing.
    let mut b = cluster.start("b", "");
    b.tell(format!("add k {}\n", u64::MAX));
    drop(b.child.stdin.take());
    let exact = format!("\"value\":{}}}", 2 * u128::from(u64::MAX));
    wait_until("the exact total", || {
        a.ask("get k", "value");
        fs::read_to_string(&a.log).unwrap().contains(&exact)
    });
    a.tell("publish still there\n");
    b.await_message("still there");
}

#[test]
fn a_flood_of_lines_is_printed_once_each_everywhere() {
    let cluster = Cluster::new();
    let mut processes = ["a", "b", "c"].map(|name| cluster.start(name, ""));
    processes[0].await_member("c", "alive");
    processes[0].tell(String::from_iter((0..30_000).map(|line| format!("publish {line}\n"))));
    for process in &mut processes {
        wait_until("all messages", || process.events("message").len() >= 30_000);
        let messages = process.events("message");
        let distinct = BTreeSet::from_iter(messages.iter().map(|it| it["data"].as_str()));
        assert_eq!((messages.len(), distinct.len()), (30_000, 30_000));
    }
}

#[test]
fn a_signal_is_a_leave_and_a_kill_is_a_death() {
    let cluster = Cluster::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| cluster.start(name, ""));
    b.await_member("a", "alive");
    a.await_member("c", "alive");
    b.tell("add last 1\n");
    assert_eq!(b.get("last"), 1);
    b.signal(Signal::TERM);
    assert_eq!(b.exit(), Some(0));
    a.await_member("b", "left");
    a.await_value("last", 1);

    c.kill();
    a.await_member("c", "dead");
    let about_c = a.events("member").into_iter().rev().filter(|event| event["name"] == "c");
    assert!(about_c.map(|event| event["state"].clone()).take(2).eq(["dead", "suspect"]));
}

#[test]
fn all_can_leave_at_once() {
    let cluster = Cluster::new();
    let mut processes = ["a", "b", "c", "d"].map(|name| cluster.start(name, ""));
    processes.iter_mut().for_each(|process| process.tell("add here 1\n"));
    processes.iter_mut().for_each(|process| process.await_value("here", 4));
    processes.iter().for_each(|process| process.signal(Signal::INT));
    assert_eq!(processes.map(|mut process| process.exit()), [Some(0); 4]);
}

#[test]
fn messages_past_their_retention_are_a_gap() {
    let cluster = Cluster::new();
    let mut a = cluster.start("a", "--retention-seconds 1");
    a.tell("publish 1\npublish 2\npublish 3\n");
    a.await_message("3");
    // Each newcomer either gets the messages or is told of them, and a late one can only be told.
    wait_until("a newcomer to see the gap", || {
        let mut b = cluster.start("b", "--retention-seconds 1");
        wait_until("messages or a gap", || b.events("message").len() + b.events("gap").len() > 0);
        b.events("gap") == [json!({"type":"gap","from":"a","count":3})]
    });
}

#[test]
fn a_duplicate_name_is_reported() {
    let cluster = Cluster::new();
    let (mut first, second) = (cluster.start("a", ""), cluster.start("a", ""));
    let error = first.await_event("error")["message"].to_string();
    assert!(error.contains("duplicate name") && error.contains(&second.address.to_string()));
}

#[test]
fn a_frozen_process_whose_name_was_taken_exits_when_it_thaws() {
    let cluster = Cluster::new();
    let (mut a, mut first) = (cluster.start("a", ""), cluster.start("c", ""));
    a.await_member("c", "alive");
    first.signal(Signal::STOP);
    a.await_member("c", "dead");
    let mut second = cluster.start("c", "");
    a.await_member("c", "alive");
    first.signal(Signal::CONT);
    assert_eq!(first.exit(), Some(1));
    assert!(first.errors().contains("took this node's name"));
    second.tell("publish still here\n");
    a.await_message("still here");
    assert!(a.events("member").iter().all(|event| event["state"] != "left"));
}

#[test]
fn a_leaver_says_how_many_of_its_messages_no_peer_is_known_to_have() {
    let cluster = Cluster::new();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| cluster.start(name, ""));
    b.await_member("c", "alive");
    c.await_member("a", "alive");
    c.tell("publish heard\n");
    b.await_message("heard");
    c.signal(Signal::TERM);
    assert_eq!((c.exit(), c.events("unconfirmed")), (Some(0), vec![]));

    a.kill();
    b.tell("publish unheard\n".repeat(99) + "publish last\n");
    b.await_message("last");
    b.signal(Signal::TERM);
    assert_eq!(b.exit(), Some(0));
    assert_eq!(b.events("unconfirmed"), [json!({"type":"unconfirmed","count":100})]);
}

#[test]
fn a_closed_output_ends_the_command_quietly() {
    let cluster = Cluster::new();
    let mut a =
        cluster.start_at("a", cluster.seed, "--log error", |it| _ = it.stdout(Stdio::piped()));
    drop(a.child.stdout.take());
    a.tell("members\n");
    assert_eq!((a.exit(), a.errors()), (Some(0), String::new()));
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let (cluster, free) = (Cluster::new(), free_address());
    let data = cluster.path("data");
    let mut a = cluster.start("a", &format!("--data-dir {data}"));
    a.get("ready");
    let start = |flags: &str, status, text| expect(&format!("gossip {flags}"), status, text);
    start(&format!("--name b --listen {}", a.address), 1, "in use");
    start("--name b --listen 0.0.0.0:0", 2, "--insecure");
    start(&format!("--name b --listen {free} --advertise 0.0.0.0:1"), 2, "nobody can reach");
    start(&format!("--name b --listen {free} --bytes-per-second 9"), 2, "bytes_per_second");

    let stored = format!("--listen {free} --data-dir {data}");
    start(&format!("--name a {stored}"), 1, "locked");
    a.kill();
    start(&format!("--name b {stored}"), 1, "another member, a");
    start(&format!("--name a --group other {stored}"), 1, "another group, default");
    for damage in [&b""[..], &[7; 9000]] {
        fs::write(format!("{data}/gossip.redb"), damage).unwrap();
        start(&format!("--name a {stored}"), 1, "damaged");
    }
}

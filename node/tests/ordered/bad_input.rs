//! Each mistake gets one clear message, and the member goes on wherever it can.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use crate::{
    library::cut_off,
    support::{Group, expect, free_address},
};

#[test]
fn wrong_usage_exits_with_two_and_names_the_cause() {
    let node = "node --name a --listen 127.0.0.1:0";
    for (words, cause) in [
        (format!("{node} --ordre vote"), "--order"),
        (format!("{node} --order raft"), "fifo, causal, sequencer, vote and consensus"),
        (format!("{node} --peer 127.0.0.1:1"), "NAME=host:port"),
        (format!("{node} --peer b=localhost"), "no port"),
        (format!("{node} --peer b=127.0.0.1:1 --peer b=127.0.0.1:2"), "duplicate name"),
        (format!("{node} --peer b=127.0.0.1:1 --peer c=127.0.0.1:1"), "same address"),
        (format!("{node} --peer b=127.0.0.1:1 --join 127.0.0.1:2"), "cannot be used with"),
        (format!("{node} --after 3"), "only consensus"),
        (format!("{node} --max-message-bytes 0"), "size limit must be"),
        (format!("node --name {} --listen 127.0.0.1:0", "n".repeat(65)), "1 to 64 bytes"),
        ("node --name a --listen 0.0.0.0:0".into(), "--insecure"),
        (format!("{node} --metrics 0.0.0.0:0"), "--insecure"),
        ("bench --members 0".into(), "--members"),
        ("bench --failover --members 2".into(), "at least 3"),
    ] {
        expect(&words, 2, cause);
    }
}

#[test]
fn failures_exit_with_one_and_name_the_cause() {
    let taken = TcpListener::bind(free_address()).unwrap();
    let address = taken.local_addr().unwrap();
    expect(
        &format!("node --name a --listen {address}"),
        1,
        &format!("{address}: Address already in use"),
    );
    expect("node --name a --listen 127.0.0.1:0 --key-file /nowhere/key", 1, "/nowhere/key");
    expect("check /nowhere/log", 1, "cannot read /nowhere/log");
    expect(&format!("status {}", free_address()), 1, "refused");
}

#[test]
fn an_oversized_line_is_refused_and_its_neighbours_are_sent() {
    let group = Group::new("a", "--max-message-bytes 5");
    let [mut a] = group.form();
    a.tell("12345\r\n123456\nlast\n");
    let error = a.await_event("error");
    assert!(error["message"].as_str().unwrap().contains("line 2 was not sent: it has 6 bytes"));
    a.await_deliveries(2);
    assert_eq!(a.texts_from("a"), ["12345", "last"]);
}

#[test]
fn a_strangers_bytes_get_one_message_however_often_they_come() {
    let group = Group::new("ab", "");
    let [mut a, mut b] = group.form();
    for _ in 0..20 {
        let mut stream = TcpStream::connect(a.address).unwrap();
        stream.write_all(b"GET /\r\n").unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "a stranger is told nothing");
    }
    b.tell("still here\n");
    a.await_deliveries(1);
    assert_eq!(a.errors().matches("does not speak the ordercast protocol").count(), 1);
}

#[test]
fn a_member_whose_name_was_taken_gets_back_what_it_delivered_only_to_itself() {
    let group = Group::new("abc", "").proxied();
    let [mut a, mut b, c] = group.form();
    cut_off(&group, "a");
    a.tell("only here\n");
    a.await_deliveries(1);
    b.await_view("bc");
    let mut twin = group.outsider("a", &format!("--join {} --join {}", b.address, c.address));
    twin.await_event("view");
    // The old connections would still bring it the news of its exclusion.
    let network = group.network.as_ref().unwrap();
    network.forget_connections();
    network.heal();
    assert_eq!(a.exit(), Some(1));
    assert!(a.errors().contains("error: duplicate name"));
    assert_eq!(a.await_event("unconfirmed")["data"], "only here");
}

#[test]
fn a_second_process_with_a_live_name_gives_up_and_disturbs_nobody() {
    let group = Group::new("abc", "");
    let [mut a, mut b, mut c] = group.form();
    let mut twin = group.outsider("b", &group.peers("b"));
    twin.tell("from the twin\n");
    assert_eq!(twin.exit(), Some(1));
    assert!(twin.errors().contains("error: duplicate name"));
    assert_eq!(twin.await_event("unconfirmed")["data"], "from the twin");
    assert_eq!(a.errors().matches("duplicate name").count(), 1);

    b.tell("from b\n");
    c.await_deliveries(1);
    assert_eq!((c.texts_from("b"), a.events("view").len()), (vec!["from b".into()], 1));
}

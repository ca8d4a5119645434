//! Peers that do not match, links that fail quietly, and connections that should not be there.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread::{self, JoinHandle},
};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::{Group, Signal, exchange, free_address, wait_for, wait_until};

const PREAMBLE: &[u8] = b"ordercast\x01\x00";

#[test]
fn only_the_peer_that_differs_is_refused_and_both_sides_say_why() {
    let group = Group::new("ab", "");
    let [mut a, mut b] = group.form();
    let (join, founder) = (format!("--join {}", a.address), format!("--peer a={}", a.address));
    for (flags, setting, ours, theirs) in [
        (format!("{join} --order vote"), "order", "sequencer", "vote"),
        (format!("{join} --safe"), "safe delivery", "off", "on"),
        (format!("{join} --max-message-bytes 9"), "message size limit", "16777216", "9"),
        (format!("{join} --group other"), "group", "default", "other"),
        (founder, "list of founders", "a b", "a x"),
    ] {
        let x = group.outsider("x", &flags);
        a.await_complaint(&format!("with x: its {setting} is `{theirs}`, and here it is `{ours}`"));
        x.await_complaint(&format!("with a: its {setting} is `{ours}`, and here it is `{theirs}`"));
    }
    b.tell("still here\n");
    a.await_deliveries(1);
    assert_eq!(a.events("view").len(), 1);
}

#[test]
fn an_unknown_wire_version_is_refused_whichever_side_dials() {
    let (group, future) = (Group::new("a", ""), TcpListener::bind(free_address()).unwrap());
    let x = group.outsider("x", &format!("--join {}", future.local_addr().unwrap()));
    let (dialled, _) = future.accept().unwrap();
    for mut stream in [dialled, TcpStream::connect(x.address).unwrap()] {
        let mut answer = Vec::new();
        stream.write_all(b"ordercast\x07\x00").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        assert_eq!(answer, b"ordercast\x02\x00", "the other side learns this version too");
    }
    wait_until("both complaints", || x.errors().matches("wire version 7").count() == 2);
}

#[test]
fn a_founder_at_the_wrong_address_is_named() {
    let group = Group::new("abc", "");
    let (b, c) = (group.addresses["b"], group.addresses["c"]);
    let _b = group.start("b");
    let a = group.outsider("a", &format!("--peer b={c} --peer c={b}"));
    a.await_complaint("c was expected at that address, and b answered");
    let itself = group.spawn("x", c, &format!("--peer y={c}"), |_| {});
    itself.await_complaint("y was expected at that address, and x answered");
}

#[test]
fn groups_that_were_founded_apart_do_not_merge() {
    let group = Group::new("ab", "");
    let [mut a, mut b] = group.form();
    b.signal(Signal::TERM);
    a.await_view("a");
    assert_eq!(b.exit(), Some(0));
    a.signal(Signal::STOP);
    let elsewhere = free_address();
    let flags = format!("--peer a={elsewhere} --peer b={}", b.address);
    let mut others =
        [("a", elsewhere), ("b", b.address)].map(|(n, at)| group.spawn(n, at, &flags, |_| {}));
    others[1].await_view("ab");
    a.signal(Signal::CONT);
    a.await_complaint("founded separately");
    others[1].await_complaint("founded separately");
}

#[test]
fn half_open_links_are_replaced_before_anyone_is_excluded() {
    let group = Group::new("abc", "").proxied();
    let [mut a, mut b, mut c] = group.form();
    group.network.as_ref().unwrap().forget_connections();
    b.tell("through a new link\n");
    for member in [&mut a, &mut b, &mut c] {
        member.await_deliveries(1);
        assert_eq!(member.events("view").len(), 1);
    }
}

#[test]
fn a_peer_that_stops_reading_blocks_no_other() {
    let group = Group::new("abc", "--order consensus");
    let [mut a, mut b, mut c] = group.form();
    c.signal(Signal::STOP);
    // Far more than the sockets and the queue to c can hold.
    a.tell(("x".repeat(20_000) + "\n").repeat(2000));
    b.await_deliveries(2000);
    assert!(a.peak_memory_mib() < 64 && b.peak_memory_mib() < 64);
    c.signal(Signal::CONT);
    a.tell("welcome back\n");
    wait_until("c to catch up", || {
        c.delivered() > 0 && c.deliveries().any(|d| d["position"] == 2001)
    });
}

#[test]
fn idle_and_garbage_connections_keep_nobody_out_under_a_memory_cap() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let group = Group::new("ab", "");
    // Otherwise the C library reserves 64 MiB of addresses for each thread, and uses none of it.
    let mut a = group.start_with("a", "", |command| _ = command.env("MALLOC_ARENA_MAX", "1"));
    for (resource, limit) in [(Resource::As, 256 << 20), (Resource::Nofile, 256)] {
        let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
        prlimit(Some(Pid::from_child(&a.child)), resource, limit).unwrap();
    }
    let mut b = group.start("b");
    a.await_view("ab");
    b.stream(usize::MAX);

    let connect = || TcpStream::connect(a.address).unwrap();
    let _idle: Vec<_> = (0..1000).map(|_| connect()).collect();
    for claim in [u32::MAX, 3 << 30, 40_000].repeat(30) {
        let mut stream = connect();
        stream.write_all(&[PREAMBLE, &claim.to_le_bytes()].concat()).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    a.await_complaint("a frame over the limit");

    let mut c = group.join("c", &a);
    c.await_deliveries(1000);
    let delivered = a.delivered();
    a.await_deliveries(delivered + 1000);
    assert!(a.peak_memory_mib() < 32, "{} MiB", a.peak_memory_mib());
}

#[test]
fn a_longer_failure_timeout_keeps_a_paused_member_in_the_group() {
    let group = Group::new("abc", "--failure-timeout-ms 600000");
    let [mut a, _b, mut c] = group.form();
    c.signal(Signal::STOP);
    wait_until("c to be silent for twice the default", || {
        a.status()["peers"][1]["silent_seconds"].as_f64().is_some_and(|seconds| seconds > 4.0)
    });
    c.signal(Signal::CONT);
    a.tell("still with us\n");
    c.await_deliveries(1);
    assert_eq!((a.events("view").len(), c.events("excluded").len()), (1, 0));
}

/// Takes the next connection, and joins it to `to` until either side ends it.
fn balance(listener: &TcpListener, to: SocketAddr) -> (TcpStream, [JoinHandle<()>; 2]) {
    listener.set_nonblocking(true).unwrap();
    let (client, server) =
        (wait_for("a dial", || listener.accept().ok()).0, TcpStream::connect(to).unwrap());
    // On some systems it takes after its listener.
    client.set_nonblocking(false).unwrap();
    let pumps = [(&client, &server), (&server, &client)].map(|(from, to)| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            _ = io::copy(&mut from, &mut to);
            _ = to.shutdown(Shutdown::Both);
        })
    });
    (client, pumps)
}

#[test]
fn a_member_outlives_a_connection_through_a_load_balancer_that_then_leads_to_another() {
    const PATIENT: &str = "--failure-timeout-ms 20000";
    let (group, balancer) = (Group::new("ab", PATIENT), TcpListener::bind(free_address()).unwrap());
    let [mut a, mut b] = group.form();
    let mut c =
        group.outsider("c", &format!("{PATIENT} --join {}", balancer.local_addr().unwrap()));
    let (to_a, _) = balance(&balancer, a.address);
    c.await_view("abc");
    // Otherwise a dial for its name might mend the link first.
    a.signal(Signal::STOP);
    to_a.shutdown(Shutdown::Both).unwrap();
    let (_, pumps) = balance(&balancer, b.address);
    wait_until("c to hang up on b, with which it has a link", || {
        pumps.iter().all(JoinHandle::is_finished)
    });
    a.signal(Signal::CONT);
    exchange(&mut [&mut a, &mut b, &mut c]);
    assert_eq!([&mut a, &mut b, &mut c].map(|it| it.events("view").len()), [2, 2, 1]);
}

//! Hosts that have several addresses.

use std::{net::SocketAddr, process::Command};

use ordercast::Keyring;

use crate::{
    cluster::{Cluster, Gossiping},
    support::{BINARY, Process, wait_for},
};

/// The port of a process that was told to pick one.
fn port(process: &Process) -> u16 {
    wait_for("the address in the log", || {
        let log = process.errors();
        log.split_once("started at ")?.1.split_once('\n')?.0.parse::<SocketAddr>().ok()
    })
    .port()
}

/// The system answers from 127.0.0.1, whichever of its loopback addresses was asked.
#[test]
fn with_a_key_a_node_is_reached_although_it_answers_from_another_address() {
    let mut cluster = Cluster::new();
    Keyring::create(cluster.path("key")).unwrap();
    let key = format!("--key-file {}", cluster.path("key"));
    let mut b = cluster.start_at("b", "0.0.0.0:0".parse().unwrap(), &key, |_| {});
    let (listen, silent) = (SocketAddr::from(([0; 4], port(&b))), cluster.seed);
    let advertised = SocketAddr::from(([127, 0, 0, 2], listen.port()));
    cluster.seed = advertised;
    let mut a = cluster.start("a", &key);
    cluster.seed = silent;
    for life in ["first", "second"] {
        b.kill();
        b = cluster.start_at("b", listen, &format!("{key} --advertise {advertised}"), |_| {});
        a.tell(format!("publish {life}\n"));
        b.await_message(life);
        a.await_member("b", "alive");
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn the_ipv6_wildcard_takes_ipv4_whatever_the_default_of_the_system() {
    let cluster = Cluster::new();
    let start = |name: &str, launcher: &[&str], flags: &str| {
        let mut command = Command::new(launcher[0]);
        command
            .args(&launcher[1..])
            .args([BINARY, "gossip", "--name", name])
            .args(flags.split(' '));
        Process::spawn(name, cluster.seed, cluster.path(name).as_ref(), command, |_| {})
    };
    let set_up = r#"ip link set lo up && echo 1 > /proc/sys/net/ipv6/bindv6only && exec "$@""#;
    let mut a = start(
        "a",
        &["unshare", "--net", "sh", "-c", set_up, "sh"],
        "--listen [::]:7101 --insecure",
    );
    a.get("ready");
    let namespace = format!("--net=/proc/{}/ns/net", a.child.id());
    let mut b =
        start("b", &["nsenter", &namespace], "--listen 127.0.0.1:7102 --seed 127.0.0.1:7101");
    b.await_member("a", "alive");
    b.tell("publish over IPv4\n");
    a.await_message("over IPv4");
    assert!(!b.errors().contains("cannot send"), "{}", b.errors());
}

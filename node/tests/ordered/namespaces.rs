//! Members in network namespaces of their own, with real packet loss and partitions.
//!
//! As root, with iproute2 and nftables:
//! `cargo test -p ordercast --test ordered -- --ignored namespaces::`.

use std::process::Command;

use crate::support::{Group, ORDERS, Process, expect, wait_until};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Three hosts on a switch, which has a namespace too. Nothing touches the machine's own network.
struct Hosts {
    prefix: String,
}

fn ip(words: &str) {
    let status = Command::new("ip").args(words.split_whitespace()).status().expect("iproute2");
    assert!(status.success(), "`ip {words}` failed: this test needs root and nftables");
}

impl Hosts {
    fn new() -> Self {
        let hosts = Self { prefix: format!("ordercast-{}-", std::process::id()) };
        let switch = format!("{}switch", hosts.prefix);
        ip(&format!("netns add {switch}"));
        ip(&format!("-n {switch} link add bridge0 up type bridge"));
        for (name, number) in NAMES.into_iter().zip(1..) {
            let host = format!("{}{name}", hosts.prefix);
            ip(&format!("netns add {host}"));
            ip(&format!(
                "-n {switch} link add to-{name} up master bridge0 type veth peer eth0 netns {host}"
            ));
            ip(&format!("-n {host} address add 10.0.0.{number}/24 dev eth0"));
            ip(&format!("-n {host} link set eth0 up"));
            let nft = format!("netns exec {host} nft add");
            ip(&format!("{nft} table ip loss"));
            ip(&format!("{nft} chain ip loss input {{ type filter hook input priority 0 ; }}"));
            ip(&format!("{nft} rule ip loss input numgen random mod 100 < 2 drop"));
        }
        hosts
    }

    /// The host sees no change in its own link: packets just vanish.
    fn cut_off(&self, name: &str) {
        ip(&format!("-n {}switch link set to-{name} nomaster", self.prefix));
    }

    fn reconnect(&self, name: &str) {
        ip(&format!("-n {}switch link set to-{name} master bridge0", self.prefix));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in NAMES.into_iter().chain(["switch"]) {
            let _ = Command::new("ip")
                .args(["netns", "del", &format!("{}{name}", self.prefix)])
                .status();
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_majority_goes_on_through_loss_and_a_partition_and_the_rest_come_back() {
    let hosts = Hosts::new();
    for order in ORDERS {
        let mut group = Group::new("abc", &format!("--order {order} --key-file {{dir}}/key"));
        group.launcher = format!("ip netns exec {}{{name}}", hosts.prefix);
        for (address, number) in group.addresses.values_mut().zip(1..) {
            *address = ([10, 0, 0, number], 7001).into();
        }
        expect(&format!("keygen {}", group.path("key").display()), 0, "wrote");
        partition_and_heal(&hosts, order, group.form());
    }
}

fn partition_and_heal(hosts: &Hosts, order: &str, [mut a, mut b, mut c]: [Process; 3]) {
    b.stream(300);
    a.await_deliveries(5000);
    hosts.cut_off("a");
    a.tell("from the minority\n");
    c.await_deliveries(30_000);
    a.await_complaint("waiting for");
    hosts.reconnect("a");

    if matches!(order, "sequencer" | "vote") {
        a.await_event("excluded");
        c.await_view("abc");
    }
    a.tell("healed\n");
    for member in [&a, &b, &c] {
        wait_until(format!("a's return under {order}"), || {
            member.texts_from("a").contains(&"healed".into())
        });
    }
    wait_until("a to catch up", || {
        a.delivered() == c.delivered() || !a.events("snapshot").is_empty()
    });
    assert_eq!(c.texts_from("b").len(), 30_000);
    b.await_deliveries(c.delivered());
    Group::check("--complete", [&a, &b, &c]);
}

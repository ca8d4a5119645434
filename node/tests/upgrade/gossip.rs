//! A gossip cluster is upgraded one node at a time, while the other two count and publish.

use std::{cell::Cell, process::Command};

use tempfile::TempDir;

use crate::{
    release::RELEASE,
    support::{BINARY, Process, free_address, wait_for, wait_until},
};

fn total(node: &mut Process) -> u64 {
    let asked = node.events("value").len();
    node.tell("get hits\n");
    wait_for("a value", || node.events("value").get(asked)?["value"].as_u64())
}

#[test]
#[ignore = "builds the first release"]
fn a_gossip_cluster_is_upgraded_one_node_at_a_time_under_load() {
    let (directory, addresses) = (TempDir::new().unwrap(), [(); 3].map(|()| free_address()));
    let start = |index: usize, binary: &str| {
        let (name, seed) = (["a", "b", "c"][index], addresses[(index + 1) % 3]);
        let flags = format!("gossip --name {name} --listen {} --seed {seed}", addresses[index]);
        let mut command = Command::new(binary);
        command.args(flags.split(' ')).arg("--data-dir").arg(directory.path().join(name));
        let log = directory.path().join(format!("{name}-{}.log", binary == BINARY));
        Process::spawn(name, addresses[index], &log, command, |_| {})
    };
    let mut nodes = [0, 1, 2].map(|index| start(index, &RELEASE));
    nodes.iter_mut().for_each(|node| node.tell("add hits 1\n"));
    let mut sum = 3;
    for index in 0..3 {
        nodes.iter_mut().for_each(|node| wait_until("the sum", || total(node) == sum));
        let [node, one, other] =
            nodes.get_disjoint_mut([0, 1, 2].map(|it| (index + it) % 3)).unwrap();
        let (earlier, mut published) = (other.events("message").len(), 0);
        let mut load = || {
            one.tell(format!("add hits 1\npublish {index} {published}\n"));
            other.tell("add hits 1\n");
            (sum, published) = (sum + 2, published + 1);
        };
        node.signal(crate::support::Signal::TERM);
        wait_until("the old node to end", || (load(), node.child.try_wait().unwrap()).1.is_some());
        *node = start(index, BINARY);
        wait_until("the new node to hear", || (load(), node.events("message").len()).1 > 50);
        wait_until("every message", || other.events("message").len() >= earlier + published);
    }
    nodes.iter_mut().for_each(|node| wait_until("the sum", || total(node) == sum));
}

#[test]
#[ignore = "builds the first release"]
fn deletion_waits_for_the_last_node_of_the_release_and_one_that_returns_brings_no_key_back() {
    let (directory, seed) = (TempDir::new().unwrap(), free_address());
    let starts = Cell::new(0);
    let start = |name: &str, binary: &str| {
        let address = if name == "a" { seed } else { free_address() };
        let mut command = Command::new(binary);
        command.args(format!("gossip --name {name} --listen {address} --seed {seed}").split(' '));
        command.arg("--data-dir").arg(directory.path().join(name));
        command.args((binary == BINARY).then_some("--tombstone-seconds=2"));
        let log = directory.path().join(format!("{}.log", starts.replace(starts.get() + 1)));
        Process::spawn(name, address, &log, command, |_| {})
    };
    let (mut a, mut b) = (start("a", BINARY), start("b", &RELEASE));
    [&mut a, &mut b].into_iter().for_each(|node| node.tell("add hits 1\n"));
    [&mut a, &mut b].into_iter().for_each(|node| wait_until("the sum", || total(node) == 2));
    a.tell("delete hits\n");
    assert!(a.await_event("error")["message"].as_str().unwrap().ends_with("tombstone time: b"));

    // Until a key is deleted, the release can take the directory back.
    a.stop();
    a = start("a", &RELEASE);
    assert_eq!(total(&mut a), 2);
    [&mut a, &mut b].into_iter().for_each(Process::stop);
    a = start("a", BINARY);
    a.tell("delete hits\n");
    assert_eq!(total(&mut a), 0);

    b = start("b", &RELEASE);
    b.tell("add hits 1\npublish still heard\n");
    assert_eq!(a.await_event("cannot_delete")["name"], "b");
    a.await_event("message");
    assert_eq!([total(&mut a), total(&mut b)], [0, 3]);
    assert!(!b.errors().contains("does not decode"), "{}", b.errors());
    b.stop();
    b = start("b", BINARY);
    wait_until("the key to go", || total(&mut b) == 0);
    assert_eq!(total(&mut a), 0);

    a.stop();
    a = start("a", &RELEASE);
    assert_eq!(a.exit(), Some(1));
    a.await_complaint("format 2");
}

//! A gossip cluster is upgraded one node at a time, while the other two count and publish.

use std::process::Command;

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

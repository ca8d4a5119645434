//! Keys are deleted or expire, their memory is given back, and none of them returns.

mod absence;
mod alone;
mod campaign;
mod damage;
mod disk;
mod expiry;
mod keys;
mod opting_in;
mod voters;

use std::time::Duration;

use ordercast_gossip::{Config, Event, State};

use crate::cluster::{Cluster, Counter, config, lan, seconds};

const TOMBSTONE_TIME: Duration = seconds(20);

fn opted_in() -> Config {
    config(|it| it.tombstone_time = Some(TOMBSTONE_TIME))
}

/// Nodes that have each counted 1 at each of `keys`, and agree on that.
fn counted(size: u32, keys: &[&str]) -> Cluster {
    let mut cluster = Cluster::formed(size, opted_in(), lan(0.05), 1);
    for key in keys {
        (0..size).for_each(|at| cluster.count(at, key, 1));
    }
    cluster
        .until(seconds(20), "all count", |it| keys.iter().all(|key| it.all_read(key, size.into())));
    // Meanwhile they all become voters.
    cluster.run(seconds(3));
    cluster
}

impl<V: State> Cluster<V> {
    fn delete(&mut self, at: u32, key: &str) {
        self.with(at, |node, _| node.delete(key)).unwrap();
    }

    /// Runs until `nodes` hold no tombstone, and returns how long that took.
    fn forget(&mut self, nodes: &[u32]) -> Duration {
        self.until(4 * TOMBSTONE_TIME, "tombstones are forgotten", |it| {
            nodes.iter().all(|&at| it.node(at).stats().tombstones == 0)
        })
    }

    /// The running nodes that have reported that they set their stores aside.
    fn set_aside(&self) -> Vec<u32> {
        let is_report = |event: &Event<u32>| matches!(event, Event::SetAside { .. });
        let nodes = self.sim.layers().map(|(&at, _)| at);
        nodes.filter(|&at| self.logs[at as usize].warnings.iter().any(is_report)).collect()
    }
}

impl Cluster {
    fn read(&self, at: u32, key: &str) -> Option<u128> {
        self.node(at).get(key).map(Counter::value)
    }

    fn all_lack(&self, key: &str) -> bool {
        self.sim.layers().all(|(_, node)| node.get(key).is_none())
    }

    /// Runs for two tombstone times, and then until no node has `key`. Meanwhile it must not appear
    /// at any of `nodes`.
    #[track_caller]
    fn stays_deleted(&mut self, key: &str, nodes: &[u32]) {
        for step in 0..800 {
            if step >= 400 && self.all_lack(key) {
                break;
            }
            self.run(TOMBSTONE_TIME / 200);
            assert!(nodes.iter().all(|&at| self.read(at, key).is_none()), "{key} came back");
        }
        assert!(self.all_lack(key), "{key} is still somewhere");
    }
}

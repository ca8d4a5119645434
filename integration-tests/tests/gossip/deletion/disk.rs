//! Storage for a simulated node, which learns only what the node says is unsaved.

use std::{collections::BTreeMap, sync::Arc};

use ordercast_gossip::{Gossip, State};

use crate::cluster::{Cluster, name};

#[derive(Debug, Default, Clone)]
pub(super) struct Disk {
    values: BTreeMap<Arc<str>, Vec<u8>>,
    fates: BTreeMap<Arc<str>, Vec<u8>>,
    history: Option<Vec<u8>>,
}

impl Disk {
    /// Of a node that has never been saved.
    pub(super) fn of<V: State>(cluster: &mut Cluster<V>, at: u32) -> Self {
        let mut disk = Self::default();
        cluster.with(at, |node, _| disk.save(node));
        disk
    }

    pub(super) fn save<V: State>(&mut self, node: &mut Gossip<u32, V>) {
        while let Some(key) = node.poll_unsaved() {
            let value = node.get(&key).map(|value| postcard::to_allocvec(value).unwrap());
            for (table, bytes) in [(&mut self.values, value), (&mut self.fates, node.fate(&key))] {
                match bytes {
                    Some(bytes) => table.insert(key.clone(), bytes),
                    None => table.remove(&key),
                };
            }
        }
        self.history = node.poll_unsaved_history().or(self.history.take());
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        let deleted = self.fates.keys().filter(|key| !self.values.contains_key(*key));
        self.values.keys().chain(deleted).map(|key| &**key)
    }

    /// Starts node `at` from this disk, with every node as a seed.
    pub(super) fn start<V: State>(&self, cluster: &mut Cluster<V>, at: u32) {
        cluster.start(at, name(at), (0..cluster.logs.len() as u32).collect());
        cluster.with(at, |node, _| {
            for (key, value) in &self.values {
                node.restore(key, postcard::from_bytes(value).unwrap());
            }
            self.fates.iter().for_each(|(key, fate)| node.restore_fate(key, fate).unwrap());
            self.history.iter().for_each(|history| node.restore_history(history).unwrap());
            let has_dropped_tombstones = !self.fates.is_empty() && node.stats().tombstones == 0;
            assert!(has_dropped_tombstones || node.poll_unsaved().is_none());
        });
    }
}

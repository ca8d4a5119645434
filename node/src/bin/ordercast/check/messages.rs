//! The runs that the logs mention, and a fingerprint of each message's content.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
};

const PAGE: u64 = 256;

/// A run, numbered in the order of first mention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RunIndex(u32);

#[derive(Default)]
pub(super) struct Messages {
    indices: HashMap<String, RunIndex>,
    /// Each run as a fault names it. That is also its key in `indices`.
    runs: Vec<String>,
    key: String,
    /// In pages, since a log that starts at a snapshot can start at any number. Zero is "unseen".
    fingerprints: HashMap<(RunIndex, u64), Box<[u32; PAGE as usize]>>,
    hasher: RandomState,
}

impl Messages {
    pub(super) fn run(&mut self, from: &str, run: &str) -> RunIndex {
        self.key.clear();
        self.key.extend([from, " (run ", run, ")"]);
        self.indices.get(&self.key).copied().unwrap_or_else(|| {
            let index = RunIndex(self.runs.len() as u32);
            self.runs.push(self.key.clone());
            self.indices.insert(self.key.clone(), index);
            index
        })
    }

    /// Notes a message's content. Returns false if it had another before.
    pub(super) fn agrees(&mut self, run: RunIndex, seq: u64, content: impl Hash) -> bool {
        let fingerprint = (self.hasher.hash_one(content) as u32).max(1);
        let page = self.fingerprints.entry((run, seq / PAGE));
        let known = &mut page.or_insert_with(|| Box::new([0; _]))[(seq % PAGE) as usize];
        [0, fingerprint].contains(&std::mem::replace(known, fingerprint))
    }

    pub(super) fn describe(&self, run: RunIndex, seq: u64) -> String {
        format!("message {seq} of {}", self.runs[run.0 as usize].escape_debug())
    }
}

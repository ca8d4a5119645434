//! Two maps in memory: one that is copied whole, and one that is copied cheaply.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use ordercast::{Bytes, Context, Machine, Parts, StateMachine};

use crate::stored::Pairs;

const SHARDS: usize = 16_384;

/// The longest that [`Whole`] has taken for its copy, in microseconds.
pub(crate) static LONGEST_COPY: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Whole {
    pub(crate) map: BTreeMap<String, Box<str>>,
    pub(crate) slowness: Duration,
}

impl StateMachine for Whole {
    type Command = Pairs;
    type Output = ();
    type Snapshot = BTreeMap<String, Box<str>>;

    fn apply(&mut self, pairs: Pairs) {
        self.map.extend(
            pairs.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value).into())),
        );
    }

    fn snapshot(&self) -> Self::Snapshot {
        let (start, copy) = (Instant::now(), self.map.clone());
        LONGEST_COPY.fetch_max(start.elapsed().as_micros() as u64, Relaxed);
        copy
    }

    fn restore(&mut self, map: Self::Snapshot) {
        thread::sleep(self.slowness);
        self.map = map;
    }
}

/// A shard is copied only when it changes while a snapshot has it.
pub(crate) struct Sharded {
    shards: Vec<Arc<BTreeMap<String, Box<[u8]>>>>,
    slowness: Duration,
}

impl Sharded {
    pub(crate) fn new(slowness: Duration) -> Self {
        Self { shards: vec![Arc::default(); SHARDS], slowness }
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum()
    }

    fn insert(&mut self, (key, value): (String, Bytes)) {
        let shard = BuildHasherDefault::<DefaultHasher>::default().hash_one(&key) as usize % SHARDS;
        Arc::make_mut(&mut self.shards[shard]).insert(key, Vec::from(value).into());
    }

    fn parts(&self) -> Parts<Pairs> {
        let shards = Vec::from_iter(self.shards.iter().filter(|it| !it.is_empty()).cloned());
        Box::new(shards.into_iter().map(|it| {
            it.iter().map(|(key, value)| (key.clone(), Bytes::copy_from_slice(value))).collect()
        }))
    }
}

impl Machine for Sharded {
    type Command = Pairs;
    type Output = ();
    type Snapshot = Pairs;

    fn apply(&mut self, pairs: Pairs, _: &mut Context<'_>) {
        pairs.into_iter().for_each(|pair| self.insert(pair));
    }

    fn snapshot_parts(&self, _: u32) -> Option<Parts<Pairs>> {
        Some(self.parts())
    }

    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = Pairs>) {
        thread::sleep(self.slowness);
        *self = Self::new(self.slowness);
        parts.flatten().for_each(|pair| self.insert(pair));
    }

    fn snapshot(&self) -> Pairs {
        self.parts().flatten().collect()
    }

    fn restore(&mut self, pairs: Pairs) {
        self.restore_parts(&mut std::iter::once(pairs));
    }
}

//! The timers that a machine has set.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, Serializer};

use crate::Timestamp;

#[derive(Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<u64, Timestamp>")]
pub(crate) struct Timers {
    by_key: BTreeMap<u64, Timestamp>,
    by_time: BTreeSet<(Timestamp, u64)>,
}

impl Timers {
    pub(crate) fn set(&mut self, key: u64, due: Timestamp) {
        self.cancel(key);
        self.by_key.insert(key, due);
        self.by_time.insert((due, key));
    }

    pub(crate) fn cancel(&mut self, key: u64) {
        if let Some(due) = self.by_key.remove(&key) {
            self.by_time.remove(&(due, key));
        }
    }

    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(due, _)| *due)
    }

    /// Takes the earliest timer that is due at `now`.
    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<u64> {
        let &(_, key) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        self.cancel(key);
        Some(key)
    }
}

impl From<BTreeMap<u64, Timestamp>> for Timers {
    fn from(by_key: BTreeMap<u64, Timestamp>) -> Self {
        Self { by_time: by_key.iter().map(|(key, due)| (*due, *key)).collect(), by_key }
    }
}

impl Serialize for Timers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.by_key.serialize(serializer)
    }
}

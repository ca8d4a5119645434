//! Many deadlines on one timer, so that a ready-made machine takes only one of its host's keys.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Context, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Ord + Deserialize<'de>"))]
pub(crate) struct Deadlines<T> {
    pub(crate) timer_key: u64,
    due: BTreeSet<(Timestamp, T)>,
}

impl<T: Ord> Deadlines<T> {
    pub(crate) fn new(timer_key: u64) -> Self {
        Self { timer_key, due: BTreeSet::new() }
    }

    pub(crate) fn insert(&mut self, due: Timestamp, item: T) {
        self.due.insert((due, item));
    }

    pub(crate) fn remove(&mut self, due: Timestamp, item: T) {
        self.due.remove(&(due, item));
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<T> {
        self.due.first().filter(|(due, _)| *due <= now)?;
        self.due.pop_first().map(|(_, item)| item)
    }

    /// Sets the timer to the earliest deadline. Call it after any change.
    pub(crate) fn arm(&self, context: &mut Context<'_>) {
        match self.due.first() {
            Some((due, _)) => context.set_timer(self.timer_key, due.since(context.time())),
            None => context.cancel_timer(self.timer_key),
        }
    }
}

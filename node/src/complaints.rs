//! Warnings that repeat, logged once.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// How long a warning is not logged again after it last applied.
const MEMORY: Duration = Duration::from_secs(60);
/// How long a warning stays in the status.
const RECENT: Duration = Duration::from_secs(10);
/// Bounds both the memory and the log lines that others can cause.
pub(crate) const MAX_DISTINCT: usize = 32;

/// Each recent warning, and when it last applied.
#[derive(Default)]
pub(crate) struct Complaints(BTreeMap<String, Instant>);

impl Complaints {
    /// Logs `text`, unless it has applied within the last minute.
    pub(crate) fn raise(&mut self, now: Instant, text: String) {
        self.0.retain(|_, last| now - *last < MEMORY);
        if let Some(last) = self.0.get_mut(&text) {
            *last = now;
        } else if self.0.len() < MAX_DISTINCT {
            tracing::warn!("{text}");
            self.0.insert(text, now);
        }
    }

    /// The warnings that still seem to apply.
    pub(crate) fn current(&self, now: Instant) -> impl Iterator<Item = String> {
        let recent = self.0.iter().filter(move |(_, last)| now - **last < RECENT);
        recent.map(|(text, _)| text.clone())
    }
}

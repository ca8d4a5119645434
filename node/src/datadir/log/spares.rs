//! The files of old segments, which a log that grows quickly writes over.
//!
//! A file system takes about twice as long to sync a file that grows. A log that grows slowly does not
//! notice, and gives its space back at once.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::datadir::volume::Held;

/// No more files are kept than the log has filled in this time.
const RECENT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Spares {
    files: Vec<Arc<Held>>,
    filled: VecDeque<Instant>,
}

impl Spares {
    pub(super) fn note_filled(&mut self, now: Instant) {
        self.filled.push_back(now);
    }

    /// Takes the files that a durable manifest no longer lists, and deletes those that are too many.
    pub(super) fn keep(&mut self, now: Instant, files: impl Iterator<Item = Arc<Held>>) {
        self.filled.retain(|at| now - *at < RECENT);
        let files = files.inspect(|file| file.set_listed(false));
        // A backup may still be reading one.
        self.files.extend(files.filter(|file| Arc::strong_count(file) == 1));
        self.files.truncate(self.filled.len());
    }

    /// Dropping it deletes whatever has its name by then.
    pub(super) fn take(&mut self) -> Option<Arc<Held>> {
        self.files.pop()
    }
}

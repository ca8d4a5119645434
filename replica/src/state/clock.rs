//! The agreed time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// How far a command may take the agreed time beyond what two clocks have confirmed. It is thus the
/// most by which one wrong clock can put the time ahead.
const MOST_LEAD: Duration = Duration::from_secs(1);

/// Reports move the time, and so does each command, to the moment when its caller asked. A lease that
/// starts at a command thus never starts before its holder began to count.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    confirmed: Timestamp,
    now: Timestamp,
}

impl Clock {
    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn confirmed(&self) -> Timestamp {
        self.confirmed
    }

    /// The latest time that a command can move the clock to. It never falls.
    pub(crate) fn limit(&self) -> Timestamp {
        self.confirmed + MOST_LEAD
    }

    pub(crate) fn confirm(&mut self, time: Timestamp) {
        self.confirmed = self.confirmed.max(time);
        self.now = self.now.max(time);
    }

    pub(crate) fn advance_to(&mut self, asked: Timestamp) {
        self.now = self.now.max(asked.min(self.limit()));
    }
}

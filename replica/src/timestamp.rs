use std::{
    ops::Add,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

/// A moment on the calendar, to the microsecond. Unlike a [`SystemTime`], it offers no way to read
/// a clock, so a machine can keep and compare these safely.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// The start of 1970, in UTC.
    pub const UNIX_EPOCH: Self = Self(0);

    /// How long after `earlier` this is, or zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn back(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    /// Saturates, so `Duration::MAX` works as "never".
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl From<SystemTime> for Timestamp {
    /// A time before 1970 becomes [`UNIX_EPOCH`](Self::UNIX_EPOCH).
    fn from(time: SystemTime) -> Self {
        Self::UNIX_EPOCH + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

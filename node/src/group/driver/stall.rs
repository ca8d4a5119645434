//! Notices when a member waits without getting anywhere, and logs each cause once.

use std::time::{Duration, Instant};

use crate::{Reason, Status};

/// Shorter waits are part of normal operation, or of a failover that is going well.
const WORTH_LOGGING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Stall {
    since: Option<Instant>,
    delivered: u64,
    /// The causes logged in this stall. A lost sequencer may turn out to be a lost majority.
    logged: Vec<Option<Reason>>,
}

impl Stall {
    /// How long the member has been waiting with no delivery, by the samples given so far.
    pub(super) fn measure(&mut self, now: Instant, waiting: bool, delivered: u64) -> Duration {
        if !waiting || delivered != self.delivered {
            if !std::mem::take(&mut self.logged).is_empty() {
                tracing::info!("no longer stalled");
            }
            self.since = None;
        }
        self.delivered = delivered;
        if waiting { now - *self.since.get_or_insert(now) } else { Duration::ZERO }
    }

    pub(super) fn log_once(&mut self, status: &Status) {
        let cause = status.waits.first().map(|wait| wait.reason);
        if status.stalled_for >= WORTH_LOGGING && !self.logged.contains(&cause) {
            self.logged.push(cause);
            tracing::warn!("{status}");
        }
    }
}

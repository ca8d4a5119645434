//! How many bytes each group may have under way, while others on its endpoint have traffic too.
//!
//! A group's own buffer is sized to keep the endpoint at work by itself. A hundred full ones add
//! only delay and memory, and every message would leave the cache between two steps of its way.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::hello::ChannelId;

/// What the busy groups divide among themselves.
const TOTAL_BYTES: usize = 2 * 1024 * 1024;
/// Enough for acknowledgements to come without their delay, and little enough that a peer works it
/// off before a quiet group has waited long.
const LARGEST_SHARE: usize = 256 * 1024;
/// A longer path holds more, so both are granted again for each such part of its round trip.
const ROUND_TRIP_STEP: Duration = Duration::from_millis(1);
/// How long after its last delivery a group counts as having traffic.
const RECENT: Duration = Duration::from_secs(1);
/// What the groups whose logs grow divide among themselves, and the least that each keeps.
const TOTAL_LOG_BYTES: u64 = 32 << 20;
const LEAST_LOG_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Budget {
    busy: BTreeSet<ChannelId>,
    growing: BTreeSet<ChannelId>,
    /// The last two groups to deliver, latest first, and when each did.
    deliverers: [Option<(ChannelId, Instant)>; 2],
    /// That of the longest path when it is empty, or [`Duration::MAX`] if one has not been timed.
    pub(super) round_trip: Duration,
    /// Whether more than one group is open.
    pub(super) is_shared: bool,
}

impl Budget {
    pub(super) fn has_busy_groups(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(super) fn note_delivery(&mut self, now: Instant, group: ChannelId) {
        if let Some(other) = self.deliverers[0].replace((group, now)).filter(|it| it.0 != group) {
            self.deliverers[1] = Some(other);
        }
    }

    /// Counts `group` as busy, and gives its share. It has no limit while no other has traffic.
    pub(super) fn claim(&mut self, now: Instant, group: ChannelId) -> usize {
        self.busy.insert(group);
        let is_recent = |&(other, at): &(_, Instant)| other != group && now - at < RECENT;
        if self.busy.len() == 1 && !self.deliverers.iter().flatten().any(is_recent) {
            return usize::MAX;
        }
        let steps = self.round_trip.as_micros() / ROUND_TRIP_STEP.as_micros();
        let share = LARGEST_SHARE.min(TOTAL_BYTES / self.busy.len());
        usize::try_from(share as u128 * (1 + steps)).unwrap_or(usize::MAX)
    }

    pub(super) fn release(&mut self, group: ChannelId) {
        self.busy.remove(&group);
    }

    /// The more logs grow at once, the slower each does, so a share lasts about as long as ever.
    pub(super) fn share_log_memory(&mut self, group: ChannelId, has_grown: bool) -> u64 {
        if !has_grown {
            self.growing.remove(&group);
            return u64::MAX;
        }
        self.growing.insert(group);
        LEAST_LOG_BYTES.max(TOTAL_LOG_BYTES / self.growing.len() as u64)
    }
}

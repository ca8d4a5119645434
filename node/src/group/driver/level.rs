//! Decides when to stop waiting for level 2, and to name the members that keep the group below it.

use std::time::Instant;

use bytes::Bytes;
use ordercast_protocol::{Group, Level};

use super::Driver;
use crate::{NeedsLevel, RecvError, endpoint::Transport, group::switchboard::Gate};

#[derive(Default)]
pub(super) struct LevelWatch {
    /// The level at the last review.
    pub(super) reviewed: Level,
    /// Since when members have been known to lack the level.
    since: Option<Instant>,
    pub(super) verdict: Option<NeedsLevel>,
}

impl<L: Group<Payload = Bytes>, D> Driver<L, D> {
    /// # Errors
    /// This member is to observe, and cannot.
    pub(super) fn review_level(&mut self, transport: &Transport<'_>) -> Result<(), RecvError> {
        let is_kept_out = self.profile.is_observer && self.application.latest_view.is_none();
        self.level.reviewed = self.layer.level();
        let is_open = self.level.reviewed >= Level::SECOND;
        let mut lacking = Vec::new();
        if !is_open && (is_kept_out || self.is_ready()) {
            lacking = self.layer.lacking(Level::SECOND);
            lacking.extend(transport.speakers_of_wire_1().filter(|_| is_kept_out).cloned());
            lacking.sort();
            lacking.dedup();
        }
        // In a new group, all members lack it until they have been heard. A joiner learns of that only
        // when it asks again.
        let (watch, timeout) = (&mut self.level, self.profile.timeouts.takeover);
        let patience = if is_kept_out { timeout * 3 / 2 } else { timeout / 2 };
        watch.since = (!lacking.is_empty()).then(|| watch.since.unwrap_or(self.now));
        let is_settled = watch.since.is_some_and(|since| self.now - since >= patience);
        watch.verdict = is_settled.then_some(NeedsLevel { lacking });
        self.application.handoff.switchboard.set_gate(match watch.verdict.clone() {
            Some(cause) if is_kept_out => return Err(RecvError::NeedsLevel(cause)),
            Some(cause) => Gate::Shut(cause),
            None if is_open => Gate::Open,
            None => Gate::Undecided,
        });
        Ok(())
    }
}

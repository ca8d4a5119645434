//! The settings that concern the application rather than the network.

use std::{collections::BTreeSet, fmt, sync::Arc};

use bytes::Bytes;

use crate::{StartError, driver::handoff::RawEvent};

/// Looks at an event in a data directory before the member starts, and may refuse the start.
pub(crate) type Vet = Arc<dyn Fn(&RawEvent) -> Result<(), StartError> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct ApplicationSettings {
    /// Whether the application has a state, if that is known before it is asked for one.
    pub(crate) has_state: Option<bool>,
    /// The state before any message.
    pub(crate) founding_state: Option<Bytes>,
    /// Deliver here only what every member holds, even if the group's setting is not `safe`.
    pub(crate) safe_here: bool,
    pub(crate) vet: Option<Vet>,
    /// Send nothing after an unconfirmed message until the application says so.
    pub(crate) stop_at_gap: bool,
    /// The positions whose commands a replica does not apply.
    pub(crate) skipped: BTreeSet<u64>,
}

impl crate::Config {
    /// Says that the application has no state, so that this member is never the source of one.
    /// Dropping a [`SnapshotRequest`](crate::SnapshotRequest) says the same, but later.
    pub fn stateless(mut self) -> Self {
        self.application.has_state = Some(false);
        self
    }

    /// Sends nothing that follows an unconfirmed message, so that the group delivers this member's
    /// messages without a gap.
    ///
    /// Once a message is [unconfirmed](crate::Event::Unconfirmed), all that are still queued come
    /// back unconfirmed too, in order. Sends then fail with [`Gap`](crate::SendError::Gap) until
    /// [`Sender::resume`](crate::Sender::resume).
    pub fn stop_at_gap(mut self, stop: bool) -> Self {
        self.application.stop_at_gap = stop;
        self
    }

    /// Makes a [`Replica`](crate::Replica) pass over the commands at these positions, whether or
    /// not it can decode them. Give every member the same, or their states differ. Each call adds
    /// to the list. A plain [`Receiver`](crate::Receiver) still gets every message.
    pub fn skip_positions(mut self, positions: impl IntoIterator<Item = u64>) -> Self {
        self.application.skipped.extend(positions);
        self
    }
}

impl fmt::Debug for ApplicationSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ApplicationSettings");
        fields.field("has_state", &self.has_state).field("stop_at_gap", &self.stop_at_gap);
        fields.field("skipped", &self.skipped).finish_non_exhaustive()
    }
}

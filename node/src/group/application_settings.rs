//! The settings that concern the application rather than the network.

use std::{collections::BTreeSet, fmt, sync::Arc};

use bytes::Bytes;

use crate::{
    StartError,
    datadir::{Preview, Resume, Spooler},
    group::bulletin::Bulletin,
};

/// Looks at what a data directory holds before the member starts, and may refuse the start.
pub(crate) type Vet = Arc<dyn Fn(Preview<'_>) -> Result<(), StartError> + Send + Sync>;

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
    pub(crate) leader_events: bool,
    /// The positions whose commands a replica does not apply.
    pub(crate) skipped: BTreeSet<u64>,
    pub(crate) hold_version: Option<u32>,
    /// The application is a `Machine`, which reports to the other replicas.
    pub(crate) is_machine: bool,
    /// Set if the application is a replica.
    pub(crate) bulletin: Option<Arc<Bulletin>>,
    pub(crate) spooler: Option<Arc<Spooler>>,
    /// Its machine has a stored state, which must not become that of a new group.
    pub(crate) has_history: bool,
    pub(crate) resume: Option<Resume>,
}

impl fmt::Debug for ApplicationSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ApplicationSettings");
        fields.field("has_state", &self.has_state).field("stop_at_gap", &self.stop_at_gap);
        fields.field("skipped", &self.skipped).finish_non_exhaustive()
    }
}

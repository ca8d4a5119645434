use core::time::Duration;

use bytes::Bytes;

use crate::{GroupId, Time};

/// When and how a member founds a group. The default founds at once, and never regroups.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How long a founder first listens for a running group. It must exceed the longest that the
    /// members of one take to dial the founder's address again.
    pub wait: Duration,
    /// What the calendar showed at [`Time::ZERO`], counted from 1970. It dates the [`GroupId`].
    pub calendar: Duration,
    /// Whether a total order starts over from its best survivor, once so many members have
    /// restarted without their state that no majority is left. Other orders always do.
    pub regroup: bool,
    /// The application's state before any message. All founders start from that of the first, by
    /// name, that has one.
    pub state: Option<Bytes>,
}

impl Policy {
    /// Sets [`wait`](Self::wait).
    #[must_use]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Sets [`calendar`](Self::calendar).
    #[must_use]
    pub fn calendar(self, calendar: Duration) -> Self {
        Self { calendar, ..self }
    }

    /// Sets [`regroup`](Self::regroup).
    #[must_use]
    pub fn regroup(self, regroup: bool) -> Self {
        Self { regroup, ..self }
    }

    /// Sets [`state`](Self::state).
    #[must_use]
    pub fn state(self, state: Option<Bytes>) -> Self {
        Self { state, ..self }
    }

    /// The id of a group that is founded `now`.
    pub fn group_id(&self, now: Time, random: u64) -> GroupId {
        GroupId::founded_at(self.calendar.saturating_add(now.since(Time::ZERO)), random)
    }

    /// The id of a group that regroups from `old` now. It is the younger of the two whatever the
    /// calendar shows, so that it yields if `old` turns out to be running after all.
    pub fn successor_id(&self, old: GroupId, now: Time, random: u64) -> GroupId {
        self.group_id(now, random).max(GroupId(old.0.saturating_add(1 + (random >> 40))))
    }
}

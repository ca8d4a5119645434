use core::fmt;

use serde::{Deserialize, Serialize};

/// Says which messages and stored forms a group may use. Each level includes those below it.
///
/// Every member has a *highest* level, which its code supports and its settings allow. A group
/// rises to the lowest of those, at one place in its order, and never falls. A member that has
/// declared nothing counts as [`FIRST`](Self::FIRST).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Level(pub u16);

impl Level {
    /// The level of version 0.1.0, which knows nothing of levels.
    pub const FIRST: Self = Self(1);
    /// It adds machines, causal-only and direct messages, requests, observers and appointments.
    pub const SECOND: Self = Self(2);
    /// The highest level that this version supports.
    pub const NEWEST: Self = Self::SECOND;
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

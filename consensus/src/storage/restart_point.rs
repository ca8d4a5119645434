//! Lets a member start without reading the log that its application has applied already.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    applied::AppliedState,
    log::{Log, LogId, Outline},
};

/// All that a member needs to know of its committed log up to one entry.
///
/// It holds for every later write whose snapshot is not after it. An application that
/// [resumes](crate::Config::resume_after) at its position or later is not shown the entries before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartPoint {
    index: u64,
    position: u64,
    outline: Outline,
    applied: Bytes,
}

impl RestartPoint {
    pub(crate) fn new(log: &Log, applied: &AppliedState) -> Option<Self> {
        let (index, position) = (applied.at().index, applied.position());
        (index > log.base().index && !applied.is_large()).then(|| Self {
            index,
            position,
            outline: log.outline(index),
            applied: applied.encode(),
        })
    }

    /// The index of its last entry.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The position of its last message.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The log from `base` up to here, and what it amounts to.
    pub(super) fn open(self, base: LogId) -> Option<(Log, AppliedState)> {
        let (applied, _) = AppliedState::decode(&self.applied)?;
        let log = Log::from_outline(self.outline, base, applied.at())?;
        ((applied.at().index, applied.position()) == (self.index, self.position))
            .then_some((log, applied))
    }
}

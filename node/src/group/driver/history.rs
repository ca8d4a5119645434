//! Gives a [`History`](crate::History) the entries of the log, a step at a time.

use std::any::Any;

use ordercast_total::consensus::{Consensus, Refill, Replay};
use tokio::sync::oneshot;

use super::{Driver, storage::Disk};
use crate::group::call::Refilled;

impl<L: 'static, D: Disk<L>> Driver<L, D> {
    /// No other layer has a log.
    fn consensus(&self) -> Option<&Consensus> {
        (&self.layer as &dyn Any).downcast_ref()
    }

    pub(super) fn replay(&self, after: u64) -> Option<Box<Replay>> {
        Some(Box::new(self.consensus()?.replay(after)))
    }

    pub(super) fn refill(&self, mut replay: Box<Replay>, answer: oneshot::Sender<Refilled>) {
        let Some(outcome) = self.consensus().map(|layer| layer.refill(&mut replay)) else { return };
        let stored = match &outcome {
            Refill::Stored(indices) => self.disk.read(indices.clone()),
            _ => None,
        };
        _ = answer.send(Refilled { replay, outcome, stored });
    }
}

//! Notices storage that has been put back to an earlier state.
//!
//! Such a member has forgotten votes and entries that others rely on, and its messages repeat the
//! numbers of earlier ones. It cannot tell by itself, but the group can in two ways: the log holds
//! a batch from a start that the storage does not count, and the leader remembers an acknowledgement
//! of entries that the storage lacks. Every restart puts a marker into the log, so the first way
//! works even if the member sent nothing.

use ordercast_protocol::{Halt, RunId};

use crate::{Consensus, batch::Epoch, ledger::Ledger, log::Body};

impl Consensus {
    /// Whether a run of this member began after the storage was copied.
    fn is_unknown_run(&self, (epoch, run): (Epoch, RunId)) -> bool {
        self.journal.is_some() && epoch.start >= self.start && !self.runs.contains(&run)
    }

    pub(crate) fn has_unknown_run(&self, bodies: &[Body]) -> bool {
        bodies.iter().any(|body| {
            matches!(body, Body::Batch(batch)
                if batch.sender == self.key && self.is_unknown_run((batch.epoch, batch.run)))
        })
    }

    pub(crate) fn ends_in_unknown_run(&self, ledger: &Ledger) -> bool {
        ledger.latest_run(self.key).is_some_and(|run| self.is_unknown_run(run))
    }

    /// Within a term, a voter's log never loses what it has acknowledged.
    pub(crate) fn handle_acknowledged(&mut self, index: u64) {
        if self.journal.is_some() && self.log.last().index < index {
            self.halt_as_old_copy();
        }
    }

    /// The finding is stored, because the next start would count one more and so look right.
    pub(crate) fn halt_as_old_copy(&mut self) {
        self.is_old_copy = true;
        self.save_notes();
        self.halt(Halt::OldCopy);
    }
}

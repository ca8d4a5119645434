//! Notices storage that has been put back to an earlier state.
//!
//! Such a member has forgotten votes and entries that others rely on, and its messages repeat the
//! numbers of earlier ones. It cannot tell by itself, but the group can in two ways: the log holds
//! a batch from a start that the storage does not count, and the leader remembers an
//! acknowledgement of entries that the storage lacks. Every restart puts a marker into the log, so
//! the first way works even if the member sent nothing.

use ordercast_protocol::{Halt, RunId};

use crate::{
    applied::AppliedState,
    context::Context,
    log::{Body, Epoch},
};

/// The runs that this process can account for.
#[derive(Debug, Clone)]
pub(crate) struct OwnRuns {
    /// How often this incarnation has started.
    start: u64,
    opened: Vec<RunId>,
}

impl OwnRuns {
    pub(crate) fn new(start: u64) -> Self {
        Self { start, opened: Vec::new() }
    }

    /// Records a run under the admission in view `since`, and returns its epoch.
    pub(crate) fn open(&mut self, run: RunId, since: u64) -> Epoch {
        self.opened.push(run);
        Epoch { since, start: self.start }
    }

    pub(crate) fn check_entries(&self, cx: &mut Context, bodies: &[Body]) -> Result<(), Halt> {
        let is_unknown = |body: &Body| {
            matches!(body, Body::Batch(batch)
                if batch.sender == cx.key && self.is_unknown((batch.epoch, batch.run)))
        };
        let has_unknown_run = bodies.iter().any(is_unknown);
        refuse_storage_if(cx, has_unknown_run)
    }

    pub(crate) fn check_snapshot(
        &self,
        cx: &mut Context,
        applied: &AppliedState,
    ) -> Result<(), Halt> {
        let ends_in_unknown_run =
            applied.latest_run(cx.key).is_some_and(|run| self.is_unknown(run));
        refuse_storage_if(cx, ends_in_unknown_run)
    }

    /// Whether a run of this member began after the storage was copied.
    fn is_unknown(&self, (epoch, run): (Epoch, RunId)) -> bool {
        epoch.start >= self.start && !self.opened.contains(&run)
    }
}

/// Within a term, a voter's log never loses what it has acknowledged.
pub(crate) fn check_acknowledged(cx: &mut Context, index: u64) -> Result<(), Halt> {
    refuse_storage_if(cx, cx.log.last().index < index)
}

/// The finding is stored, because the next start would count one more and so look right.
fn refuse_storage_if(cx: &mut Context, is_old_copy: bool) -> Result<(), Halt> {
    let Some(writes) = cx.writes.as_mut().filter(|_| is_old_copy) else { return Ok(()) };
    writes.mark_as_old_copy();
    Err(Halt::OldCopy)
}

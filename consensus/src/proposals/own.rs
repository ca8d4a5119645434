//! This member's own messages and barriers, from the call until they come back.

use bytes::Bytes;
use ordercast_protocol::{Framed, Framing, RunId, SendError, keys::MessageKey};
use rand::Rng;

use super::proposer::{Load, Proposer};
use crate::{
    applied::AppliedState, context::Context, log::Batch, old_copy::OwnRuns, storage::PendingWrites,
};

#[derive(Debug, Clone)]
pub(crate) struct Proposals {
    /// The present run. There is none outside a view.
    proposer: Option<Proposer>,
    runs: OwnRuns,
    /// Barriers that have no marker yet, and those that the one marker under way stands for.
    unmarked: usize,
    marked: usize,
    /// The oldest barrier is this layer's own, which shows when it has caught up after a restart.
    is_catching_up: bool,
    /// What has come back since it was last asked for.
    confirmed_bytes: u64,
}

/// A run, and how many batches it has had so far.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark(RunId, u64);

impl Proposals {
    /// For the start with this number, at which the log is committed up to `commit`.
    pub(crate) fn new(start: u64, commit: u64) -> Self {
        let is_catching_up = commit > 0;
        let (runs, unmarked) = (OwnRuns::new(start), usize::from(is_catching_up));
        Self { proposer: None, runs, unmarked, marked: 0, is_catching_up, confirmed_bytes: 0 }
    }

    /// Takes over the barriers that an earlier incarnation, whose run has ended, still owes.
    pub(crate) fn inherit_barriers(&mut self, earlier: &Self) {
        self.unmarked += earlier.unmarked;
    }

    pub(crate) fn runs(&self) -> &OwnRuns {
        &self.runs
    }

    pub(crate) fn has_run(&self) -> bool {
        self.proposer.is_some()
    }

    /// The view whose admission of this member the present run rests on.
    pub(crate) fn admitted_in(&self) -> Option<u64> {
        self.proposer.as_ref().map(|proposer| proposer.epoch().since)
    }

    pub(crate) fn is_catching_up(&self) -> bool {
        self.is_catching_up
    }

    pub(crate) fn load(&self) -> Load {
        self.proposer.as_ref().map(Proposer::load).unwrap_or_default()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.load().messages == 0
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        self.proposer.as_ref().map(|proposer| Mark(proposer.run(), proposer.end()))
    }

    /// Whether all before the mark has come back, be that as a delivery or as unconfirmed.
    pub(crate) fn has_passed(&self, Mark(run, end): Mark) -> bool {
        self.proposer
            .as_ref()
            .is_none_or(|proposer| proposer.run() != run || proposer.first() >= end)
    }

    pub(crate) fn open_run(&mut self, cx: &mut Context, since: u64) {
        let run = RunId(cx.rng.next_u64());
        self.proposer = Some(Proposer::new(cx.key, self.runs.open(run, since), run));
    }

    /// Ends the run, if there is one, and hands back the messages that have not been delivered
    /// here.
    pub(crate) fn end_run(&mut self) -> Option<impl Iterator<Item = Bytes> + use<>> {
        let mut proposer = self.proposer.take()?;
        self.unmarked += std::mem::take(&mut self.marked);
        Some(std::iter::from_fn(move || proposer.pop()).flat_map(|sealed| sealed.into_messages()))
    }

    #[inline]
    pub(crate) fn push(
        &mut self,
        cx: &Context,
        key: Option<MessageKey>,
        payload: Bytes,
    ) -> Result<(), SendError<Bytes>> {
        match &mut self.proposer {
            Some(proposer) if proposer.has_room(Load { messages: 1, bytes: payload.len() }, cx) => {
                let message = key.map(|key| key.attach(&payload)).unwrap_or(payload);
                proposer.push(message, key.is_some(), cx.config.piece_bytes);
                Ok(())
            }
            _ => Err(SendError::Full(payload)),
        }
    }

    pub(crate) fn push_framed(
        &mut self,
        cx: &Context,
        messages: Framed,
    ) -> Result<(), SendError<Framed>> {
        let (bytes, piece_bytes) = (messages.bytes().len(), cx.config.piece_bytes);
        if messages.framing() != Framing::Short || !(1..=piece_bytes).contains(&bytes) {
            return Err(SendError::Unsupported(messages));
        }
        match &mut self.proposer {
            Some(proposer) if proposer.has_room(Load::of(&messages), cx) => {
                proposer.push_framed(&messages, piece_bytes);
                Ok(())
            }
            _ => Err(SendError::Full(messages)),
        }
    }

    pub(crate) fn take_confirmed_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.confirmed_bytes)
    }

    pub(crate) fn push_barrier(&mut self) {
        self.unmarked += 1;
    }

    /// The number of the oldest batch that has not come back, and the next batch for the leader.
    pub(crate) fn next_batch(&mut self, cx: &Context) -> Option<(u64, Batch)> {
        // Until this start is on disk, the next could take the same epoch.
        let is_counted = cx.writes.as_ref().is_none_or(PendingWrites::is_start_durable);
        let proposer = self.proposer.as_mut().filter(|_| is_counted)?;
        if self.unmarked > 0 && self.marked == 0 {
            proposer.push_marker();
            self.marked = std::mem::take(&mut self.unmarked);
        }
        let window = cx.config.window().saturating_add(cx.flow.buffer_growth() as u64);
        Some((proposer.first(), proposer.next_batch(window)?))
    }

    /// Notes that this member, as the leader, has taken the first `count` batches.
    pub(crate) fn set_taken(&mut self, count: u64) {
        if let Some(proposer) = &mut self.proposer {
            proposer.set_taken(count);
        }
    }

    /// Takes the leader's word on how many batches of which run it has taken, and looks for loss.
    pub(crate) fn handle_taken(&mut self, cx: &Context, taken: Option<(RunId, u64)>) {
        if let Some(proposer) = &mut self.proposer {
            let taken = taken.filter(|(run, _)| *run == proposer.run());
            proposer.set_taken(taken.map_or(0, |(_, count)| count));
            proposer.check_progress(cx.now, cx.config.heartbeat);
        }
    }

    /// Sends again all that the leader has not taken, since the link to it has been broken.
    pub(crate) fn resend(&mut self) {
        if let Some(proposer) = &mut self.proposer {
            proposer.resend();
        }
    }

    /// Starts over for a new leader.
    pub(crate) fn rewind(&mut self, cx: &Context) {
        if let Some(proposer) = &mut self.proposer {
            proposer.rewind(cx.config.piece_bytes);
        }
    }

    /// Whether `batch` belongs to the present run.
    pub(crate) fn is_own(&self, cx: &Context, batch: &Batch) -> bool {
        batch.sender == cx.key && self.proposer.as_ref().is_some_and(|it| it.run() == batch.run)
    }

    /// The oldest batch has come back. Returns how many of the application's barriers it answers.
    pub(crate) fn confirm_oldest(&mut self) -> usize {
        let Some(oldest) = self.proposer.as_mut().and_then(Proposer::pop) else { return 0 };
        self.confirmed_bytes += oldest.bytes() as u64;
        if !oldest.is_barrier() {
            return 0;
        }
        let own = usize::from(std::mem::take(&mut self.is_catching_up));
        std::mem::take(&mut self.marked).saturating_sub(own)
    }

    /// Hands back the messages within a snapshot, which will never come back as deliveries.
    pub(crate) fn skip_to(&mut self, cx: &Context, snapshot: &AppliedState) -> Vec<Bytes> {
        let mut skipped = Vec::new();
        while let Some(proposer) = &mut self.proposer
            && proposer.first() < snapshot.batches(cx.key, proposer.run())
            && let Some(sealed) = proposer.pop()
        {
            if sealed.is_barrier() {
                self.unmarked += std::mem::take(&mut self.marked);
            }
            skipped.extend(sealed.into_messages());
        }
        skipped
    }
}

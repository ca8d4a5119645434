//! Turns the committed log into events, as fast as the application takes them.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::{Event, Run, RunId, Time};
use rand::Rng;

use crate::{
    Consensus,
    batch::{Batch, Epoch},
    journal::Reader,
    ledger::{Deliveries, Ledger, Snapshot},
    log::{Body, Entry},
    proposer::Proposer,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Application {
    pub(crate) ledger: Ledger,
    /// The rest of the last batch applied. It goes before `events`, and they before the log.
    deliveries: Option<Deliveries>,
    pub(crate) events: VecDeque<Event<Bytes, Run>>,
    /// Entries read back from storage.
    pub(crate) fetched: VecDeque<Entry>,
    /// The latest view announced, and the latest that a peer has said goes on without this member.
    view: u64,
    pub(crate) dismissed: u64,
    /// The commit index at the start. Until it is applied, the view may be an old one.
    pub(crate) replay_end: u64,
    /// Barriers that have no marker yet.
    pub(crate) barriers: usize,
    /// The oldest barrier is this member's own, which shows when it has caught up after a restart.
    pub(crate) is_catching_up: bool,
    /// `events` tells of unconfirmed messages. Nothing may be sent before the application knows.
    pub(crate) has_unread_gap: bool,
    pub(crate) applied_at: Time,
}

impl Application {
    /// For a log that is committed up to `commit` at the start.
    pub(crate) fn resuming(commit: u64) -> Self {
        let is_catching_up = commit > 0;
        let barriers = usize::from(is_catching_up);
        Self { replay_end: commit, is_catching_up, barriers, ..Self::default() }
    }

    /// Keeps only what the application is still owed, for a member that starts with a new log.
    pub(crate) fn into_unread(self) -> Self {
        let Self { deliveries, events, barriers, has_unread_gap, .. } = self;
        Self { deliveries, events, barriers, has_unread_gap, ..Self::default() }
    }
}

impl Consensus {
    #[inline]
    pub(crate) fn next_event(&mut self) -> Option<Event<Bytes, Run>> {
        loop {
            if let Some(delivery) = self.application.deliveries.as_mut().and_then(Iterator::next) {
                if delivery.position > self.config.after {
                    return Some(Event::Deliver(delivery));
                } else if delivery.own {
                    return Some(Event::Unconfirmed(delivery.payload));
                }
            } else if let Some(event) = self.application.events.pop_front() {
                self.application.has_unread_gap &= !self.application.events.is_empty();
                return Some(event);
            } else if !self.step() {
                return None;
            }
        }
    }

    /// Makes the next events ready. Returns false if there is nothing to do.
    fn step(&mut self) -> bool {
        self.application.deliveries = None;
        if self.has_left() {
            return false;
        }
        let applied = self.application.ledger.at.index;
        if applied < self.log.base().index || self.application.ledger.roster.view == 0 {
            return self.restore();
        }
        if let Some(id) = self.want_snapshot() {
            self.application.events.push_back(Event::SnapshotWanted(id));
            return true;
        }
        if applied == self.log.commit().index && self.log.roster().voters.len() == 1 {
            // A lone voter commits without a packet, so nothing else would prompt its driver.
            self.advance();
        }
        if applied < self.deliverable() {
            return self.next_entry(applied).map(|entry| self.apply(entry)).is_some();
        }
        let dismissed = self.application.dismissed;
        if self.proposer.as_ref().is_some_and(|proposer| proposer.epoch.since < dismissed) {
            self.exclude();
        }
        self.advance_leave();
        !self.application.events.is_empty()
    }

    fn next_entry(&mut self, applied: u64) -> Option<Entry> {
        let fetched = &mut self.application.fetched;
        let entry = fetched.pop_front().filter(|entry| entry.at.index == applied + 1);
        let entry = entry.or_else(|| self.log.after(applied).next().cloned());
        if entry.is_none() {
            fetched.clear();
            self.read(Reader::Application, applied);
        }
        entry
    }

    fn apply(&mut self, Entry { at, body }: Entry) {
        self.stirred = true;
        self.application.applied_at = self.now;
        self.application.ledger.at = at;
        match body {
            Body::Term(_) => {}
            Body::Batch(batch) => self.apply_batch(batch),
            Body::Roster(roster) => {
                self.application.ledger.set_roster(*roster);
                self.enter_view();
            }
        }
        if at.index == self.application.replay_end {
            self.enter_view();
        }
    }

    fn apply_batch(&mut self, batch: Batch) {
        let origin = (batch.sender, batch.run);
        let Application { ledger, deliveries, events, is_catching_up, .. } = &mut self.application;
        *deliveries = ledger.apply(batch);
        let proposer = self.proposer.as_mut().filter(|proposer| (self.key, proposer.run) == origin);
        if let (Some(deliveries), Some(proposer)) = (deliveries, proposer) {
            deliveries.own = true;
            if proposer.pop().is_some_and(|sealed| sealed.is_barrier()) {
                let own = usize::from(std::mem::take(is_catching_up));
                events
                    .extend((own..std::mem::take(&mut proposer.barriers)).map(|_| Event::Barrier));
            }
        }
    }

    /// Jumps to the base of the log.
    fn restore(&mut self) -> bool {
        let base = self.snapshots.base.as_ref().filter(|_| self.is_base_written());
        let Some((ledger, state)) = base.and_then(|base| Snapshot::open(&base.bytes)) else {
            return false;
        };
        self.stirred = true;
        let (events, position) = (&mut self.application.events, Some(ledger.position));
        let founded_otherwise =
            !state.is_empty() && self.config.founding.state.as_ref() != Some(&state);
        if (ledger.at.index > 0 || founded_otherwise) && position > self.config.after {
            events.push_back(Event::Snapshot { position, state });
        }
        if let Some(proposer) = &mut self.proposer {
            // Own messages within the snapshot will never come back as deliveries.
            while proposer.first() < ledger.batches(self.key, proposer.run) {
                let Some(sealed) = proposer.pop() else { break };
                if sealed.is_barrier() {
                    self.application.barriers += std::mem::take(&mut proposer.barriers);
                }
                events.extend(sealed.into_messages().map(Event::Unconfirmed));
            }
        }
        self.application.ledger = ledger;
        self.enter_view();
        true
    }

    /// Acts on the roster that has been applied: announces it, and opens or ends this member's run.
    fn enter_view(&mut self) {
        let Application { ledger, dismissed, .. } = &self.application;
        let since = ledger.roster.voter(self.key).map(|voter| voter.since);
        if self.proposer.as_ref().is_some_and(|proposer| Some(proposer.epoch.since) != since) {
            return self.exclude_and_reenter();
        }
        let Some(since) = since.filter(|since| since >= dismissed) else { return };
        let Application { ledger, view, events, replay_end, .. } = &mut self.application;
        if ledger.roster.view > *view {
            *view = ledger.roster.view;
            events.push_back(Event::View(ledger.roster.to_view()));
        }
        if self.proposer.is_none() && ledger.at.index >= *replay_end {
            self.open_run(since);
        }
    }

    fn exclude_and_reenter(&mut self) {
        self.exclude();
        if !self.has_left() {
            self.enter_view();
        }
    }

    pub(crate) fn open_run(&mut self, since: u64) {
        let (epoch, run) = (Epoch { since, start: self.start }, RunId(self.rng.next_u64()));
        self.runs.push(run);
        self.proposer = Some(Proposer::new(self.key, epoch, run));
    }

    fn exclude(&mut self) {
        if self.leaving.is_some() {
            return self.finish_leave();
        }
        self.application.events.push_back(Event::Excluded);
        self.end_run();
    }

    /// Hands back the own messages that have not been delivered here.
    pub(crate) fn end_run(&mut self) {
        let Some(mut proposer) = self.proposer.take() else { return };
        self.application.barriers += proposer.barriers;
        while let Some(sealed) = proposer.pop() {
            self.application.events.extend(sealed.into_messages().map(Event::Unconfirmed));
        }
        self.application.has_unread_gap = !self.application.events.is_empty();
    }

    pub(crate) fn has_caught_up(&self) -> bool {
        let Application { ledger, events, is_catching_up, .. } = &self.application;
        let is_news =
            |event: &Event<_, _>| matches!(event, Event::View(_) | Event::Snapshot { .. });
        self.proposer.is_some()
            && !is_catching_up
            && ledger.at.index >= self.log.base().index
            && !events.iter().any(is_news)
    }

    /// Whether the application is close enough behind the log for the log to grow.
    pub(crate) fn has_room(&self) -> bool {
        let applied = self.application.ledger.at.max(self.log.base());
        self.log.commit().bytes_since(applied) <= self.retain.max(self.config.window())
    }
}

//! Turns the committed log into events, as fast as the application takes them.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::{Batch, Event, Level, Run, Time, spool::Blob};

use crate::{
    applied::{AppliedState, Deliveries, Snapshot},
    context::Context,
    log::{Body, Entry, Log},
    proposals::Proposals,
    storage::{PendingWrites, Reader},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Application {
    applied: AppliedState,
    /// When the last entry was applied.
    last_progress: Time,
    /// The rest of the last batch applied. It goes before `events`, and they before the log.
    deliveries: Option<Deliveries>,
    events: VecDeque<Event<Bytes, Run>>,
    /// Entries read back from storage.
    fetched: VecDeque<Entry>,
    /// The latest view announced.
    view: u64,
    /// Views up to this one came from a backup. They are announced, although this member was in
    /// none, so that the application sees the history that the old members saw.
    inherited_view: u64,
    /// The commit index at the start. Until it is applied, the view may be an old one.
    replay_end: u64,
    /// Where to start, if the application has got that far by itself.
    restart_point: Option<AppliedState>,
    has_unread_gap: bool,
}

impl Application {
    /// For a log that is committed up to `commit` at the start.
    pub(crate) fn new(
        commit: u64,
        inherited_view: u64,
        restart_point: Option<AppliedState>,
    ) -> Self {
        Self { replay_end: commit, inherited_view, restart_point, ..Self::default() }
    }

    /// Keeps only what the application is still owed, for a member that enters another group.
    pub(crate) fn into_rejoining(self) -> Self {
        let Self { deliveries, events, has_unread_gap, .. } = self;
        Self { deliveries, events, has_unread_gap, ..Self::default() }
    }

    pub(crate) fn applied(&self) -> &AppliedState {
        &self.applied
    }

    /// The next event that is ready. Deliveries up to position `after` are skipped.
    #[inline]
    pub(crate) fn pop_event(&mut self, after: Option<u64>) -> Option<Event<Bytes, Run>> {
        while let Some(deliveries) = &mut self.deliveries {
            if let Some(repeat) = deliveries.pop_repeat() {
                return Some(Event::Repeated(repeat));
            }
            let Some(delivery) = deliveries.next() else { break };
            if delivery.position > after {
                return Some(Event::Deliver(delivery));
            } else if delivery.own {
                return Some(Event::Unconfirmed(delivery.payload));
            }
        }
        self.deliveries = None;
        let event = self.events.pop_front()?;
        self.has_unread_gap &= self.has_events();
        Some(event)
    }

    #[inline]
    pub(crate) fn pop_batch(&mut self, after: Option<u64>) -> Option<Batch> {
        self.deliveries.as_mut()?.take_rest(after)
    }

    pub(crate) fn push_event(&mut self, event: Event<Bytes, Run>) {
        self.events.push_back(event);
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Whether events tell of unconfirmed messages. Nothing may be sent before the application
    /// knows.
    pub(crate) fn has_unread_gap(&self) -> bool {
        self.has_unread_gap
    }

    /// The entry to apply next. If it is not at hand, storage is asked for it.
    pub(crate) fn next_entry(&mut self, cx: &mut Context) -> Option<Entry> {
        let index = self.applied.at().index;
        let entry = self.fetched.pop_front().filter(|entry| entry.at.index == index + 1);
        let entry = entry.or_else(|| cx.log.after(index).next().cloned());
        if entry.is_none() {
            self.fetched.clear();
            cx.read(Reader::Application, index, u64::MAX);
        }
        entry
    }

    pub(crate) fn handle_fetched(&mut self, entries: VecDeque<Entry>) {
        self.fetched = entries;
    }

    /// Applies the next entry. Returns whether there may be a view to enter.
    #[must_use]
    pub(crate) fn apply(&mut self, cx: &Context, proposals: &mut Proposals, entry: Entry) -> bool {
        let is_own = matches!(&entry.body, Body::Batch(batch) if proposals.is_own(cx, batch));
        let may_change_view =
            matches!(entry.body, Body::Configuration(_)) || entry.at.index == self.replay_end;
        self.last_progress = cx.now;
        let level = self.applied.level();
        self.deliveries = self.applied.apply(entry);
        self.announce_rise(level);
        if let Some(deliveries) = self.deliveries.as_mut().filter(|_| is_own) {
            deliveries.mark_own();
            self.events.extend((0..proposals.confirm_oldest()).map(|_| Event::Barrier));
        }
        may_change_view
    }

    /// Whether it has yet to start from a snapshot, or the log no longer has its next entry.
    pub(crate) fn needs_snapshot(&self, log: &Log) -> bool {
        self.applied.at().index < log.base().index || self.applied.configuration().view == 0
    }

    /// Jumps to `base`, the snapshot that the log starts from, or to a restart point after it. Returns
    /// false until the snapshot is durable.
    #[must_use]
    pub(crate) fn restore(
        &mut self,
        cx: &Context,
        proposals: &mut Proposals,
        base: Option<&Snapshot>,
    ) -> bool {
        let base =
            base.filter(|_| cx.writes.as_ref().is_none_or(PendingWrites::is_snapshot_durable));
        let Some(base) = base else { return false };
        let is_passed = |it: &AppliedState| Some(it.position()) <= cx.config.after;
        let restart_point = self.restart_point.take().filter(is_passed);
        let restart_point = restart_point.filter(|it| it.at().index >= base.at.index);
        let applied = restart_point.unwrap_or_else(|| base.applied());
        let position = Some(applied.position());
        let is_founders = |it: &Bytes| matches!(&base.state, Blob::Memory(state) if state == it);
        let founded_otherwise =
            !base.is_empty() && !cx.config.founding.state.as_ref().is_some_and(is_founders);
        if (applied.at().index > 0 || founded_otherwise) && position > cx.config.after {
            self.push_event(base.state.clone().into_event(position));
        }
        self.events.extend(proposals.skip_to(cx, &applied).into_iter().map(Event::Unconfirmed));
        let before = std::mem::replace(&mut self.applied, applied);
        self.announce_rise(before.level());
        true
    }

    fn announce_rise(&mut self, before: Level) {
        if self.applied.level() > before {
            self.push_event(Event::Level(self.applied.level()));
        }
    }

    /// The view that admitted this member, if the applied configuration has it.
    pub(crate) fn admitted_in(&self, cx: &Context) -> Option<u64> {
        self.applied.configuration().member(cx.key).map(|me| me.since)
    }

    /// Announces the applied view and opens a run in it, if this member is in that view and has not
    /// been dropped by `dismissed`, a later one.
    pub(crate) fn enter_view(
        &mut self,
        cx: &mut Context,
        proposals: &mut Proposals,
        dismissed: u64,
    ) {
        let since = self.admitted_in(cx).filter(|since| *since >= dismissed);
        let configuration = self.applied.configuration();
        let is_inherited = configuration.view <= self.inherited_view;
        if configuration.view > self.view && (since.is_some() || is_inherited) {
            self.view = configuration.view;
            self.events.push_back(Event::View(configuration.to_view()));
        }
        let Some(since) = since else { return };
        if !proposals.has_run() && self.applied.at().index >= self.replay_end {
            proposals.open_run(cx, since);
        }
    }

    /// Ends this member's run, and reports its messages that have not been delivered here.
    pub(crate) fn end_run(&mut self, proposals: &mut Proposals) {
        if let Some(undelivered) = proposals.end_run() {
            self.events.extend(undelivered.map(Event::Unconfirmed));
            self.has_unread_gap = self.has_events();
        }
    }

    /// Whether the application has taken the latest snapshot and view.
    pub(crate) fn is_up_to_date(&self, log: &Log) -> bool {
        let is_news = |event: &Event<_, _>| matches!(event, Event::View(_)) || event.is_snapshot();
        self.applied.at().index >= log.base().index && !self.events.iter().any(is_news)
    }

    /// Whether the application is close enough behind the log for the log to grow.
    pub(crate) fn has_room(&self, cx: &Context) -> bool {
        let applied = self.applied.at().max(cx.log.base());
        cx.log.commit().bytes_since(applied) <= cx.retain_bytes().max(cx.window())
    }

    /// Whether it keeps the log from growing, and has stopped taking events.
    pub(crate) fn is_stalled(&self, cx: &Context) -> bool {
        let idle = cx.now.since(self.last_progress);
        !self.has_room(cx) && idle > cx.config.patience.max(cx.config.heartbeat)
    }
}

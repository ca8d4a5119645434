//! Moves the application's messages into the layer, and the layer's events out.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, task::Waker};

use bytes::Bytes;
use ordercast_protocol::parcel::Parcel;
use ordercast_protocol::{Batch, Broadcast, Event, Halt, Name, Run, SendError, View};
use ordercast_view::direct;

use crate::group::handoff::{Arrival, Handoff, Load, RawEvent};
use crate::group::outbox::{Claimant, Outgoing};
use crate::{RecvError, group::metrics::Ordering};

/// The driver's end of the [`Handoff`], and what it has learned from the events that passed.
pub(super) struct Application {
    pub(super) handoff: Arc<Handoff>,
    pub(super) metrics: Ordering,
    /// Own messages that have not come back.
    outstanding: Outgoing,
    /// What the layer has taken since the driver last looked.
    pub(super) fed_bytes: usize,
    /// Own messages come back in the order they were sent, so counting them pairs them with claims.
    returned: u64,
    /// A message is unconfirmed, and what the layer has not taken is to be handed back behind it.
    at_gap: bool,
    halt: Option<Halt>,
    ready: VecDeque<Arrival>,
    /// Those who are to be woken for the events that have been passed on.
    pub(super) sleepers: Vec<Waker>,
    leader: Option<Name>,
    /// The view has changed since `leader` was looked for in it.
    is_view_new: bool,
    /// The last leader that an event has named.
    announced: Option<Name>,
    delivered_when_announced: u64,
    pub(super) view: Option<View>,
    /// The number of the latest view, which outlasts an exclusion.
    pub(super) latest_view: Option<u64>,
    pub(super) delivered: u64,
    /// The last position that has been passed on, in a total order.
    pub(super) position: u64,
    /// The inbox is full.
    pub(super) is_behind: bool,
    /// The inbox is too full for direct traffic, of which there may be more.
    has_direct_backlog: bool,
    /// The layer is to leave even if the application has stalled, so its last events pass a full inbox.
    must_end: bool,
    pub(super) has_left: bool,
    /// How many barriers the layer has passed on.
    pub(super) barriers_passed: u64,
}

impl Application {
    pub(super) fn new(handoff: Arc<Handoff>, metrics: Ordering) -> Self {
        Self {
            handoff,
            metrics,
            outstanding: Outgoing::default(),
            fed_bytes: 0,
            returned: 0,
            at_gap: false,
            halt: None,
            ready: VecDeque::new(),
            sleepers: Vec::new(),
            leader: None,
            is_view_new: false,
            announced: None,
            delivered_when_announced: 0,
            view: None,
            latest_view: None,
            delivered: 0,
            position: 0,
            is_behind: false,
            has_direct_backlog: false,
            must_end: false,
            has_left: false,
            barriers_passed: 0,
        }
    }

    /// Makes a member leave that gets no more messages, whether or not its application reads.
    pub(super) fn end_for(&mut self, cause: RecvError) {
        self.must_end = true;
        self.handoff.fail(cause);
    }

    /// Whether the last [`feed`](Self::feed) left messages that the layer did not take.
    pub(super) fn is_refused(&self) -> bool {
        self.outstanding.parcels.waiting().is_some()
    }

    /// Whether every own message that the layer took has come back.
    fn is_layer_empty(&self) -> bool {
        self.outstanding.parcels.handed() == 0
    }

    /// Gives the layer what it will take of one outbox. Returns whether the layer took any.
    pub(super) fn feed(
        &mut self,
        mut hand: impl FnMut(Parcel) -> Result<(), SendError<()>>,
    ) -> bool {
        if self.at_gap {
            return false;
        }
        if !self.is_refused() {
            self.handoff.take_outbox(&mut self.outstanding);
        }
        let (mut fed, mut bytes) = (0, 0);
        while let Some(next) = self.outstanding.parcels.waiting() {
            match hand(next.clone()) {
                Ok(()) => (fed, bytes) = (fed + next.messages(), bytes + next.bytes()),
                Err(SendError::Unsupported(())) if self.is_layer_empty() => return self.refuse(),
                Err(_) => break,
            }
            self.outstanding.parcels.hand_over();
        }
        self.fed_bytes = self.fed_bytes.saturating_add(bytes);
        if fed > 0 {
            self.metrics.sent.increment(fed as u64);
        }
        fed > 0
    }

    /// Hands back the oldest message, which needs level 2. Since it was sent, this member has
    /// entered another group, of a lower level.
    #[cold]
    fn refuse(&mut self) -> bool {
        let Some(Parcel::One(message, _)) = self.outstanding.parcels.waiting() else {
            unreachable!("the outbox frames messages as the layer does")
        };
        if !self.handoff.inbox().fits_inbox() {
            return false;
        }
        let event = Event::Unconfirmed(message.clone());
        self.outstanding.parcels.hand_over();
        let bytes = self.note_change(&event);
        self.ready.push_back(Arrival::Layer(event));
        self.handoff.publish(&mut self.ready, Load { messages: 1, bytes }, true);
        true
    }

    /// Passes on as many events as the inbox has room for. Returns whether there were any.
    pub(super) fn deliver<L: Broadcast<Payload = Bytes, Sender = Run>>(
        &mut self,
        layer: &mut L,
        poll_batch: impl Fn(&mut L) -> Option<Batch>,
    ) -> bool {
        let (before, delivered_before) = (self.handoff.inbox(), self.delivered);
        let (mut load, direct_bytes) = (before, self.take_direct(before).bytes - before.bytes);
        let mut batched = 0;
        while (load.fits_inbox() || self.must_end) && !self.has_left {
            let event = layer.poll_event();
            // The layer's messages are older than the queued ones, so they all come back first.
            if self.at_gap && self.is_layer_empty() && !matches!(event, Some(Event::Unsettled(_))) {
                let Load { messages, bytes } = self.hand_back();
                load = Load { messages: load.messages + messages, bytes: load.bytes + bytes };
            }
            let Some(event) = event else { break };
            load.messages += 1;
            load.bytes += self.note(&event);
            self.ready.push_back(Arrival::Layer(event));
            if let Some(batch) = poll_batch(layer) {
                self.note_batch(&batch);
                (load.messages, batched) = (load.messages + batch.len(), batched + batch.len() - 1);
                load.bytes += batch.first().payload.len();
                self.ready.push_back(Arrival::Batch(batch));
            }
        }
        self.is_behind = !load.fits_inbox();
        let any = !self.ready.is_empty();
        let has_backlog = self.is_behind || self.has_direct_backlog;
        if any || has_backlog {
            self.metrics.delivered.increment(self.delivered - delivered_before);
            let bytes = load.bytes - before.bytes + direct_bytes;
            let added = Load { messages: self.ready.len() + batched, bytes };
            self.sleepers.extend(self.handoff.publish_quietly(&mut self.ready, added, has_backlog));
        }
        any
    }

    /// Direct traffic goes first, up to half an inbox. It takes no room from the group's events of the
    /// same turn, or a stream of large messages would keep those out. Returns the new load.
    #[inline]
    fn take_direct(&mut self, mut load: Load) -> Load {
        // Taking a message confirms it to its sender, so it is left if nobody would read it.
        if self.handoff.switchboard.is_at_rest() || self.handoff.is_abandoned() {
            self.has_direct_backlog = false;
            return load;
        }
        let has_room = |Load { messages, bytes }: Load| {
            Load { messages: 2 * messages, bytes: 2 * bytes }.fits_inbox()
        };
        self.has_direct_backlog = !has_room(load);
        if !self.has_direct_backlog {
            self.handoff.switchboard.take_events(|event| {
                (load.messages, load.bytes) = (load.messages + 1, load.bytes + size(&event));
                self.ready.push_back(Arrival::Direct(event));
                self.has_direct_backlog = !has_room(load);
                !self.has_direct_backlog
            });
        }
        load
    }

    /// Tells the direct traffic of the view that is about to be passed on.
    fn enter(&mut self, view: Option<&View>) -> usize {
        (self.view, self.is_view_new) = (view.cloned(), true);
        let ended = self.handoff.switchboard.handle_view(view);
        let bytes = ended.iter().map(size).sum();
        self.ready.extend(ended.into_iter().map(Arrival::Direct));
        bytes
    }

    /// Tells the watchers who leads, and with `announces` the inbox too.
    pub(super) fn note_leader(&mut self, leader: Option<Name>, announces: bool) {
        if leader == self.leader && !announces && !self.is_view_new {
            return;
        }
        self.is_view_new = false;
        let leader =
            leader.filter(|it| self.view.as_ref().is_some_and(|view| view.find(it).is_some()));
        if leader != self.leader {
            self.leader.clone_from(&leader);
            self.handoff.set_leader(leader);
        }
        let is_news = |name: &&Name| self.announced.as_ref() != Some(name);
        // The inbox of a slow application is full after every turn. Only one that has stalled must wait.
        let has_room = !self.is_behind || self.delivered > self.delivered_when_announced;
        if let Some(name) = self.leader.as_ref().filter(|_| announces && has_room).filter(is_news) {
            (self.announced, self.delivered_when_announced) = (Some(name.clone()), self.delivered);
            self.ready.push_back(Arrival::Leader(name.clone()));
            let has_backlog = self.is_behind || self.has_direct_backlog;
            self.handoff.publish(&mut self.ready, Load { messages: 1, bytes: 0 }, has_backlog);
        }
    }

    /// Returns the size of the event's content.
    #[inline]
    fn note(&mut self, event: &RawEvent) -> usize {
        let Event::Deliver(delivery) = event else { return self.note_change(event) };
        self.delivered += 1;
        self.position = delivery.position.unwrap_or(self.position);
        if delivery.own
            && let Some(claim) = self.retire()
        {
            let _ = claim.send(Ok(delivery.position));
        }
        delivery.payload.len()
    }

    fn note_batch(&mut self, batch: &Batch) {
        let (len, first, own) = (batch.len(), batch.first().position, batch.first().own);
        self.delivered += len as u64;
        self.position = first.map_or(self.position, |first| first + len as u64 - 1);
        if own {
            let (start, end) = (self.returned, self.returned + len as u64);
            self.forget(len);
            let claims = &mut self.outstanding.claims;
            while let Some((index, claim)) = claims.pop_front_if(|(index, _)| *index < end) {
                _ = claim.send(Ok(first.map(|first| first + (index - start))));
            }
        }
    }

    #[cold]
    fn note_change(&mut self, event: &RawEvent) -> usize {
        match event {
            Event::Unconfirmed(payload) => {
                self.retire();
                self.note_gap();
                return payload.len();
            }
            Event::Repeated(repeat) => _ = self.retire().map(|claim| claim.send(Err(*repeat))),
            // It was retired when it was delivered.
            Event::Unsettled(payload) => {
                self.note_gap();
                return payload.len();
            }
            Event::Halted(halt) => {
                tracing::error!("this member stops: {halt}");
                self.halt = Some(*halt);
            }
            Event::Snapshot { position, state } => {
                self.position = position.unwrap_or(0);
                return state.len();
            }
            Event::SpooledSnapshot { position, .. } => self.position = position.unwrap_or(0),
            Event::View(view) => {
                tracing::info!("{view}");
                self.latest_view = Some(view.id);
                return self.enter(Some(view));
            }
            Event::Excluded => {
                tracing::warn!("the group went on without this member, which now rejoins");
                self.metrics.exclusions.increment(1);
                self.announced = None;
                return self.enter(None);
            }
            Event::Regrouped(_) => {
                tracing::warn!(
                    "the group lost its majority, and starts over from its best survivor"
                );
            }
            Event::Level(level) => tracing::info!("the group is at level {level}"),
            Event::Barrier => self.barriers_passed += 1,
            Event::Left => self.has_left = true,
            _ => {}
        }
        0
    }

    fn note_gap(&mut self) {
        self.metrics.unconfirmed.increment(1);
        if self.handoff.stop_at_gap && !self.at_gap {
            self.at_gap = true;
            // What the application sends after it resumes stays in the outbox meanwhile.
            self.handoff.stop_sends();
            self.handoff.take_outbox(&mut self.outstanding);
        }
    }

    /// Gives up on all outstanding messages. Returns what they amount to.
    #[cold]
    fn hand_back(&mut self) -> Load {
        let mut load = Load::default();
        for message in self.outstanding.parcels.drain().flat_map(Parcel::into_messages) {
            load = Load { messages: load.messages + 1, bytes: load.bytes + message.len() };
            self.ready.push_back(Arrival::Layer(Event::Unconfirmed(message)));
        }
        self.metrics.unconfirmed.increment(load.messages as u64);
        self.returned += load.messages as u64;
        self.outstanding.claims.clear();
        self.at_gap = false;
        load
    }

    /// The oldest own message has come back. Gives the claim on it, if there is one.
    fn retire(&mut self) -> Option<Claimant> {
        self.forget(1);
        Some(self.outstanding.claims.pop_front_if(|(index, _)| *index < self.returned)?.1)
    }

    /// So many of the oldest own messages have come back.
    fn forget(&mut self, count: usize) {
        self.returned += count as u64;
        self.outstanding.parcels.settle(count);
    }

    /// Hands back what a failed layer held or no layer took, and ends the stream of events.
    pub(super) fn finish(mut self, failure: Option<RecvError>) {
        self.handoff.close();
        self.handoff.take_outbox(&mut self.outstanding);
        self.hand_back();
        self.ready.extend(self.handoff.switchboard.end().into_iter().map(Arrival::Direct));
        self.handoff.publish(&mut self.ready, Load::default(), false);
        self.handoff.end(failure.or(self.halt.map(RecvError::Halted)));
    }
}

fn size(event: &direct::Event) -> usize {
    use direct::Event::{Message, Request, Unconfirmed};
    match event {
        Message { payload, .. } | Request { payload, .. } | Unconfirmed { payload, .. } => {
            payload.len()
        }
        _ => 0,
    }
}

impl Drop for Application {
    /// Without this, a driver that panicked would leave the application waiting for ever.
    fn drop(&mut self) {
        self.sleepers.drain(..).for_each(Waker::wake);
        self.handoff.end(Some(RecvError::Aborted));
    }
}

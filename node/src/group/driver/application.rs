//! Moves the application's messages into the layer, and the layer's events out.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{Broadcast, Event, Halt, Run, View};

use crate::group::handoff::{Claim, Handoff, RawEvent};
use crate::{RecvError, group::metrics::Ordering};

/// The driver's end of the [`Handoff`], and what it has learned from the events that passed.
pub(super) struct Application {
    pub(super) handoff: Arc<Handoff>,
    pub(super) metrics: Ordering,
    /// Own messages that have not come back. The layer has taken the first `in_layer` of them.
    outstanding: VecDeque<Bytes>,
    in_layer: usize,
    /// What the layer has taken since the driver last looked.
    pub(super) fed_bytes: usize,
    claims: VecDeque<Claim>,
    /// Own messages come back in the order they were sent, so counting them pairs them with claims.
    returned: u64,
    /// A message is unconfirmed, and what the layer has not taken is to be handed back behind it.
    at_gap: bool,
    halt: Option<Halt>,
    ready: VecDeque<RawEvent>,
    pub(super) view: Option<View>,
    /// The number of the latest view, which outlasts an exclusion.
    pub(super) latest_view: Option<u64>,
    pub(super) delivered: u64,
    /// The last position that has been passed on, in a total order.
    pub(super) position: u64,
    /// The inbox is full.
    pub(super) is_behind: bool,
    pub(super) has_left: bool,
}

impl Application {
    pub(super) fn new(handoff: Arc<Handoff>, metrics: Ordering) -> Self {
        Self {
            handoff,
            metrics,
            outstanding: VecDeque::new(),
            in_layer: 0,
            fed_bytes: 0,
            claims: VecDeque::new(),
            returned: 0,
            at_gap: false,
            halt: None,
            ready: VecDeque::new(),
            view: None,
            latest_view: None,
            delivered: 0,
            position: 0,
            is_behind: false,
            has_left: false,
        }
    }

    /// Whether the last [`feed`](Self::feed) left messages that the layer did not take.
    pub(super) fn is_refused(&self) -> bool {
        self.in_layer < self.outstanding.len()
    }

    /// Gives the layer what it will take of one outbox. Returns whether it took any.
    pub(super) fn feed(
        &mut self,
        layer: &mut impl Broadcast<Payload = Bytes, Sender = Run>,
    ) -> bool {
        if self.at_gap {
            return false;
        }
        if !self.is_refused() {
            self.handoff.take_outbox(&mut self.outstanding, &mut self.claims);
        }
        let waiting = self.outstanding.range(self.in_layer..);
        let taken = waiting.take_while(|&next| layer.broadcast(next.clone()).is_ok());
        let (fed, bytes) = taken.fold((0, 0), |(fed, bytes), next| (fed + 1, bytes + next.len()));
        self.in_layer += fed;
        self.fed_bytes = self.fed_bytes.saturating_add(bytes);
        if fed > 0 {
            self.metrics.sent.increment(fed as u64);
        }
        fed > 0
    }

    /// Passes on as many events as the inbox has room for. Returns whether there were any.
    pub(super) fn deliver(
        &mut self,
        layer: &mut impl Broadcast<Payload = Bytes, Sender = Run>,
    ) -> bool {
        let (before, delivered_before) = (self.handoff.inbox(), self.delivered);
        let mut load = before;
        while load.fits_inbox() && !self.has_left {
            let event = layer.poll_event();
            // The layer's messages are older than the queued ones, so they all come back first.
            if self.at_gap && self.in_layer == 0 && !matches!(event, Some(Event::Unsettled(_))) {
                load.messages += self.outstanding.len();
                load.bytes += self.hand_back();
            }
            let Some(event) = event else { break };
            load.messages += 1;
            load.bytes += self.note(&event);
            self.ready.push_back(event);
        }
        self.is_behind = !load.fits_inbox();
        let any = !self.ready.is_empty();
        if any || self.is_behind {
            self.metrics.delivered.increment(self.delivered - delivered_before);
            self.handoff.publish(&mut self.ready, load.bytes - before.bytes, self.is_behind);
        }
        any
    }

    /// Returns the size of the event's content.
    #[inline]
    fn note(&mut self, event: &RawEvent) -> usize {
        let Event::Deliver(delivery) = event else { return self.note_change(event) };
        self.delivered += 1;
        self.position = delivery.position.unwrap_or(0);
        if delivery.own
            && let Some((_, claim)) = self.retire()
        {
            let _ = claim.send(delivery.position);
        }
        delivery.payload.len()
    }

    #[cold]
    fn note_change(&mut self, event: &RawEvent) -> usize {
        match event {
            Event::Unconfirmed(payload) => {
                self.retire();
                self.note_gap();
                return payload.len();
            }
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
            Event::View(view) => {
                let names: Vec<_> = view.members.iter().map(|m| m.name.as_str()).collect();
                tracing::info!("view {}: {}", view.id, names.join(", "));
                (self.view, self.latest_view) = (Some(view.clone()), Some(view.id));
            }
            Event::Excluded => {
                tracing::warn!("the group went on without this member, which now rejoins");
                self.metrics.exclusions.increment(1);
                self.view = None;
            }
            Event::Regrouped(_) => {
                tracing::warn!(
                    "the group lost its majority, and starts over from its best survivor"
                );
            }
            Event::Level(level) => tracing::info!("the group is at level {level}"),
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
            self.handoff.take_outbox(&mut self.outstanding, &mut self.claims);
        }
    }

    /// Gives up on all outstanding messages. Returns their size.
    #[cold]
    fn hand_back(&mut self) -> usize {
        let (count, bytes) =
            (self.outstanding.len(), self.outstanding.iter().map(Bytes::len).sum());
        self.ready.extend(self.outstanding.drain(..).map(Event::Unconfirmed));
        self.metrics.unconfirmed.increment(count as u64);
        self.returned += count as u64;
        self.claims.clear();
        (self.in_layer, self.at_gap) = (0, false);
        bytes
    }

    /// The oldest own message has come back. Gives the claim on it, if there is one.
    fn retire(&mut self) -> Option<Claim> {
        self.outstanding.pop_front();
        self.in_layer -= 1;
        self.returned += 1;
        self.claims.pop_front_if(|(index, _)| *index < self.returned)
    }

    /// Hands back what a failed layer held or no layer took, and ends the stream of events.
    pub(super) fn finish(mut self, failure: Option<RecvError>) {
        self.handoff.close();
        self.handoff.take_outbox(&mut self.outstanding, &mut self.claims);
        self.hand_back();
        self.handoff.publish(&mut self.ready, 0, false);
        self.handoff.end(failure.or(self.halt.map(RecvError::Halted)));
    }
}

impl Drop for Application {
    /// Without this, a driver that panicked would leave the application waiting for ever.
    fn drop(&mut self) {
        self.handoff.end(Some(RecvError::Aborted));
    }
}

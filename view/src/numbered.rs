//! One view's stack, numbered as a part of the group's whole history.

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::{Broadcast, Delivery, Event, Run, RunId, Stack, View};
use serde::{Deserialize, Serialize};

use crate::decision::Decision;

/// How many messages have been delivered: in the order, and of each member of a view.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) position: u64,
    pub(crate) by_member: Vec<u64>,
}

impl Counts {
    /// The same counts, for the members of the next view.
    pub(crate) fn carried_over(&self, decision: &Decision) -> Self {
        let stayers = decision.stayers.iter().map(|member| self.by_member[member.index()]);
        let by_member = stayers.chain(decision.joiners.iter().map(|_| 0)).collect();
        Self { position: self.position, by_member }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Numbered<L> {
    pub(crate) stack: Packed<L>,
    pub(crate) counts: Counts,
    runs: Vec<Run>,
}

/// What a closed stack has yet to tell the application.
pub(crate) struct Remainder {
    pub(crate) own_messages: usize,
    pub(crate) barriers: usize,
    /// The counts once it has.
    pub(crate) counts: Counts,
}

impl<L: Stack<Payload = Chunk> + Clone> Numbered<L> {
    pub(crate) fn new(stack: Packed<L>, view: &View, counts: Counts) -> Self {
        // With nothing stored, a member's run lasts exactly as long as its incarnation.
        let runs =
            view.members.iter().map(|m| Run { name: m.name.clone(), id: RunId(m.incarnation.0) });
        Self { stack, counts, runs: runs.collect() }
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        let event = self.stack.poll_event()?;
        Some(self.number(event))
    }

    /// Gives an event of the stack its place in the whole history.
    #[inline(always)]
    pub(crate) fn number(&mut self, event: Event<Bytes>) -> Event<Bytes, Run> {
        let Event::Deliver(delivery) = event else { return Event::Barrier };
        Event::Deliver(self.number_first(delivery, 1))
    }

    /// Counts `len` messages, and gives the first its place.
    #[inline(always)]
    pub(crate) fn number_first(
        &mut self,
        first: Delivery<Bytes>,
        len: u64,
    ) -> Delivery<Bytes, Run> {
        let Delivery { sender, own, position, payload, .. } = first;
        let Counts { position: last, by_member } = &mut self.counts;
        let seq = &mut by_member[sender.index()];
        let first =
            Delivery::new(self.runs[sender.index()].clone(), seq.saturating_add(1), payload);
        let first = first.at(position.and(Some(last.saturating_add(1)))).own(own);
        *seq = seq.saturating_add(len);
        *last = last.saturating_add(if !L::TOTAL || position.is_some() { len } else { 0 });
        first
    }

    /// Ends the stack at `cut`. The next view must not wait for the application to read the rest,
    /// so a copy, which shares all payloads, is read in its place.
    pub(crate) fn close(&mut self, cut: &[u64]) -> Remainder {
        self.stack.close(cut);
        let mut copy = self.clone();
        let (mut own_messages, mut barriers) = (0, 0);
        while let Some(event) = copy.poll_event() {
            match event {
                Event::Deliver(delivery) => own_messages += usize::from(delivery.own),
                _ => barriers += 1,
            }
        }
        Remainder { own_messages, barriers, counts: copy.counts }
    }
}

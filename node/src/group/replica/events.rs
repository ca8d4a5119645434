//! A member's events, in runs that leave its driver room to work.

use std::{collections::VecDeque, future::poll_fn, mem, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::SnapshotId;
use ordercast_view::direct;
use tokio::task::{coop::consume_budget, yield_now};

use crate::{
    Receiver, ReplicaError,
    group::{
        handoff::{Arrival, Handoff, RawEvent},
        pace::Pace,
    },
};

pub(super) struct Events {
    pub(super) handoff: Arc<Handoff>,
    taken: VecDeque<Arrival>,
    pace: Pace,
    /// The last run was cut short, since the machine had worked for long.
    owes_turn: bool,
    /// Dropping it makes the member leave.
    _receiver: Receiver<()>,
}

impl Events {
    pub(super) fn new(receiver: Receiver<()>) -> Self {
        let (handoff, taken, pace) = (receiver.handoff(), VecDeque::new(), Pace::default());
        Self { handoff, taken, pace, owes_turn: false, _receiver: receiver }
    }

    /// Call this between two runs.
    pub(super) async fn give_way(&mut self) {
        if mem::take(&mut self.owes_turn) {
            yield_now().await;
        }
        consume_budget().await;
    }

    /// Waits until there is an event. Gives false once the member has stopped. Cancel-safe.
    pub(super) async fn wait(&mut self) -> Result<bool, ReplicaError> {
        if self.taken.is_empty() {
            let has_events = poll_fn(|cx| self.handoff.poll_events(cx, &mut self.taken)).await;
            return has_events.map_err(ReplicaError::of_member);
        }
        Ok(true)
    }

    /// Passes events to `handle` until there are no more at hand, or about 10 ms have passed.
    #[inline]
    pub(super) fn run(
        &mut self,
        mut handle: impl FnMut(RawEvent, &Self) -> Result<(), ReplicaError>,
    ) -> Result<(), ReplicaError> {
        // A tick that passed before this was not the machine's time.
        self.pace.has_ticked();
        while !self.owes_turn
            && let Some(event) = self.taken.pop_front()
        {
            match event {
                Arrival::Layer(RawEvent::Barrier) => self.handoff.pass_barrier(),
                Arrival::Layer(event) => handle(event, self)?,
                // Only this member has it, so the machine must not.
                Arrival::Direct(direct::Event::Request { id, .. }) => {
                    self.handoff.switchboard.reply(&id, None);
                }
                Arrival::Direct(_) | Arrival::Leader(_) => {}
            }
            self.owes_turn = self.pace.has_ticked();
        }
        Ok(())
    }

    pub(super) fn provide(&self, id: SnapshotId, state: Bytes) {
        self.handoff.provide_snapshot(id, Some(state));
    }

    /// Leaves the group with no further event handled, and waits until the member has stopped.
    pub(super) async fn abandon(&mut self) {
        self.handoff.abandon();
        self.taken.clear();
        while let Ok(true) = self.wait().await {
            self.taken.clear();
        }
    }
}

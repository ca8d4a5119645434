//! A member's events, as its replica's thread takes them.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

use ordercast_protocol::spool::Blob;
use ordercast_replica::driver::Stop;
use ordercast_view::direct;

use super::{
    copy::{Copy, Shared},
    snapshots::Snapshots,
};
use crate::{
    Receiver, ReplicaError,
    datadir::Spooler,
    group::{
        bulletin::{Activity, Bulletin},
        handoff::{Arrival, Handoff, RawEvent},
        pace::Pace,
    },
};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) struct Events<C> {
    pub(super) handoff: Arc<Handoff>,
    pub(super) bulletin: Arc<Bulletin>,
    /// Ends a [`thread::park`] of the replica's thread.
    pub(super) waker: Waker,
    pub(super) copy: Arc<Shared<C>>,
    snapshots: Snapshots,
    taken: VecDeque<Arrival>,
    pace: Pace,
    /// Dropping it makes the member leave.
    _receiver: Receiver<()>,
}

impl<C: Copy> Events<C> {
    /// Call this on the replica's thread.
    pub(super) fn new(
        receiver: Receiver<()>,
        copy: Arc<Shared<C>>,
        (bulletin, spooler): (Arc<Bulletin>, Arc<Spooler>),
    ) -> Self {
        let (handoff, waker) = (receiver.handoff(), Arc::new(Unpark(thread::current())).into());
        let snapshots = Snapshots::new(spooler, handoff.clone(), bulletin.clone());
        let (taken, pace) = Default::default();
        Self { handoff, bulletin, waker, copy, snapshots, taken, pace, _receiver: receiver }
    }

    /// Is ready once there is an event, or with false once the member has stopped.
    pub(super) fn poll(&mut self) -> Poll<Result<bool, ReplicaError>> {
        self.snapshots.check()?;
        if !self.taken.is_empty() {
            return Poll::Ready(Ok(true));
        }
        let cx = &mut Context::from_waker(&self.waker);
        self.handoff.poll_events(cx, &mut self.taken).map_err(ReplicaError::of_member)
    }

    pub(super) fn wait(&mut self) -> Result<bool, ReplicaError> {
        loop {
            match self.poll() {
                Poll::Ready(has_events) => return has_events,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// Passes events to `handle` until there are no more at hand, or about 10 ms have passed.
    #[inline]
    pub(super) fn run(
        &mut self,
        mut handle: impl FnMut(&mut C, RawEvent) -> Result<(), Stop>,
    ) -> Result<(), ReplicaError> {
        // A tick that passed before this was not the machine's time.
        self.pace.has_ticked();
        let mut copy = self.copy.work();
        while let Some(event) = self.taken.pop_front() {
            match event {
                Arrival::Layer(RawEvent::Barrier) => self.handoff.pass_barriers(&mut self.taken),
                Arrival::Batch(mut batch) => {
                    while let Some(delivery) = batch.next() {
                        handle(&mut copy, RawEvent::Deliver(delivery)).map_err(ReplicaError::of)?;
                        if batch.len() > 0 && self.pace.has_ticked() {
                            self.taken.push_front(Arrival::Batch(batch));
                            return Ok(());
                        }
                    }
                }
                Arrival::Layer(RawEvent::SnapshotWanted(id)) => {
                    drop(copy);
                    return self.snapshots.take(id, &self.copy);
                }
                Arrival::Layer(event) => {
                    let handled = match event.snapshot() {
                        Some((_, state)) => {
                            self.restore(&mut copy, state, |copy| handle(copy, event))
                        }
                        None => handle(&mut copy, event),
                    };
                    handled.map_err(ReplicaError::of)?;
                }
                // Only this member has it, so the machine must not.
                Arrival::Direct(direct::Event::Request { id, .. }) => {
                    self.handoff.switchboard.reply(&id, None);
                }
                Arrival::Direct(_) | Arrival::Leader(_) => {}
            }
            if self.pace.has_ticked() {
                break;
            }
        }
        Ok(())
    }

    #[cold]
    fn restore(
        &self,
        copy: &mut C,
        state: Blob,
        restore: impl FnOnce(&mut C) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.handoff.widen_inbox();
        let size = state.size();
        let _shown = self.bulletin.show(Activity::Restoring(state));
        restore(copy).map(|()| self.bulletin.note_snapshot(copy.position(), size))
    }

    /// Leaves the group with no further event handled, and waits until the member has stopped.
    pub(super) fn abandon(&mut self) {
        self.handoff.abandon();
        self.snapshots.cancel();
        self.taken.clear();
        while let Ok(true) = self.wait() {
            self.taken.clear();
        }
    }
}

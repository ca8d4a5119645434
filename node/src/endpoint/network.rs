//! What all the groups of an endpoint share.

use std::{task::Waker, time::Instant};

use super::{
    budget::Budget, connector::Connector, dial::whereabouts::Whereabouts, hello::Hello,
    peers::Peers, wants::Outlook,
};

pub(super) struct Network {
    pub(super) me: Hello,
    pub(super) peers: Peers,
    pub(super) connector: Connector,
    pub(super) whereabouts: Whereabouts,
    pub(super) budget: Budget,
    pub(super) sleepers: Sleepers,
    /// When the links and the targets are next looked at.
    pub(super) upkeep_at: Instant,
    /// Some group wants other addresses dialled than at the last upkeep.
    pub(super) have_wants_changed: bool,
}

impl Network {
    pub(super) fn outlook(&self, now: Instant) -> Outlook<'_> {
        let Self { me, peers, connector, whereabouts, .. } = self;
        Outlook { now, me, peers, targets: &connector.targets, whereabouts }
    }

    pub(super) fn note_new_wants(&mut self, now: Instant) {
        (self.have_wants_changed, self.upkeep_at) = (true, now);
    }
}

/// Those who are to be woken once this round has written, or has panicked.
#[derive(Default)]
pub(super) struct Sleepers(pub(super) Vec<Waker>);

impl Sleepers {
    pub(super) fn wake(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

impl Drop for Sleepers {
    fn drop(&mut self) {
        self.wake();
    }
}

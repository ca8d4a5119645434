//! Holds the version down while a member may only be restarting, with its old code.

use std::time::Duration;

use ordercast_protocol::View;

const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Grace {
    /// How long the group has ordered messages since its members changed. Nobody can enter during an
    /// outage, so that does not count.
    served: Duration,
    size: usize,
    /// The largest size since a grace was served, unless this member has missed views since.
    peak: Option<usize>,
}

impl Grace {
    /// The members have changed, or this one is outside.
    pub(super) fn begin(&mut self, view: Option<&View>) {
        let is_first = view.is_some_and(|view| view.id == 1);
        let peak = self.peak.or(is_first.then_some(0)).filter(|_| view.is_some());
        let size = view.map_or(0, |view| view.members.len());
        *self = Self { served: Duration::ZERO, size, peak: peak.map(|peak| peak.max(size)) };
    }

    pub(super) fn serve(&mut self, span: Duration) {
        self.served = GRACE.min(self.served + span);
        if self.is_served() {
            self.peak = Some(self.size);
        }
    }

    pub(super) fn is_served(&self) -> bool {
        self.served == GRACE
    }

    /// Whether a member may have left lately, and not come back.
    pub(super) fn may_lack_member(&self) -> bool {
        self.peak != Some(self.size)
    }
}

//! What a member reports of its group through the `metrics` facade.

use metrics::{Counter, Gauge};
use ordercast_protocol::Name;

use super::Status;
use crate::labels::Labels;

/// The figures of the group, as this member sees it.
pub(crate) struct Ordering {
    pub(crate) sent: Counter,
    pub(crate) delivered: Counter,
    pub(crate) unconfirmed: Counter,
    pub(crate) exclusions: Counter,
    gauges: Option<Gauges>,
}

struct Gauges {
    up: Gauge,
    ready: Gauge,
    view: Gauge,
    level: Gauge,
    members: Gauge,
    leading: Gauge,
    held_back: Gauge,
    buffered_bytes: Gauge,
    max_lag: Gauge,
    stalled: Gauge,
}

impl Ordering {
    pub(crate) fn register(group: &Name, member: &Name) -> Self {
        let m = Labels::new(group, member);
        Self {
            sent: m.counter("ordercast_sent_total", "Own messages handed to the group"),
            delivered: m.counter("ordercast_delivered_total", "Messages delivered"),
            unconfirmed: m.counter("ordercast_unconfirmed_total", "Own messages of unknown fate"),
            exclusions: m.counter("ordercast_exclusions_total", "Times this member was excluded"),
            gauges: Some(Gauges::register(&m)),
        }
    }

    pub(crate) fn observe(&self, status: &Status) {
        self.gauges.iter().for_each(|gauges| gauges.observe(status));
    }

    /// Sets every gauge to 0, for good. A recorder keeps a gauge's last value after its owner is gone.
    pub(crate) fn stop(&mut self) {
        self.gauges = None;
    }
}

impl Gauges {
    fn register(m: &Labels) -> Self {
        Self {
            up: m.gauge("ordercast_up", "1 until the member stops"),
            ready: m.gauge("ordercast_ready", "1 if the group can deliver and this has caught up"),
            view: m.gauge("ordercast_view", "The number of the current view, or 0"),
            level: m.gauge("ordercast_level", "The level that the group has agreed"),
            members: m.gauge("ordercast_members", "Members in the current view"),
            leading: m.gauge("ordercast_leading", "1 if this is the sequencer or leader"),
            held_back: m.gauge("ordercast_held_back", "Messages received and not yet delivered"),
            buffered_bytes: m.gauge("ordercast_buffered_bytes", "Own bytes in the send buffer"),
            max_lag: m.gauge("ordercast_max_lag", "Messages unconfirmed by the slowest peer"),
            stalled: m.gauge("ordercast_stalled_seconds", "Time spent waiting with no progress"),
        }
    }

    fn observe(&self, status: &Status) {
        self.up.set(1);
        self.ready.set(u8::from(status.ready));
        self.view.set(status.view.as_ref().map_or(0, |view| view.id) as f64);
        self.level.set(status.level.0);
        self.members.set(status.view.as_ref().map_or(0, |view| view.members.len()) as f64);
        self.leading.set(u8::from(status.leader.as_ref() == Some(&status.name)));
        self.held_back.set(status.held_back as f64);
        self.buffered_bytes.set(status.buffered_bytes as f64);
        self.max_lag.set(status.peers.iter().map(|peer| peer.lag).max().unwrap_or(0) as f64);
        self.stalled.set(status.stalled_for);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        let Self {
            up,
            ready,
            view,
            level,
            members,
            leading,
            held_back,
            buffered_bytes,
            max_lag,
            stalled,
        } = self;
        for gauge in
            [up, ready, view, level, members, leading, held_back, buffered_bytes, max_lag, stalled]
        {
            gauge.set(0);
        }
    }
}

//! What a member reports of its group through the `metrics` facade.

use metrics::{Counter, Gauge};
use ordercast_protocol::Name;

use super::{ReplicaStatus, Status};
use crate::labels::Labels;

/// The figures of the group, as this member sees it.
pub(crate) struct Ordering {
    pub(crate) sent: Counter,
    pub(crate) delivered: Counter,
    pub(crate) unconfirmed: Counter,
    pub(crate) exclusions: Counter,
    gauges: Option<Gauges>,
    replica: Option<ReplicaFigures>,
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
    pub(crate) fn register(group: &Name, member: &Name, is_replica: bool) -> Self {
        let m = Labels::new(group, member);
        Self {
            sent: m.counter("ordercast_sent_total", "Own messages handed to the group"),
            delivered: m.counter("ordercast_delivered_total", "Messages delivered"),
            unconfirmed: m.counter("ordercast_unconfirmed_total", "Own messages of unknown fate"),
            exclusions: m.counter("ordercast_exclusions_total", "Times this member was excluded"),
            gauges: Some(Gauges::register(&m)),
            replica: is_replica.then(|| ReplicaFigures::register(&m)),
        }
    }

    pub(crate) fn observe(&self, status: &Status) {
        self.gauges.iter().for_each(|gauges| gauges.observe(status));
        self.replica.iter().zip(&status.replica).for_each(|(figures, it)| figures.observe(it));
    }

    /// Sets every gauge to 0, for good. A recorder keeps a gauge's last value after its owner is gone.
    pub(crate) fn stop(&mut self) {
        (self.gauges, self.replica) = (None, None);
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

/// A gauge's name, its help, and its value.
type ReplicaGauge = (&'static str, &'static str, fn(&ReplicaStatus) -> f64);

const REPLICA_GAUGES: [ReplicaGauge; 9] = [
    ("ordercast_applied_position", "The last position that the machine holds", |it| {
        it.applied as f64
    }),
    ("ordercast_apply_lag", "Messages received and not yet applied", |it| it.lag as f64),
    ("ordercast_snapshot_position", "The position of the last snapshot", |it| {
        it.snapshot.as_ref().map_or(0.0, |snapshot| snapshot.position as f64)
    }),
    ("ordercast_snapshot_bytes", "The size of the last snapshot", |it| {
        it.snapshot.as_ref().map_or(0.0, |snapshot| snapshot.bytes as f64)
    }),
    ("ordercast_snapshot_age_seconds", "Time since the last snapshot", |it| {
        it.snapshot.as_ref().map_or(0.0, |snapshot| snapshot.age.as_secs_f64())
    }),
    ("ordercast_application_version", "The version that the group has agreed", |it| {
        it.version.into()
    }),
    ("ordercast_code_version", "The version of this member's machine", |it| it.code_version.into()),
    ("ordercast_disputed", "1 if the replicas differ and none has a majority", |it| {
        it.disputed_at.is_some().into()
    }),
    ("ordercast_clock_wrong", "1 if this clock disagrees with the others", |it| {
        it.is_clock_wrong.into()
    }),
];

struct ReplicaFigures {
    gauges: [Gauge; REPLICA_GAUGES.len()],
    foreign: Counter,
}

impl ReplicaFigures {
    fn register(m: &Labels) -> Self {
        Self {
            gauges: REPLICA_GAUGES.map(|(name, help, _)| m.gauge(name, help)),
            foreign: m
                .counter("ordercast_foreign_total", "Messages that were not sent as commands"),
        }
    }

    fn observe(&self, status: &ReplicaStatus) {
        self.gauges.iter().zip(REPLICA_GAUGES).for_each(|(gauge, row)| gauge.set(row.2(status)));
        self.foreign.absolute(status.foreign_messages);
    }
}

impl Drop for ReplicaFigures {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| gauge.set(0));
    }
}

//! What a gossiping node reports through the `metrics` facade.

use std::net::SocketAddr;

use metrics::{Counter, Gauge};
use ordercast_gossip::Gossip;
use ordercast_protocol::Name;

use super::{
    Health, State, Stats,
    datagram::{Mismatch, Rejection},
};
use crate::labels::Labels;

type Figure = (&'static str, &'static str, fn(&Stats) -> u64);

const TOTALS: [Figure; 6] = [
    ("ordercast_gossip_sent_packets_total", "Packets sent", |it| it.packets_sent),
    ("ordercast_gossip_sent_bytes_total", "Bytes sent", |it| it.bytes_sent),
    ("ordercast_gossip_rumors_total", "Messages and deltas sent as rumors", |it| it.rumors_sent),
    ("ordercast_gossip_repairs_total", "Messages and values repaired", |it| it.repairs_sent),
    ("ordercast_gossip_shed_total", "Items put off by a limit", |it| it.shed),
    ("ordercast_gossip_set_aside_total", "Times the store was set aside", |it| it.set_aside),
];
const LEVELS: [Figure; 7] = [
    ("ordercast_gossip_up", "1 while the node runs", |_| 1),
    ("ordercast_gossip_unconfirmed", "Own messages not known to be elsewhere", |it| it.unconfirmed),
    ("ordercast_gossip_backlog", "Rumors still being spread", |it| it.backlog as u64),
    ("ordercast_gossip_retained_bytes", "Messages kept for repair", |it| it.retained_bytes as u64),
    ("ordercast_gossip_keys", "Keys in the store", |it| it.keys as u64),
    ("ordercast_gossip_tombstones", "Deletions not yet forgotten", |it| it.tombstones as u64),
    ("ordercast_gossip_self_doubt", "0 if healthy, up to 7", |it| it.self_doubt.into()),
];
const CAUSES: [&str; 7] = ["garbage", "version", "group", "key", "notice", "replay", "invalid"];

pub(super) struct Figures {
    pub(super) received_bytes: Counter,
    pub(super) unsent: Counter,
    dropped: [Counter; CAUSES.len()],
    totals: [Counter; TOTALS.len()],
    levels: [Gauge; LEVELS.len()],
    members: [(Health, Gauge); 4],
}

impl Figures {
    pub(super) fn register(group: &Name, member: &Name) -> Self {
        let m = Labels::new(group, member);
        let dropped = |cause| {
            m.and("cause", cause).counter("ordercast_gossip_dropped_total", "Datagrams dropped")
        };
        let members = |health: Health| {
            let labels = m.and("state", &health.to_string());
            (health, labels.gauge("ordercast_gossip_members", "Known members"))
        };
        Self {
            received_bytes: m.counter("ordercast_gossip_received_bytes_total", "Bytes received"),
            unsent: m.counter("ordercast_gossip_send_errors_total", "Sends the system refused"),
            dropped: CAUSES.map(dropped),
            totals: TOTALS.map(|(name, help, _)| m.counter(name, help)),
            levels: LEVELS.map(|(name, help, _)| m.gauge(name, help)),
            members: [Health::Alive, Health::Suspect, Health::Dead, Health::Left].map(members),
        }
    }

    pub(super) fn count(&self, rejection: &Rejection) {
        let [garbage, version, group, key, notice, replay, invalid] = &self.dropped;
        let counter = match rejection {
            Rejection::Garbage => garbage,
            Rejection::Mismatch(Mismatch::Version) => version,
            Rejection::Mismatch(Mismatch::Group) => group,
            Rejection::Mismatch(_) => key,
            Rejection::Notice(_) => notice,
            Rejection::Replay => replay,
            Rejection::Invalid(_) => invalid,
        };
        counter.increment(1);
    }

    pub(super) fn observe<V: State>(&self, gossip: &Gossip<SocketAddr, V>) {
        let (stats, members) = (gossip.stats(), gossip.members());
        for (counter, (.., read)) in self.totals.iter().zip(TOTALS) {
            counter.absolute(read(&stats));
        }
        for (gauge, (.., read)) in self.levels.iter().zip(LEVELS) {
            gauge.set(read(&stats) as f64);
        }
        for (health, gauge) in &self.members {
            gauge.set(members.iter().filter(|member| member.health == *health).count() as f64);
        }
    }
}

/// A recorder outlives the node, and would go on showing a healthy one.
impl Drop for Figures {
    fn drop(&mut self) {
        let members = self.members.iter().map(|(_, gauge)| gauge);
        self.levels.iter().chain(members).for_each(|gauge| gauge.set(0));
    }
}

//! What an endpoint reports through the `metrics` facade.

use metrics::{Counter, Gauge};
use ordercast_protocol::Name;

use crate::labels::Labels;

/// The figures of the connections, which all groups share.
#[derive(Clone)]
pub(super) struct Traffic {
    pub(super) sent_bytes: Counter,
    pub(super) received_bytes: Counter,
    pub(super) refusals: Counter,
}

/// The figures of one group's part of them.
pub(super) struct ChannelTraffic {
    pub(super) dropped_unlinked: Counter,
    pub(super) dropped_queue_full: Counter,
    pub(super) invalid_messages: Counter,
    pub(super) connections: Counter,
    pub(super) refusals: Counter,
    pub(super) links: Gauge,
}

impl Traffic {
    /// The figures of an endpoint that was made for one group carry that group's name.
    pub(super) fn register(sole_group: Option<&Name>, member: &Name) -> Self {
        let m = sole_group.map_or(Labels::of_endpoint(member), |group| Labels::new(group, member));
        Self {
            sent_bytes: m.counter("ordercast_sent_bytes_total", "Bytes written to links"),
            received_bytes: m.counter("ordercast_received_bytes_total", "Bytes read from links"),
            refusals: refusals(&m),
        }
    }
}

impl ChannelTraffic {
    pub(super) fn register(group: &Name, member: &Name) -> Self {
        let m = Labels::new(group, member);
        let dropped = |cause| {
            let help = "Packets left to be resent";
            m.and("cause", cause).counter("ordercast_dropped_packets_total", help)
        };
        Self {
            dropped_unlinked: dropped("no_link"),
            dropped_queue_full: dropped("queue_full"),
            invalid_messages: m.counter("ordercast_invalid_packets_total", "Packets rejected"),
            connections: m.counter("ordercast_connections_total", "Links made"),
            refusals: refusals(&m),
            links: m.gauge("ordercast_links", "Open links"),
        }
    }
}

fn refusals(labels: &Labels) -> Counter {
    labels.counter("ordercast_refusals_total", "Peers turned away")
}

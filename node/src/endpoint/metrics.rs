//! What an endpoint reports through the `metrics` facade.

use metrics::{Counter, Gauge};
use ordercast_protocol::Name;

use crate::labels::Labels;

/// The transport's figures.
#[derive(Clone)]
pub(crate) struct Traffic {
    pub(crate) sent_bytes: Counter,
    pub(crate) received_bytes: Counter,
    pub(crate) dropped_unlinked: Counter,
    pub(crate) dropped_queue_full: Counter,
    pub(crate) invalid_messages: Counter,
    pub(crate) connections: Counter,
    pub(crate) refused_connections: Counter,
    pub(crate) links: Gauge,
}

impl Traffic {
    pub(crate) fn register(group: &Name, member: &Name) -> Self {
        let m = Labels::new(group, member);
        let dropped = |cause| {
            let help = "Packets left to be resent";
            m.and("cause", cause).counter("ordercast_dropped_packets_total", help)
        };
        Self {
            sent_bytes: m.counter("ordercast_sent_bytes_total", "Bytes written to links"),
            received_bytes: m.counter("ordercast_received_bytes_total", "Bytes read from links"),
            dropped_unlinked: dropped("no_link"),
            dropped_queue_full: dropped("queue_full"),
            invalid_messages: m.counter("ordercast_invalid_packets_total", "Packets rejected"),
            connections: m.counter("ordercast_connections_total", "Links made"),
            refused_connections: m.counter("ordercast_refusals_total", "Connections turned away"),
            links: m.gauge("ordercast_links", "Open links"),
        }
    }
}

//! The figures of one run, as JSON and for people.

use indicatif::HumanCount;
use ordercast::Order;
use serde::Serialize;

use super::{Runtime, payload::Payload};

#[derive(Debug, Serialize)]
pub(super) struct Report {
    pub(super) order: Order,
    pub(super) members: u16,
    pub(super) size: u32,
    pub(super) seconds: f64,
    /// At the slowest member, in all its groups together.
    pub(super) deliveries_per_second: u64,
    pub(super) latency_p50_us: f64,
    pub(super) latency_p99_us: f64,
    pub(super) same_order: bool,
    /// Of the member that used most.
    pub(super) peak_memory_mib: Option<f64>,
    pub(super) payload: Payload,
    pub(super) runtime: Runtime,
    pub(super) groups: u16,
    pub(super) callers: Option<u16>,
    pub(super) round_trip_ms: Option<u16>,
    pub(super) offered_per_second: Option<u32>,
    /// Under that load or those callers, each at the member where it is worst.
    pub(super) loaded_p50_us: Option<f64>,
    pub(super) loaded_p99_us: Option<f64>,
}

/// To one decimal.
pub(super) fn micros(nanos: u64) -> f64 {
    (nanos / 100) as f64 / 10.0
}

impl Report {
    pub(super) fn table(&self) -> String {
        let Self { order, members, size, seconds, latency_p50_us, latency_p99_us, .. } = self;
        let rate = HumanCount(self.deliveries_per_second);
        let same_order = match (self.same_order, order.is_total()) {
            (true, _) => "yes",
            (false, true) => "NO",
            (false, false) => "no, nor is it promised",
        };
        let memory =
            self.peak_memory_mib.map_or("unknown".into(), |mib| format!("{mib} MiB a member"));
        let offer =
            self.offered_per_second.map(|it| format!("{} a second offered", HumanCount(it.into())));
        let cause =
            offer.or(self.callers.map(|callers| format!("{callers} callers at each member")));
        let loaded = match (cause, self.loaded_p50_us, self.loaded_p99_us) {
            (Some(cause), Some(p50), Some(p99)) => {
                format!("under load   p50 {p50} µs, p99 {p99} µs, with {cause}\n  ")
            }
            _ => String::new(),
        };
        let groups =
            if self.groups > 1 { format!(" to {} groups", self.groups) } else { String::new() };
        format!(
            "{order}, {members} members all sending {size}-byte messages{groups} for {seconds} s\n\n  \
             deliveries   {rate} a second at each member\n  \
             latency      p50 {latency_p50_us} µs, p99 {latency_p99_us} µs, with one message in flight\n  \
             {loaded}peak memory  {memory}\n  \
             same order   {same_order}"
        )
    }
}

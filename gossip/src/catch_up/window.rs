//! How many pages may be on their way.
//!
//! As in LEDBAT (RFC 6817), the window shrinks when round trips grow, which is before a queue
//! overflows. So probes that share a slow link with a catch-up still arrive in time. Loss shrinks it
//! too, but only outweighs growth above two requests in five: gossip is meant for lossy networks,
//! where halving at each loss would leave a fetcher with no window at all.
//!
//! Heavier loss would still leave two pages for each round trip, and a distant link nearly idle. So
//! loss alone never slows a fetcher below a share of the budget. Anti-entropy would use all of it.

use std::time::Duration;

use crate::Config;

const MIN_PAGES: f64 = 2.0;
pub(super) const MAX_PAGES: u32 = 256;
/// What each answer adds to the window, or takes from it if it is late.
const STEP: f64 = 0.5;
/// What each request with no answer takes from it.
const LOSS_STEP: f64 = 0.75;
/// The share of the budget that a fetcher may ask for at any loss.
const LOSSY_SHARE: f64 = 0.125;
/// Added to each timeout, since the shortest round trips vary the most.
const TIMER_SLACK: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Window {
    pages: f64,
    /// The queueing delay that a catch-up may cause.
    target: Duration,
    /// The pages in a second that loss leaves it.
    lossy_rate: f64,
    shortest: Duration,
    /// The last few round trips.
    recent: [Duration; 4],
}

impl Window {
    pub(super) fn new(config: &Config) -> Self {
        let target = config.probe_period / 10;
        let lossy_rate = LOSSY_SHARE * config.bytes_per_second as f64 / config.packet_bytes as f64;
        Self { pages: MIN_PAGES, target, lossy_rate, shortest: Duration::MAX, recent: [target; 4] }
    }

    pub(super) fn pages(&self) -> usize {
        self.pages as usize
    }

    pub(super) fn timeout(&self) -> Duration {
        self.slowest() * 2 + TIMER_SLACK
    }

    pub(super) fn answered(&mut self, round_trip: Duration) {
        self.shortest = self.shortest.min(round_trip);
        self.recent.rotate_right(1);
        self.recent[0] = round_trip;
        // A queue slows all round trips alike. What sets them apart is jitter, which is excused.
        let quickest = self.recent.into_iter().fold(Duration::MAX, Duration::min);
        let is_late = quickest > self.shortest + self.target + (self.slowest() - quickest);
        self.resize(if is_late { -STEP } else { STEP });
    }

    pub(super) fn lost(&mut self) {
        // Until the first answer, the shortest round trip is endless, and the window is at its least.
        if self.pages > self.lossy_rate * self.shortest.as_secs_f64() {
            self.resize(-LOSS_STEP);
        }
    }

    fn slowest(&self) -> Duration {
        self.recent.into_iter().fold(Duration::ZERO, Duration::max)
    }

    fn resize(&mut self, change: f64) {
        self.pages = (self.pages + change).clamp(MIN_PAGES, MAX_PAGES.into());
    }
}

//! How much a link that groups share may have on its way.
//!
//! What has been written to a socket can no longer be passed. So the groups' messages wait here,
//! where each gets its turn, and only enough is written to keep the path busy. The sender puts
//! marks among its frames, and the peer echoes them. The window grows while they come back promptly,
//! and shrinks when they show a queue, as in TCP Vegas. As in CoDel, only a queue that stands counts.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

const SMALLEST: u64 = 64 * 1024;
const LARGEST: u64 = 16 * 1024 * 1024;
/// The delay that one group may cause another, beyond half the path's own round trip.
const TOLERANCE: Duration = Duration::from_millis(2);
/// Echoes that are late for less than this may only show that either end was off the processor.
/// A smaller window would not hasten them, and would leave the peer idle when it is back.
const STANDING: Duration = Duration::from_millis(50);
/// Echoes that stay late for this long, though the window is at its smallest, show a longer route.
const REROUTED: Duration = Duration::from_secs(10);
/// The path is timed again after waits that double between these, since the first echoes may have been
/// held up by the start of either process.
const FIRST_RETIMING: Duration = Duration::from_millis(50);
const LAST_RETIMING: Duration = Duration::from_secs(30);

pub(super) struct Window {
    /// Both count the bytes of messages since the link was made.
    written: u64,
    echoed: u64,
    /// The marks that are on their way, and when each was written.
    marks: VecDeque<(u64, Instant)>,
    size: u64,
    /// The quickest round trip so far, which is taken for that of the empty path.
    quickest: Duration,
    /// The same since the route last seemed to get longer. Echoes are late by this.
    prompt: Duration,
    /// When the path is next to be timed, and the wait before that.
    retiming: Option<(Instant, Duration)>,
    /// Since when every echo has been late, and the quickest of those.
    late: Option<(Instant, Duration)>,
    /// Whether anything has had to wait since the last echo.
    was_full: bool,
}

impl Default for Window {
    fn default() -> Self {
        let (written, echoed, marks, late, was_full) = Default::default();
        Self {
            written,
            echoed,
            marks,
            size: SMALLEST,
            quickest: Duration::MAX,
            prompt: Duration::MAX,
            retiming: None,
            late,
            was_full,
        }
    }
}

impl Window {
    pub(super) fn has_room(&self) -> bool {
        self.written - self.echoed < self.size
    }

    pub(super) fn quickest(&self) -> Duration {
        self.quickest
    }

    /// Counts a message, and gives the mark from which on it has arrived.
    pub(super) fn count(&mut self, bytes: usize) -> u64 {
        self.written += bytes as u64;
        self.written
    }

    pub(super) fn has_arrived(&self, mark: u64) -> bool {
        mark <= self.echoed
    }

    /// The mark to write, if one is due. Some time the path, and a few to a window keep it moving.
    pub(super) fn mark(&mut self, now: Instant, is_anyone_waiting: bool) -> Option<u64> {
        self.was_full |= is_anyone_waiting;
        let marked = self.marks.back().map_or(self.echoed, |(mark, _)| *mark);
        let is_timing = self.marks.is_empty() && self.retiming.is_none_or(|(at, _)| at <= now);
        if is_timing {
            let wait = self.retiming.map_or(FIRST_RETIMING, |(_, it)| LAST_RETIMING.min(it * 2));
            self.retiming = Some((now + wait, wait));
        }
        (is_timing || self.written - marked >= self.size / 4).then(|| {
            self.marks.push_back((self.written, now));
            self.written
        })
    }

    /// Gives false if `mark` is not the one that is due.
    pub(super) fn handle_echo(&mut self, now: Instant, mark: u64) -> bool {
        let Some((_, since)) = self.marks.pop_front_if(|(due, _)| *due == mark) else {
            return false;
        };
        let (round_trip, arrived) = (now - since, mark - self.echoed);
        (self.quickest, self.prompt) = (self.quickest.min(round_trip), self.prompt.min(round_trip));
        if round_trip > self.prompt * 3 / 2 + TOLERANCE {
            let (since, least) = self.late.get_or_insert((now, round_trip));
            *least = round_trip.min(*least);
            if now - *since >= STANDING {
                self.size = self.size.saturating_sub(arrived / 4).max(SMALLEST);
            }
            if self.size == SMALLEST && now - *since >= REROUTED {
                (self.prompt, self.late) = (*least, None);
            }
        } else {
            self.late = None;
            if self.was_full {
                self.size = (self.size + arrived / 2).min(LARGEST);
            }
        }
        (self.echoed, self.was_full) = (mark, false);
        true
    }
}

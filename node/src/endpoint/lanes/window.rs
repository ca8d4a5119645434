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
/// Echoes that stay late for this long, though the window is at its smallest, may show a longer route, or
/// only a slow path. To tell which, the path is emptied and timed, as in BBR.
const REROUTED: Duration = Duration::from_secs(10);
/// The path is timed again after waits that double between these, since the first echoes may have been
/// held up by the start of either process.
const FIRST_RETIMING: Duration = Duration::from_millis(50);
const LAST_RETIMING: Duration = Duration::from_secs(30);

struct Mark {
    written: u64,
    at: Instant,
    is_probe: bool,
}

pub(super) struct Window {
    /// Both count the bytes of messages since the link was made.
    written: u64,
    echoed: u64,
    /// Those that are on their way.
    marks: VecDeque<Mark>,
    size: u64,
    /// The quickest round trip so far, which is taken for that of the empty path.
    quickest: Duration,
    /// The same since the path was last emptied and timed. Echoes are late by this.
    prompt: Duration,
    /// When the path is next to be timed, and the wait before that.
    retiming: Option<(Instant, Duration)>,
    /// Since when every echo has been late.
    late_since: Option<Instant>,
    /// The window is shut until so many probes are back. The first empties the path, and the second times it.
    probes_due: u8,
    /// Whether anything has had to wait since the last echo.
    was_full: bool,
}

impl Default for Window {
    fn default() -> Self {
        let (written, echoed, marks, late_since, was_full) = Default::default();
        Self {
            written,
            echoed,
            marks,
            size: SMALLEST,
            quickest: Duration::MAX,
            prompt: Duration::MAX,
            retiming: None,
            late_since,
            probes_due: 0,
            was_full,
        }
    }
}

impl Window {
    pub(super) fn has_room(&self) -> bool {
        self.written - self.echoed < self.size && self.probes_due == 0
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
        let marked = self.marks.back().map_or(self.echoed, |mark| mark.written);
        let is_timing = self.marks.is_empty() && self.retiming.is_none_or(|(at, _)| at <= now);
        if is_timing {
            let wait = self.retiming.map_or(FIRST_RETIMING, |(_, it)| LAST_RETIMING.min(it * 2));
            self.retiming = Some((now + wait, wait));
        }
        let is_probe = self.probes_due > 0 && !self.marks.iter().any(|mark| mark.is_probe);
        (is_timing || is_probe || self.written - marked >= self.size / 4).then(|| {
            self.marks.push_back(Mark { written: self.written, at: now, is_probe });
            self.written
        })
    }

    /// Gives false if `mark` is not the one that is due.
    pub(super) fn handle_echo(&mut self, now: Instant, mark: u64) -> bool {
        let Some(Mark { at, is_probe, .. }) = self.marks.pop_front_if(|due| due.written == mark)
        else {
            return false;
        };
        let (round_trip, arrived) = (now - at, mark - self.echoed);
        (self.quickest, self.prompt) = (self.quickest.min(round_trip), self.prompt.min(round_trip));
        self.probes_due -= u8::from(is_probe);
        if is_probe && self.probes_due == 0 {
            self.prompt = round_trip;
        }
        if round_trip > self.prompt * 3 / 2 + TOLERANCE {
            let late_for = now - *self.late_since.get_or_insert(now);
            if late_for >= STANDING {
                self.size = self.size.saturating_sub(arrived / 4).max(SMALLEST);
            }
            if late_for >= REROUTED && self.size == SMALLEST && self.probes_due == 0 {
                self.probes_due = 2;
            }
        } else {
            self.late_since = None;
            if self.was_full {
                self.size = (self.size + arrived / 2).min(LARGEST);
            }
        }
        (self.echoed, self.was_full) = (mark, false);
        true
    }
}

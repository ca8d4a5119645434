//! The latest that the true time can be, as far as one member knows.
//!
//! When two clocks disagree, the agreed time follows the earlier. If that is the wrong one, the time
//! leaps once a third clock speaks, and ends the leases that began meanwhile. So a command waits until
//! the agreed time is near this ceiling, which of any two clocks follows the later.
//!
//! A pair that expects no third clock cannot wait for the later. It still waits for the earlier, since
//! the agreed time that a member knows may be older than that.

use std::time::Duration;

use ordercast_protocol::Name;

use super::{
    estimate::{Now, PATIENCE},
    reporter::PERIOD,
};
use crate::{
    Timestamp,
    state::{State, roster::Roster},
};

/// The most by which a clock that is behind may shorten a lease. The ceiling lies above the truth by
/// the time that a report takes to be ordered, and that alone should keep no command waiting.
const MOST_LAG: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ceiling {
    /// Times that the earliest clock and the next had not passed at that moment. One of them is right.
    bounds: Option<([Timestamp; 2], Now)>,
    /// When a report was sent that asks for the others' clocks, and its position.
    question: Option<(Now, u64)>,
}

impl Ceiling {
    /// Whether the present can be no more than a little later than `time`.
    pub(super) fn is_near(&self, now: Now, roster: &Roster, time: Timestamp) -> bool {
        let trusted = |[earliest, next]: [Timestamp; 2]| match roster.expects_third_clock() {
            true => next,
            false => earliest,
        };
        roster.sole().is_some() || self.at(now).is_some_and(|it| trusted(it) <= time + MOST_LAG)
    }

    fn at(&self, now: Now) -> Option<[Timestamp; 2]> {
        let (bounds, then) = self.bounds?;
        Some(bounds.map(|bound| bound + now.monotonic.since(then.monotonic)))
    }

    pub(super) fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    /// An open question stays, or the slowest replica's answers would never count.
    pub(super) fn ask(&mut self, sent: Now, position: u64) {
        self.question.get_or_insert((sent, position));
    }

    pub(super) fn forget_question(&mut self) {
        self.question = None;
    }

    pub(super) fn update(&mut self, now: Now, state: &State, me: &Name) {
        // The monotonic clock may have stood still while the machine was suspended.
        self.bounds.take_if(|(_, then)| now.has_jumped_since(*then));
        self.question.take_if(|(sent, _)| now.has_jumped_since(*sent));
        // They fall behind if this member's clocks run slow.
        let confirmed = state.clock.confirmed();
        if let Some(bounds) = self.at(now).filter(|[earliest, _]| *earliest < confirmed) {
            self.bounds = Some((bounds.map(|bound| bound.max(confirmed)), now));
        }
        let Some((sent, position)) = self.question else { return };
        let answers = state.roster.others(me).filter(|other| other.seen >= position);
        let mut clocks = Vec::from_iter(answers.map(|it| it.clock).chain([sent.calendar]));
        clocks.sort_unstable();
        let Some(&earliest) = clocks.first_chunk::<2>() else { return };
        // None was read before the question.
        let waited = now.monotonic.since(sent.monotonic);
        let new = earliest.map(|clock| clock + waited);
        let old = self.at(now).unwrap_or(new);
        self.bounds = Some(([old[0].min(new[0]), old[1].min(new[1])], now));
        // Each question costs a report from every replica, so the next must not follow at once.
        self.question.take_if(|_| waited >= if clocks.len() > 2 { PERIOD } else { PATIENCE });
    }
}

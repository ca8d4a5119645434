//! The latest that the true time can be, as far as one member knows.
//!
//! When two clocks disagree, the agreed time follows the earlier. If that is the wrong one, the time
//! leaps once a third clock speaks, and ends the leases that began meanwhile. So a command waits until
//! the agreed time is near this ceiling, which of any two clocks follows the later.

use std::time::Duration;

use ordercast_protocol::Name;

use super::{
    estimate::{Now, PATIENCE},
    reporter::PERIOD,
};
use crate::{Timestamp, state::State};

/// The most by which a clock that is behind may shorten a lease. The ceiling lies above the truth by
/// the time that a report takes to be ordered, and that alone should keep no command waiting.
const MOST_LAG: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Ceiling {
    /// A time that the truth had not passed at that moment.
    bound: Option<(Timestamp, Now)>,
    /// When a report was sent that asks for the others' clocks, and its position.
    question: Option<(Now, u64)>,
}

impl Ceiling {
    /// Whether the true time can be no more than a little later than `time`.
    pub(super) fn is_near(&self, now: Now, time: Timestamp) -> bool {
        self.at(now).is_some_and(|ceiling| ceiling <= time + MOST_LAG)
    }

    fn at(&self, now: Now) -> Option<Timestamp> {
        self.bound.map(|(time, then)| time + now.monotonic.since(then.monotonic))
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
        self.bound.take_if(|(_, then)| now.has_jumped_since(*then));
        self.question.take_if(|(sent, _)| now.has_jumped_since(*sent));
        // It falls behind if this member's clocks run slow.
        if self.at(now).is_some_and(|ceiling| ceiling < state.clock.confirmed()) {
            self.bound = Some((state.clock.confirmed(), now));
        }
        let Some((sent, position)) = self.question else { return };
        let answers = state.roster.others(me).filter(|other| other.seen >= position);
        let mut clocks = Vec::from_iter(answers.map(|it| it.clock).chain([sent.calendar]));
        clocks.sort_unstable();
        // None was read before the question, and one of the earliest two is right.
        let Some(&second) = clocks.get(1) else { return };
        let waited = now.monotonic.since(sent.monotonic);
        self.bound = Some((self.at(now).into_iter().fold(second + waited, Timestamp::min), now));
        // Each question costs a report from every replica, so the next must not follow at once.
        self.question.take_if(|_| waited >= if clocks.len() > 2 { PERIOD } else { PATIENCE });
    }
}

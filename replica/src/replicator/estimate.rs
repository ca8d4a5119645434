//! What one member takes the time to be.
//!
//! A command says when its caller asked, and that must be no earlier than the truth, or its lease
//! would end early. It must be no later either, or it would end the leases of others. So a member
//! uses its own calendar only once another's has agreed with it.

use std::time::Duration;

use ordercast_protocol::{Name, Time};

use super::ceiling::Ceiling;
use crate::{Timestamp, state::State};

/// Calendars that differ by no more than this agree.
const TOLERANCE: Duration = Duration::from_millis(250);
/// How long to wait for a third clock when two disagree.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// A reading of a member's two clocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// The clock that never jumps.
    pub monotonic: Time,
    /// The system's time of day, which may be wrong.
    pub calendar: Timestamp,
}

impl Now {
    /// Whether the calendar has been set, or the machine suspended, since an earlier reading.
    pub(super) fn has_jumped_since(self, then: Self) -> bool {
        let expected = then.calendar + self.monotonic.since(then.monotonic);
        expected.since(self.calendar).max(self.calendar.since(expected)) > TOLERANCE
    }
}

#[derive(Debug, Default)]
pub(super) struct Estimate {
    /// A confirmed time, and when it was known here. The true time is no less than what follows.
    floor: Option<(Timestamp, Time)>,
    pub(super) ceiling: Ceiling,
    /// When the calendar was last compared with the others, and whether it was right.
    verdict: Option<(Now, bool)>,
    question: Option<Question>,
    /// The last wait for a third clock was in vain.
    has_waited: bool,
}

/// The time as one member takes it to be, apart from its replicator.
#[derive(Debug, Default)]
pub struct SessionClock(Estimate);

impl SessionClock {
    /// The time with which to begin a [`Session`](crate::Session).
    pub fn time(&self, now: Now) -> Timestamp {
        self.0.time(now).unwrap_or(now.calendar)
    }
}

/// An own report that asked for the others' clocks.
#[derive(Debug)]
struct Question {
    sent: Now,
    position: Option<u64>,
}

impl Estimate {
    pub(super) fn floor(&self, now: Now) -> Timestamp {
        self.floor.map_or(Timestamp::UNIX_EPOCH, |(time, at)| time + now.monotonic.since(at))
    }

    /// What to report. With the floor, time goes on even if every calendar has been set back.
    pub(super) fn reading(&self, now: Now) -> Timestamp {
        now.calendar.max(self.floor(now))
    }

    /// The present time, once the others have been asked.
    pub(super) fn time(&self, now: Now) -> Option<Timestamp> {
        self.verdict.map(|(_, is_right)| if is_right { self.reading(now) } else { self.floor(now) })
    }

    pub(super) fn session_clock(&self) -> SessionClock {
        SessionClock(Self { question: None, ..*self })
    }

    pub(super) fn has_verdict(&self) -> bool {
        self.verdict.is_some()
    }

    pub(super) fn is_calendar_wrong(&self) -> bool {
        self.verdict.is_some_and(|(_, is_right)| !is_right)
    }

    pub(super) fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    pub(super) fn ask(&mut self, sent: Now) {
        self.question = Some(Question { sent, position: None });
    }

    /// The report that is under way has come back: at a position, or unconfirmed.
    pub(super) fn handle_return(&mut self, position: Option<u64>) {
        if let Some(question) = self.question.take_if(|it| it.position.is_none()) {
            position.into_iter().for_each(|position| self.ceiling.ask(question.sent, position));
            self.question = position.map(|_| Question { position, ..question });
        }
    }

    /// Positions may be used again from here on.
    pub(super) fn forget_question(&mut self) {
        self.question.take_if(|question| question.position.is_some());
        self.ceiling.forget_question();
    }

    pub(super) fn update(&mut self, now: Now, state: &State, me: &Name) {
        self.ceiling.update(now, state, me);
        let confirmed = state.clock.confirmed();
        if confirmed > self.floor(now) {
            self.floor = Some((confirmed, now.monotonic));
        }
        self.verdict.take_if(|(then, _)| now.has_jumped_since(*then));
        let Some(Question { sent, position: Some(position) }) = self.question else { return };
        if now.has_jumped_since(sent) {
            self.question = None;
            return;
        }
        let agrees = |time| sent.calendar <= time + TOLERANCE && time <= now.calendar + TOLERANCE;
        let answers = || state.roster.others(me).filter(|other| other.seen >= position);
        let is_seconded = answers().any(|answer| agrees(answer.clock));
        let is_settled = state.roster.sole() == Some(me) || is_seconded || answers().count() >= 2;
        // An observer's own clock confirms nothing, so it needs one answer more.
        let counts = state.roster.has_member(me);
        let is_settled = is_settled && (counts || state.roster.has_clocks_after(position));
        // Only a full answer can bring down a floor that is ahead, so that is always waited for.
        let is_floor_ahead = self.floor(sent) > state.clock.limit();
        let is_hopeless = self.has_waited && !is_floor_ahead
            || counts && state.roster.view.members.len() == 2
            || now.monotonic.since(sent.monotonic) >= PATIENCE;
        if is_settled || is_hopeless && answers().next().is_some() {
            self.has_waited = !is_settled;
            // No further clock will confirm a floor that is ahead, and commands would wait for ever.
            let has_heard_all = is_settled || state.roster.replicas.len() <= 2;
            if has_heard_all && is_floor_ahead {
                self.floor = Some((confirmed, now.monotonic));
            }
            // The confirmed time may lag, if the question carried this member's floor and not its calendar.
            let is_right = agrees(confirmed) || is_seconded && confirmed < sent.calendar;
            (self.verdict, self.question) = (Some((now, is_right)), None);
        }
    }
}

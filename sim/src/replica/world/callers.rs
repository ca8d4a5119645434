//! The application's callers, which go on asking until they know what came of their commands.

use std::time::Duration;

use ordercast_protocol::Time;
use ordercast_replica::{CommandError, CommandId};

use crate::replica::code::{Outcome, Request, Terms};

/// How long a caller waits before it asks again.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(in crate::replica) struct Callers {
    pub(in crate::replica) attempts: Vec<Attempt>,
    /// The attempts to repeat, and when, in order.
    retries: std::collections::VecDeque<(Time, usize)>,
}

pub(in crate::replica) struct Attempt {
    pub(in crate::replica) request: Request,
    pub(in crate::replica) member: usize,
    pub(in crate::replica) terms: Terms,
    /// It is to settle an earlier attempt.
    pub(in crate::replica) is_retry: bool,
    /// More than one is the library's fault.
    pub(in crate::replica) outcomes: Vec<(Time, Outcome)>,
}

impl Callers {
    pub(super) fn answer(&mut self, now: Time, caller: usize, outcome: Outcome) {
        use CommandError::{Busy, Closed, NeedsVersion, Unknown};
        let attempt = &mut self.attempts[caller];
        if match outcome {
            Err(Unknown(_)) => true,
            Err(Busy | Closed | NeedsVersion { .. }) => attempt.is_retry,
            _ => false,
        } {
            self.retries.push_back((now + PAUSE, caller));
        }
        attempt.outcomes.push((now, outcome));
    }

    pub(super) fn next_retry(&self) -> Option<Time> {
        self.retries.front().map(|(at, _)| *at)
    }

    pub(super) fn pop_retry(&mut self) -> Option<&Attempt> {
        self.retries.pop_front().map(|(_, caller)| &self.attempts[caller])
    }

    pub(super) fn postpone_retry(&mut self, now: Time) {
        let first = self.retries.pop_front();
        self.retries.extend(first.map(|(_, caller)| (now + PAUSE, caller)));
    }

    pub(super) fn are_settled(&self) -> bool {
        self.retries.is_empty() && self.attempts.iter().all(|it| !it.outcomes.is_empty())
    }
}

impl Attempt {
    /// The id that its caller knows the command by.
    pub(in crate::replica) fn id(&self) -> Option<CommandId> {
        match self.outcomes.first() {
            Some((_, Err(CommandError::Unknown(id)))) => Some(*id),
            _ => self.terms.id,
        }
    }
}

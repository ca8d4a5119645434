//! This member's own commands, from their callers to their outcomes.
//!
//! Every message that a layer accepts comes back once and in order, delivered or unconfirmed. An
//! unconfirmed command is sent again under the same id, so it takes effect once either way.

use std::{collections::VecDeque, ops::Range};

use bytes::BytesMut;
use ordercast_protocol::Time;

use super::Encoded;
use crate::{
    CommandError, CommandId, Session, Timestamp,
    applier::Effect,
    record::{Envelope, Record},
};

/// Beyond this, the group is left to drop the outputs for room.
const MOST_ANSWERED_RUNS: usize = 1024;

pub(super) struct Commands<C, O> {
    queued: VecDeque<Pending<C>>,
    sent: VecDeque<Pending<C>>,
    /// No caller's time runs out before this.
    next_deadline: Option<Time>,
    outcomes: VecDeque<(C, Result<O, CommandError>)>,
    /// For the commands that have no id of their caller's, with its next number.
    session: Option<(Session, u64)>,
    random: u64,
    /// Numbers of that session whose callers have had their outputs.
    answered: VecDeque<Range<u64>>,
    /// Its commands that have got outputs since the time was last known, with their deadlines.
    returned: Vec<(CommandId, Time)>,
}

struct Pending<C> {
    /// Taken once it has been given an outcome.
    caller: Option<C>,
    command: Encoded,
    has_own_id: bool,
    asked: Time,
    deadline: Time,
    /// An earlier copy came back unconfirmed.
    is_in_doubt: bool,
}

impl<C> Pending<C> {
    fn unknown(&self) -> CommandError {
        self.command.id.map_or(CommandError::Unconfirmed, CommandError::Unknown)
    }

    /// `error` says that it was never applied, which only holds if no copy is in doubt.
    fn refusal(&self, error: CommandError) -> CommandError {
        if self.is_in_doubt { self.unknown() } else { error }
    }
}

impl<C, O> Commands<C, O> {
    pub(super) fn new(random: u64) -> Self {
        let (queued, sent, next_deadline, outcomes, answered, returned) = Default::default();
        Self { queued, sent, next_deadline, outcomes, session: None, random, answered, returned }
    }

    pub(super) fn push(&mut self, command: Encoded, (asked, deadline): (Time, Time), caller: C) {
        self.next_deadline = Some(self.next_deadline.map_or(deadline, |it| it.min(deadline)));
        let (caller, has_own_id) = (Some(caller), command.id.is_none());
        let pending = Pending { caller, command, has_own_id, asked, deadline, is_in_doubt: false };
        self.queued.push_back(pending);
    }

    pub(super) fn pop_outcome(&mut self) -> Option<(C, Result<O, CommandError>)> {
        self.outcomes.pop_front()
    }

    /// The callers of the commands that are under way, the latest first, each with its error if time ran out.
    pub(super) fn sent(&self) -> impl Iterator<Item = (&C, CommandError)> {
        self.sent.iter().rev().filter_map(|it| Some((it.caller.as_ref()?, it.unknown())))
    }

    /// The next command to send, and when its caller asked.
    pub(super) fn next(&mut self) -> Option<(&mut Encoded, Time)> {
        self.queued.front_mut().map(|pending| (&mut pending.command, pending.asked))
    }

    pub(super) fn refuse_next(&mut self, error: CommandError) {
        if let Some(pending) = self.queued.pop_front() {
            let error = pending.refusal(error);
            self.finish(pending, Err(error));
        }
    }

    /// Passes the next command to `send`, and says whether that took it.
    pub(super) fn send_next(
        &mut self,
        (asked, agreed): (Timestamp, Timestamp),
        buffer: &mut BytesMut,
        send: impl FnOnce(&[u8]) -> bool,
    ) -> bool {
        let Some(Pending { command, .. }) = self.queued.front_mut() else { return false };
        let is_sent = if command.version == 0 {
            send(&command.bytes)
        } else {
            let (session, number) = self.session.get_or_insert_with(|| {
                self.random = self.random.wrapping_add(1);
                (Session::new(agreed, self.random), 0)
            });
            let id = *command.id.get_or_insert_with(|| {
                *number += 1;
                session.id(*number)
            });
            let answered = self.answered.pop_front_if(|_| id.session == *session);
            let (version, numbers) = (command.version, answered.clone().unwrap_or_default());
            let record = Record::Command(Envelope { id, asked, version, answered: numbers });
            let is_sent = send(record.write(&command.bytes, buffer));
            answered.filter(|_| !is_sent).into_iter().for_each(|it| self.answered.push_front(it));
            is_sent
        };
        self.sent.extend(self.queued.pop_front_if(|_| is_sent));
        is_sent
    }

    /// The oldest command that was sent has come back: with an effect, or unconfirmed.
    pub(super) fn handle_return(&mut self, effect: Option<Effect<O>>) {
        let Some(mut pending) = self.sent.pop_front().filter(|it| it.caller.is_some()) else {
            return;
        };
        let outcome = match effect {
            // The group has forgotten a session that was idle, and its callers need not know.
            Some(Effect::Command(Err(
                CommandError::Expired(id) | CommandError::FutureSession(id),
            ))) if pending.has_own_id && !pending.is_in_doubt => {
                if self.session.take_if(|(session, _)| *session == id.session).is_some() {
                    self.answered.clear();
                }
                pending.command.id = None;
                return self.queued.push_back(pending);
            }
            Some(Effect::Command(outcome)) => outcome,
            Some(Effect::Outdated | Effect::Foreign) => return self.queued.push_back(pending),
            None if pending.command.id.is_some() => {
                pending.is_in_doubt = true;
                return self.queued.push_back(pending);
            }
            _ => Err(pending.unknown()),
        };
        let id = pending.command.id.filter(|_| pending.has_own_id && outcome.is_ok());
        self.returned.extend(id.map(|id| (id, pending.deadline)));
        self.finish(pending, outcome);
    }

    /// A caller whose output comes late may have given up, and may ask for it again by its id.
    pub(super) fn note_answered(&mut self, now: Time) {
        let session = self.session.map(|(session, _)| session);
        for (CommandId { session: its_session, number }, deadline) in self.returned.drain(..) {
            if Some(its_session) != session || deadline <= now {
                continue;
            }
            match self.answered.back_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => self.answered.push_back(number..number + 1),
            }
            if self.answered.len() > MOST_ANSWERED_RUNS {
                self.answered.pop_front();
            }
        }
    }

    fn finish(&mut self, pending: Pending<C>, outcome: Result<O, CommandError>) {
        self.outcomes.extend(pending.caller.map(|caller| (caller, outcome)));
    }

    /// Answers the callers whose time has run out, and says when the next one's may.
    pub(super) fn expire(&mut self, now: Time) -> Option<Time> {
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.give_up(|pending| pending.deadline <= now, &CommandError::Busy);
            let waiting = self.queued.iter().chain(&self.sent).filter(|it| it.caller.is_some());
            self.next_deadline = waiting.map(|pending| pending.deadline).min();
        }
        self.next_deadline
    }

    pub(super) fn close(&mut self) {
        self.give_up(|_| true, &CommandError::Closed);
    }

    fn give_up(&mut self, is_over: impl Fn(&Pending<C>) -> bool, unsent: &CommandError) {
        for pending in self.sent.iter_mut().filter(|pending| is_over(pending)) {
            let error = pending.unknown();
            self.outcomes.extend(pending.caller.take().map(|caller| (caller, Err(error))));
        }
        for pending in self.queued.iter_mut().filter(|pending| is_over(pending)) {
            let error = pending.refusal(unsent.clone());
            self.outcomes.extend(pending.caller.take().map(|caller| (caller, Err(error))));
        }
        self.queued.retain(|pending| pending.caller.is_some());
    }
}

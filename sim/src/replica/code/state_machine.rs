//! A [`StateMachine`], run by a [`Follower`].

use std::{any::Any, collections::VecDeque};

use bytes::Bytes;
use ordercast_protocol::Time;
use ordercast_replica::{
    CommandError, StateMachine, Timestamp,
    driver::{Follower, Now, Stop, Summary, Support},
};
use serde::Serialize;

use super::{
    Applied, Call, Code, Dice, Event, Form, Input, Outcome, Replica, Request, Terms, Value,
    Watched, downcast,
};

impl Code {
    pub(in crate::replica) fn of_state_machine<M: StateMachine<Output: Serialize>>(
        new: impl Fn() -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self {
        Self {
            support: Support::of_state_machine(),
            start: Box::new(move |settings, _| {
                let follower = Follower::new(Watched::new(new()), 0, settings.skipped);
                let (offered, sent, outcomes) = Default::default();
                Ok(Box::new(Driven { follower, is_inside: false, offered, sent, outcomes }))
            }),
            draw: Box::new(move |machine, dice| {
                let command = command(downcast(machine), dice);
                let form = Form::Bare(Follower::<M>::encode(&command));
                Request { command: Value::of(&command), form }
            }),
            invariants: Vec::new(),
            contrast: None,
            read_output: None,
        }
    }
}

/// A follower, and the least that a driver adds: a command that finds no room at once is refused.
struct Driven<M> {
    follower: Follower<Watched<M>>,
    is_inside: bool,
    offered: Vec<(usize, Bytes)>,
    sent: VecDeque<usize>,
    outcomes: VecDeque<(usize, Outcome)>,
}

impl<M: StateMachine<Output: Serialize>> Replica for Driven<M> {
    fn handle_event(&mut self, event: Event) -> Result<(), Stop> {
        let mut answer = |outcome| self.outcomes.extend(self.sent.pop_front().zip(Some(outcome)));
        match event {
            Event::Deliver(delivery) => {
                let output = self.follower.apply(&delivery)?;
                if delivery.own {
                    answer(output.map(|it| Value::of(&it)).ok_or(CommandError::Unconfirmed));
                }
            }
            Event::Unconfirmed(_) => answer(Err(CommandError::Unconfirmed)),
            Event::Snapshot { position, state } => {
                self.follower.restore(position.unwrap_or(0), &state.into())?;
            }
            Event::View(_) => self.is_inside = true,
            Event::Excluded => self.is_inside = false,
            _ => {}
        }
        Ok(())
    }

    fn transmit(&mut self, _: Now, send: &mut dyn FnMut(&[u8]) -> bool) -> Option<Time> {
        for (caller, message) in self.offered.drain(..) {
            if send(&message) {
                self.sent.push_back(caller);
            } else {
                self.outcomes.push_back((caller, Err(CommandError::Busy)));
            }
        }
        None
    }

    fn submit(&mut self, request: &Request, terms: Terms) -> Result<(), CommandError> {
        let Form::Bare(message) = &request.form else { return Err(CommandError::Closed) };
        self.offered.push((terms.caller, message.clone()?));
        Ok(())
    }

    fn poll_outcome(&mut self) -> Option<(usize, Outcome)> {
        self.outcomes.pop_front()
    }

    fn close(&mut self) {
        self.outcomes.extend(self.sent.drain(..).map(|it| (it, Err(CommandError::Unconfirmed))));
    }

    fn vet(&self, events: &[Event]) -> Result<(), Stop> {
        events.iter().try_for_each(self.follower.vetter())
    }

    fn snapshot(&self) -> Result<Bytes, Stop> {
        self.follower.snapshot()
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        summary.is_ready = self.is_inside;
        summary
    }

    fn position(&self) -> u64 {
        self.follower.position()
    }

    fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn session_time(&self, now: Now) -> Timestamp {
        now.calendar
    }

    fn machine(&self) -> &dyn Any {
        &self.follower.machine().inner
    }

    fn state(&self) -> Value {
        Value::of(&self.follower.machine().snapshot())
    }

    fn take_calls(&self) -> Vec<Call> {
        self.follower.machine().calls.take()
    }
}

impl<M: StateMachine<Output: Serialize>> StateMachine for Watched<M> {
    type Command = M::Command;
    type Output = M::Output;
    type Snapshot = M::Snapshot;

    fn apply(&mut self, command: M::Command) -> M::Output {
        let shown = Value::of(&command);
        let output = self.inner.apply(command);
        let applied = Some(Applied { command: shown, output: Value::of(&output), kept: None });
        self.calls.get_mut().push(Call { input: Input::Command, context: None, applied });
        output
    }

    fn snapshot(&self) -> M::Snapshot {
        self.inner.snapshot()
    }

    fn restore(&mut self, snapshot: M::Snapshot) {
        self.inner.restore(snapshot);
    }
}

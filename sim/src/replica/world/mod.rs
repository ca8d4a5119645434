//! A group of replicas on an abstract layer that keeps the contract of a `Group`: one safe order,
//! which each member is handed at its own pace, and in which its own messages come back once.
//!
//! This file lets time pass. `steps` does what a plan says, and `membership` starts and stops members.

mod callers;
mod host;
mod membership;
mod order;
mod steps;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use bytes::Bytes;
use ordercast_protocol::{Member, Time};
use ordercast_replica::{CommandError, CommandId};

#[cfg(test)]
pub(super) use self::{callers::Attempt, host::true_time};
use self::{callers::Callers, host::Host, order::Order};
use super::{
    Cause, Dice,
    code::{Code, Event, Request, Terms},
    comparison::Comparison,
    failure::Fault,
    history::{History, Note},
    plan::Step,
};

/// The most that a message takes to the group, or an event from it, on a link without faults.
pub(super) const LONGEST_DELAY: Duration = Duration::from_millis(20);
/// How likely a `StoredMachine` is to save after an event.
const SAVE_CHANCE: f64 = 0.05;

pub(super) struct World<'a> {
    pub(super) codes: &'a [Code],
    pub(super) now: Time,
    pub(super) order: Order,
    pub(super) hosts: Vec<Host>,
    pub(super) callers: Callers,
    pub(super) history: History,
    /// Without it, replicas may differ, and stop for that.
    pub(super) comparison: Option<Comparison<'a>>,
    /// The highest application version that any member has reached.
    pub(super) version: u32,
    bystanders: Vec<Member>,
    is_out: bool,
    dice: Dice,
    delay: Duration,
    /// How many messages of one member may be under way.
    capacity: usize,
    /// The member whose code was called last, and the position that it was at.
    running: (usize, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Wake(usize),
    Order(usize),
    Hand(usize),
    Admit(usize),
    Retry,
}

impl<'a> World<'a> {
    pub(super) fn new(codes: &'a [Code], members: usize, seed: u64) -> Self {
        let mut dice = Dice::new(!seed);
        Self {
            codes,
            now: Time::ZERO,
            order: Order::new(),
            hosts: (0..members).map(Host::new).collect(),
            callers: Callers::default(),
            history: History::default(),
            comparison: Some(Comparison::new(codes)),
            version: 0,
            bystanders: Vec::new(),
            is_out: false,
            delay: LONGEST_DELAY / dice.among([1, 4, 40]),
            capacity: dice.among([1, 3, 64]),
            dice,
            running: (0, 0),
        }
    }

    /// Founds the group, plays `plan`, ends all faults, and waits for everything to finish.
    pub(super) fn play(&mut self, plan: &[(Duration, Step)]) -> Result<(), Fault> {
        let played = catch_unwind(AssertUnwindSafe(|| {
            self.found(!plan.iter().any(|(_, step)| *step == Step::RaiseLevel))?;
            self.follow(plan)?;
            self.calm()?;
            if plan.iter().any(|(_, step)| *step == Step::Probe) { self.probe() } else { Ok(()) }
        }));
        played.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
            let (name, position) = (self.name(self.running.0), self.running.1);
            Err(Fault::new(position, name, Cause::Panic, format!("{name} panics: {text}")))
        })
    }

    pub(super) fn follow(&mut self, plan: &[(Duration, Step)]) -> Result<(), Fault> {
        let mut before = Duration::ZERO;
        for &(at, step) in plan {
            self.run_for(at - std::mem::replace(&mut before, at))?;
            self.history.steps_begun += 1;
            self.act(step)?;
        }
        Ok(())
    }

    pub(super) fn name(&self, member: usize) -> &str {
        self.hosts[member].member.name.as_str()
    }

    fn note(&mut self, note: Note) {
        self.history.notes.push((self.now, note));
    }

    pub(super) fn can_order(&self) -> bool {
        let linked = self.hosts.iter().filter_map(Host::linked).count() + self.bystanders.len();
        !self.is_out && linked > self.order.view.members.len() / 2
    }

    pub(super) fn run_for(&mut self, span: Duration) -> Result<(), Fault> {
        let end = self.now + span;
        while let Some((at, due)) = self.next_due().filter(|(at, _)| *at < end) {
            self.now = at;
            match due {
                Due::Wake(member) => self.transmit(member)?,
                Due::Order(member) => self.order_next(member),
                Due::Hand(member) => self.hand_next(member)?,
                Due::Admit(member) => self.admit(member)?,
                Due::Retry => self.retry()?,
            }
        }
        self.now = end;
        Ok(())
    }

    fn next_due(&self) -> Option<(Time, Due)> {
        let can_order = self.can_order();
        let mut next = None;
        let mut consider = |at: Option<Time>, due| {
            let candidate = at.map(|at| (at.max(self.now), due));
            next = next.into_iter().chain(candidate).min();
        };
        consider(self.callers.next_retry().filter(|_| can_order), Due::Retry);
        for (member, host) in self.hosts.iter().enumerate() {
            let Some(process) = &host.process else { continue };
            let is_heard = can_order && !host.link.is_cut;
            consider(process.wake, Due::Wake(member));
            if host.disk.is_none() {
                consider(is_heard.then_some(process.joins_at), Due::Admit(member));
                continue;
            }
            let arrival = process.in_flight.front().map(|(at, _)| *at);
            consider(arrival.filter(|_| is_heard), Due::Order(member));
            let is_blocked = host.link.is_cut || host.link.is_stalled;
            let entry = self.order.entries.get(process.cursor);
            let entry = entry.filter(|_| !is_blocked || process.cursor < process.replay_end);
            let lag = self.delay / (member as u32 + 1) + host.link.lag;
            consider(entry.map(|entry| entry.at + lag), Due::Hand(member));
        }
        next
    }

    fn order_next(&mut self, member: usize) {
        if let Some(process) = &mut self.hosts[member].process
            && let Some((_, payload)) = process.in_flight.pop_front()
        {
            process.ordered += 1;
            self.order.add_message(self.now, process.run.clone(), process.ordered, payload);
        }
    }

    fn hand_next(&mut self, member: usize) -> Result<(), Fault> {
        let Some(process) = &mut self.hosts[member].process else { return Ok(()) };
        let event = self.order.entries[process.cursor].event.clone();
        process.cursor += 1;
        self.hand(member, [event])
    }

    /// Gives `events` to the member, for as long as it runs.
    fn hand(
        &mut self,
        member: usize,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<(), Fault> {
        for event in events {
            let Host { member: me, code, store, process: Some(process), .. } =
                &mut self.hosts[member]
            else {
                break;
            };
            let Some(event) = process.receive(me, event) else { continue };
            let is_delivery = matches!(event, Event::Deliver(_));
            self.running = (member, process.replica.position() + u64::from(is_delivery));
            if let Err(stop) = process.replica.handle_event(event.clone()) {
                process.cursor -= usize::from(is_delivery);
                return self.handle_stop(member, stop);
            }
            let (replica, name) = (&*process.replica, me.name.as_str());
            let calls = replica.take_calls();
            if is_delivery {
                self.version = self.version.max(self.history.record(replica, &calls));
            }
            if let Some(comparison) = &mut self.comparison {
                comparison.observe(name, *code, replica, &event, calls)?;
            }
            // A real one saves after so many bytes, which may be at any position.
            if store.is_some() && self.dice.chance(SAVE_CHANCE) {
                process.replica.save();
            }
            // A driver may take several events before it transmits.
            if self.dice.chance(0.8) {
                self.transmit(member)?;
            } else {
                let soon = self.now + Duration::from_micros(10);
                process.wake = Some(process.wake.map_or(soon, |wake| wake.min(soon)));
            }
        }
        Ok(())
    }

    fn transmit(&mut self, member: usize) -> Result<(), Fault> {
        let host = &mut self.hosts[member];
        let clocks = host.clocks(self.now);
        let Some(process) = &mut host.process else { return Ok(()) };
        let may_send = process.view_seen > 0 && process.cursor >= process.replay_end;
        process.wake = process.replica.transmit(clocks, &mut |message| {
            let has_room = may_send && process.under_way.len() < self.capacity;
            if has_room {
                let payload = Bytes::copy_from_slice(message);
                process.under_way.push_back(payload.clone());
                process.in_flight.push_back((self.now + self.dice.span(self.delay), payload));
            }
            self.history.full_buffers += usize::from(may_send && !has_room);
            has_room
        });
        let is_spinning = process.wake.is_some_and(|wake| wake <= self.now);
        while let Some((caller, outcome)) = process.replica.poll_outcome() {
            self.callers.answer(self.now, caller, outcome);
        }
        if is_spinning {
            return Err(self.fault(member, Cause::Library, "asks to be woken at once".into()));
        }
        Ok(())
    }

    fn ask(
        &mut self,
        member: usize,
        request: Request,
        (id, is_retry): (Option<CommandId>, bool),
        patience: Duration,
    ) -> Result<(), Fault> {
        let Some(process) = &mut self.hosts[member].process else { return Ok(()) };
        let caller = self.callers.attempts.len();
        let terms = Terms { caller, id, asked: self.now, deadline: self.now + patience };
        let submitted = process.replica.submit(&request, terms);
        let command = request.command.clone();
        let attempt = callers::Attempt { request, member, terms, is_retry, outcomes: Vec::new() };
        self.callers.attempts.push(attempt);
        self.note(Note::Asked(caller));
        match submitted {
            Err(CommandError::Encode(cause)) if !is_retry => {
                let what = format!("cannot encode {}: {cause}", command.brief());
                return Err(self.fault(member, self.cause_of_misreading(), what));
            }
            Err(refusal) => self.callers.answer(self.now, caller, Err(refusal)),
            Ok(()) => {}
        }
        self.transmit(member)
    }

    /// Settles an unknown outcome, at another member if one can take ids.
    fn retry(&mut self) -> Result<(), Fault> {
        let takes_ids =
            |host: &Host| host.linked().is_some_and(|it| it.replica.summary().version > 0);
        let able: Vec<_> = (0..self.hosts.len()).filter(|it| takes_ids(&self.hosts[*it])).collect();
        let Some(&first) = able.first() else {
            self.callers.postpone_retry(self.now);
            return Ok(());
        };
        let Some(attempt) = self.callers.pop_retry() else { return Ok(()) };
        let member = able.into_iter().find(|it| *it > attempt.member).unwrap_or(first);
        let (request, id) = (attempt.request.clone(), attempt.id());
        self.ask(member, request, (id, true), Duration::from_secs(2))
    }

    /// While codes are mixed, bytes that do not decode are most likely those of another.
    fn cause_of_misreading(&self) -> Cause {
        if self.hosts.iter().any(|host| host.code > 0) { Cause::Version } else { Cause::Encoding }
    }

    fn fault(&self, member: usize, cause: Cause, what: String) -> Fault {
        let (name, process) = (self.name(member), self.hosts[member].process.as_ref());
        let position = process.map_or(self.order.position, |it| it.replica.position());
        Fault::new(position, name, cause, format!("{name} {what}"))
    }
}

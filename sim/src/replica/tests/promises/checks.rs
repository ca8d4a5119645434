//! One checker for each promise, over the record of a finished run.

use std::{collections::BTreeMap, time::Duration};

use ordercast_protocol::{Time, View};
use ordercast_replica::{CommandError, Timestamp};

use super::leases::Take;
use crate::replica::{
    code::{Event, Input},
    history::{Note, Position},
    plan::Step,
    value::Value,
    world::{Attempt, World, true_time},
};

/// The most by which one wrong calendar may put the agreed time ahead.
const MOST_LEAD: Duration = Duration::from_secs(1);
/// How old the agreed time may be in a group that has no faults and no commands.
const MOST_STALE: Duration = Duration::from_millis(1_500);

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

pub(super) struct Run<'a> {
    world: &'a World<'a>,
    places: Vec<Place<'a>>,
    /// Every attempt at a command, by its key, in order.
    attempts: BTreeMap<u64, Vec<&'a Attempt>>,
    /// The largest error that a calendar has had.
    calendar_error: Duration,
}

struct Place<'a> {
    number: u64,
    ordered: Time,
    view: &'a View,
    position: &'a Position,
}

impl Place<'_> {
    fn commands(&self) -> impl Iterator<Item = (Take, &Value)> {
        let applied = self.position.calls.iter().filter_map(|call| call.applied.as_ref());
        applied.map(|it| (Take::from_value(&it.command), &it.output))
    }
}

impl<'a> Run<'a> {
    pub(super) fn of(world: &'a World<'a>) -> Self {
        let (mut places, mut view) = (Vec::new(), &world.order.view);
        for entry in &world.order.entries {
            match (&entry.event, world.history.positions.get(places.len())) {
                (Event::View(entered), _) => view = entered,
                (Event::Deliver(_), Some(position)) => {
                    let number = places.len() as u64 + 1;
                    places.push(Place { number, ordered: entry.at, view, position });
                }
                _ => {}
            }
        }
        let mut attempts = BTreeMap::<_, Vec<_>>::new();
        for attempt in &world.callers.attempts {
            attempts
                .entry(Take::from_value(&attempt.request.command).key)
                .or_default()
                .push(attempt);
        }
        let errors = world.history.notes.iter().filter_map(|(_, note)| match note {
            Note::Step(Step::SetCalendar(_, error)) => Some(error.unsigned_abs()),
            _ => None,
        });
        let calendar_error = Duration::from_millis(errors.max().unwrap_or(0));
        Self { world, places, attempts, calendar_error }
    }

    pub(super) fn check(&self) -> Verdict {
        self.commands_take_effect_once()?;
        self.time_follows_the_clocks()?;
        self.timers_fire_when_due()?;
        self.versions_rise_by_consent()
    }

    /// Whether some replica has had no other to check its calendar against.
    fn has_lone_clock(&self) -> bool {
        let has_bystander = |view: &View| view.members.len() > self.world.hosts.len();
        // A report that is written in a view of one may be ordered only in the next.
        let is_lone = |event: &Event| matches!(event, Event::View(it) if it.members.len() == 1);
        let mut notes = self.world.history.notes.iter();
        self.world.order.entries.iter().any(|entry| is_lone(&entry.event))
            || self.places.iter().any(|it| has_bystander(it.view))
            || notes.any(|(_, note)| matches!(note, Note::Step(Step::AddBystander)))
    }

    fn most_lead(&self) -> Duration {
        match self.has_lone_clock() {
            true => self.calendar_error,
            false => self.calendar_error.min(MOST_LEAD),
        }
    }

    fn commands_take_effect_once(&self) -> Verdict {
        let mut outputs = BTreeMap::new();
        for place in &self.places {
            for (Take { key, .. }, output) in place.commands() {
                let is_first = outputs.insert(key, output).is_none();
                ensure!(is_first, "position {} applies a command again", place.number);
            }
        }
        for (key, attempts) in &self.attempts {
            let (applied, mut may_be_applied) = (outputs.get(key).copied(), false);
            for Attempt { outcomes, terms, .. } in attempts {
                let caller = terms.caller;
                let [(at, outcome)] = &outcomes[..] else {
                    return Err(format!("caller {caller} has {} outcomes", outcomes.len()));
                };
                ensure!(*at <= terms.deadline, "caller {caller} waits beyond its deadline");
                match outcome {
                    Ok(output) => {
                        ensure!(applied == Some(output), "caller {caller} gets a wrong output");
                    }
                    Err(CommandError::Unknown(_) | CommandError::Expired(_)) => {}
                    Err(CommandError::OutputGone(_)) => {
                        return Err(format!("caller {caller} finds its output gone"));
                    }
                    Err(_) => continue,
                }
                may_be_applied = true;
            }
            ensure!(may_be_applied || applied.is_none(), "the refused command {key} is applied");
        }
        Ok(())
    }

    fn time_follows_the_clocks(&self) -> Verdict {
        let (mut before, most_lead) = (Timestamp::UNIX_EPOCH, self.most_lead());
        for Place { number, ordered, position, .. } in &self.places {
            ensure!(position.time >= before, "the time goes back at position {number}");
            let lead = position.time.since(true_time(*ordered));
            ensure!(lead <= most_lead, "the time is {lead:?} ahead at position {number}");
            before = position.time;
        }
        let stale = true_time(self.world.now).since(before);
        let excuse = if self.world.hosts.len() > 2 { Duration::ZERO } else { self.calendar_error };
        ensure!(stale <= MOST_STALE + excuse, "the time is {stale:?} behind in the end");
        Ok(())
    }

    /// A timer fires once, at the first position whose time is late enough. By true time too, a lease
    /// lasts from when its holder asked, but for what a wrong calendar may take.
    fn timers_fire_when_due(&self) -> Verdict {
        let mut running = BTreeMap::new();
        for place @ Place { number, ordered, position, .. } in &self.places {
            for call in &position.calls {
                let Input::Timer(key) = call.input else { continue };
                let Some((due, held_until)) = running.remove(&key) else {
                    return Err(format!("a timer that is not set fires at position {number}"));
                };
                ensure!(position.time >= due, "a timer fires early at position {number}");
                let short = Time::since(held_until, *ordered);
                ensure!(short <= self.lease_slack(), "a lease ends {short:?} early at {number}");
            }
            let is_late = running.values().any(|(due, _)| *due <= position.time);
            ensure!(!is_late, "a timer that is due has not fired at position {number}");
            for (take, _) in place.commands() {
                let due = position.time + take.term().max(Duration::from_micros(1));
                let asked = self.attempts[&take.key][0].terms.asked;
                running.insert(take.key, (due, asked + take.term()));
            }
        }
        Ok(())
    }

    fn lease_slack(&self) -> Duration {
        match self.has_lone_clock() || self.world.hosts.len() == 2 {
            true => self.calendar_error * 2,
            false => self.most_lead(),
        }
    }

    fn versions_rise_by_consent(&self) -> Verdict {
        let mut before = self.places.first().map_or(0, |it| it.position.version);
        for place @ Place { number, ordered, view, position } in &self.places {
            let version = position.version;
            let is_early = place.commands().any(|(take, _)| take.needs > version);
            ensure!(!is_early, "position {number} applies a command of a later version");
            ensure!(version >= before, "the version falls at position {number}");
            if version > std::mem::replace(&mut before, version) {
                let is_told = |it: &_| matches!(it, &Input::Upgrade { .. });
                ensure!(position.calls.iter().any(|it| is_told(&it.input)), "an untold rise");
                for (member, host) in self.world.hosts.iter().enumerate() {
                    let name = &host.member.name;
                    let is_in = view.members.iter().any(|it| it.name == *name);
                    let has_allowed = self.allowed_by(member, *ordered) >= version;
                    ensure!(has_allowed || !is_in, "the version passes {name} at {number}");
                }
            }
        }
        Ok(())
    }

    /// The highest version that the member has ever allowed.
    fn allowed_by(&self, member: usize, until: Time) -> u32 {
        let notes = self.world.history.notes.iter().take_while(|(at, _)| *at <= until);
        let allowed = notes.filter_map(|(_, note)| match note {
            Note::Allows { member: it, version } if *it == member => Some(*version),
            _ => None,
        });
        allowed.max().unwrap_or(0)
    }
}

//! A run in words.

use std::fmt::Write;

use ordercast_protocol::Time;

use super::{
    code::{Applied, Call, Event, Input},
    history::Note,
    plan::Step,
    world::World,
};

/// The faults, the commands and the calls of the machine, until position `last` was reached.
pub(super) fn write(world: &World<'_>, last: u64) -> String {
    let ordered = world.order.entries.iter().filter(|it| matches!(it.event, Event::Deliver(_)));
    let mut lines = Vec::new();
    for (at, note) in &world.history.notes {
        lines.extend(describe(world, note).map(|line| (*at, line)));
    }
    for (number, (entry, position)) in (1..=last).zip(ordered.zip(&world.history.positions)) {
        let calls =
            position.calls.iter().filter(|call| call.input != Input::View || number == last);
        lines.extend(calls.map(|call| (entry.at, format!("position {number}: {}", tell(call)))));
    }
    lines.sort_by_key(|(at, _)| *at);
    lines.iter().fold(String::new(), |mut text, (at, line)| {
        let _ = writeln!(text, "{:9.3} s  {line}", at.since(Time::ZERO).as_secs_f64());
        text
    })
}

fn tell(call: &Call) -> String {
    match (call.input, &call.applied) {
        (_, Some(Applied { command, output, .. })) => {
            format!("{} gives {}", command.brief(), output.brief())
        }
        (Input::Timer(key), _) => format!("timer {key} fires"),
        (Input::Upgrade { from }, _) => format!("the group's version rises from {from}"),
        _ => "the view changes".into(),
    }
}

fn describe(world: &World<'_>, note: &Note) -> Option<String> {
    Some(match note {
        Note::Step(step) => return describe_step(world, *step),
        Note::Asked(caller) => {
            let attempt = &world.callers.attempts[*caller];
            let (name, command) = (world.name(attempt.member), attempt.request.command.brief());
            format!("{name} is asked{} for {command}", if attempt.is_retry { " again" } else { "" })
        }
        Note::Given { member, donor, position } => {
            let (name, donor) = (world.name(*member), world.name(*donor));
            format!("{name} is given the snapshot of {donor} at position {position}")
        }
        Note::Resumed { member, position } => {
            format!("{} has position {position} in its store", world.name(*member))
        }
        Note::Stopped { member, stop, .. } => format!("{} stops: {stop}", world.name(*member)),
        Note::Allows { .. } => return None,
    })
}

fn describe_step(world: &World<'_>, step: Step) -> Option<String> {
    let does = |member, what: &str| format!("{} {what}", world.name(member));
    Some(match step {
        Step::Command { .. } | Step::Probe => return None,
        Step::Store(member) => does(member, "stores a snapshot"),
        Step::Crash(member) => does(member, "crashes"),
        Step::Start { member, .. } => does(member, "starts"),
        Step::CrashAll => "every replica crashes".into(),
        Step::StartAll => "every replica that is down starts".into(),
        Step::Exclude(member) => does(member, "is excluded"),
        Step::Upgrade { member, .. } => does(member, "restarts with newer code"),
        Step::RollBack(member) => does(member, "restarts with older code"),
        Step::Hold(member) => does(member, "is set to hold the version"),
        Step::Release(member) => does(member, "no longer holds the version"),
        Step::Lag(member, lag) => does(member, &format!("lags by {lag:.0?}")),
        Step::Stall(member) => does(member, "stalls"),
        Step::Cut(member) => does(member, "is cut off"),
        Step::Heal { member, .. } => does(member, "catches up"),
        Step::Outage => "the group stops ordering".into(),
        Step::Resume => "the group orders again".into(),
        Step::Wait(span) => format!("the outage goes on for {span:?}"),
        Step::SetCalendar(member, error) => {
            does(member, &format!("has its calendar off by {:+} s", error as f64 / 1e3))
        }
        Step::AddBystander => "a member that is no replica joins".into(),
        Step::Foreign(_) => "a member that is no replica sends a message".into(),
        Step::RaiseLevel => "the group reaches level 2".into(),
    })
}

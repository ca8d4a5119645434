//! Which addresses to dial, and when.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, Instant},
};

use ordercast_protocol::Name;

use super::{resolver::Resolver, route::Route};
use crate::{
    Address,
    endpoint::{hello::Hello, limits},
};

/// An address, and who should be there. A joiner knows only the address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) name: Option<Name>,
    pub(crate) address: Address,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} at {}", self.address),
            None => self.address.fmt(f),
        }
    }
}

/// Why an address is dialled. Where groups differ in that, the first of their purposes counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// For ever, so that a restarted founder finds its group.
    Configured,
    /// While the layer wants a link to that member.
    Contact,
    /// In case a founder starts there, or another group runs there. Usually nobody does, so a
    /// failure is no cause for a warning.
    Watched,
}

/// One dial under way. It goes back to [`Targets::finished`].
pub(crate) struct Dial {
    pub(crate) target: Target,
    pub(crate) purpose: Purpose,
    pub(crate) route: Route,
    pub(crate) occupant: Option<Hello>,
    started: Instant,
}

struct Schedule {
    purpose: Purpose,
    /// A dial takes this along, so there is one at a time.
    route: Option<Route>,
    /// Who answered the last dial.
    occupant: Option<Hello>,
    /// Why the last dial made no link, unless that was logged.
    failure: Option<String>,
    not_before: Option<Instant>,
    backoff: Duration,
    last_linked: Option<Instant>,
}

pub(crate) struct Targets {
    schedules: BTreeMap<Target, Schedule>,
    resolver: Resolver,
}

impl Targets {
    pub(crate) fn new(resolver: Resolver) -> Self {
        Self { schedules: BTreeMap::new(), resolver }
    }

    /// Replaces the targets. Those that stay keep their schedules.
    pub(crate) fn set(&mut self, wanted: BTreeMap<Target, Purpose>) {
        self.schedules.retain(|target, _| wanted.contains_key(target));
        for (target, purpose) in wanted {
            let plan = self.schedules.entry(target).or_insert_with_key(|target| Schedule {
                purpose,
                route: Some(Route::new(target.address.clone(), self.resolver.clone())),
                occupant: None,
                failure: None,
                not_before: None,
                backoff: Duration::ZERO,
                last_linked: None,
            });
            plan.purpose = purpose;
        }
    }

    /// Who answered the last dial of `target`.
    pub(crate) fn occupant(&self, target: &Target) -> Option<&Hello> {
        self.schedules.get(target)?.occupant.as_ref()
    }

    /// Calls `dial` for each target that is due, and says when the next one will be. A target is
    /// left alone while `is_reached`.
    pub(crate) fn dial_due(
        &mut self,
        now: Instant,
        is_reached: impl Fn(&Target) -> bool,
        mut dial: impl FnMut(Dial),
    ) -> Option<Instant> {
        let (mut next, mut sought) = (None, BTreeSet::new());
        // Named targets come first, so that an address at which a member is sought is not watched
        // too. It is if another name answers there, since the named dial refuses that one.
        for (target, plan) in self.schedules.iter_mut().rev() {
            if is_reached(target) {
                (plan.backoff, plan.last_linked, plan.failure) = (Duration::ZERO, Some(now), None);
                plan.not_before = plan.not_before.min(Some(now + limits::FIRST_REDIAL));
                continue;
            }
            if let Some(name) = &target.name {
                let is_right = plan.occupant.as_ref().is_none_or(|found| found.name == *name);
                sought.extend(is_right.then_some(&target.address));
            } else if plan.purpose == Purpose::Watched && sought.contains(&target.address) {
                continue;
            }
            if let Some(later) = plan.not_before.filter(|at| *at > now) {
                next = Some(later.min(next.unwrap_or(later)));
            } else if let Some(mut route) = plan.route.take() {
                // Whoever answered last was not enough, and the name may have other addresses.
                if target.name.is_none() {
                    route.pass_over();
                }
                let (target, purpose) = (target.clone(), plan.purpose);
                dial(Dial { target, purpose, route, occupant: None, started: now });
            }
        }
        next
    }

    /// Notes the end of a dial: that it made a link, or why not if that is still to be told.
    pub(crate) fn finished(
        &mut self,
        now: Instant,
        Dial { target, mut route, occupant, started, .. }: Dial,
        outcome: Result<(), Option<String>>,
    ) {
        let Some(plan) = self.schedules.get_mut(&target) else { return };
        match outcome {
            Ok(()) => plan.last_linked = Some(now),
            Err(_) => route.pass_over(),
        }
        let just_lost = plan.last_linked.is_some_and(|at| now - at < limits::URGENCY);
        // A dial that found somebody, and will be repeated all the same, is in no hurry.
        let is_urgent = just_lost && (occupant.is_none() || target.name.is_some());
        let longest = if is_urgent { limits::URGENT_REDIAL } else { limits::SLOWEST_REDIAL };
        plan.backoff = (2 * plan.backoff).clamp(limits::FIRST_REDIAL, longest);
        plan.not_before = Some(started + plan.backoff);
        (plan.route, plan.occupant, plan.failure) =
            (Some(route), occupant, outcome.err().flatten());
    }

    /// Why `target` cannot be reached, if the reason is too common to log.
    pub(crate) fn failure(&self, target: &Target) -> Option<&str> {
        self.schedules.get(target)?.failure.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(name: &str) -> Target {
        Target { name: name.parse().ok(), address: "127.0.0.1:1".parse().unwrap() }
    }

    fn configured(name: &str) -> Targets {
        let mut targets = Targets::new(Resolver::default());
        targets.set([(target(name), Purpose::Configured)].into());
        targets
    }

    fn due(targets: &mut Targets, now: Instant, linked: bool) -> (Vec<Dial>, Option<Instant>) {
        let mut dials = Vec::new();
        let next = targets.dial_due(now, |_| linked, |dial| dials.push(dial));
        (dials, next)
    }

    fn targets_of(dials: &[Dial]) -> Vec<Target> {
        dials.iter().map(|dial| dial.target.clone()).collect()
    }

    /// Makes the one dial that is due, fails it after `lasting`, and gives the time of the next.
    fn fail_a_dial(targets: &mut Targets, now: Instant, lasting: Duration) -> Instant {
        let (mut dials, _) = due(targets, now, false);
        assert_eq!(targets_of(&dials), [target("b")]);
        assert!(due(targets, now, false).0.is_empty(), "one dial at a time");
        targets.finished(now + lasting, dials.remove(0), Err(None));
        let (dials, next) = due(targets, now + lasting, false);
        assert!(dials.is_empty());
        next.unwrap()
    }

    #[test]
    fn failures_back_off_and_a_link_starts_afresh() {
        let (mut targets, mut now) = (configured("b"), Instant::now());
        for millis in [10, 20, 40, 80, 160, 320, 400, 400] {
            let next = fail_a_dial(&mut targets, now, Duration::from_millis(millis / 2));
            assert_eq!(next - now, Duration::from_millis(millis), "counted from start to start");
            now = next;
        }
        assert!(due(&mut targets, now, true).0.is_empty());
        assert_eq!(fail_a_dial(&mut targets, now, Duration::ZERO), now + limits::FIRST_REDIAL);
    }

    #[test]
    fn a_founder_waits_for_two_dials() {
        assert!(2 * (limits::SLOWEST_REDIAL + limits::FRESH_ANSWER) < limits::FOUNDING_WAIT);
    }

    #[test]
    fn a_peer_that_was_just_lost_is_dialled_often_and_later_seldom() {
        let (mut targets, lost) = (configured("b"), Instant::now());
        due(&mut targets, lost, true);
        let (mut now, mut wait) = (lost, Duration::ZERO);
        while now - lost < 2 * limits::URGENCY {
            wait = fail_a_dial(&mut targets, now, Duration::ZERO) - now;
            assert!(wait <= limits::URGENT_REDIAL || now - lost >= limits::URGENCY);
            now += wait;
        }
        assert_eq!(wait, limits::SLOWEST_REDIAL);
    }

    #[test]
    fn a_target_that_stays_keeps_its_schedule_and_one_that_goes_is_not_dialled() {
        let (mut targets, now) = (configured("b"), Instant::now());
        fail_a_dial(&mut targets, now, Duration::ZERO);
        let contacts =
            |names: &[&str]| names.iter().map(|it| (target(it), Purpose::Contact)).collect();
        targets.set(contacts(&["b", "c", "d"]));
        targets.set(contacts(&["b", "d"]));
        assert_eq!(targets_of(&due(&mut targets, now, false).0), [target("d")]);
    }

    #[test]
    fn an_address_is_watched_unless_its_member_is_being_sought_there() {
        let (mut targets, now) = (configured("b"), Instant::now());
        targets.set([(target("b"), Purpose::Contact), (target(""), Purpose::Watched)].into());
        let (mut dials, _) = due(&mut targets, now, false);
        assert_eq!(targets_of(&dials), [target("b")]);
        let other = Hello::new("x".parse().unwrap(), target("").address);
        targets.finished(now, Dial { occupant: Some(other), ..dials.remove(0) }, Err(None));
        assert_eq!(targets_of(&due(&mut targets, now, false).0), [target("")]);
    }
}

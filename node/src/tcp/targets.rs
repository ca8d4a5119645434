//! Which addresses to dial, and when.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use ordercast_protocol::Name;

use super::limits;
use crate::Address;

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

#[derive(Default)]
struct Schedule {
    /// Configured addresses are dialled for ever, so that a restarted founder finds its group.
    configured: bool,
    /// Who answered last, for a target with no name.
    answered: Option<Name>,
    dialling: bool,
    not_before: Option<Instant>,
    backoff: Duration,
    last_linked: Option<Instant>,
}

pub(super) struct Targets(BTreeMap<Target, Schedule>);

impl Targets {
    pub(super) fn new(configured: Vec<Target>) -> Self {
        let schedule = || Schedule { configured: true, ..Schedule::default() };
        Self(configured.into_iter().map(|target| (target, schedule())).collect())
    }

    /// Replaces the targets that the layer asked for.
    pub(super) fn set_contacts(&mut self, mut contacts: Vec<Target>) {
        contacts.sort_unstable();
        self.0.retain(|target, plan| plan.configured || contacts.binary_search(target).is_ok());
        for target in contacts {
            self.0.entry(target).or_default();
        }
    }

    /// Calls `dial` for each target that is due, and says when the next one will be.
    pub(super) fn dial_due(
        &mut self,
        now: Instant,
        is_linked: impl Fn(&Name) -> bool,
        mut dial: impl FnMut(&Target),
    ) -> Option<Instant> {
        let mut next = None;
        for (target, plan) in self.0.iter_mut().filter(|(_, plan)| !plan.dialling) {
            if target.name.as_ref().or(plan.answered.as_ref()).is_some_and(&is_linked) {
                (plan.backoff, plan.last_linked) = (Duration::ZERO, Some(now));
                plan.not_before = plan.not_before.min(Some(now + limits::FIRST_REDIAL));
            } else if let Some(later) = plan.not_before.filter(|at| *at > now) {
                next = Some(later.min(next.unwrap_or(later)));
            } else {
                plan.dialling = true;
                dial(target);
            }
        }
        next
    }

    /// Notes the end of a dial, and with whom it made a link.
    pub(super) fn finished(&mut self, now: Instant, target: &Target, linked: Option<&Name>) {
        let Some(plan) = self.0.get_mut(target) else { return };
        plan.dialling = false;
        plan.last_linked = linked.map(|_| now).or(plan.last_linked);
        let just_lost = plan.last_linked.is_some_and(|at| now - at < limits::DEAD);
        let longest = if just_lost { limits::URGENT_REDIAL } else { limits::SLOWEST_REDIAL };
        plan.backoff = (2 * plan.backoff).clamp(limits::FIRST_REDIAL, longest);
        plan.not_before = Some(now + plan.backoff);
        plan.answered = linked.cloned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(name: &str) -> Target {
        Target { name: name.parse().ok(), address: "127.0.0.1:1".parse().unwrap() }
    }

    fn due(targets: &mut Targets, now: Instant, linked: bool) -> (Vec<Target>, Option<Instant>) {
        let mut dialled = Vec::new();
        let next = targets.dial_due(now, |_| linked, |target| dialled.push(target.clone()));
        (dialled, next)
    }

    #[test]
    fn failures_back_off_and_a_link_starts_afresh() {
        let (mut targets, mut now) = (Targets::new(vec![target("b")]), Instant::now());
        for millis in [10, 20, 40, 80, 160, 320, 640, 1000, 1000] {
            assert_eq!(due(&mut targets, now, false), (vec![target("b")], None));
            assert_eq!(due(&mut targets, now, false), (vec![], None), "one dial at a time");
            targets.finished(now, &target("b"), None);
            let next = now + Duration::from_millis(millis);
            assert_eq!(due(&mut targets, now, false), (vec![], Some(next)));
            now = next;
        }
        assert_eq!(due(&mut targets, now, true), (vec![], None));
        due(&mut targets, now, false);
        targets.finished(now, &target("b"), None);
        assert_eq!(due(&mut targets, now, false).1, Some(now + limits::FIRST_REDIAL));
    }

    #[test]
    fn a_peer_that_was_just_lost_is_dialled_often_and_later_seldom() {
        let (mut targets, lost) = (Targets::new(vec![target("b")]), Instant::now());
        due(&mut targets, lost, true);
        let (mut now, mut wait) = (lost, Duration::ZERO);
        while now - lost < 2 * limits::DEAD {
            assert_eq!(due(&mut targets, now, false).0, [target("b")]);
            targets.finished(now, &target("b"), None);
            wait = due(&mut targets, now, false).1.unwrap() - now;
            assert!(wait <= limits::URGENT_REDIAL || now - lost >= limits::DEAD);
            now += wait;
        }
        assert_eq!(wait, limits::SLOWEST_REDIAL);
    }

    #[test]
    fn contacts_come_and_go_and_configured_addresses_stay() {
        let mut targets = Targets::new(vec![target("b")]);
        targets.set_contacts(vec![target("d"), target("c"), target("b")]);
        targets.set_contacts(vec![target("d")]);
        assert_eq!(due(&mut targets, Instant::now(), false).0, [target("b"), target("d")]);
    }
}

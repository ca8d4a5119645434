//! When a member reports, and what it says.
//!
//! An observer's clock and version count for nothing, so it reports only to introduce itself, to ask
//! for the time, and to have a lone replica compare digests with it.

use std::time::Duration;

use ordercast_protocol::{Name, Time, View};

use super::{
    company::Companions,
    estimate::{Estimate, Now},
    grace::Grace,
};
use crate::{
    Codec, Timestamp,
    applier::Noted,
    record::{Company, Header, Report},
    state::{State, checkpoints::INTERVAL},
};

/// Half of the lead that a command may have, so that an idle group's time is always fresh enough.
pub(super) const PERIOD: Duration = Duration::from_millis(500);
/// Between two reports, however much there is to say.
const LEAST_GAP: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(super) struct Reporter {
    pub(super) estimate: Estimate,
    codec: Codec,
    pub(super) allowed: u32,
    /// The view that the layer has announced, while this member is in it.
    view: Option<View>,
    grace: Grace,
    companions: Companions,
    is_observer: bool,
    /// The others know this member as it is now, and it has applied all that came before that.
    is_introduced: bool,
    is_vouched: bool,
    is_owed: bool,
    is_under_way: bool,
    /// When the last report was sent, and its clock.
    last: Option<(Time, Timestamp)>,
}

impl Reporter {
    pub(super) fn new(codec: Codec, allowed: u32) -> Self {
        Self {
            estimate: Estimate::default(),
            codec,
            allowed,
            view: None,
            grace: Grace::default(),
            companions: Companions::default(),
            is_observer: false,
            is_introduced: false,
            is_vouched: false,
            is_owed: false,
            is_under_way: false,
            last: None,
        }
    }

    pub(super) fn is_inside(&self) -> bool {
        self.view.is_some()
    }

    pub(super) fn is_introduced(&self) -> bool {
        self.is_introduced
    }

    pub(super) fn allow(&mut self, version: u32) {
        self.is_owed |= version > self.allowed;
        self.allowed = self.allowed.max(version);
    }

    /// A majority has had this member's digest.
    pub(super) fn vouch(&mut self) {
        self.is_owed |= !std::mem::replace(&mut self.is_vouched, true);
    }

    pub(super) fn handle_view(&mut self, view: Option<View>, me: &Name) {
        let is_observer = view.iter().flat_map(|view| &view.observers).any(|it| it.name == *me);
        if std::mem::replace(&mut self.is_observer, is_observer) != is_observer {
            self.start_over();
        }
        if view.as_ref().map(|it| &it.members) != self.view.as_ref().map(|it| &it.members) {
            self.grace.begin(view.as_ref());
        }
        view.iter().for_each(|view| self.companions.handle_view(view));
        self.view = view;
    }

    /// The state has been replaced, or this member's place in the group has.
    pub(super) fn start_over(&mut self) {
        (self.is_introduced, self.is_vouched) = (false, false);
        self.estimate.forget_question();
    }

    pub(super) fn handle_report(&mut self, noted: &Noted, own_position: Option<u64>) {
        self.is_owed |= noted.has_new_view || noted.asks && own_position.is_none();
        match own_position {
            Some(_) => {
                self.is_introduced |= noted.introduces && (noted.counts || self.is_observer);
                self.handle_return(own_position);
            }
            None if noted.counts => self.companions.handle_other_report(),
            None => {}
        }
    }

    /// The own report has come back: at a position, or unconfirmed.
    pub(super) fn handle_return(&mut self, position: Option<u64>) {
        self.is_under_way = false;
        self.is_owed |= position.is_none();
        self.estimate.handle_return(position);
    }

    /// Passes a report to `send` if one is due, and says when the next may be. `needs_time` says that a
    /// command waits for a fresher time. Only one is under way at once, so they never pile up.
    pub(super) fn report(
        &mut self,
        now: Now,
        (state, needs_time): (&State, bool),
        send: impl FnOnce(Report) -> bool,
    ) -> Option<Time> {
        let view = self.view.as_ref().filter(|_| !self.is_under_way)?;
        let (mut clock, estimate) = (self.estimate.reading(now), &self.estimate);
        let asks = !estimate.is_asking() && (needs_time || !estimate.has_verdict());
        if self.is_observer && self.is_introduced && !asks {
            let due = self
                .last
                .map(|(at, _)| at + INTERVAL)
                .filter(|_| state.roster.replicas.len() == 1)?;
            if now.monotonic < due {
                return Some(due);
            }
        }
        let is_new_view = view.id > state.roster.view.id && !self.is_observer;
        let rise = self.rise(state).filter(|_| !is_new_view && !self.is_observer);
        let is_urgent = self.is_owed || asks || is_new_view || rise.is_some();

        if let Some((at, reported)) = self.last {
            let timer = state.timers.next_due().filter(|due| *due > reported);
            let timer = timer.map(|due| now.monotonic + due.since(clock));
            let wanted = if is_urgent || !self.is_introduced { Some(at) } else { timer };
            let due = wanted.unwrap_or(at + PERIOD).clamp(at + LEAST_GAP, at + PERIOD);
            if now.monotonic < due {
                return Some(due);
            }
        }
        // The rise from version 0 starts the state afresh, from this view and this time.
        let starts_state = rise.is_some() && state.version == 0;
        if starts_state {
            clock = state.clock.confirmed();
        }
        let all_allow = state.roster.replicas.iter().filter(|_| starts_state);
        self.companions.handle_roster(&state.roster, self.is_introduced);
        let company = self.companions.company(now.monotonic, &state.roster, estimate.has_verdict());
        if company == Company::Awaited {
            clock = self.estimate.floor(now);
        }
        let report = Report {
            clock,
            seen: state.position,
            asks,
            introduces: !self.is_introduced,
            company,
            is_vouched: self.is_vouched,
            allowed: self.allowed,
            all_allow: all_allow.map(|(name, it)| (name.clone(), it.allowed)).collect(),
            view: (is_new_view || starts_state).then(|| view.clone()),
            rise: rise.map(|version| Header { codec: self.codec.name().into(), version }),
        };
        if send(report) {
            (self.is_owed, self.is_under_way) = (false, true);
            let last = self.last.replace((now.monotonic, clock));
            let served = last.map_or(Duration::ZERO, |(at, _)| now.monotonic.since(at).min(PERIOD));
            self.grace.serve(served);
            self.companions.handle_own_report(now.monotonic, served);
            if asks {
                self.estimate.ask(now);
            }
        }
        None
    }

    /// The version that the group can rise to now.
    ///
    /// A silent member whose incarnation shows no machine may have gained one since, so it counts for
    /// the grace. At version 0 it may be a `StateMachine`, and counts for as long as it stays.
    fn rise(&self, state: &State) -> Option<u32> {
        let allowed = || state.roster.allowed_versions().map(|(_, allowed)| allowed);
        let has_heard_all = allowed().all(|allowed| allowed.is_some());
        let may_rise = self.is_introduced
            && self.estimate.has_verdict()
            && state.roster.unheard().next().is_none()
            && (has_heard_all || state.version > 0)
            && (self.grace.is_served() || has_heard_all && !self.grace.may_lack_member());
        allowed().flatten().min().filter(|lowest| may_rise && *lowest > state.version)
    }
}

#[cfg(test)]
mod tests {
    use ordercast_protocol::{Incarnation, Member};

    use super::*;

    /// Its floor is the start of 1970, which would pass for a confirmed time.
    #[test]
    fn a_replica_that_has_never_learned_the_time_reports_its_calendar_however_long_it_waits() {
        let member =
            |name: &str| Member::new(name.parse().unwrap(), Incarnation::of_machine(1), "");
        let (me, view) = (member("a").name, View::new(1, vec![member("a"), member("b")]));
        let (mut state, mut reporter) = (State::default(), Reporter::new(Codec::Postcard, 1));
        state.roster.enter(view.clone(), 0);
        reporter.handle_view(Some(view), &me);
        for position in 1..=20 {
            let age = PERIOD * position;
            let calendar = Timestamp::UNIX_EPOCH + Duration::from_secs(1_000_000) + age;
            let (now, mut sent) = (Now { monotonic: Time::ZERO + age, calendar }, None);
            reporter.report(now, (&state, false), |report| sent.replace(report).is_none());
            let report = sent.expect("one is due in each period");
            assert_eq!((report.clock, report.company), (calendar, Company::Pair));
            state.roster.note(&me, position.into(), &report);
            reporter.handle_return(Some(position.into()));
        }
    }
}

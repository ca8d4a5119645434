//! What a member makes of the other replicas' presence, which says how many clocks the group has.

use std::time::Duration;

use ordercast_protocol::{Time, View};

use crate::{record::Company, state::roster::Roster};

/// How long a group that has shrunk to two replicas expects a third.
const HOPE: Duration = Duration::from_secs(600);
/// A member is alone after so long and so many of its own reports with none from another.
const SOLITUDE: (Duration, u32) = (Duration::from_secs(2), 4);

#[derive(Debug, Default)]
pub(super) struct Companions {
    /// For how much more time, in which the group orders, this member expects a third replica.
    hope: Duration,
    /// When it sent the first report after another's, and how many it has sent since.
    unanswered: Option<(Time, u32)>,
}

impl Companions {
    pub(super) fn handle_view(&mut self, view: &View) {
        if view.members.iter().filter(|it| it.incarnation.keeps_machine()).count() > 2 {
            self.hope = HOPE;
        } else if view.members.len() == 1 {
            self.hope = Duration::ZERO;
        }
    }

    /// A member that is not yet introduced has seen too little, and goes by what the group expects.
    pub(super) fn handle_roster(&mut self, roster: &Roster, is_introduced: bool) {
        if roster.replicas.len() > 2 || !is_introduced && roster.expects_third_clock() {
            self.hope = HOPE;
        }
    }

    pub(super) fn handle_other_report(&mut self) {
        self.unanswered = None;
    }

    /// The group has ordered messages for `served` since the last.
    pub(super) fn handle_own_report(&mut self, now: Time, served: Duration) {
        self.hope = self.hope.saturating_sub(served);
        let (_, count) = self.unanswered.get_or_insert((now, 0));
        *count = count.saturating_add(1);
    }

    /// `has_asked` says that this member has compared its clock with the others'.
    pub(super) fn company(&self, now: Time, roster: &Roster, has_asked: bool) -> Company {
        let is_long = |(since, count)| now.since(since) >= SOLITUDE.0 && count >= SOLITUDE.1;
        let awaits_machine =
            roster.sole().is_none() && !roster.may_be_alone() && roster.unheard().next().is_some();
        match (self.unanswered.is_some_and(is_long), awaits_machine) {
            // Until the others have been asked, the floor may be older than an outage.
            (true, true) if has_asked => Company::Awaited,
            (true, false) => Company::Alone,
            _ if self.hope.is_zero() => Company::Pair,
            _ => Company::Several,
        }
    }
}

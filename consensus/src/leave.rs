//! Leaving cleanly. A member in memory has itself removed, and a durable one stays a voter.

use std::time::Duration;

use ordercast_protocol::{Event, Halt, Time};

use crate::{Consensus, wire::Call};

/// How long a leaver waits for a group that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long it lets its own messages and slow members finish. The rest of its patience is needed to
/// get out of the roster, or it would leave a dead voter behind, and perhaps no majority.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct Leaving {
    since: Time,
    /// When to ask again for removal.
    pub(crate) retry: Time,
    /// The commit index when the last own message had come back, or the grace had run out.
    drained_at: Option<u64>,
    /// It gives up its vote, though it has storage.
    retires: bool,
    done: bool,
}

impl Consensus {
    pub(crate) fn start_leave(&mut self, retires: bool) {
        let (since, retry) = (self.now, self.now);
        self.leaving.get_or_insert(Leaving {
            since,
            retry,
            drained_at: None,
            retires,
            done: false,
        });
    }

    /// Stops at once, and without asking the group for anything.
    pub(crate) fn halt(&mut self, reason: Halt) {
        if !self.has_left() {
            self.application.events.push_back(Event::Halted(reason));
            (self.leading, self.following) = (None, None);
            self.start_leave(false);
            self.finish_leave();
        }
    }

    pub(crate) fn is_past_grace(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| leaving.since + GRACE <= self.now)
    }

    pub(crate) fn has_left(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| leaving.done)
    }

    fn stays_voter(&self) -> bool {
        let retires = self.leaving.as_ref().is_some_and(|leaving| leaving.retires);
        self.journal.is_some() && !retires || self.is_fixed
    }

    /// Whether this leader should hand over. It first removes the others that are leaving, or
    /// members that all leave at once would pass the lead around for ever.
    pub(crate) fn wants_to_resign(&self) -> bool {
        let is_going = self.removals.contains_key(&self.key)
            || self.leaving.as_ref().is_some_and(|leaving| leaving.drained_at.is_some());
        is_going && self.is_roster_settled() && self.removal().is_none()
    }

    /// Whether every follower that is heard can deliver what this leaver has, without it.
    pub(crate) fn followers_can_deliver(&self) -> bool {
        let needed = self.leaving.as_ref().and_then(|leaving| leaving.drained_at).unwrap_or(0);
        self.leading.as_ref().is_none_or(|leader| {
            let mut heard = leader.heard(self.now, self.config.election);
            heard.all(|follower| follower.commit >= needed || follower.blank)
        })
    }

    pub(crate) fn handle_leave_timeout(&mut self) {
        let is_past_grace = self.is_past_grace();
        let Some(leaving) = self.leaving.as_mut().filter(|l| l.retry <= self.now) else { return };
        let until = leaving.since + PATIENCE;
        if until <= self.now {
            return self.finish_leave();
        }
        if is_past_grace {
            leaving.drained_at.get_or_insert(self.log.commit().index);
        }
        let next_step = if is_past_grace { until } else { leaving.since + GRACE };
        leaving.retry = next_step.min(self.now + self.config.heartbeat);
        if leaving.drained_at.is_some() && !self.stays_voter() {
            let view = self.last_view_to_leave();
            self.removals.insert(self.key, view);
            self.call_voters(&Call::Remove { member: self.key, view });
        }
    }

    /// A member with storage may join again under the same key, and that must not be undone.
    fn last_view_to_leave(&self) -> u64 {
        let rosters = [self.log.committed_roster(), self.log.roster()];
        let voters =
            rosters.into_iter().flat_map(|roster| roster.voters.iter().chain(&roster.next));
        let since = voters.filter(|voter| voter.key() == self.key).map(|voter| voter.since).max();
        if self.journal.is_some() { since.unwrap_or(0) } else { u64::MAX }
    }

    /// Takes the next step of leaving, once the application has taken all events.
    pub(crate) fn advance_leave(&mut self) {
        let is_drained = self.proposer.as_ref().is_none_or(|proposer| proposer.is_drained());
        let Some(leaving) = self.leaving.as_mut().filter(|_| is_drained) else { return };
        if leaving.drained_at.is_none() {
            (leaving.drained_at, leaving.retry) = (Some(self.log.commit().index), self.now);
            self.stirred = true;
            self.save_commit();
            self.handle_leave_timeout();
        }
        if self.is_written(self.write_needed()) && self.followers_can_deliver() && self.may_go() {
            self.finish_leave();
        }
    }

    fn may_go(&self) -> bool {
        let roster = self.log.roster();
        if self.stays_voter() {
            return self.heir().is_none();
        }
        let is_last = roster.electorate().all(|member| member.name == self.me.name);
        let is_dropped =
            roster.voter(self.key).is_none_or(|voter| voter.since < self.application.dismissed)
                && self.application.dismissed > roster.view;
        let is_stranger =
            roster.find(self.key).is_none() && self.log.committed_roster().find(self.key).is_none();
        is_dropped || is_stranger || is_last && self.log.commit().index >= self.log.roster_index()
    }

    pub(crate) fn finish_leave(&mut self) {
        if self.leading.is_some() {
            self.announce_view();
        }
        if let Some(leaving) = self.leaving.as_mut().filter(|leaving| !leaving.done) {
            leaving.done = true;
            self.end_run();
            self.application.events.push_back(Event::Left);
        }
    }
}

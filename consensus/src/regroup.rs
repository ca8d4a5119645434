//! Starting over, in memory, once so many voters have restarted that no majority is left.
//!
//! The survivor with the best log does what recovery does on disk: it commits all that it holds,
//! and becomes a new group of one, which the others then join. What only the restarted voters had
//! delivered is lost, which is why this is an opt-in.

use std::collections::BTreeMap;

use ordercast_protocol::{Event, GroupId, MAX_MEMBERS, Member, Name, Time, founding::Origin};
use rand::Rng;

use crate::{
    Consensus,
    engine::Engine,
    log::{Body, Point},
    roster::{Key, Roster, Voter},
};

/// Election timeouts for which a request to join shows who has a name.
const KNOCK_TIMEOUTS: u32 = 4;

/// What a member without a leader has heard of the other voters.
#[derive(Debug, Clone, Default)]
pub(crate) struct Survivors {
    /// Who last asked to join under each name, and when. Voters without a leader ask too.
    knocks: BTreeMap<Name, (Key, Time)>,
    /// Where the log of each voter ended when it last asked for votes.
    logs: BTreeMap<Key, Point>,
}

impl Consensus {
    pub(crate) fn may_regroup(&self) -> bool {
        self.config.founding.regroup && self.journal.is_none() && !self.is_fixed
    }

    pub(crate) fn note_knock(&mut self, member: &Member) {
        if self.may_regroup() && self.log.roster().electorate().any(|it| it.name == member.name) {
            if self.survivors.knocks.len() > 2 * MAX_MEMBERS {
                self.survivors = Survivors::default();
            }
            self.survivors.knocks.insert(member.name.clone(), (Key::of(member), self.now));
        }
    }

    pub(crate) fn note_log(&mut self, voter: Key, last: Point) {
        if self.may_regroup() && self.log.roster().votes(voter) {
            self.survivors.logs.retain(|key, _| self.log.roster().votes(*key));
            self.survivors.logs.insert(voter, last);
        }
    }

    /// Whether every voter is accounted for, those alive are no majority, and this is their best.
    fn is_best_of_remnant(&self) -> bool {
        let (roster, Survivors { knocks, logs }) = (self.log.roster(), &self.survivors);
        let is_recent = |at: Time| self.now.since(at) < self.config.election * KNOCK_TIMEOUTS;
        let mut alive = vec![self.key];
        for voter in roster.electorate().filter(|voter| voter.name != self.me.name) {
            match knocks.get(&voter.name).filter(|(_, at)| is_recent(*at)) {
                Some((key, _)) => alive.extend(Some(*key).filter(|key| *key == Key::of(voter))),
                None => return false,
            }
        }
        let rank = |key: &Key| {
            let last =
                if *key == self.key { Some(self.log.last()) } else { logs.get(key).copied() };
            (roster.votes(*key), last, *key)
        };
        !roster.is_quorum(|key| alive.contains(&key))
            && alive.iter().max_by_key(|key| rank(key)) == Some(&self.key)
    }

    pub(crate) fn regroup_if_due(&mut self) {
        let is_due = self.may_regroup() && self.leaving.is_none() && !self.is_blank();
        let Some(old) = self.group.filter(|_| is_due && self.is_best_of_remnant()) else { return };
        let (roster, dismissed) = (self.log.roster(), self.application.dismissed);
        let (view, term) = (roster.view.max(dismissed) + 2, self.engine.term() + 1);
        let since = roster.voter(self.key).map(|voter| voter.since).filter(|it| *it >= dismissed);
        let voters = vec![Voter { member: self.me.clone(), since: since.unwrap_or(view) }];
        self.log.push(Body::Term(term));
        self.log.push(Body::Roster(Box::new(Roster { view, voters, ..Roster::default() })));
        self.log.commit_through(self.log.last().index);
        self.engine = Engine::new(self.key, term, Some(self.key), &self.log);
        let group = self.config.founding.successor_id(old, self.now, self.rng.next_u64());
        self.group = Some(group);
        self.application.events.push_back(Event::Regrouped(group));
        self.origin = Origin::new(std::mem::take(&mut self.origin.founders), Some(old));
        (self.survivors, self.entrance.referred, self.removals) = Default::default();
        self.outbox.clear();
        self.campaign(self.now);
    }

    /// Drops the log, and asks to join `successor` as a new incarnation.
    pub(crate) fn rejoin(&mut self, successor: GroupId) {
        if self.leaving.is_some() {
            return self.finish_leave();
        }
        if self.proposer.is_some() {
            self.application.events.push_back(Event::Excluded);
            self.end_run();
        }
        self.application.events.push_back(Event::Regrouped(successor));
        let (mut me, mut config) = (self.me.clone(), self.config.clone());
        (me.incarnation.0, config.after) = (self.rng.next_u64(), None);
        let fresh = Self::assemble(me, config, self.rng.next_u64(), self.now, None);
        let old = std::mem::replace(self, fresh);
        self.group = Some(successor);
        self.entrance = old.entrance.into_joining(old.log.committed_roster());
        self.application = old.application.into_unread();
        self.donors.own = old.donors.own;
    }
}

//! Adding and removing members.
//!
//! A joiner is first a learner, which gets the log and has no vote. Once it has caught up, and is
//! in touch with every voter that the leader hears, a joint roster admits it. The same step drops
//! any earlier incarnation of its name.

use ordercast_protocol::{MAX_MEMBERS, Member, Name};

use crate::{
    Consensus,
    log::Body,
    progress::Progress,
    roster::{Key, Roster, Voter},
    wire::{Call, Peer},
};

/// How many election timeouts a learner may be silent before it is forgotten.
const LEARNER_TIMEOUTS: u32 = 8;

impl Consensus {
    pub(crate) fn handle_join(&mut self, member: Member, knows_group: bool) {
        self.notice(&member);
        self.refer(member.name.clone(), None);
        if !knows_group || !self.log.roster().votes(Key::of(&member)) {
            self.tell_origin(member.name.clone());
        }
        // The joiner asks again, but the sooner the better when many come at once.
        self.joiners.retain(|joiner| joiner.name != member.name);
        if self.leading.is_some() && self.joiners.len() < MAX_MEMBERS {
            self.joiners.push(member);
        }
    }

    pub(crate) fn handle_remove(&mut self, from: &Peer, member: Key, view: u64) {
        if self.log.roster().find(member).is_some() {
            let known = self.removals.entry(member).or_default();
            *known = view.max(*known);
        }
        if self.log.committed_roster().find(from.key).is_none() {
            self.refer(from.name.clone(), None);
        }
    }

    pub(crate) fn request_removal(&mut self, name: &Name) -> bool {
        let roster = &self.application.ledger.roster;
        let voter = roster.voters.iter().find(|voter| voter.member.name == *name);
        let Some(voter) = voter.filter(|_| *name != self.me.name && !self.is_fixed) else {
            return false;
        };
        self.removals.insert(voter.key(), roster.view);
        if let Some(leader) = self.following.as_ref().map(|following| following.leader.clone()) {
            self.remind(&leader);
        }
        true
    }

    /// Repeats to `leader` the changes that this member waits for.
    pub(crate) fn remind(&mut self, leader: &Peer) {
        self.forget_removals();
        for (member, view) in self.removals.clone() {
            self.call(leader, Call::Remove { member, view });
        }
        if self.log.roster().find(self.key).is_some_and(|listed| *listed != self.me) {
            self.introduce(leader.name.clone());
        }
    }

    fn forget_removals(&mut self) {
        let (latest, committed) = (self.log.roster(), self.log.committed_roster());
        self.removals.retain(|key, view| match committed.voter(*key) {
            Some(voter) => voter.since <= *view,
            // Only a leaver in memory, which never comes back, asks for all views.
            None => *view == u64::MAX && latest.find(*key).is_some(),
        });
    }

    /// Whether the last change is over. Before a leader has committed an entry of its own, an
    /// earlier leader's change could still surface.
    pub(crate) fn is_roster_settled(&self) -> bool {
        let commit = self.log.commit();
        commit.term == self.engine.term()
            && commit.index >= self.log.roster_index()
            && !self.log.roster().is_joint()
    }

    /// Starts the next change, if any is wanted.
    pub(crate) fn change_roster(&mut self) {
        if self.is_fixed || !self.is_roster_settled() {
            return;
        }
        self.forget_removals();
        let change = self.removal().or_else(|| self.promotion()).or_else(|| self.enrolment());
        if let Some(roster) = change {
            self.engine.propose(Body::Roster(Box::new(roster)), &mut self.log);
        }
    }

    /// A leader never proposes to drop itself: it hands over, and its heir does.
    pub(crate) fn removal(&self) -> Option<Roster> {
        let roster = self.log.roster();
        let others = self.removals.keys().filter(|key| **key != self.key);
        others.filter(|key| roster.voter(**key).is_some()).find_map(|key| {
            self.joint(roster.voters.iter().filter(|voter| voter.key() != *key).cloned().collect())
        })
    }

    fn promotion(&self) -> Option<Roster> {
        let (roster, leader) = (self.log.roster(), self.leading.as_ref()?);
        // A voter that only the leader can reach would be a liability as soon as the leader fails.
        let has_met_all = |learner: &Progress| {
            let heard = leader.heard(self.now, self.config.election).map(|other| &other.peer);
            let mut voters = heard.filter(|peer| roster.votes(peer.key));
            voters.all(|voter| voter.name == learner.peer.name || learner.met.contains(&voter.name))
        };
        let is_ready = |learner: &&Member| {
            let key = Key::of(learner);
            let has_caught_up = |follower: &Progress| {
                follower.peer.key == key
                    && has_met_all(follower)
                    && follower.gained.is_some()
                    && follower.upload.is_none()
                    && !follower.blank
                    && follower.acked.index >= self.log.roster_index()
                    && self.log.commit().bytes_since(follower.acked) <= self.config.window()
            };
            !self.removals.contains_key(&key)
                && leader.heard(self.now, self.config.heartbeat * 3).any(has_caught_up)
        };
        roster.learners.iter().filter(is_ready).find_map(|learner| {
            let stay = roster.voters.iter().filter(|voter| voter.member.name != learner.name);
            let new = Voter { member: learner.clone(), since: roster.view + 1 };
            self.joint(stay.cloned().chain([new]).collect())
        })
    }

    /// The joint roster that leads to `next`, if the members that are heard could commit it.
    fn joint(&self, next: Vec<Voter>) -> Option<Roster> {
        let leader = self.leading.as_ref()?;
        let mut roster = Roster { next, ..self.log.roster().clone() };
        roster.learners.retain(|learner| roster.next.iter().all(|voter| voter.member != *learner));
        let is_heard = |key| {
            key == self.key
                || leader.heard(self.now, self.config.election).any(|f| f.peer.key == key)
        };
        (roster.is_valid() && roster.is_quorum(is_heard)).then_some(roster)
    }

    /// The roster with joiners as learners, without silent learners, and with new addresses.
    fn enrolment(&mut self) -> Option<Roster> {
        let (current, leader) = (self.log.roster(), self.leading.as_ref()?);
        let has_moved = current.find(self.key).is_some_and(|listed| *listed != self.me);
        if self.joiners.is_empty() && current.learners.is_empty() && !has_moved {
            return None;
        }
        let mut roster = current.clone();
        roster.learners.retain(|learner| {
            let key = Key::of(learner);
            let heard = leader.followers.get(&key).map_or(self.now, |f| f.heard.unwrap_or(f.since));
            self.now.since(heard) < self.config.election * LEARNER_TIMEOUTS
                && !self.removals.contains_key(&key)
        });
        for joiner in self.joiners.drain(..).chain([self.me.clone()]) {
            let key = Key::of(&joiner);
            if let Some(voter) = roster.voters.iter_mut().find(|voter| voter.key() == key) {
                voter.member = joiner;
            } else if !roster.learners.contains(&joiner) {
                roster.learners.retain(|learner| learner.name != joiner.name);
                roster.learners.push(joiner);
            }
        }
        roster.view += u64::from(roster.voters != current.voters);
        (roster != *current && roster.is_valid()).then_some(roster)
    }

    /// Tells those whom a newly committed view has dropped, since they get no more of the log.
    pub(crate) fn announce_view(&mut self) {
        let Some(leader) = &mut self.leading else { return };
        let (index, roster) = self.log.roster_at(self.log.commit().index);
        if std::mem::replace(&mut leader.announced, roster.view) == roster.view {
            return;
        }
        let before = self.log.roster_at(index.saturating_sub(1)).1.electorate();
        let dropped = before.filter(|member| !roster.votes(Key::of(member)));
        for name in dropped.map(|member| member.name.clone()).collect::<Vec<_>>() {
            self.refer(name, None);
        }
    }
}

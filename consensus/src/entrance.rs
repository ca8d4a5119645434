//! How a member finds its group: by founding it, or by asking to join.

use std::collections::BTreeSet;

use ordercast_protocol::{
    GroupId, Halt, InvalidMessage, MAX_MEMBERS, Member, Name, Start,
    founding::{Charter, Founding, Hello, Origin, StateDigest},
    standing::Prospect,
};
use rand::Rng;

use crate::{
    Consensus,
    ledger::{Ledger, Snapshot},
    roster::{Key, Roster},
    wire::{Call, Kind},
};

/// Whom a member can ask when it hears no leader.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entrance {
    founders: Option<Vec<Name>>,
    pub(crate) founding: Option<Founding>,
    /// The state that the group was founded with, while this founder has yet to fetch it.
    awaited_state: Option<StateDigest>,
    /// It has dropped its log to join the group that took over from its own, and enters no other.
    pub(crate) is_rejoining: bool,
    pub(crate) prospect: Prospect,
    links: BTreeSet<Name>,
    /// Those of the referred voters whose processes are gone.
    gone: BTreeSet<Name>,
    /// The voters that have answered.
    met: BTreeSet<Name>,
    /// The latest roster that a peer has reported.
    pub(crate) referred: Roster,
}

impl Entrance {
    pub(crate) fn new(start: Start) -> Self {
        let founders = if let Start::Found(founders) = start { Some(founders) } else { None };
        Self { founders, ..Self::default() }
    }

    pub(crate) fn link(&mut self, name: Name) {
        if self.links.len() == 4 * MAX_MEMBERS {
            self.links.pop_first();
        }
        self.gone.remove(&name);
        self.links.insert(name);
    }

    /// For a member that drops its log. Its application has a state, so it must not found anew.
    pub(crate) fn into_joining(self, roster: &Roster) -> Self {
        Self {
            links: self.links,
            is_rejoining: true,
            referred: Roster {
                view: 1,
                ..if roster.view > 0 { roster.clone() } else { self.referred }
            },
            ..Self::default()
        }
    }

    pub(crate) fn unlink(&mut self, name: &Name) {
        self.links.remove(name);
        self.met.remove(name);
        let lists = |name: &Name| self.referred.electorate().any(|voter| voter.name == *name);
        self.gone.insert(name.clone());
        self.gone.retain(lists);
    }
}

impl Consensus {
    pub(crate) fn start_founding(&mut self) {
        let Some(founders) = self.entrance.founders.clone() else { return };
        let founding = Founding::new(self.me.clone(), founders, GroupId(self.rng.next_u64()));
        self.entrance.founding = Some(founding.under(&self.config.founding, self.now));
        self.issue_charter();
    }

    /// Ends a founder's wait for a running group, if that is due.
    pub(crate) fn handle_founding_timeout(&mut self) {
        let founding = self.entrance.founding.as_mut();
        if founding.is_some_and(|founding| founding.handle_timeout(self.now)) {
            self.seek_group();
            self.issue_charter();
        }
    }

    /// Drops all that a member without a log has been told, none of which holds for another group.
    pub(crate) fn forget_group(&mut self) {
        if self.entrance.is_rejoining {
            return self.halt(Halt::NoDonor);
        }
        (self.group, self.following, self.application.dismissed) = (None, None, 0);
        (self.origin, self.entrance.referred, self.entrance.awaited_state) = Default::default();
        self.entrance.met.clear();
        self.outbox.clear();
        self.save_notes();
        self.start_founding();
    }

    /// Whether this member only joins, and the voters that were to give it the state are all gone,
    /// with nothing on disk to come back from.
    fn has_lost_donors(&self) -> bool {
        let Entrance { founders, gone, referred, .. } = &self.entrance;
        let mut voters = referred.electorate().filter(|it| it.name != self.me.name).peekable();
        founders.is_none()
            && self.journal.is_none()
            && voters.peek().is_some()
            && voters.all(|voter| gone.contains(&voter.name))
    }

    /// Speaks to everyone who might lead to the group.
    pub(crate) fn seek_group(&mut self) {
        // The group that answered this member may have died before letting it in.
        let is_silent = self.now.since(self.heard_group) > self.config.election * 8;
        if self.is_blank() && self.group.is_some() && is_silent {
            if self.has_lost_donors() {
                self.halt(Halt::NoDonor);
            } else {
                self.forget_group();
            }
        }
        if self.has_left() {
            return;
        }
        let Entrance { founders, links, referred, .. } = &self.entrance;
        let known = self.log.roster().everyone().chain(referred.everyone());
        let known = known.map(|member| &member.name).chain(links).chain(founders.iter().flatten());
        known.cloned().collect::<BTreeSet<_>>().into_iter().for_each(|name| self.introduce(name));
    }

    pub(crate) fn introduce(&mut self, to: Name) {
        if let Some(founding) = &self.entrance.founding {
            self.send(to, Kind::hello(founding.hello(), founding.own_state()));
        } else if !self.is_fixed && self.leaving.is_none() {
            self.send(to, Kind::Join { member: self.me.clone(), group: self.group });
        }
    }

    pub(crate) fn handle_hello(&mut self, hello: Hello, state: Option<StateDigest>) {
        if let Some(founding) = &mut self.entrance.founding {
            let (name, before) = (hello.member.name.clone(), founding.hello());
            founding.note_state(&name, state);
            if founding.handle_hello(hello) || founding.hello() != before {
                self.introduce(name);
            }
            return self.issue_charter();
        }
        self.notice(&hello.member);
        match self.charter().filter(|(charter, _)| charter.members.contains(&hello.member)) {
            Some((charter, state)) => {
                self.send(hello.member.name, Kind::charter(charter, hello.ticket, state));
            }
            None => {
                self.refer(hello.member.name.clone(), Some(hello.ticket));
                self.tell_origin(hello.member.name);
            }
        }
    }

    /// The group's charter and founding state, if this member knows both and is in the first view.
    fn charter(&self) -> Option<(Charter, Option<StateDigest>)> {
        let (roster, state) = match &self.snapshots.base {
            Some(base) if base.at.index == 0 => {
                let (_, state) = Snapshot::open(&base.bytes)?;
                (self.log.committed_roster(), (!base.is_empty).then(|| StateDigest::of(&state)))
            }
            Some(_) => return None,
            // If all that lack the state passed the charter on, they would keep calling each other
            // back into a group whose only copy of the state is gone.
            None if self.origin.founders.first() != Some(&self.me) => return None,
            None => (&self.entrance.referred, Some(self.entrance.awaited_state?)),
        };
        let charter = Charter { group: self.group?, members: roster.to_view().members };
        (roster.view == 1).then_some((charter, state))
    }

    fn issue_charter(&mut self) {
        let Some(founding) = &self.entrance.founding else { return };
        let Some(mut charter) = founding.charter() else { return };
        charter.group = self.config.founding.group_id(self.now, charter.group.0);
        let hellos: Vec<_> = founding.hellos().cloned().collect();
        self.found(charter, founding.chosen_state());
        hellos.into_iter().for_each(|hello| self.handle_hello(hello, None));
        self.campaign(self.now);
    }

    pub(crate) fn handle_charter(
        &mut self,
        charter: Charter,
        ticket: u64,
        state: Option<StateDigest>,
    ) {
        if self.entrance.founding.as_ref().is_some_and(|f| f.accepts(&charter, ticket)) {
            self.found(charter, state);
            self.wait(self.config.heartbeat * 2);
        }
    }

    /// A founder whose own state is not the chosen one starts without a log, and can vote but not
    /// lead until a leader has sent it the first snapshot.
    pub(crate) fn found(&mut self, charter: Charter, state: Option<StateDigest>) {
        (self.group, self.entrance.founding) = (Some(charter.group), None);
        (self.origin, self.heard_group) = (Origin::new(charter.members.clone(), None), self.now);
        self.save_notes();
        let ledger = Ledger::new(Roster::first(charter.members));
        let own = self.config.founding.state.as_deref().filter(|_| state.is_some());
        if own.map(StateDigest::of) == state {
            self.install(Snapshot::new(&ledger, own.unwrap_or_default()), ledger);
        } else {
            (self.entrance.referred, self.entrance.awaited_state) = (ledger.roster, state);
        }
    }

    /// Takes a new incarnation under the leader's name as a sign that the leader is gone.
    pub(crate) fn notice(&mut self, member: &Member) {
        self.note_knock(member);
        if self.following.as_ref().is_some_and(|f| f.leader.key != Key::of(member)) {
            self.suspect(&member.name);
        }
    }

    /// Tells `to` who is in the group.
    pub(crate) fn refer(&mut self, to: Name, ticket: Option<u64>) {
        if let Some(group) = self.group.filter(|_| !self.is_blank()) {
            let roster = Box::new(self.log.committed_roster().clone());
            self.send(to, Kind::Refer { group, roster, ticket });
        }
    }

    pub(crate) fn tell_origin(&mut self, to: Name) {
        if let Some(group) = self.group.filter(|_| self.origin != Origin::default()) {
            self.send(to, Kind::Origin { group, origin: self.origin.clone() });
        }
    }

    /// Whether `roster` has admitted another process under this name since the last view known here.
    fn is_replaced_in(&self, roster: &Roster) -> bool {
        let known = self.log.committed_roster().view;
        let namesake = roster.voters.iter().find(|voter| voter.member.name == self.me.name);
        !self.is_blank() && namesake.is_some_and(|it| it.key() != self.key && it.since > known)
    }

    pub(crate) fn handle_refer(
        &mut self,
        from: Name,
        group: GroupId,
        roster: Roster,
        ticket: Option<u64>,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(roster.is_valid(), "a roster is malformed")?;
        self.check_group(group)?;
        let is_stale = |founding: &Founding| Some(founding.hello().ticket) != ticket;
        if self.entrance.founding.as_ref().is_some_and(is_stale)
            || self.group.is_none() && self.entrance.prospect.rules_out(self.now, group)
        {
            return Ok(());
        }
        if self.is_replaced_in(&roster) {
            self.halt(Halt::Replaced);
            return Ok(());
        }
        let is_first = self.group.replace(group).is_none();
        (self.entrance.founding, self.heard_group) = (None, self.now);
        if roster.voter(self.key).is_none() {
            self.application.dismissed = self.application.dismissed.max(roster.view);
        }
        if roster.view >= self.entrance.referred.view {
            self.entrance.referred = roster;
        }
        let Entrance { met, referred, .. } = &mut self.entrance;
        let is_news = met.insert(from);
        let lists =
            |roster: &Roster, name: &Name| roster.voters.iter().any(|v| v.member.name == *name);
        met.retain(|name| lists(referred, name) || lists(self.log.roster(), name));
        if is_first {
            self.seek_group();
        } else if is_news {
            self.report_met();
        }
        Ok(())
    }

    /// As a learner, greets the voters that have not answered, and tells the leader who has.
    pub(crate) fn meet_voters(&mut self) {
        if !self.log.roster().votes(self.key) {
            let voters = self.log.roster().voters.iter().map(|voter| voter.member.name.clone());
            let unmet: Vec<_> = voters.filter(|name| !self.entrance.met.contains(name)).collect();
            unmet.into_iter().for_each(|name| self.introduce(name));
            self.report_met();
        }
    }

    fn report_met(&mut self) {
        if let Some(leader) = self.following.as_ref().map(|following| following.leader.clone()) {
            let met = self.entrance.met.iter().take(MAX_MEMBERS).cloned().collect();
            self.call(&leader, Call::Met(met));
        }
    }

    pub(crate) fn check_group(&self, group: GroupId) -> Result<(), InvalidMessage> {
        let is_ours = self.group.is_none_or(|ours| ours == group);
        InvalidMessage::unless(is_ours, "the sender belongs to another group")
    }
}

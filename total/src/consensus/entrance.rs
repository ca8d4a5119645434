//! How a member finds its group: by founding it, or by asking to join.

use std::collections::BTreeSet;

use ordercast_protocol::{
    GroupId, InvalidMessage, MAX_MEMBERS, Member, Name, Start,
    founding::{Charter, Founding, Hello},
};
use rand::Rng;

use super::{
    Consensus,
    ledger::{Ledger, Snapshot},
    roster::{Key, Roster},
    wire::{Call, Kind},
};

/// Whom a member can ask when it hears no leader.
#[derive(Debug, Clone, Default)]
pub(super) struct Entrance {
    founders: Option<Vec<Name>>,
    pub(super) founding: Option<Founding>,
    links: BTreeSet<Name>,
    /// The voters that have answered.
    met: BTreeSet<Name>,
    /// The latest roster that a peer has reported.
    pub(super) referred: Roster,
}

impl Entrance {
    pub(super) fn new(start: Start) -> Self {
        let founders = if let Start::Found(founders) = start { Some(founders) } else { None };
        Self { founders, ..Self::default() }
    }

    pub(super) fn link(&mut self, name: Name) {
        if self.links.len() == 4 * MAX_MEMBERS {
            self.links.pop_first();
        }
        self.links.insert(name);
    }

    pub(super) fn unlink(&mut self, name: &Name) {
        self.links.remove(name);
        self.met.remove(name);
    }
}

impl Consensus {
    pub(super) fn start_founding(&mut self) {
        let Some(founders) = self.entrance.founders.clone() else { return };
        let founding = Founding::new(self.me.clone(), founders, GroupId(self.rng.next_u64()));
        self.entrance.founding = Some(founding);
        (self.group, self.entrance.referred) = (None, Roster::default());
        self.issue_charter();
    }

    /// Speaks to everyone who might lead to the group.
    pub(super) fn seek_group(&mut self) {
        // The group that turned this founder away may have died before letting it in.
        let is_forsaken = self.now.since(self.heard_group) > self.config.election * 8;
        if self.is_blank() && self.entrance.founding.is_none() && is_forsaken {
            self.start_founding();
        }
        let Entrance { founders, founding, links, referred, .. } = &self.entrance;
        let mut names: BTreeSet<Name> = founders.iter().flatten().cloned().collect();
        if founding.is_none() {
            let known = self.log.roster().everyone().chain(referred.everyone());
            names.extend(known.map(|member| &member.name).chain(links).cloned());
        }
        names.into_iter().for_each(|name| self.introduce(name));
    }

    pub(super) fn introduce(&mut self, to: Name) {
        if let Some(founding) = &self.entrance.founding {
            self.send(to, Kind::Hello(founding.hello()));
        } else if !self.is_fixed && self.leaving.is_none() {
            self.send(to, Kind::Join { member: self.me.clone(), group: self.group });
        }
    }

    pub(super) fn handle_hello(&mut self, hello: Hello) {
        if let Some(founding) = &mut self.entrance.founding {
            let (name, before) = (hello.member.name.clone(), founding.hello());
            if founding.handle_hello(hello) || founding.hello() != before {
                self.introduce(name);
            }
            return self.issue_charter();
        }
        self.notice(&hello.member);
        let roster = self.log.committed_roster();
        let members = roster.to_view().members;
        match self.group {
            Some(group) if roster.view == 1 && members.contains(&hello.member) => {
                let charter = Charter { group, members };
                self.send(hello.member.name, Kind::Charter { charter, ticket: hello.ticket });
            }
            _ => self.refer(hello.member.name, Some(hello.ticket)),
        }
    }

    fn issue_charter(&mut self) {
        let Some(founding) = &self.entrance.founding else { return };
        let Some(charter) = founding.charter() else { return };
        let hellos: Vec<_> = founding.hellos().cloned().collect();
        self.found(charter);
        hellos.into_iter().for_each(|hello| self.handle_hello(hello));
        self.campaign(self.now);
    }

    pub(super) fn handle_charter(&mut self, charter: Charter, ticket: u64) {
        if self.entrance.founding.as_ref().is_some_and(|f| f.accepts(&charter, ticket)) {
            self.found(charter);
            self.wait(self.config.heartbeat * 2);
        }
    }

    pub(super) fn found(&mut self, charter: Charter) {
        (self.group, self.entrance.founding) = (Some(charter.group), None);
        let ledger = Ledger::new(Roster::first(charter.members));
        self.install(Snapshot::new(&ledger, &[]), ledger);
    }

    /// Takes a new incarnation under the leader's name as a sign that the leader is gone.
    pub(super) fn notice(&mut self, member: &Member) {
        if self.following.as_ref().is_some_and(|f| f.leader.key != Key::of(member)) {
            self.suspect(&member.name);
        }
    }

    /// Tells `to` who is in the group.
    pub(super) fn refer(&mut self, to: Name, ticket: Option<u64>) {
        if let Some(group) = self.group.filter(|_| !self.is_blank()) {
            let roster = Box::new(self.log.committed_roster().clone());
            self.send(to, Kind::Refer { group, roster, ticket });
        }
    }

    pub(super) fn handle_refer(
        &mut self,
        from: Name,
        group: GroupId,
        roster: Roster,
        ticket: Option<u64>,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(roster.is_valid(), "a roster is malformed")?;
        self.check_group(group)?;
        if self.entrance.founding.as_ref().is_some_and(|f| Some(f.hello().ticket) != ticket) {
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
    pub(super) fn meet_voters(&mut self) {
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

    pub(super) fn check_group(&self, group: GroupId) -> Result<(), InvalidMessage> {
        let is_ours = self.group.is_none_or(|ours| ours == group);
        InvalidMessage::unless(is_ours, "the sender belongs to another group")
    }
}

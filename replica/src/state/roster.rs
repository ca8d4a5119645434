//! The view as the machine sees it, and what each replica in it last reported.

use std::collections::BTreeMap;

use ordercast_protocol::{Member, Name, View};
use serde::{Deserialize, Serialize};

use crate::{
    Timestamp,
    record::{Company, Report},
};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) view: View,
    /// A member that is missing here has just entered, or is no replica.
    pub(crate) replicas: BTreeMap<Name, Reported>,
    clocks: Clocks,
    /// The position at which the view came, until the machine has been told of it.
    pub(crate) untold_since: Option<u64>,
}

/// How many clocks the group can count on.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Clocks {
    /// If they disagree, no third will ever say which is right.
    Two,
    /// That of the only replica that runs, which needs no second.
    Sole(Name),
    /// It stays so for a while when a replica leaves the view, since that may come back.
    Several,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reported {
    /// The position of the report.
    position: u64,
    pub(crate) clock: Timestamp,
    pub(crate) seen: u64,
    pub(crate) allowed: u32,
    pub(crate) trust: Trust,
}

/// What is known of a replica's state from its digests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Trust {
    /// No majority has ever had its digest.
    New,
    /// One has, but it has started again or been given a state since.
    Renewed,
    Vouched,
}

impl Default for Roster {
    fn default() -> Self {
        let view = View::new(0, Vec::new());
        Self { view, replicas: BTreeMap::new(), clocks: Clocks::Two, untold_since: None }
    }
}

impl Roster {
    /// Takes `view` if it is later than the present one, and says whether it was.
    pub(crate) fn enter(&mut self, view: View, position: u64) -> bool {
        if view.id <= self.view.id {
            return false;
        }
        let old = std::mem::replace(&mut self.view, view);
        let life = |view: &View, name: &Name| {
            view.members.iter().find(|member| member.name == *name).map(|it| it.incarnation)
        };
        self.replicas.retain(|name, _| life(&old, name) == life(&self.view, name));
        if self.sole().is_some_and(|name| !self.replicas.contains_key(name)) {
            self.clocks = Clocks::Two;
        }
        self.untold_since = Some(position);
        true
    }

    pub(crate) fn has_member(&self, name: &Name) -> bool {
        self.view.members.iter().any(|member| member.name == *name)
    }

    pub(crate) fn sole(&self) -> Option<&Name> {
        if let Clocks::Sole(name) = &self.clocks { Some(name) } else { None }
    }

    /// Whether a third clock may yet decide between two that disagree.
    pub(crate) fn expects_third_clock(&self) -> bool {
        self.clocks == Clocks::Several
    }

    /// The members that keep a machine, and have yet to report.
    pub(crate) fn unheard(&self) -> impl Iterator<Item = &Member> {
        let machines = self.view.members.iter().filter(|it| it.incarnation.keeps_machine());
        machines.filter(|member| !self.replicas.contains_key(&member.name))
    }

    fn machines(&self) -> usize {
        self.replicas.len() + self.unheard().count()
    }

    /// Unless members that are no replicas can make up a majority, a group that delivers has a second
    /// replica running, and its clock is worth waiting for.
    pub(crate) fn may_be_alone(&self) -> bool {
        let members = self.view.members.len();
        members.saturating_sub(self.machines()) + 1 > members / 2
    }

    pub(crate) fn note(&mut self, sender: &Name, position: u64, report: &Report) {
        let Report { clock, seen, allowed, .. } = *report;
        let trust = match self.replicas.get(sender) {
            _ if report.is_vouched => Trust::Vouched,
            Some(before) => before.trust.min(Trust::Renewed),
            None => Trust::New,
        };
        self.replicas.insert(sender.clone(), Reported { position, clock, seen, allowed, trust });
        let is_still_alone = self.others(sender).all(|other| other.position <= seen);
        let is_alone = report.company == Company::Alone && self.may_be_alone() && is_still_alone;
        let has_several = match report.company {
            Company::Pair => false,
            Company::Alone | Company::Awaited => self.expects_third_clock(),
            Company::Several => true,
        };
        self.clocks = match self.sole() {
            _ if self.view.members.len() == 1 || is_alone => Clocks::Sole(sender.clone()),
            Some(sole) if sole == sender => return,
            _ if has_several || self.machines() > 2 => Clocks::Several,
            _ => Clocks::Two,
        };
    }

    /// Takes another's word for what a member allows, until it reports itself.
    pub(crate) fn note_allowed(&mut self, name: Name, allowed: u32) {
        if self.has_member(&name) {
            let (clock, trust) = (Timestamp::UNIX_EPOCH, Trust::New);
            self.replicas.entry(name).or_insert(Reported {
                position: 0,
                clock,
                seen: 0,
                allowed,
                trust,
            });
        }
    }

    pub(crate) fn others(&self, name: &Name) -> impl Iterator<Item = &Reported> {
        self.replicas.iter().filter(move |(other, _)| *other != name).map(|(_, it)| it)
    }

    /// The latest time that two clocks have reached. One clock that is ahead cannot raise it, and
    /// one that is behind cannot hold it down while two others report.
    pub(crate) fn confirmed_time(&self) -> Option<Timestamp> {
        if let Some(sole) = self.sole() {
            return self.replicas.get(sole).map(|it| it.clock);
        }
        let mut clocks: Vec<_> = self.replicas.values().map(|it| it.clock).collect();
        clocks.sort_unstable();
        clocks.into_iter().nth_back(1)
    }

    /// Whether enough clocks were read after `position` to confirm a time.
    pub(crate) fn has_clocks_after(&self, position: u64) -> bool {
        let fresh = self.replicas.values().filter(|it| it.seen >= position).count();
        fresh >= if self.sole().is_some() { 1 } else { 2 }
    }

    /// What each member allows, if it has said.
    pub(crate) fn allowed_versions(&self) -> impl Iterator<Item = (&Name, Option<u32>)> {
        let allowed = |name| self.replicas.get(name).map(|it| it.allowed);
        self.view.members.iter().map(move |member| (&member.name, allowed(&member.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// They are part of every snapshot, and of the digests that replicas compare.
    #[test]
    fn each_count_of_clocks_keeps_its_bytes() {
        let counts = [Clocks::Two, Clocks::Sole("a".parse().unwrap()), Clocks::Several];
        assert_eq!(postcard::to_allocvec(&counts).unwrap(), [0, 1, 1, b'a', 2]);
    }
}

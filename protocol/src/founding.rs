//! How founders that start in any order agree on one first view.
//!
//! Each founder repeats a [`Hello`] to the others. The first founder by name issues the
//! [`Charter`] once all the others have pledged to its incarnation. A member of a running group
//! never pledges: it answers a hello with the charter and the hello's ticket if the sender is still
//! in the group as a founder, and otherwise tells the sender to join.
//!
//! The first founder may restart at any moment, so two charters can exist. They cannot both be
//! accepted. A founder takes a new ticket whenever it pledges anew, and accepts only an answer to
//! its current ticket, so after pledging to the successor it is deaf to the dead predecessor. And
//! had it accepted the old charter first, the successor would lack its pledge.

use alloc::{collections::BTreeMap, vec::Vec};

use core::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{GroupId, Incarnation, Member, Name, Time};

/// When and how a member founds a group. The default founds at once, and never regroups.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How long a founder first listens for a running group. It must exceed the longest that the
    /// members of one take to dial the founder's address again.
    pub wait: Duration,
    /// What the calendar showed at [`Time::ZERO`], counted from 1970. It dates the [`GroupId`].
    pub calendar: Duration,
    /// Whether a total order starts over from its best survivor, once so many members have
    /// restarted without their state that no majority is left. Other orders always do.
    pub regroup: bool,
    /// The application's state before any message. All founders start from that of the first, by
    /// name, that has one.
    pub state: Option<Bytes>,
}

impl Policy {
    /// Sets [`wait`](Self::wait).
    #[must_use]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Sets [`calendar`](Self::calendar).
    #[must_use]
    pub fn calendar(self, calendar: Duration) -> Self {
        Self { calendar, ..self }
    }

    /// Sets [`regroup`](Self::regroup).
    #[must_use]
    pub fn regroup(self, regroup: bool) -> Self {
        Self { regroup, ..self }
    }

    /// Sets [`state`](Self::state).
    #[must_use]
    pub fn state(self, state: Option<Bytes>) -> Self {
        Self { state, ..self }
    }

    /// The id of a group that is founded `now`.
    pub fn group_id(&self, now: Time, random: u64) -> GroupId {
        GroupId::founded_at(self.calendar.saturating_add(now.since(Time::ZERO)), random)
    }
}

/// A founder's greeting, which says that it knows of no running group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hello {
    /// The sender.
    pub member: Member,
    /// An answer with a charter must repeat this.
    pub ticket: u64,
    pledge: Option<Incarnation>,
}

/// The identity and first members of a group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Charter {
    /// The group's id.
    pub group: GroupId,
    /// The founders, by name.
    pub members: Vec<Member>,
}

/// One founder's progress. The layer that owns it moves the messages and keeps the time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Founding {
    hello: Hello,
    group: GroupId,
    /// The latest hello of each other founder.
    others: BTreeMap<Name, Option<Hello>>,
}

impl Founding {
    /// Starts founding. `group` must be fresh and random: it becomes the group's id if this member
    /// issues the charter, and its tickets count from there, so that no earlier start shares them.
    pub fn new(me: Member, founders: impl IntoIterator<Item = Name>, group: GroupId) -> Self {
        let others = founders.into_iter().filter(|name| *name != me.name);
        let others = others.map(|name| (name, None)).collect();
        Self { hello: Hello { member: me, ticket: group.0, pledge: None }, group, others }
    }

    /// The greeting to send, now and then, to [`others`](Self::others) and on every new link.
    pub fn hello(&self) -> Hello {
        self.hello.clone()
    }

    /// The other founders.
    pub fn others(&self) -> impl Iterator<Item = &Name> {
        self.others.keys()
    }

    /// The founders that have not been heard.
    pub fn unmet(&self) -> impl Iterator<Item = &Name> {
        self.others.iter().filter(|(_, hello)| hello.is_none()).map(|(name, _)| name)
    }

    /// Takes a greeting. Returns whether it held news, and so deserves a greeting in return.
    pub fn handle_hello(&mut self, hello: Hello) -> bool {
        let Member { name, incarnation, .. } = &hello.member;
        let from_first = *name < self.hello.member.name && self.others().next() == Some(name);
        let Some(known) = self.others.get_mut(name) else {
            return false;
        };
        if from_first && self.hello.pledge != Some(*incarnation) {
            self.hello.pledge = Some(*incarnation);
            self.hello.ticket = self.hello.ticket.wrapping_add(1);
        }
        let news = known.as_ref().is_none_or(|known| known.member != hello.member);
        *known = Some(hello);
        news
    }

    /// The charter, if this is the first founder and all the others have pledged to it. The owner
    /// then founds the group, and answers each of the [`hellos`](Self::hellos).
    pub fn charter(&self) -> Option<Charter> {
        let me = &self.hello.member;
        let mut members = Vec::from([me.clone()]);
        for hello in self.others.values() {
            let pledged = hello.as_ref().filter(|hello| hello.pledge == Some(me.incarnation))?;
            members.push(pledged.member.clone());
        }
        let is_first = members.is_sorted_by_key(|member| &member.name);
        is_first.then_some(Charter { group: self.group, members })
    }

    /// The latest greeting of each founder that has been met.
    pub fn hellos(&self) -> impl Iterator<Item = &Hello> {
        self.others.values().flatten()
    }

    /// Whether to found the group on `charter`, which came in answer to the hello with `ticket`.
    pub fn accepts(&self, charter: &Charter, ticket: u64) -> bool {
        let me = &self.hello.member;
        let others = charter.members.iter().filter(|member| *member != me);
        ticket == self.hello.ticket
            && charter.members.len() == self.others.len() + 1
            && others.map(|member| &member.name).eq(self.others())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founder(name: &str, life: u64) -> Founding {
        let names = ["c", "a", "b", "a"].map(|name| name.parse().unwrap());
        let me = Member::new(name.parse().unwrap(), Incarnation(life), "");
        Founding::new(me, names, GroupId(life * 100))
    }

    fn greet(first: &mut Founding, other: &mut Founding) {
        other.handle_hello(first.hello());
        first.handle_hello(other.hello());
    }

    #[test]
    fn only_the_first_founder_issues_a_charter_and_only_when_all_have_pledged() {
        let (mut a, mut b, mut c) = (founder("a", 1), founder("b", 2), founder("c", 3));
        a.handle_hello(c.hello());
        greet(&mut a, &mut b);
        assert_eq!(a.charter(), None, "c was heard, but had not heard a");
        greet(&mut a, &mut c);
        greet(&mut b, &mut c);
        assert_eq!(b.charter(), None);
        assert!(b.accepts(&a.charter().unwrap(), b.hello().ticket));
    }

    #[test]
    fn a_dead_first_founders_charter_is_refused_after_pledging_to_its_successor() {
        let (mut a, mut b, mut c) = (founder("a", 1), founder("b", 2), founder("c", 3));
        greet(&mut a, &mut b);
        greet(&mut a, &mut c);
        let (late_charter, ticket) = (a.charter().unwrap(), b.hello().ticket);
        greet(&mut founder("a", 4), &mut b);
        assert!(!b.accepts(&late_charter, ticket));
        b.handle_hello(a.hello());
        assert!(!b.accepts(&late_charter, ticket), "a late hello must not revive the ticket");
    }

    #[test]
    fn a_restarted_founder_refuses_its_predecessors_charter() {
        let (mut a, mut b, mut c) = (founder("a", 1), founder("b", 2), founder("c", 3));
        greet(&mut a, &mut b);
        greet(&mut a, &mut c);
        let restarted = founder("b", 5);
        assert!(!restarted.accepts(&a.charter().unwrap(), restarted.hello().ticket));
    }
}

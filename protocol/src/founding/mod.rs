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
//!
//! A founder cannot tell its first start from a later one, at which the group may be running on
//! other members. Those keep dialling the founders' addresses, which they know from the group's
//! [`Origin`]. So a founder first listens, for as long as its [`Policy`] says, and meanwhile
//! neither pledges nor issues a charter.
//!
//! Members that have no list of founders never found by themselves. One of them is asked to, and
//! first makes sure by an [`Init`] that no other does.

mod init;
mod pledge;
mod policy;

use alloc::{collections::BTreeMap, vec::Vec};

use serde::{Deserialize, Serialize};

pub use self::{
    init::{Init, Refusal},
    pledge::{Answer, Attempt, Pledger, Question, Stance},
    policy::Policy,
};
use crate::{GroupId, Incarnation, MAX_MEMBERS, Member, Name, Time};

/// Where a group came from. Members pass it on to joiners.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// The members that founded it, or founded the group that it replaces.
    pub founders: Vec<Member>,
    /// The group from which it took over, by recovery or by regrouping.
    pub replaces: Option<GroupId>,
}

impl Origin {
    /// Describes an origin.
    pub fn new(founders: Vec<Member>, replaces: Option<GroupId>) -> Self {
        Self { founders, replaces }
    }

    /// Whether a group could have this origin.
    pub fn is_valid(&self) -> bool {
        self.founders.len() <= MAX_MEMBERS
    }
}

/// Stands for a founding state, so that only a founder whose own differs has to fetch it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StateDigest(u64);

impl StateDigest {
    /// The 64-bit FNV-1a hash of `state`. Members are trusted, so it need only catch accidents.
    pub fn of(state: &[u8]) -> Self {
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        Self(state.iter().fold(0xcbf2_9ce4_8422_2325, mix))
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
    /// The founders that have a state, this one included.
    states: BTreeMap<Name, StateDigest>,
    listening_until: Option<Time>,
}

impl Founding {
    /// Starts founding. `group` must be fresh and random: it becomes the group's id if this member
    /// issues the charter, and its tickets count from there, so that no earlier start shares them.
    pub fn new(me: Member, founders: impl IntoIterator<Item = Name>, group: GroupId) -> Self {
        let others = founders.into_iter().filter(|name| *name != me.name);
        let others = others.map(|name| (name, None)).collect();
        let hello = Hello { member: me, ticket: group.0, pledge: None };
        Self { hello, group, others, states: BTreeMap::new(), listening_until: None }
    }

    /// Applies `policy` to a founding that starts `now`.
    #[must_use]
    pub fn under(mut self, policy: &Policy, now: Time) -> Self {
        let me = self.hello.member.name.clone();
        self.states.extend(policy.state.as_deref().map(|state| (me, StateDigest::of(state))));
        self.listen(policy, now);
        self
    }

    /// Starts the wait for a running group, or starts it over because there is a sign of one.
    pub fn listen(&mut self, policy: &Policy, now: Time) {
        self.listening_until = (!policy.wait.is_zero()).then(|| now + policy.wait);
    }

    /// When the wait for a running group ends, unless it is over.
    pub fn listening_until(&self) -> Option<Time> {
        self.listening_until
    }

    /// Ends the wait if it is due. Returns whether it did, so that the others deserve a greeting.
    pub fn handle_timeout(&mut self, now: Time) -> bool {
        self.listening_until.take_if(|until| *until <= now).is_some()
    }

    /// Notes the state that goes with the latest greeting of `founder`.
    pub fn note_state(&mut self, founder: &Name, state: Option<StateDigest>) {
        if self.others.contains_key(founder) {
            self.states.remove(founder);
            self.states.extend(state.map(|state| (founder.clone(), state)));
        }
    }

    /// This founder's own state, which goes with its greeting.
    pub fn own_state(&self) -> Option<StateDigest> {
        self.states.get(&self.hello.member.name).copied()
    }

    /// The state that goes with the charter: that of the first founder that has one.
    pub fn chosen_state(&self) -> Option<StateDigest> {
        self.states.values().next().copied()
    }

    /// The greeting to send, now and then, to [`others`](Self::others) and on every new link.
    pub fn hello(&self) -> Hello {
        let pledge = self.hello.pledge.filter(|_| self.listening_until.is_none());
        Hello { pledge, ..self.hello.clone() }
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
        let has_listened = self.listening_until.is_none();
        (is_first && has_listened).then_some(Charter { group: self.group, members })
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
    fn no_charter_is_issued_while_any_founder_still_listens() {
        let policy = Policy::default().wait(core::time::Duration::from_secs(1));
        let (mut a, mut b) = (founder("a", 1).under(&policy, Time::ZERO), founder("b", 2));
        let mut c = founder("c", 3).under(&policy, Time::ZERO);
        for late in [true, false] {
            greet(&mut a, &mut b);
            greet(&mut a, &mut c);
            assert_eq!(a.charter(), None);
            assert!(if late { &mut a } else { &mut c }.handle_timeout(Time::ZERO + policy.wait));
        }
        greet(&mut a, &mut c);
        assert!(a.charter().is_some());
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

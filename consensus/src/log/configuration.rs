//! Who votes, who observes, and who is still catching up.

use std::collections::BTreeSet;

use ordercast_protocol::{Incarnation, MAX_MEMBERS, Member, Name, View};
use serde::{Deserialize, Serialize};

use crate::config::COUNTER_LIMIT;

/// One incarnation of one name, in 64 bits. It is stored, so the hash (FNV-1a) must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) u64);

impl Key {
    pub(crate) fn new(name: &Name, incarnation: Incarnation) -> Self {
        let bytes = name.as_str().bytes().chain(incarnation.0.to_le_bytes());
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, mix))
    }

    pub(crate) fn of(member: &Member) -> Self {
        Self::new(&member.name, member.incarnation)
    }
}

/// A voter or an observer.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Admitted {
    pub(crate) member: Member,
    /// The view that admitted it, which tells a member that came back from its earlier self.
    pub(crate) since: u64,
}

impl Admitted {
    pub(crate) fn key(&self) -> Key {
        Key::of(&self.member)
    }
}

/// The members of the group, as an entry of the log sets them. It is empty at a joiner that has
/// received nothing yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Configuration {
    pub(crate) view: u64,
    pub(crate) voters: Vec<Admitted>,
    /// The voters of the next view, while decisions need a majority of both.
    pub(crate) next: Vec<Admitted>,
    pub(crate) learners: Vec<Member>,
    /// While a joint configuration promotes or demotes a member, that member is listed here too.
    pub(crate) observers: Vec<Admitted>,
    /// The learners that have asked to observe.
    pub(crate) abstainers: Vec<Key>,
}

impl Configuration {
    pub(crate) fn first(members: Vec<Member>) -> Self {
        let voters = members.into_iter().map(|member| Admitted { member, since: 1 }).collect();
        Self { view: 1, voters, ..Self::default() }
    }

    pub(crate) fn is_joint(&self) -> bool {
        !self.next.is_empty()
    }

    /// The configuration that ends a joint one.
    pub(crate) fn settled(&self) -> Self {
        let voters = self.next.clone();
        let observers = without_names_of(&self.observers, &voters).cloned().collect();
        Self { view: self.view + 1, voters, next: Vec::new(), observers, ..self.clone() }
    }

    /// Whether it needs [`Level::SECOND`](ordercast_protocol::Level::SECOND).
    pub(crate) fn has_observers(&self) -> bool {
        !self.observers.is_empty() || !self.abstainers.is_empty()
    }

    /// The voters and the observers of the current view.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Admitted> {
        self.voters.iter().chain(without_names_of(&self.observers, &self.voters))
    }

    /// The voter or observer of the current view with this key.
    pub(crate) fn member(&self, key: Key) -> Option<&Admitted> {
        self.voters.iter().chain(&self.observers).find(|member| member.key() == key)
    }

    /// Whether this member has no vote, and is not on its way to one.
    pub(crate) fn only_observes(&self, key: Key) -> bool {
        self.abstainers.contains(&key) || self.member(key).is_some() && !self.votes(key)
    }

    /// The voter of the current view with this key.
    pub(crate) fn voter(&self, key: Key) -> Option<&Admitted> {
        self.voters.iter().find(|voter| voter.key() == key)
    }

    /// The voters of this view and the next. A member of both comes twice.
    pub(crate) fn electorate(&self) -> impl Iterator<Item = &Member> {
        self.voters.iter().chain(&self.next).map(|voter| &voter.member)
    }

    pub(crate) fn votes(&self, key: Key) -> bool {
        self.electorate().any(|member| Key::of(member) == key)
    }

    /// Learners come last, so that of two incarnations of a name the newer does.
    pub(crate) fn everyone(&self) -> impl Iterator<Item = &Member> {
        let observers = self.observers.iter().map(|observer| &observer.member);
        observers.chain(self.electorate()).chain(&self.learners)
    }

    pub(crate) fn find(&self, key: Key) -> Option<&Member> {
        self.everyone().find(|member| Key::of(member) == key)
    }

    /// Whether the members for which `agrees` holds can decide for the group.
    pub(crate) fn is_quorum(&self, agrees: impl Fn(Key) -> bool) -> bool {
        let carries = |side: &[Admitted]| {
            side.iter().filter(|voter| agrees(voter.key())).count() > side.len() / 2
        };
        carries(&self.voters) && (!self.is_joint() || carries(&self.next))
    }

    pub(crate) fn to_view(&self) -> View {
        let mut members = self.members().map(|admitted| admitted.member.clone());
        let voters = members.by_ref().take(self.voters.len()).collect();
        View::new(self.view, voters).with_observers(members.collect())
    }

    pub(crate) fn is_valid(&self) -> bool {
        let distinct = |side: &[Admitted]| {
            let names: BTreeSet<_> = side.iter().map(|voter| &voter.member.name).collect();
            names.len() == side.len() && side.len() <= MAX_MEMBERS
        };
        let fits_beside = |voters: &[Admitted]| {
            voters.len() + without_names_of(&self.observers, voters).count() <= MAX_MEMBERS
        };
        (1..COUNTER_LIMIT).contains(&self.view)
            && !self.voters.is_empty()
            && distinct(&self.voters)
            && distinct(&self.next)
            && distinct(&self.observers)
            && fits_beside(&self.voters)
            && fits_beside(&self.next)
            && (self.is_joint()
                || self.members().count() == self.voters.len() + self.observers.len())
            && self.learners.len() <= MAX_MEMBERS
            && self
                .learners
                .iter()
                .map(Key::of)
                .all(|it| !self.votes(it) && self.member(it).is_none())
            && self.abstainers.len() <= self.learners.len()
            && self.abstainers.iter().all(|key| self.learners.iter().any(|it| Key::of(it) == *key))
    }

    /// Drops the learners for which `stays` does not hold.
    pub(crate) fn retain_learners(&mut self, stays: impl Fn(&Member) -> bool) {
        self.learners.retain(stays);
        self.abstainers.retain(|key| self.learners.iter().any(|it| Key::of(it) == *key));
    }
}

fn without_names_of<'a>(
    observers: &'a [Admitted],
    voters: &'a [Admitted],
) -> impl Iterator<Item = &'a Admitted> {
    observers.iter().filter(|it| voters.iter().all(|voter| voter.member.name != it.member.name))
}

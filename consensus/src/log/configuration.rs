//! Who votes, and who is still catching up.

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

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Voter {
    pub(crate) member: Member,
    /// The view that admitted it, which tells a member that came back from its earlier self.
    pub(crate) since: u64,
}

impl Voter {
    pub(crate) fn key(&self) -> Key {
        Key::of(&self.member)
    }
}

/// The members of the group, as an entry of the log sets them. It is empty at a joiner that has
/// received nothing yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Configuration {
    pub(crate) view: u64,
    pub(crate) voters: Vec<Voter>,
    /// The voters of the next view, while decisions need a majority of both.
    pub(crate) next: Vec<Voter>,
    pub(crate) learners: Vec<Member>,
}

impl Configuration {
    pub(crate) fn first(members: Vec<Member>) -> Self {
        let voters = members.into_iter().map(|member| Voter { member, since: 1 }).collect();
        Self { view: 1, voters, ..Self::default() }
    }

    pub(crate) fn is_joint(&self) -> bool {
        !self.next.is_empty()
    }

    /// The configuration that ends a joint one.
    pub(crate) fn settled(&self) -> Self {
        let (voters, learners) = (self.next.clone(), self.learners.clone());
        Self { view: self.view + 1, voters, next: Vec::new(), learners }
    }

    /// The voter of the current view with this key.
    pub(crate) fn voter(&self, key: Key) -> Option<&Voter> {
        self.voters.iter().find(|voter| voter.key() == key)
    }

    /// The voters of this view and the next. A member of both comes twice.
    pub(crate) fn electorate(&self) -> impl Iterator<Item = &Member> {
        self.voters.iter().chain(&self.next).map(|voter| &voter.member)
    }

    pub(crate) fn votes(&self, key: Key) -> bool {
        self.electorate().any(|member| Key::of(member) == key)
    }

    /// Voters, then learners, so that of two incarnations of a name the newer comes last.
    pub(crate) fn everyone(&self) -> impl Iterator<Item = &Member> {
        self.electorate().chain(&self.learners)
    }

    pub(crate) fn find(&self, key: Key) -> Option<&Member> {
        self.everyone().find(|member| Key::of(member) == key)
    }

    /// Whether the members for which `agrees` holds can decide for the group.
    pub(crate) fn is_quorum(&self, agrees: impl Fn(Key) -> bool) -> bool {
        let carries = |side: &[Voter]| {
            side.iter().filter(|voter| agrees(voter.key())).count() > side.len() / 2
        };
        carries(&self.voters) && (!self.is_joint() || carries(&self.next))
    }

    pub(crate) fn to_view(&self) -> View {
        View::new(self.view, self.voters.iter().map(|voter| voter.member.clone()).collect())
    }

    pub(crate) fn is_valid(&self) -> bool {
        let distinct = |side: &[Voter]| {
            let names: BTreeSet<_> = side.iter().map(|voter| &voter.member.name).collect();
            names.len() == side.len() && side.len() <= MAX_MEMBERS
        };
        (1..COUNTER_LIMIT).contains(&self.view)
            && !self.voters.is_empty()
            && distinct(&self.voters)
            && distinct(&self.next)
            && self.learners.len() <= MAX_MEMBERS
            && self.learners.iter().all(|learner| !self.votes(Key::of(learner)))
    }
}

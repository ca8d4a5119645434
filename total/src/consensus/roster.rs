//! Who votes, and who is still catching up.

use std::collections::BTreeSet;

use ordercast_protocol::{Incarnation, MAX_MEMBERS, Member, Name, View};
use serde::{Deserialize, Serialize};

/// One incarnation of one name, in 64 bits. It is stored, so the hash (FNV-1a) must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Key(pub(super) u64);

impl Key {
    pub(super) fn new(name: &Name, incarnation: Incarnation) -> Self {
        let bytes = name.as_str().bytes().chain(incarnation.0.to_le_bytes());
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, mix))
    }

    pub(super) fn of(member: &Member) -> Self {
        Self::new(&member.name, member.incarnation)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Voter {
    pub(super) member: Member,
    /// The view that admitted it, which tells a member that came back from its earlier self.
    pub(super) since: u64,
}

impl Voter {
    pub(super) fn key(&self) -> Key {
        Key::of(&self.member)
    }
}

/// A configuration of the group. It is empty at a joiner that has received nothing yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) view: u64,
    pub(super) voters: Vec<Voter>,
    /// The voters of the next view, while decisions need a majority of both.
    pub(super) next: Vec<Voter>,
    pub(super) learners: Vec<Member>,
}

impl Roster {
    pub(super) fn first(members: Vec<Member>) -> Self {
        let voters = members.into_iter().map(|member| Voter { member, since: 1 }).collect();
        Self { view: 1, voters, ..Self::default() }
    }

    pub(super) fn is_joint(&self) -> bool {
        !self.next.is_empty()
    }

    /// The roster that ends a joint one.
    pub(super) fn settled(&self) -> Self {
        let (voters, learners) = (self.next.clone(), self.learners.clone());
        Self { view: self.view + 1, voters, next: Vec::new(), learners }
    }

    /// The voter of the current view with this key.
    pub(super) fn voter(&self, key: Key) -> Option<&Voter> {
        self.voters.iter().find(|voter| voter.key() == key)
    }

    /// The voters of this view and the next. A member of both comes twice.
    pub(super) fn electorate(&self) -> impl Iterator<Item = &Member> {
        self.voters.iter().chain(&self.next).map(|voter| &voter.member)
    }

    pub(super) fn votes(&self, key: Key) -> bool {
        self.electorate().any(|member| Key::of(member) == key)
    }

    /// Voters, then learners, so that of two incarnations of a name the newer comes last.
    pub(super) fn everyone(&self) -> impl Iterator<Item = &Member> {
        self.electorate().chain(&self.learners)
    }

    pub(super) fn find(&self, key: Key) -> Option<&Member> {
        self.everyone().find(|member| Key::of(member) == key)
    }

    /// Whether the members for which `agrees` holds can decide for the group.
    pub(super) fn is_quorum(&self, agrees: impl Fn(Key) -> bool) -> bool {
        let carries = |side: &[Voter]| {
            side.iter().filter(|voter| agrees(voter.key())).count() > side.len() / 2
        };
        carries(&self.voters) && (!self.is_joint() || carries(&self.next))
    }

    pub(super) fn to_view(&self) -> View {
        View::new(self.view, self.voters.iter().map(|voter| voter.member.clone()).collect())
    }

    pub(super) fn is_valid(&self) -> bool {
        let distinct = |side: &[Voter]| {
            let names: BTreeSet<_> = side.iter().map(|voter| &voter.member.name).collect();
            names.len() == side.len() && side.len() <= MAX_MEMBERS
        };
        (1..super::log::LIMIT).contains(&self.view)
            && !self.voters.is_empty()
            && distinct(&self.voters)
            && distinct(&self.next)
            && self.learners.len() <= MAX_MEMBERS
            && self.learners.iter().all(|learner| !self.votes(Key::of(learner)))
    }
}

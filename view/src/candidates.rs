//! The processes that ask a member to let them in.
//!
//! A joiner is admitted only if every member lists it, and a heartbeat lists few. So when many ask
//! at once, all members must list the same ones: the oldest member picks, and the others follow it.

use std::collections::BTreeMap;

use ordercast_protocol::{Level, MAX_MEMBERS, Member, Name};

/// The most joiners that a heartbeat lists.
pub(crate) const MAX_LISTED: usize = 16;
/// The most that a member keeps in mind. Others ask again.
const MAX_KNOWN: usize = 2 * MAX_MEMBERS;
/// Heartbeats for which a joiner counts as in contact after its last request.
const CONTACT_TICKS: u32 = 3;
/// Heartbeats for which a joiner is listed before others get a turn. It may not reach every member.
const TURN_TICKS: u32 = 8;

#[derive(Debug, Clone, Default)]
pub(crate) struct Candidates(BTreeMap<Name, Candidate>);

#[derive(Debug, Clone)]
struct Candidate {
    member: Member,
    highest: Level,
    two_way: bool,
    silence: u32,
    /// For how many heartbeats it has been listed.
    listed: u32,
}

impl Candidates {
    pub(crate) fn consider(&mut self, member: Member, highest: Level, two_way: bool) {
        let highest = highest.max(self.highest(&member));
        let listed = self.0.get(&member.name).map(|known| known.listed);
        if listed.is_some() || self.0.len() < MAX_KNOWN {
            let (name, listed) = (member.name.clone(), listed.unwrap_or(0));
            self.0.insert(name, Candidate { member, highest, two_way, silence: 0, listed });
        }
    }

    /// The highest level that `joiner` is known to allow.
    pub(crate) fn highest(&self, joiner: &Member) -> Level {
        let candidate = self.0.get(&joiner.name).filter(|it| it.member == *joiner);
        candidate.map_or(Level::FIRST, |candidate| candidate.highest)
    }

    /// Drops those that a view at `level` cannot admit.
    pub(crate) fn forget_below(&mut self, level: Level) {
        self.0.retain(|_, candidate| candidate.highest >= level);
    }

    pub(crate) fn forget(&mut self, name: &Name) {
        self.0.remove(name);
    }

    /// Counts a heartbeat, in which this member named `listed`.
    pub(crate) fn tick(&mut self, listed: &[Member]) {
        self.0.retain(|_, candidate| {
            candidate.silence += 1;
            candidate.listed += u32::from(listed.contains(&candidate.member));
            candidate.silence <= CONTACT_TICKS
        });
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.values().map(|candidate| &candidate.member)
    }

    pub(crate) fn has(&self, name: &Name) -> bool {
        self.0.contains_key(name)
    }

    /// Whether another incarnation of `member` is in two-way contact.
    pub(crate) fn replaces(&self, member: &Member) -> bool {
        let candidate = self.0.get(&member.name);
        candidate.is_some_and(|it| it.two_way && it.member.incarnation != member.incarnation)
    }

    /// Those to list in a heartbeat, by name. `preferred` are those that an older member lists.
    pub(crate) fn to_list(&self, preferred: &[Member]) -> Vec<Member> {
        let mut listed: Vec<_> = self.0.values().filter(|candidate| candidate.two_way).collect();
        if listed.len() > MAX_LISTED {
            listed.sort_by_key(|it| (!preferred.contains(&it.member), it.listed / TURN_TICKS));
            listed.truncate(MAX_LISTED);
            listed.sort_by_key(|candidate| &candidate.member.name);
        }
        listed.into_iter().map(|candidate| candidate.member.clone()).collect()
    }
}

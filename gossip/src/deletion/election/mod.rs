//! How the nodes agree on each list of voters: one instance of Paxos among the voters of the last.
//!
//! Nodes send their state instead of Paxos's messages. Each takes up the highest ballot and the
//! highest proposal that it hears of, and tells both in its [`Stance`]. The *convener* of a ballot
//! reads promises and acceptances from those.
//!
//! A voter that has promised a ballot helps to settle no further epoch under that list. The convener
//! counts only promises made at its own [`Checkpoint`], and proposes only a list of which a quorum
//! stands there too. So a new list takes over the history where the old one left it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use ordercast_protocol::{Name, RunId};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Census,
    history::Checkpoint,
    voters::{MAX_VOTERS, Memory, Voters},
};
use crate::wire::encode;

/// The longest encoding of a [`Roll`].
pub(crate) const MAX_ROLL_BYTES: usize = 16 << 10;
const _: () = assert!(2 * MAX_VOTERS * (1 + Name::MAX_BYTES + 10) + 64 <= MAX_ROLL_BYTES);

/// Names a list. The digest only orders lists that were not agreed: the first, and a write-off's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Edition {
    number: u64,
    #[serde(with = "postcard::fixint::le")]
    digest: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Ballot {
    round: u64,
    /// A run and not a name, so that a node which has lost its disk uses no ballot twice.
    convener: RunId,
}

/// A list of voters, and the highest proposal for the next that a node knows of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roll {
    /// Lists count from 1.
    number: u64,
    voters: Voters,
    proposal: Option<(Ballot, Voters)>,
}

impl Roll {
    pub(crate) fn is_sound(&self) -> bool {
        let proposed = self.proposal.iter().map(|(_, voters)| voters);
        let mut lists = proposed.chain([&self.voters]);
        self.number > 0 && lists.all(|voters| (1..=MAX_VOTERS).contains(&voters.len()))
    }

    fn edition(&self) -> Option<Edition> {
        let Self { number, voters, .. } = self;
        (*number > 0).then(|| Edition { number: *number, digest: xxh3_64(&encode(voters)) })
    }

    fn ballot(&self) -> Option<Ballot> {
        self.proposal.as_ref().map(|(ballot, _)| *ballot)
    }
}

/// Where a node stands in the election.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stance {
    run: RunId,
    /// Whether it remembers having been a voter, which one that has lost its disk does not.
    has_served: bool,
    edition: Option<Edition>,
    promised: Option<Ballot>,
    /// The ballot of its proposal. It has accepted that only if it has promised no later one.
    proposal: Option<Ballot>,
}

impl Stance {
    pub(super) fn has_list(&self) -> bool {
        self.edition.is_some()
    }

    pub(super) fn is_in_ballot(&self) -> bool {
        self.promised.is_some()
    }

    pub(super) fn is_convening(&self) -> bool {
        self.promised.is_some_and(|ballot| ballot.convener == self.run)
    }

    pub(super) fn lacks_the_roll_of(&self, other: &Self) -> bool {
        (self.edition, self.proposal) < (other.edition, other.proposal)
    }
}

/// What a node last said of itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Report {
    pub(super) stance: Stance,
    pub(super) checkpoint: Option<Checkpoint>,
}

/// What must be on disk before a peer hears of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    roll: Roll,
    promised: Option<Ballot>,
    has_served: bool,
}

impl Record {
    pub(super) fn is_sound(&self) -> bool {
        self.roll.is_sound() || (self.roll == Roll::default() && self.promised.is_none())
    }
}

#[derive(Debug)]
pub(super) struct Election {
    me: Name,
    run: RunId,
    record: Record,
    /// That of the record's roll.
    edition: Option<Edition>,
    reports: BTreeMap<Name, Report>,
    /// Whether this node has made a roll that the voters should have at once.
    has_new_roll: bool,
}

impl Election {
    pub(super) fn new(me: Name, run: RunId) -> Self {
        let (record, edition, reports, has_new_roll) = Default::default();
        Self { me, run, record, edition, reports, has_new_roll }
    }

    pub(super) fn restore(&mut self, record: Record) {
        (self.edition, self.record) = (record.roll.edition(), record);
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn roll(&self) -> &Roll {
        &self.record.roll
    }

    pub(super) fn take_new_roll(&mut self) -> bool {
        std::mem::take(&mut self.has_new_roll)
    }

    pub(super) fn voters(&self) -> &Voters {
        &self.record.roll.voters
    }

    pub(super) fn stance(&self) -> Stance {
        let Record { ref roll, promised, has_served } = self.record;
        Stance {
            run: self.run,
            has_served,
            edition: self.edition,
            promised,
            proposal: roll.ballot(),
        }
    }

    /// `None` unless that stance counts under this list.
    fn memory(&self, name: &Name, stance: &Stance) -> Option<Memory> {
        let listed = self.voters().run(name).filter(|_| stance.edition == self.edition)?;
        match (listed == stance.run, stance.has_served) {
            (true, _) => Some(Memory::Whole),
            // It may have admitted others since, and no other voter would know.
            _ if self.voters().len() == 1 => None,
            (false, true) => Some(Memory::Restored),
            (false, false) => Some(Memory::Lost),
        }
    }

    /// Whether this node and the peers for which `vote` gives a stance may settle an epoch.
    pub(super) fn may_settle(&self, vote: impl Fn(&Name) -> Option<Stance>) -> bool {
        self.voters().is_quorum(|name| {
            let stance = if *name == self.me { self.stance() } else { vote(name)? };
            self.memory(name, &stance).filter(|_| !stance.is_in_ballot())
        })
    }

    /// Whether the voters that `can_answer` might be a quorum, as far as they have reported.
    pub(super) fn has_prospects(&self, can_answer: impl Fn(&Name) -> bool) -> bool {
        self.voters().is_quorum(|name| match self.reports.get(name) {
            _ if !can_answer(name) => None,
            _ if *name == self.me => self.memory(name, &self.stance()),
            report => report.and_then(|it| self.memory(name, &it.stance)).or(Some(Memory::Whole)),
        })
    }

    /// Whether there is a ballot, and its convener is not known to have gone.
    pub(super) fn has_live_ballot<A>(&self, census: &Census<A>) -> bool {
        let mut gone = self.reports.iter().filter(|(name, _)| !census.takes_part(name));
        self.record
            .promised
            .is_some_and(|ballot| gone.all(|(_, it)| it.stance.run != ballot.convener))
    }

    pub(super) fn take_report(&mut self, name: &Name, report: Report) {
        if report.stance.has_list() && report.stance.edition == self.edition {
            self.record.promised = self.record.promised.max(report.stance.promised);
        }
        self.reports.insert(name.clone(), report);
    }

    pub(super) fn forget_departed<A>(&mut self, census: &Census<A>) {
        self.reports.retain(|name, _| census.addresses.contains_key(name));
    }

    /// Says whether it was news.
    pub(super) fn take_roll(&mut self, roll: Roll) -> bool {
        let (before, edition, ballot) = (self.stance(), roll.edition(), roll.ballot());
        if edition > self.edition {
            self.adopt(roll.number, roll.voters);
        }
        if edition == self.edition && ballot > self.record.roll.ballot() {
            self.record.promised = self.record.promised.max(ballot);
            self.record.roll.proposal = roll.proposal;
        }
        self.stance() != before
    }

    fn adopt(&mut self, number: u64, voters: Voters) {
        let has_served = self.record.has_served || voters.run(&self.me) == Some(self.run);
        let roll = Roll { number, voters, proposal: None };
        self.restore(Record { roll, promised: None, has_served });
    }

    /// Makes `voters` the next list, with no ballot.
    pub(super) fn appoint(&mut self, voters: Voters) {
        self.adopt(self.record.roll.number.saturating_add(1), voters);
        self.has_new_roll = true;
    }

    /// The first list: all known members, once a majority of them has said that it has no list.
    /// Those who have not spoken are named with no run, and so count only against a quorum.
    pub(super) fn founders<A>(&self, census: &Census<A>) -> Option<Voters> {
        if self.edition.is_some() || self.reports.values().any(|it| it.stance.has_list()) {
            return None;
        }
        let run = |name: &Name| match *name == self.me {
            true => Some(self.run),
            false => self.reports.get(name).map(|it| it.stance.run),
        };
        let runs = census.known.iter().map(|name| (name.clone(), run(name).unwrap_or(RunId(0))));
        let founders = Voters::sample(runs.collect());
        let has_spoken = |name: &Name| run(name).map(|_| Memory::Whole);
        (founders.len() >= 2 && founders.is_quorum(has_spoken)).then_some(founders)
    }

    /// The list that this node would propose: the voters that are present, and the other present
    /// members that stand at its `checkpoint`.
    pub(super) fn nominees<A>(&self, census: &Census<A>, checkpoint: Option<Checkpoint>) -> Voters {
        let fit = self.reports.iter().filter(|(_, report)| report.checkpoint == checkpoint);
        let runs = self.voters().runs().chain(fit.map(|(name, it)| (name, it.stance.run)));
        let runs =
            runs.chain([(&self.me, self.run)]).filter(|(nominee, _)| census.takes_part(nominee));
        // Unlike `collect`, `extend` promises that the last run of a name replaces the listed one.
        let mut latest = BTreeMap::new();
        latest.extend(runs.map(|(name, run)| (name.clone(), run)));
        Voters::sample(latest)
    }

    /// Whether the next list should name this run, and the present one does not.
    pub(super) fn is_applicant(&self) -> bool {
        self.voters().run(&self.me) != Some(self.run) && self.voters().has_room_for(&self.me)
    }

    pub(super) fn open_ballot(&mut self) {
        let round = self.record.promised.map_or(1, |last| last.round.saturating_add(1));
        self.record.promised = self.record.promised.max(Some(Ballot { round, convener: self.run }));
    }

    /// Whether a report takes this node's ballot a step further.
    fn furthers(&self, Report { stance, checkpoint }: &Report, ours: Checkpoint) -> bool {
        let (ballot, proposal) = (self.record.promised, self.record.roll.ballot());
        stance.promised == ballot
            && match proposal == ballot {
                true => stance.proposal == ballot,
                false => stance.proposal <= proposal && *checkpoint == Some(ours),
            }
    }

    fn answer(&self, name: &Name, checkpoint: Checkpoint) -> Option<Memory> {
        let stance = match self.reports.get(name) {
            _ if *name == self.me => self.stance(),
            report => report.filter(|it| self.furthers(it, checkpoint))?.stance,
        };
        self.memory(name, &stance)
    }

    /// The voters whose answer this node's ballot lacks.
    pub(super) fn awaited(&self, checkpoint: Checkpoint) -> impl Iterator<Item = &Name> {
        self.voters().names().filter(move |name| self.answer(name, checkpoint).is_none())
    }

    /// Takes this node's ballot as far as the reports allow.
    pub(super) fn advance<A>(&mut self, census: &Census<A>, checkpoint: Checkpoint) {
        while let Some(ballot) = self.record.promised.filter(|it| it.convener == self.run)
            && self.voters().is_quorum(|name| self.answer(name, checkpoint))
        {
            match self.record.roll.proposal.take() {
                Some((accepted, voters)) if accepted == ballot => self.appoint(voters),
                earlier => {
                    let earlier = earlier.map(|(_, voters)| voters);
                    let voters = earlier.unwrap_or_else(|| self.successors(census, checkpoint));
                    (self.record.roll.proposal, self.has_new_roll) = (Some((ballot, voters)), true);
                }
            }
        }
    }

    /// The nominees, if they can take over. Otherwise the same voters, since a ballot must end.
    fn successors<A>(&self, census: &Census<A>, checkpoint: Checkpoint) -> Voters {
        let nominees = self.nominees(census, Some(checkpoint));
        let is_current = |name: &Name| {
            *name == self.me
                || self.reports.get(name).is_some_and(|it| it.checkpoint == Some(checkpoint))
        };
        let can_take_over = nominees.is_quorum(|name| is_current(name).then_some(Memory::Whole));
        if nominees.len() >= 2 && can_take_over { nominees } else { self.voters().clone() }
    }
}

//! How a view ends: who goes on, and at which cut.
//!
//! The cut is the most that any survivor reported, so it covers all that a survivor has delivered,
//! and all that is stable. It is proposed only once every survivor holds it. A cut agreed first
//! could die with its only holder.

use ordercast_protocol::{InvalidMessage, Level, MAX_MEMBERS, Member, MemberId, Name, Seat, View};
use serde::{Deserialize, Serialize};

use crate::beat::Flush;
use crate::candidates::Candidates;
use crate::peers::Peers;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) cut: Vec<u64>,
    /// The members that deliver the cut: a majority, oldest first.
    pub(crate) survivors: Vec<MemberId>,
    /// Those of them that are in the next view. The others leave, or are removed.
    pub(crate) stayers: Vec<MemberId>,
    pub(crate) joiners: Vec<Member>,
    /// The level of the next view, if that is higher. It travels after the fields of version 0.1.0.
    #[serde(skip)]
    pub(crate) rise: Option<Level>,
}

impl Decision {
    /// What this member could propose now, if anything.
    pub(crate) fn plan(view: &View, peers: &Peers) -> Option<Self> {
        let survivors = peers.survivors()?;
        let cut = held_cut(peers, &survivors)?;
        let mut stayers = survivors.clone();
        stayers.retain(|&member| !peers.beat(member).leaving);
        // Requests to drop every member must not end the group.
        let is_wanted = |member: &MemberId| !peers.is_to_be_removed(*member);
        let spared = stayers.first().copied().filter(|_| !stayers.iter().any(is_wanted));
        stayers.retain(|member| is_wanted(member) || Some(*member) == spared);
        let joiners = admissible(view, peers, &stayers);
        Some(Self { cut, survivors, stayers, joiners, rise: None })
    }

    /// Adds a rise from `level`, if every name in this view or the next allows one.
    ///
    /// Members that are dropped count too. They may learn the decision and pass it on, and one of
    /// version 0.1.0 would pass it on without the rise. Only a process whose name a joiner takes does
    /// not count, and [its word](Self::replaces) is not taken.
    pub(crate) fn with_rise(
        self,
        level: Level,
        view: &View,
        peers: &Peers,
        candidates: &Candidates,
    ) -> Self {
        let members = (0..).map(MemberId).zip(&view.members);
        let counted = members.filter(|(_, member)| !self.replaces(&member.name));
        let joiners = self.joiners.iter().map(|joiner| candidates.highest(joiner));
        let allowed = counted.map(|(id, _)| peers.get(id).highest).chain(joiners).min();
        Self { rise: allowed.filter(|allowed| *allowed > level), ..self }
    }

    /// Whether a joiner takes the name of this member of the view that ends.
    pub(crate) fn replaces(&self, member: &Name) -> bool {
        self.joiners.iter().any(|joiner| joiner.name == *member)
    }

    /// The form in which it is proposed.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let bytes = match self.rise {
            Some(level) => postcard::to_allocvec(&(self, level)),
            None => postcard::to_allocvec(self),
        };
        bytes.expect("a decision always encodes")
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (decision, rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { rise: postcard::from_bytes(rest).ok(), ..decision })
    }

    /// Going on alone with all that the `remnant` of a view holds, if it falls to this member.
    pub(crate) fn alone(peers: &Peers, remnant: &[MemberId], seat: Seat) -> Option<Self> {
        let is_able = |&&id: &&MemberId| !peers.beat(id).stateless && !peers.beat(id).leaving;
        let heir = remnant.iter().filter(is_able).min_by_key(|&&id| peers.get(id).has_no_state);
        let me = heir.copied().filter(|&heir| heir == seat.me())?;
        let cut = held_cut(peers, remnant)?;
        Some(Self { cut, survivors: vec![me], stayers: vec![me], joiners: Vec::new(), rise: None })
    }

    pub(crate) fn next_view(&self, view: &View) -> View {
        let stayers = self.stayers.iter().map(|member| &view.members[member.index()]);
        View::new(view.id + 1, stayers.chain(&self.joiners).cloned().collect())
    }

    /// Checks a decision from the network against the view it ends, and this member's flush.
    pub(crate) fn validate(
        &self,
        view: &View,
        me: MemberId,
        flush: Option<&Flush>,
    ) -> Result<(), InvalidMessage> {
        let size = view.members.len();
        let well_formed = self.cut.len() == size
            && self.survivors.len() * 2 > size
            && self.survivors.is_sorted_by(|a, b| a < b)
            && self.survivors.iter().all(|member| member.index() < size)
            && self.stayers.iter().all(|member| self.survivors.contains(member));
        InvalidMessage::unless(well_formed, "its decision does not fit the view")?;
        validate_view(&self.next_view(view))?;
        let held =
            flush.is_some_and(|own| covers(&self.cut, &own.report) && covers(&own.held, &self.cut));
        InvalidMessage::unless(held || !self.survivors.contains(&me), "its cut is not held here")
    }
}

/// The most that any of `members` has reported, once all of them have reported and hold it.
fn held_cut(peers: &Peers, members: &[MemberId]) -> Option<Vec<u64>> {
    let flushes = members.iter().map(|&member| peers.beat(member).flush.as_ref());
    let flushes: Vec<&Flush> = flushes.collect::<Option<_>>()?;
    let most = |origin| flushes.iter().map(|flush| flush.report[origin]).fold(0, u64::max);
    let cut: Vec<u64> = (0..flushes.first()?.report.len()).map(most).collect();
    flushes.iter().all(|flush| covers(&flush.held, &cut)).then_some(cut)
}

pub(crate) fn validate_view(view: &View) -> Result<(), InvalidMessage> {
    InvalidMessage::unless(view.members.len() <= MAX_MEMBERS, "its view has too many members")?;
    let mut names: Vec<_> = view.members.iter().map(|member| &member.name).collect();
    names.sort();
    InvalidMessage::unless(names.is_sorted_by(|a, b| a < b), "its view repeats a name")?;
    InvalidMessage::unless(view.id < u64::MAX / 2, "its view's number would overflow")
}

/// The joiners that a next view of `stayers` can take.
pub(crate) fn admissible(view: &View, peers: &Peers, stayers: &[MemberId]) -> Vec<Member> {
    let beats = || stayers.iter().map(|&member| peers.beat(member));
    // One transfer at a time, so that members keep at most one copy of the state.
    let Some(first) = beats().next().filter(|_| beats().all(|beat| !beat.stateless)) else {
        return Vec::new();
    };
    let is_taken =
        |joiner: &Member| stayers.iter().any(|id| view.members[id.index()].name == joiner.name);
    let known_to_all = |joiner: &Member| beats().all(|beat| beat.candidates.contains(joiner));
    // The stayers remain a majority, so the group survives even if every joiner dies at once.
    let room = (stayers.len() - 1).max(1).min(MAX_MEMBERS - stayers.len());
    let joiners =
        first.candidates.iter().filter(|joiner| !is_taken(joiner) && known_to_all(joiner));
    joiners.take(room).cloned().collect()
}

fn covers(larger: &[u64], smaller: &[u64]) -> bool {
    larger.iter().zip(smaller).all(|(large, small)| large >= small)
}

//! Failure detection: whom this member hears, and what each last said.
//!
//! Silence is counted in this member's own heartbeats, not in time. A member that was stalled
//! counts one when it wakes, so it does not take its own absence for everyone else's.

use ordercast_protocol::{InvalidMessage, Level, MemberId, Seat, Time};

use crate::beat::Beat;
use crate::candidates::MAX_LISTED;

#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    silence: u32,
    /// There is evidence that its process is gone. Hearing it again refutes that.
    gone: bool,
    /// An operator has asked for its removal.
    removal: Option<Removal>,
    /// Its application has said that it has no state.
    pub(crate) has_no_state: bool,
    /// The highest level that it has declared. A restart makes a new member, so this never falls.
    pub(crate) highest: Level,
    pub(crate) last_heard: Option<Time>,
    beat: Beat,
}

#[derive(Debug, Clone, Copy)]
struct Removal {
    /// In heartbeats.
    age: u32,
    /// The member that was asked is the one that tells the others.
    asked_here: bool,
}

impl Peer {
    pub(crate) fn joiner() -> Self {
        Self { beat: Beat { stateless: true, ..Beat::default() }, ..Self::default() }
    }
}

/// One entry for each member of a view, this one included.
#[derive(Debug, Clone)]
pub(crate) struct Peers {
    seat: Seat,
    peers: Vec<Peer>,
    patience: u32,
    /// Heartbeats left before suspicion is acted on again. When a partition heals, contact returns
    /// one member at a time, and the last one must not be excluded for being last.
    settling: u32,
}

impl Peers {
    pub(crate) fn new(seat: Seat, peers: Vec<Peer>, patience: u32) -> Self {
        Self { seat, peers, patience, settling: 0 }
    }

    pub(crate) fn get(&self, member: MemberId) -> &Peer {
        &self.peers[member.index()]
    }

    pub(crate) fn beat(&self, member: MemberId) -> &Beat {
        &self.get(member).beat
    }

    pub(crate) fn any(&self, says: impl Fn(&Beat) -> bool) -> bool {
        self.peers.iter().any(|peer| says(&peer.beat))
    }

    pub(crate) fn tick(&mut self) {
        self.settling = self.settling.saturating_sub(1);
        for member in self.seat.others() {
            let peer = &mut self.peers[member.index()];
            peer.silence = peer.silence.saturating_add(1);
            if let Some(removal) = &mut peer.removal {
                removal.age = removal.age.saturating_add(1);
            }
        }
    }

    /// Notes any sign of life, and says whether it ends a suspicion.
    pub(crate) fn heard(&mut self, now: Time, member: MemberId) -> bool {
        let suspected = self.suspects(member);
        let peer = &mut self.peers[member.index()];
        if peer.silence > self.patience {
            self.settling = self.patience / 2;
        }
        (peer.silence, peer.gone, peer.last_heard) = (0, false, Some(now));
        // A live member that has not been dropped by now is in a group that lacks a majority.
        peer.removal.take_if(|removal| removal.age > self.patience);
        suspected
    }

    pub(crate) fn mark_gone(&mut self, member: MemberId) {
        self.peers[member.index()].gone = member != self.seat.me();
    }

    /// A request for removal is no suspicion. That would make the member that was asked one end of a
    /// broken link, and the others might drop that end.
    pub(crate) fn request_removal(&mut self, member: MemberId, asked_here: bool) {
        let removal = &mut self.peers[member.index()].removal;
        let asked_here = asked_here || removal.is_some_and(|removal| removal.asked_here);
        *removal = Some(Removal { age: 0, asked_here });
    }

    pub(crate) fn is_to_be_removed(&self, member: MemberId) -> bool {
        self.get(member).removal.is_some()
    }

    /// The members whose removal an operator has asked this one for.
    pub(crate) fn removals_asked_here(&self) -> impl Iterator<Item = MemberId> {
        self.seat.others().filter(|&id| self.get(id).removal.is_some_and(|it| it.asked_here))
    }

    /// What still holds of `member` in the next view. One that stays in spite of a request to drop
    /// it was the last member left.
    pub(crate) fn carried_over(&self, member: MemberId) -> Peer {
        let peer = self.get(member);
        let Beat { stateless, behind, .. } = peer.beat;
        let removal = peer.removal.filter(|_| member != self.seat.me());
        Peer { beat: Beat { stateless, behind, ..Beat::default() }, removal, ..*peer }
    }

    pub(crate) fn note_no_state(&mut self, member: MemberId) {
        self.peers[member.index()].has_no_state = true;
    }

    pub(crate) fn note_highest(&mut self, member: MemberId, level: Level) {
        let highest = &mut self.peers[member.index()].highest;
        *highest = level.max(*highest);
    }

    /// Whether `member` has said, in this view, that it has not fetched the state yet.
    pub(crate) fn still_fetches(&self, member: MemberId) -> bool {
        self.beat(member).number > 0 && self.beat(member).stateless
    }

    /// Whether `member` has been silent for the failure timeout.
    pub(crate) fn is_silent(&self, member: MemberId) -> bool {
        self.get(member).silence > self.patience
    }

    /// Whether it is silent, and there is evidence besides that its process is gone.
    pub(crate) fn is_dead(&self, member: MemberId) -> bool {
        self.get(member).gone && self.is_silent(member)
    }

    /// Whether a majority is in contact, and has spoken within a quarter of the failure timeout.
    pub(crate) fn hears_majority(&self) -> bool {
        let is_fresh = |&member: &MemberId| {
            let peer = self.get(member);
            !self.conflict(self.seat.me(), member)
                && peer.last_heard.is_some()
                && peer.silence <= (self.patience / 4).max(1)
        };
        self.is_majority(1 + self.seat.others().filter(is_fresh).count())
    }

    pub(crate) fn validate(&self, beat: &Beat) -> Result<(), InvalidMessage> {
        let size = self.seat.size();
        let valid = beat.suspects.len() < size
            && beat.suspects.iter().all(|&member| self.seat.contains(member))
            && beat.candidates.len() <= MAX_LISTED
            && beat.candidates.is_sorted_by(|a, b| a.name < b.name)
            && beat.flush.as_ref().is_none_or(|f| f.report.len() == size && f.held.len() == size);
        InvalidMessage::unless(valid, "its heartbeat does not fit the view")
    }

    /// Keeps a beat, unless a newer one is known.
    pub(crate) fn update(&mut self, member: MemberId, beat: Beat) {
        let (me, peer) = (self.seat.me(), &mut self.peers[member.index()]);
        if beat.number > peer.beat.number {
            if peer.beat.suspects.contains(&me) && !beat.suspects.contains(&me) {
                self.settling = self.patience / 2;
            }
            peer.beat = beat;
        }
    }

    pub(crate) fn suspects(&self, member: MemberId) -> bool {
        let peer = self.get(member);
        peer.gone || self.is_silent(member)
    }

    /// The members with which this one lacks two-way contact.
    pub(crate) fn out_of_contact(&self) -> impl Iterator<Item = MemberId> {
        self.seat.others().filter(|&member| self.conflict(self.seat.me(), member))
    }

    pub(crate) fn has_majority(&self) -> bool {
        self.is_majority(self.seat.size() - self.out_of_contact().count())
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.settling == 0
    }

    /// A majority, with this member in it, in which all hear each other.
    ///
    /// Members are dropped one by one, the one with the most broken links first. So a single broken
    /// link costs one member, and that one rejoins only when it can reach everyone again.
    pub(crate) fn survivors(&self) -> Option<Vec<MemberId>> {
        let mut kept: Vec<MemberId> = self.seat.members().collect();
        let conflicts = self.conflicts();
        let mut broken: Vec<usize> = conflicts.iter().map(Vec::len).collect();
        let blame = |member: MemberId, broken: &[usize]| {
            let peer = self.get(member);
            (
                broken[member.index()],
                self.suspects(member),
                peer.beat.flush.is_none(),
                peer.silence,
                member,
            )
        };
        while let Some((1.., .., worst)) = kept.iter().map(|&member| blame(member, &broken)).max() {
            kept.retain(|&member| member != worst);
            conflicts[worst.index()].iter().for_each(|member| broken[member.index()] -= 1);
        }
        let may_drop = self.is_settled() || kept.len() == self.seat.size();
        (may_drop && kept.contains(&self.seat.me()) && self.is_majority(kept.len())).then_some(kept)
    }

    /// For each member, those with which it is in [conflict](Self::conflict). This runs for every
    /// heartbeat of a view change, so it goes by the few suspicions and not by all pairs.
    fn conflicts(&self) -> Vec<Vec<MemberId>> {
        let me = self.seat.me();
        let own = self.seat.others().filter(|&id| self.suspects(id)).map(|id| (me, id));
        let heard = self.seat.others().filter(|&id| !self.suspects(id));
        let told =
            heard.flat_map(|id| self.beat(id).suspects.iter().map(move |&other| (id, other)));
        let mut conflicts = vec![Vec::new(); self.seat.size()];
        for (one, other) in own.chain(told).filter(|(one, other)| one != other) {
            conflicts[one.index()].push(other);
            conflicts[other.index()].push(one);
        }
        for others in &mut conflicts {
            others.sort_unstable();
            others.dedup();
        }
        conflicts
    }

    /// Whether either suspects the other. What a suspect last said is too old to count.
    fn conflict(&self, a: MemberId, b: MemberId) -> bool {
        let doubts = |a: MemberId, b| match a == self.seat.me() {
            true => self.suspects(b),
            false => !self.suspects(a) && self.beat(a).suspects.contains(&b),
        };
        a != b && (doubts(a, b) || doubts(b, a))
    }

    fn is_majority(&self, count: usize) -> bool {
        count * 2 > self.seat.size()
    }
}

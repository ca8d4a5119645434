//! Decides when a store forgets tombstones, and when it is set aside.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use ordercast_protocol::{Name, Time};
use serde::{Deserialize, Serialize};

use super::{
    Census, Dating, Epoch, History, Provenance, Status, Sum, Voters, history::EPOCHS,
    status::Quorum,
};
use crate::{
    Config, Event, InvalidSaved, State,
    store::Store,
    wire::{Address, decode_whole, encode},
};

/// For how many repair periods newcomers listen for a history before they start one.
const FOUNDING_PERIODS: u32 = 2;

/// How many times its usual length an epoch may last, while present members do not agree on it.
const PATIENCE_EPOCHS: u32 = 3;

/// Whether a store can hold a value that some other store has deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Contact {
    /// It cannot: it has met no peer, and gives and takes no values until it does.
    Never,
    /// It had met no peer when it was saved, but what was restored may be an old copy.
    Unknown,
    Made,
}

/// What storage keeps beside the keys.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Saved {
    has_met: bool,
    history: History,
    voters: Voters,
}

#[derive(Debug)]
pub(crate) struct Collector<A> {
    me: Name,
    tombstone_time: Duration,
    /// The longest tombstone time that a peer has told of, in this epoch and in the last.
    longest: [Duration; 2],
    contact: Contact,
    history: History,
    voters: Voters,
    census: Census<A>,
    /// The latest vote of each peer on the next epoch, or `None` if it is stuck at an earlier one.
    votes: BTreeMap<Name, Option<Sum>>,
    /// When each peer last told its status, if that was within the tombstone time.
    heard: BTreeMap<Name, Time>,
    /// When the settled epoch last changed, or a joiner last heard from a complete peer.
    since: Time,
    /// The last epoch followed a standstill, and may only be old news from a peer that shared that.
    is_on_probation: bool,
    /// How long tombstones have waited for the next epoch to be settled.
    waited: Duration,
    /// When a node that has met no peer first heard of one that has no history either.
    heard_newcomer: Option<Time>,
    /// After a write-off: for how many more epochs peers may still count those who are gone.
    written_off: u32,
    is_leaving: bool,
    /// Whether peers should hear of this node before its next repair period.
    has_news: bool,
    saved: Option<Saved>,
    new_outsiders: BTreeSet<Name>,
    /// At most one of each kind.
    events: VecDeque<Event<A>>,
}

impl<A: Address> Collector<A> {
    pub(crate) fn new(now: Time, me: Name, tombstone_time: Duration) -> Self {
        Self {
            tombstone_time,
            longest: [Duration::ZERO; 2],
            contact: Contact::Never,
            history: History::blank(),
            voters: Voters::of([&me]),
            census: Census::of(&me, std::iter::empty()),
            votes: BTreeMap::new(),
            heard: BTreeMap::new(),
            since: now,
            is_on_probation: false,
            waited: Duration::ZERO,
            heard_newcomer: None,
            written_off: 0,
            is_leaving: false,
            has_news: false,
            saved: None,
            new_outsiders: BTreeSet::new(),
            events: VecDeque::new(),
            me,
        }
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn census(&self) -> &Census<A> {
        &self.census
    }

    /// What this node's values travel under, or `None` if they must not travel yet.
    pub(crate) fn provenance(&self) -> Option<Provenance> {
        (self.contact == Contact::Made).then(|| self.history.provenance())
    }

    /// Whether the store holds or promises any tombstone.
    pub(crate) fn has_deleted<V>(&self, store: &Store<V>) -> bool {
        !self.history.provenance().claims_nothing() || store.fates.tombstones() > 0
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event<A>> {
        let outsider = || self.new_outsiders.pop_first().map(Event::CannotDelete);
        self.events.pop_front().or_else(outsider)
    }

    fn report(&mut self, event: Event<A>) {
        self.events.retain(|it| std::mem::discriminant(it) != std::mem::discriminant(&event));
        self.events.push_back(event);
    }

    pub(crate) fn take_census(&mut self, census: Census<A>) {
        self.new_outsiders.retain(|name| census.outsiders.contains(name));
        self.new_outsiders.extend(census.outsiders.difference(&self.census.outsiders).cloned());
        self.census = census;
        self.renew_voters();
    }

    /// A leaver strikes nobody off. Or two that left together could each return as a majority.
    fn renew_voters(&mut self) {
        if self.has_quorum() && !self.is_leaving {
            self.voters.renew(&self.census.present, &self.census.left);
            self.voters.confirm(&self.me);
        }
    }

    fn has_quorum(&self) -> bool {
        if !self.voters.is_unsure() {
            return self.voters.is_majority(|name| self.census.present.contains(name));
        }
        // An old copy may date from a time when this node was the only voter.
        let is_alone = self.heard.is_empty() && self.contact == Contact::Made;
        !is_alone && self.voters.is_majority(|name| self.has_spoken(name))
    }

    /// A member may be present only by hearsay. Had it spoken, it would have told of a later history.
    fn has_spoken(&self, name: &Name) -> bool {
        *name == self.me || self.heard.contains_key(name) && self.census.present.contains(name)
    }

    fn quorum(&self, now: Time) -> Quorum {
        let present = &self.census.present;
        let is_current = !self.is_on_probation && !self.has_stood_still(now);
        if !self.has_quorum() {
            Quorum::None
        } else if is_current || self.voters.is_ample_majority(|name| self.has_spoken(name)) {
            Quorum::Firm(present.len() as u32)
        } else {
            Quorum::Doubtful(present.len() as u32)
        }
    }

    /// Whether the others have had time to strike this node off.
    fn has_stood_still(&self, now: Time) -> bool {
        now.since(self.since) > self.tombstone_time()
    }

    pub(crate) fn write_off_absent(&mut self) -> Vec<Name> {
        let absent = self.voters.absent(&self.census.present);
        (self.voters, self.written_off) = (Voters::of(&self.census.present), 2 * EPOCHS);
        absent
    }

    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// With different settings, the member that was promised the longest absence decides.
    fn tombstone_time(&self) -> Duration {
        self.longest.into_iter().fold(self.tombstone_time, Duration::max)
    }

    fn epoch_length(&self) -> Duration {
        self.tombstone_time() / EPOCHS
    }

    /// Empty epochs are settled too, since that is how members who have crashed stop counting.
    fn vote<V>(&self, now: Time, store: &Store<V>) -> Option<Sum> {
        let is_ripe = now.since(self.since) >= self.epoch_length();
        (is_ripe && self.history.is_complete())
            .then(|| self.history.held(&store.fates, self.history.settled() + 1))
    }

    pub(crate) fn status<V>(&self, now: Time, store: &Store<V>) -> Status {
        let Self { history, .. } = self;
        Status {
            name: self.me.clone(),
            history: (self.contact == Contact::Made).then(|| history.clone()),
            held: history.is_complete().then(|| history.held(&store.fates, history.settled())),
            vote: self.vote(now, store),
            quorum: self.quorum(now),
            tombstone_millis: self.tombstone_time.as_millis().try_into().unwrap_or(u64::MAX),
        }
    }

    /// Once a round. Says whether peers should hear this node's status now.
    pub(crate) fn tend<V: State>(
        &mut self,
        now: Time,
        config: &Config,
        store: &mut Store<V>,
    ) -> bool {
        if self.contact != Contact::Made {
            self.await_history(now, config, store);
        }
        let (age, tombstone_time) = (now.since(self.since), self.tombstone_time());
        self.heard.retain(|_, at| now.since(*at) < tombstone_time);
        if !self.history.is_complete() && age > tombstone_time {
            // All that made the promise may be gone, and the rest would be refused for ever.
            self.history.withdraw();
            self.begin_epoch(now);
        }
        if age > tombstone_time {
            self.voters.fall_back();
        }
        self.count_votes(now, store);
        self.watch(store, config.period);
        let is_voting = self.vote(now, store).is_some() && age < tombstone_time;
        std::mem::take(&mut self.has_news) || is_voting || self.contact != Contact::Made
    }

    /// Newcomers start a history only if no peer tells of one. Those that started their own beside a
    /// running cluster would have to set their first updates aside.
    fn await_history<V: State>(&mut self, now: Time, config: &Config, store: &mut Store<V>) {
        if self.census.has_only_outsiders() {
            self.heard_newcomer.get_or_insert(now);
        } else if self.census.peers.is_empty() {
            self.heard_newcomer = None;
        }
        let patience = config.repair_period * FOUNDING_PERIODS;
        if self.heard_newcomer.is_some_and(|heard| now.since(heard) >= patience) {
            self.meet(now, store, None);
        }
    }

    /// Counts rounds and not time, since a stall of this node says nothing about the others.
    fn watch<V>(&mut self, store: &Store<V>, round: Duration) {
        let (before, limit) = (self.waited, self.tombstone_time());
        self.waited = if store.fates.tombstones() > 0 { before + round } else { Duration::ZERO };
        if before <= limit && limit < self.waited {
            self.report(Event::TombstonesKept { absent: self.voters.absent(&self.census.present) });
        }
    }

    fn count_votes<V: State>(&mut self, now: Time, store: &mut Store<V>) {
        let Some(own) = self.vote(now, store) else { return };
        let agrees = |name: &Name| *name == self.me || self.votes.get(name) == Some(&Some(own));
        // A member that is present and differs is most likely working through a burst of deletions.
        let present = self.census.peers.len() + 1;
        let is_calm = self.votes.keys().all(agrees) && 2 * (self.votes.len() + 1) > present;
        let is_overdue = now.since(self.since) >= self.epoch_length() * PATIENCE_EPOCHS;
        if (is_calm || is_overdue) && self.has_quorum() && self.voters.is_majority(agrees) {
            let settled = self.history.settled() + 1;
            let horizon = self.history.make_room();
            store.forget(horizon, self.history.dating());
            self.settle(now, store, settled);
        }
    }

    fn settle<V>(&mut self, now: Time, store: &Store<V>, epoch: Epoch) {
        self.history.settle(&store.fates, epoch);
        self.voters.count_absences(&self.census.present);
        self.renew_voters();
        self.written_off = self.written_off.saturating_sub(1);
        self.longest = [Duration::ZERO, self.longest[0]];
        self.begin_epoch(now);
    }

    fn begin_epoch(&mut self, now: Time) {
        self.is_on_probation = self.has_stood_still(now);
        self.votes.clear();
        (self.since, self.waited, self.has_news) = (now, Duration::ZERO, true);
    }

    /// Takes a peer's status, and says whether that peer is behind and should hear this node's.
    pub(crate) fn take_status<V: State>(
        &mut self,
        now: Time,
        store: &mut Store<V>,
        status: &Status,
    ) -> bool {
        let is_behind = self.take_history(now, store, status);
        if self.census.present.contains(&status.name) {
            self.heard.insert(status.name.clone(), now);
            if self.voters.is_unsure() {
                self.renew_voters();
            }
        }
        is_behind
    }

    fn take_history<V: State>(&mut self, now: Time, store: &mut Store<V>, status: &Status) -> bool {
        self.longest[0] = self.longest[0].max(Duration::from_millis(status.tombstone_millis));
        let Some(theirs) = &status.history else {
            self.heard_newcomer.get_or_insert(now);
            return self.contact == Contact::Made;
        };
        if self.contact != Contact::Made {
            self.meet(now, store, Some(theirs));
        }
        if theirs.precedence() > self.history.precedence() {
            self.give_way(now, store, theirs);
        }
        if theirs.precedence() == self.history.precedence() {
            self.compare(now, store, theirs, status);
        }
        let progress = |it: &History| (it.precedence(), it.settled());
        progress(theirs) < progress(&self.history)
    }

    /// What a node did by itself concerns no peer. So its own history ends here, and prevails over none.
    fn meet<V: State>(&mut self, now: Time, store: &mut Store<V>, theirs: Option<&History>) {
        let joined = theirs.filter(|_| self.contact == Contact::Never);
        self.history = joined.map_or_else(History::blank, History::copied);
        if theirs.is_some() {
            self.voters = Voters::default();
        }
        // Its deletions are news to the peer, and must not pass for older than the peer's values.
        let open = theirs.unwrap_or(&self.history).dating().open;
        store.transplant(Dating { open, ..self.history.dating() });
        self.contact = Contact::Made;
        self.begin_epoch(now);
    }

    fn give_way<V: State>(&mut self, now: Time, store: &mut Store<V>, theirs: &History) {
        if let Some(epoch) = self.history.way_to(theirs, &store.fates) {
            let settled = self.history.settled();
            self.history.follow(theirs);
            store.forget(epoch, self.history.dating());
            self.has_news = true;
            if self.history.settled() != settled {
                self.begin_epoch(now);
            }
            return;
        }
        self.history = History::copied(theirs);
        self.voters.outdate();
        if let keys @ 1.. = store.set_aside(self.history.dating()) {
            self.report(Event::SetAside { keys });
        }
        self.begin_epoch(now);
    }

    /// With a peer that has forgotten the same.
    fn compare<V: State>(
        &mut self,
        now: Time,
        store: &mut Store<V>,
        theirs: &History,
        status: &Status,
    ) {
        let Census { present, left, .. } = &self.census;
        let sees_as_many =
            matches!(status.quorum, Quorum::Firm(count) if present.len() >= count as usize);
        if self.voters.is_unsure() && sees_as_many && !self.is_leaving {
            self.voters.renew(present, left);
        }
        if let Some(count) = status.quorum.count() {
            self.voters.take_witness(&status.name, count, present);
            self.voters.confirm(&self.me);
        }
        let (ours, settled) = (self.history.settled(), theirs.settled());
        let is_complete = self.history.is_complete();
        if !is_complete && settled >= ours && status.held.is_some() {
            self.since = now;
        }
        if (settled > ours || (settled == ours && !is_complete))
            && status.held == Some(self.history.held(&store.fates, settled))
        {
            self.settle(now, store, settled);
        } else if settled > ours && !is_complete {
            self.history.trust(theirs);
        }
        self.take_vote(now, store, settled, status);
    }

    fn take_vote<V: State>(
        &mut self,
        now: Time,
        store: &mut Store<V>,
        settled: Epoch,
        status: &Status,
    ) {
        let is_voter = status.quorum.count().is_some() || self.written_off > 0;
        if !is_voter || !self.census.present.contains(&status.name) {
            return;
        }
        // Half an epoch is ample time for a peer to take up the last one, if it can.
        let is_late = now.since(self.since) >= self.epoch_length() / 2;
        let is_stuck = is_late && settled < self.history.settled() && status.held.is_some();
        let vote = status.vote.filter(|_| settled == self.history.settled());
        match is_stuck || vote.is_some() {
            true => self.votes.insert(status.name.clone(), vote),
            false => self.votes.remove(&status.name),
        };
        self.count_votes(now, store);
    }

    /// The values that a node starts with have been elsewhere, unless a saved history says more.
    pub(crate) fn note_restored_value(&mut self) {
        if self.contact == Contact::Never {
            self.contact = Contact::Made;
        }
    }

    pub(crate) fn restore<V>(
        &mut self,
        store: &Store<V>,
        bytes: &[u8],
    ) -> Result<(), InvalidSaved> {
        let saved = decode_whole::<Saved>(bytes).filter(|it| it.history.is_sound());
        let Saved { has_met, history, voters } = saved.ok_or(InvalidSaved::Damaged)?;
        self.contact = match (has_met, store.table.len()) {
            (true, _) => Contact::Made,
            (false, 0) => Contact::Never,
            (false, _) => Contact::Unknown,
        };
        (self.history, self.voters) = (history, voters.restored());
        Ok(())
    }

    pub(crate) fn poll_unsaved(&mut self) -> Option<Vec<u8>> {
        let has_met = self.contact == Contact::Made;
        let is_current = |it: &Saved| {
            (it.has_met, &it.history) == (has_met, &self.history)
                && it.voters.is_saved_as(&self.voters)
        };
        if self.saved.as_ref().is_some_and(is_current) {
            return None;
        }
        let (history, voters) = (self.history.clone(), self.voters.clone());
        Some(encode(self.saved.insert(Saved { has_met, history, voters })))
    }
}

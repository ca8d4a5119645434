//! Decides when a store forgets tombstones, and when it is set aside.

mod voting;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use ordercast_protocol::{Name, Run, Time};
use serde::{Deserialize, Serialize};

use super::{
    Census, Dating, Epoch, History, Provenance, Status, Sum,
    convener::Convener,
    election::{Election, Record, Stance},
    history::{Checkpoint, EPOCHS},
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
#[derive(Debug, Serialize, Deserialize)]
struct Saved {
    has_met: bool,
    history: History,
    election: Record,
}

/// What a peer should be sent in answer to its status.
pub(crate) struct Answer<A> {
    pub(crate) with_status: bool,
    /// Its address in the member list, if it lacks this node's roll. That is much longer than a status.
    pub(crate) roll_to: Option<A>,
}

#[derive(Debug)]
pub(crate) struct Collector<A> {
    me: Name,
    tombstone_time: Duration,
    /// The members with a longer tombstone time, and whether each has told it in this epoch.
    longer_times: BTreeMap<Name, (Duration, bool)>,
    contact: Contact,
    history: History,
    election: Election,
    convener: Convener,
    census: Census<A>,
    /// The latest vote of each peer on the next epoch, or `None` if it is stuck at an earlier one.
    votes: BTreeMap<Name, (Option<Sum>, Stance)>,
    started: Time,
    /// When the settled epoch last changed, or a joiner last heard from a complete peer.
    since: Time,
    /// How long tombstones have waited for the next epoch to be settled.
    waited: Duration,
    /// When a node that has met no peer first heard of one that has no history either.
    heard_newcomer: Option<Time>,
    /// It has met no peer, and has been told to wait for none.
    has_given_up_on_seeds: bool,
    is_leaving: bool,
    /// Whether peers should hear of this node before its next repair period.
    has_news: bool,
    /// Whether it had met a peer, its history and its stance, when it was last saved.
    saved: Option<(bool, History, Stance)>,
    new_outsiders: BTreeSet<Name>,
    /// At most one of each kind.
    events: VecDeque<Event<A>>,
}

impl<A: Address> Collector<A> {
    pub(crate) fn new(now: Time, run: &Run, config: &Config, tombstone_time: Duration) -> Self {
        let me = run.name.clone();
        Self {
            tombstone_time,
            longer_times: BTreeMap::new(),
            contact: Contact::Never,
            history: History::blank(),
            election: Election::new(me.clone(), run.id),
            convener: Convener::new(now, config),
            census: Census::of(&me, std::iter::empty()),
            votes: BTreeMap::new(),
            started: now,
            since: now,
            waited: Duration::ZERO,
            heard_newcomer: None,
            has_given_up_on_seeds: false,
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

    /// Whether it has met no peer, and has not been told to go on without.
    pub(crate) fn awaits_a_peer(&self) -> bool {
        self.contact != Contact::Made && !self.has_given_up_on_seeds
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

    pub(crate) fn take_census(&mut self, mut census: Census<A>) {
        self.new_outsiders.retain(|name| census.outsiders.contains(name));
        self.new_outsiders.extend(census.outsiders.difference(&self.census.outsiders).cloned());
        if self.is_leaving {
            census.present.remove(&self.me);
        }
        self.votes.retain(|name, _| census.present.contains(name));
        self.election.forget_departed(&census);
        self.census = census;
    }

    /// With different settings, the member that was promised the longest absence decides.
    fn tombstone_time(&self) -> Duration {
        self.longer_times.values().map(|(time, _)| *time).max().unwrap_or(self.tombstone_time)
    }

    fn epoch_length(&self) -> Duration {
        self.tombstone_time() / EPOCHS
    }

    fn vote<V>(&self, now: Time, store: &Store<V>) -> Option<Sum> {
        let is_ripe = now.since(self.since) >= self.epoch_length();
        (is_ripe && self.history.is_complete())
            .then(|| self.history.held(&store.fates, self.history.settled() + 1))
    }

    fn held<V>(&self, store: &Store<V>) -> Option<Sum> {
        let Self { history, .. } = self;
        history.is_complete().then(|| history.held(&store.fates, history.settled()))
    }

    fn checkpoint<V>(&self, store: &Store<V>) -> Option<Checkpoint> {
        let held = self.held(store).filter(|_| self.contact == Contact::Made)?;
        Some(self.history.checkpoint(held))
    }

    pub(crate) fn status<V>(&self, now: Time, store: &Store<V>) -> Status {
        Status {
            name: self.me.clone(),
            history: (self.contact == Contact::Made).then(|| self.history.clone()),
            held: self.held(store),
            vote: self.vote(now, store),
            stance: self.election.stance(),
            tombstone_millis: self.tombstone_time.as_millis().try_into().unwrap_or(u64::MAX),
            is_reply: false,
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
        if !self.history.is_complete() && age > tombstone_time {
            // All that made the promise may be gone, and the rest would be refused for ever.
            self.history.withdraw();
            self.begin_epoch(now);
        }
        let is_canvassing = self.tend_election(now, config, store);
        match self.contact {
            Contact::Made => self.count_votes(now, store),
            // What it does before it meets a peer concerns nobody else.
            _ if self.vote(now, store).is_some() => self.settle_next(now, store),
            _ => {}
        }
        self.watch(store, config.period);
        let is_voting = self.vote(now, store).is_some() && age < tombstone_time;
        let has_news = std::mem::take(&mut self.has_news);
        has_news || is_voting || is_canvassing || self.contact != Contact::Made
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
            self.report(Event::TombstonesKept { absent: self.absent_voters() });
        }
    }

    fn count_votes<V: State>(&mut self, now: Time, store: &mut Store<V>) {
        let Some(own) = self.vote(now, store) else { return };
        let agrees = |(vote, _): &&(Option<Sum>, Stance)| *vote == Some(own);
        // A member that is present and differs is most likely working through a burst of deletions.
        let present = self.census.peers.len() + 1;
        let is_calm =
            self.votes.values().all(|it| agrees(&it)) && 2 * (self.votes.len() + 1) > present;
        let is_overdue = now.since(self.since) >= self.epoch_length() * PATIENCE_EPOCHS;
        let vote = |name: &Name| Some(self.votes.get(name).filter(agrees)?.1);
        if (is_calm || is_overdue) && self.election.may_settle(vote) {
            self.settle_next(now, store);
        }
    }

    fn settle_next<V: State>(&mut self, now: Time, store: &mut Store<V>) {
        let settled = self.history.settled() + 1;
        let horizon = self.history.make_room();
        store.forget(horizon, self.history.dating());
        self.settle(now, store, settled);
    }

    fn settle<V>(&mut self, now: Time, store: &Store<V>, epoch: Epoch) {
        self.history.settle(&store.fates, epoch);
        self.longer_times.retain(|_, (_, is_current)| std::mem::take(is_current));
        self.begin_epoch(now);
    }

    fn begin_epoch(&mut self, now: Time) {
        self.votes.clear();
        (self.since, self.waited, self.has_news) = (now, Duration::ZERO, true);
    }

    pub(crate) fn take_status<V: State>(
        &mut self,
        now: Time,
        store: &mut Store<V>,
        status: &Status,
    ) -> Answer<A> {
        let time = Duration::from_millis(status.tombstone_millis);
        match time > self.tombstone_time && self.census.known.contains(&status.name) {
            true => self.longer_times.insert(status.name.clone(), (time, true)),
            false => self.longer_times.remove(&status.name),
        };
        let is_behind = self.take_history(now, store, status);
        let address = self.census.addresses.get(&status.name);
        if address.is_some() {
            self.election.take_report(&status.name, status.report());
        }
        if let Some(checkpoint) = self.checkpoint(store) {
            self.election.advance(&self.census, checkpoint);
        }
        let (ours, theirs) = (self.election.stance(), &status.stance);
        let is_wanted = is_behind || theirs.is_convening() || ours.lacks_the_roll_of(theirs);
        Answer {
            with_status: is_wanted && !status.is_reply,
            roll_to: address.filter(|_| theirs.lacks_the_roll_of(&ours)).cloned(),
        }
    }

    /// Says whether that peer is behind.
    fn take_history<V: State>(&mut self, now: Time, store: &mut Store<V>, status: &Status) -> bool {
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
        let (ours, settled) = (self.history.settled(), theirs.settled());
        let is_complete = self.history.is_complete();
        // Two nodes can settle one epoch with different sums, and the one that it trusted may be gone.
        let is_vouched = settled >= ours && status.held.is_some();
        if !is_complete && is_vouched {
            self.since = now;
        }
        if (settled > ours || (settled == ours && !is_complete))
            && status.held == Some(self.history.held(&store.fates, settled))
        {
            self.settle(now, store, settled);
        } else if !is_complete && (settled > ours || is_vouched) {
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
        if !self.census.present.contains(&status.name) {
            return;
        }
        // Half an epoch is ample time for a peer to take up the last one, if it can.
        let is_late = now.since(self.since) >= self.epoch_length() / 2;
        let is_stuck = is_late && settled < self.history.settled() && status.held.is_some();
        let vote = status.vote.filter(|_| settled == self.history.settled());
        match is_stuck || vote.is_some() {
            true => self.votes.insert(status.name.clone(), (vote, status.stance)),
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

    pub(crate) fn restore<V: State>(
        &mut self,
        store: &mut Store<V>,
        bytes: &[u8],
    ) -> Result<(), InvalidSaved> {
        let is_sound = |it: &Saved| it.history.is_sound() && it.election.is_sound();
        let saved = decode_whole(bytes).filter(is_sound);
        let Saved { has_met, history, election } = saved.ok_or(InvalidSaved::Damaged)?;
        if !has_met {
            // These are dated only when it meets a peer. If this is an old copy, that has happened
            // before, and a second date would erase or revive what the others have done since.
            store.forget(Epoch::MAX, history.dating());
        }
        self.contact = match (has_met, store.table.len()) {
            (true, _) => Contact::Made,
            (false, 0) => Contact::Never,
            (false, _) => Contact::Unknown,
        };
        self.history = history;
        self.election.restore(election);
        Ok(())
    }

    pub(crate) fn poll_unsaved(&mut self) -> Option<Vec<u8>> {
        let (has_met, stance) = (self.contact == Contact::Made, self.election.stance());
        let saved =
            self.saved.as_ref().map(|(has_met, history, stance)| (*has_met, history, *stance));
        if saved == Some((has_met, &self.history, stance)) {
            return None;
        }
        self.saved = Some((has_met, self.history.clone(), stance));
        let (history, election) = (self.history.clone(), self.election.record().clone());
        Some(encode(&Saved { has_met, history, election }))
    }
}

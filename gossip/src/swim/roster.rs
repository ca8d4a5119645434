//! Who the members are, and the rules by which claims about them are believed.
//!
//! Unlike in SWIM, a peer's verdict of death is only hearsay: it makes the member suspect here, and
//! this node waits out the shortest suspicion itself. So neither a sick node nor the far side of a
//! healed partition can kill a member that is able to answer.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use ordercast_protocol::{Name, Time};
use xxhash_rust::xxh3::xxh3_64;

use super::record::{Health, MAX_ACCUSERS, Member, Record};
use crate::{
    Config,
    rumors::{Rumors, Source},
    table::{HIDDEN, Key, Table},
    wire::{Address, encode},
};

/// A suspicion that nobody confirms lasts this many times the shortest.
const UNCONFIRMED_FACTOR: f64 = 6.0;
/// The most addresses of forgotten members that are still tried now and then.
const MAX_LOST: usize = 64;

#[derive(Debug)]
pub(crate) struct Entry<A> {
    pub(crate) record: Record<A>,
    /// When its health or version last changed.
    since: Time,
    /// Whether a peer has already declared this suspect dead.
    condemned: bool,
}

#[derive(Debug)]
pub(crate) struct Roster<A> {
    /// Every member, this one included.
    pub(crate) table: Table<Name, Entry<A>>,
    pub(super) me: Name,
    pub(super) news: Rumors<Record<A>>,
    /// Members that have become present, for the prober to take.
    pub(super) arrivals: Vec<Name>,
    /// The addresses of the other present members, unless that has just changed.
    peers: Option<Vec<A>>,
    suspects: BTreeSet<Name>,
    changed: BTreeSet<Name>,
    /// Where the dead were before they were forgotten, so that any partition can heal.
    lost: VecDeque<A>,
    is_revised: bool,
}

impl<A: Address> Roster<A> {
    pub(super) fn new(now: Time, own: Record<A>) -> Self {
        let (me, mut table) = (own.member.name.clone(), Table::new());
        table.insert(me.clone(), Entry { record: own, since: now, condemned: false });
        Self {
            table,
            me,
            news: Rumors::new(),
            arrivals: Vec::new(),
            peers: None,
            suspects: BTreeSet::new(),
            changed: BTreeSet::new(),
            lost: VecDeque::new(),
            is_revised: false,
        }
    }

    pub(super) fn get(&self, name: &Name) -> Option<&Record<A>> {
        self.table.get(name).map(|entry| &entry.record)
    }

    pub(super) fn own(&self) -> &Record<A> {
        self.get(&self.me).expect("a node never forgets itself")
    }

    pub(super) fn others(&self) -> impl Iterator<Item = &Record<A>> {
        self.table.iter().filter(|(name, _)| **name != self.me).map(|(_, entry)| &entry.record)
    }

    /// The other members, each with the number of its run.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (&Member<A>, u64)> {
        self.others().map(|record| (&record.member, record.run))
    }

    /// Whether [`runs`](Self::runs) may have changed since this was last asked.
    pub(crate) fn take_revised(&mut self) -> bool {
        std::mem::take(&mut self.is_revised)
    }

    pub(crate) fn peers(&mut self) -> &[A] {
        let peers = self.peers.take().unwrap_or_else(|| {
            let present = self.others().filter(|it| it.member.health.is_present());
            present.map(|it| it.member.address.clone()).collect()
        });
        self.peers.insert(peers)
    }

    /// Whether it knows of members that have not left, and none of them answers.
    pub(super) fn has_lost_everyone(&self) -> bool {
        let healths = || self.others().map(|it| it.member.health);
        healths().all(|health| health != Health::Alive) && healths().any(|it| it != Health::Left)
    }

    pub(super) fn poll_changed(&mut self) -> Option<Member<A>> {
        let name = self.changed.pop_first()?;
        self.get(&name).map(|record| record.member.clone())
    }

    /// Changes this node's own record, in a version above `incarnation`, and spreads it.
    pub(super) fn assert_self(&mut self, incarnation: u64, change: impl FnOnce(&mut Member<A>)) {
        let own = &mut self.table.get_mut(&self.me).expect("a node never forgets itself").record;
        own.incarnation = (own.incarnation.max(incarnation) + 1).min(u64::MAX - 1);
        change(&mut own.member);
        let own = own.clone();
        self.spread(own);
    }

    /// Gives this node's own entry to the process that has taken its name.
    pub(super) fn cede(&mut self, successor: Record<A>) {
        self.news.remove(self.me.position());
        self.table.get_mut(&self.me).expect("a node never forgets itself").record = successor;
    }

    /// Weighs a claim about another member. False if there was no room for a new member.
    pub(super) fn consider(
        &mut self,
        now: Time,
        config: &Config,
        claim: Record<A>,
        rumor: bool,
    ) -> bool {
        let Some(known) = self.table.get(&claim.member.name) else {
            // News of the departed is not taken up again once they have been forgotten.
            if !claim.member.health.is_present() {
                return true;
            }
            let room = self.table.len() <= config.max_members || self.forget_one_departed();
            if room {
                self.believe(now, claim, rumor);
            }
            return room;
        };
        let same_life =
            (known.record.incarnation, known.record.run) == (claim.incarnation, claim.run);
        match (known.record.member.health, claim.member.health) {
            (Health::Suspect, Health::Suspect | Health::Dead) if same_life => self.confirm(claim),
            _ if claim.version() <= known.record.version() => {}
            (Health::Alive | Health::Suspect, Health::Dead) => {
                let mut suspicion = claim.clone();
                suspicion.member.health = Health::Suspect;
                self.believe(now, suspicion, false);
                self.confirm(claim);
            }
            _ => self.believe(now, claim, true),
        }
        true
    }

    /// Adds weight to a suspicion, and passes that on.
    fn confirm(&mut self, claim: Record<A>) {
        let Some(entry) = self.table.get_mut(&claim.member.name) else { return };
        if entry.condemned {
            return;
        }
        if claim.member.health == Health::Dead {
            entry.condemned = true;
            return self.spread(claim);
        }
        let (accusers, before) = (&mut entry.record.accusers, claim.accusers);
        let known = accusers.len();
        for accuser in before {
            if accusers.len() < MAX_ACCUSERS && !accusers.contains(&accuser) {
                accusers.push(accuser);
            }
        }
        if accusers.len() > known {
            let record = entry.record.clone();
            self.spread(record);
        }
    }

    fn believe(&mut self, now: Time, record: Record<A>, spread: bool) {
        let (member, name) = (&record.member, record.member.name.clone());
        let old = self.table.remove(&name).map(|entry| entry.record.member);
        let place = |it: &Member<A>| it.health.is_present().then(|| it.address.clone());
        if old.as_ref().and_then(place) != place(member) {
            self.peers = None;
            if member.health.is_present() {
                self.lost.retain(|address| *address != member.address);
                self.arrivals.push(name.clone());
            }
        }
        if old.as_ref() != Some(member) {
            self.changed.insert(name.clone());
        }
        match member.health {
            Health::Suspect => self.suspects.insert(name.clone()),
            _ => self.suspects.remove(&name),
        };
        if spread {
            self.spread(record.clone());
        }
        self.table.insert(name, Entry { record, since: now, condemned: false });
        self.is_revised = true;
    }

    fn spread(&mut self, record: Record<A>) {
        let (id, bytes) = (record.member.name.position(), encode(&record).len());
        self.news.insert(id, record, bytes, Source::Relayed);
    }

    /// This node's own probe of `record`'s member failed. If that has refuted or restarted since
    /// the probe began, the claim is stale and changes nothing.
    pub(super) fn accuse(&mut self, now: Time, config: &Config, mut record: Record<A>) {
        (record.member.health, record.accusers) =
            (Health::Suspect, vec![self.me.position() as u32]);
        self.consider(now, config, record, true);
    }

    /// The suspects that have had at least `span` to refute.
    pub(super) fn suspected_for(&self, now: Time, span: Duration) -> Vec<&Record<A>> {
        let entries = self.suspects.iter().filter_map(|name| self.table.get(name));
        entries.filter(|it| now.since(it.since) >= span).map(|it| &it.record).collect()
    }

    /// This node was stalled, so refutations may be waiting unread: suspects get their time again.
    pub(super) fn restart_suspicions(&mut self, now: Time) {
        for name in &self.suspects {
            if let Some(entry) = self.table.get_mut(name) {
                entry.since = now;
            }
        }
    }

    /// Declares dead the suspects whose time is up, and returns when the next one's is.
    pub(super) fn pass_verdicts(&mut self, now: Time, config: &Config) -> Option<Time> {
        let peers = self.peers().len();
        let scale = ((peers + 1) as f64).log10().max(1.0);
        let shortest = (config.probe_period * config.suspicion_periods).mul_f64(scale);
        let possible = peers.saturating_sub(self.suspects.len()).min(MAX_ACCUSERS - 1);
        let entries = self.suspects.iter().filter_map(|name| self.table.get(name));
        let (due, waiting): (Vec<_>, Vec<_>) = entries
            .map(|it| (it.since + shortest.mul_f64(it.patience(possible)), &it.record))
            .partition(|(deadline, _)| *deadline <= now);
        let next = waiting.into_iter().map(|(deadline, _)| deadline).min();
        for mut record in Vec::from_iter(due.into_iter().map(|(_, record)| record.clone())) {
            (record.member.health, record.accusers) = (Health::Dead, Vec::new());
            self.believe(now, record, true);
        }
        next
    }

    pub(super) fn forget_departed(&mut self, now: Time, config: &Config) {
        let expired = self.departed().filter(|(_, since)| now.since(*since) >= config.forget_after);
        Vec::from_iter(expired).iter().for_each(|(name, _)| self.forget(name));
    }

    fn forget_one_departed(&mut self) -> bool {
        let oldest = self.departed().min_by_key(|(_, since)| *since);
        oldest.inspect(|(name, _)| self.forget(name)).is_some()
    }

    fn departed(&self) -> impl Iterator<Item = (Name, Time)> {
        (self.table.iter())
            .filter(|(name, it)| !it.record.member.health.is_present() && **name != self.me)
            .map(|(name, it)| (name.clone(), it.since))
    }

    fn forget(&mut self, name: &Name) {
        let Some(Entry { record: Record { member, .. }, .. }) = self.table.remove(name) else {
            return;
        };
        self.is_revised = true;
        self.changed.remove(name);
        self.news.remove(name.position());
        if member.health == Health::Dead && !self.lost.contains(&member.address) {
            self.lost.push_front(member.address);
            self.lost.truncate(MAX_LOST);
        }
    }

    pub(super) fn lost(&self) -> impl Iterator<Item = &A> {
        self.lost.iter()
    }

    /// The departed are hidden, since nodes forget them at different times.
    pub(crate) fn refresh(&mut self) {
        self.table.refresh(|name, Entry { record, .. }| match record.member.health.is_present() {
            true => xxh3_64(&encode(&(name, record.version()))),
            false => HIDDEN,
        });
    }
}

impl<A> Entry<A> {
    /// How many times the shortest suspicion this one lasts. As in Lifeguard, it falls with the
    /// logarithm of its confirmations, of which `possible` can be had.
    fn patience(&self, possible: usize) -> f64 {
        let confirmations = self.record.accusers.len().saturating_sub(1);
        if self.condemned || confirmations >= possible {
            return 1.0;
        }
        let confirmed = (confirmations as f64).ln_1p() / (possible as f64).ln_1p();
        UNCONFIRMED_FACTOR - (UNCONFIRMED_FACTOR - 1.0) * confirmed
    }
}

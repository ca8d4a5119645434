//! Deletion and expiry as the application sees them, and where they meet the rest of the node.

use std::time::Duration;

use ordercast_protocol::{Name, Time};
use rand::seq::IndexedRandom;

use super::{Gossip, Peers};
use crate::{
    DeleteError, InvalidSaved, State,
    deletion::{Census, Collector, Dating, Fate, Provenance, Roll, Status},
    outbox::Class,
    streams::Intake,
    wire::{Address, Body, Born, Content, Item, decode_whole, encode},
};

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Deletion and expiry, which need [`Config::tombstone_time`](crate::Config::tombstone_time).
impl<A: Address, V: State> Gossip<A, V> {
    /// Deletes `key` everywhere. This beats every update that was made without knowing of it, and
    /// the next update starts from the default value.
    ///
    /// # Errors
    /// This node or a known member has not opted in, the node has only just started or has never
    /// reached its seeds, or an update of `key` would be refused.
    pub fn delete(&mut self, key: &str) -> Result<(), DeleteError> {
        let dating = self.check_deletion(key)?;
        self.store.change_fate(key, |fate| fate.delete(dating));
        self.spread(key, V::default());
        Ok(())
    }

    /// Lets `key` expire everywhere once `after` has passed, and says whether it has a value here.
    /// If it has none, nothing changes.
    ///
    /// Updates leave the deadline as it is, and a later call replaces it. That holds even at a node
    /// that hears of the call too late, where the value is then missing for a while.
    /// [`Duration::MAX`] means never. Deadlines are on the [calendar](Self::set_calendar).
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub fn expire(&mut self, now: Time, key: &str, after: Duration) -> Result<bool, DeleteError> {
        self.check_deletion(key)?;
        self.expire_due(now);
        if self.get(key).is_none() {
            return Ok(false);
        }
        let calendar = self.calendar(now);
        let deadline = calendar.saturating_add(millis(after));
        self.store.change_fate(key, |fate| fate.set_expiry(calendar, deadline));
        self.spread(key, V::default());
        self.expire_due(now);
        Ok(true)
    }

    /// Says that the time of day at `now` is `calendar`, such as the time since 1970, and removes
    /// the values that have expired by then. Until the first call, the calendar is `now` itself.
    ///
    /// Only expiry reads it. A key expires by the calendar that is furthest ahead.
    pub fn set_calendar(&mut self, now: Time, calendar: Duration) {
        self.calendar = (now, millis(calendar));
        self.expire_due(now);
    }

    /// The values that the node has set aside, as [`Event::SetAside`](crate::Event::SetAside) tells.
    /// It refuses updates until they are taken. From then on, write as a new incarnation.
    pub fn take_set_aside(&mut self) -> Option<Vec<(String, V)>> {
        self.store.aside.take()
    }

    /// Declares that the absent members are gone for good, so that the present ones may forget
    /// tombstones without them. Returns the names of the voters among them. Tell just one node.
    ///
    /// If they are in fact running, one side's stores are set aside when the two meet, and the
    /// deletions that this side has forgotten by then are lost with them.
    pub fn write_off_absent(&mut self) -> Vec<Name> {
        self.collector.as_mut().map_or_else(Vec::new, |it| it.write_off_absent(&self.store))
    }

    /// What storage must keep for `key` beside its value, if anything: its tombstones and its expiry.
    /// A key from [`poll_unsaved`](Self::poll_unsaved) with neither this nor a value is gone.
    pub fn fate(&self, key: &str) -> Option<Vec<u8>> {
        let fate = self.collector.as_ref().map(|_| self.store.fate(key))?;
        (!fate.is_plain() && !fate.is_void()).then(|| encode(&fate))
    }

    /// The record of which deletions the store has applied, if it has changed since it was last
    /// returned. Save it in one transaction with all unsaved keys, and ask for those before the
    /// first packet too.
    pub fn poll_unsaved_history(&mut self) -> Option<Vec<u8>> {
        self.collector.as_mut()?.poll_unsaved()
    }

    /// Whether the store has known a deletion. From then on its values are unsafe to restore without
    /// its history.
    pub fn has_deleted(&self) -> bool {
        self.collector.as_ref().is_some_and(|it| it.has_deleted(&self.store))
    }

    /// Restores what [`fate`](Self::fate) gave, after the key's value if it has one.
    ///
    /// # Errors
    /// This node has not opted in, or the bytes are not a fate.
    pub fn restore_fate(&mut self, key: &str, saved: &[u8]) -> Result<(), InvalidSaved> {
        self.collector.as_mut().ok_or(InvalidSaved::NotOptedIn)?.note_restored_value();
        let fate = decode_whole(saved).filter(Fate::is_sound).ok_or(InvalidSaved::Damaged)?;
        self.store.set_fate(key, fate);
        self.store.expect_storage();
        Ok(())
    }

    /// Restores what [`poll_unsaved_history`](Self::poll_unsaved_history) last gave, after all values
    /// and fates, and before the first packet.
    ///
    /// # Errors
    /// This node has not opted in, or the bytes are not a history.
    pub fn restore_history(&mut self, saved: &[u8]) -> Result<(), InvalidSaved> {
        self.collector.as_mut().ok_or(InvalidSaved::NotOptedIn)?.restore(&mut self.store, saved)
    }

    fn check_deletion(&self, key: &str) -> Result<Dating, DeleteError> {
        let collector = self.collector.as_ref().ok_or(DeleteError::NotOptedIn)?;
        if !self.has_looked_around {
            return Err(DeleteError::Starting);
        }
        let outsiders = &collector.census().outsiders;
        if !outsiders.is_empty() {
            return Err(DeleteError::Members(outsiders.iter().cloned().collect()));
        }
        // Its deletion would be meant for a history whose epochs it does not know.
        let has_seeds = matches!(&self.peers, Peers::Swim(it) if it.has_seeds(&self.outbox.me));
        if has_seeds && collector.awaits_a_peer() {
            let is_meeting = !collector.census().peers.is_empty();
            return Err(if is_meeting { DeleteError::Starting } else { DeleteError::NoPeer });
        }
        self.check_update(key)?;
        Ok(collector.history().dating())
    }

    fn calendar(&self, now: Time) -> u64 {
        let (then, calendar) = self.calendar;
        calendar.saturating_add(millis(now.since(then)))
    }

    pub(super) fn dating(&self) -> Option<Dating> {
        self.collector.as_ref().map(|it| it.history().dating())
    }

    pub(super) fn expire_due(&mut self, now: Time) {
        if let Some(dating) = self.dating() {
            self.store.expire_due(self.calendar(now), dating);
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        let ((then, calendar), (deadline, _)) = (self.calendar, self.store.fates.next_expiry()?);
        Some(then + Duration::from_millis(deadline.saturating_sub(calendar)))
    }

    /// What this node's values travel under, or `None` if they must not travel yet.
    pub(super) fn provenance(&self) -> Option<Provenance> {
        self.collector.as_deref().map_or(Some(Provenance::default()), Collector::provenance)
    }

    /// Whether `peer` cannot read what this node's opt-in adds.
    pub(super) fn is_outsider(&self, peer: &A) -> bool {
        self.collector.as_ref().is_some_and(|it| it.census().is_outsider(peer))
    }

    pub(super) fn exchanges_state_with(&self, peer: &A) -> bool {
        self.provenance().is_some_and(|it| it.claims_nothing() || !self.is_outsider(peer))
    }

    pub(super) fn admits(&self, provenance: Provenance) -> bool {
        let Some(collector) = &self.collector else { return provenance.claims_nothing() };
        collector.provenance().is_some() && collector.history().admits(provenance)
    }

    /// Only a repair carries a value `whole`.
    pub(super) fn take_entry(
        &mut self,
        provenance: Provenance,
        (key, fate, value): (&str, &Fate, V),
        whole: bool,
    ) -> Intake {
        let is_new = match self.dating() {
            _ if !self.admits(provenance) => return Intake::Declined,
            None if fate.is_plain() => self.store.merge(key, value),
            // A delta must not stand in for a renewed value, or a writer here would count again
            // from nothing.
            Some(_) if !whole && fate.renews(&self.store.fate(key)) => return Intake::Declined,
            Some(dating) if fate.is_deletable(dating) => {
                self.store.merge_entry(key, fate, value, dating)
            }
            _ => return Intake::Declined,
        };
        if is_new { Intake::New } else { Intake::Known }
    }

    pub(super) fn take_status(&mut self, now: Time, from: &A, status: &Status) {
        let was_waiting = self.provenance().is_none();
        let Some(collector) = &mut self.collector else { return };
        let answer = collector.take_status(now, &mut self.store, status);
        match collector.poll_roll_addressees() {
            Some(voters) => self.tell_roll(now, &voters),
            None => self.tell_roll(now, answer.roll_to.as_slice()),
        }
        if answer.with_status {
            self.reply_with_status(now, from);
        }
        if was_waiting && self.provenance().is_some() {
            // It has everything to catch up on.
            self.next_repair = now;
        }
    }

    pub(super) fn take_roll(&mut self, now: Time, from: &A, roll: Roll) {
        if self.collector.as_mut().is_some_and(|it| it.take_roll(roll)) {
            self.reply_with_status(now, from);
        }
    }

    fn reply_with_status(&mut self, now: Time, to: &A) {
        let Some(collector) = &self.collector else { return };
        let mut status = collector.status(now, &self.store);
        status.is_reply = true;
        self.outbox.push(Class::Control, to, &Item::Status(status));
    }

    fn tell_roll(&mut self, now: Time, peers: &[A]) {
        let Some(collector) = self.collector.as_ref().filter(|_| !peers.is_empty()) else { return };
        let content = Content::<V>::Roll(collector.roll().clone());
        let body = Body::new(encode(&content), Born::at(now));
        for peer in peers {
            self.fragments.send(now, &mut self.outbox, Class::Control, peer, &body);
        }
    }

    /// Tells the collector of any change to the members.
    pub(super) fn take_census(&mut self) {
        if let (Some(collector), Peers::Swim(swim)) = (&mut self.collector, &mut self.peers)
            && swim.roster.take_revised()
        {
            let census = Census::of(&self.origin.name, swim.roster.runs());
            collector.take_census(census);
        }
    }

    pub(super) fn tend_tombstones(&mut self, now: Time) {
        let Some(collector) = &mut self.collector else { return };
        let has_news = collector.tend(now, &self.config, &mut self.store);
        if let Some(voters) = collector.poll_roll_addressees() {
            self.tell_roll(now, &voters);
        }
        if has_news {
            self.tell_status(now);
        }
    }

    pub(super) fn tell_status(&mut self, now: Time) {
        let Some(collector) = &self.collector else { return };
        let status = Item::Status(collector.status(now, &self.store));
        let addressees = collector.addressees(&self.store);
        let others = collector.census().peers.sample(&mut self.rng, self.config.fanout);
        for peer in addressees.iter().chain(others.filter(|it| !addressees.contains(it))) {
            self.outbox.push(Class::Control, peer, &status);
        }
    }
}

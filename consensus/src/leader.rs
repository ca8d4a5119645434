//! Ordering proposals, replicating the log, and giving up the lead.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ordercast_protocol::{InvalidMessage, Name, RunId, Time};

use crate::{
    Consensus,
    batch::Batch,
    intake::Intake,
    journal::Reader,
    ledger::Snapshot,
    log::{Body, Entry, Point},
    progress::Progress,
    roster::Key,
    wire::{Ack, Append, Call, Outcome, Peer},
};

/// What a member keeps for the one term in which it leads.
#[derive(Debug, Clone, Default)]
pub(crate) struct Leader {
    pub(crate) followers: BTreeMap<Key, Progress>,
    /// The index of the roster that `followers` reflects.
    tracked: Option<u64>,
    intake: Intake,
    handover: Option<Handover>,
    /// Since when a follower has needed a snapshot that this leader cannot give.
    lacks_state: Option<Time>,
    /// The committed view whose predecessor's members have been told about it.
    pub(crate) announced: u64,
}

#[derive(Debug, Clone)]
struct Handover {
    until: Time,
    asked: bool,
}

impl Leader {
    pub(crate) fn suspect(&mut self, name: &Name) {
        for follower in self.followers.values_mut().filter(|follower| follower.peer.name == *name) {
            (follower.heard, follower.gained) = (None, None);
        }
    }

    /// The followers that have answered within `span`.
    pub(crate) fn heard(&self, now: Time, span: Duration) -> impl Iterator<Item = &Progress> {
        self.followers.values().filter(move |f| f.heard.is_some_and(|at| now.since(at) < span))
    }
}

impl Consensus {
    pub(crate) fn handle_propose(&mut self, first: u64, batch: Batch) {
        let Some(leader) = &mut self.leading else { return };
        let roster = self.log.roster();
        // Correct senders never fill this: each has at most one buffer under way.
        let window = usize::try_from(self.config.window()).unwrap_or(usize::MAX);
        let each = self.config.max_message_bytes.saturating_add(window);
        let is_flooded = leader.intake.weight / (2 * roster.voters.len()) > each;
        if !is_flooded && roster.voter(batch.sender).is_some() {
            leader.intake.offer(first, batch, window.saturating_mul(2));
        }
    }

    pub(crate) fn handle_ack(&mut self, peer: &Peer, ack: &Ack) -> Result<(), InvalidMessage> {
        let from = peer.key;
        let Some(follower) = self.leading.as_mut().and_then(|l| l.followers.get_mut(&from)) else {
            return Ok(());
        };
        let is_ours = |at: Point| at.index < self.log.base().index || self.log.contains(at);
        let claimed = if let Outcome::Holds(at) = ack.outcome { at } else { ack.commit };
        let valid = is_ours(claimed) && is_ours(ack.commit);
        InvalidMessage::unless(valid, "an acknowledgement names an entry that was never sent")?;
        let held = follower.handle_ack(self.now, ack, &self.log);
        let matched = follower.matched;
        let is_short = match ack.outcome {
            Outcome::Holds(_) => false,
            Outcome::EndsAt(at) => at.index < matched,
            Outcome::Blank => matched > 0,
        };
        // It may only be a late message, which the follower can tell and the leader cannot.
        if is_short && !self.is_fixed && self.log.roster().votes(from) {
            self.call(peer, Call::Acknowledged(matched));
        }
        self.engine.count_ack(from, held, &mut self.log);
        if !self.engine.is_leader() {
            // It has committed the roster that drops it.
            self.name_heir();
            self.assume_role();
        }
        Ok(())
    }

    pub(crate) fn follower(&mut self, key: Key) -> Option<&mut Progress> {
        self.leading.as_mut()?.followers.get_mut(&key)
    }

    pub(crate) fn handle_fetched(&mut self, key: Key, entries: VecDeque<Entry>) {
        if let Some(follower) = self.follower(key) {
            follower.fetched = entries;
        }
    }

    /// Sends heartbeats, or steps down if no majority answers them: followers that hear a deaf
    /// leader would otherwise stay loyal to it for ever.
    pub(crate) fn handle_heartbeat_timeout(&mut self) {
        let Some(leader) = &mut self.leading else { return };
        let answers = |follower: &Progress| {
            self.now.since(follower.heard.unwrap_or(follower.since)) < self.config.election * 2
        };
        let is_present = |key| key == self.key || leader.followers.get(&key).is_none_or(answers);
        if !self.log.roster().is_quorum(is_present) {
            self.engine.step_down();
            return self.assume_role();
        }
        leader.followers.values_mut().for_each(|follower| follower.beat_due = true);
        leader.handover.take_if(|handover| handover.until <= self.now);
        self.deadline = self.now + self.config.heartbeat;
        if leader.lacks_state.is_some() {
            self.ask_for_donors();
        }
        self.save_commit();
        self.tell_state();
    }

    pub(crate) fn advance_leader(&mut self) {
        self.track_followers();
        while let Some((first, batch)) = self.next_proposal() {
            let count = batch.number + 1;
            self.handle_propose(first, batch);
            if let Some(proposer) = &mut self.proposer {
                proposer.set_taken(count);
            }
        }
        // A follower that has everything is not slow, however long ago it last had ground to gain.
        for follower in self.leading.iter_mut().flat_map(|leader| leader.followers.values_mut()) {
            if follower.acked == self.log.last() {
                follower.gained = follower.gained.and(Some(self.now));
            }
        }
        while let Some(batch) = self.next_admitted() {
            self.engine.propose(Body::Batch(batch), &mut self.log);
        }
        if self.leading.as_ref().is_some_and(|leader| leader.handover.is_none()) {
            self.change_roster();
        }
        self.track_followers();
        let Some(mut leader) = self.leading.take() else { return };
        self.offer_snapshots(&mut leader);
        // Handing over and changing the roster must not wait for an application that is behind.
        let urgent = match leader.handover {
            Some(_) => self.log.last().index,
            None => self.log.roster_index().max(self.log.term_index()),
        };
        for follower in leader.followers.values_mut() {
            let is_needed = follower.acked.index >= self.log.commit().index;
            follower.urgent = if is_needed { urgent } else { 0 };
            let taken = leader.intake.taken(follower.peer.key);
            self.replicate(follower, taken);
        }
        self.leading = Some(leader);
        self.announce_view();
        self.advance_handover();
    }

    fn track_followers(&mut self) {
        let Some(leader) = &mut self.leading else { return };
        if leader.tracked.replace(self.log.roster_index()) == Some(self.log.roster_index()) {
            return;
        }
        let roster = self.log.roster();
        leader.followers.retain(|key, _| roster.find(*key).is_some());
        leader.intake.retain_senders(|key| roster.find(key).is_some());
        // Guessing that it lacks only the last entry costs one refusal if wrong.
        let before_last = self.log.after(self.log.last().index.saturating_sub(2)).next();
        let start = before_last.map(|entry| entry.at).filter(|at| *at < self.log.last());
        let start = start.unwrap_or(self.log.commit());
        for peer in roster.everyone().map(Peer::of).filter(|peer| peer.key != self.key) {
            leader
                .followers
                .entry(peer.key)
                .or_insert_with(|| Progress::new(peer, start, self.now));
        }
    }

    /// The next batch for the log, unless the log must not grow now.
    fn next_admitted(&mut self) -> Option<Batch> {
        self.leading
            .as_ref()
            .filter(|leader| !leader.intake.is_empty() && leader.handover.is_none())?;
        let snapshot = self.snapshots.newest().map_or(0, |snapshot| snapshot.bytes.len() as u64);
        let slack = self.config.window().saturating_add(snapshot).saturating_add(self.retain / 2);
        let lag = self.slowest_awaited().map_or(0, |held| self.log.last().bytes_since(held));
        // Every follower gets every entry. Beyond this, a large group would drown its heartbeats.
        let share = self.config.window().saturating_mul(8) / self.log.roster().voters.len() as u64;
        let is_congested = self.log.last().bytes_since(self.log.commit()) > share;
        if lag > self.retain.saturating_add(slack) || is_congested || !self.has_room() {
            return None;
        }
        self.leading.as_mut()?.intake.pop()
    }

    /// How far the slowest follower is that still gains ground. The log is kept for it.
    pub(crate) fn slowest_awaited(&self) -> Option<Point> {
        let is_gaining = |follower: &&Progress| {
            follower.acked.index >= self.log.base().index
                && follower.gained.is_some_and(|at| self.now.since(at) < self.config.patience)
        };
        self.leading.as_ref()?.followers.values().filter(is_gaining).map(|f| f.acked).min()
    }

    fn replicate(&mut self, follower: &mut Progress, taken: Option<(RunId, u64)>) {
        while let Some(chunk) = follower.next_chunk(&self.config) {
            self.call(&follower.peer, Call::Chunk(chunk));
        }
        while follower.upload.is_none() {
            let prev = follower.sent;
            let bodies = follower.next_bodies(&self.log, &self.config);
            let commit = self.log.commit().index.min(follower.sent.index);
            let beat = std::mem::take(&mut follower.beat_due);
            if bodies.is_empty() && !beat && (commit <= follower.commit_sent || follower.blank) {
                break;
            }
            follower.commit_sent = commit;
            let append = Append { round: follower.round, prev, bodies, commit, taken, beat };
            self.call(&follower.peer, Call::Append(append));
        }
        let on_disk = self.log.base().index..self.log.uncached().index;
        let is_waiting = follower.upload.is_none() && follower.may_send(&self.config);
        if is_waiting && on_disk.contains(&follower.sent.index) {
            self.read(Reader::Follower(follower.peer.key), follower.sent.index);
        }
    }

    /// Starts sending a snapshot to each follower that the log cannot serve.
    fn offer_snapshots(&mut self, leader: &mut Leader) {
        let mut offers = Vec::new();
        for follower in leader.followers.values_mut() {
            offers.extend(self.snapshot_for(follower).map(|it| (follower.peer.key, it.clone())));
        }
        let wanted = offers.len();
        offers.retain(|(_, snapshot)| self.may_donate(snapshot, leader));
        self.donors.is_asked |= offers.len() < wanted;
        leader.lacks_state =
            (offers.len() < wanted).then(|| leader.lacks_state.unwrap_or(self.now));
        for (key, snapshot) in offers {
            leader.followers.entry(key).and_modify(|it| it.start_upload(self.now, snapshot));
        }
    }

    fn snapshot_for(&mut self, follower: &mut Progress) -> Option<&Snapshot> {
        let is_heard = follower.heard.is_some_and(|at| self.now.since(at) < self.config.election);
        if !is_heard {
            // It may be gone for good, and must not pin an old snapshot in memory.
            follower.upload = None;
        }
        let is_behind = follower.needs_snapshot(&self.log);
        if !is_behind || !is_heard || !follower.room || follower.upload.is_some() {
            return None;
        }
        // A joiner starts from the present. Any other member skips as little as it can.
        if follower.blank && !self.log.roster().votes(follower.peer.key) {
            let present = *follower.present.get_or_insert(self.log.roster_index());
            self.snapshots.needed = self.snapshots.needed.max(present);
            self.snapshots.newest().filter(|snapshot| snapshot.at.index >= present)
        } else {
            self.snapshots.base.as_ref()
        }
    }

    /// Gives up the lead if this member is leaving, its application holds up the group, or it has
    /// no state to give.
    fn advance_handover(&mut self) {
        let idle = self.now.since(self.application.applied_at);
        let is_stalled = !self.has_room() && idle > self.config.patience.max(self.config.heartbeat);
        let is_unfit = is_stalled || self.lacks_state().is_some();
        if !is_unfit && !self.wants_to_resign() {
            return;
        }
        let Some(heir) = self.heir() else { return };
        // An heir that is leaving would hand the lead straight back.
        if !self.wants_to_resign() && self.removals.contains_key(&heir.peer.key) {
            return;
        }
        let may_go = heir.acked == self.log.last()
            && (is_unfit || self.is_past_grace() || self.followers_can_deliver());
        let Some(leader) = &mut self.leading else { return };
        let until = self.now + self.config.election;
        self.stirred |= leader.handover.is_none();
        let handover = leader.handover.get_or_insert(Handover { until, asked: false });
        if may_go && !std::mem::replace(&mut handover.asked, true) {
            self.name_heir();
        }
    }

    /// For how long a follower has waited for a state that this leader is known not to have.
    fn lacks_state(&self) -> Option<Duration> {
        let since =
            self.leading.as_ref()?.lacks_state.filter(|_| self.donors.own == Some(false))?;
        Some(self.now.since(since))
    }

    /// The voter best placed to lead next.
    pub(crate) fn heir(&self) -> Option<&Progress> {
        let heard = self.leading.as_ref()?.heard(self.now, self.config.heartbeat * 3);
        // One that does not answer the question may speak only wire version 1.
        let may_have_state = |heir: &Progress, waited| {
            let is_late = waited > self.config.election;
            self.donors.has_state(heir.peer.key).unwrap_or(is_late)
                && !heir.needs_snapshot(&self.log)
        };
        let is_able = |heir: &&Progress| {
            self.log.roster().voter(heir.peer.key).is_some()
                && (self.is_past_grace()
                    || heir.room && self.lacks_state().is_none_or(|it| may_have_state(heir, it)))
        };
        let rank = |heir: &&Progress| (!self.removals.contains_key(&heir.peer.key), heir.acked);
        heard.filter(is_able).max_by_key(rank)
    }

    fn name_heir(&mut self) {
        if let Some(heir) = self.heir().map(|heir| heir.peer.clone()) {
            self.remind(&heir);
            self.call(&heir, Call::Handover);
        }
    }
}

//! What every part works on: Raft's "state on all servers", and the way out to peers and storage.
//!
//! Parts send only through [`Context`], which is how nothing is promised before it is durable.

use ordercast_protocol::{GroupId, InvalidMessage, Level, Member, Name, Time, Transmit};
use rand_chacha::ChaCha8Rng;

use crate::{
    config::Config,
    engine::Engine,
    flow::Flow,
    log::{Key, Log},
    outbox::Outbox,
    storage::{HardState, PendingWrites, Reader},
    wire::{Call, Kind, Message, Peer},
};

#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub(crate) me: Member,
    pub(crate) key: Key,
    pub(crate) config: Config,
    /// Whether the group needs no founding and never changes.
    pub(crate) is_fixed: bool,
    /// Whether the last view with this member that the log has had lists it as an observer.
    pub(crate) was_observer: bool,
    pub(crate) now: Time,
    pub(crate) rng: ChaCha8Rng,

    pub(crate) group: Option<GroupId>,
    pub(crate) engine: Engine,
    pub(crate) log: Log,
    /// `None` in memory.
    pub(crate) writes: Option<PendingWrites>,
    pub(crate) outbox: Outbox,
    pub(crate) flow: Flow,
}

impl Context {
    pub(crate) fn is_durable(&self) -> bool {
        self.writes.is_some()
    }

    /// Whether the latest configuration gives this member a vote.
    pub(crate) fn is_voter(&self) -> bool {
        self.log.configuration().votes(self.key)
    }

    /// The level that is known to be agreed.
    pub(crate) fn level(&self) -> Level {
        self.log.level_at(self.deliverable())
    }

    /// How much of the log is kept for catching up.
    pub(crate) fn retain_bytes(&self) -> u64 {
        let default = if self.is_durable() { 1 << 30 } else { self.config.log_memory.min(8 << 20) };
        self.config.retain_bytes.unwrap_or(default)
    }

    /// The same, counted from the end of the log, of which a long path leaves more uncommitted.
    pub(crate) fn kept_bytes(&self) -> u64 {
        self.retain_bytes().saturating_add(self.flow.window_growth())
    }

    /// How many bytes of the log may be unacknowledged on one link.
    pub(crate) fn window(&self) -> u64 {
        self.config.window().saturating_add(self.flow.window_growth())
    }

    pub(crate) fn check_group(&self, group: GroupId) -> Result<(), InvalidMessage> {
        let is_ours = self.group.is_none_or(|ours| ours == group);
        InvalidMessage::unless(is_ours, "the sender belongs to another group")
    }

    /// Call this before the log forgets anything, so that a dropped observer comes back as one.
    pub(crate) fn note_office(&mut self) {
        let last = self.log.configurations().rfind(|it| it.member(self.key).is_some());
        self.was_observer = last.map_or(self.was_observer, |it| !it.votes(self.key));
    }

    /// Drops the entries after `index`, in memory and in storage, but not in the engine.
    pub(crate) fn truncate(&mut self, index: u64) {
        if index < self.log.last().index {
            self.log.truncate(index);
            if let Some(writes) = &mut self.writes {
                writes.truncate(index);
            }
        }
    }

    /// Makes the engine a follower with the log as it now is.
    pub(crate) fn restart_engine(&mut self) {
        self.engine = Engine::new(self.key, self.engine.term(), self.engine.vote(), &self.log);
    }
}

/// Storage. In memory, everything counts as durable at once.
impl Context {
    pub(crate) fn hard_state(&self) -> HardState {
        HardState { group: self.group, term: self.engine.term(), vote: self.engine.vote() }
    }

    pub(crate) fn is_all_written(&self) -> bool {
        self.writes.as_ref().is_none_or(|writes| writes.is_done(self.write_needed()))
    }

    pub(crate) fn is_term_durable(&self) -> bool {
        self.writes.as_ref().is_none_or(|writes| writes.is_hard_state_durable(self.hard_state()))
    }

    /// The index up to which the log is durable.
    pub(crate) fn durable(&self) -> u64 {
        self.writes.as_ref().map_or(u64::MAX, PendingWrites::durable)
    }

    /// How far the log may be applied, or said to be committed. A lone voter's engine commits its
    /// entries before they are durable.
    pub(crate) fn deliverable(&self) -> u64 {
        self.durable().min(self.log.commit().index)
    }

    /// Whether a leader may send entries that it has yet to sync (Ongaro, 10.2.1).
    ///
    /// Its term must be durable, or it could lead that term again with other entries. It also falls
    /// silent while its disk is stuck, since nothing commits without that, and so is replaced.
    pub(crate) fn may_replicate(&self) -> bool {
        self.writes.as_ref().is_none_or(|writes| {
            writes.is_hard_state_durable(self.hard_state())
                && writes.delay(self.now) <= self.config.heartbeat
        })
    }

    /// Stores the commit index, which otherwise only rides along with other writes.
    pub(crate) fn save_commit(&mut self) {
        if let Some(writes) = &mut self.writes {
            writes.save_commit(self.log.commit().index);
        }
    }

    /// Asks storage for the entries after `index`, for a reader with `room` for so many bytes.
    pub(crate) fn read(&mut self, reader: Reader, index: u64, room: u64) {
        // A read waits for the write before it, so it must bring more than a write adds.
        let piece = self.config.piece_bytes as u64;
        let bytes = room.clamp(8 * piece, 32 * piece) as usize;
        if let Some(writes) = &mut self.writes {
            writes.read(reader, index, &self.log, bytes);
        }
    }

    /// The write that must be done before anything may be said about the present state.
    fn write_needed(&self) -> u64 {
        self.writes.as_ref().map_or(0, |writes| writes.needed(self.hard_state(), &self.log))
    }
}

/// Sending.
impl Context {
    /// Sends a message once everything that it could reveal is durable.
    pub(crate) fn send(&mut self, to: Name, kind: Kind) {
        if to != self.me.name {
            self.outbox.push_after(self.write_needed(), to, kind);
        }
    }

    /// Asks `to` to let this member into `group`, or into whichever group it is in.
    pub(crate) fn send_join(&mut self, to: Name, group: Option<GroupId>) {
        self.note_office();
        let (member, highest) = (self.me.clone(), self.config.highest_level);
        let join = match self.config.observer || self.was_observer {
            true => Kind::JoinAsObserver { member, group, highest },
            false => Kind::join(member, group, highest),
        };
        self.send(to, join);
    }

    pub(crate) fn call(&mut self, to: &Peer, call: Call) {
        if let Some(kind) = self.envelope(to, call) {
            self.send(to.name.clone(), kind);
        }
    }

    pub(crate) fn other_voters(&self) -> Vec<Peer> {
        let voters = self.log.configuration().electorate().filter(|it| it.name != self.me.name);
        let mut voters: Vec<_> = voters.map(Peer::of).collect();
        voters.sort_by_key(|peer| peer.key);
        voters.dedup();
        voters
    }

    pub(crate) fn call_voters(&mut self, call: &Call) {
        for voter in self.other_voters() {
            self.call(&voter, call.clone());
        }
    }

    /// Sends a call that promises nothing, and so need not wait for storage.
    pub(crate) fn call_now(&mut self, to: &Peer, call: Call) {
        if let Some(kind) = self.envelope(to, call).filter(|_| to.name != self.me.name) {
            self.outbox.push_immediate(to.name.clone(), kind);
        }
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<Transmit<Name, Message>> {
        self.outbox.pop(|write| self.writes.as_ref().is_none_or(|writes| writes.is_done(write)))
    }

    fn envelope(&self, to: &Peer, call: Call) -> Option<Kind> {
        let (from, to, term) = (self.me.incarnation, to.incarnation, self.engine.term());
        Some(Kind::Call { group: self.group?, from, to, term, call })
    }
}

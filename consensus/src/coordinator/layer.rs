//! The traits that drivers and applications see.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{
    Batch, Broadcast, CausalOrder, Durable, Event, FifoOrder, Framed, Group, GroupId, Ineligible,
    InvalidMessage, Level, Member, Name, Office, Protocol, Run, SendError, SnapshotId, Status,
    Time, TotalOrder, Transmit, founding::Founding, keys::MessageKey, spool::Blob,
    standing::Standing,
};

use super::Consensus;
use crate::{
    role::Role,
    status,
    storage::{Reader, Request, Response},
    wire::Message,
};

impl Protocol for Consensus {
    type Peer = Name;
    type Message = Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        message: Message,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(from != self.cx.me.name, "the sender has this member's name")?;
        if self.leave.is_done() {
            return Ok(());
        }
        self.touch(now);
        self.receive(from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.touch(now);
        self.handle_leave_timeout();
        if !self.leave.is_done() {
            self.handle_founding_timeout();
        }
        if self.leave.is_done() || self.cx.now < self.election.deadline() {
            return;
        }
        if self.role.is_leader() {
            self.handle_heartbeat_timeout();
        } else {
            self.handle_election_timeout();
        }
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Message>> {
        self.cx.now = self.cx.now.max(now);
        self.advance();
        self.cx.poll_transmit()
    }

    fn poll_timeout(&self) -> Option<Time> {
        let founding = self.entrance.founder().founding().and_then(Founding::listening_until);
        let others = self.leave.deadline().into_iter().chain(founding);
        (!self.leave.is_done()).then(|| others.fold(self.election.deadline(), Time::min))
    }
}

impl Durable for Consensus {
    type Request = Request;
    type Response = Response;

    fn poll_storage(&mut self) -> Option<Request> {
        if self.cx.is_durable() {
            self.advance();
        }
        let hard = self.cx.hard_state();
        let (now, base) = (self.cx.now, self.snapshots.base());
        self.cx.writes.as_mut()?.next_request(now, hard, &self.cx.log, base)
    }

    /// # Panics
    /// If `response` does not answer the oldest request, or holds bytes that were never written.
    fn handle_storage(&mut self, now: Time, response: Response) {
        self.touch(now);
        let cached = self.cx.config.cached_bytes().saturating_add(self.cx.flow.window_growth());
        let writes = self.cx.writes.as_mut().expect("a member in memory asks nothing of storage");
        match writes.handle_response(self.cx.now, response, &mut self.cx.log, cached) {
            Some((Reader::Application, entries)) => self.application.handle_fetched(entries),
            Some((Reader::Follower(key), entries)) => {
                if let Some(follower) = self.role.progress_mut(key) {
                    follower.handle_fetched(entries);
                }
            }
            None => {
                if let Some(replication) = self.role.replication_mut() {
                    replication.handle_written(&mut self.cx);
                    self.step_down_if_dropped();
                } else if let Role::Follower(follower) = &self.role {
                    follower.commit_early(&mut self.cx);
                }
            }
        }
    }
}

impl Consensus {
    #[inline]
    fn propose(&mut self, key: Option<MessageKey>, payload: Bytes) -> Result<(), SendError<Bytes>> {
        if let Err(refusal) = self.admit(payload.len()) {
            return Err(refusal.map(|()| payload));
        }
        self.proposals.push(&self.cx, key, payload).map(|()| self.needs_advance = true)
    }

    /// Why own messages of up to `bytes` cannot be sent now, whatever room there is.
    #[inline]
    fn admit(&self, bytes: usize) -> Result<(), SendError<()>> {
        let limit = self.cx.config.max_message_bytes;
        if self.leave.has_begun() {
            Err(SendError::Closed(()))
        } else if bytes > limit {
            Err(SendError::TooLarge { payload: (), limit })
        } else if self.application.has_unread_gap() {
            Err(SendError::Full(()))
        } else {
            Ok(())
        }
    }
}

impl Broadcast for Consensus {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        self.propose(None, payload)
    }

    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        loop {
            let event = self.application.pop_event(self.cx.config.after);
            if event.is_some() || !self.prepare_events() {
                return event;
            }
        }
    }

    fn status(&self) -> Status<Name> {
        status::describe(&self.cx, &self.role, &self.proposals, &self.application, &self.entrance)
    }
}

impl FifoOrder for Consensus {}

/// A member delivers only committed entries, and a committed entry fixes the log up to itself. So a
/// message that is sent after a delivery can only be committed at a later index, whichever member
/// leads by then. That rests on nothing that the sender remembers, so it holds across its restarts,
/// and for a message that it reports as unconfirmed. A member that skips to a snapshot, or resumes
/// after a position, has a prefix of the log in its state, and with each message all its causes.
///
/// Regrouping and recovery also commit the rest of a survivor's log. A leader takes a message only
/// in the sender's term, when it holds all that the sender has seen committed, so that rest has its
/// causes too. What was delivered beyond it is lost, as it is to every other guarantee.
impl CausalOrder for Consensus {}

impl TotalOrder for Consensus {}

impl Group for Consensus {
    fn handle_connected(&mut self, now: Time, peer: Name) {
        self.touch(now);
        match &mut self.role {
            Role::Leader(leader) => leader.handle_connected(&peer),
            Role::Follower(follower) if follower.leader().name == peer => self.proposals.resend(),
            Role::Leaderless if !self.leave.is_done() => {
                self.entrance.introduce(&mut self.cx, peer.clone())
            }
            Role::Follower(_) | Role::Leaderless => {}
        }
        if !self.leave.is_done() {
            self.levels.handle_connected(&mut self.cx, &peer);
        }
        self.donors.handle_connected(&peer);
        self.entrance.handle_connected(peer);
    }

    fn handle_refused(&mut self, now: Time, peer: &Name) {
        self.touch(now);
        self.entrance.handle_refused(peer);
        self.levels.forget(&self.cx, peer);
        self.election.suspect(&self.cx, &mut self.role, peer);
        if let Some(replication) = self.role.replication_mut() {
            replication.suspect(self.cx.now, peer);
        }
    }

    fn contacts(&self) -> Vec<Member> {
        let (latest, referred) = (self.cx.log.configuration(), self.entrance.referred());
        let referred = referred.everyone().filter(|_| referred.view > latest.view);
        let committed = self.cx.log.committed_configuration().everyone();
        let all =
            committed.chain(latest.everyone()).chain(referred).chain(self.membership.joiners());
        let others = all.filter(|member| member.name != self.cx.me.name);
        let newest: BTreeMap<_, _> = others.map(|member| (&member.name, member)).collect();
        newest.into_values().cloned().collect()
    }

    fn group_id(&self) -> Option<GroupId> {
        self.cx.group
    }

    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.provide_blob(id, state.into());
    }

    fn provide_blob(&mut self, id: SnapshotId, state: Blob) {
        self.needs_advance = true;
        let has_state = self.donors.declare(true);
        if let Err(reason) = self.snapshots.provide(&self.cx, id, state, has_state) {
            self.halt(reason);
        }
    }

    fn barrier(&mut self) -> bool {
        self.needs_advance = true;
        // Version 0.1.0 knows only the marker that goes through the log.
        match self.cx.level() >= Level::SECOND {
            true => self.reads.push(),
            false => self.proposals.push_barrier(),
        }
        true
    }

    fn remove(&mut self, now: Time, member: &Name) -> bool {
        self.touch(now);
        let applied = self.application.applied().configuration();
        let is_known = self.membership.request_removal(&self.cx, applied, member);
        if let Some(leader) = self.role.followed().filter(|_| is_known).cloned() {
            self.repeat_requests(&leader);
        }
        is_known
    }

    fn leave(&mut self, now: Time) {
        self.touch(now);
        self.begin_leave(false);
    }

    fn retire(&mut self, now: Time) {
        self.touch(now);
        self.begin_leave(true);
    }

    fn standing(&self) -> Option<Standing> {
        let group = self.cx.group.filter(|_| !self.cx.log.is_blank())?;
        Some(Standing::new(group, self.can_deliver(), self.entrance.origin().replaces))
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        if !self.leave.is_done() && !self.cx.is_fixed {
            self.touch(now);
            self.meet(theirs);
        }
    }

    fn founders(&self) -> Vec<Member> {
        self.entrance.origin().founders.clone()
    }

    fn declare_state(&mut self, has_state: bool) {
        self.needs_advance = true;
        self.donors.declare(has_state);
    }

    fn is_ready(&self) -> bool {
        !self.leave.has_begun()
            && self.can_deliver()
            && self.proposals.has_run()
            && !self.proposals.is_catching_up()
            && self.application.is_up_to_date(&self.cx.log)
    }

    fn level(&self) -> Level {
        self.cx.level()
    }

    fn lacking(&self, level: Level) -> Vec<Name> {
        self.levels.lacking(&self.cx, level)
    }

    fn allow_level(&mut self, now: Time, highest: Level) {
        self.touch(now);
        self.levels.allow(&mut self.cx, highest);
    }

    fn broadcast_keyed(&mut self, key: MessageKey, payload: Bytes) -> Result<(), SendError<Bytes>> {
        // The rise is committed, so the message can only be logged after it.
        if self.proposals.has_run() && self.cx.level() < Level::SECOND {
            return Err(SendError::Unsupported(payload));
        }
        self.propose(Some(key), payload)
    }

    fn broadcast_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        if let Err(refusal) = self.admit(messages.longest()) {
            return Err(refusal.map(|()| messages));
        }
        self.proposals.push_framed(&self.cx, messages).map(|()| self.needs_advance = true)
    }

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.cx.flow.set_round_trip(round_trip);
    }

    #[inline]
    fn poll_batch(&mut self) -> Option<Batch> {
        self.application.pop_batch(self.cx.config.after)
    }

    fn found(&mut self, now: Time) -> bool {
        self.touch(now);
        self.found_alone()
    }

    fn limit_log_memory(&mut self, bytes: u64) {
        self.cx.config.log_memory = bytes;
    }

    fn leader(&self) -> Option<Name> {
        self.role.leader(&self.cx).cloned()
    }

    fn appoint(
        &mut self,
        now: Time,
        member: &Name,
        office: Office,
        until: Time,
    ) -> Result<(), Ineligible> {
        self.touch(now);
        self.appointments.request(&self.cx, member, (office, until))?;
        if let Some(leader) = self.role.followed() {
            self.appointments.repeat(&mut self.cx, &self.role, leader);
        }
        Ok(())
    }
}

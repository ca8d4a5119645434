//! The traits that drivers and applications see, and the way of a message in and out.

use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::{
    Broadcast, Event, FifoOrder, Group, GroupId, InvalidMessage, Member, Name, Protocol, Run,
    SendError, SnapshotId, Status, Time, TotalOrder, Transmit, founding::Founding,
    standing::Standing,
};

use crate::{
    Consensus,
    batch::Batch,
    roster::Roster,
    wire::{Call, Kind, Message, Peer},
};

/// Only a stalled disk or driver fills the outbox. The rest is dropped, as a network may drop it.
const OUTBOX_LIMIT: usize = 1 << 14;

impl Consensus {
    pub(crate) fn touch(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.stirred = true;
    }

    /// Does all that the calls since the last time have made possible, so that it is batched.
    pub(crate) fn advance(&mut self) {
        if !std::mem::take(&mut self.stirred) || self.has_left() {
            return;
        }
        if self.leading.is_some() {
            self.advance_leader();
        } else {
            self.advance_follower();
        }
        self.compact();
    }

    /// The next own batch, and the number of the oldest that has not come back.
    pub(crate) fn next_proposal(&mut self) -> Option<(u64, Batch)> {
        // Until this start is on disk, the next could take the same epoch.
        self.journal.as_ref().is_none_or(|journal| journal.writes_done() > 0).then_some(())?;
        let proposer = self.proposer.as_mut()?;
        if self.application.barriers > 0 && proposer.barriers == 0 {
            proposer.push_barriers(std::mem::take(&mut self.application.barriers));
        }
        Some((proposer.first(), proposer.next_batch(self.config.window())?))
    }

    /// Sends a message once everything that it could reveal is durable.
    pub(crate) fn send(&mut self, to: Name, kind: Kind) {
        if to != self.me.name && self.outbox.len() < OUTBOX_LIMIT {
            self.outbox.push_back((self.write_needed(), Transmit::new(to, Message(kind))));
        }
    }

    pub(crate) fn call(&mut self, to: &Peer, call: Call) {
        if let Some(kind) = self.envelope(to, call) {
            self.send(to.name.clone(), kind);
        }
    }

    /// Sends a call that promises nothing, and so need not wait for storage.
    pub(crate) fn call_now(&mut self, to: &Peer, call: Call) {
        if let Some(kind) = self.envelope(to, call).filter(|_| self.express.len() < OUTBOX_LIMIT) {
            self.express.push_back(Transmit::new(to.name.clone(), Message(kind)));
        }
    }

    fn envelope(&self, to: &Peer, call: Call) -> Option<Kind> {
        let (from, to, term) = (self.me.incarnation, to.incarnation, self.engine.term());
        Some(Kind::Call { group: self.group?, from, to, term, call })
    }

    fn handle_call(&mut self, from: &Peer, term: u64, call: Call) -> Result<(), InvalidMessage> {
        match call {
            Call::Canvass { last } => self.handle_canvass(from, last),
            Call::Remove { member, view } => self.handle_remove(from, member, view),
            Call::Propose { first, batch } => {
                InvalidMessage::unless(batch.sender == from.key, "a proposal has another sender")?;
                if term == self.engine.term() {
                    // On a slow link, its acknowledgements queue up behind its proposals.
                    let now = self.now;
                    self.follower(from.key)
                        .into_iter()
                        .for_each(|it| it.heard = it.heard.and(Some(now)));
                    self.handle_propose(first, batch);
                }
            }
            Call::Superseded(winner) => {
                let is_older = self.group.is_some_and(|ours| winner < ours);
                InvalidMessage::unless(is_older, "the sender yields to a younger group")?;
                match self.is_blank() {
                    true => self.forget_group(),
                    false => self.yield_to(winner),
                }
            }
            Call::StateQuery => self.handle_state_query(from),
            Call::HasState(has_state) => self.handle_has_state(from.key, has_state),
            Call::Support => self.handle_support(from.key, term),
            Call::Candidacy { .. } | Call::Append(_) | Call::Chunk(_)
                if term < self.engine.term() =>
            {
                self.call(from, Call::Outdated);
            }
            _ if term < self.engine.term() => {}
            _ => return self.handle_current_call(from, term, call),
        }
        Ok(())
    }

    fn handle_current_call(
        &mut self,
        from: &Peer,
        term: u64,
        call: Call,
    ) -> Result<(), InvalidMessage> {
        if term > self.engine.term() {
            self.enter_term(from.key, term);
        }
        match call {
            Call::Append(append) => self.handle_append(from, append)?,
            Call::Chunk(chunk) => self.handle_chunk(from, chunk)?,
            Call::Ack(ack) => self.handle_ack(from, &ack)?,
            Call::Acknowledged(index) => self.handle_acknowledged(index),
            Call::ChunkAck { round, received, gap } => {
                let now = self.now;
                if let Some(follower) = self.follower(from.key) {
                    follower.handle_chunk_ack(now, round, received, gap);
                }
            }
            Call::Candidacy { last } => self.handle_candidacy(from, last),
            Call::Met(names) => {
                if let Some(follower) = self.follower(from.key) {
                    follower.met = names;
                }
            }
            Call::Vote => self.handle_vote(from.key),
            Call::Handover => self.campaign(self.now),
            _ => {}
        }
        Ok(())
    }
}

impl Protocol for Consensus {
    type Peer = Name;
    type Message = Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        message: Message,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(from != self.me.name, "the sender has this member's name")?;
        if self.has_left() {
            return Ok(());
        }
        self.touch(now);
        let is_sender = |member: &Member| {
            InvalidMessage::unless(member.name == from, "the sender speaks for another member")
        };
        let (kind, state) = message.0.split();
        match kind {
            Kind::Call { group, from: incarnation, to, term, call } => {
                self.check_group(group)?;
                InvalidMessage::unless(call.is_valid(term), "a call is malformed")?;
                if self.group.is_some() && to == self.me.incarnation {
                    self.handle_call(&Peer::new(from, incarnation), term, call)?;
                }
            }
            _ if self.is_fixed => {
                return Err(InvalidMessage::new("this group's members are fixed"));
            }
            Kind::Hello(hello) => {
                is_sender(&hello.member)?;
                self.handle_hello(hello, state);
            }
            Kind::Charter { charter, ticket } => {
                let is_valid = Roster::first(charter.members.clone()).is_valid();
                InvalidMessage::unless(is_valid, "a charter is malformed")?;
                self.handle_charter(charter, ticket, state);
            }
            Kind::Join { member, group } => {
                is_sender(&member)?;
                group.map_or(Ok(()), |group| self.check_group(group))?;
                self.handle_join(member, group.is_some());
            }
            Kind::Refer { group, roster, ticket } => {
                self.handle_refer(from, group, *roster, ticket)?
            }
            Kind::Origin { group, origin } => self.learn_origin(group, origin)?,
            Kind::HelloWithState { .. } | Kind::CharterWithState { .. } => {}
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Time) {
        self.touch(now);
        self.handle_leave_timeout();
        if !self.has_left() {
            self.handle_founding_timeout();
        }
        if self.has_left() || self.now < self.deadline {
        } else if self.leading.is_some() {
            self.handle_heartbeat_timeout();
        } else {
            self.handle_election_timeout();
        }
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Message>> {
        self.now = self.now.max(now);
        self.advance();
        match self.outbox.front() {
            Some((write, _)) if self.is_written(*write) => self.outbox.pop_front().map(|out| out.1),
            _ => self.express.pop_front(),
        }
    }

    fn poll_timeout(&self) -> Option<Time> {
        let retry = self.leaving.as_ref().map_or(self.deadline, |leaving| leaving.retry);
        let founding = self.entrance.founding.iter().filter_map(Founding::listening_until);
        (!self.has_left()).then(|| founding.fold(self.deadline.min(retry), Time::min))
    }
}

impl Broadcast for Consensus {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        let limit = self.config.max_message_bytes;
        match &mut self.proposer {
            _ if self.leaving.is_some() => Err(SendError::Closed(payload)),
            _ if payload.len() > limit => Err(SendError::TooLarge { payload, limit }),
            _ if self.application.has_unread_gap => Err(SendError::Full(payload)),
            Some(proposer) if proposer.has_room(payload.len(), &self.config) => {
                proposer.push(payload, self.config.piece_bytes);
                self.stirred = true;
                Ok(())
            }
            _ => Err(SendError::Full(payload)),
        }
    }

    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        self.next_event()
    }

    fn status(&self) -> Status<Name> {
        self.describe()
    }
}

impl FifoOrder for Consensus {}

impl TotalOrder for Consensus {}

impl Group for Consensus {
    fn handle_connected(&mut self, now: Time, peer: Name) {
        self.touch(now);
        if let Some(leader) = &mut self.leading {
            let followers = leader.followers.values_mut();
            followers.filter(|f| f.peer.name == peer).for_each(|follower| follower.beat_due = true);
        } else if self.following.is_none() && !self.has_left() {
            self.introduce(peer.clone());
        }
        if let (Some(proposer), Some(following)) = (&mut self.proposer, &self.following)
            && following.leader.name == peer
        {
            proposer.resend();
        }
        self.donors.link(&peer);
        self.entrance.link(peer);
    }

    fn handle_refused(&mut self, now: Time, peer: &Name) {
        self.touch(now);
        self.entrance.unlink(peer);
        self.suspect(peer);
    }

    fn contacts(&self) -> Vec<Member> {
        let (latest, referred) = (self.log.roster(), &self.entrance.referred);
        let referred = referred.everyone().filter(|_| referred.view > latest.view);
        let all = self.log.committed_roster().everyone().chain(latest.everyone()).chain(referred);
        let others = all.chain(&self.joiners).filter(|member| member.name != self.me.name);
        let newest: BTreeMap<_, _> = others.map(|member| (&member.name, member)).collect();
        newest.into_values().cloned().collect()
    }

    fn group_id(&self) -> Option<GroupId> {
        self.group
    }

    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.stirred = true;
        self.take_snapshot(id, &state);
    }

    fn barrier(&mut self) -> bool {
        self.stirred = true;
        self.application.barriers += 1;
        true
    }

    fn remove(&mut self, now: Time, member: &Name) -> bool {
        self.touch(now);
        self.request_removal(member)
    }

    fn leave(&mut self, now: Time) {
        self.touch(now);
        self.start_leave(false);
    }

    fn retire(&mut self, now: Time) {
        self.touch(now);
        self.start_leave(true);
    }

    fn standing(&self) -> Option<Standing> {
        self.own_standing()
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        if !self.has_left() && !self.is_fixed {
            self.touch(now);
            self.meet(theirs);
        }
    }

    fn founders(&self) -> Vec<Member> {
        self.origin.founders.clone()
    }

    fn declare_state(&mut self, has_state: bool) {
        self.stirred = true;
        self.donors.own.get_or_insert(has_state);
    }

    fn is_ready(&self) -> bool {
        self.leaving.is_none() && self.can_deliver() && self.has_caught_up()
    }
}

//! Routes each message to the parts that it concerns.

use ordercast_protocol::{GroupId, Halt, InvalidMessage, Level, MAX_MEMBERS, Member, Name};

use super::Consensus;
use crate::{
    entrance::Referral,
    levels,
    log::{Configuration, Key},
    membership::Joiner,
    old_copy,
    replication::Follower,
    role::Role,
    wire::{Ack, Append, Call, Chunk, Kind, Message, Peer},
};

impl Consensus {
    pub(super) fn receive(&mut self, from: Name, message: Message) -> Result<(), InvalidMessage> {
        let is_sender = |member: &Member| {
            InvalidMessage::unless(member.name == from, "the sender speaks for another member")
        };
        let Self { cx, entrance, .. } = self;
        let (kind, state) = message.0.split();
        match kind {
            Kind::Call { group, from: incarnation, to, term, call } => {
                cx.check_group(group)?;
                InvalidMessage::unless(call.is_valid(term), "a call is malformed")?;
                if cx.group.is_some() && to == cx.me.incarnation {
                    self.handle_call(&Peer::new(from, incarnation), term, call)?;
                }
            }
            _ if cx.is_fixed => return Err(InvalidMessage::new("this group's members are fixed")),
            Kind::Hello(hello) => {
                is_sender(&hello.member)?;
                self.handle_hello(hello, state);
            }
            Kind::Charter { charter, ticket } => {
                let is_valid = Configuration::first(charter.members.clone()).is_valid();
                InvalidMessage::unless(is_valid, "a charter is malformed")?;
                if entrance.founder().accepts(&charter, ticket) {
                    entrance.found(cx, &mut self.snapshots, charter, state);
                    self.election.wait(cx, cx.config.heartbeat * 2);
                }
            }
            Kind::Join { member, group } => {
                is_sender(&member)?;
                self.handle_join(Joiner { member, highest: Level::FIRST, observes: false }, group)?;
            }
            Kind::JoinWithLevel { member, group, highest } => {
                is_sender(&member)?;
                self.handle_join(Joiner { member, highest, observes: false }, group)?;
            }
            Kind::JoinAsObserver { member, group, highest } => {
                is_sender(&member)?;
                self.handle_join(Joiner { member, highest, observes: true }, group)?;
            }
            Kind::Refer { group, configuration, ticket } => {
                let referral = entrance.handle_refer(cx, from, group, *configuration, ticket)?;
                match (referral, self.role.followed()) {
                    (Referral::Replaced, _) => self.halt(Halt::Replaced),
                    (Referral::FirstOfGroup, _) => self.seek_group(),
                    (Referral::FirstOfSender, Some(leader)) => entrance.report_met(cx, leader),
                    (Referral::FirstOfSender, None) | (Referral::NothingNew, _) => {}
                }
            }
            Kind::Origin { group, origin } => entrance.handle_origin(cx, group, origin)?,
            Kind::HelloWithState { .. } | Kind::CharterWithState { .. } => {}
        }
        Ok(())
    }

    fn handle_join(
        &mut self,
        joiner: Joiner,
        group: Option<GroupId>,
    ) -> Result<(), InvalidMessage> {
        group.map_or(Ok(()), |group| self.cx.check_group(group))?;
        self.notice(&joiner.member);
        self.entrance.answer_join(&mut self.cx, &joiner.member, group.is_some());
        let (level, peer) = (self.cx.level(), Peer::of(&joiner.member));
        if joiner.highest < level {
            self.cx.call(&peer, Call::BelowLevel(level));
        } else if joiner.observes && self.role.is_leader() {
            let lacking = self.levels.lacking(&self.cx, Level::SECOND);
            self.cx.call(&peer, Call::Lacking(lacking.into_iter().take(MAX_MEMBERS).collect()));
        }
        self.membership.handle_join(joiner, self.role.is_leader());
        Ok(())
    }

    /// Takes the calls that need no agreement on the term, and turns away those of past terms.
    fn handle_call(&mut self, from: &Peer, term: u64, call: Call) -> Result<(), InvalidMessage> {
        let Self { cx, role, election, proposals, .. } = self;
        match call {
            Call::PreVote { last } => {
                self.survivors.note_log(cx, from.key, last);
                election.handle_pre_vote(cx, role, from, last);
            }
            Call::PreVoteReply => {
                election.handle_pre_vote_reply(cx, role, proposals, from.key, term)
            }
            Call::Remove { member, view } => self.membership.handle_remove(cx, from, member, view),
            Call::Propose { first, batch } => {
                InvalidMessage::unless(batch.sender == from.key, "a proposal has another sender")?;
                if let Role::Leader(leader) = role
                    && term == cx.engine.term()
                {
                    leader.handle_propose(cx, first, batch);
                }
            }
            Call::Superseded(winner) => {
                InvalidMessage::unless(!cx.is_fixed, "a fixed group has no rivals")?;
                let ours = cx.group.filter(|ours| winner < *ours);
                let ours =
                    ours.ok_or(InvalidMessage::new("the sender yields to a younger group"))?;
                self.yield_to(ours, winner);
            }
            Call::Highest { .. } | Call::LevelQuery(_) | Call::BelowLevel(_) if cx.is_fixed => {
                return Err(InvalidMessage::new("a fixed group has no level"));
            }
            Call::Highest { level, answers } => {
                self.levels.handle_highest(cx, from.key, level, answers)
            }
            Call::LevelQuery(id) => levels::declare(cx, from, Some(id)),
            Call::BelowLevel(level) => {
                if let Err(reason) = levels::check(cx, level) {
                    self.halt(reason);
                }
            }
            Call::Lacking(names) => self.levels.handle_lacking(names),
            Call::Appoint { member, office, view } => {
                if role.is_leader() && term == cx.engine.term() {
                    self.appointments.handle_appoint(cx, member, office, view);
                }
            }
            Call::StateQuery => self.donors.handle_state_query(cx, from),
            Call::HasState(has_state) => self.donors.handle_has_state(cx, from.key, has_state),
            Call::RequestVote { .. } | Call::Append(_) | Call::Chunk(_)
                if term < cx.engine.term() =>
            {
                cx.call(from, Call::Outdated);
            }
            _ if term < cx.engine.term() => {}
            _ => {
                election.observe_term(cx, role, proposals, from.key, term);
                return self.handle_current_call(from, call);
            }
        }
        Ok(())
    }

    fn handle_current_call(&mut self, from: &Peer, call: Call) -> Result<(), InvalidMessage> {
        let Self { cx, role, election, proposals, .. } = self;
        match call {
            Call::RequestVote { last } => election.handle_request_vote(cx, from, last),
            Call::Vote => election.handle_vote(cx, role, proposals, from.key),
            Call::Handover => election.campaign(cx, role, proposals),
            Call::Append(append) => self.handle_append(from, append)?,
            Call::Ack(ack) => self.handle_ack(from, &ack)?,
            Call::Acknowledged(index) => {
                if let Err(reason) = old_copy::check_acknowledged(cx, index) {
                    self.halt(reason);
                }
            }
            Call::Chunk(chunk) => self.handle_chunk(from, &chunk)?,
            Call::ChunkAck { round, received, gap } => {
                if let Some(follower) = role.progress_mut(from.key) {
                    follower.handle_chunk_ack(cx.now, round, received, gap);
                }
            }
            Call::Read(id) => {
                if let Role::Leader(leader) = role {
                    leader.handle_read(cx, from, id);
                }
            }
            Call::ReadIndex { id, index } => self.reads.handle_index(id, index),
            // It promises nothing: a later term that is not durable yet has had no effect.
            Call::TermQuery(round) => cx.call_now(from, Call::TermConfirmed(round)),
            Call::TermConfirmed(round) => {
                if let Role::Leader(leader) = role {
                    leader.read_rounds().handle_confirmation(cx, from.key, round);
                    leader.read_rounds().advance(cx, &mut self.reads);
                }
            }
            Call::LeaderHolds(index) => {
                election.hear_leader(cx, role, from.key)?;
                role.follow(cx, from).handle_leader_holds(cx, index);
            }
            Call::Met(names) => {
                if let Some(follower) = role.progress_mut(from.key) {
                    follower.handle_met(names);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_append(&mut self, leader: &Peer, append: Append) -> Result<(), InvalidMessage> {
        let Self { cx, role, proposals, .. } = self;
        Follower::check_append(&cx.log, &append)?;
        let rise = append.rise();
        InvalidMessage::unless(rise.is_none() || !cx.is_fixed, "a fixed group has no level")?;
        let checked = proposals.runs().check_entries(cx, &append.bodies);
        if let Err(reason) = checked.and(levels::check(cx, rise.unwrap_or_default())) {
            self.halt(reason);
            return Ok(());
        }
        self.election.hear_leader(cx, role, leader.key)?;
        self.entrance.hear_group(cx.now);
        let (taken, is_heartbeat, room) =
            (append.taken, append.beat, self.application.has_room(cx));
        role.follow(cx, leader).handle_append(cx, append, room);
        proposals.handle_taken(cx, taken);
        if is_heartbeat {
            cx.save_commit();
            self.repeat_requests(leader);
            self.entrance.meet_voters(&mut self.cx, leader);
            self.donors.tell_voters(&mut self.cx);
            self.entrance.ask_for_origin(&mut self.cx, leader);
        }
        Ok(())
    }

    fn handle_chunk(&mut self, leader: &Peer, chunk: &Chunk) -> Result<(), InvalidMessage> {
        let Self { cx, role, .. } = self;
        self.election.hear_leader(cx, role, leader.key)?;
        self.entrance.hear_group(cx.now);
        let follower = role.follow(cx, leader);
        let Some((snapshot, applied)) = follower.handle_chunk(cx, chunk)? else { return Ok(()) };
        let checked = self.proposals.runs().check_snapshot(cx, &applied);
        match checked.and(levels::check(cx, applied.level())) {
            Ok(()) => {
                self.snapshots.install(cx, snapshot, &applied);
                follower.confirm_snapshot(cx, applied.at());
            }
            Err(reason) => self.halt(reason),
        }
        Ok(())
    }

    fn handle_ack(&mut self, from: &Peer, ack: &Ack) -> Result<(), InvalidMessage> {
        let Some(replication) = self.role.replication_mut() else { return Ok(()) };
        replication.handle_ack(&mut self.cx, from, ack)?;
        self.step_down_if_dropped();
        Ok(())
    }

    /// A leader's engine steps down once it has committed the configuration that drops it.
    pub(super) fn step_down_if_dropped(&mut self) {
        if !self.cx.engine.is_leader() {
            if let Some(heir) = self.heir() {
                self.hand_over(&heir);
            }
            self.election.await_next_leader(&mut self.cx, &mut self.role);
        }
    }

    /// Notes who asks to be let in. A new incarnation under the leader's name shows that it is
    /// gone.
    pub(super) fn notice(&mut self, member: &Member) {
        self.survivors.note_request(&self.cx, member);
        if self.role.followed().is_some_and(|leader| leader.key != Key::of(member)) {
            self.election.suspect(&self.cx, &mut self.role, &member.name);
        }
    }
}

//! How a member finds its group, by founding it or by asking to join, and how it answers others.

mod directory;
mod founder;
mod origin;

use std::collections::BTreeSet;

use ordercast_protocol::{
    GroupId, Halt, InvalidMessage, Member, Name, Start, Time,
    founding::{Charter, Hello, Origin, StateDigest},
    spool::Blob,
    standing::{Prospect, Standing},
};

pub(crate) use self::founder::Issued;
use self::{directory::Directory, founder::Founder, origin::KnownOrigin};
use crate::{
    applied::{AppliedState, Snapshot},
    context::Context,
    log::{Configuration, Key},
    membership::refer,
    snapshots::Snapshots,
    storage::successor_of,
    wire::{Kind, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Entrance {
    founder: Founder,
    directory: Directory,
    origin: KnownOrigin,
    prospect: Prospect,
    /// When a member of the group last answered.
    heard_group: Time,
    /// The state that the group was founded with, while this founder has yet to fetch it.
    awaited_state: Option<StateDigest>,
    /// It has dropped its log to join the group that took over from its own, and enters no other.
    is_rejoining: bool,
    /// It asks to join no more, because it is leaving or its group is fixed.
    is_closed: bool,
}

/// What a referral has shown.
pub(crate) enum Referral {
    NothingNew,
    /// This member has a group at last, whose members it should now ask.
    FirstOfGroup,
    /// One more member has answered, which a leader should hear.
    FirstOfSender,
    /// Another process has taken this member's name.
    Replaced,
}

/// What a member without a log should do on meeting another group.
pub(crate) enum Course {
    Stay,
    ForgetGroup,
    Rejoin,
}

/// Getting in.
impl Entrance {
    pub(crate) fn new(start: Start, origin: Origin, now: Time) -> Self {
        let (founder, origin) = (Founder::new(start), KnownOrigin::new(origin));
        Self { founder, origin, heard_group: now, ..Self::default() }
    }

    /// For a member that drops its log. Its application has a state, so it must not found anew.
    pub(crate) fn into_rejoining(self, committed: &Configuration, now: Time) -> Self {
        let directory = self.directory.into_rejoining(committed);
        Self { directory, heard_group: now, is_rejoining: true, ..Self::default() }
    }

    pub(crate) fn founder(&self) -> &Founder {
        &self.founder
    }

    pub(crate) fn founder_mut(&mut self) -> &mut Founder {
        &mut self.founder
    }

    pub(crate) fn origin(&self) -> &Origin {
        self.origin.get()
    }

    /// The latest configuration that a peer has reported.
    pub(crate) fn referred(&self) -> &Configuration {
        self.directory.referred()
    }

    /// The latest view that a peer has said goes on without this member.
    pub(crate) fn dismissed(&self) -> u64 {
        self.directory.dismissed()
    }

    /// Whether it has no list of founders, is not leaving, and has never had a group's state.
    pub(crate) fn only_joins(&self) -> bool {
        self.founder.founders().is_none() && !self.is_closed && !self.is_rejoining
    }

    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.founder.stop();
    }

    pub(crate) fn handle_connected(&mut self, name: Name) {
        self.directory.link(name);
    }

    pub(crate) fn handle_refused(&mut self, name: &Name) {
        self.directory.unlink(name);
    }

    pub(crate) fn hear_group(&mut self, now: Time) {
        self.heard_group = now;
    }

    /// Greets `to` as a founder, or else asks it to join.
    pub(crate) fn introduce(&self, cx: &mut Context, to: Name) {
        if let Some(greeting) = self.founder.greeting() {
            cx.send(to, greeting);
        } else if !self.is_closed {
            cx.send_join(to, cx.group);
        }
    }

    /// Speaks to everyone who might lead to the group.
    pub(crate) fn introduce_to_all(&self, cx: &mut Context) {
        let names = self.directory.names(cx).chain(self.founder.founders().unwrap_or_default());
        for name in names.cloned().collect::<BTreeSet<_>>() {
            self.introduce(cx, name);
        }
    }

    /// Enters the first view. A founder whose own state is not the chosen one starts without a log,
    /// and can vote but not lead until a leader has sent it the first snapshot.
    pub(crate) fn found(
        &mut self,
        cx: &mut Context,
        snapshots: &mut Snapshots,
        charter: Charter,
        state: Option<StateDigest>,
    ) {
        self.enter(cx, charter.group);
        self.origin.set(cx, Origin::new(charter.members.clone(), None));
        let first = Configuration::first(charter.members);
        let own = cx.config.founding.state.clone().filter(|_| state.is_some());
        if own.as_deref().map(StateDigest::of) == state {
            let applied = AppliedState::new(first);
            let snapshot = Snapshot::new(&applied, own.unwrap_or_default().into());
            snapshots.install(cx, snapshot, &applied);
        } else {
            self.directory.set_referred(first);
            self.awaited_state = state;
        }
    }

    pub(crate) fn handle_refer(
        &mut self,
        cx: &mut Context,
        from: Name,
        group: GroupId,
        configuration: Configuration,
        ticket: Option<u64>,
    ) -> Result<Referral, InvalidMessage> {
        InvalidMessage::unless(configuration.is_valid(), "a configuration is malformed")?;
        cx.check_group(group)?;
        let is_first = cx.group.is_none();
        if self.founder.is_stale(ticket) || is_first && self.prospect.rules_out(cx.now, group) {
            return Ok(Referral::NothingNew);
        }
        if has_namesake(cx, &configuration) {
            return Ok(Referral::Replaced);
        }
        self.enter(cx, group);
        Ok(match self.directory.note_referral(cx, from, configuration) {
            _ if is_first => Referral::FirstOfGroup,
            true => Referral::FirstOfSender,
            false => Referral::NothingNew,
        })
    }

    /// Says whether a founder's wait was over. Another follows if it may have overlooked a group.
    pub(crate) fn end_wait(&mut self, cx: &Context) -> bool {
        let is_over = self.founder.handle_timeout(cx.now);
        if is_over && self.prospect.abandon(cx.now) {
            self.founder.listen(cx);
        }
        is_over
    }

    /// Without a vote, greets the voters that have not answered, and tells the leader who has.
    pub(crate) fn meet_voters(&self, cx: &mut Context, leader: &Peer) {
        if !cx.is_voter() {
            self.directory.unmet(cx).into_iter().for_each(|name| self.introduce(cx, name));
            self.report_met(cx, leader);
        }
    }

    pub(crate) fn report_met(&self, cx: &mut Context, leader: &Peer) {
        self.directory.report_met(cx, leader);
    }

    pub(crate) fn ask_for_origin(&mut self, cx: &mut Context, leader: &Peer) {
        if !self.is_closed {
            self.origin.ask(cx, &leader.name);
        }
    }

    pub(crate) fn handle_origin(
        &mut self,
        cx: &mut Context,
        group: GroupId,
        origin: Origin,
    ) -> Result<(), InvalidMessage> {
        self.origin.learn(cx, group, origin)
    }

    fn enter(&mut self, cx: &mut Context, group: GroupId) {
        cx.group = Some(group);
        self.founder.stop();
        self.hear_group(cx.now);
    }
}

/// Turning to another group.
impl Entrance {
    /// Whether the group that answered this member seems to have died before letting it in.
    pub(crate) fn is_group_lost(&self, cx: &Context) -> bool {
        let is_silent = cx.now.since(self.heard_group) > cx.config.election * 8;
        cx.log.is_blank() && cx.group.is_some() && is_silent
    }

    /// Whether this member only joins, and the voters that were to give it the state are all gone,
    /// with nothing on disk to come back from.
    pub(crate) fn has_lost_donors(&self, cx: &Context) -> bool {
        self.founder.founders().is_none() && !cx.is_durable() && self.directory.are_voters_gone(cx)
    }

    /// A member without a log has nothing to lose, so it turns to the group with the best prospect.
    pub(crate) fn meet(&mut self, cx: &Context, theirs: Standing, can_deliver: bool) -> Course {
        self.prospect.meet(cx.now, theirs);
        let is_replaced = cx.group.is_some() && theirs.replaces == cx.group;
        let is_outdone = cx.group.is_some_and(|ours| self.prospect.rules_out(cx.now, ours));
        match self.is_rejoining {
            true if is_replaced => Course::Rejoin,
            false if is_replaced || is_outdone && !can_deliver => Course::ForgetGroup,
            _ => Course::Stay,
        }
    }

    /// Drops all that a member without a log has been told, none of which holds for another group.
    pub(crate) fn forget_group(&mut self, cx: &mut Context) -> Result<(), Halt> {
        if self.is_rejoining {
            return Err(Halt::NoDonor);
        }
        (cx.group, self.awaited_state) = (None, None);
        cx.outbox.drop_held();
        self.directory.forget_answers();
        self.origin.set(cx, Origin::default());
        Ok(())
    }

    /// Notes that this member's group has just taken over from `old`, which had these `voters`.
    pub(crate) fn succeed(&mut self, cx: &mut Context, old: GroupId, voters: Vec<Member>) {
        self.origin.set(cx, successor_of(self.origin(), Some(old), voters));
        self.directory.set_referred(Configuration::default());
    }
}

/// Answering others.
impl Entrance {
    /// Gives a fellow founder the charter, and tells any other whom to ask. The log starts from
    /// `base`.
    pub(crate) fn answer_hello(&self, cx: &mut Context, base: Option<&Snapshot>, hello: Hello) {
        let Hello { member, ticket, .. } = hello;
        match self.charter(cx, base).filter(|(charter, _)| charter.members.contains(&member)) {
            Some((charter, state)) => cx.send(member.name, Kind::charter(charter, ticket, state)),
            None => {
                refer(cx, member.name.clone(), Some(ticket));
                self.origin.tell(cx, member.name);
            }
        }
    }

    pub(crate) fn answer_join(&self, cx: &mut Context, member: &Member, knows_group: bool) {
        refer(cx, member.name.clone(), None);
        if !knows_group || !cx.log.configuration().votes(Key::of(member)) {
            self.origin.tell(cx, member.name.clone());
        }
    }

    /// The group's charter and founding state, if this member knows both and is in the first view.
    fn charter(
        &self,
        cx: &Context,
        base: Option<&Snapshot>,
    ) -> Option<(Charter, Option<StateDigest>)> {
        let (configuration, state) = match base {
            Some(base) if base.at.index == 0 => {
                // A member that was sent a large founding state leaves this to those that brought it.
                let Blob::Memory(state) = &base.state else { return None };
                let digest = (!state.is_empty()).then(|| StateDigest::of(state));
                (cx.log.committed_configuration(), digest)
            }
            Some(_) => return None,
            // If all that lack the state passed the charter on, they would keep calling each other
            // back into a group whose only copy of the state is gone.
            None if self.origin().founders.first() != Some(&cx.me) => return None,
            None => (self.referred(), Some(self.awaited_state?)),
        };
        let charter = Charter { group: cx.group?, members: configuration.to_view().members };
        (configuration.view == 1).then_some((charter, state))
    }
}

/// Whether `reported` has admitted another process under this name since the last view known here.
fn has_namesake(cx: &Context, reported: &Configuration) -> bool {
    let known = cx.log.committed_configuration().view;
    let namesake = reported.members().find(|it| it.member.name == cx.me.name);
    !cx.log.is_blank() && namesake.is_some_and(|it| it.key() != cx.key && it.since > known)
}

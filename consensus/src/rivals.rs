//! What happens when this member meets another group of its name.

use ordercast_protocol::{
    GroupId, Halt, InvalidMessage,
    founding::Origin,
    standing::{Outcome, Standing},
};

use crate::{
    Consensus,
    wire::{Call, Kind, Peer},
};

const MOST_ORIGIN_QUERIES: u32 = 32;

impl Consensus {
    pub(crate) fn own_standing(&self) -> Option<Standing> {
        let group = self.group.filter(|_| !self.is_blank())?;
        Some(Standing::new(group, self.can_deliver(), self.origin.replaces))
    }

    /// Whether it has lately heard a leader, or as the leader a majority.
    pub(crate) fn can_deliver(&self) -> bool {
        let span = self.config.election;
        let is_heard = match (&self.leading, &self.following) {
            (Some(leader), _) => self.log.roster().is_quorum(|key| {
                key == self.key || leader.heard(self.now, span).any(|f| f.peer.key == key)
            }),
            (None, following) => following.as_ref().is_some_and(|f| self.now.since(f.heard) < span),
        };
        is_heard && !self.has_left()
    }

    pub(crate) fn learn_origin(
        &mut self,
        group: GroupId,
        origin: Origin,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(origin.is_valid(), "an origin has too many founders")?;
        if self.group == Some(group) && self.origin == Origin::default() {
            self.origin = origin;
            self.save_notes();
        }
        Ok(())
    }

    /// The answer to a request to join has the origin, but it may have been lost. A group that was
    /// founded by version 0.1 has none to tell, so the asking ends.
    pub(crate) fn ask_for_origin(&mut self, leader: &Peer) {
        let may_ask =
            !self.is_fixed && self.leaving.is_none() && self.origin_queries < MOST_ORIGIN_QUERIES;
        if may_ask && self.origin == Origin::default() {
            self.origin_queries += 1;
            self.send(leader.name.clone(), Kind::Join { member: self.me.clone(), group: None });
        }
    }

    pub(crate) fn meet(&mut self, theirs: Standing) {
        let Some(ours) = self.own_standing() else { return self.meet_without_log(theirs) };
        // A recovered group never yields, so whatever this one delivered while that was restarting
        // would be lost.
        let is_replaced = theirs.replaces == Some(ours.group);
        if theirs.group < ours.group && (theirs.can_deliver || is_replaced) {
            self.hold_off_elections();
        }
        let (timeout, regroups) = (self.config.failure_timeout(), self.may_regroup());
        match self.rivalry.meet(self.now, (ours, theirs), timeout, regroups) {
            Outcome::Yield => self.yield_to(theirs.group),
            Outcome::GiveUp => {
                self.halt(Halt::Superseded { ours: ours.group, winner: theirs.group });
            }
            Outcome::Rejoin => self.rejoin(theirs.group),
            _ => {}
        }
    }

    /// A member without a log has nothing to lose, so it turns to the group with the best prospect.
    fn meet_without_log(&mut self, theirs: Standing) {
        self.entrance.prospect.meet(self.now, theirs);
        let is_replaced = self.group.is_some() && theirs.replaces == self.group;
        let is_outdone =
            self.group.is_some_and(|ours| self.entrance.prospect.rules_out(self.now, ours));
        if is_replaced && self.entrance.is_rejoining {
            self.rejoin(theirs.group);
        } else if is_replaced || is_outdone && !self.can_deliver() && !self.entrance.is_rejoining {
            self.forget_group();
        }
        if let Some(founding) = self.entrance.founding.as_mut().filter(|_| theirs.can_deliver) {
            founding.listen(&self.config.founding, self.now);
        }
    }

    /// Stops, and tells the other members, each of which tells the rest in turn.
    pub(crate) fn yield_to(&mut self, winner: GroupId) {
        let Some(ours) = self.group else { return };
        let others = self.log.roster().everyone().filter(|member| member.name != self.me.name);
        for peer in others.map(Peer::of).collect::<Vec<_>>() {
            self.call_now(&peer, Call::Superseded(winner));
        }
        self.halt(Halt::Superseded { ours, winner });
    }
}

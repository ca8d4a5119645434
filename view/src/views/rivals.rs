//! Where this member's group came from, and what happens when it meets another of its name.

use ordercast_causal::Chunk;
use ordercast_protocol::founding::Origin;
use ordercast_protocol::standing::{Outcome, Standing};
use ordercast_protocol::{Event, Group, GroupId, Halt, InvalidMessage, Stack, Time};

use super::{Phase, Unread, Views};
use crate::message::{Entry, InView};

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn origin(&self) -> Option<&Origin> {
        let (group, origin) = self.origin.as_ref()?;
        (Some(*group) == self.group_id()).then_some(origin)
    }

    pub(super) fn learn_origin(
        &mut self,
        group: GroupId,
        origin: Origin,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(origin.is_valid(), "its origin has too many founders")?;
        let ours = match &self.phase {
            Phase::Outside(entrance) => entrance.sought(),
            _ => self.group_id(),
        };
        if ours == Some(group) {
            self.origin = Some((group, origin));
        }
        Ok(())
    }

    /// A joiner is told the origin before it enters, but that may have been lost. So the oldest
    /// member says it again, with each of the first heartbeats of the view.
    pub(super) fn repeat_origin(&mut self, now: Time) {
        let Phase::Inside(current) = &self.phase else { return };
        let is_due = current.next_tick <= now && current.ticks < self.config.patience;
        let is_oldest = current.seat().me().index() == 0;
        let Some(origin) = self.origin().filter(|_| is_due && is_oldest).cloned() else { return };
        for joiner in current.previous.iter().flat_map(|previous| &previous.joiners) {
            self.outbox.entry(
                &joiner.name,
                Entry::Origin { group: current.group, origin: origin.clone() },
            );
        }
    }

    pub(super) fn own_standing(&self) -> Option<Standing> {
        let can_deliver =
            matches!(&self.phase, Phase::Inside(current) if current.peers.hears_majority());
        let replaces = self.origin().and_then(|origin| origin.replaces);
        Some(Standing::new(self.group_id()?, can_deliver, replaces))
    }

    pub(super) fn meet(&mut self, now: Time, theirs: Standing) {
        let Some(ours) = self.own_standing() else {
            if let Phase::Outside(entrance) = &mut self.phase {
                entrance.meet(now, theirs, &self.config.founding);
            }
            return;
        };
        let (timeout, regroups) = (self.config.failure_timeout(), self.config.regroups(L::TOTAL));
        match self.rivalry.meet(now, (ours, theirs), timeout, regroups) {
            Outcome::Yield => self.yield_to(theirs.group),
            Outcome::GiveUp => {
                self.halt(Halt::Superseded { ours: ours.group, winner: theirs.group });
            }
            Outcome::Rejoin => {
                self.be_excluded(now, None);
                if let Phase::Outside(entrance) = &mut self.phase {
                    entrance.follow(theirs.group);
                    self.unread.push_back(Unread::Event(Event::Regrouped(theirs.group)));
                }
            }
            _ => {}
        }
    }

    /// Stops, and tells the other members, each of which tells the rest in turn.
    pub(super) fn yield_to(&mut self, winner: GroupId) {
        let Some(ours) = self.group_id() else { return };
        if let Phase::Inside(current) = &self.phase {
            current.tell_all(|| InView::Superseded(winner), &mut self.outbox);
        }
        self.halt(Halt::Superseded { ours, winner });
    }
}

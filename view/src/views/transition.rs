//! Moves a member into a view, from one to the next, and out.

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::founding::{Origin, StateDigest};
use ordercast_protocol::keys::MessageKey;
use ordercast_protocol::{
    Event, Group, GroupId, Halt, Level, Run, Seat, SnapshotId, Stack, Time, View,
};
use rand::RngExt;

use super::{LEAVE_GRACE, LEAVE_LIMIT, Parting, Phase, Unread, Views};
use crate::beat::Beat;
use crate::current::{Current, Ending};
use crate::decision::Decision;
use crate::entrance::{Admission, Entrance, Exclusion};
use crate::message::{Entry, InView};
use crate::numbered::{Counts, Numbered};
use crate::peers::{Peer, Peers};
use crate::transfer::{Download, Offer};

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn advance_if_due(&mut self, now: Time) {
        while std::mem::take(&mut self.needs_advance) || self.deadline.is_some_and(|due| due <= now)
        {
            self.open = false;
            if self.leaving.is_some_and(|since| since + LEAVE_LIMIT <= now) {
                self.depart();
            }
            let due = match self.phase {
                Phase::Outside(_) => self.advance_outside(now),
                Phase::Inside(_) => self.advance_inside(now),
                Phase::Parting(_) => self.advance_parting(now),
                Phase::Gone => None,
            };
            self.deadline =
                due.map(|due| self.leaving.map_or(due, |since| due.min(since + LEAVE_LIMIT)));
            if !self.needs_advance {
                return;
            }
        }
    }

    fn advance_outside(&mut self, now: Time) -> Option<Time> {
        let Phase::Outside(entrance) = &mut self.phase else { return None };
        if self.leaving.is_some() {
            self.outbox.withdraw_greetings();
            self.depart();
            return None;
        }
        if let Some(reason) = entrance.dead_end(&self.outbox.me, self.config.patience) {
            self.halt(reason);
            return None;
        }
        let (level, highest) = (entrance.sought_level(), self.outbox.highest);
        if level > highest {
            self.halt(Halt::BelowLevel { level, highest });
            return None;
        }
        let timing = (self.config.heartbeat, &self.config.founding);
        let due = entrance.advance(now, timing, &mut self.outbox);
        if let Some(admission) = entrance.found(&self.config.founding, now, &mut self.outbox) {
            self.enter(now, admission);
            return None;
        }
        Some(due)
    }

    fn advance_inside(&mut self, now: Time) -> Option<Time> {
        self.repeat_origin(now);
        let stateless = self.download.is_some();
        let behind = self.unread_views > 1 && !self.has_room_in_backlog();
        let Phase::Inside(current) = &mut self.phase else { return None };
        let (seat, peers) = (current.seat(), &current.peers);
        let serving = seat.others().any(|member| peers.beat(member).stateless);
        let done = self.outstanding.len() == 0 && !serving;
        let leaving = self.leaving.is_some_and(|since| done || since + LEAVE_GRACE <= now);
        let own = Beat { leaving, stateless, behind, ..Beat::default() };
        self.offer.take_if(|_| !serving);
        if self.has_state == Some(false) && !current.peers.get(seat.me()).has_no_state {
            current.peers.note_no_state(seat.me());
            current.repeat_notices(&mut self.outbox);
        }
        if let Some(ending) = current.advance(now, own, &self.config, &mut self.outbox) {
            match ending {
                Ending::Agreed(decision) => self.conclude(now, decision),
                Ending::Regroup(decision) => self.regroup(now, decision),
            }
            return None;
        }
        // Until the application takes the state, it would send on the strength of an old one, with
        // deliveries in it that the group may have discarded.
        let outdated = self.unread.iter().any(Unread::is_state);
        // Of two groups without a majority neither stops, and each would deliver its own messages.
        let is_diverging = self.rivalry.is_contested(now) && !current.peers.has_majority();
        let is_held_up = outdated || is_diverging || current.peers.any(|beat| beat.behind);
        self.open = current.report.is_none() && !is_held_up;
        let due = current.deadline();
        Some(self.advance_download(now).map_or(due, |download| download.min(due)))
    }

    fn advance_parting(&mut self, now: Time) -> Option<Time> {
        let Phase::Parting(parting) = &mut self.phase else { return None };
        if parting.uninformed.is_empty() {
            self.depart();
            return None;
        }
        if parting.due <= now {
            parting.due = now + self.config.retry();
            for member in &parting.uninformed {
                let decided = InView::decided(&parting.decision);
                self.outbox.within(&member.name, parting.address, decided);
            }
        }
        Some(parting.due)
    }

    pub(super) fn enter(&mut self, now: Time, admission: Admission) {
        let Admission { group, view, level, counts, state } = admission;
        if level > self.outbox.highest {
            return self.halt(Halt::BelowLevel { level, highest: self.outbox.highest });
        }
        let (size, own_state) = (view.members.len(), self.config.founding.state.take());
        let mut fetches = counts.is_some();
        if !fetches {
            self.origin = Some((group, Origin::new(view.members.clone(), None)));
            fetches = state.is_some() && state != own_state.as_deref().map(StateDigest::of);
            let offer = || Offer::new((view.id, level), own_state.map(Into::into));
            self.offer = (state.is_some() && !fetches).then(offer);
        }
        // It cannot tell who else lacks the state, and keeps its copy until each has said.
        let peer = if fetches || state.is_some() { Peer::joiner() } else { Peer::default() };
        let counts = counts.unwrap_or(Counts { position: 0, by_member: vec![0; size] });
        let position = L::TOTAL.then_some(counts.position);
        self.download =
            fetches.then(|| Download::new((view.id, level), position, self.config.retry(), now));
        // The state comes first, so that a view tells the application that it is in step.
        self.unread.extend(fetches.then_some(Unread::State));
        self.reach_level(Level::FIRST, level);
        let mut current = self.install(now, group, view, counts, vec![peer; size]);
        current.founding_state = state;
        self.phase = Phase::Inside(current);
    }

    /// Sets the level of the view that is about to be installed.
    fn reach_level(&mut self, before: Level, level: Level) {
        self.level = level;
        self.unread.extend((level > before).then_some(Unread::Event(Event::Level(level))));
    }

    fn install(
        &mut self,
        now: Time,
        group: GroupId,
        view: View,
        counts: Counts,
        peers: Vec<Peer>,
    ) -> Box<Current<L>> {
        let index = view.members.iter().position(|member| *member == self.outbox.me);
        let seat = index.and_then(|index| Seat::new(index, view.members.len()).ok());
        let seat = seat.expect("a view is checked to seat this member before it is installed");
        let mut stack = (self.make_stack)(seat, self.config.for_stack());
        stack.set_round_trip(self.round_trip);
        let longest = self.config.max_message_bytes.saturating_add(MessageKey::BYTES);
        let numbered = Numbered::new(Packed::new(stack, longest), &view, counts);
        self.unread.push_back(Unread::Event(Event::View(view.clone())));
        self.unread_views += 1;
        (self.open, self.needs_advance) = (false, true);
        self.download.iter_mut().for_each(|download| download.restart(now));
        let mut peers = Peers::new(seat, peers, self.config.patience);
        peers.note_highest(seat.me(), self.outbox.highest);
        Box::new(Current::new(group, view, self.level, numbered, peers, now))
    }

    /// Ends the current view as `decision` says.
    pub(super) fn conclude(&mut self, now: Time, decision: Decision) {
        let Phase::Inside(old) = &self.phase else { return };
        let (me, address) = (old.seat().me(), old.address());
        old.tell_all(|| InView::decided(&decision), &mut self.outbox);
        if !decision.survivors.contains(&me)
            || !(decision.stayers.contains(&me) || self.leaving.is_some())
        {
            let incarnation = self.outbox.me.incarnation;
            return self.be_excluded(now, Some(Exclusion { address, incarnation, decision }));
        }
        let highest = self.outbox.highest;
        match decision.rise.filter(|level| *level > highest && decision.stayers.contains(&me)) {
            Some(level) => self.halt(Halt::BelowLevel { level, highest }),
            None => self.pass_on(now, address.0, decision),
        }
    }

    /// Goes on under a new id. Members that restarted may have agreed on a later view before they
    /// did, and the new id tells this history from any that follows that view.
    fn regroup(&mut self, now: Time, decision: Decision) {
        let Some(old) = self.group_id() else { return };
        let group = self.config.founding.successor_id(old, now, self.rng.random());
        self.origin = Some((group, Origin::new(self.founders(), Some(old))));
        self.unread.push_back(Unread::Event(Event::Regrouped(group)));
        self.pass_on(now, group, decision);
        if let Phase::Inside(current) = &mut self.phase {
            (current.previous, current.candidates) = Default::default();
        }
    }

    /// Delivers the cut of `decision`, and takes this member's place in the next view of `group`.
    fn pass_on(&mut self, now: Time, group: GroupId, decision: Decision) {
        let Phase::Inside(mut old) = std::mem::replace(&mut self.phase, Phase::Gone) else {
            return;
        };
        let (me, address, next) = (old.seat().me(), old.address(), decision.next_view(&old.view));
        let remainder = old.numbered.close(&decision.cut);
        self.outstanding.carry_over(&remainder);
        self.keep_closed(old.numbered);
        self.needs_advance = true;
        if !decision.stayers.contains(&me) {
            let others = decision.survivors.iter().filter(|&&member| member != me);
            let uninformed =
                others.map(|member| old.view.members[member.index()].clone()).collect();
            let due = now + self.config.retry();
            self.phase = Phase::Parting(Box::new(Parting { address, decision, uninformed, due }));
            return;
        }
        let counts = remainder.counts.carried_over(&decision);
        let level = decision.rise.unwrap_or_default().max(old.level);
        self.reach_level(old.level, level);
        old.candidates.forget_below(level);
        for joiner in &decision.joiners {
            let welcome = Entry::Welcome { group, view: next.clone(), counts: counts.clone() };
            self.outbox.entry_with_level(&joiner.name, welcome, level);
            old.candidates.forget(&joiner.name);
        }
        let stayers = decision.stayers.iter().map(|&member| old.peers.carried_over(member));
        let peers = stayers.chain(decision.joiners.iter().map(|_| Peer::joiner())).collect();
        let mut current = self.install(now, group, next, counts, peers);
        if !decision.joiners.is_empty() {
            self.offer = Some(Offer::new((current.view.id, level), None));
            self.unread
                .push_back(Unread::Event(Event::SnapshotWanted(SnapshotId(current.view.id))));
        }
        (current.previous, current.candidates) = (Some(decision), old.candidates);
        self.phase = Phase::Inside(current);
    }

    /// The group has gone on without this member, which asks to be let in as a new incarnation.
    pub(super) fn be_excluded(&mut self, now: Time, exclusion: Option<Exclusion>) {
        if self.leaving.is_some() {
            return self.depart();
        }
        let Phase::Inside(current) = &self.phase else { return };
        let former = (current.group, current.view.clone());
        let entrance = Entrance::rejoining(former, &self.outbox.me, exclusion, now);
        self.abandon(None, Event::Excluded);
        self.outbox.me.incarnation = self.outbox.me.incarnation.successor(self.rng.random());
        self.phase = Phase::Outside(Box::new(entrance));
    }

    fn depart(&mut self) {
        self.abandon(None, Event::Left);
    }

    pub(super) fn halt(&mut self, reason: Halt) {
        self.abandon(Some(reason), Event::Left);
    }

    /// Hands back the own messages of unknown outcome, and ends the run with `last`.
    fn abandon(&mut self, halt: Option<Halt>, last: Event<Bytes, Run>) {
        let unsettled = match std::mem::replace(&mut self.phase, Phase::Gone) {
            Phase::Gone => return,
            Phase::Inside(mut current) => current.numbered.stack.unsettled(),
            _ => Vec::new(),
        };
        // Without the state, what was to follow it means nothing. None of that was sent from here.
        if let Some(at) = self.unread.iter().position(|unread| matches!(unread, Unread::State)) {
            let views =
                self.unread.drain(at..).filter(|it| matches!(it, Unread::Event(Event::View(_))));
            self.unread_views -= views.count();
        }
        let unconfirmed = self.outstanding.abandon().map(Event::Unconfirmed);
        let doubts = unsettled.into_iter().map(Event::Unsettled).chain(unconfirmed);
        let events = halt.map(Event::Halted).into_iter().chain(doubts).chain([last]);
        self.unread.extend(events.map(Unread::Event));
        (self.offer, self.download, self.open, self.needs_advance) = (None, None, false, true);
    }
}

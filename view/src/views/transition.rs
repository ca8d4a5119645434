//! Moves a member into a view, from one to the next, and out.

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::{Event, GroupId, Incarnation, Run, Seat, SnapshotId, Stack, Time, View};
use rand::RngExt;

use super::{LEAVE_GRACE, LEAVE_LIMIT, Parting, Phase, Unread, Views};
use crate::current::Current;
use crate::decision::Decision;
use crate::entrance::{Admission, Entrance, Exclusion};
use crate::epoch::{Counts, Epoch};
use crate::message::{Beat, Entry, Talk};
use crate::peers::{Peer, Peers};
use crate::transfer::{Download, Offer};

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn advance_if_due(&mut self, now: Time) {
        while std::mem::take(&mut self.stirred) || self.deadline.is_some_and(|due| due <= now) {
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
            if !self.stirred {
                return;
            }
        }
    }

    fn advance_outside(&mut self, now: Time) -> Option<Time> {
        let Phase::Outside(entrance) = &mut self.phase else { return None };
        if self.leaving.is_some() {
            self.depart();
            return None;
        }
        if let Some(admission) = entrance.found(&mut self.post) {
            self.enter(now, admission);
            return None;
        }
        if entrance.due <= now {
            entrance.due = now + self.config.heartbeat;
            entrance.greet_all(&mut self.post);
        }
        Some(entrance.due)
    }

    fn advance_inside(&mut self, now: Time) -> Option<Time> {
        let Phase::Inside(current) = &mut self.phase else { return None };
        let (seat, peers) = (current.seat(), &current.peers);
        let serving = seat.others().any(|member| peers.beat(member).stateless);
        let done = self.outstanding.len() == 0 && !serving;
        let leaving = self.leaving.is_some_and(|since| done || since + LEAVE_GRACE <= now);
        let (stateless, behind) = (self.download.is_some(), self.unread_views > 1);
        let own = Beat { leaving, stateless, behind, ..Beat::default() };
        self.offer.take_if(|_| !serving);
        if let Some(decision) = current.advance(now, own, &self.config, &mut self.post) {
            self.conclude(now, decision);
            return None;
        }
        // Until the application takes the state, it would send on the strength of an old one, with
        // deliveries in it that the group may have discarded.
        let outdated = self.unread.iter().any(Unread::is_state);
        self.open = current.report.is_none() && !outdated && !current.peers.any(|beat| beat.behind);
        let Some(download) = &mut self.download else { return Some(current.deadline()) };
        if download.due <= now {
            download.due = now + self.config.retry();
            let peers = &current.peers;
            let donors =
                seat.others().filter(|&id| !peers.suspects(id) && !peers.beat(id).stateless);
            let donors: Vec<_> = donors.map(|member| current.name(member)).collect();
            if let Some((donor, request)) = download.request(&donors) {
                self.post.within(&donor, current.address(), request);
            }
        }
        Some(current.deadline().min(download.due))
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
                let decided = Talk::Decided(Box::new(parting.decision.clone()));
                self.post.within(&member.name, parting.address, decided);
            }
        }
        Some(parting.due)
    }

    pub(super) fn enter(&mut self, now: Time, Admission { group, view, counts }: Admission) {
        let size = view.members.len();
        // A joiner cannot tell who else is new, and keeps its copy of the state until each has said.
        let peer = if counts.is_some() { Peer::joiner() } else { Peer::default() };
        self.download =
            counts.as_ref().map(|at| Download::new(view.id, L::TOTAL.then_some(at.position), now));
        let counts = counts.unwrap_or(Counts { position: 0, by_member: vec![0; size] });
        // The state comes first, so that a view tells the application that it is in step.
        self.unread.extend(self.download.is_some().then_some(Unread::State));
        self.phase = Phase::Inside(self.install(now, group, view, counts, vec![peer; size]));
    }

    fn install(
        &mut self,
        now: Time,
        group: GroupId,
        view: View,
        counts: Counts,
        peers: Vec<Peer>,
    ) -> Box<Current<L>> {
        let index = view.members.iter().position(|member| *member == self.post.me);
        let seat = index.and_then(|index| Seat::new(index, view.members.len()).ok());
        let seat = seat.expect("a view is checked to seat this member before it is installed");
        let stack = (self.make_stack)(seat, self.config.for_stack());
        let epoch = Epoch::new(Packed::new(stack, self.config.max_message_bytes), &view, counts);
        self.unread.push_back(Unread::Event(Event::View(view.clone())));
        self.unread_views += 1;
        (self.open, self.stirred) = (false, true);
        Box::new(Current::new(
            group,
            view,
            epoch,
            Peers::new(seat, peers, self.config.patience),
            now,
        ))
    }

    /// Ends the current view as `decision` says.
    pub(super) fn conclude(&mut self, now: Time, decision: Decision) {
        let Phase::Inside(old) = &self.phase else { return };
        let (me, address, next) = (old.seat().me(), old.address(), decision.next_view(&old.view));
        for member in &old.view.members {
            self.post.within(&member.name, address, Talk::Decided(Box::new(decision.clone())));
        }
        if !decision.survivors.contains(&me)
            || !(decision.stayers.contains(&me) || self.leaving.is_some())
        {
            let incarnation = self.post.me.incarnation;
            return self.be_excluded(now, Some(Exclusion { address, incarnation, decision }));
        }
        let Phase::Inside(mut old) = std::mem::replace(&mut self.phase, Phase::Gone) else {
            return;
        };
        let remainder = old.epoch.close(&decision.cut);
        self.outstanding.carry_over(&remainder);
        self.unread.push_back(Unread::Closed(Box::new(old.epoch)));
        self.stirred = true;
        if !decision.stayers.contains(&me) {
            let others = decision.survivors.iter().filter(|&&member| member != me);
            let uninformed =
                others.map(|member| old.view.members[member.index()].clone()).collect();
            let due = now + self.config.retry();
            self.phase = Phase::Parting(Box::new(Parting { address, decision, uninformed, due }));
            return;
        }
        let (group, counts) = (old.group, remainder.counts.carried_over(&decision));
        for joiner in &decision.joiners {
            let welcome = Entry::Welcome { group, view: next.clone(), counts: counts.clone() };
            self.post.entry(&joiner.name, welcome);
            old.candidates.remove(&joiner.name);
        }
        let stayers = decision.stayers.iter().map(|&member| old.peers.get(member).carried_over());
        let peers = stayers.chain(decision.joiners.iter().map(|_| Peer::joiner())).collect();
        let mut current = self.install(now, group, next, counts, peers);
        if !decision.joiners.is_empty() {
            self.offer = Some(Offer { entry: current.view.id, state: None });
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
        let Phase::Inside(old) = std::mem::replace(&mut self.phase, Phase::Gone) else { return };
        self.abandon(Event::Excluded);
        self.post.me.incarnation = Incarnation(self.rng.random());
        self.phase =
            Phase::Outside(Box::new(Entrance::rejoining(old.group, old.view, exclusion, now)));
    }

    fn depart(&mut self) {
        if !matches!(std::mem::replace(&mut self.phase, Phase::Gone), Phase::Gone) {
            self.abandon(Event::Left);
        }
    }

    /// Hands back the own messages of unknown outcome, and ends the run with `last`.
    fn abandon(&mut self, last: Event<Bytes, Run>) {
        // Without the state, what was to follow it means nothing. None of that was sent from here.
        if let Some(at) = self.unread.iter().position(|unread| matches!(unread, Unread::State)) {
            let views =
                self.unread.drain(at..).filter(|it| matches!(it, Unread::Event(Event::View(_))));
            self.unread_views -= views.count();
        }
        let unconfirmed = self.outstanding.abandon().map(Event::Unconfirmed);
        self.unread.extend(unconfirmed.chain([last]).map(Unread::Event));
        (self.offer, self.download, self.open, self.stirred) = (None, None, false, true);
    }
}

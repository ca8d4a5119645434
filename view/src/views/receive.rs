//! Sorts incoming messages by the view they belong to.

use ordercast_causal::Chunk;
use ordercast_protocol::founding::Charter;
use ordercast_protocol::{
    GroupId, Incarnation, InvalidMessage, Level, MemberId, Name, Protocol, Stack, Time,
};

use super::{Phase, Views};
use crate::message::{Entry, InView};
use crate::transfer::Part;

/// The name that the driver vouches for, and the incarnation that the message states.
type Sender<'a> = (&'a Name, Incarnation);

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn handle_entry(
        &mut self,
        now: Time,
        sender: Sender,
        entry: Entry,
        level: Level,
    ) -> Result<(), InvalidMessage> {
        let (entry, state) = entry.split();
        if let Entry::Origin { group, origin } = entry {
            return self.learn_origin(group, origin);
        }
        let newcomer = match &entry {
            Entry::Hello(hello) => Some(&hello.member),
            Entry::Join { member, .. } => Some(member),
            _ => None,
        };
        let honest = newcomer.is_none_or(|member| (&member.name, member.incarnation) == sender);
        InvalidMessage::unless(honest, "it introduces someone other than its sender")?;
        self.needs_advance = true;
        if let Phase::Outside(entrance) = &mut self.phase {
            let (policy, outbox) = (&self.config.founding, &mut self.outbox);
            if let Some(admission) =
                entrance.handle(now, sender, (entry, state, level), policy, outbox)?
            {
                self.enter(now, admission);
            }
        } else if newcomer.is_some() {
            self.answer_newcomer(sender, entry, level);
        }
        Ok(())
    }

    fn answer_newcomer(&mut self, (from, incarnation): Sender, entry: Entry, highest: Level) {
        let Phase::Inside(current) = &mut self.phase else { return };
        let (group, view) = (current.group, current.view.clone());
        let (mut is_member, mut is_predecessor) = (false, false);
        self.arrivals.note(from, incarnation);
        if let Some((id, member)) = current.find(from) {
            is_member = member.incarnation == incarnation;
            is_predecessor =
                self.arrivals.precedes(incarnation, member) && !current.peers.suspects(id);
            if !is_member && !is_predecessor {
                current.peers.mark_gone(id);
            }
        }
        let mut joiners = current.previous.iter().flat_map(|previous| &previous.joiners);
        // A joiner does not know who came with it. But only those can still ask, and whoever admitted
        // them may be gone.
        let stands_in = current.previous.is_none() && view.id > 1 && !current.peers.has_majority();
        let answer = match entry {
            _ if is_member && (stands_in || joiners.any(|joiner| joiner.name == *from)) => {
                Entry::Welcome { group, view, counts: current.opening.clone() }
            }
            Entry::Hello(hello) if is_member && view.id == 1 => {
                let charter = Charter { group, members: view.members };
                Entry::charter(charter, hello.ticket, current.founding_state)
            }
            entry => {
                if let Entry::Join { member, heard } = entry
                    && highest >= current.level
                    && !is_predecessor
                {
                    current.candidates.consider(member, highest, heard == Some(group));
                }
                Entry::Directory { to: incarnation, group, view }
            }
        };
        self.outbox.entry_with_level(from, answer, current.level);
        if let Some(origin) = self.origin().cloned() {
            self.outbox.entry(from, Entry::Origin { group, origin });
        }
    }

    pub(super) fn handle_in_view(
        &mut self,
        now: Time,
        sender: Sender,
        address: (GroupId, u64),
        content: InView<L::Message>,
    ) -> Result<(), InvalidMessage> {
        let Phase::Inside(current) = &mut self.phase else {
            self.handle_without_view(sender.0, address, &content);
            return Ok(());
        };
        if address.0 != current.group {
            return Ok(());
        }
        if let InView::Superseded(winner) = content {
            InvalidMessage::unless(winner < current.group, "it yields to a younger group")?;
            self.yield_to(winner);
            return Ok(());
        }
        let member = current.find(sender.0).filter(|(_, member)| member.incarnation == sender.1);
        let member = member.map(|(id, _)| id);
        let view = current.view.id;
        match member {
            Some(member) if address.1 == view => self.handle_own_view(now, member, content)?,
            _ if address.1 < view => self.answer_straggler(sender, address, &content),
            _ => {
                if let InView::Excluded { who, stuck_in } = content
                    && (who, stuck_in) == (self.outbox.me.incarnation, view)
                {
                    self.be_excluded(now, None);
                }
            }
        }
        // In whichever view it is, it is alive.
        if let (Phase::Inside(current), Some(member)) = (&mut self.phase, member)
            && current.view.id == view
        {
            self.needs_advance |= current.peers.heard(now, member) || current.report.is_some();
        }
        Ok(())
    }

    fn handle_own_view(
        &mut self,
        now: Time,
        from: MemberId,
        content: InView<L::Message>,
    ) -> Result<(), InvalidMessage> {
        let Phase::Inside(current) = &mut self.phase else { return Ok(()) };
        if let InView::Data(message) = content {
            return current.numbered.stack.handle_message(now, from, message);
        }
        self.needs_advance = true;
        let (name, address) = (current.name(from).clone(), current.address());
        match content {
            InView::Beat(beat) => current.handle_beat(from, *beat)?,
            InView::Agree(vote) => current.agreement(&self.config, now).handle(now, name, *vote)?,
            // It was not asked about a rise, and may have dropped one that it could not read.
            InView::Decided(decision)
                if decision.replaces(&name) && self.outbox.highest > current.level => {}
            InView::Decided(decision) => {
                decision.validate(&current.view, current.seat().me(), current.flush().as_ref())?;
                self.conclude(now, *decision);
                self.handle_without_view(&name, address, &InView::Learned);
            }
            InView::Fetch { entry, offset } => self.serve_part(from, entry, offset),
            InView::Part { entry, offset, last, bytes } => {
                let (download, spool) = (self.download.as_mut(), self.config.spool.as_ref());
                let part = Part { bytes, is_last: last };
                if download.is_some_and(|it| it.accept(now, &name, (entry, offset), part, spool)) {
                    self.finish_download();
                }
            }
            InView::Remove(member) => {
                InvalidMessage::unless(current.seat().contains(member), "it removes no member")?;
                current.peers.request_removal(member, false);
            }
            InView::NoState => current.peers.note_no_state(from),
            InView::Highest(level) => current.peers.note_highest(from, level),
            InView::Data(_)
            | InView::DecidedWithRise(..)
            | InView::Learned
            | InView::Excluded { .. }
            | InView::Superseded(_) => {}
        }
        Ok(())
    }

    /// Tells a process in an earlier view what became of it. Only its heartbeats are answered.
    fn answer_straggler(
        &mut self,
        (from, incarnation): Sender,
        address: (GroupId, u64),
        content: &InView<L::Message>,
    ) {
        let Phase::Inside(current) = &self.phase else { return };
        let decision = current.previous.as_ref().filter(|_| address.1 + 1 == current.view.id);
        // A joiner does not know how the view before its first ended, so it cannot tell a clean
        // leaver of that view from an excluded member.
        let can_tell = address.1 + 1 < current.view.id;
        match (content, decision) {
            (InView::Decided(_), _) => self.outbox.within(from, address, InView::Learned),
            (InView::Beat(_), Some(it)) => self.outbox.within(from, address, InView::decided(it)),
            // Even a member is told: a joiner that was admitted twice can enter the earlier view.
            (InView::Beat(_), None) if can_tell => {
                let excluded = InView::Excluded { who: incarnation, stuck_in: address.1 };
                self.outbox.within(from, current.address(), excluded);
            }
            _ => {}
        }
    }

    fn handle_without_view(
        &mut self,
        from: &Name,
        address: (GroupId, u64),
        content: &InView<L::Message>,
    ) {
        if let (Phase::Outside(entrance), InView::Beat(_)) = (&self.phase, content)
            && let Some(exclusion) = &entrance.exclusion
            && exclusion.address == address
        {
            let decided = InView::decided(&exclusion.decision);
            self.outbox.within_as(exclusion.incarnation, from, address, decided);
        }
        let Phase::Parting(parting) = &mut self.phase else { return };
        let is_later = address.0 == parting.address.0 && address.1 > parting.address.1;
        let knows =
            address == parting.address && matches!(content, InView::Decided(_) | InView::Learned);
        if is_later || knows {
            parting.uninformed.retain(|member| member.name != *from);
            self.needs_advance = true;
        }
        if knows && matches!(content, InView::Decided(_)) {
            self.outbox.within(from, address, InView::Learned);
        }
    }
}

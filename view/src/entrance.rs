//! A process that is not in a view: it founds the group, or asks to be let in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ordercast_protocol::founding::{Charter, Founding, Policy, StateDigest};
use ordercast_protocol::standing::{Prospect, Standing};
use ordercast_protocol::{
    GroupId, Halt, Incarnation, InvalidMessage, Level, Member, Name, Reason, Time, View, Wait,
};

use crate::decision::{Decision, validate_view};
use crate::message::{Entry, Outbox};
use crate::numbered::Counts;

/// The most links that a joiner asks through before it knows the members.
const MAX_LINKS: usize = 1024;
/// After so many rounds with no answer from a group, a request from one of its members is no late one.
const UNANSWERED_ROUNDS: u32 = 8;

#[derive(Debug, Clone)]
pub(crate) struct Entrance {
    /// Present for a founder that has not been in a view. It rests while a group is known.
    founding: Option<Founding>,
    /// The highest level that goes with the latest greeting of each other founder.
    highest: BTreeMap<Name, Level>,
    pub(crate) former: Option<Former>,
    pub(crate) exclusion: Option<Exclusion>,
    known: Option<Known>,
    prospect: Prospect,
    links: BTreeSet<Name>,
    due: Time,
}

/// Where this process was before it was excluded.
#[derive(Debug, Clone)]
pub(crate) struct Former {
    /// The only group that it will enter.
    pub(crate) group: GroupId,
    /// Its last view, and who it was in that.
    view: u64,
    incarnation: Incarnation,
}

/// The decision that excluded this process. Its old vote is gone, so a survivor that missed the
/// decision may have no majority left to learn it from.
#[derive(Debug, Clone)]
pub(crate) struct Exclusion {
    /// The view that it ended, and who this process was in it.
    pub(crate) address: (GroupId, u64),
    pub(crate) incarnation: Incarnation,
    pub(crate) decision: Decision,
}

/// A running group.
#[derive(Debug, Clone)]
struct Known {
    group: GroupId,
    view: View,
    /// The highest level that its members have stated.
    level: Level,
    /// The members that have answered since the last round of requests, and in the one before.
    heard: [BTreeSet<Name>; 2],
    /// The members whose names other incarnations have now.
    replaced: BTreeSet<Name>,
    /// Those that still ask to be let in, though nobody is left to tell them that they were.
    never_entered: BTreeSet<Name>,
    /// Rounds of requests since any member answered.
    silence: u32,
}

/// The first view of this process.
pub(crate) struct Admission {
    pub(crate) group: GroupId,
    pub(crate) view: View,
    pub(crate) level: Level,
    /// Where the numbering stands, or `None` for a founder.
    pub(crate) counts: Option<Counts>,
    /// For a founder, the state that the group starts from.
    pub(crate) state: Option<StateDigest>,
}

impl Entrance {
    pub(crate) fn new(founding: Option<Founding>, now: Time) -> Self {
        Self {
            founding,
            highest: BTreeMap::new(),
            former: None,
            exclusion: None,
            known: None,
            prospect: Prospect::default(),
            links: BTreeSet::new(),
            due: now,
        }
    }

    /// For a process that was `me` in `view`.
    pub(crate) fn rejoining(
        (group, view): (GroupId, View),
        me: &Member,
        exclusion: Option<Exclusion>,
        now: Time,
    ) -> Self {
        let former = Some(Former { group, view: view.id, incarnation: me.incarnation });
        Self { former, exclusion, known: Some(Known::new(group, view)), ..Self::new(None, now) }
    }

    /// Turns to the group that has taken over from the former one.
    pub(crate) fn follow(&mut self, successor: GroupId) {
        if let Some(former) = &mut self.former {
            former.group = successor;
        }
        if let Some(known) = &mut self.known {
            *known = Known::new(successor, View::new(0, known.view.members.clone()));
        }
    }

    /// A founder that hears of a running group waits for word from it, and founds no other.
    pub(crate) fn meet(&mut self, now: Time, theirs: Standing, policy: &Policy) {
        self.prospect.meet(now, theirs);
        self.known.take_if(|known| self.prospect.rules_out(now, known.group));
        if let Some(founding) = self.founding.as_mut().filter(|_| theirs.can_deliver) {
            founding.listen(policy, now);
        }
    }

    /// The group that this process asks to enter.
    pub(crate) fn sought(&self) -> Option<GroupId> {
        self.known.as_ref().map(|known| known.group)
    }

    /// The level of the group that this process asks to enter, as far as it has been told.
    pub(crate) fn sought_level(&self) -> Level {
        self.known.as_ref().map_or(Level::FIRST, |known| known.level)
    }

    /// Why a process that was excluded can never get back in, if that is so.
    pub(crate) fn dead_end(&self, me: &Member, patience: u32) -> Option<Halt> {
        let (former, known) = self.former.as_ref().zip(self.known.as_ref())?;
        let is_namesake = |member: &Member| {
            member.name == me.name
                && ![me.incarnation, former.incarnation].contains(&member.incarnation)
        };
        if known.view.id > former.view && known.view.members.iter().any(is_namesake) {
            return Some(Halt::Replaced);
        }
        (known.silence > patience && known.has_restarted(me)).then_some(Halt::NoDonor)
    }

    /// Ends a founder's wait, and greets everyone, as far as either is due. Says when to call again.
    pub(crate) fn advance<M>(
        &mut self,
        now: Time,
        (every, policy): (Duration, &Policy),
        outbox: &mut Outbox<M>,
    ) -> Time {
        if self.end_wait(now, policy) || self.due <= now {
            self.due = now + every;
            self.greet_all(outbox);
        }
        self.founding.iter().filter_map(Founding::listening_until).fold(self.due, Time::min)
    }

    /// Says whether a founder's wait was over. Another follows if it may have overlooked a group.
    fn end_wait(&mut self, now: Time, policy: &Policy) -> bool {
        let Some(founding) = &mut self.founding else { return false };
        let is_over = founding.handle_timeout(now);
        if is_over && self.known.is_none() && self.prospect.abandon(now) {
            founding.listen(policy, now);
        }
        is_over
    }

    pub(crate) fn connected<M>(&mut self, peer: Name, outbox: &mut Outbox<M>) {
        self.greet(&peer, outbox);
        if self.links.len() < MAX_LINKS {
            self.links.insert(peer);
        }
    }

    pub(crate) fn contacts(&self) -> &[Member] {
        self.known.as_ref().map_or(&[], |known| &known.view.members)
    }

    /// Greets everyone who might let this process in.
    fn greet_all<M>(&mut self, outbox: &mut Outbox<M>) {
        let founders = self.founding.iter().flat_map(Founding::others);
        let members = self.contacts().iter().map(|member| &member.name);
        let everyone: BTreeSet<&Name> = founders.chain(members).chain(&self.links).collect();
        everyone.into_iter().for_each(|peer| self.greet(peer, outbox));
        if let Some(Known { heard: [recent, earlier], silence, .. }) = &mut self.known {
            *silence = if recent.is_empty() { silence.saturating_add(1) } else { 0 };
            *earlier = std::mem::take(recent);
        }
    }

    fn greet<M>(&self, peer: &Name, outbox: &mut Outbox<M>) {
        let joins = self.known.as_ref().filter(|known| !known.was_founded_with(&outbox.me));
        let entry = match (joins, &self.founding) {
            (None, Some(founding)) => Entry::hello(founding.hello(), founding.own_state()),
            _ => {
                let heard = self.known.as_ref().filter(|known| known.has_heard(peer));
                Entry::Join { member: outbox.me.clone(), heard: heard.map(|known| known.group) }
            }
        };
        outbox.entry_with_level(peer, entry, outbox.highest);
    }

    /// Founds the group, if this is the first founder and it has met all the others.
    pub(crate) fn found<M>(
        &self,
        policy: &Policy,
        now: Time,
        outbox: &mut Outbox<M>,
    ) -> Option<Admission> {
        let founding = self.founding.as_ref().filter(|_| self.known.is_none())?;
        let (mut charter, state) = (founding.charter()?, founding.chosen_state());
        charter.group = policy.group_id(now, charter.group.0);
        let level = self.highest.values().copied().fold(outbox.highest, Level::min);
        for hello in founding.hellos() {
            let entry = Entry::charter(charter.clone(), hello.ticket, state);
            outbox.entry_with_level(&hello.member.name, entry, level);
        }
        Some(Admission::founded(charter, state, level))
    }

    /// Founds `group` with this process alone, if it only joins and knows no group.
    pub(crate) fn found_alone<M>(
        &self,
        group: GroupId,
        policy: &Policy,
        outbox: &Outbox<M>,
    ) -> Option<Admission> {
        let is_free = self.founding.is_none() && self.known.is_none() && self.former.is_none();
        let charter = Charter { group, members: vec![outbox.me.clone()] };
        let state = policy.state.as_deref().map(StateDigest::of);
        is_free.then(|| Admission::founded(charter, state, outbox.highest))
    }

    pub(crate) fn handle<M>(
        &mut self,
        now: Time,
        (from, incarnation): (&Name, Incarnation),
        (entry, state, level): (Entry, Option<StateDigest>, Level),
        policy: &Policy,
        outbox: &mut Outbox<M>,
    ) -> Result<Option<Admission>, InvalidMessage> {
        if matches!(entry, Entry::Hello(_) | Entry::Join { .. }) {
            self.note_outsider(from, incarnation);
            self.give_up_if_restarted(now, &outbox.me, policy);
        }
        let is_ours = |group| self.former.as_ref().is_none_or(|former| former.group == group);
        match entry {
            Entry::Hello(hello) => {
                let founding = self.founding.as_mut().filter(|_| self.known.is_none());
                let Some(founding) = founding else { return Ok(None) };
                let before = founding.hello();
                founding.note_state(from, state);
                if founding.others().any(|founder| founder == from) {
                    self.highest.insert(from.clone(), level);
                }
                if founding.handle_hello(hello) || founding.hello() != before {
                    self.greet(from, outbox);
                }
            }
            Entry::Charter { charter, ticket } => {
                let accepts = |founding: &Founding| founding.accepts(&charter, ticket);
                let is_sought = self.sought().is_none_or(|sought| sought == charter.group);
                let founds = is_sought && self.founding.as_ref().is_some_and(accepts);
                return Ok(founds.then(|| Admission::founded(charter, state, level)));
            }
            Entry::Directory { to, group, view }
                if to == outbox.me.incarnation && is_ours(group) =>
            {
                validate_view(&view)?;
                if !self.prospect.rules_out(now, group) {
                    self.learn(from, group, (view, level), outbox);
                }
            }
            Entry::Welcome { group, view, counts }
                if view.members.contains(&outbox.me) && is_ours(group) =>
            {
                validate_view(&view)?;
                let fits = counts.by_member.len() == view.members.len();
                InvalidMessage::unless(fits, "its counts do not fit its view")?;
                return Ok(Some(Admission {
                    group,
                    view,
                    level,
                    counts: Some(counts),
                    state: None,
                }));
            }
            _ => {}
        }
        Ok(None)
    }

    fn learn<M>(
        &mut self,
        from: &Name,
        group: GroupId,
        (view, level): (View, Level),
        outbox: &mut Outbox<M>,
    ) {
        // Another group takes the place of the known one only when that has fallen silent.
        self.known
            .take_if(|known| known.group != group && known.heard.iter().all(BTreeSet::is_empty));
        let first = self.known.is_none();
        let known = self.known.get_or_insert_with(|| Known::new(group, view.clone()));
        if known.group != group {
            return;
        }
        known.level = known.level.max(level);
        let mut to_greet: Vec<Name> =
            Vec::from_iter((!known.has_heard(from)).then(|| from.clone()));
        if first || view.id > known.view.id {
            to_greet = view.members.iter().map(|member| member.name.clone()).collect();
            known.view = view;
            (known.replaced, known.never_entered) = Default::default();
        }
        if known.view.members.iter().any(|member| member.name == *from) {
            known.heard[0].insert(from.clone());
            known.never_entered.remove(from);
            to_greet.iter().for_each(|peer| self.greet(peer, outbox));
        }
    }

    fn note_outsider(&mut self, from: &Name, incarnation: Incarnation) {
        let Some(known) = &mut self.known else { return };
        let listed = known.view.members.iter().find(|member| member.name == *from);
        if listed.is_some_and(|member| member.incarnation != incarnation) {
            known.replaced.insert(from.clone());
        } else if listed.is_some() && known.silence > UNANSWERED_ROUNDS {
            known.never_entered.insert(from.clone());
        }
    }

    /// A founder goes back to founding once every member of the group it knew has restarted. It
    /// listens first, since it has paid no heed to any other group meanwhile.
    fn give_up_if_restarted(&mut self, now: Time, me: &Member, policy: &Policy) {
        if let Some(founding) = &mut self.founding
            && self.known.take_if(|known| known.has_restarted(me)).is_some()
        {
            founding.listen(policy, now);
        }
    }

    pub(crate) fn waits(&self, me: &Name) -> Vec<Wait<Name>> {
        let (mut names, reason): (Vec<&Name>, _) = match (&self.known, &self.founding) {
            (Some(known), _) => {
                let mut members: Vec<_> =
                    self.contacts().iter().map(|member| &member.name).collect();
                members.sort_by_key(|name| known.has_heard(name));
                (members, Reason::Admission)
            }
            (None, Some(founding)) => (founding.unmet().collect(), Reason::Founder),
            (None, None) => (self.links.iter().collect(), Reason::Admission),
        };
        names.retain(|name| *name != me);
        names.into_iter().map(|name| Wait::new(name.clone(), reason)).collect()
    }
}

impl Known {
    fn new(group: GroupId, view: View) -> Self {
        let (heard, replaced, never_entered) = Default::default();
        Self { group, view, level: Level::FIRST, heard, replaced, never_entered, silence: 0 }
    }

    /// Whether the name of every member belongs to a process that is outside.
    fn has_restarted(&self, me: &Member) -> bool {
        let is_outside = |name| self.replaced.contains(name) || self.never_entered.contains(name);
        self.view.members.iter().all(|old| old.name == me.name || is_outside(&old.name))
    }

    /// A founder that pledged, and then turned to another group, has missed this one's charter. It
    /// is a member already, so asking to join would get it nowhere.
    fn was_founded_with(&self, me: &Member) -> bool {
        self.view.id == 1 && self.view.members.contains(me)
    }

    fn has_heard(&self, peer: &Name) -> bool {
        self.heard.iter().any(|round| round.contains(peer))
    }
}

impl Admission {
    fn founded(charter: Charter, state: Option<StateDigest>, level: Level) -> Self {
        Self {
            group: charter.group,
            view: View::new(1, charter.members),
            level,
            counts: None,
            state,
        }
    }
}

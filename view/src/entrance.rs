//! A process that is not in a view: it founds the group, or asks to be let in.

use std::collections::BTreeSet;

use ordercast_protocol::founding::{Charter, Founding};
use ordercast_protocol::{
    GroupId, Incarnation, InvalidMessage, Member, Name, Reason, Time, View, Wait,
};

use crate::decision::{Decision, validate_view};
use crate::epoch::Counts;
use crate::message::{Entry, Post};

/// The most links that a joiner asks through before it knows the members.
const MAX_LINKS: usize = 1024;

#[derive(Debug, Clone)]
pub(crate) struct Entrance {
    /// Present for a founder that has not been in a view. It rests while a group is known.
    founding: Option<Founding>,
    /// The group that this process was excluded from, and the only one it will enter.
    pub(crate) former: Option<GroupId>,
    pub(crate) exclusion: Option<Exclusion>,
    known: Option<Known>,
    links: BTreeSet<Name>,
    pub(crate) due: Time,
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
    /// The members that have answered since the last round of requests, and in the one before.
    heard: [BTreeSet<Name>; 2],
    /// The members whose names other incarnations have now.
    replaced: BTreeSet<Name>,
}

/// The first view of this process.
pub(crate) struct Admission {
    pub(crate) group: GroupId,
    pub(crate) view: View,
    /// Where the numbering stands, or `None` for a founder.
    pub(crate) counts: Option<Counts>,
}

impl Entrance {
    pub(crate) fn new(founding: Option<Founding>, now: Time) -> Self {
        Self {
            founding,
            former: None,
            exclusion: None,
            known: None,
            links: BTreeSet::new(),
            due: now,
        }
    }

    pub(crate) fn rejoining(
        group: GroupId,
        view: View,
        exclusion: Option<Exclusion>,
        now: Time,
    ) -> Self {
        let known = Some(Known::new(group, view));
        Self { former: Some(group), exclusion, known, ..Self::new(None, now) }
    }

    pub(crate) fn connected<M>(&mut self, peer: Name, post: &mut Post<M>) {
        self.greet(&peer, post);
        if self.links.len() < MAX_LINKS {
            self.links.insert(peer);
        }
    }

    pub(crate) fn contacts(&self) -> &[Member] {
        self.known.as_ref().map_or(&[], |known| &known.view.members)
    }

    /// Greets everyone who might let this process in.
    pub(crate) fn greet_all<M>(&mut self, post: &mut Post<M>) {
        let founders = self.founding.iter().flat_map(Founding::others);
        let members = self.contacts().iter().map(|member| &member.name);
        let everyone: BTreeSet<&Name> = founders.chain(members).chain(&self.links).collect();
        everyone.into_iter().for_each(|peer| self.greet(peer, post));
        if let Some(Known { heard: [recent, earlier], .. }) = &mut self.known {
            *earlier = std::mem::take(recent);
        }
    }

    fn greet<M>(&self, peer: &Name, post: &mut Post<M>) {
        let entry = match (&self.known, &self.founding) {
            (None, Some(founding)) => Entry::Hello(founding.hello()),
            (known, _) => {
                let heard = known.as_ref().filter(|known| known.has_heard(peer));
                Entry::Join { member: post.me.clone(), heard: heard.map(|known| known.group) }
            }
        };
        post.entry(peer, entry);
    }

    /// Founds the group, if this is the first founder and it has met all the others.
    pub(crate) fn found<M>(&self, post: &mut Post<M>) -> Option<Admission> {
        let founding = self.founding.as_ref().filter(|_| self.known.is_none())?;
        let charter = founding.charter()?;
        for hello in founding.hellos() {
            let answer = Entry::Charter { charter: charter.clone(), ticket: hello.ticket };
            post.entry(&hello.member.name, answer);
        }
        Some(charter.into())
    }

    pub(crate) fn handle<M>(
        &mut self,
        (from, incarnation): (&Name, Incarnation),
        entry: Entry,
        post: &mut Post<M>,
    ) -> Result<Option<Admission>, InvalidMessage> {
        let is_ours = |group| self.former.is_none_or(|former| former == group);
        match entry {
            Entry::Hello(hello) => {
                self.note_outsider(from, incarnation, &post.me);
                let founding = self.founding.as_mut().filter(|_| self.known.is_none());
                if founding.is_some_and(|founding| founding.handle_hello(hello)) {
                    self.greet(from, post);
                }
            }
            Entry::Join { .. } => self.note_outsider(from, incarnation, &post.me),
            Entry::Charter { charter, ticket } => {
                let accepts = |founding: &Founding| founding.accepts(&charter, ticket);
                let founds = self.known.is_none() && self.founding.as_ref().is_some_and(accepts);
                return Ok(founds.then(|| charter.into()));
            }
            Entry::Directory { to, group, view } if to == post.me.incarnation && is_ours(group) => {
                validate_view(&view)?;
                self.learn(from, group, view, post);
            }
            Entry::Welcome { group, view, counts }
                if view.members.contains(&post.me) && is_ours(group) =>
            {
                validate_view(&view)?;
                let fits = counts.by_member.len() == view.members.len();
                InvalidMessage::unless(fits, "its counts do not fit its view")?;
                return Ok(Some(Admission { group, view, counts: Some(counts) }));
            }
            Entry::Directory { .. } | Entry::Welcome { .. } => {}
        }
        Ok(None)
    }

    fn learn<M>(&mut self, from: &Name, group: GroupId, view: View, post: &mut Post<M>) {
        // Another group takes the place of the known one only when that has fallen silent.
        self.known
            .take_if(|known| known.group != group && known.heard.iter().all(BTreeSet::is_empty));
        let first = self.known.is_none();
        let known = self.known.get_or_insert_with(|| Known::new(group, view.clone()));
        if known.group != group {
            return;
        }
        let mut to_greet: Vec<Name> =
            Vec::from_iter((!known.has_heard(from)).then(|| from.clone()));
        if first || view.id > known.view.id {
            to_greet = view.members.iter().map(|member| member.name.clone()).collect();
            (known.view, known.replaced) = (view, BTreeSet::new());
        }
        if known.view.members.iter().any(|member| member.name == *from) {
            known.heard[0].insert(from.clone());
            to_greet.iter().for_each(|peer| self.greet(peer, post));
        }
    }

    /// A founder goes back to founding once every member of the group it knew has restarted.
    fn note_outsider(&mut self, from: &Name, incarnation: Incarnation, me: &Member) {
        let Some(Known { view, replaced, .. }) =
            self.known.as_mut().filter(|_| self.founding.is_some())
        else {
            return;
        };
        if view.members.iter().any(|old| old.name == *from && old.incarnation != incarnation) {
            replaced.insert(from.clone());
        }
        if view.members.iter().all(|old| old.name == me.name || replaced.contains(&old.name)) {
            self.known = None;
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
        Self { group, view, heard: Default::default(), replaced: BTreeSet::new() }
    }

    fn has_heard(&self, peer: &Name) -> bool {
        self.heard.iter().any(|round| round.contains(peer))
    }
}

impl From<Charter> for Admission {
    fn from(charter: Charter) -> Self {
        Self { group: charter.group, view: View::new(1, charter.members), counts: None }
    }
}

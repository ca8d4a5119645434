//! Whom a member can ask when it hears no leader, and what they have answered.

use std::collections::BTreeSet;

use ordercast_protocol::{MAX_MEMBERS, Name};

use crate::{
    context::Context,
    log::Configuration,
    wire::{Call, Peer},
};

#[derive(Debug, Clone, Default)]
pub(super) struct Directory {
    links: BTreeSet<Name>,
    /// The latest configuration that a peer has reported.
    referred: Configuration,
    /// Those of the referred voters whose processes are gone.
    gone: BTreeSet<Name>,
    /// The voters that have answered.
    met: BTreeSet<Name>,
    /// The latest view that a peer has said goes on without this member.
    dismissed: u64,
}

impl Directory {
    /// Keeps the links and the old group's members, for a member that enters another group.
    pub(super) fn into_rejoining(self, committed: &Configuration) -> Self {
        let known = if committed.view > 0 { committed.clone() } else { self.referred };
        Self { links: self.links, referred: Configuration { view: 1, ..known }, ..Self::default() }
    }

    pub(super) fn referred(&self) -> &Configuration {
        &self.referred
    }

    pub(super) fn set_referred(&mut self, configuration: Configuration) {
        self.referred = configuration;
    }

    pub(super) fn dismissed(&self) -> u64 {
        self.dismissed
    }

    pub(super) fn link(&mut self, name: Name) {
        if self.links.len() == 4 * MAX_MEMBERS {
            self.links.pop_first();
        }
        self.gone.remove(&name);
        self.links.insert(name);
    }

    pub(super) fn unlink(&mut self, name: &Name) {
        self.links.remove(name);
        self.met.remove(name);
        self.gone.insert(name.clone());
        self.gone.retain(|name| self.referred.electorate().any(|voter| voter.name == *name));
    }

    /// Takes the configuration that `from` has reported. Returns whether that is its first answer.
    pub(super) fn note_referral(
        &mut self,
        cx: &Context,
        from: Name,
        configuration: Configuration,
    ) -> bool {
        if configuration.member(cx.key).is_none() {
            self.dismissed = self.dismissed.max(configuration.view);
        }
        if configuration.view >= self.referred.view {
            self.referred = configuration;
        }
        let is_news = self.met.insert(from);
        let lists =
            |it: &Configuration, name: &Name| it.voters.iter().any(|v| v.member.name == *name);
        self.met.retain(|name| lists(&self.referred, name) || lists(cx.log.configuration(), name));
        is_news
    }

    /// Drops all answers, none of which holds for another group.
    pub(super) fn forget_answers(&mut self) {
        (self.referred, self.met, self.dismissed) = (Configuration::default(), BTreeSet::new(), 0);
    }

    /// Everyone who might lead to the group, some of them more than once.
    pub(super) fn names<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Name> {
        let members = cx.log.configuration().everyone().chain(self.referred.everyone());
        members.map(|member| &member.name).chain(&self.links)
    }

    /// The voters that have not answered.
    pub(super) fn unmet(&self, cx: &Context) -> Vec<Name> {
        let voters = cx.log.configuration().voters.iter().map(|voter| &voter.member.name);
        voters.filter(|name| !self.met.contains(*name)).cloned().collect()
    }

    pub(super) fn report_met(&self, cx: &mut Context, leader: &Peer) {
        cx.call(leader, Call::Met(self.met.iter().take(MAX_MEMBERS).cloned().collect()));
    }

    /// Whether other voters have been referred to, and the processes of all of them are gone.
    pub(super) fn are_voters_gone(&self, cx: &Context) -> bool {
        let mut voters = self.referred.electorate().filter(|it| it.name != cx.me.name).peekable();
        voters.peek().is_some() && voters.all(|voter| self.gone.contains(&voter.name))
    }
}

//! The addresses that one group wants dialled, and when it is content with who answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use ordercast_protocol::Member;

use super::{
    channel::Channel,
    dial::{Purpose, Target, Targets, whereabouts::Whereabouts},
    hello::Hello,
    limits,
    peers::Peers,
    refusal::Refusal,
};
use crate::Address;

pub(super) struct Wants {
    configured: Vec<Target>,
    /// All the addresses that the group's names and other sources list.
    pub(super) discovered: Vec<Address>,
    pub(super) targets: BTreeMap<Target, Purpose>,
}

/// What an endpoint knows at one moment.
#[derive(Clone, Copy)]
pub(super) struct Outlook<'a> {
    pub(super) now: Instant,
    pub(super) me: &'a Hello,
    pub(super) peers: &'a Peers,
    pub(super) targets: &'a Targets,
    pub(super) whereabouts: &'a Whereabouts,
}

impl Wants {
    pub(super) fn new(configured: Vec<Target>) -> Self {
        let targets = configured.iter().map(|it| (it.clone(), Purpose::Configured)).collect();
        Self { configured, discovered: Vec::new(), targets }
    }

    /// Takes the members that the group needs, and its founders. Says whether anything has changed.
    pub(super) fn update(
        &mut self,
        Outlook { now, me, peers, whereabouts, .. }: Outlook<'_>,
        channel: &Channel,
        (contacts, founders): (&[Member], &[Member]),
    ) -> bool {
        let peer = |name| peers.get(channel.holders.get(name)?.claimant.0);
        // Nobody else can be at the address of a founder that is plainly alive there.
        let is_absent = |founder: &&Member| {
            let holder = channel.holders.get(&founder.name);
            !holder.and_then(|it| peers.get(it.claimant.0)).is_some_and(|peer| {
                peer.hello.address.as_str() == &*founder.address
                    && peer.is_heard_within(now, limits::WATCH)
            })
        };
        let ours = channel.terms.group_id;
        let rivals = (channel.holders.iter())
            .filter(|(_, holder)| holder.group.zip(ours).is_some_and(|(one, other)| one != other))
            .filter_map(|(name, _)| Some(peer(name)?.hello.address.clone()));
        // After a restart at new addresses, only these bring the members together again.
        let fellows = channel.holders.iter().filter_map(|(name, _)| peer(name));
        let fellows = fellows.filter(|peer| peer.is_heard_within(now, limits::WATCH));
        let taken = BTreeSet::from_iter(
            fellows.filter(|_| !self.discovered.is_empty()).map(|it| &it.hello.address),
        );
        let strangers = self.discovered.iter().filter(|address| !taken.contains(address)).cloned();
        let watched = (founders.iter().filter(is_absent))
            .filter_map(|founder| whereabouts.locate(founder))
            .chain(rivals)
            .chain(strangers)
            .filter(|address| *address != me.address && !address.is_wildcard())
            .map(|address| (Target { name: None, address }, Purpose::Watched));
        let contacts = contacts.iter().filter(|it| it.name != me.name).filter_map(|member| {
            let (name, address) = (Some(member.name.clone()), whereabouts.locate(member)?);
            Some((Target { name, address }, Purpose::Contact))
        });
        let mut targets = BTreeMap::new();
        targets.extend(watched.chain(contacts));
        targets.extend(self.configured.iter().map(|it| (it.clone(), Purpose::Configured)));
        std::mem::replace(&mut self.targets, targets) != self.targets
    }

    /// The targets that need a dial.
    pub(super) fn unmet<'a>(
        &'a self,
        outlook: Outlook<'a>,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Target> {
        let is_unmet = move |(target, purpose): &(&Target, &Purpose)| {
            !is_reached(outlook, channel, target, **purpose)
        };
        self.targets.iter().filter(is_unmet).map(|(target, _)| target)
    }

    /// The targets that are of no use for a reason too common to log, in words.
    pub(super) fn failures<'a>(
        &'a self,
        Outlook { peers, targets, .. }: Outlook<'a>,
        channel: &'a Channel,
    ) -> impl Iterator<Item = String> {
        let needed = self.targets.iter().filter(|(_, purpose)| **purpose != Purpose::Watched);
        needed.filter_map(|(target, _)| {
            let group = &channel.terms.group;
            let link = targets.occupant(target).and_then(|found| peers.link(found.process));
            let lacks_group = link.is_some_and(|it| it.is_listed && !it.offers.contains_key(group));
            let absence = lacks_group.then(|| Refusal::NoSuchGroup(group.clone()).to_string());
            let cause = absence.or_else(|| targets.failure(target).map(String::from))?;
            Some(format!("cannot link with {target}: {cause}"))
        })
    }
}

fn is_reached(outlook: Outlook<'_>, channel: &Channel, target: &Target, purpose: Purpose) -> bool {
    let Outlook { now, me, peers, targets, .. } = outlook;
    let occupant = targets.occupant(target);
    let hears = |found: &Hello| peers.hears(now, found.process, channel.timeouts.suspect);
    if let Some(name) = &target.name {
        // If that process lacks the group or refuses it, another link would not help.
        return channel.is_linked(now, peers, name)
            || occupant.is_some_and(|found| found.name == *name && hears(found));
    }
    let Some(found) = occupant else { return false };
    let is_me = found.process == me.process;
    if purpose == Purpose::Watched {
        return is_me || peers.hears(now, found.process, limits::WATCH);
    }
    if channel.can_deliver() {
        return is_me || hears(found);
    }
    // An address to join through may lead to this member, or to another joiner, and the next time
    // to the group.
    let may_lead_in = peers.link(found.process).is_some_and(|link| {
        let offer = link.offers.get(&channel.terms.group);
        let has_group = offer.is_some_and(|offer| offer.terms.group_id.is_some());
        !link.is_listed || has_group && channel.welcomes(found.process)
    });
    hears(found) && may_lead_in
}

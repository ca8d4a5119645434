//! One group on an endpoint, and the peers with which it is joined.
//!
//! Each side offers the group to every linked peer, and adds its verdict on the peer's offer. The
//! two are *joined* while both verdicts are welcomes. An offer is sent again whenever it changes, so
//! nothing is retried, and a refusal ends as soon as its cause does.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use ordercast_protocol::{GroupId, Level, Name, standing::Standing};
use ordercast_replica::Incompatible;

use super::{
    hello::{ChannelId, Hello, Offer, ProcessId, Terms, Verdict},
    holders::{Claimant, Holders},
    limits::{self, Timeouts},
    link::Link,
    metrics::ChannelTraffic,
    peers::Peers,
    refusal::Refusal,
    wire::{Wire, two::Control},
};
use crate::complaints::Complaints;

/// What a group is told of its peers.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum News {
    Connected(Name),
    /// The member last joined under this name has almost surely stopped.
    Gone(Name),
    /// How another member stands, whether it is joined or was refused.
    Standing(Standing),
    /// A peer refuses this member, as it has this member's name or knows another that has.
    NameInUse {
        refuser_delivers: bool,
    },
    /// The group cannot take this member's state machine.
    Incompatible(Incompatible),
    /// The endpoint is closing, so the group is to leave.
    Closing,
}

pub(super) struct Channel {
    pub(super) id: ChannelId,
    me: Name,
    pub(super) terms: Terms,
    standing: Option<Standing>,
    pub(super) level: Level,
    pub(super) timeouts: Timeouts,
    pub(super) holders: Holders,
    /// The peers that offer a group of this name.
    meetings: BTreeMap<ProcessId, Meeting>,
    pub(super) news: VecDeque<News>,
    pub(super) complaints: Complaints,
    pub(super) traffic: ChannelTraffic,
}

struct Meeting {
    /// The peer's channel, and what it was last told of that.
    answer: (ChannelId, Verdict),
    /// When the group was last told how that peer stands.
    reported: Instant,
}

impl Channel {
    pub(super) fn new(
        id: ChannelId,
        me: &Name,
        (terms, standing): (Terms, Option<Standing>),
        timeouts: Timeouts,
    ) -> Self {
        let traffic = ChannelTraffic::register(&terms.group, me);
        let (level, holders, meetings, news, complaints) = Default::default();
        let me = me.clone();
        Self {
            id,
            me,
            terms,
            standing,
            level,
            timeouts,
            holders,
            meetings,
            news,
            complaints,
            traffic,
        }
    }

    pub(super) fn can_deliver(&self) -> bool {
        self.standing.is_some_and(|standing| standing.can_deliver)
    }

    /// Whether `name` is joined, over a link that is not suspected of being half-open.
    pub(super) fn is_linked(&self, now: Instant, peers: &Peers, name: &Name) -> bool {
        self.holders.get(name).is_some_and(|holder| {
            let process = holder.claimant.0;
            peers.hears(now, process, self.timeouts.suspect)
                && peers.link(process).is_some_and(|link| link.lanes.is_open(self.id))
        })
    }

    /// Whether `process` offers this group, and is not refused.
    pub(super) fn welcomes(&self, process: ProcessId) -> bool {
        self.meetings.get(&process).is_some_and(|meeting| meeting.answer.1 == Verdict::Welcome)
    }

    /// Offers the group on a link, on which nothing has been said of it yet.
    pub(super) fn introduce(&mut self, process: ProcessId, link: &mut Link) {
        self.meetings.remove(&process);
        link.tell(self.offer_to(process));
    }

    /// Says which group this member is in, and how it stands. The peers hear of a change at once.
    pub(super) fn describe(
        &mut self,
        peers: &mut Peers,
        (group, standing): (Option<GroupId>, Option<Standing>),
    ) {
        if (group, standing) != (self.terms.group_id, self.standing) {
            (self.terms.group_id, self.standing) = (group, standing);
            self.offer_again(peers);
        }
    }

    /// Returns whether `version` is news.
    pub(super) fn set_application_version(&mut self, peers: &mut Peers, version: u32) -> bool {
        let Some(replica) = &mut self.terms.replica else { return false };
        let is_news = replica.group_version.replace(version) != Some(version);
        if is_news {
            self.offer_again(peers);
        }
        is_news
    }

    fn offer_again(&self, peers: &mut Peers) {
        peers.links_mut().for_each(|(process, link)| link.tell(self.offer_to(process)));
    }

    /// Takes the group off every link, after its last messages.
    pub(super) fn withdraw(&self, peers: &mut Peers) {
        for (_, link) in peers.links_mut() {
            link.close_lane(self.id);
            link.tell(Control::Close(self.terms.group.clone()));
        }
        self.traffic.links.set(0);
    }

    fn offer_to(&self, process: ProcessId) -> Control {
        let answer = self.meetings.get(&process).map(|meeting| meeting.answer.clone());
        let (channel, terms, standing) = (self.id, self.terms.clone(), self.standing);
        Control::Offer(Box::new(Offer { channel, terms, standing, answer }))
    }

    /// This side's verdict on the group with `terms`, on channel `theirs` of the sender of `hello`.
    pub(super) fn judge(
        &self,
        now: Instant,
        peers: &Peers,
        (hello, theirs, terms): (&Hello, ChannelId, &Terms),
    ) -> Result<(), Refusal> {
        self.terms.matches(terms, hello.name == self.me)?;
        if theirs == ChannelId::OF_WIRE_1 && self.level > Level::FIRST {
            return Err(Refusal::BelowLevel(self.level));
        }
        let claimant = (hello.process, theirs);
        // A group that cannot deliver may need the very process whose name another has taken.
        let is_needed = !self.can_deliver()
            && self.holders.is_member_displaced_by_outsider(&hello.name, claimant);
        match self.holders.is_taken(now, peers, (hello, claimant), self.timeouts.takeover) {
            true if !is_needed => Err(Refusal::Duplicate(hello.name.clone())),
            _ => Ok(()),
        }
    }

    /// Acts on an offer that `process` has just made, changed or withdrawn.
    pub(super) fn meet(&mut self, now: Instant, peers: &mut Peers, process: ProcessId) {
        self.review(now, peers, process, true);
    }

    /// Looks at every offer again, since time or a change here may have altered a verdict.
    pub(super) fn review_all(&mut self, now: Instant, peers: &mut Peers) {
        self.holders.prune(peers);
        for process in self.meetings.keys().copied().collect::<Vec<_>>() {
            self.review(now, peers, process, false);
        }
        let is_open = |process: &&ProcessId| {
            peers.link(**process).is_some_and(|link| link.lanes.is_open(self.id))
        };
        self.traffic.links.set(self.meetings.keys().filter(is_open).count() as f64);
    }

    /// Notes that the process that greeted with `hello` is gone.
    pub(super) fn mourn(&mut self, hello: &Hello) {
        if self.holders.on(hello).is_some() {
            self.news.push_back(News::Gone(hello.name.clone()));
        }
    }

    fn review(&mut self, now: Instant, peers: &mut Peers, process: ProcessId, is_new: bool) {
        let Some((peer, link)) = peers.get(process).zip(peers.link(process)) else {
            self.meetings.remove(&process);
            return;
        };
        let offer = link.offers.get(&self.terms.group);
        let hello = peer.hello.clone();
        if link.is_listed || offer.is_some() {
            self.note_closing(&hello, offer.map(|offer| offer.channel));
        }
        let Some(offer) = offer else {
            self.meetings.remove(&process);
            return self.part(peers, &hello);
        };

        let ours = self.judge(now, peers, (&hello, offer.channel, &offer.terms));
        let answer = (offer.channel, Verdict::of(&ours));
        let theirs = offer.answer.as_ref().filter(|(channel, _)| *channel == self.id);
        let decision = ours.and_then(|()| theirs.map(|(_, it)| it.decision()).transpose());
        let before = self.meetings.remove(&process);
        let is_answered = before.as_ref().is_some_and(|before| before.answer == answer);
        // An offer holds for as long as its sender is heard, so it counts as said again.
        let is_stale = |at: &Instant| now - *at >= limits::REMINDER && peer.heard > *at;
        let reported = before.map(|it| it.reported).filter(|at| !is_new && !is_stale(at));
        if reported.is_none() || !is_answered {
            self.report(now, &hello.name, offer, decision.as_ref().err());
        }
        self.meetings.insert(process, Meeting { answer, reported: reported.unwrap_or(now) });

        // A joiner may name the group that it seeks, but only a member has a standing.
        let is_member = offer.standing.is_some() || link.connection.wire == Wire::One;
        let (claimant, group) = ((process, offer.channel), offer.terms.group_id);
        let is_heard = peer.is_heard_within(now, self.timeouts.suspect);
        if !is_answered && let Some(link) = peers.link_mut(process) {
            link.tell(self.offer_to(process));
        }
        match decision {
            Ok(Some(())) if is_heard => self.join(peers, &hello.name, claimant),
            Ok(Some(())) => {}
            Ok(None) | Err(_) => self.part(peers, &hello),
        }
        if let Some(holder) = self.holders.on(&hello).filter(|it| it.claimant == claimant) {
            holder.group = group.filter(|_| is_member);
            holder.refused_since = decision.is_err().then(|| holder.refused_since.unwrap_or(now));
        }
    }

    /// A group that has stopped on a live endpoint counts as a member that has crashed.
    fn note_closing(&mut self, hello: &Hello, offered: Option<ChannelId>) {
        if let Some(holder) = self.holders.on(hello)
            && Some(holder.claimant.1) != offered
            && !std::mem::replace(&mut holder.is_closed, true)
        {
            self.news.push_back(News::Gone(hello.name.clone()));
        }
    }

    fn report(&mut self, now: Instant, peer: &Name, offer: &Offer, refusal: Option<&Refusal>) {
        let standing = offer.standing.filter(|_| self.terms.means_same_group(&offer.terms));
        self.news.extend(standing.map(News::Standing));
        let Some(refusal) = refusal else { return };
        let refuser_delivers = standing.is_some_and(|standing| standing.can_deliver);
        self.news.extend(match refusal {
            Refusal::OwnNameInUse => Some(News::NameInUse { refuser_delivers }),
            // One that cannot deliver may speak of a group that has changed, or has been replaced.
            Refusal::OwnCode(cause) if refuser_delivers => Some(News::Incompatible(cause.clone())),
            _ => None,
        });
        self.traffic.refusals.increment(1);
        self.complaints.raise(now, format!("cannot link with {peer}: {refusal}"));
    }

    fn join(&mut self, peers: &mut Peers, name: &Name, claimant @ (process, theirs): Claimant) {
        if !peers.link_mut(process).is_some_and(|link| link.lanes.open(self.id, theirs)) {
            return;
        }
        if let Some((predecessor, _)) = self.holders.bind(name.clone(), claimant) {
            if let Some(link) = peers.link_mut(predecessor).filter(|_| predecessor != process) {
                link.close_lane(self.id);
            }
            self.news.push_back(News::Gone(name.clone()));
        }
        self.traffic.connections.increment(1);
        self.news.push_back(News::Connected(name.clone()));
    }

    fn part(&self, peers: &mut Peers, hello: &Hello) {
        if let Some(link) = peers.link_mut(hello.process) {
            link.close_lane(self.id);
        }
    }
}

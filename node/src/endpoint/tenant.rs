//! What an endpoint asks of a group that runs on it, and what it offers in return.
//!
//! The endpoint's task calls its groups directly, so no task or channel lies between a frame and
//! the protocol. Nothing here waits: what a link cannot take is dropped, and the group resends it.

use std::{
    collections::VecDeque,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use ordercast_protocol::{GroupId, Level, Member, Name, Versioned, standing::Standing};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{
    channel::{Channel, News},
    connection::{Connection, Inbound},
    dial::Target,
    hello::{Plane, Terms},
    lanes::Dropped,
    limits::{self, Timeouts},
    network::Network,
    settings::Settings,
    shortcut::Shortcut,
    transfer::Upload,
    wants::Wants,
    wire::{Answer, Wire},
};
use crate::{Address, complaints};

/// The driver of one group.
pub(crate) trait Tenant: Send {
    fn handle_news(&mut self, now: Instant, news: News);

    /// An error says why no correct member could have sent it.
    fn handle_message(
        &mut self,
        now: Instant,
        from: (&Name, Plane),
        message: Inbound<'_>,
    ) -> Result<(), String>;

    /// Does a bounded amount of work. A turn follows every message and news, and every wake of `cx`.
    fn turn(&mut self, cx: &mut Context<'_>, transport: &mut Transport<'_>) -> Turn;

    /// Takes a way to get a turn without waking the endpoint's task.
    fn accept_shortcut(&mut self, _shortcut: Shortcut) {}

    /// Ends the group. `freed` resolves once its name can be used again, and so can the port if
    /// nothing else holds the endpoint.
    fn stop(self: Box<Self>, freed: oneshot::Receiver<()>);
}

/// When a group needs its next turn.
pub(crate) enum Turn {
    AtOnce,
    At(Instant),
    /// Only when it is woken.
    Woken,
    Never,
}

/// A group that is to be opened.
pub(crate) struct Tenancy {
    pub(crate) terms: Terms,
    pub(crate) standing: Option<Standing>,
    pub(crate) level: Level,
    /// What to dial for as long as it runs.
    pub(crate) targets: Vec<Target>,
    pub(crate) timeouts: Timeouts,
    pub(crate) tenant: Box<dyn Tenant>,
}

/// Someone who waits for a reply.
pub(crate) struct Operator {
    pub(super) connection: Connection,
    pub(crate) request: Bytes,
    /// Whether it may do more than ask.
    pub(crate) may_change: bool,
}

impl Operator {
    pub(crate) fn wire(&self) -> Wire {
        self.connection.wire
    }

    /// Whether it could be the member called `name`.
    pub(crate) fn may_be(&self, name: &Name) -> bool {
        self.connection.proof.allows(name).is_ok()
    }

    /// Gives a reply that data will follow.
    pub(crate) async fn upload(self, reply: Bytes) -> std::io::Result<Upload> {
        Upload::begin(self.connection, reply).await
    }
}

/// What the endpoint keeps for one group.
pub(super) struct Lodging {
    pub(super) channel: Channel,
    pub(super) wants: Wants,
    pub(super) operators: VecDeque<Operator>,
    pub(super) upkeep_at: Instant,
}

/// A group's way to the network, for the length of a turn.
pub(crate) struct Transport<'a> {
    pub(crate) now: Instant,
    pub(super) lodging: &'a mut Lodging,
    pub(super) network: &'a mut Network,
}

impl Transport<'_> {
    /// Queues `message`, or drops it if there is no link or no room.
    #[inline]
    pub(crate) fn send(
        &mut self,
        (to, plane): (&Name, Plane),
        message: impl Serialize + Versioned,
    ) {
        let Channel { id, holders, traffic, .. } = &self.lodging.channel;
        let link = holders.get(to).and_then(|it| self.network.peers.link_mut(it.claimant.0));
        match link
            .ok_or(Dropped::NoLink)
            .and_then(|link| link.send(self.now, (*id, plane), message))
        {
            Ok(()) => {}
            Err(Dropped::NoLink) => traffic.dropped_unlinked.increment(1),
            Err(Dropped::QueueFull) => traffic.dropped_queue_full.increment(1),
            Err(Dropped::Unfit(error)) => tracing::error!("dropped a message for {to}: {error}"),
        }
    }

    /// Waking another thread takes a system call, and may cost this one its processor. The peers should
    /// not have to wait for that.
    #[inline]
    pub(crate) fn wake_after_writing(&mut self, sleepers: &mut Vec<Waker>) {
        self.network.sleepers.0.append(sleepers);
    }

    /// The round trip of the empty path to the farthest peer in this group that has been timed. The
    /// links to all of them then queue as much as a window for that path.
    pub(crate) fn review_round_trip(&mut self) -> Duration {
        let processes = || self.lodging.channel.holders.iter().map(|(_, it)| it.claimant.0);
        let peers = &mut self.network.peers;
        let timed = processes().filter_map(|process| peers.link(process)?.lanes.round_trip());
        let longest = timed.max().unwrap_or_default();
        for process in processes() {
            peers
                .link_mut(process)
                .into_iter()
                .for_each(|link| link.lanes.allow_for(self.lodging.channel.id, longest));
        }
        longest
    }

    /// How many addresses this group wants a link to.
    pub(crate) fn peer_count(&self) -> usize {
        self.lodging.wants.targets.len()
    }

    /// Whether the endpoint has other groups.
    pub(crate) fn is_shared(&self) -> bool {
        self.network.budget.is_shared
    }

    /// Counts this group as busy, and gives the bytes that it may have under way.
    pub(crate) fn claim_share(&mut self) -> usize {
        self.network.budget.claim(self.now, self.lodging.channel.id)
    }

    pub(crate) fn release_share(&mut self) {
        self.network.budget.release(self.lodging.channel.id);
    }

    /// Says whether this group's log has grown lately, and gives how much of it may be in memory.
    pub(crate) fn share_log_memory(&mut self, has_grown: bool) -> u64 {
        self.network.budget.share_log_memory(self.lodging.channel.id, has_grown)
    }

    /// Says that this group has traffic, which a busy one is to leave time for.
    pub(crate) fn note_delivery(&mut self) {
        self.network.budget.note_delivery(self.now, self.lodging.channel.id);
    }

    /// Above the first level, peers of wire 1 are refused. Any other that is too low is left to the
    /// group, which can tell it why.
    pub(crate) fn set_level(&mut self, level: Level) {
        self.lodging.channel.level = level;
    }

    /// Peers whose code does not fit `version` are refused. Returns whether it is news.
    pub(crate) fn set_application_version(&mut self, version: u32) -> bool {
        self.lodging.channel.set_application_version(&mut self.network.peers, version)
    }

    /// When [`upkeep`](Self::upkeep) is next needed.
    pub(crate) fn upkeep_at(&self) -> Instant {
        self.lodging.upkeep_at
    }

    /// Says which group this member is in and how it stands, whom it needs, and who founded it.
    pub(crate) fn upkeep(
        &mut self,
        identity: (Option<GroupId>, Option<Standing>),
        contacts: &[Member],
        founders: &[Member],
    ) {
        let Self { now, lodging: Lodging { channel, wants, upkeep_at, .. }, network } = self;
        channel.describe(&mut network.peers, identity);
        channel.review_all(*now, &mut network.peers);
        if *now >= *upkeep_at {
            // A dead process is noticed again at each redial, and so is a closed group here.
            let Channel { holders, news, .. } = channel;
            let is_closed = |it: &&Member| holders.get(&it.name).is_some_and(|it| it.is_closed);
            news.extend(contacts.iter().filter(is_closed).map(|it| News::Gone(it.name.clone())));
            *upkeep_at = *now + limits::UPKEEP;
        }
        if wants.update(network.outlook(*now), channel, (contacts, founders)) {
            network.note_new_wants(*now);
        }
    }

    /// From the next upkeep on, each of `addresses` is dialled until a process answers there.
    pub(crate) fn set_discovered(&mut self, addresses: Vec<Address>) {
        self.lodging.wants.discovered = addresses;
    }

    /// What this endpoint dials with.
    pub(crate) fn settings(&self) -> Settings {
        self.network.connector.settings.clone()
    }

    pub(crate) fn next_operator(&mut self) -> Option<Operator> {
        self.lodging.operators.pop_front()
    }

    pub(crate) fn reply(&mut self, operator: Operator, reply: Bytes) {
        self.network.connector.answer(operator.connection, Answer::Reply(reply));
    }

    pub(crate) fn is_linked(&self, name: &Name) -> bool {
        self.lodging.channel.is_linked(self.now, &self.network.peers, name)
    }

    /// The peers in this group that are of the first release.
    pub(crate) fn speakers_of_wire_1(&self) -> impl Iterator<Item = &Name> {
        let wire = |process| Some(self.network.peers.link(process)?.connection.wire);
        let holders = self.lodging.channel.holders.iter();
        holders.filter(move |(_, it)| wire(it.claimant.0) == Some(Wire::One)).map(|(name, _)| name)
    }

    /// Where `member` is dialled from here, if that is known.
    pub(crate) fn locate(&self, member: &Member) -> Option<Address> {
        self.network.whereabouts.locate(member)
    }

    pub(crate) fn silent_for(&self, name: &Name) -> Option<Duration> {
        let holder = self.lodging.channel.holders.get(name)?;
        Some(self.now - holder.heard(self.network.peers.get(holder.claimant.0)?))
    }

    /// Recent refusals and faults, in words. A peer that is merely down is among them only while
    /// this member cannot deliver, as it may then be the cause.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let Lodging { channel, wants, .. } = &*self.lodging;
        let most = if channel.can_deliver() { 0 } else { complaints::MAX_DISTINCT };
        let failures = wants.failures(self.network.outlook(self.now), channel).take(most);
        let shared = self.network.connector.complaints(self.now);
        channel.complaints.current(self.now).chain(shared).chain(failures).collect()
    }
}

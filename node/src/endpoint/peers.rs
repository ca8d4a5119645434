//! The process behind each name, and the one link to it.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use ordercast_protocol::{GroupId, Member, Name, Versioned, standing::Standing};
use serde::Serialize;

use super::{
    Hello, Refusal, Timeouts,
    connection::Connection,
    handshake::Candidate,
    limits,
    whereabouts::{self, Sighting},
    wire::{self, Frame, Wire},
};
use crate::{Address, Keyring, endpoint::metrics::Traffic};

pub(super) struct Peers {
    by_name: BTreeMap<Name, Peer>,
    traffic: Traffic,
    timeouts: Timeouts,
    /// Standings that arrived since the owner last looked.
    pub(super) standings: Vec<Standing>,
    /// Likewise, what peers have said of where others listen.
    pub(super) hearsay: Vec<Sighting>,
    /// Links that ended since the owner last looked, and why.
    pub(super) closed: Vec<(Name, io::Error)>,
}

struct Peer {
    process: u64,
    /// The processes that had this name before, latest last.
    displaced: Vec<Displaced>,
    /// The group that it last said it is in.
    group: Option<GroupId>,
    advertised: Address,
    /// Where a dial from here last reached that process.
    dialled: Option<Address>,
    /// When any bytes last came. On a slow link, one frame can take longer than any timeout.
    heard: Instant,
    /// A redial has shown that the process is no longer there.
    gone: bool,
    link: Option<Link>,
}

#[derive(PartialEq)]
struct Displaced {
    process: u64,
    was_member: bool,
}

struct Link {
    connection: Connection,
    /// Where its other end is.
    host: Option<IpAddr>,
    rank: Rank,
    since: Instant,
    /// When a frame was last queued.
    used: Instant,
}

/// When two processes make several links at once, both keep the one of the highest rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    dialled_by_first_name: bool,
    attempt: u64,
}

/// What a new link meant for its name.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Installed {
    Linked,
    /// Another process had the name before.
    TookOver,
    /// A better link had just been made, and stays.
    Outranked,
}

impl Peer {
    fn is_heard_within(&self, now: Instant, span: Duration) -> bool {
        self.link.is_some() && now - self.heard < span
    }

    /// A closed link alone does not free the name, or a duplicate could slip in during a redial.
    /// But only a successor can have the same address.
    fn keeps_name_from(&self, now: Instant, other: &Hello, takeover: Duration) -> bool {
        let holds = now - self.heard < takeover
            && (self.link.is_some() || self.advertised != other.address);
        // One that was only paused would otherwise take the name back at its successor's first pause.
        let was_displaced = self.displaced.iter().any(|old| old.process == other.process);
        self.process != other.process && !self.gone && (holds || was_displaced)
    }
}

impl Link {
    fn has_room(&self) -> bool {
        self.connection.queued_bytes() < limits::QUEUE_BYTES
    }
}

impl Peers {
    pub(super) fn new(traffic: Traffic, timeouts: Timeouts) -> Self {
        let (by_name, standings, hearsay, closed) = Default::default();
        Self { by_name, traffic, timeouts, standings, hearsay, closed }
    }

    /// Whether `name` has a link that is not suspected of being half-open.
    pub(super) fn is_live(&self, now: Instant, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|peer| peer.is_heard_within(now, self.timeouts.suspect))
    }

    /// Whether this very process is linked as `name`, and was heard within `span`.
    pub(super) fn hears(&self, now: Instant, name: &Name, process: u64, span: Duration) -> bool {
        let peer = self.by_name.get(name);
        peer.is_some_and(|peer| peer.process == process && peer.is_heard_within(now, span))
    }

    /// Whether `member` is at its address and plainly alive, so that nobody else can be there.
    pub(super) fn occupies(&self, now: Instant, member: &Member) -> bool {
        self.by_name.get(&member.name).is_some_and(|peer| {
            peer.advertised.as_str() == &*member.address && peer.is_heard_within(now, limits::WATCH)
        })
    }

    /// Where the linked peers listen that advertise a wildcard.
    pub(super) fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.by_name.iter().filter_map(|(name, peer)| {
            let address = whereabouts::sight(&peer.advertised, peer.link.as_ref()?.host?)?;
            Some((name.clone(), address))
        })
    }

    /// Whether `hello` is from a member whose name went to a process that is in no group.
    pub(super) fn is_member_displaced_by_outsider(&self, hello: &Hello) -> bool {
        let was_member = Displaced { process: hello.process, was_member: true };
        let holder = self.by_name.get(&hello.name);
        holder
            .is_some_and(|holder| holder.group.is_none() && holder.displaced.contains(&was_member))
    }

    /// Where the peers listen that have turned out to be in another group than `ours`.
    pub(super) fn rivals(&self, ours: Option<GroupId>) -> impl Iterator<Item = Address> {
        let rivals = self.by_name.values().filter(move |peer| differ(peer.group, ours));
        rivals.map(|peer| peer.advertised.clone())
    }

    pub(super) fn last_heard(&self, name: &Name) -> Option<Instant> {
        self.by_name.get(name).map(|peer| peer.heard)
    }

    pub(super) fn has_room_for(&self, now: Instant, hello: &Hello) -> Result<(), Refusal> {
        match self.by_name.get(&hello.name) {
            Some(peer) if peer.keeps_name_from(now, hello, self.timeouts.takeover) => {
                Err(Refusal::Duplicate(hello.name.clone()))
            }
            None if self.by_name.values().filter(|p| p.link.is_some()).count() >= limits::LINKS => {
                Err(Refusal::Crowded)
            }
            _ => Ok(()),
        }
    }

    /// Makes `candidate` the link of its name. `dialled` is set if this side dialled.
    pub(super) fn install(
        &mut self,
        now: Instant,
        me: &Name,
        Candidate { connection, hello, attempt, standing }: Candidate,
        dialled: Option<Address>,
    ) -> Installed {
        let rank = Rank { dialled_by_first_name: dialled.is_some() == (*me < hello.name), attempt };
        let known = self.by_name.remove(&hello.name);
        let took_over = known.as_ref().is_some_and(|known| known.process != hello.process);
        let (old, dialled, displaced) = match known {
            Some(known) if !took_over => (known.link, dialled.or(known.dialled), known.displaced),
            Some(Peer { process, group, mut displaced, .. }) => {
                displaced.retain(|old| old.process != hello.process);
                displaced.drain(..displaced.len().saturating_sub(limits::DISPLACED - 1));
                displaced.push(Displaced { process, was_member: group.is_some() });
                (None, dialled, displaced)
            }
            None => (None, dialled, Vec::new()),
        };
        // Nobody dials over a link that works, so an old link is broken, whatever its rank.
        let better = old.filter(|old| old.rank > rank && now - old.since < self.timeouts.suspect);
        let installed = match better {
            Some(_) => Installed::Outranked,
            None if took_over => Installed::TookOver,
            None => Installed::Linked,
        };
        if self.by_name.len() >= 2 * limits::LINKS {
            self.by_name.retain(|_, peer| peer.link.is_some());
        }
        let host = connection.peer_addr().ok().map(|address| address.ip().to_canonical());
        // A joiner may greet with the group that it seeks, but only a member has a standing.
        let group = hello.group_id.filter(|_| standing.is_some() || connection.wire == Wire::One);
        let link = better.or(Some(Link { connection, host, rank, since: now, used: now }));
        let (process, advertised) = (hello.process, hello.address);
        let peer =
            Peer { process, displaced, group, advertised, dialled, heard: now, gone: false, link };
        self.by_name.insert(hello.name, peer);
        installed
    }

    /// Notes that `address` refused a dial, or was answered by process `found`. Gives the peers
    /// that were there before, and are now taken to be gone.
    pub(super) fn vacated(
        &mut self,
        now: Instant,
        address: &Address,
        found: Option<u64>,
    ) -> impl Iterator<Item = Name> {
        let suspect = self.timeouts.suspect;
        self.by_name.iter_mut().filter_map(move |(name, peer)| {
            let was_there = peer.advertised == *address || peer.dialled.as_ref() == Some(address);
            let gone =
                was_there && found != Some(peer.process) && !peer.is_heard_within(now, suspect);
            peer.gone |= gone;
            gone.then(|| name.clone())
        })
    }

    /// Hands every message that has arrived to `take`. Returns whether more may be ready at once.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        mut take: impl FnMut(&Name, &[u8]),
    ) -> bool {
        let mut more = false;
        each_link(&mut self.by_name, &mut self.closed, |name, link, Seen { heard, group }| {
            let (filled, wire) = (link.connection.fill(cx), link.connection.wire);
            let (mut told, mut seen) = (None, Vec::new());
            let mut sort = |frame: &[u8]| {
                match Frame::parse(wire, frame)? {
                    Frame::Message(message) => take(name, message),
                    Frame::Standing(standing) => told = Some(standing),
                    Frame::Sightings(sightings) => seen = sightings,
                    Frame::Keepalive => {}
                }
                io::Result::Ok(())
            };
            while let Some(sorted) = link.connection.next_frame(limits::FRAME_BYTES, &mut sort)? {
                sorted?;
            }
            // Of several that waited in the socket, only the latest still holds.
            if let Some(standing) = told {
                *group = standing.map(|standing| standing.group);
                self.standings.extend(standing);
            }
            if let Some(host) = link.host.filter(|_| !seen.is_empty()) {
                let seen = seen.into_iter().take(limits::LINKS);
                self.hearsay.extend(seen.map(|seen| whereabouts::as_seen_from_here(seen, host)));
            }
            let filled = filled?;
            if filled.bytes > 0 {
                *heard = now;
                self.traffic.received_bytes.increment(filled.bytes as u64);
            }
            more |= filled.more;
            Ok(())
        });
        more
    }

    /// Queues `message`, or drops it if there is no link or no room. The layers repair loss.
    pub(super) fn send(&mut self, now: Instant, to: &Name, message: impl Serialize + Versioned) {
        let Some(link) = self.by_name.get_mut(to).and_then(|peer| peer.link.as_mut()) else {
            return self.traffic.dropped_unlinked.increment(1);
        };
        if !link.has_room() {
            return self.traffic.dropped_queue_full.increment(1);
        }
        let queued = match link.connection.wire {
            Wire::Two => link.connection.queue(&(wire::MESSAGE, message)),
            Wire::One => match message.for_wire_1() {
                Some(message) => link.connection.queue(&message),
                None => return,
            },
        };
        link.used = now;
        if let Err(error) = queued {
            tracing::error!("dropped a message for {to}: {error}");
        }
    }

    /// Tells this process's standing and sightings to every peer that can read them.
    pub(super) fn announce(&mut self, standing: Option<Standing>) {
        let sightings: Vec<_> = self.sightings().collect();
        each_link(&mut self.by_name, &mut self.closed, |_, link, _| {
            if link.connection.wire >= Wire::Two && link.has_room() {
                link.connection.queue(&(wire::STANDING, standing))?;
                if !sightings.is_empty() {
                    link.connection.queue(&(wire::SIGHTINGS, &sightings))?;
                }
            }
            Ok(())
        });
    }

    /// Writes each link's batch, as far as its socket takes it.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>) {
        each_link(&mut self.by_name, &mut self.closed, |_, Link { connection, .. }, _| {
            let queued = connection.queued_bytes();
            if queued > 0 {
                if let Poll::Ready(Err(error)) = connection.poll_flush(cx) {
                    return Err(error);
                }
                let sent = queued.saturating_sub(connection.queued_bytes());
                self.traffic.sent_bytes.increment(sent as u64);
            }
            Ok(())
        });
    }

    /// Sends keepalives, and closes links that are silent, whose key is gone, or whose other end is
    /// in another group than `ours`.
    pub(super) fn inspect(&mut self, now: Instant, keys: Option<&Keyring>, ours: Option<GroupId>) {
        let secrets = keys.map(Keyring::link_secrets).unwrap_or_default();
        each_link(&mut self.by_name, &mut self.closed, |_, link, Seen { heard, group }| {
            if now - *heard >= self.timeouts.dead {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it has gone silent"));
            }
            if link.connection.secret().is_some_and(|secret| !secrets.contains(secret)) {
                return Err(io::Error::other("its key was withdrawn"));
            }
            if differ(*group, ours) {
                return Err(io::Error::other("it is in another group now"));
            }
            if now - link.used >= limits::UPKEEP / 2 && link.connection.queued_bytes() == 0 {
                link.used = now;
                link.connection.queue(&())?;
            }
            Ok(())
        });
        let memory = limits::MEMORY.max(self.timeouts.dead);
        self.by_name.retain(|_, peer| now - peer.heard < memory);
        let links = self.by_name.values().filter(|peer| peer.link.is_some()).count();
        self.traffic.links.set(links as f64);
    }

    pub(super) fn into_connections(self) -> impl Iterator<Item = Connection> {
        self.by_name.into_values().filter_map(|peer| Some(peer.link?.connection))
    }
}

/// What a link has shown of its peer.
struct Seen<'a> {
    heard: &'a mut Instant,
    group: &'a mut Option<GroupId>,
}

/// Closes each link for which `visit` fails.
fn each_link(
    by_name: &mut BTreeMap<Name, Peer>,
    closed: &mut Vec<(Name, io::Error)>,
    mut visit: impl FnMut(&Name, &mut Link, Seen<'_>) -> io::Result<()>,
) {
    for (name, Peer { link: slot, heard, group, .. }) in by_name {
        if let Some(link) = slot
            && let Err(error) = visit(name, link, Seen { heard, group })
        {
            *slot = None;
            closed.push((name.clone(), error));
        }
    }
}

fn differ(theirs: Option<GroupId>, ours: Option<GroupId>) -> bool {
    theirs.zip(ours).is_some_and(|(theirs, ours)| theirs != ours)
}

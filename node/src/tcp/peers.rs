//! The process behind each name, and the one link to it.

use std::{
    collections::BTreeMap,
    io,
    task::{Context, Poll},
    time::Instant,
};

use ordercast_protocol::Name;
use serde::Serialize;

use super::{Hello, Refusal, connection::Connection, handshake::Candidate, limits};
use crate::{Address, Keyring, metrics::Traffic};

pub(super) struct Peers {
    by_name: BTreeMap<Name, Peer>,
    traffic: Traffic,
    /// Links that ended since the owner last looked, and why.
    pub(super) closed: Vec<(Name, io::Error)>,
}

struct Peer {
    process: u64,
    advertised: Address,
    /// Where a dial from here last reached that process.
    dialled: Option<Address>,
    heard: Instant,
    /// A redial has shown that the process is no longer there.
    gone: bool,
    link: Option<Link>,
}

struct Link {
    connection: Connection,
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
    fn is_live(&self, now: Instant) -> bool {
        self.link.is_some() && now - self.heard < limits::SUSPECT
    }

    /// A closed link alone does not free the name, or a duplicate could slip in during a redial.
    /// But only a successor can have the same address.
    fn keeps_name_from(&self, now: Instant, other: &Hello) -> bool {
        self.process != other.process
            && !self.gone
            && now - self.heard < limits::TAKEOVER
            && (self.link.is_some() || self.advertised != other.address)
    }
}

impl Peers {
    pub(super) fn new(traffic: Traffic) -> Self {
        Self { by_name: BTreeMap::new(), traffic, closed: Vec::new() }
    }

    /// Whether `name` has a link that is not suspected of being half-open.
    pub(super) fn is_live(&self, now: Instant, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|peer| peer.is_live(now))
    }

    pub(super) fn last_heard(&self, name: &Name) -> Option<Instant> {
        self.by_name.get(name).map(|peer| peer.heard)
    }

    pub(super) fn has_room_for(&self, now: Instant, hello: &Hello) -> Result<(), Refusal> {
        match self.by_name.get(&hello.name) {
            Some(peer) if peer.keeps_name_from(now, hello) => {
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
        Candidate { connection, hello, attempt }: Candidate,
        dialled: Option<Address>,
    ) -> Installed {
        let rank = Rank { dialled_by_first_name: dialled.is_some() == (*me < hello.name), attempt };
        let known = self.by_name.remove(&hello.name);
        let took_over = known.as_ref().is_some_and(|known| known.process != hello.process);
        let (old, dialled) = match known {
            Some(known) if !took_over => (known.link, dialled.or(known.dialled)),
            _ => (None, dialled),
        };
        // Nobody dials over a link that works, so an old link is broken, whatever its rank.
        let better = old.filter(|old| old.rank > rank && now - old.since < limits::SUSPECT);
        let installed = match better {
            Some(_) => Installed::Outranked,
            None if took_over => Installed::TookOver,
            None => Installed::Linked,
        };
        if self.by_name.len() >= 2 * limits::LINKS {
            self.by_name.retain(|_, peer| peer.link.is_some());
        }
        let link = better.or(Some(Link { connection, rank, since: now, used: now }));
        let (process, advertised) = (hello.process, hello.address);
        let peer = Peer { process, advertised, dialled, heard: now, gone: false, link };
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
        self.by_name.iter_mut().filter_map(move |(name, peer)| {
            let was_there = peer.advertised == *address || peer.dialled.as_ref() == Some(address);
            let gone = was_there && found != Some(peer.process) && !peer.is_live(now);
            peer.gone |= gone;
            gone.then(|| name.clone())
        })
    }

    /// Hands every frame that has arrived to `take`. Returns whether more may be ready at once.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        mut take: impl FnMut(&Name, &[u8]),
    ) -> bool {
        let mut more = false;
        self.each_link(|name, link, heard, traffic| {
            let filled = link.connection.fill(cx);
            let mut skip_keepalive = |frame: &[u8]| {
                if !frame.is_empty() {
                    take(name, frame);
                }
            };
            while link.connection.next_frame(limits::FRAME_BYTES, &mut skip_keepalive)?.is_some() {
                *heard = now;
            }
            let filled = filled?;
            if filled.bytes > 0 {
                traffic.received_bytes.increment(filled.bytes as u64);
            }
            more |= filled.more;
            Ok(())
        });
        more
    }

    /// Queues `message`, or drops it if there is no link or no room. The layers repair loss.
    pub(super) fn send(&mut self, now: Instant, to: &Name, message: &impl Serialize) {
        let Some(link) = self.by_name.get_mut(to).and_then(|peer| peer.link.as_mut()) else {
            return self.traffic.dropped_unlinked.increment(1);
        };
        if link.connection.queued_bytes() >= limits::QUEUE_BYTES {
            return self.traffic.dropped_queue_full.increment(1);
        }
        link.used = now;
        if let Err(error) = link.connection.queue(message) {
            tracing::error!("dropped a message for {to}: {error}");
        }
    }

    /// Writes each link's batch, as far as its socket takes it.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>) {
        self.each_link(|_, Link { connection, .. }, _, traffic| {
            let queued = connection.queued_bytes();
            if queued > 0 {
                if let Poll::Ready(Err(error)) = connection.poll_flush(cx) {
                    return Err(error);
                }
                let sent = queued.saturating_sub(connection.queued_bytes());
                traffic.sent_bytes.increment(sent as u64);
            }
            Ok(())
        });
    }

    /// Sends keepalives, and closes links that are silent or whose key is gone.
    pub(super) fn inspect(&mut self, now: Instant, keys: Option<&Keyring>) {
        let secrets = keys.map(Keyring::link_secrets).unwrap_or_default();
        self.each_link(|_, link, heard, _| {
            if now - *heard >= limits::DEAD {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it has gone silent"));
            }
            if link.connection.secret().is_some_and(|secret| !secrets.contains(secret)) {
                return Err(io::Error::other("its key was withdrawn"));
            }
            if now - link.used >= limits::UPKEEP / 2 && link.connection.queued_bytes() == 0 {
                link.used = now;
                link.connection.queue(&())?;
            }
            Ok(())
        });
        self.by_name.retain(|_, peer| now - peer.heard < limits::MEMORY);
        let links = self.by_name.values().filter(|peer| peer.link.is_some()).count();
        self.traffic.links.set(links as f64);
    }

    pub(super) fn into_connections(self) -> impl Iterator<Item = Connection> {
        self.by_name.into_values().filter_map(|peer| Some(peer.link?.connection))
    }

    /// Closes each link for which `visit` fails.
    fn each_link(
        &mut self,
        mut visit: impl FnMut(&Name, &mut Link, &mut Instant, &Traffic) -> io::Result<()>,
    ) {
        for (name, peer) in &mut self.by_name {
            if let Some(link) = &mut peer.link
                && let Err(error) = visit(name, link, &mut peer.heard, &self.traffic)
            {
                peer.link = None;
                self.closed.push((name.clone(), error));
            }
        }
    }
}

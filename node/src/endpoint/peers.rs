//! The other processes, and whether each is alive. That is judged once, for all groups.

use std::{
    collections::BTreeMap,
    io,
    task::Context,
    time::{Duration, Instant},
};

use ordercast_protocol::Name;

use super::{
    connection::{Connection, Inbound},
    dial::whereabouts::{self, Sighting},
    hello::{ChannelId, Hello, Plane, ProcessId},
    limits::{self, Timeouts},
    link::Link,
    metrics::Traffic,
    refusal::Refusal,
    secure::Credentials,
    wire::two::Control,
};
use crate::Address;

pub(super) struct Peers {
    by_process: BTreeMap<ProcessId, Peer>,
    /// It is written to first. A write takes microseconds, and whoever spoke last most likely waits:
    /// a sender for its message's place, or a leader for an acknowledgement.
    last_heard: Option<ProcessId>,
    traffic: Traffic,
    /// Links that ended since the owner last looked, and why.
    pub(super) closed: Vec<(Hello, io::Error)>,
}

pub(super) struct Peer {
    pub(super) hello: Hello,
    /// Where a dial for its name last reached it. Any other address may stand for several members.
    dialled: Option<Address>,
    /// When any bytes last came. On a slow link, one frame can take longer than any timeout.
    pub(super) heard: Instant,
    /// When a redial last showed that it is no longer there.
    missed: Option<Instant>,
    pub(super) link: Option<Link>,
}

impl Peer {
    pub(super) fn is_gone(&self) -> bool {
        self.missed >= Some(self.heard)
    }

    pub(super) fn is_heard_within(&self, now: Instant, span: Duration) -> bool {
        self.link.is_some() && now - self.heard < span
    }

    /// Whether it has a group in common with this endpoint.
    fn is_fellow(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.lanes.is_empty())
    }

    /// Closes the link if `visit` fails.
    fn visit<T>(
        &mut self,
        closed: &mut Vec<(Hello, io::Error)>,
        visit: impl FnOnce(&Name, &mut Link, &mut Instant) -> io::Result<T>,
    ) -> Option<T> {
        match visit(&self.hello.name, self.link.as_mut()?, &mut self.heard) {
            Ok(outcome) => return Some(outcome),
            Err(error) => closed.push((self.hello.clone(), error)),
        }
        self.link = None;
        None
    }
}

impl Peers {
    pub(super) fn new(traffic: Traffic) -> Self {
        Self { by_process: BTreeMap::new(), last_heard: None, traffic, closed: Vec::new() }
    }

    pub(super) fn get(&self, process: ProcessId) -> Option<&Peer> {
        self.by_process.get(&process)
    }

    pub(super) fn link(&self, process: ProcessId) -> Option<&Link> {
        self.get(process)?.link.as_ref()
    }

    #[inline]
    pub(super) fn link_mut(&mut self, process: ProcessId) -> Option<&mut Link> {
        self.by_process.get_mut(&process)?.link.as_mut()
    }

    pub(super) fn links(&self) -> impl Iterator<Item = (&Hello, &Link)> {
        self.by_process.values().filter_map(|peer| Some((&peer.hello, peer.link.as_ref()?)))
    }

    pub(super) fn links_mut(&mut self) -> impl Iterator<Item = (ProcessId, &mut Link)> {
        self.by_process.iter_mut().filter_map(|(id, peer)| Some((*id, peer.link.as_mut()?)))
    }

    /// Whether `process` is linked, and was heard within `span`.
    pub(super) fn hears(&self, now: Instant, process: ProcessId, span: Duration) -> bool {
        self.get(process).is_some_and(|peer| peer.is_heard_within(now, span))
    }

    /// Whether a process called `name` has a group in common with this one, and was heard lately.
    pub(super) fn hears_fellow(&self, now: Instant, name: &Name, span: Duration) -> bool {
        let mut namesakes = self.by_process.values().filter(|peer| peer.hello.name == *name);
        namesakes.any(|peer| peer.is_fellow() && peer.is_heard_within(now, span))
    }

    /// The [round trip](super::lanes::Lanes::round_trip) to the farthest fellow member, or
    /// [`Duration::MAX`] if one has not been timed.
    pub(super) fn longest_round_trip(&self) -> Duration {
        let lanes = self.links().map(|(_, link)| &link.lanes).filter(|lanes| !lanes.is_empty());
        lanes.map(|lanes| lanes.round_trip().unwrap_or(Duration::MAX)).max().unwrap_or_default()
    }

    /// Where the fellow members listen that advertise a wildcard.
    pub(super) fn sightings(&self) -> impl Iterator<Item = Sighting> {
        self.links().filter(|(_, link)| !link.lanes.is_empty()).filter_map(|(hello, link)| {
            Some((hello.name.clone(), whereabouts::sight(&hello.address, link.connection.host)?))
        })
    }

    pub(super) fn has_room_for(&self, hello: &Hello) -> Result<(), Refusal> {
        match self.get(hello.process) {
            Some(known) if known.hello.name != hello.name => Err(Refusal::Stranger),
            None if self.links().count() >= limits::LINKS => Err(Refusal::Crowded),
            _ => Ok(()),
        }
    }

    /// Makes `link` the one to its process, unless a better one has just been made. `dialled` is
    /// set if this side dialled it by name.
    pub(super) fn install(
        &mut self,
        (hello, link): (Hello, Link),
        dialled: Option<Address>,
        suspect: Duration,
    ) -> bool {
        if self.by_process.len() >= 2 * limits::LINKS {
            self.by_process.retain(|_, peer| peer.link.is_some());
        }
        let (now, process) = (link.since, hello.process);
        let (old, dialled) = match self.by_process.remove(&process) {
            Some(known) => (known.link, dialled.or(known.dialled)),
            None => (None, dialled),
        };
        // Nobody dials over a link that works, so an old link is broken, whatever its rank.
        let better = old.filter(|old| old.rank > link.rank && now - old.since < suspect);
        let is_installed = better.is_none();
        let link = better.or(Some(link));
        self.by_process.insert(process, Peer { hello, dialled, heard: now, missed: None, link });
        is_installed
    }

    /// Notes that `address` refused a dial, or was answered by process `found`. Gives the peers
    /// that were there before, and are now taken to be gone.
    pub(super) fn vacated(
        &mut self,
        now: Instant,
        (address, found): (&Address, Option<ProcessId>),
        suspect: Duration,
    ) -> Vec<Hello> {
        let gone = self.by_process.values_mut().filter(|peer| {
            (peer.hello.address == *address || peer.dialled.as_ref() == Some(address))
                && found != Some(peer.hello.process)
                && !peer.is_heard_within(now, suspect)
        });
        let note = |peer: &mut Peer| {
            peer.missed = Some(now);
            peer.hello.clone()
        };
        gone.map(note).collect()
    }

    /// Reads from every link, and hands the messages to `take`. A link stops at a frame for the
    /// endpoint, which goes into `controls`: handle that, and go on with [`resume`](Self::resume).
    /// Returns whether more may be ready at once.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        controls: &mut Vec<(ProcessId, Control)>,
        mut take: impl FnMut(&Name, (ChannelId, Plane), Inbound<'_>),
    ) -> bool {
        let mut more = false;
        for (process, peer) in &mut self.by_process {
            peer.visit(&mut self.closed, |name, link, heard| {
                let Some(mut cx) = link.readable.take(cx) else { return Ok(()) };
                let filled = link.connection.fill(&mut cx);
                if !filled.as_ref().is_ok_and(|filled| !filled.more) {
                    link.readable.set();
                }
                let control = link.next_control(now, |to, message| take(name, to, message))?;
                match filled {
                    Ok(filled) if filled.bytes > 0 => {
                        (*heard, more) = (now, more || filled.more);
                        self.last_heard = Some(*process);
                        self.traffic.received_bytes.increment(filled.bytes as u64);
                    }
                    // What came before the end is still good, and the next read finds the end again.
                    Err(_) if control.is_some() => more = true,
                    Err(error) => return Err(error),
                    Ok(_) => {}
                }
                controls.extend(control.map(|control| (*process, control)));
                Ok(())
            });
        }
        more
    }

    /// Goes on with what has been read from `process`, up to the next frame for the endpoint.
    pub(super) fn resume(
        &mut self,
        now: Instant,
        process: ProcessId,
        mut take: impl FnMut(&Name, (ChannelId, Plane), Inbound<'_>),
    ) -> Option<Control> {
        self.by_process.get_mut(&process)?.visit(&mut self.closed, |name, link, _| {
            link.next_control(now, |to, message| take(name, to, message))
        })?
    }

    /// Writes each link's batch, as far as its socket takes it.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>, now: Instant) {
        let mut flush = |peer: &mut Peer| {
            if let Some(sent @ 1..) = peer.visit(&mut self.closed, |_, link, _| link.flush(cx, now))
            {
                self.traffic.sent_bytes.increment(sent as u64);
            }
        };
        let first = self.last_heard;
        first.and_then(|it| self.by_process.get_mut(&it)).into_iter().for_each(&mut flush);
        let others = self.by_process.iter_mut().filter(|(process, _)| Some(**process) != first);
        others.for_each(|(_, peer)| flush(peer));
    }

    /// Sends keepalives, and closes links that are silent, or would no longer be admitted.
    pub(super) fn inspect(&mut self, now: Instant, own: &Credentials, timeouts: Timeouts) {
        for peer in self.by_process.values_mut() {
            peer.visit(&mut self.closed, |_, link, heard| {
                if now - *heard >= timeouts.dead {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "it has gone silent"));
                }
                link.connection.proof.renew(now, own).map_err(io::Error::other)?;
                link.keep_up(now)
            });
        }
        let memory = limits::MEMORY.max(timeouts.dead);
        self.by_process.retain(|_, peer| now - peer.heard < memory);
    }

    pub(super) fn into_connections(self) -> impl Iterator<Item = Connection> {
        self.by_process.into_values().filter_map(|peer| Some(peer.link?.connection))
    }
}

//! The TCP transport: one link for each name, made again whenever it breaks.
//!
//! The driver polls the sockets itself, so no task or channel lies between a frame and the layer.
//! Nothing here waits: what a link cannot take is dropped and counted, and the layers resend it.

mod cipher;
mod complaints;
mod connection;
#[cfg(fuzzing)]
pub mod fuzzing;
mod greeting;
mod handshake;
mod limits;
mod peers;
mod targets;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    fmt, io,
    net::IpAddr,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use ordercast_protocol::{GroupId, Member, Name};
use serde::Serialize;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};

pub(crate) use self::{
    complaints::Complaints,
    greeting::{Hello, Refusal, Reply, Request},
    handshake::ask,
    targets::Target,
};
use self::{
    connection::Connection,
    handshake::{Candidate, Progress},
    peers::{Installed, Peers},
    targets::Targets,
};
use crate::{Keyring, metrics::Traffic};

/// Few enough that a member's handshake gets its turns before a flood can evict it.
const ACCEPTS_PER_TURN: usize = 8;
/// How long the last frames may take to leave.
const LINGER: Duration = Duration::from_millis(200);

/// What the transport tells the driver.
pub(crate) enum News {
    Connected(Name),
    /// The process last linked under this name is almost surely gone.
    Gone(Name),
    /// A peer knows another live process by this member's name.
    NameInUse,
    Request(Operator, Request),
}

/// Someone who waits for a [`Reply`].
pub(crate) struct Operator(Box<Connection>, Origin);

/// Where a connection came from.
#[derive(Clone)]
enum Origin {
    Dialled(Target),
    Accepted(IpAddr),
}

pub(crate) struct Transport {
    me: Hello,
    keys: Option<Keyring>,
    listener: TcpListener,
    /// Cleared until the next upkeep when accepting fails, as it does without file descriptors.
    accepting: bool,
    handshakes: JoinSet<(Origin, Progress)>,
    /// The handshakes of accepted connections, oldest first.
    pending: VecDeque<AbortHandle>,
    attempts: u64,
    targets: Targets,
    peers: Peers,
    news: VecDeque<News>,
    upkeep_at: Instant,
    traffic: Traffic,
    /// Kept apart, so that strangers cannot crowd out what is said about members.
    about_peers: Complaints,
    about_strangers: Complaints,
}

impl Transport {
    pub(crate) fn new(
        listener: TcpListener,
        me: Hello,
        keys: Option<Keyring>,
        configured: Vec<Target>,
    ) -> Self {
        let traffic = Traffic::register(&me.group, &me.name);
        Self {
            me,
            keys,
            listener,
            accepting: true,
            handshakes: JoinSet::new(),
            pending: VecDeque::new(),
            attempts: 0,
            targets: Targets::new(configured),
            peers: Peers::new(traffic.clone()),
            news: VecDeque::new(),
            upkeep_at: Instant::now(),
            traffic,
            about_peers: Complaints::default(),
            about_strangers: Complaints::default(),
        }
    }

    pub(crate) fn me(&self) -> &Hello {
        &self.me
    }

    pub(crate) fn is_linked(&self, now: Instant, name: &Name) -> bool {
        self.peers.is_live(now, name)
    }

    pub(crate) fn silent_for(&self, now: Instant, name: &Name) -> Option<Duration> {
        self.peers.last_heard(name).map(|heard| now - heard)
    }

    /// Recent refusals and faults, in words.
    pub(crate) fn complaints(&self, now: Instant) -> Vec<String> {
        self.about_peers.current(now).chain(self.about_strangers.current(now)).collect()
    }

    /// Hands each frame that has arrived to `take`, which may reject it, and advances handshakes.
    /// Returns whether more may be ready at once; otherwise `cx` is woken when there is.
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        mut take: impl FnMut(&Name, &[u8]) -> Result<(), String>,
    ) -> bool {
        let more = self.peers.receive(cx, now, |name, frame| {
            if let Err(fault) = take(name, frame) {
                self.traffic.invalid_messages.increment(1);
                self.about_peers.raise(now, format!("ignored a message from {name}: {fault}"));
            }
        });
        self.note_closed_links(now);
        let mut more = self.accept(cx, now) || more;
        while let Poll::Ready(Some(finished)) = self.handshakes.poll_join_next(cx) {
            // The only error is that of an evicted handshake.
            if let Ok((origin, progress)) = finished {
                self.advance(now, origin, progress);
                // A new link has not been polled yet.
                more = true;
            }
        }
        more
    }

    pub(crate) fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    pub(crate) fn reply(&mut self, Operator(connection, origin): Operator, reply: Reply) {
        self.spawn(origin, handshake::answer(*connection, reply));
    }

    pub(crate) fn send(&mut self, now: Instant, to: &Name, message: &impl Serialize) {
        self.peers.send(now, to, message);
    }

    pub(crate) fn flush(&mut self, cx: &mut Context<'_>, now: Instant) {
        self.peers.flush(cx);
        self.note_closed_links(now);
    }

    /// When [`upkeep`](Self::upkeep) is next needed.
    pub(crate) fn upkeep_at(&self) -> Instant {
        self.upkeep_at
    }

    /// Inspects the links, and dials whoever lacks one. Call [`receive`](Self::receive) soon after.
    pub(crate) fn upkeep(&mut self, now: Instant, group: Option<GroupId>, contacts: Vec<Member>) {
        self.me.group_id = group;
        self.accepting = true;
        self.peers.inspect(now, self.keys.as_ref());
        self.note_closed_links(now);

        let others = contacts.into_iter().filter(|member| member.name != self.me.name);
        let target = |member: Member| {
            Some(Target { address: member.address.parse().ok()?, name: Some(member.name) })
        };
        let reachable = others.filter_map(target).filter(|target| !target.address.is_wildcard());
        self.targets.set_contacts(reachable.collect());

        let mut due = Vec::new();
        let is_linked = |name: &Name| *name == self.me.name || self.peers.is_live(now, name);
        let redial_at = self.targets.dial_due(now, is_linked, |target| due.push(target.clone()));
        for target in due {
            self.attempts += 1;
            let (to, keys, me) = (target.address.clone(), self.keys.clone(), self.me.clone());
            self.spawn(Origin::Dialled(target), handshake::dial(to, keys, me, self.attempts));
        }
        let routine = now + limits::UPKEEP;
        self.upkeep_at = redial_at.map_or(routine, |at| at.min(routine));
    }

    /// Stops listening, and gives the last frames a moment to leave.
    pub(crate) async fn close(self) {
        drop((self.listener, self.handshakes));
        let closing: JoinSet<_> = self.peers.into_connections().map(Connection::close).collect();
        let _ = tokio::time::timeout(LINGER, closing.join_all()).await;
    }

    fn accept(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.accepting.then(|| self.listener.poll_accept(cx)) {
                None | Some(Poll::Pending) => return false,
                Some(Poll::Ready(Ok((stream, from)))) => {
                    let steps = handshake::accept(stream, self.keys.clone(), self.me.clone());
                    self.spawn(Origin::Accepted(from.ip()), steps);
                }
                Some(Poll::Ready(Err(error))) => {
                    self.accepting = false;
                    self.about_strangers.raise(now, format!("cannot accept connections: {error}"));
                }
            }
        }
        true
    }

    fn spawn(&mut self, origin: Origin, steps: impl Future<Output = Progress> + Send + 'static) {
        let accepted = matches!(origin, Origin::Accepted(_));
        let handle = self.handshakes.spawn(async move { (origin, steps.await) });
        if accepted {
            self.pending.retain(|pending| !pending.is_finished());
            self.pending.push_back(handle);
        }
        // Members finish within a few round trips, so the oldest is the least likely to be one.
        if self.pending.len() > limits::PENDING_HANDSHAKES
            && let Some(oldest) = self.pending.pop_front()
        {
            oldest.abort();
            self.traffic.refused_connections.increment(1);
        }
    }

    fn advance(&mut self, now: Instant, origin: Origin, progress: Progress) {
        match progress {
            Progress::Greeted(candidate) => self.judge(now, origin, candidate),
            // Another process may have taken the name while the verdicts were under way.
            Progress::Agreed(candidate) => match self.peers.has_room_for(now, &candidate.hello) {
                Ok(()) => self.link(now, origin, candidate),
                Err(refusal) => self.fail(now, origin, Some(candidate.hello.name), refusal),
            },
            Progress::Asked(connection, request) => {
                self.news.push_back(News::Request(Operator(Box::new(connection), origin), request));
            }
            Progress::Answered => {}
            Progress::Failed(name, refusal) => self.fail(now, origin, name, refusal),
        }
    }

    fn judge(&mut self, now: Instant, origin: Origin, candidate: Candidate) {
        let hello = &candidate.hello;
        if hello.process == self.me.process {
            return match &origin {
                Origin::Dialled(Target { name: Some(expected), .. }) => {
                    let (expected, found) = (expected.clone(), hello.name.clone());
                    self.fail(now, origin, None, Refusal::Misdialled { expected, found });
                }
                // One list of addresses to join through may include this member's own.
                _ => self.dial_ended(now, &origin, Some(&hello.name)),
            };
        }
        let mut verdict = self.me.matches(hello);
        if let Origin::Dialled(Target { name, address }) = &origin {
            self.news.extend(self.peers.vacated(now, address, Some(hello.process)).map(News::Gone));
            if let Some(expected) = name.clone().filter(|name| *name != hello.name) {
                verdict =
                    verdict.and(Err(Refusal::Misdialled { expected, found: hello.name.clone() }));
            }
        }
        let verdict = verdict.and_then(|()| self.peers.has_room_for(now, hello));
        self.spawn(origin, handshake::conclude(candidate, verdict));
    }

    fn link(&mut self, now: Instant, origin: Origin, candidate: Candidate) {
        let name = candidate.hello.name.clone();
        self.dial_ended(now, &origin, Some(&name));
        let dialled = match origin {
            Origin::Dialled(target) => Some(target.address),
            Origin::Accepted(_) => None,
        };
        match self.peers.install(now, &self.me.name, candidate, dialled) {
            Installed::Outranked => return,
            Installed::TookOver => self.news.push_back(News::Gone(name.clone())),
            Installed::Linked => {}
        }
        tracing::debug!(peer = %name, "linked");
        self.traffic.connections.increment(1);
        self.news.push_back(News::Connected(name));
    }

    fn fail(&mut self, now: Instant, origin: Origin, name: Option<Name>, refusal: Refusal) {
        self.dial_ended(now, &origin, None);
        if let Refusal::Io(error) = &refusal {
            if let (Origin::Dialled(target), io::ErrorKind::ConnectionRefused) =
                (&origin, error.kind())
            {
                self.news.extend(self.peers.vacated(now, &target.address, None).map(News::Gone));
            }
            if is_routine(error, &origin) {
                return tracing::debug!("no link with {origin}: {error}");
            }
        }
        if matches!(refusal, Refusal::OwnNameInUse) {
            self.news.push_back(News::NameInUse);
        }
        self.traffic.refused_connections.increment(1);
        let (complaints, peer) = match (name, &origin) {
            (None, Origin::Accepted(_)) => (&mut self.about_strangers, origin.to_string()),
            (None, Origin::Dialled(_)) => (&mut self.about_peers, origin.to_string()),
            (Some(name), _) => (&mut self.about_peers, name.to_string()),
        };
        complaints.raise(now, format!("cannot link with {peer}: {refusal}"));
    }

    fn dial_ended(&mut self, now: Instant, origin: &Origin, linked: Option<&Name>) {
        if let Origin::Dialled(target) = origin {
            self.targets.finished(now, target, linked);
            self.upkeep_at = now;
        }
    }

    /// A closed link means redial, not death.
    fn note_closed_links(&mut self, now: Instant) {
        for (name, error) in self.peers.closed.drain(..) {
            self.upkeep_at = now;
            if error.kind() == io::ErrorKind::InvalidData {
                self.about_peers.raise(now, format!("closed the link with {name}: {error}"));
            } else {
                tracing::debug!(peer = %name, "link closed: {error}");
            }
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dialled(target) => target.fmt(f),
            Self::Accepted(host) => write!(f, "a caller from {host}"),
        }
    }
}

/// Whether this is what a member that is starting or stopping, or a port probe, looks like.
fn is_routine(error: &io::Error, origin: &Origin) -> bool {
    use io::ErrorKind::*;
    match error.kind() {
        ConnectionRefused | ConnectionReset | BrokenPipe | NotConnected | UnexpectedEof => true,
        TimedOut => matches!(origin, Origin::Accepted(_)),
        _ => false,
    }
}

/// The other end broke the protocol.
fn invalid(fault: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault.into())
}

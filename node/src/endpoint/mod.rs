//! The TCP transport: one link for each name, made again whenever it breaks.
//!
//! The driver polls the sockets itself, so no task or channel lies between a frame and the layer.
//! Nothing here waits: what a link cannot take is dropped and counted, and the layers resend it.

mod cipher;
mod connection;
#[cfg(fuzzing)]
pub mod fuzzing;
mod greeting;
mod handshake;
mod limits;
mod listener;
mod metrics;
mod origin;
mod peers;
mod resolver;
mod route;
mod settings;
mod targets;
#[cfg(test)]
mod tests;
mod whereabouts;
mod wire;

use std::{
    collections::VecDeque,
    io,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use ordercast_protocol::{GroupId, Member, Name, Versioned, standing::Standing};
use serde::Serialize;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};

use self::{
    connection::Connection,
    handshake::{Candidate, Progress},
    origin::{Origin, is_routine},
    peers::{Installed, Peers},
    targets::{Occupant, Purpose, Targets},
    whereabouts::Whereabouts,
};
pub(crate) use self::{
    greeting::{Hello, Refusal, Request},
    handshake::ask,
    limits::{FOUNDING_WAIT, Timeouts},
    listener::listen,
    resolver::Resolver,
    settings::Settings,
    targets::Target,
    wire::{Reply, Wire},
};
use crate::{
    Address,
    complaints::{self, Complaints},
    endpoint::metrics::Traffic,
};

/// Few enough that a member's handshake gets its turns before a flood can evict it.
const ACCEPTS_PER_TURN: usize = 8;
/// How long the last frames may take to leave.
const LINGER: Duration = Duration::from_millis(200);

/// What the transport tells the driver.
pub(crate) enum News {
    Connected(Name),
    /// The process last linked under this name is almost surely gone.
    Gone(Name),
    /// How another process stands, whether it is linked or was refused.
    Standing(Standing),
    /// A process refused this one, as it has this member's name or knows another that has.
    NameInUse {
        refuser_delivers: bool,
    },
    Request(Operator, Request),
}

/// Someone who waits for a [`Reply`].
pub(crate) struct Operator(Box<Connection>, Origin);

pub(crate) struct Transport {
    me: Hello,
    standing: Option<Standing>,
    announce_at: Instant,
    settings: Settings,
    listener: TcpListener,
    /// Cleared until the next upkeep when accepting fails, as it does without file descriptors.
    accepting: bool,
    handshakes: JoinSet<(Origin, Progress)>,
    /// The handshakes of accepted connections, oldest first.
    pending: VecDeque<AbortHandle>,
    attempts: u64,
    targets: Targets,
    whereabouts: Whereabouts,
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
        settings: Settings,
        configured: Vec<Target>,
    ) -> Self {
        let traffic = Traffic::register(&me.group, &me.name);
        Self {
            me,
            standing: None,
            announce_at: Instant::now(),
            listener,
            accepting: true,
            handshakes: JoinSet::new(),
            pending: VecDeque::new(),
            attempts: 0,
            targets: Targets::new(configured, settings.resolver.clone()),
            whereabouts: Whereabouts::default(),
            peers: Peers::new(traffic.clone(), settings.timeouts),
            settings,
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

    pub(crate) fn timeouts(&self) -> Timeouts {
        self.settings.timeouts
    }

    /// This member will not found, so its list of founders is not compared with anyone's.
    pub(crate) fn forget_founders(&mut self) {
        self.me.founders.clear();
    }

    /// Says which group this member is in, and how it stands. The peers hear of a change at once.
    pub(crate) fn describe(
        &mut self,
        now: Instant,
        group: Option<GroupId>,
        standing: Option<Standing>,
    ) {
        if (group, standing) != (self.me.group_id, self.standing) {
            (self.me.group_id, self.standing, self.upkeep_at) = (group, standing, now);
            self.announce(now);
        }
    }

    fn announce(&mut self, now: Instant) {
        self.peers.announce(self.standing);
        self.announce_at = now + limits::STANDING;
    }

    fn can_deliver(&self) -> bool {
        self.standing.is_some_and(|standing| standing.can_deliver)
    }

    pub(crate) fn is_linked(&self, now: Instant, name: &Name) -> bool {
        self.peers.is_live(now, name)
    }

    /// Where `member` is dialled from here, if that is known.
    pub(crate) fn locate(&self, member: &Member) -> Option<Address> {
        self.whereabouts.locate(member)
    }

    pub(crate) fn silent_for(&self, now: Instant, name: &Name) -> Option<Duration> {
        self.peers.last_heard(name).map(|heard| now - heard)
    }

    /// Recent refusals and faults, in words. A peer that is merely down is among them only while
    /// this member cannot deliver, as it may then be the cause.
    pub(crate) fn complaints(&self, now: Instant) -> Vec<String> {
        let most = if self.can_deliver() { 0 } else { complaints::MAX_DISTINCT };
        let logged = self.about_peers.current(now).chain(self.about_strangers.current(now));
        logged.chain(self.targets.failures().take(most)).collect()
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
        while let Some(standing) = self.peers.standings.pop() {
            self.news.push_back(News::Standing(standing));
            if self.me.group_id.is_some_and(|ours| ours != standing.group) {
                self.upkeep_at = now;
            }
        }
        while let Some(sighting) = self.peers.hearsay.pop() {
            if !self.peers.is_live(now, &sighting.0) {
                self.whereabouts.note(sighting);
            }
        }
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
        let patience = self.settings.timeouts.handshake;
        let mut steps = Box::pin(handshake::answer(*connection, reply, patience));
        // A short reply leaves at once, and so even if the member stops in this very turn.
        if steps.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.spawn(origin, steps);
        }
    }

    pub(crate) fn send(&mut self, now: Instant, to: &Name, message: impl Serialize + Versioned) {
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
    pub(crate) fn upkeep(&mut self, now: Instant, contacts: Vec<Member>, founders: Vec<Member>) {
        self.accepting = true;
        self.peers.inspect(now, self.settings.keys.as_ref(), self.me.group_id);
        if now >= self.announce_at {
            self.announce(now);
        }
        self.note_closed_links(now);

        self.peers.sightings().for_each(|sighting| self.whereabouts.note(sighting));
        let contacts = contacts.into_iter().filter(|member| member.name != self.me.name);
        let contacts = contacts.filter_map(|member| {
            Some(Target { address: self.whereabouts.locate(&member)?, name: Some(member.name) })
        });
        let watched = (founders.iter().filter(|founder| !self.peers.occupies(now, founder)))
            .filter_map(|founder| self.whereabouts.locate(founder))
            .chain(self.peers.rivals(self.me.group_id))
            .filter(|address| *address != self.me.address && !address.is_wildcard());
        self.targets.set(contacts.collect(), watched.collect());

        let routine = now + limits::UPKEEP;
        self.upkeep_at = self.dial(now).map_or(routine, |at| at.min(routine));
    }

    /// Starts the dials that are due, and says when the next one will be.
    fn dial(&mut self, now: Instant) -> Option<Instant> {
        let (can_deliver, suspect) = (self.can_deliver(), self.settings.timeouts.suspect);
        let is_reached = |target: &Target, purpose, occupant: Option<&Occupant>| {
            let Some(Occupant { name, process, has_group }) =
                occupant.filter(|_| target.name.is_none())
            else {
                return target.name.as_ref().is_some_and(|name| self.peers.is_live(now, name));
            };
            let is_me = *process == self.me.process;
            if purpose == Purpose::Watched {
                return is_me || self.peers.hears(now, name, *process, limits::WATCH);
            }
            // An address to join through may lead to this member, or to another joiner, and the
            // next time to the group.
            let is_linked = !is_me && self.peers.hears(now, name, *process, suspect);
            if can_deliver { is_me || is_linked } else { is_linked && *has_group }
        };
        let mut due = Vec::new();
        let next = self.targets.dial_due(now, is_reached, |dial| due.push(Box::new(dial)));
        for mut dial in due {
            self.attempts += 1;
            let (settings, me, attempt) = (self.settings.clone(), self.me.clone(), self.attempts);
            self.handshakes.spawn(async move {
                let progress = handshake::dial(&mut dial.route, &settings, me, attempt).await;
                (Origin::Dialled(dial), progress)
            });
        }
        next
    }

    /// Stops listening, and gives the last frames a moment to leave.
    pub(crate) async fn close(self) {
        drop((self.listener, self.handshakes));
        self.traffic.links.set(0);
        let closing: JoinSet<_> = self.peers.into_connections().map(Connection::close).collect();
        let _ = tokio::time::timeout(LINGER, closing.join_all()).await;
    }

    fn accept(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.accepting.then(|| self.listener.poll_accept(cx)) {
                None | Some(Poll::Pending) => return false,
                Some(Poll::Ready(Ok((stream, from)))) => {
                    let steps = handshake::accept(stream, self.settings.clone(), self.me.clone());
                    self.spawn(Origin::Accepted(from.ip().to_canonical()), steps);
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
            Progress::Judged(candidate, outcome) => self.settle(now, origin, candidate, outcome),
            Progress::Asked(connection, request) => {
                self.news.push_back(News::Request(Operator(Box::new(connection), origin), request));
            }
            Progress::Answered => {}
            Progress::Failed(refusal) => self.fail(now, origin, None, refusal),
        }
    }

    fn judge(&mut self, now: Instant, mut origin: Origin, candidate: Candidate) {
        let (hello, timeouts) = (&candidate.hello, self.settings.timeouts);
        let mut misdialled = Ok(());
        if let Origin::Dialled(dial) = &mut origin {
            dial.occupant = Some(hello.into());
            if let Some(expected) = dial.target.name.clone().filter(|name| *name != hello.name) {
                misdialled = Err(Refusal::Misdialled { expected, found: hello.name.clone() });
            }
        }
        if hello.process == self.me.process {
            return self.fail(now, origin, None, misdialled.err().unwrap_or(Refusal::Itself));
        }
        let verdict = self.me.matches(hello).and(misdialled);
        if let Origin::Dialled(dial) = &origin {
            let vacated = self.peers.vacated(now, &dial.target.address, Some(hello.process));
            self.news.extend(vacated.map(News::Gone));
            // A second link would replace one that works, and lose what is on its way.
            let is_linked = self.peers.hears(now, &hello.name, hello.process, timeouts.suspect);
            if is_linked && verdict.is_ok() {
                return self.dial_ended(now, origin, Ok(()));
            }
        }
        let verdict = verdict.and_then(|()| self.has_room_for(now, hello));
        let standing = self.standing.filter(|_| self.me.means_same_group(hello));
        self.spawn(origin, handshake::conclude(candidate, (verdict, standing), timeouts.handshake));
    }

    /// A group that cannot deliver may need the very process whose name another has taken.
    fn has_room_for(&self, now: Instant, hello: &Hello) -> Result<(), Refusal> {
        if !self.can_deliver() && self.peers.is_member_displaced_by_outsider(hello) {
            return Ok(());
        }
        self.peers.has_room_for(now, hello)
    }

    fn settle(
        &mut self,
        now: Instant,
        origin: Origin,
        candidate: Candidate,
        outcome: Result<(), Refusal>,
    ) {
        let hello = &candidate.hello;
        let standing = candidate.standing.filter(|_| self.me.means_same_group(hello));
        self.news.extend(standing.map(News::Standing));
        // Another process may have taken the name while the verdicts were under way.
        let Err(refusal) = outcome.and_then(|()| self.has_room_for(now, hello)) else {
            return self.link(now, origin, candidate);
        };
        if matches!(refusal, Refusal::OwnNameInUse) {
            let refuser_delivers = standing.is_some_and(|standing| standing.can_deliver);
            self.news.push_back(News::NameInUse { refuser_delivers });
        }
        self.fail(now, origin, Some(candidate.hello.name), refusal);
    }

    fn link(&mut self, now: Instant, origin: Origin, candidate: Candidate) {
        let name = candidate.hello.name.clone();
        let dialled = match &origin {
            Origin::Dialled(dial) => Some(dial.target.address.clone()),
            Origin::Accepted(_) => None,
        };
        self.dial_ended(now, origin, Ok(()));
        let wire = candidate.connection.wire as u8;
        match self.peers.install(now, &self.me.name, candidate, dialled) {
            Installed::Outranked => return,
            Installed::TookOver => self.news.push_back(News::Gone(name.clone())),
            Installed::Linked => {}
        }
        tracing::debug!(peer = %name, wire, "linked");
        self.traffic.connections.increment(1);
        self.news.push_back(News::Connected(name));
    }

    fn fail(&mut self, now: Instant, origin: Origin, name: Option<Name>, refusal: Refusal) {
        if let (Origin::Dialled(dial), Refusal::Io(error)) = (&origin, &refusal)
            && error.kind() == io::ErrorKind::ConnectionRefused
        {
            self.news.extend(self.peers.vacated(now, &dial.target.address, None).map(News::Gone));
        }
        if is_routine(&refusal, &origin) {
            tracing::debug!("no link with {origin}: {refusal}");
            return self.dial_ended(now, origin, Err(Some(refusal.to_string())));
        }
        self.traffic.refused_connections.increment(1);
        let (complaints, peer) = match (name, &origin) {
            (None, Origin::Accepted(_)) => (&mut self.about_strangers, origin.to_string()),
            (None, Origin::Dialled(_)) => (&mut self.about_peers, origin.to_string()),
            (Some(name), _) => (&mut self.about_peers, name.to_string()),
        };
        complaints.raise(now, format!("cannot link with {peer}: {refusal}"));
        self.dial_ended(now, origin, Err(None));
    }

    fn dial_ended(&mut self, now: Instant, origin: Origin, outcome: Result<(), Option<String>>) {
        if let Origin::Dialled(dial) = origin {
            self.targets.finished(now, *dial, outcome);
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

/// The other end broke the protocol.
fn invalid(fault: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault.into())
}

//! Makes connections, by dialling and by accepting, and sees their handshakes through.

use std::{
    collections::VecDeque,
    fmt, io,
    net::IpAddr,
    task::{Context, Poll, Waker},
    time::Instant,
};

use ordercast_protocol::Name;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};

use super::{
    connection::Connection,
    dial::{Dial, Purpose, Targets},
    handshake::{self, Progress},
    hello::{Hello, Terms},
    latch::Latch,
    limits,
    metrics::Traffic,
    refusal::Refusal,
    settings::Settings,
    wire::{Answer, Introduction},
};
use crate::complaints::Complaints;

/// Few enough that a member's handshake gets its turns before a flood can evict it.
const ACCEPTS_PER_TURN: usize = 8;

/// Where a connection came from.
pub(super) enum Origin {
    Dialled(Box<Dial>),
    Accepted(IpAddr),
}

pub(super) struct Connector {
    pub(super) settings: Settings,
    listener: TcpListener,
    /// Cleared until the next upkeep when accepting fails, as it does without file descriptors.
    is_accepting: bool,
    has_callers: Latch,
    handshakes: JoinSet<(Origin, Progress)>,
    has_progress: Latch,
    /// The handshakes of accepted connections, oldest first.
    pending: VecDeque<AbortHandle>,
    attempts: u64,
    pub(super) targets: Targets,
    traffic: Traffic,
    /// Kept apart, so that strangers cannot crowd out what is said about members.
    pub(super) about_peers: Complaints,
    about_strangers: Complaints,
}

impl Connector {
    pub(super) fn new(listener: TcpListener, settings: Settings, traffic: Traffic) -> Self {
        Self {
            listener,
            is_accepting: true,
            has_callers: Latch::default(),
            handshakes: JoinSet::new(),
            has_progress: Latch::default(),
            pending: VecDeque::new(),
            attempts: 0,
            targets: Targets::new(settings.resolver.clone()),
            settings,
            traffic,
            about_peers: Complaints::default(),
            about_strangers: Complaints::default(),
        }
    }

    pub(super) fn complaints(&self, now: Instant) -> impl Iterator<Item = String> {
        self.about_peers.current(now).chain(self.about_strangers.current(now))
    }

    /// Returns whether more callers may be waiting. Otherwise `cx` is woken for the next.
    pub(super) fn accept(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            let latched = self.is_accepting.then(|| self.has_callers.take(cx)).flatten();
            let accepted = latched.map(|mut cx| self.listener.poll_accept(&mut cx));
            if matches!(accepted, Some(Poll::Ready(_))) {
                self.has_callers.set();
            }
            match accepted {
                None | Some(Poll::Pending) => return false,
                Some(Poll::Ready(Ok((socket, from)))) => {
                    let host = from.ip().to_canonical();
                    let steps = handshake::accept(socket, host, self.settings.clone());
                    self.spawn(Origin::Accepted(host), steps);
                }
                Some(Poll::Ready(Err(error))) => {
                    self.is_accepting = false;
                    self.about_strangers.raise(now, format!("cannot accept connections: {error}"));
                }
            }
        }
        true
    }

    /// Returns whether the listener had failed. It wakes nobody until it has been polled again.
    pub(super) fn resume_accepting(&mut self) -> bool {
        !std::mem::replace(&mut self.is_accepting, true)
    }

    /// `sole_group` is the group to speak for, should the other end know only wire 1.
    pub(super) fn dial(&mut self, mut dial: Box<Dial>, hello: Hello, sole_group: Option<Terms>) {
        self.attempts += 1;
        let me = Introduction { hello, attempt: self.attempts, echoes: true, sole_group };
        let settings = self.settings.clone();
        self.has_progress.set();
        self.handshakes.spawn(async move {
            let progress = handshake::dial(&mut dial.route, &settings, me).await;
            (Origin::Dialled(dial), progress)
        });
    }

    pub(super) fn next_progress(&mut self, cx: &mut Context<'_>) -> Option<(Origin, Progress)> {
        let cx = &mut self.has_progress.take(cx)?;
        while let Poll::Ready(Some(finished)) = self.handshakes.poll_join_next(cx) {
            // The only error is that of an evicted handshake.
            if let Ok(finished) = finished {
                self.has_progress.set();
                return Some(finished);
            }
        }
        None
    }

    pub(super) fn answer(&mut self, connection: Connection, answer: Answer) {
        let (origin, patience) =
            (Origin::Accepted(connection.host), self.settings.timeouts.handshake);
        let mut steps = Box::pin(handshake::answer(connection, answer, patience));
        // A short answer leaves at once, and so even if the endpoint closes in this very turn.
        match steps.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Progress::Answered) => {}
            Poll::Ready(failed) => self.spawn(origin, std::future::ready(failed)),
            Poll::Pending => self.spawn(origin, steps),
        }
    }

    pub(super) fn spawn(
        &mut self,
        origin: Origin,
        steps: impl Future<Output = Progress> + Send + 'static,
    ) {
        let accepted = matches!(origin, Origin::Accepted(_));
        self.has_progress.set();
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
            self.traffic.refusals.increment(1);
        }
    }

    /// Ends a handshake that has made a link, or found that there is one.
    pub(super) fn succeed(&mut self, now: Instant, origin: Origin) {
        if let Origin::Dialled(dial) = origin {
            self.targets.finished(now, *dial, Ok(()));
        }
    }

    /// Ends a handshake that has made no link with the process called `name`.
    pub(super) fn fail(&mut self, now: Instant, origin: Origin, name: Option<Name>, why: Refusal) {
        let is_routine = origin.is_routine(&why);
        if is_routine {
            tracing::debug!("no link with {origin}: {why}");
        } else {
            self.traffic.refusals.increment(1);
            let (complaints, peer) = match (name, &origin) {
                (None, Origin::Accepted(_)) => (&mut self.about_strangers, origin.to_string()),
                (None, Origin::Dialled(_)) => (&mut self.about_peers, origin.to_string()),
                (Some(name), _) => (&mut self.about_peers, name.to_string()),
            };
            complaints.raise(now, format!("cannot link with {peer}: {why}"));
        }
        if let Origin::Dialled(dial) = origin {
            self.targets.finished(now, *dial, Err(is_routine.then(|| why.to_string())));
        }
    }
}

impl Origin {
    pub(super) fn dial(&self) -> Option<&Dial> {
        if let Self::Dialled(dial) = self { Some(dial) } else { None }
    }

    /// Whether `refusal` is no cause for a warning.
    fn is_routine(&self, refusal: &Refusal) -> bool {
        match (refusal, self) {
            (Refusal::OtherGroup { .. }, _) => false,
            (_, Self::Dialled(dial)) if dial.purpose == Purpose::Watched => true,
            // One list of addresses to join through may include this member's own.
            (Refusal::Itself, _) => true,
            (Refusal::Io(error), Self::Accepted(_)) if error.kind() == io::ErrorKind::TimedOut => {
                true
            }
            _ => refusal.is_hang_up(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dialled(dial) => dial.target.fmt(f),
            Self::Accepted(host) => write!(f, "a caller from {host}"),
        }
    }
}

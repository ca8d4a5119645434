//! The one task that runs an endpoint and all its groups.
//!
//! Each *round* reads every socket, gives the groups that have work a turn, and writes what they
//! have said. Batches thus grow with the load, and nothing ever waits for a batch to fill.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io, mem,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinSet, coop::unconstrained, yield_now},
    time::Sleep,
};
use tracing::Span;

use super::{
    admission::Admission,
    channel::News,
    connection::Connection,
    dial::{Purpose, Target, whereabouts},
    groups::Groups,
    hello::{ChannelId, ProcessId},
    latch::Latch,
    limits::{self, Timeouts},
    network::Network,
    refusal::Refusal,
    secure::{CertificateWatch, Credentials},
    shortcut::{Lender, Rounds},
    tenant::{Lodging, Tenancy},
    wire::two::Control,
};

/// A round this long after the last means that the process was paused or starved.
const PAUSE: Duration = Duration::from_millis(500);
/// How long the last frames may take to leave.
const LINGER: Duration = Duration::from_millis(200);
/// With many groups, timers that are close fire together, so that their heartbeats share a write.
const TIMER_SLACK: Duration = Duration::from_millis(10);
const MANY_GROUPS: usize = 8;

/// What a handle asks of the task.
pub(super) enum Command {
    Open(Box<Tenancy>, Span, oneshot::Sender<Result<(), NotOpened>>),
    Secure(Credentials),
    Close,
}

/// Why a group was not opened.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotOpened {
    #[error("a group of that name is open on this endpoint already")]
    NameInUse,
    #[error("an endpoint has at most {} groups", limits::GROUPS)]
    Full,
    #[error("the endpoint has been closed")]
    Closed,
}

pub(super) struct Task {
    network: Network,
    groups: Groups,
    operators: Vec<String>,
    commands: mpsc::Receiver<Command>,
    has_commands: Latch,
    /// It has been closed, so it opens no more groups, and ends with its last.
    is_ending: bool,
    /// The start of the current round.
    now: Instant,
    /// Whether the current round came after a [`PAUSE`].
    is_late: bool,
    sightings_at: Instant,
    certificate: CertificateWatch,
    timer: Pin<Box<Sleep>>,
}

impl Task {
    pub(super) fn new(
        network: Network,
        operators: Vec<String>,
        commands: mpsc::Receiver<Command>,
    ) -> Self {
        let (now, groups) = (Instant::now(), Groups::default());
        let timer = Box::pin(tokio::time::sleep_until(now.into()));
        let (is_ending, is_late, sightings_at) = (false, false, now);
        let has_commands = Latch::default();
        Self {
            network,
            groups,
            operators,
            commands,
            has_commands,
            is_ending,
            now,
            is_late,
            sightings_at,
            certificate: CertificateWatch::default(),
            timer,
        }
    }

    pub(super) async fn run(self) {
        let lender = Lender::new(Some(self));
        let shortcuts = lender.shortcuts();
        lender.with(|task| task.iter_mut().for_each(|it| it.groups.shortcuts = shortcuts.clone()));
        let Self { network, groups, commands, .. } = loop {
            // A round bounds its own work. Tokio's budget would end it before the writes.
            unconstrained(poll_fn(|cx| lender.round(cx))).await;
            if let Some(task) = lender.with(|task| task.take_if(|task| task.end_round())) {
                break task;
            }
            yield_now().await;
        };
        let Network { connector, peers, .. } = network;
        drop(connector);
        let closing: JoinSet<_> = peers.into_connections().map(Connection::close).collect();
        _ = tokio::time::timeout(LINGER, closing.join_all()).await;
        // `Endpoint::close` returns once the second is gone.
        drop((groups, commands));
    }

    /// Tells the groups that have ended, unless the endpoint is over too, and says whether it is.
    fn end_round(&mut self) -> bool {
        let is_over = self.is_over();
        if !is_over {
            self.groups.ended.clear();
        }
        is_over
    }

    fn is_over(&self) -> bool {
        self.groups.len() == 0
            && (self.is_ending || self.commands.is_closed() && self.commands.is_empty())
    }

    /// `Ready` means that there is more to do, once the runtime has polled the sockets.
    fn round(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let last_round = mem::replace(&mut self.now, Instant::now());
        let was_late = mem::replace(&mut self.is_late, self.now - last_round > PAUSE);
        if self.is_late && !was_late {
            // Hear what the others said meanwhile, before any timeout finds them silent. On a busy
            // runtime every round is late, so only the first of a series is given up.
            return Poll::Ready(());
        }
        self.serve_handles(cx);
        let mut more = self.receive(cx);
        self.note_closed_links();
        more |= self.network.connector.accept(cx, self.now);
        more |= self.advance_handshakes(cx);
        self.groups.schedule.collect(cx, self.now);
        self.groups.take_turns(self.now, &mut self.network);
        if self.now >= self.network.upkeep_at {
            more |= self.network.connector.resume_accepting();
            self.upkeep();
        }
        self.network.peers.flush(cx, self.now);
        self.network.sleepers.wake();
        self.note_closed_links();
        // A handshake that a turn or the upkeep has started wakes nobody until it has been polled.
        more |= self.advance_handshakes(cx);
        let has_work = self.groups.schedule.ready_count() > 0 || !self.groups.ended.is_empty();
        if more || has_work || self.is_over() { Poll::Ready(()) } else { self.sleep(cx) }
    }

    fn serve_handles(&mut self, cx: &mut Context<'_>) {
        while let Some(command) = self.has_commands.next(cx, &mut self.commands) {
            match command {
                Command::Open(tenancy, span, answer) => _ = answer.send(self.open(*tenancy, span)),
                Command::Secure(credentials) => {
                    self.network.connector.settings.credentials = credentials;
                    self.network.upkeep_at = self.now;
                }
                Command::Close => {
                    self.is_ending = true;
                    self.groups.each(self.now, |it| it.channel.news.push_back(News::Closing));
                }
            }
        }
    }

    fn open(&mut self, tenancy: Tenancy, span: Span) -> Result<(), NotOpened> {
        if self.is_ending {
            Err(NotOpened::Closed)
        } else if self.groups.named(&tenancy.terms.group).is_some() {
            Err(NotOpened::NameInUse)
        } else if self.groups.len() >= limits::GROUPS {
            Err(NotOpened::Full)
        } else {
            self.groups.add(self.now, &mut self.network, tenancy, span);
            Ok(())
        }
    }

    /// Hands each message that has arrived to its group. Returns whether more may be ready at once.
    fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        let (now, mut controls) = (self.now, Vec::new());
        let more = self.network.peers.receive(cx, now, &mut controls, |from, to, message| {
            self.groups.deliver(now, from, to, message);
        });
        while let Some((process, control)) = controls.pop() {
            self.handle_control(process, control);
            let next = self.network.peers.resume(now, process, |from, to, message| {
                self.groups.deliver(now, from, to, message);
            });
            controls.extend(next.map(|next| (process, next)));
        }
        more
    }

    fn handle_control(&mut self, process: ProcessId, control: Control) {
        let (now, Network { peers, whereabouts, connector, .. }) = (self.now, &mut self.network);
        let Some(link) = peers.link_mut(process) else { return };
        let group = match control {
            Control::Offer(offer) => {
                let group = offer.terms.group.clone();
                link.note_offer(*offer);
                group
            }
            Control::Close(group) => {
                link.offers.remove(&group);
                group
            }
            Control::Listed => {
                link.is_listed = true;
                return self.groups.each(now, |it| it.channel.meet(now, peers, process));
            }
            Control::Sightings(seen) if !link.lanes.is_empty() => {
                let (host, suspect) = (link.connection.host, connector.settings.timeouts.suspect);
                let seen = seen.into_iter().take(limits::LINKS);
                let seen = seen.filter(|(name, _)| !peers.hears_fellow(now, name, suspect));
                return seen
                    .for_each(|it| whereabouts.note(whereabouts::as_seen_from_here(it, host)));
            }
            Control::Sightings(_) | Control::Mark(_) | Control::Echo(_) => return,
        };
        self.groups.with(&group, |lodging| lodging.channel.meet(now, peers, process));
    }

    /// Returns whether more may be ready at once.
    fn advance_handshakes(&mut self, cx: &mut Context<'_>) -> bool {
        let Self { network, groups, operators, now, .. } = self;
        let mut more = false;
        while let Some((origin, progress)) = network.connector.next_progress(cx) {
            Admission { now: *now, network, groups, operators }.advance(origin, progress);
            // A new link has not been polled yet.
            more = true;
        }
        more
    }

    /// A closed link means redial, not death.
    fn note_closed_links(&mut self) {
        while let Some((hello, error)) = self.network.peers.closed.pop() {
            let (now, name) = (self.now, &hello.name);
            self.network.upkeep_at = now;
            // Its name may be free now, for a successor that has been refused so far.
            let knows = |lodging: &Lodging| lodging.channel.holders.get(name).is_some();
            self.groups.each(now, |it| it.upkeep_at = if knows(it) { now } else { it.upkeep_at });
            if error.kind() == io::ErrorKind::InvalidData {
                let complaint = format!("closed the link with {name}: {error}");
                self.network.connector.about_peers.raise(now, complaint);
            } else {
                tracing::debug!(peer = %name, "link closed: {error}");
            }
        }
    }

    /// Inspects the links, and dials whoever lacks one.
    fn upkeep(&mut self) {
        if mem::take(&mut self.network.have_wants_changed) {
            self.gather_wants();
        }
        let Network { me, peers, connector, whereabouts, budget, .. } = &mut self.network;
        self.certificate.check(&connector.settings.credentials, &me.name);
        budget.round_trip = peers.longest_round_trip();
        peers.inspect(self.now, &connector.settings.credentials, connector.settings.timeouts);
        let sightings: Vec<_> = peers.sightings().collect();
        if self.now >= self.sightings_at && !sightings.is_empty() {
            self.sightings_at = self.now + limits::REMINDER;
            let fellows = peers.links_mut().filter(|(_, link)| !link.lanes.is_empty());
            fellows.for_each(|(_, link)| link.tell(Control::Sightings(sightings.clone())));
        }
        sightings.into_iter().for_each(|sighting| whereabouts.note(sighting));
        self.complain_of_other_groups();
        let routine = self.now + limits::UPKEEP;
        self.network.upkeep_at = self.dial().map_or(routine, |at| at.min(routine));
    }

    fn gather_wants(&mut self) {
        let mut wanted: BTreeMap<Target, Purpose> = BTreeMap::new();
        for (target, purpose) in self.groups.lodgings().flat_map(|it| &it.wants.targets) {
            let merged = wanted.entry(target.clone()).or_insert(*purpose);
            *merged = (*merged).min(*purpose);
        }
        let timeouts = self.groups.lodgings().map(|lodging| lodging.channel.timeouts);
        let connector = &mut self.network.connector;
        connector.settings.timeouts = timeouts.reduce(Timeouts::shared_with).unwrap_or_default();
        connector.targets.set(wanted);
    }

    /// Two processes with one group each were surely meant to have the same.
    fn complain_of_other_groups(&mut self) {
        let Some(ours) = self.groups.names().next().filter(|_| self.groups.len() == 1) else {
            return;
        };
        let Network { peers, connector, .. } = &mut self.network;
        for (hello, link) in peers.links().filter(|(_, link)| link.is_listed && !link.is_watch) {
            let only = link.offers.keys().next().filter(|_| link.offers.len() == 1);
            if let Some(theirs) = only.filter(|theirs| *theirs != ours) {
                let (theirs, ours) = (format!("`{theirs}`"), format!("`{ours}`"));
                let refusal = Refusal::Differs { setting: "group", theirs, ours };
                let complaint = format!("cannot link with {}: {refusal}", hello.name);
                connector.about_peers.raise(self.now, complaint);
            }
        }
    }

    /// Starts the dials that are due, and says when the next one will be.
    fn dial(&mut self) -> Option<Instant> {
        let (outlook, mut unmet) = (self.network.outlook(self.now), BTreeMap::new());
        for Lodging { channel, wants, .. } in self.groups.lodgings() {
            unmet.extend(
                wants.unmet(outlook, channel).map(|it| (it.clone(), channel.terms.group.clone())),
            );
        }
        let (Network { me, connector, .. }, mut due) = (&mut self.network, Vec::new());
        let is_reached = |target: &Target| !unmet.contains_key(target);
        let next = connector.targets.dial_due(self.now, is_reached, |it| due.push(Box::new(it)));
        for dial in due {
            let found = dial.route.speaker_of_wire_1.as_ref().map(|(_, group)| group);
            let mut groups = found.into_iter().chain(unmet.get(&dial.target));
            let lodging = groups.find_map(|group| self.groups.named(group));
            connector.dial(dial, me.clone(), lodging.map(|it| it.channel.terms.clone()));
        }
        next
    }

    fn sleep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut due = self.network.upkeep_at;
        if let Some(timer) = self.groups.schedule.next_timer() {
            // Busy groups have small shares, and so wait for each delayed acknowledgement.
            let is_urgent =
                self.groups.len() < MANY_GROUPS || self.network.budget.has_busy_groups();
            let slack = if is_urgent { Duration::ZERO } else { TIMER_SLACK };
            due = due.min(timer + slack);
        }
        // Waking early is harmless, and cheaper than moving the timer for every message.
        if self.timer.is_elapsed() || due < self.timer.deadline().into_std() {
            self.timer.as_mut().reset(due.into());
        }
        self.timer.as_mut().poll(cx)
    }
}

/// It is `None` once the endpoint is over.
impl Rounds for Option<Task> {
    fn make_ready(&mut self, group: ChannelId) -> bool {
        // After a pause the runtime must poll the sockets first, and only the task can wait for that.
        let task = self.as_mut().filter(|task| task.now.elapsed() < PAUSE * 3 / 4);
        task.map(|task| task.groups.schedule.make_ready(group)).is_some()
    }

    fn round(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.as_mut().map_or(Poll::Ready(()), |task| task.round(cx))
    }
}

//! One member's copy of a [`Machine`], and all that this member sends for it.

mod ceiling;
mod commands;
mod company;
mod digests;
mod encoded;
mod estimate;
mod grace;
mod reporter;
mod summary;

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Delivery, Event, Incarnation, Level, Name, Run, Time};

use self::{
    commands::Commands,
    digests::{Digests, Role},
    reporter::Reporter,
};
pub use self::{
    encoded::Encoded,
    estimate::{Now, SessionClock},
    summary::Summary,
};
use crate::{
    CommandError, Machine, StoredMachine, Timestamp,
    applier::{Applier, Effect, Noted},
    bookmarks::{Bookmarks, Saved},
    draft::Draft,
    error::Stop,
    record::Record,
    snapshot,
    state::{State, checkpoints::Decision},
    support::Support,
};

/// The level at which no member takes a record for a command of its own type.
pub const LEAST_LEVEL: Level = Level(2);

/// What a [`Replicator`] is started with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// This member.
    pub name: Name,
    /// Random, and new at every start.
    pub seed: u64,
    /// The highest application version that this member lets the group rise to, or found it at.
    pub hold_version: u32,
    /// The positions whose commands are not applied.
    pub skipped: BTreeSet<u64>,
    /// The largest message that the group takes.
    pub max_message_bytes: usize,
}

impl Settings {
    /// With nothing held, skipped or limited.
    pub fn new(name: Name, seed: u64) -> Self {
        let (hold_version, max_message_bytes) = (u32::MAX, usize::MAX);
        Self { name, seed, hold_version, skipped: BTreeSet::new(), max_message_bytes }
    }
}

/// One member's copy of a [`Machine`]. `C` stands for a caller that waits for an outcome.
///
/// The driver gives it every event of a layer with a total order and safe delivery. After any call
/// that takes `&mut self`, it calls [`transmit`](Self::transmit) and drains
/// [`poll_outcome`](Self::poll_outcome). It may make many calls first, and it bounds how many callers
/// wait at once.
pub struct Replicator<M: Machine, C> {
    applier: Applier<M>,
    name: Name,
    max_message_bytes: usize,
    level: Level,
    commands: Commands<C, M::Output>,
    reporter: Reporter,
    digests: Digests,
    /// One for each own message that has not come back, oldest first.
    under_way: VecDeque<Kind>,
    foreign_messages: u64,
    buffer: BytesMut,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Command,
    Report,
    Digest,
}

impl<M: Machine, C> Replicator<M, C> {
    /// Its first [`snapshot`](Self::snapshot) is the state to found a group with.
    pub fn new(machine: M, settings: Settings) -> Self {
        let Support { oldest, newest, .. } = Support::of::<M>();
        let allowed = settings.hold_version.clamp(oldest, newest);
        // Code that can take over from a `StateMachine` may meet a log that has no snapshot before it.
        let version = if oldest == 0 { 0 } else { allowed };
        Self {
            applier: Applier::new(machine, version, settings.skipped),
            name: settings.name,
            max_message_bytes: settings.max_message_bytes,
            level: Level::FIRST,
            commands: Commands::new(settings.seed),
            reporter: Reporter::new(M::CODEC, allowed),
            digests: Digests::default(),
            under_way: VecDeque::new(),
            foreign_messages: 0,
            buffer: BytesMut::new(),
        }
    }

    /// For a machine that keeps its state on disk. Call [`bind`](Self::bind) before any event.
    ///
    /// # Errors
    /// The machine's bookmark is damaged, or of a later release.
    pub fn stored(machine: M, settings: Settings) -> Result<Self, Stop>
    where
        M: StoredMachine,
    {
        let mut replicator = Self::new(machine, settings);
        let Applier { machine, skipped, .. } = &replicator.applier;
        let (bookmarks, state) = Bookmarks::of(machine, skipped.clone())?;
        replicator.applier.bookmarks = Some(bookmarks);
        state.into_iter().for_each(|state| replicator.applier.state = state);
        Ok(replicator)
    }

    /// What the machine held at the start. Unless that is nothing, it cannot found a group.
    pub fn saved(&self) -> Saved {
        self.applier.bookmarks.as_ref().map_or(Saved::Nothing, |bookmarks| bookmarks.saved)
    }

    /// Names the incarnation whose log the events come from. They must start after the
    /// [saved](Self::saved) position if it is of that incarnation, and otherwise from a snapshot.
    pub fn bind(&mut self, incarnation: Incarnation) {
        self.applier.bookmarks.iter_mut().for_each(|bookmarks| bookmarks.bind(incarnation));
        if self.applier.is_void() {
            self.applier.state = State::new(self.applier.state.version, 0);
        }
    }

    /// Has a machine that keeps its state on disk store what it has applied.
    pub fn save(&mut self) {
        self.applier.save();
    }

    /// The machine.
    ///
    /// # Panics
    /// If it [is torn](Self::is_torn).
    pub fn machine(&self) -> &M {
        assert!(!self.is_torn(), "the machine holds only a part of a snapshot");
        &self.applier.machine
    }

    /// Whether a restore has failed halfway.
    pub fn is_torn(&self) -> bool {
        self.applier.is_torn
    }

    /// The last position that the machine holds.
    pub fn position(&self) -> u64 {
        self.applier.state.position
    }

    /// How many times the machine has been called to change.
    pub fn changes(&self) -> u64 {
        self.applier.changes
    }

    /// The agreed time at that position.
    pub fn time(&self) -> Timestamp {
        self.applier.state.clock.now()
    }

    /// Gives the time with which to begin a [`Session`](crate::Session) here.
    pub fn session_clock(&self) -> SessionClock {
        self.reporter.estimate.session_clock()
    }

    /// How it stands.
    pub fn summary(&self) -> Summary {
        let state = &self.applier.state;
        let allowed = state.roster.allowed_versions();
        Summary {
            is_ready: self.is_ready(),
            version: state.version,
            allowed: allowed.map(|(name, allowed)| (name.clone(), allowed)).collect(),
            disputed_at: state.checkpoints.disputed_at(),
            is_calendar_wrong: self.reporter.estimate.is_calendar_wrong(),
            foreign_messages: self.foreign_messages,
            max_message_bytes: self.max_message_bytes,
        }
    }

    fn is_ready(&self) -> bool {
        let is_known = self.reporter.is_introduced() && self.reporter.estimate.has_verdict();
        // Below that level there are no reports, and commands of version 0 need none.
        let needs_none = self.level < LEAST_LEVEL && self.applier.state.version == 0;
        self.reporter.is_inside() && (is_known || needs_none)
    }

    /// The answer to [`Event::SnapshotWanted`].
    ///
    /// # Errors
    /// It cannot be read back, and the replica must stop.
    pub fn snapshot(&self) -> Result<Bytes, Stop> {
        self.draft()?.into_bytes()
    }

    /// The same, before it is encoded.
    ///
    /// # Errors
    /// The machine's state is void, and the replica must stop.
    pub fn draft(&self) -> Result<Draft, Stop> {
        let Applier { machine, state, .. } = &self.applier;
        (!self.applier.is_void()).then(|| snapshot::draft(machine, state)).ok_or(Stop::NoState)
    }

    /// Gives a function that takes stored events in order, and says whether this code can read them.
    pub fn vetter(&self) -> impl FnMut(&Event<Bytes, Run>) -> Result<(), Stop> + Clone + use<M, C> {
        self.applier.vetter()
    }

    /// Lets the group rise to `version`, or to this code's own if that is lower.
    pub fn allow_version(&mut self, version: u32) {
        self.reporter.allow(version.min(M::VERSION));
    }

    /// Takes a command whose caller `asked` at that time, and waits until `deadline`.
    pub fn submit(&mut self, command: Encoded, asked: Time, deadline: Time, caller: C) {
        self.commands.push(command, (asked, deadline), caller);
    }

    /// The next caller that has an outcome. Each gets exactly one.
    pub fn poll_outcome(&mut self) -> Option<(C, Result<M::Output, CommandError>)> {
        self.commands.pop_outcome()
    }

    /// The callers whose commands have been sent and have not come back, the latest first. Each comes with
    /// the outcome that it gets if its time runs out.
    pub fn sent_commands(&self) -> impl Iterator<Item = (&C, CommandError)> {
        self.commands.sent()
    }

    /// Gives every waiting caller an outcome, as the member has stopped.
    pub fn close(&mut self) {
        self.commands.close();
    }

    /// Takes the layer's next event.
    ///
    /// # Errors
    /// The replica must stop: it takes no further event, and gives no snapshot.
    pub fn handle_event(&mut self, event: Event<Bytes, Run>) -> Result<(), Stop> {
        match event {
            Event::Deliver(delivery) => return self.deliver(&delivery),
            Event::Unconfirmed(_) => match self.under_way.pop_front() {
                Some(Kind::Command) => self.commands.handle_return(None),
                Some(Kind::Report) => self.reporter.handle_return(None),
                Some(Kind::Digest) | None => self.digests.send_again(),
            },
            Event::View(view) => self.reporter.handle_view(Some(view), &self.name),
            Event::Excluded => {
                self.reporter.handle_view(None, &self.name);
                self.reporter.start_over();
            }
            Event::Regrouped(_) => self.reporter.start_over(),
            Event::Level(level) => self.level = level,
            other => {
                if let Some((position, state)) = other.snapshot() {
                    self.applier.restore(position.unwrap_or(0), &state)?;
                    self.digests = Digests::default();
                    self.reporter.start_over();
                    // All began with the founding state, so what follows from it is no other's copy.
                    if self.position() == 0 {
                        self.reporter.vouch();
                    }
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<Bytes, Run>) -> Result<(), Stop> {
        let effect = self.applier.apply(delivery)?;
        let own = delivery.own.then(|| self.under_way.pop_front()).flatten();
        match effect {
            Effect::Report(noted) => {
                let position = delivery.position.filter(|_| own == Some(Kind::Report));
                self.reporter.handle_report(&noted, position);
                if let Some((position, decision)) = noted.lapsed {
                    self.judge(position, decision)?;
                }
                self.take_digest(&noted);
            }
            Effect::Digest { position, decision: Some(decision) } => {
                self.judge(position, decision)?;
            }
            effect if own == Some(Kind::Command) => self.commands.handle_return(Some(effect)),
            Effect::Foreign => self.foreign_messages += 1,
            _ => {}
        }
        Ok(())
    }

    fn judge(&mut self, position: u64, decision: Decision) -> Result<(), Stop> {
        if self.digests.judge(position, decision)? {
            self.reporter.vouch();
        }
        Ok(())
    }

    /// A member that replays its log passes over the old checkpoints, and is compared at its introduction.
    fn take_digest(&mut self, Noted { voters, .. }: &Noted) {
        let Applier { machine, state, .. } = &self.applier;
        if !voters.is_empty()
            && self.reporter.is_introduced()
            && let Some(digest) = machine.digest(state.version)
        {
            let role = if voters.contains(&self.name) { Role::Voter } else { Role::Joiner };
            self.digests.push(state.position, digest, role);
        }
    }

    /// Passes what is due to `send`, which says whether the layer took it.
    ///
    /// Returns when to call again, if nothing happens first. If `send` refused a message, call again
    /// once there is room too.
    pub fn transmit(&mut self, now: Now, mut send: impl FnMut(&[u8]) -> bool) -> Option<Time> {
        self.commands.note_answered(now.monotonic);
        self.commands.expire(now.monotonic);
        self.reporter.estimate.update(now, &self.applier.state, &self.name);
        let mut has_room = true;
        let mut send = |message: &[u8]| {
            has_room = has_room && send(message);
            has_room
        };
        // A report goes first, so that a stream of commands cannot keep it waiting for room.
        let mut next_report = self.send_reports(now, false, &mut send);
        if self.is_ready() && self.send_commands(now, &mut send) {
            next_report = self.send_reports(now, true, &mut send);
        }
        next_report.into_iter().chain(self.commands.expire(now.monotonic)).min()
    }

    fn send_reports(
        &mut self,
        now: Now,
        needs_time: bool,
        mut send: impl FnMut(&[u8]) -> bool,
    ) -> Option<Time> {
        if self.level < LEAST_LEVEL || !self.reporter.is_inside() {
            return None;
        }
        let mut send = |kind, record: Record| {
            let is_sent = send(record.write(&[], &mut self.buffer));
            self.under_way.extend(is_sent.then_some(kind));
            is_sent
        };
        self.digests.send(|record| send(Kind::Digest, record));
        let outlook = (&self.applier.state, needs_time);
        self.reporter.report(now, outlook, |report| send(Kind::Report, Record::Report(report)))
    }

    /// Returns whether the next command waits for a fresher time.
    fn send_commands(&mut self, now: Now, mut send: impl FnMut(&[u8]) -> bool) -> bool {
        let (version, time) = (self.applier.state.version, self.reporter.estimate.time(now));
        let ceiling = self.reporter.estimate.ceiling;
        while let Some((command, asked)) = self.commands.next() {
            if command.version != version {
                self.renew_next();
                continue;
            }
            let State { clock, roster, .. } = &self.applier.state;
            let waited = now.monotonic.since(asked);
            let asked = time.unwrap_or_default().back(waited);
            // The group would apply it as of an earlier time, and so end its lease too soon.
            if version > 0 && asked > clock.limit() {
                return true;
            }
            if version > 0 && !ceiling.is_near(now, roster, asked.max(clock.now()) + waited) {
                return !ceiling.is_asking();
            }
            if !self.commands.send_next((asked, clock.now()), &mut self.buffer, &mut send) {
                break;
            }
            self.under_way.push_back(Kind::Command);
        }
        false
    }

    #[cold]
    fn renew_next(&mut self) {
        let summary = self.summary();
        let Some((command, _)) = self.commands.next() else { return };
        match command.renew::<M>(&summary) {
            Ok(renewed) => *command = renewed,
            Err(error) => self.commands.refuse_next(error),
        }
    }
}

impl<M: Machine, C> fmt::Debug for Replicator<M, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Replicator");
        fields.field("name", &self.name).field("position", &self.position()).finish_non_exhaustive()
    }
}

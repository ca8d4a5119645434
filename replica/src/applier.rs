//! Applies the order to a `Machine`. Nothing here knows which member it runs on, or reads a clock.

use std::{collections::BTreeSet, sync::Arc};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Delivery, Event, Name, Run, spool::Blob};

use crate::{
    CommandError, Context, Machine,
    bookmarks::{Bookmarks, Saved},
    codec::Form,
    error::Stop,
    record::{Company, Envelope, Header, Record, Report},
    snapshot,
    state::{State, checkpoints::Decision, sessions::Verdict},
    support::Support,
};

pub(crate) struct Applier<M> {
    pub(crate) machine: M,
    pub(crate) state: State,
    /// Counts the calls that could change the machine.
    pub(crate) changes: u64,
    /// Only for a machine that keeps its state on disk.
    pub(crate) bookmarks: Option<Bookmarks<M>>,
    /// A restore has failed halfway.
    pub(crate) is_torn: bool,
    pub(crate) skipped: Arc<BTreeSet<u64>>,
    output: BytesMut,
}

/// What came of one message.
pub(crate) enum Effect<O> {
    Command(Result<O, CommandError>),
    /// A command that was not applied, as its form is not that of the group's version.
    Outdated,
    /// A command at a position that is to be skipped.
    Skipped,
    /// It was not sent as a command.
    Foreign,
    Report(Noted),
    Digest {
        position: u64,
        decision: Option<Decision>,
    },
}

/// What a report asks of the replicas that apply it.
#[derive(Default)]
pub(crate) struct Noted {
    pub(crate) asks: bool,
    pub(crate) has_new_view: bool,
    pub(crate) introduces: bool,
    /// Its sender is among the members, as an observer never is.
    pub(crate) counts: bool,
    /// Who is to give a digest of the state at this position, if anyone is.
    pub(crate) voters: Vec<Name>,
    /// An earlier checkpoint that has been decided without the digests of all.
    pub(crate) lapsed: Option<(u64, Decision)>,
}

impl<M: Machine> Applier<M> {
    pub(crate) fn new(machine: M, version: u32, skipped: BTreeSet<u64>) -> Self {
        let (state, skipped) = (State::new(version, 0), Arc::new(skipped));
        Self {
            machine,
            state,
            changes: 0,
            bookmarks: None,
            is_torn: false,
            skipped,
            output: BytesMut::new(),
        }
    }

    fn call<R>(
        &mut self,
        sender: Option<&Name>,
        method: impl FnOnce(&mut M, &mut Context<'_>) -> R,
    ) -> R {
        self.changes += 1;
        // At version 0 a snapshot holds only the machine's state, so the machine may see no other.
        let mut blank = (self.state.version == 0).then(|| State::new(0, self.state.position));
        method(&mut self.machine, &mut blank.as_mut().unwrap_or(&mut self.state).context(sender))
    }

    pub(crate) fn restore(&mut self, position: u64, state: &Blob) -> Result<(), Stop> {
        let (contents, state) = snapshot::read::<M>(position, state)?;
        self.bookmarks.iter_mut().for_each(|it| it.save_void(&mut self.machine));
        contents.restore(&mut self.machine).inspect_err(|_| self.is_torn = true)?;
        (self.state, self.changes) = (state, self.changes + 1);
        self.bookmarks.iter_mut().for_each(|it| it.save(&mut self.machine, &self.state));
        Ok(())
    }

    pub(crate) fn is_void(&self) -> bool {
        self.bookmarks.as_ref().is_some_and(|bookmarks| bookmarks.is_void)
    }

    pub(crate) fn save(&mut self) {
        // Before any event, the machine has only what this process gave it, which is no position of a log.
        if let Some(bookmarks) =
            self.bookmarks.as_mut().filter(|it| !it.is_void && self.state.position > 0)
        {
            bookmarks.save(&mut self.machine, &self.state);
        }
    }

    pub(crate) fn apply(
        &mut self,
        delivery: &Delivery<Bytes, Run>,
    ) -> Result<Effect<M::Output>, Stop> {
        // Each member has a causal-only message at another place.
        let Some(position) = delivery.position else { return Ok(Effect::Foreign) };
        if self.is_void() {
            return Err(Stop::NoState);
        }
        if self.bookmarks.as_ref().is_some_and(Bookmarks::is_blank) {
            self.store_first_state()?;
        }
        let sender = &delivery.sender.name;
        let before = std::mem::replace(&mut self.state.position, position);
        let is_skipped = self.skipped.contains(&position);
        let effect = match Record::read(&delivery.payload) {
            Some((Record::Report(report), _)) => self.note(sender, report).map(Effect::Report),
            Some((Record::Digest { position, digest }, _)) => {
                let decision = self.state.checkpoints.vote(sender, position, digest);
                Ok(Effect::Digest { position, decision })
            }
            None if self.state.version > 0 => Ok(Effect::Foreign),
            _ if is_skipped => Ok(Effect::Skipped),
            Some((Record::Command(envelope), body)) => self.apply_once(delivery, envelope, body),
            None => self.apply_bare(sender, &delivery.payload),
        };
        let effect = effect.inspect_err(|_| self.state.position = before)?;
        if self.bookmarks.as_mut().is_some_and(|it| it.count(delivery.payload.len())) {
            self.save();
        }
        Ok(effect)
    }

    /// A founder is given no snapshot that equals its own. Its store must get that state all the same,
    /// since `save` stores only changes.
    #[cold]
    fn store_first_state(&mut self) -> Result<(), Stop> {
        let state = snapshot::draft(&self.machine, &self.state).into_bytes()?;
        self.restore(0, &state.into())
    }

    fn apply_bare(&mut self, sender: &Name, body: &[u8]) -> Result<Effect<M::Output>, Stop> {
        let command = read_command::<M>(self.state.position, 0, body)?;
        let output = self.call(Some(sender), |machine, context| machine.apply(command, context));
        Ok(Effect::Command(Ok(output)))
    }

    fn apply_once(
        &mut self,
        delivery: &Delivery<Bytes, Run>,
        Envelope { id, asked, version, answered }: Envelope,
        body: &[u8],
    ) -> Result<Effect<M::Output>, Stop> {
        // After a rise, code that cannot read the older form may enter at any time.
        if version != self.state.version || version == 0 {
            return Ok(Effect::Outdated);
        }
        self.state.clock.advance_to(asked);
        self.catch_up(true);
        let (now, form) = (self.state.clock.now(), Form::new(M::CODEC, version));
        self.state.sessions.forget_outputs(id.session, answered);
        match self.state.sessions.judge(id, now) {
            Verdict::New => {}
            Verdict::Refused(error) => return Ok(Effect::Command(Err(error))),
            Verdict::Repeat(output) => {
                let output = output.filter(|_| delivery.own).map(|it| form.reader(it).read());
                let output = output.and_then(Result::ok).ok_or(CommandError::OutputGone(id));
                return Ok(Effect::Command(output));
            }
        }
        let command = read_command::<M>(self.state.position, version, body)?;
        let sender = Some(&delivery.sender.name);
        let output = self.call(sender, |machine, context| machine.apply(command, context));
        self.output.clear();
        let is_kept = form.writer(&mut self.output).write(&output).is_ok();
        self.state.sessions.insert(id, now, is_kept.then_some(&self.output));
        Ok(Effect::Command(Ok(output)))
    }

    fn note(&mut self, sender: &Name, mut report: Report) -> Result<Noted, Stop> {
        let (position, from) = (self.state.position, self.state.version);
        let rise = report.rise.take().filter(|rise| rise.version > from);
        if let Some(Header { codec, version }) = &rise {
            Support::of::<M>().check(codec, *version)?;
            // No snapshot has held the state so far, so it differs among the members.
            if from == 0 {
                self.state = State::new(0, position);
                self.state.clock.confirm(report.clock);
            }
        }
        let State { roster, clock, checkpoints, .. } = &mut self.state;
        let has_new_view = report.view.take().is_some_and(|view| roster.enter(view, position));
        let (asks, introduces, counts) =
            (report.asks, report.introduces, roster.has_member(sender));
        let mut noted = Noted { asks, has_new_view, introduces, counts, ..Noted::default() };
        for (name, allowed) in report.all_allow.drain(..) {
            roster.note_allowed(name, allowed);
        }
        if counts {
            roster.note(sender, position, &report);
            roster.confirmed_time().into_iter().for_each(|time| clock.confirm(time));
            if report.company == Company::Awaited {
                clock.confirm(report.clock);
            }
        }
        noted.lapsed = checkpoints.lapse(clock.now());
        let is_worth_comparing =
            roster.replicas.len() > 1 || !counts || checkpoints.disputed_at().is_some();
        let is_due = report.introduces || is_worth_comparing && checkpoints.is_due(clock.now());
        if from > 0 {
            self.catch_up(false);
        }
        if let Some(rise) = rise {
            self.state.version = rise.version;
            self.call(None, |machine, context| machine.on_upgrade(from, context));
        }
        if from > 0 && is_due {
            let State { roster, clock, checkpoints, .. } = &mut self.state;
            let trusts: Vec<_> =
                roster.replicas.iter().map(|(name, it)| (name, it.trust)).collect();
            noted.voters = checkpoints.open(position, clock.now(), &trusts);
        }
        Ok(noted)
    }

    /// Gives the machine the view and the timers that are due. A view often follows an outage, so it
    /// waits for a fresh time, unless something else is about to reach the machine.
    fn catch_up(&mut self, precedes_command: bool) {
        let now = self.state.clock.now();
        self.state.sessions.expire(now);
        let State { roster, timers, .. } = &self.state;
        if let Some(since) = roster.untold_since
            && (precedes_command
                || roster.has_clocks_after(since)
                || timers.next_due().is_some_and(|due| due <= now))
        {
            self.state.roster.untold_since = None;
            self.call(None, M::on_view);
        }
        while let Some(key) = self.state.timers.pop_due(now) {
            self.call(None, |machine, context| machine.on_timer(key, context));
        }
    }

    /// Gives a function that takes stored events in order, and says whether this code can read them.
    pub(crate) fn vetter(
        &self,
    ) -> impl FnMut(&Event<Bytes, Run>) -> Result<(), Stop> + Clone + use<M> {
        // Only version 0.1.0 stored a log with no snapshot before it. A machine that resumes skips its.
        let saved = self.bookmarks.as_ref().map(|bookmarks| bookmarks.saved);
        let resumes = matches!(saved, Some(Saved::Position(..)));
        let mut version = if resumes { self.state.version } else { 0 };
        let skipped = self.skipped.clone();
        move |event| match event {
            Event::Deliver(delivery) => {
                let Some(position) = delivery.position else { return Ok(()) };
                if version == 0 {
                    Support::of::<M>().check("", 0)?;
                }
                let body = match Record::read(&delivery.payload) {
                    Some((Record::Report(Report { rise: Some(rise), .. }), _)) => {
                        version = version.max(rise.version);
                        return Ok(Support::of::<M>().check(&rise.codec, version)?);
                    }
                    Some((Record::Command(it), body)) if it.version == version => body,
                    None if version == 0 => &delivery.payload,
                    _ => return Ok(()),
                };
                match skipped.contains(&position) {
                    true => Ok(()),
                    false => read_command::<M>(position, version, body).map(drop),
                }
            }
            other => other.snapshot().map_or(Ok(()), |(_, state)| {
                let (contents, state) = snapshot::read::<M>(0, &state)?;
                version = state.version;
                contents.check()
            }),
        }
    }
}

fn read_command<M: Machine>(position: u64, version: u32, body: &[u8]) -> Result<M::Command, Stop> {
    let command = M::read_command(Form::new(M::CODEC, version).reader(body));
    command.map_err(|cause| Stop::Command { position, cause })
}

//! What each step of a plan does, and the calm phase after the last.

use std::time::Duration;

use ordercast_protocol::{Incarnation, Member, Run, RunId};
use ordercast_replica::{CommandError, Session};

use super::{
    World,
    host::{Host, Link},
};
use crate::replica::{
    Cause, Dice,
    failure::Fault,
    history::Note,
    plan::{Naming, Step},
};

/// How long each stage of the calm phase may take. A version may wait 10 s for a silent member.
const CALM_LIMIT: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_millis(100);

impl World<'_> {
    pub(in crate::replica) fn act(&mut self, step: Step) -> Result<(), Fault> {
        if !self.is_possible(step) {
            return Ok(());
        }
        self.note(Note::Step(step));
        let everyone = 0..self.hosts.len();
        match step {
            Step::Command { member, seed, patience, naming } => {
                self.command(member, seed, patience, naming)?;
            }
            Step::Store(member) => self.store(member)?,
            Step::Crash(member) => self.crash(member),
            Step::Start { member, is_wiped } => self.restart(member, 0, is_wiped)?,
            Step::CrashAll => everyone.for_each(|member| self.crash(member)),
            Step::StartAll => {
                for member in everyone {
                    if self.hosts[member].process.is_none() {
                        self.start(member)?;
                    }
                }
            }
            Step::Exclude(member) => self.exclude(member)?,
            Step::Upgrade { member, is_wiped } => self.restart(member, 1, is_wiped)?,
            Step::RollBack(member) => self.restart(member, -1, false)?,
            Step::Hold(member) => self.hosts[member].hold_version = self.codes[0].support.newest,
            Step::Release(member) => {
                let host = &mut self.hosts[member];
                host.hold_version = u32::MAX;
                host.process.iter_mut().for_each(|it| it.replica.allow_version(u32::MAX));
                self.note_allowed(member);
                self.transmit(member)?;
            }
            Step::Lag(member, lag) => self.hosts[member].link.lag = lag,
            Step::Stall(member) => self.hosts[member].link.is_stalled = true,
            Step::Cut(member) => self.hosts[member].link.is_cut = true,
            Step::Heal { member, skips } => {
                self.hosts[member].link = Link::default();
                if skips {
                    self.skip(member)?;
                }
            }
            Step::Outage => self.is_out = true,
            Step::Resume => self.is_out = false,
            Step::Wait(span) => self.run_for(span)?,
            Step::SetCalendar(member, error) => self.hosts[member].calendar_error = error,
            Step::AddBystander => {
                let name = format!("bystander-{}", self.bystanders.len() + 1);
                let bystander = Member::new(name.parse().expect("a name"), Incarnation(0), "");
                self.bystanders.push(bystander.clone());
                self.order.change_view(self.now, |members| members.push(bystander));
            }
            Step::Foreign(seed) => {
                let mut dice = Dice::new(seed);
                let bytes = (0..dice.below(12)).map(|_| dice.among([0, 1, 2, 0x91, 0xff]));
                let run = Run { name: self.bystanders[0].name.clone(), id: RunId(seed) };
                self.order.add_message(self.now, run, 1, bytes.collect());
            }
            Step::RaiseLevel => self.order.raise_level(self.now),
            Step::Probe => {}
        }
        Ok(())
    }

    fn is_possible(&self, step: Step) -> bool {
        let is_running = |member: usize| self.hosts[member].process.is_some();
        match step {
            Step::Command { member, .. } | Step::Crash(member) => is_running(member),
            Step::Store(member) => is_running(member) && self.hosts[member].disk.is_some(),
            Step::Start { member, .. } => !is_running(member),
            Step::StartAll => !(0..self.hosts.len()).all(is_running),
            Step::Exclude(member) => {
                let members = &self.order.view.members;
                members.contains(&self.hosts[member].member)
                    && self.can_order()
                    && self.can_spare(member, members.len() - 1)
            }
            // An operator finishes one upgrade before beginning the next.
            Step::Upgrade { member, .. } => {
                let code = self.hosts[member].code;
                code + 1 < self.codes.len()
                    && (code == 0 || self.codes[code].support.newest <= self.version)
            }
            // After the rise a store may have a new layout, which older code has no way to refuse.
            Step::RollBack(member) => {
                let Host { code, store, .. } = &self.hosts[member];
                *code > 0
                    && (store.is_none() || self.version <= self.codes[code - 1].support.newest)
            }
            Step::Release(member) => self.hosts[member].hold_version < u32::MAX,
            Step::Heal { member, .. } => {
                let Link { lag, is_stalled, is_cut } = self.hosts[member].link;
                is_stalled || is_cut || !lag.is_zero()
            }
            Step::Resume => self.is_out,
            Step::Wait(_) => !self.can_order(),
            // At version 0 it would pass for a `StateMachine`, and its messages for commands.
            Step::AddBystander => self.version > 0 && self.can_order(),
            Step::Foreign(_) => !self.bystanders.is_empty() && self.can_order(),
            Step::RaiseLevel => self.order.level < ordercast_protocol::Level::NEWEST,
            _ => true,
        }
    }

    fn command(
        &mut self,
        member: usize,
        seed: u64,
        patience: Duration,
        naming: Naming,
    ) -> Result<(), Fault> {
        let host = &self.hosts[member];
        let Some(process) = &host.process else { return Ok(()) };
        let replica = &process.replica;
        self.running = (member, replica.position());
        let request = (self.codes[host.code].draw)(replica.machine(), &mut Dice::new(seed));
        let session = Session::new(replica.session_time(host.clocks(self.now)), seed);
        let id = (naming != Naming::None && replica.summary().version > 0).then(|| session.id(1));
        let other = (member + 1) % self.hosts.len();
        if naming == Naming::IdTwice && id.is_some() && self.hosts[other].code == host.code {
            self.ask(other, request.clone(), (id, false), patience)?;
        }
        self.ask(member, request, (id, false), patience)
    }

    fn store(&mut self, member: usize) -> Result<(), Fault> {
        if let Some(snapshot) = self.take_snapshot(member)?
            && let Some(disk) = &mut self.hosts[member].disk
        {
            disk.end = disk.end.max(snapshot.cursor);
            disk.snapshot = snapshot;
        }
        Ok(())
    }

    fn restart(&mut self, member: usize, code_change: isize, is_wiped: bool) -> Result<(), Fault> {
        // An upgrade is an orderly stop.
        self.hosts[member].process.iter_mut().for_each(|process| process.replica.save());
        self.crash(member);
        if is_wiped && self.can_spare(member, self.order.view.members.len()) {
            self.hosts[member].disk = None;
        }
        self.hosts[member].store.take_if(|_| self.dice.chance(if is_wiped { 0.5 } else { 0.1 }));
        self.hosts[member].code = self.hosts[member].code.saturating_add_signed(code_change);
        self.start(member)
    }

    /// Ends every fault but the wrong calendar, and completes the upgrades. Then each caller must come to
    /// know its outcome.
    pub(in crate::replica) fn calm(&mut self) -> Result<(), Fault> {
        self.mend()?;
        for code in 0..self.codes.len() {
            for member in 0..self.hosts.len() {
                while self.hosts[member].code < code {
                    self.upgrade_calmly(member)?;
                }
            }
            let version = self.codes[code].support.newest;
            self.wait_for_all("is ready, at the version of its code", |world, member| {
                let summary = world.hosts[member].linked().map(|it| it.replica.summary());
                summary.is_some_and(|it| it.is_ready && it.version >= version)
            })?;
        }
        self.wait_for_all("has answered its callers", |world, _| world.callers.are_settled())?;
        self.catch_up()
    }

    pub(in crate::replica) fn probe(&mut self) -> Result<(), Fault> {
        (0..self.hosts.len()).try_for_each(|member| self.get_command_through(member))?;
        self.catch_up()
    }

    fn catch_up(&mut self) -> Result<(), Fault> {
        let end = self.order.position;
        self.wait_for_all("has caught up", |world, member| {
            world.hosts[member].linked().is_some_and(|it| it.replica.position() >= end)
        })
    }

    /// Ends the faults of links, and starts every member.
    pub(in crate::replica) fn mend(&mut self) -> Result<(), Fault> {
        for member in 0..self.hosts.len() {
            self.act(Step::Heal { member, skips: false })?;
            self.act(Step::Release(member))?;
        }
        [Step::Resume, Step::RaiseLevel, Step::StartAll].into_iter().try_for_each(|it| self.act(it))
    }

    fn upgrade_calmly(&mut self, member: usize) -> Result<(), Fault> {
        self.act(Step::Store(member))?;
        self.act(Step::Upgrade { member, is_wiped: false })?;
        self.run_for(TICK)
    }

    fn get_command_through(&mut self, member: usize) -> Result<(), Fault> {
        let (seed, naming) = (self.dice.number(), Naming::None);
        self.act(Step::Command { member, seed, patience: CALM_LIMIT, naming })?;
        self.wait_for_all("has answered its callers", |world, _| world.callers.are_settled())?;
        let Some((_, Err(error))) = self.callers.attempts.last().and_then(|it| it.outcomes.first())
        else {
            return Ok(());
        };
        let is_version = matches!(error, CommandError::NeedsVersion { .. });
        let cause = if is_version { Cause::Version } else { Cause::Library };
        Err(self.fault(member, cause, format!("fails a command after the faults: {error}")))
    }

    fn wait_for_all(
        &mut self,
        state: &str,
        holds: impl Fn(&Self, usize) -> bool,
    ) -> Result<(), Fault> {
        let deadline = self.now + CALM_LIMIT;
        while let Some(member) = (0..self.hosts.len()).find(|member| !holds(self, *member)) {
            if self.now >= deadline {
                let what = format!("is stuck after the faults: it is never true that it {state}");
                return Err(self.fault(member, Cause::Library, what));
            }
            self.run_for(TICK)?;
        }
        Ok(())
    }
}

//! How members start, enter the group, lose their place and stop.

use std::time::Duration;

use ordercast_protocol::{Run, RunId};
use ordercast_replica::{
    Incompatible,
    driver::{Settings, Stop},
};

use super::{
    World,
    host::{Disk, Host, Process, Stored},
};
use crate::replica::{Cause, code::Event, failure::Fault, history::Note};

impl Stored {
    fn event(&self) -> Event {
        Event::Snapshot { position: Some(self.position), state: self.state.clone() }
    }
}

impl World<'_> {
    /// All founders start from the state of the first.
    pub(in crate::replica) fn found(&mut self, is_at_level: bool) -> Result<(), Fault> {
        if is_at_level {
            self.order.raise_level(self.now);
        }
        let founders = self.hosts.iter().map(|host| host.member.clone());
        self.order.change_view(self.now, |members| members.extend(founders));
        let first = self.new_process(0)?;
        self.version = first.replica.summary().version;
        self.hosts[0].process = Some(first);
        let snapshot = self.take_snapshot(0)?;
        self.hosts[0].process = None;
        for member in 0..self.hosts.len() {
            self.hosts[member].disk = snapshot.clone().map(|snapshot| Disk { snapshot, end: 0 });
            self.start(member)?;
        }
        Ok(())
    }

    fn new_process(&mut self, member: usize) -> Result<Process, Fault> {
        let host = &mut self.hosts[member];
        let mut settings = Settings::new(host.member.name.clone(), self.dice.number());
        settings.hold_version = host.hold_version;
        let run = Run { name: host.member.name.clone(), id: RunId(self.dice.number()) };
        self.running = (member, host.disk.as_ref().map_or(0, |disk| disk.snapshot.position));
        let replica = (self.codes[host.code].start)(settings, &mut host.store);
        let refused = |stop| self.fault(member, Cause::Store, format!("cannot start: {stop}"));
        Ok(Process::new(replica.map_err(refused)?, run, self.now))
    }

    pub(super) fn take_snapshot(&self, member: usize) -> Result<Option<Stored>, Fault> {
        let Some(Process { replica, cursor, .. }) = &self.hosts[member].process else {
            return Ok(None);
        };
        let failed =
            |stop| self.fault(member, self.cause_of_misreading(), format!("stops: {stop}"));
        let state = replica.snapshot().map_err(failed)?;
        Ok(Some(Stored { cursor: *cursor, position: replica.position(), state }))
    }

    /// With a disk it replays what that holds, and without one it asks to be admitted.
    pub(super) fn start(&mut self, member: usize) -> Result<(), Fault> {
        let mut process = self.new_process(member)?;
        self.note_allowed(member);
        let host = &mut self.hosts[member];
        if host.disk.is_none() {
            host.directory.0 += 1;
        }
        let saved = process.replica.bind(host.directory);
        let Some(Disk { snapshot, end }) = &host.disk else {
            host.process = Some(process);
            return Ok(());
        };
        // A machine is given nothing that its store holds, but its code must still fit the snapshot.
        let saved = saved.filter(|position| *position >= snapshot.position);
        let outset = saved.is_none().then(|| snapshot.event());
        let cursor = snapshot.cursor.max(saved.map_or(0, |it| self.order.cursor_after(it)));
        (process.cursor, process.replay_end) = (cursor, cursor.max(*end));
        let log = self.order.deliveries(cursor..process.replay_end).cloned().map(Event::Deliver);
        let vetted = process.replica.vet(&Vec::from_iter(outset.clone().into_iter().chain(log)));
        let fits = |_| self.codes[host.code].support.check_snapshot(&snapshot.state.clone().into());
        if let Err(stop) = vetted.and_then(|()| saved.map_or(Ok(()), fits)) {
            // The next process opens the same store.
            drop(process);
            return self.handle_stop(member, stop);
        }
        // Nor is a new store given the founding state, if its machine starts with the same.
        let is_founding = host.store.is_some() && snapshot.position == 0;
        let outset = outset
            .filter(|_| !is_founding || process.replica.snapshot().as_ref() != Ok(&snapshot.state));
        let news =
            self.order.news_at(snapshot.cursor).chain(self.order.news(snapshot.cursor..cursor));
        let events: Vec<_> = outset.into_iter().chain(news).collect();
        host.process = Some(process);
        saved.map_or(Ok(()), |position| self.check_store(member, position))?;
        self.hand(member, events)
    }

    /// The member has started with a machine that holds `position`.
    fn check_store(&mut self, member: usize, position: u64) -> Result<(), Fault> {
        self.note(Note::Resumed { member, position });
        let Host { member: me, code, process, .. } = &self.hosts[member];
        let Some((comparison, process)) = self.comparison.as_mut().zip(process.as_ref()) else {
            return Ok(());
        };
        comparison.observe_reopened(me.name.as_str(), *code, &*process.replica)
    }

    pub(super) fn note_allowed(&mut self, member: usize) {
        let host = &self.hosts[member];
        let support = &self.codes[host.code].support;
        let version = host.hold_version.clamp(support.oldest, support.newest);
        self.note(Note::Allows { member, version });
    }

    pub(super) fn crash(&mut self, member: usize) {
        // What it had sent may reach the group all the same.
        if self.can_order() && self.hosts[member].linked().is_some() {
            (0..self.dice.below(3)).for_each(|_| self.order_next(member));
        }
        let host = &mut self.hosts[member];
        let Some(mut process) = host.process.take() else { return };
        host.disk.iter_mut().for_each(|disk| disk.end = disk.end.max(process.cursor));
        process.replica.close();
        while let Some((caller, outcome)) = process.replica.poll_outcome() {
            self.callers.answer(self.now, caller, outcome);
        }
    }

    /// An operator answers a refusal at the door. Any other stop is a failure.
    pub(super) fn handle_stop(&mut self, member: usize, stop: Stop) -> Result<(), Fault> {
        let host = &self.hosts[member];
        let has_newer_code = host.code + 1 < self.codes.len();
        self.note(Note::Stopped { member, stop: stop.clone() });
        self.crash(member);
        let (position, cause) = match stop {
            Stop::Incompatible(Incompatible::TooOld { .. }) if has_newer_code => {
                self.hosts[member].code += 1;
                return self.start(member);
            }
            // Its snapshot is from two versions ago, so the code between must store a newer one.
            Stop::Incompatible(Incompatible::TooNew { oldest, .. }) if oldest <= self.version => {
                self.hosts[member].code -= 1;
                return self.start(member);
            }
            Stop::Differs { .. } | Stop::Disputed { .. } if self.comparison.is_none() => {
                return Ok(());
            }
            Stop::Differs { position } | Stop::Disputed { position } => (position, Cause::Digest),
            Stop::Command { position, .. } => (position, self.cause_of_misreading()),
            _ => (self.running.1, self.cause_of_misreading()),
        };
        let name = self.name(member);
        Err(Fault::new(position, name, cause, format!("{name} stops: {stop}")))
    }

    /// Whether a majority of a view of `size` still has disks without this member's, and a state.
    pub(super) fn can_spare(&self, member: usize, size: usize) -> bool {
        let others = self.hosts.iter().enumerate().filter(|(other, _)| *other != member);
        let replicas = others.filter(|(_, host)| host.disk.is_some()).count();
        replicas > 0 && replicas + self.bystanders.len() > size / 2
    }

    pub(super) fn exclude(&mut self, member: usize) -> Result<(), Fault> {
        let host = &mut self.hosts[member];
        self.order.change_view(self.now, |members| members.retain(|it| *it != host.member));
        host.disk = None;
        let Some(process) = &mut host.process else { return Ok(()) };
        let (under_way, lost) = (process.under_way.len(), process.in_flight.drain(..).count());
        let mut events: Vec<_> = process.under_way.drain(..).map(Event::Unconfirmed).collect();
        events.insert(self.dice.among([0, under_way]), Event::Excluded);
        (process.run.id, process.ordered) = (RunId(self.dice.number()), 0);
        (process.view_seen, process.replay_end) = (0, 0);
        process.joins_at = self.now + self.dice.span(Duration::from_secs(3));
        self.history.lost += lost;
        self.history.delivered_unconfirmed += under_way - lost;
        self.hand(member, events)
    }

    /// It enters as a new incarnation, with a donor's state.
    pub(super) fn admit(&mut self, member: usize) -> Result<(), Fault> {
        let Some((donor, snapshot)) = self.donate(0)? else {
            let later = self.now + Duration::from_millis(500);
            self.hosts[member].process.iter_mut().for_each(|process| process.joins_at = later);
            return Ok(());
        };
        let me = &mut self.hosts[member].member;
        me.incarnation = me.incarnation.successor(me.incarnation.0 + 1);
        self.order.change_view(self.now, |members| {
            members.retain(|other| other.name != me.name);
            members.push(me.clone());
        });
        self.install(member, donor, snapshot)
    }

    /// It catches up by a snapshot, if another member is ahead of it.
    pub(super) fn skip(&mut self, member: usize) -> Result<(), Fault> {
        let Some(process) = self.hosts[member].linked() else { return Ok(()) };
        let donated = self.donate(process.cursor.max(process.replay_end) + 1)?;
        donated.map_or(Ok(()), |(donor, snapshot)| self.install(member, donor, snapshot))
    }

    /// A snapshot at the cursor `least` or later: the donor's present state, or one that it stored.
    fn donate(&mut self, least: usize) -> Result<Option<(usize, Stored)>, Fault> {
        let can_give = |it: &usize| self.hosts[*it].linked().is_some_and(|it| it.cursor >= least);
        let Some(donor) = self.dice.pick((0..self.hosts.len()).filter(can_give)) else {
            return Ok(None);
        };
        let stored = self.hosts[donor].disk.as_ref().map(|disk| &disk.snapshot);
        let snapshot = match stored.filter(|it| it.cursor >= least && self.dice.chance(0.3)) {
            Some(stored) => Some(stored.clone()),
            None => self.take_snapshot(donor)?,
        };
        Ok(snapshot.map(|snapshot| (donor, snapshot)))
    }

    fn install(&mut self, member: usize, donor: usize, snapshot: Stored) -> Result<(), Fault> {
        self.note(Note::Given { member, donor, position: snapshot.position });
        let host = &mut self.hosts[member];
        let Some(process) = &mut host.process else { return Ok(()) };
        let skipped = self.order.deliveries(process.cursor.min(snapshot.cursor)..snapshot.cursor);
        let own = skipped.filter(|delivery| delivery.sender == process.run).count();
        self.history.delivered_unconfirmed += own;
        let mut events = vec![snapshot.event()];
        events.extend(process.under_way.drain(..own).map(Event::Unconfirmed));
        events.extend(self.order.news_at(snapshot.cursor));
        process.cursor = snapshot.cursor;
        host.disk = Some(Disk { end: snapshot.cursor, snapshot });
        self.hand(member, events)
    }
}

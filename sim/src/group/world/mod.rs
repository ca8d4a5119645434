//! Plays a plan on simulated processes.

mod calm;
mod dialling;
mod faults;
mod host;
mod majority;
mod operator;
mod ticks;

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::founding::Policy;
use ordercast_protocol::{Group, Halt, Incarnation, Level, Member, Name, Protocol, Start, Time};
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::host::{Host, Tagged};
use super::application::{Application, Applications};
use super::names::index;
use super::plan::{Action, Target};
use super::record::{Id, Step};
use super::{Boot, Campaign, Fault, Outcome, check};
use crate::{Mark, Network, Sim, Trace};

/// Says how many bytes a message takes on a link.
pub(super) type Weigh<G> = fn(&Tagged<<G as Protocol>::Message>) -> usize;

/// One name, and whatever process has it now.
struct Slot<G> {
    me: Member,
    process: Option<usize>,
    disk: Option<G>,
    /// It has run, and is to be started again.
    crashed: bool,
    /// Whether the others find their dials refused while it is down.
    refuses: bool,
    /// Its last process has stopped, and asked for an empty disk.
    halted: bool,
    leaving: bool,
    /// The message that it sent after the faults, which everyone must deliver.
    last_word: Option<Id>,
}

/// What a process starts from, if members have disks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Disk {
    Kept,
    Wiped,
    Recovered,
}

pub(super) struct World<'a, G: Group, B> {
    campaign: &'a Campaign,
    boot: B,
    weigh: Weigh<G>,
    rng: ChaCha8Rng,
    sim: Sim<Host<G>>,
    slots: Vec<Slot<G>>,
    applications: Applications,
    /// Whether processes bring a founding state, each its own.
    has_founding_state: bool,
    /// Incarnations that are dead for good or on their way out, and may be in a view or enter one.
    lost: BTreeSet<Member>,
    /// How many of the views seen have been compared with `lost`, and how many steps traced.
    views_read: usize,
    steps_traced: usize,
    ticks: ticks::Ticks,
    /// Whether links lose and delay more than they do when all is well.
    is_stormy: bool,
    /// Whether a change of members may have been under way when members were lost.
    may_be_changing: bool,
    outcome: Outcome,
}

impl<'a, G, B> World<'a, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    pub(super) fn new(campaign: &'a Campaign, seed: u64, boot: B, weigh: Weigh<G>) -> Self {
        let slot = |name| Slot {
            me: Member::new(name, Incarnation(0), ""),
            process: None,
            disk: None,
            crashed: false,
            refuses: false,
            halted: false,
            leaving: false,
            last_word: None,
        };
        let mut sim = Sim::new(seed, network(0, 0, campaign.faults_for / 6_000));
        if campaign.traced {
            sim.record(|_| None);
        }
        let mut rng = ChaCha8Rng::seed_from_u64(!seed);
        Self {
            campaign,
            boot,
            weigh,
            has_founding_state: campaign.wide && rng.random(),
            rng,
            sim,
            slots: campaign.names().map(slot).collect(),
            applications: Applications::default(),
            lost: BTreeSet::new(),
            views_read: 0,
            steps_traced: 0,
            ticks: ticks::Ticks::default(),
            is_stormy: false,
            may_be_changing: false,
            outcome: Outcome::default(),
        }
    }

    pub(super) fn transcript(&self) -> String {
        self.applications.record.to_string()
    }

    pub(super) fn traced(&self) -> Option<&Trace> {
        self.sim.trace()
    }

    pub(super) fn play(&mut self, plan: &[(Duration, Action)]) -> Result<Outcome, Fault> {
        (0..self.campaign.founders).for_each(|slot| self.start(slot, Disk::Wiped));
        for (at, action) in plan {
            self.run_until(Time::ZERO + *at);
            self.act(*action);
        }
        let unsettled = if self.campaign.wide { self.repair() } else { self.calm() }.err();
        let stranded = unsettled.is_some() && !self.campaign.wide && self.is_stranded();
        if unsettled.is_none() {
            self.applications.record.survivors =
                self.slots.iter().filter_map(|s| s.process).collect();
        }
        let record = &self.applications.record;
        check::check(self.campaign, record)?;
        let rises = check::levels::check(record)?;
        check::offices::check(self.campaign, record, &mut self.outcome)?;
        self.sim.tally().invalid.clone().map_or(Ok(()), |invalid| Err(Fault::Refused(invalid)))?;
        if let Some(reason) = unsettled.filter(|_| !stranded) {
            let status = |(name, Host { layer, .. }): (&Name, &Host<G>)| {
                format!("\n{name}: {:?} {:?}", layer.standing(), layer.status())
            };
            let statuses: String = self.sim.layers().map(status).collect();
            return Err(Fault::NoProgress(reason + &statuses));
        }
        Ok(Outcome {
            stranded,
            deliveries: record.count(|step| matches!(step, Step::Delivered { .. })),
            views: self.applications.views().last().map_or(0, |view| view.id),
            snapshots: record.count(|step| matches!(step, Step::Snapshot { .. })),
            exclusions: record.count(|step| *step == Step::Excluded),
            unconfirmed: record.count(|step| matches!(step, Step::Unconfirmed(_))),
            barriers: record.count(|step| *step == Step::Barrier),
            groups: self.applications.foundings.len(),
            successors: self.applications.foundings.iter().filter(|it| record.successors.contains(&it.0)).count(),
            returned_founders: self.returned_founders(),
            superseded: record.count(|step| matches!(step, Step::Halted(Halt::Superseded { .. }))),
            unsettled: record.count(|step| matches!(step, Step::Unsettled(_))),
            largest_view: self.applications.largest_view(),
            leaves: self.applications.all.iter().filter(|it| it.left && it.halt.is_none()).count(),
            throttled: self.sim.tally().throttled as usize,
            slow_events: self.applications.slow_events,
            rises,
            below_level: record.count(|step| matches!(step, Step::Halted(Halt::BelowLevel { .. }))),
            causal_only: record.count(|step| matches!(step, Step::Delivered { id, .. } if record.causal_only.contains(id))),
            fingerprint: self.sim.tally().fingerprint,
            trace: self.sim.trace().cloned(),
            ..self.outcome
        })
    }

    /// Counts the founders' later processes that skipped to a group's history.
    fn returned_founders(&self) -> usize {
        let record = &self.applications.record;
        let has_skipped = |(_, process, step): &(Time, usize, Step)| {
            let is_founder = index(&record.processes[*process].name) < self.campaign.founders;
            let is_restart = *process >= self.campaign.founders;
            let has_history = matches!(step, Step::Snapshot { state, .. } if !state.is_empty());
            (is_founder && is_restart && has_history).then_some(*process)
        };
        record.steps.iter().filter_map(has_skipped).collect::<BTreeSet<_>>().len()
    }

    fn run_until(&mut self, deadline: Time) {
        while self.ticks.next <= deadline {
            self.run_layers_until(self.ticks.next);
            self.tick();
        }
        self.run_layers_until(deadline);
        self.hand_over_snapshots();
        self.follow_incarnations();
        self.forget_losses();
    }

    fn hand_over_snapshots(&mut self) {
        for slot in self.running() {
            if self.slots[slot].process.is_some_and(|it| self.applications.has_snapshots(it)) {
                self.with(slot, |all, process, layer, _| all.hand_over_snapshots(process, layer));
            }
        }
    }

    fn run_layers_until(&mut self, deadline: Time) {
        loop {
            let applications = &mut self.applications;
            let acted = self.sim.step(deadline, |_, host, now| {
                applications.take_events(host.process, &mut host.layer, now);
            });
            self.trace();
            let Some(slot) = acted.as_ref().map(index) else { break };
            if let Some(application) = self.application(slot).filter(|it| it.left) {
                // A member that was below the level needs an upgrade, and keeps its disk.
                self.slots[slot].halted =
                    !matches!(application.halt, None | Some(Halt::BelowLevel { .. }));
                self.slots[slot].crashed = self.campaign.wide || self.slots[slot].halted;
                self.stop(slot, true);
            }
        }
    }

    fn trace(&mut self) {
        let record = &self.applications.record;
        let new = std::mem::replace(&mut self.steps_traced, record.steps.len())..;
        for (_, process, step) in record.steps[new].iter().filter(|_| self.campaign.traced) {
            let name = &record.processes[*process].name;
            match step {
                Step::Sent(id) => self.sim.note(name, Mark::Send, id),
                Step::Delivered { id, .. } => self.sim.note(name, Mark::Deliver, id),
                Step::View(view) => self.sim.note(name, Mark::View, format!("view {}", view.id)),
                _ => {}
            }
        }
    }

    fn start(&mut self, slot: usize, from: Disk) {
        let Campaign { founders, wide, .. } = *self.campaign;
        // Unless it listens first, a lone founder that had lost its state would found a second group.
        let founds =
            slot < founders && (wide || founders > 1 || self.applications.views().is_empty());
        let founders = (0..founders).map(|slot| self.name(slot)).collect();
        let start = if founds { Start::Found(founders) } else { Start::Join };
        let basis = self.has_founding_state.then(|| self.rng.random_range(0..2));
        let (founding, members) = (self.policy(basis), self.slots.len());
        let Slot { me, process, disk, crashed, halted, leaving, last_word, .. } =
            &mut self.slots[slot];
        let previous = disk.take().filter(|_| from != Disk::Wiped);
        let new = *process.insert(self.applications.start(me.name.clone(), basis));
        (*crashed, *halted, *leaving, *last_word) = (false, false, false, None);
        if previous.is_none() {
            me.incarnation = Incarnation(self.applications.all.len() as u64);
        }
        let (me, seed, now) = (me.clone(), self.rng.next_u64(), self.sim.now());
        let recovers = from == Disk::Recovered;
        let how = if recovers { "is recovered" } else { "starts" };
        let (name, note) = (me.name.clone(), format!("{how} as incarnation {}", me.incarnation.0));
        let (highest_level, is_observer) = (self.highest_level(seed), self.campaign.observes(slot));
        let layer = (self.boot)(Boot {
            me,
            start,
            seed,
            now,
            previous,
            founding,
            recovers,
            highest_level,
            is_observer,
        });
        self.note_highest(new, highest_level);
        self.sim.add(name, Host::new(layer, new, members, !wide));
        self.note(slot, note);
        self.connect(slot);
    }

    /// Later processes allow more, as in an upgrade, though any may be a step back.
    fn highest_level(&self, seed: u64) -> Level {
        let (Level(least), Level(most)) = self.campaign.levels;
        let elapsed = self.sim.now().since(Time::ZERO).div_duration_f64(self.campaign.faults_for);
        let progress = elapsed + (seed >> 8 & 0xff) as f64 / 384.0;
        Level(most.min(least.saturating_add((progress * f64::from(most - least)) as u16)))
    }

    fn note_highest(&mut self, process: usize, level: Level) {
        if level > Level::FIRST {
            self.applications.record.steps.push((self.sim.now(), process, Step::Allows(level)));
        }
    }

    fn policy(&mut self, basis: Option<u8>) -> Policy {
        if !self.campaign.wide {
            return Policy::default();
        }
        // Clocks differ, so the group that was founded later may well count as the older.
        let calendar = Duration::from_secs(1_800_000_000 + self.rng.random_range(0..10));
        let policy = Policy::default().wait(dialling::FOUNDING_WAIT).calendar(calendar);
        policy.regroup(self.campaign.regroups).state(basis.map(|basis| vec![basis].into()))
    }

    fn restart(&mut self, slot: usize, wiped: bool) {
        if self.slots[slot].process.is_none() {
            let wiped = wiped && self.slots[slot].disk.is_some() && self.lose(slot);
            self.start(slot, if wiped { Disk::Wiped } else { Disk::Kept });
        }
    }

    fn crash(&mut self, slot: usize, noticed: bool) -> Option<()> {
        (self.campaign.durable || self.lose(slot)).then(|| {
            self.note(slot, "crashes".to_owned());
            self.outcome.crashes += 1;
            self.may_be_changing |= self.application(slot).is_some_and(|it| it.view.is_none());
            self.slots[slot].crashed = true;
            self.stop(slot, noticed);
        })
    }

    fn stop(&mut self, slot: usize, noticed: bool) {
        let name = self.name(slot);
        let host = self.sim.crash(&name).filter(|_| self.campaign.durable);
        let Slot { process, disk, refuses, .. } = &mut self.slots[slot];
        (*process, *disk, *refuses) = (None, host.map(|host| host.layer), noticed);
        for other in self.reachable(slot).into_iter().filter(|_| noticed) {
            self.sim.with(&other, |Host { layer, links, .. }, now| {
                links[slot].is_up.then(|| layer.handle_refused(now, &name))
            });
        }
        for other in self.slots.iter().filter(|_| self.campaign.wide) {
            dialling::hang_up(&mut self.sim, &name, &other.me.name);
        }
    }

    fn connect(&mut self, slot: usize) {
        if self.campaign.wide {
            return self.dial(slot);
        }
        let name = self.name(slot);
        for other in self.reachable(slot) {
            self.sim.with(&other, |host, now| host.layer.handle_connected(now, name.clone()));
            self.sim.with(&name, |host, now| host.layer.handle_connected(now, other.clone()));
        }
    }

    fn application(&self, slot: usize) -> Option<&Application> {
        Some(&self.applications.all[self.slots[slot].process?])
    }

    fn with<R>(
        &mut self,
        slot: usize,
        act: impl FnOnce(&mut Applications, usize, &mut G, Time) -> R,
    ) -> Option<R> {
        let Slot { me, process, .. } = &self.slots[slot];
        let process = (*process)?;
        self.sim
            .with(&me.name, |host, now| act(&mut self.applications, process, &mut host.layer, now))
    }

    fn find(&self, target: Target) -> usize {
        let leads =
            |(name, host): &(&Name, &Host<G>)| host.layer.status().leader.as_ref() == Some(name);
        match target {
            Target::Member(slot) => slot % self.slots.len(),
            Target::Leader => self.sim.layers().find(leads).map_or(0, |(name, _)| index(name)),
        }
    }

    fn name(&self, slot: usize) -> Name {
        self.slots[slot].me.name.clone()
    }

    fn running(&self) -> Vec<usize> {
        (0..self.slots.len()).filter(|slot| self.slots[*slot].process.is_some()).collect()
    }

    /// The other running members that `slot` could hold a connection to.
    fn reachable(&self, slot: usize) -> Vec<Name> {
        let name = self.name(slot);
        let is_open =
            |other: &Name| !self.sim.is_cut(&name, other) && !self.sim.is_cut(other, &name);
        let others = self.running().into_iter().filter(|other| *other != slot);
        others.map(|other| self.name(other)).filter(is_open).collect()
    }

    fn note(&mut self, slot: usize, note: String) {
        let step =
            self.slots[slot].process.map(|process| (self.sim.now(), process, Step::Note(note)));
        self.applications.record.steps.extend(step);
    }
}

pub(super) fn network(loss: u8, duplication: u8, delay: Duration) -> Network {
    let chance = |percent: u8| f64::from(percent.min(100)) / 100.0;
    let network = Network::default().delay(delay / 10..=delay).batching(delay / 10);
    network.loss(chance(loss)).duplication(chance(duplication))
}

//! Plays a plan on simulated processes.

mod calm;

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, Incarnation, Member, Name, Start, Time};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::application::Applications;
use super::plan::{Action, SPARES, Target};
use super::record::{Id, Step};
use super::{Boot, Campaign, Fault, Outcome, check::check};
use crate::{Mark, Network, Sim, Trace};

/// One name, and whatever process has it now.
struct Slot<G> {
    me: Member,
    process: Option<usize>,
    disk: Option<G>,
    crashed: bool,
    leaving: bool,
    /// The message that it sent after the faults, which everyone must deliver.
    last_word: Option<Id>,
}

pub(super) struct World<'a, G: Group, B> {
    campaign: &'a Campaign,
    boot: B,
    rng: ChaCha8Rng,
    sim: Sim<G>,
    slots: Vec<Slot<G>>,
    applications: Applications,
    /// Incarnations that are dead for good or on their way out, and may be in a view or enter one.
    lost: BTreeSet<Member>,
    /// How many of the views seen have been compared with `lost`, and how many steps traced.
    views_read: usize,
    steps_traced: usize,
    crashes: usize,
}

impl<'a, G, B> World<'a, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    pub(super) fn new(campaign: &'a Campaign, seed: u64, boot: B) -> Self {
        let slot = |letter: char| {
            let name: Name = letter.to_string().parse().expect("a letter is a name");
            let me = Member::new(name, Incarnation(0), "");
            Slot { me, process: None, disk: None, crashed: false, leaving: false, last_word: None }
        };
        let mut sim = Sim::new(seed, network(0, 0, campaign.faults_for / 6_000));
        if campaign.traced {
            sim.record(|_| None);
        }
        Self {
            campaign,
            boot,
            rng: ChaCha8Rng::seed_from_u64(!seed),
            sim,
            slots: ('a'..).take(campaign.founders + SPARES).map(slot).collect(),
            applications: Applications::default(),
            lost: BTreeSet::new(),
            views_read: 0,
            steps_traced: 0,
            crashes: 0,
        }
    }

    pub(super) fn transcript(&self) -> String {
        self.applications.record.to_string()
    }

    pub(super) fn traced(&self) -> Option<&Trace> {
        self.sim.trace()
    }

    pub(super) fn play(&mut self, plan: &[(Duration, Action)]) -> Result<Outcome, Fault> {
        (0..self.campaign.founders).for_each(|slot| self.start(slot, true));
        for (at, action) in plan {
            self.run_until(Time::ZERO + *at);
            self.act(*action);
        }
        let unsettled = self.calm().err();
        let stranded = unsettled.is_some() && self.is_stranded();
        if unsettled.is_none() {
            self.applications.record.survivors =
                self.slots.iter().filter_map(|s| s.process).collect();
        }
        let record = &self.applications.record;
        check(self.campaign, record)?;
        self.sim.tally().invalid.clone().map_or(Ok(()), |invalid| Err(Fault::Refused(invalid)))?;
        if let Some(reason) = unsettled.filter(|_| !stranded) {
            let status = |(name, layer): (&Name, &G)| format!("\n{name}: {:?}", layer.status());
            let statuses: String = self.sim.layers().map(status).collect();
            return Err(Fault::NoProgress(reason + &statuses));
        }
        Ok(Outcome {
            stranded,
            deliveries: record.count(|step| matches!(step, Step::Delivered { .. })),
            views: self.applications.views.last().map_or(0, |view| view.id),
            snapshots: record.count(|step| matches!(step, Step::Snapshot { .. })),
            exclusions: record.count(|step| *step == Step::Excluded),
            unconfirmed: record.count(|step| matches!(step, Step::Unconfirmed(_))),
            barriers: record.count(|step| *step == Step::Barrier),
            crashes: self.crashes,
            fingerprint: self.sim.tally().fingerprint,
            trace: self.sim.trace().cloned(),
        })
    }

    fn run_until(&mut self, deadline: Time) {
        loop {
            let (slots, applications) = (&self.slots, &mut self.applications);
            let acted = self.sim.step(deadline, |name, layer, now| {
                let process = slots[index(name)].process.expect("it is running");
                applications.take_events(process, layer, now);
            });
            self.trace();
            let Some(slot) = acted.as_ref().map(index) else { break };
            if self.slots[slot].process.is_some_and(|process| self.applications.all[process].left) {
                self.stop(slot, true);
            }
        }
        for slot in self.running() {
            if self.slots[slot]
                .process
                .is_some_and(|process| self.applications.has_snapshots(process))
            {
                self.with(slot, |all, process, layer, _| all.hand_over_snapshots(process, layer));
            }
        }
        self.follow_incarnations();
        self.forget_losses();
    }

    /// A process that rejoins may do so as a new incarnation, which its views then show.
    fn follow_incarnations(&mut self) {
        for slot in &mut self.slots {
            let view = slot.process.and_then(|it| self.applications.all[it].view.as_ref());
            let listed =
                view.and_then(|view| view.members.iter().find(|it| it.name == slot.me.name));
            if let Some(listed) = listed.filter(|_| !self.campaign.durable) {
                slot.me.incarnation = listed.incarnation;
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

    fn act(&mut self, action: Action) {
        match action {
            Action::Send { from, count, size } => {
                self.with(self.find(from), |all, process, layer, now| {
                    (0..count).map_while(|_| all.send(process, layer, now, size)).count()
                });
            }
            Action::Barrier(at) => _ = self.with(self.find(at), Applications::barrier),
            Action::Weather { loss, duplication, delay } => {
                self.sim.set_network(network(loss, duplication, delay));
            }
            Action::Heal => {
                self.sim.heal();
                self.running().into_iter().for_each(|slot| self.connect(slot));
            }
            Action::Resume => self.running().into_iter().for_each(|slot| self.resume(slot)),
            Action::PowerCut if self.campaign.durable => {
                self.running().into_iter().for_each(|slot| _ = self.crash(slot, false));
            }
            Action::Start { member, wiped } => self.restart(self.find(member), wiped),
            Action::StartAll => {
                let crashed: Vec<_> =
                    (0..self.slots.len()).filter(|s| self.slots[*s].crashed).collect();
                crashed.into_iter().for_each(|slot| self.restart(slot, false));
            }
            Action::Remove { by, member } => self.remove(self.find(by), self.find(member)),
            _ => self.act_on_running(action).unwrap_or(()),
        }
    }

    fn act_on_running(&mut self, action: Action) -> Option<()> {
        let running = |target| Some(self.find(target)).filter(|s| self.slots[*s].process.is_some());
        let (slot, other) = match action {
            Action::Cut(one, other) | Action::FalseAlarm(one, other) => {
                (running(one)?, running(other).filter(|other| Some(*other) != running(one))?)
            }
            Action::Isolate { member, .. } | Action::Crash { member, .. } => (running(member)?, 0),
            Action::Pause(one) | Action::Stall(one) | Action::Leave(one) => (running(one)?, 0),
            _ => return None,
        };
        let (name, other) = (self.name(slot), self.name(other));
        match action {
            Action::Crash { noticed, .. } => self.crash(slot, noticed)?,
            Action::Cut(..) => self.sim.cut(&name, &other),
            Action::FalseAlarm(..) => {
                self.sim.with(&name, |layer, now| layer.handle_refused(now, &other))?;
                self.sim.with(&name, |layer, now| layer.handle_connected(now, other))?;
            }
            Action::Isolate { with, .. } => {
                let side = self.running().into_iter().filter(|s| *s == slot || with >> s & 1 == 1);
                self.sim.partition(&side.map(|slot| self.name(slot)).collect::<Vec<_>>());
            }
            Action::Pause(_) => self.sim.pause(&name),
            Action::Stall(_) => self.applications.all[self.slots[slot].process?].stalled = true,
            _ => self.leave(slot)?,
        }
        self.note(slot, format!("{action:?}"));
        Some(())
    }

    fn start(&mut self, slot: usize, wiped: bool) {
        let founders = (0..self.campaign.founders).map(|slot| self.name(slot)).collect();
        // A lone founder that had lost its state would found a second group.
        let founds = slot < self.campaign.founders
            && (self.campaign.founders > 1 || self.applications.views.is_empty());
        let start = if founds { Start::Found(founders) } else { Start::Join };
        let Slot { me, process, disk, crashed, leaving, last_word } = &mut self.slots[slot];
        let previous = disk.take().filter(|_| !wiped);
        *process = Some(self.applications.start(me.name.clone()));
        (*crashed, *leaving, *last_word) = (false, false, None);
        if previous.is_none() {
            me.incarnation = Incarnation(self.applications.all.len() as u64);
        }
        let (me, seed, now) = (me.clone(), self.rng.next_u64(), self.sim.now());
        let note = format!("starts as incarnation {}", me.incarnation.0);
        self.sim.add(me.name.clone(), (self.boot)(Boot { me, start, seed, now, previous }));
        self.note(slot, note);
        self.connect(slot);
    }

    fn restart(&mut self, slot: usize, wiped: bool) {
        if self.slots[slot].process.is_none() {
            let wiped = wiped && self.slots[slot].disk.is_some() && self.lose(slot);
            self.start(slot, wiped);
        }
    }

    fn crash(&mut self, slot: usize, noticed: bool) -> Option<()> {
        (self.campaign.durable || self.lose(slot)).then(|| {
            self.note(slot, "crashes".to_owned());
            self.crashes += 1;
            self.slots[slot].crashed = true;
            self.stop(slot, noticed);
        })
    }

    fn stop(&mut self, slot: usize, noticed: bool) {
        let name = self.name(slot);
        self.slots[slot].disk = self.sim.crash(&name).filter(|_| self.campaign.durable);
        self.slots[slot].process = None;
        for other in self.linked(slot).into_iter().filter(|_| noticed) {
            self.sim.with(&other, |layer, now| layer.handle_refused(now, &name));
        }
    }

    fn leave(&mut self, slot: usize) -> Option<()> {
        // Without a majority's answer, leaving is as good as a crash.
        (self.is_founded() && (self.campaign.durable || self.lose(slot))).then_some(())?;
        self.sim.with(&self.name(slot), |layer, now| layer.leave(now))?;
        self.slots[slot].leaving = true;
        Some(())
    }

    fn remove(&mut self, by: usize, slot: usize) {
        let (name, me) = (self.name(slot), &self.slots[slot].me);
        // The request goes by the asker's view, which must not be one with another incarnation.
        let view = self.slots[by].process.and_then(|p| self.applications.all[p].view.as_ref());
        let is_current = view == self.applications.views.last();
        let is_listed = view.is_some_and(|view| view.members.contains(me));
        if by != slot && is_current && is_listed && self.is_founded() && self.lose(slot) {
            self.note(by, format!("removes {name}"));
            self.with(by, |_, _, layer, now| layer.remove(now, &name));
        }
    }

    fn resume(&mut self, slot: usize) {
        self.sim.resume(&self.name(slot));
        self.with(slot, |all, process, _, _| all.all[process].stalled = false);
        self.connect(slot);
    }

    fn connect(&mut self, slot: usize) {
        let name = self.name(slot);
        for other in self.linked(slot) {
            self.sim.with(&other, |layer, now| layer.handle_connected(now, name.clone()));
            self.sim.with(&name, |layer, now| layer.handle_connected(now, other.clone()));
        }
    }

    /// Counts a member as lost, unless that could leave this view or the next without a majority.
    fn lose(&mut self, slot: usize) -> bool {
        let size =
            self.applications.views.last().map_or(self.campaign.founders, |v| v.members.len());
        let me = &self.slots[slot].me;
        let is_allowed = self.lost.contains(me) || self.lost.len() < (size - 1) / 2;
        if is_allowed {
            self.lost.insert(me.clone());
        }
        is_allowed
    }

    /// Stops counting the dead that a view has dropped or replaced. One that was removed alive
    /// comes back, and could be removed again by a request still under way, so it counts on.
    fn forget_losses(&mut self) {
        let views = &self.applications.views;
        let unread = std::mem::replace(&mut self.views_read, views.len()).min(views.len());
        for pair in views[unread.saturating_sub(1)..].windows(2) {
            self.lost.retain(|lost| {
                let slot = &self.slots[index(&lost.name)];
                let lives = slot.me == *lost
                    && (slot.process.is_some() && !slot.leaving || slot.disk.is_some());
                let is_dropped = pair[0].members.contains(lost) && !pair[1].members.contains(lost);
                let is_newer = |m: &Member| m.name == lost.name && m.incarnation > lost.incarnation;
                lives || !is_dropped && !pair[1].members.iter().any(is_newer)
            });
        }
    }

    /// Whether every founder has been in the group, so that none is needed for founding it.
    fn is_founded(&self) -> bool {
        let (processes, group) =
            (&self.applications.record.processes, self.applications.groups.last());
        let has_entered = |slot: &Slot<G>| {
            processes
                .iter()
                .any(|p| p.name == slot.me.name && p.group.is_some_and(|g| Some(&g) == group))
        };
        self.slots[..self.campaign.founders].iter().all(has_entered)
    }

    fn with<R>(
        &mut self,
        slot: usize,
        act: impl FnOnce(&mut Applications, usize, &mut G, Time) -> R,
    ) -> Option<R> {
        let Slot { me, process, .. } = &self.slots[slot];
        let process = (*process)?;
        self.sim.with(&me.name, |layer, now| act(&mut self.applications, process, layer, now))
    }

    fn find(&self, target: Target) -> usize {
        let leads = |(name, layer): &(&Name, &G)| layer.status().leader.as_ref() == Some(name);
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
    fn linked(&self, slot: usize) -> Vec<Name> {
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

fn index(name: &Name) -> usize {
    usize::from(name.as_str().as_bytes()[0] - b'a')
}

pub(super) fn network(loss: u8, duplication: u8, delay: Duration) -> Network {
    let chance = |percent: u8| f64::from(percent.min(100)) / 100.0;
    let network = Network::default().delay(delay / 10..=delay).batching(delay / 10);
    network.loss(chance(loss)).duplication(chance(duplication))
}

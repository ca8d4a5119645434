//! Carries out the steps of a plan.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, Office, Time};

use super::ticks::TICKS_A_SECOND;
use super::{Action, Applications, Boot, Disk, Step, World, network};
use crate::bottleneck::Bottleneck;

/// The longest delay at which a founder's wait is promised to be enough.
const MILD_DELAY: Duration = Duration::from_millis(100);

impl<G, B> World<'_, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    pub(super) fn act(&mut self, action: Action) {
        match action {
            Action::Send { from, count, size } => {
                self.with(self.find(from), |all, process, layer, now| {
                    all.send_burst((process, now), layer, (count, size));
                });
            }
            Action::SendCausal { from, count, size } => {
                self.with(self.find(from), |all, process, layer, now| {
                    (0..count)
                        .map_while(|_| all.send_causal_only(process, layer, now, size))
                        .count()
                });
            }
            Action::Appoint { by, member, office } if self.campaign.wide => {
                let name = self.name(self.find(member));
                let asked = self.with(self.find(by), |all, process, layer, now| {
                    layer.appoint(now, &name, office, now + Duration::from_secs(10)).ok()?;
                    all.record.steps.push((now, process, Step::Appoints(name, office)));
                    Some(())
                });
                self.may_be_changing |= asked.flatten().is_some() && office != Office::Leader;
            }
            Action::Barrier(at) => _ = self.with(self.find(at), Applications::barrier),
            Action::Weather { loss, duplication, delay } => {
                self.sim.set_network(network(loss, duplication, delay));
                self.is_stormy = loss > 0 || delay > MILD_DELAY;
            }
            Action::Heal => {
                self.sim.heal();
                self.running().into_iter().for_each(|slot| self.connect(slot));
            }
            Action::Resume => self.running().into_iter().for_each(|slot| self.resume(slot)),
            Action::PowerCut if self.campaign.durable => {
                self.running().into_iter().for_each(|slot| _ = self.crash(slot, false));
            }
            Action::CrashMany { members, noticed } => {
                let doomed = self.running().into_iter().filter(|slot| members >> slot & 1 == 1);
                doomed.for_each(|slot| _ = self.crash(slot, noticed));
            }
            Action::StartJoiners => {
                (self.campaign.founders..self.slots.len()).for_each(|it| self.restart(it, false));
            }
            Action::Recover(member) if self.campaign.durable && self.campaign.wide => {
                self.recover(self.find(member));
            }
            Action::Throttle { from, bytes_per_second } => {
                let (from, all) = (from.map(|from| self.find(from)), self.running());
                for &one in all.iter().filter(|one| from.is_none_or(|from| from == **one)) {
                    for &other in all.iter().filter(|other| **other != one) {
                        let bottleneck = Bottleneck::new(bytes_per_second, self.weigh);
                        self.sim.narrow(&self.name(one), &self.name(other), bottleneck);
                    }
                }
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
            Action::Pause(one) | Action::Stall(one) => (running(one)?, 0),
            Action::Leave(one) | Action::Retire(one) => (running(one)?, 0),
            Action::Slow { member, .. } if self.campaign.wide => (running(member)?, 0),
            _ => return None,
        };
        let (name, other) = (self.name(slot), self.name(other));
        match action {
            Action::Crash { noticed, .. } => self.crash(slot, noticed)?,
            Action::Cut(..) => self.sim.cut(&name, &other),
            Action::FalseAlarm(..) => {
                self.sim.with(&name, |host, now| host.layer.handle_refused(now, &other))?;
                self.sim.with(&name, |host, now| host.layer.handle_connected(now, other))?;
            }
            Action::Isolate { with, .. } => {
                let side =
                    self.running().into_iter().filter(|s| *s == slot || with >> (s % 32) & 1 == 1);
                self.sim.partition(&side.map(|slot| self.name(slot)).collect::<Vec<_>>());
            }
            Action::Pause(_) => self.sim.pause(&name),
            Action::Stall(_) => self.applications.all[self.slots[slot].process?].stalled = true,
            Action::Slow { events_per_second, .. } => {
                let pace = events_per_second.div_ceil(TICKS_A_SECOND);
                self.applications.all[self.slots[slot].process?].pace = Some(pace);
            }
            Action::Retire(_) => self.leave(slot, G::retire)?,
            _ => self.leave(slot, G::leave)?,
        }
        self.note(slot, format!("{action:?}"));
        Some(())
    }

    fn leave(&mut self, slot: usize, how: fn(&mut G, Time)) -> Option<()> {
        // Without a majority's answer, leaving is as good as a crash.
        (self.is_founded() && (self.campaign.durable || self.lose(slot))).then_some(())?;
        self.sim.with(&self.name(slot), |host, now| how(&mut host.layer, now))?;
        (self.slots[slot].leaving, self.may_be_changing) = (true, true);
        Some(())
    }

    pub(super) fn recover(&mut self, slot: usize) {
        if self.slots[slot].process.is_some() {
            self.crash(slot, true);
        }
        if self.slots[slot].disk.is_some() {
            self.start(slot, Disk::Recovered);
        }
    }

    fn remove(&mut self, by: usize, slot: usize) {
        let (name, me) = (self.name(slot), &self.slots[slot].me);
        // The request goes by the asker's view, which must not be one with another incarnation.
        let view = self.application(by).and_then(|application| application.view.as_ref());
        let is_current = view == self.applications.views().last();
        let is_listed = view.is_some_and(|view| view.members.contains(me));
        let is_careful = is_current && is_listed || self.campaign.wide;
        if by != slot && is_careful && self.is_founded() && self.lose(slot) {
            self.note(by, format!("removes {name}"));
            if self.with(by, |_, _, layer, now| layer.remove(now, &name)) == Some(true) {
                self.outcome.removals += 1;
                self.may_be_changing = true;
            }
        }
    }

    fn resume(&mut self, slot: usize) {
        self.sim.resume(&self.name(slot));
        self.with(slot, |all, process, _, _| {
            (all.all[process].stalled, all.all[process].pace) = (false, None);
        });
        let (least, most) = self.campaign.levels;
        if let Some(process) = self.slots[slot].process.filter(|it| least < most && it % 4 != 1) {
            self.note_highest(process, most);
            self.with(slot, |_, _, layer, now| layer.allow_level(now, most));
        }
        self.connect(slot);
    }
}

//! The end of a run: the faults stop, and the group must settle.

use std::collections::BTreeSet;

use bytes::Bytes;
use ordercast_protocol::{Group, GroupId, Member, Time, View};
use rand::RngExt;

use super::{Action, Applications, Boot, Id, Slot, World, index};

/// The group has this many ticks to settle, each a hundredth of the time that the faults lasted.
const CALM_TICKS: u32 = 600;

impl<G, B> World<'_, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    pub(super) fn end_faults(&mut self) {
        self.act(Action::Weather {
            loss: 0,
            duplication: 0,
            delay: self.campaign.faults_for / 6_000,
        });
        self.act(Action::Resume);
        self.act(Action::Heal);
    }

    /// Ends the faults, and waits for the group to settle.
    pub(super) fn calm(&mut self) -> Result<(), String> {
        self.end_faults();
        let mut state = Ok(());
        for tick in 0..CALM_TICKS {
            for slot in 0..self.slots.len() {
                let Slot { crashed, halted, disk, .. } = &self.slots[slot];
                if disk.is_some()
                    || *halted
                    || *crashed && tick == 0 && (!self.is_founded() || self.rng.random())
                {
                    self.restart(slot, self.slots[slot].halted);
                }
            }
            self.run_until(self.sim.now() + self.campaign.faults_for / 100);
            state = self.nudge();
            if state.is_ok() {
                break;
            }
        }
        state
    }

    /// Does what an operator and the applications would, and says what keeps the group unsettled.
    fn nudge(&mut self) -> Result<(), String> {
        let view = self.common_view()?;
        let running = self.running();
        let is_gone = |member: &&Member| !running.contains(&index(&member.name));
        if let Some(gone) = view.members.iter().find(is_gone) {
            for &slot in &running {
                self.with(slot, |_, _, layer, now| layer.remove(now, &gone.name));
            }
            return Err(format!("{} is still in the view", gone.name));
        }
        self.try_out(&view)
    }

    pub(super) fn groups(&self) -> BTreeSet<GroupId> {
        self.running().into_iter().filter_map(|slot| self.application(slot)?.group).collect()
    }

    /// The latest view of the one group that has running members.
    pub(super) fn common_view(&mut self) -> Result<View, String> {
        let groups = self.groups();
        if groups.len() > 1 {
            // All but one must be seen to stop delivering.
            for slot in self.running() {
                self.with(slot, |all, process, layer, now| {
                    (all.all[process].awaited == 0).then(|| all.send(process, layer, now, 0))
                });
            }
            return Err(format!("there are {} groups", groups.len()));
        }
        let view = groups.first().and_then(|group| self.applications.views_of(*group).last());
        Ok(view.ok_or("no view was installed")?.clone())
    }

    /// Has every member send a last message in `view`, and says what is still missing.
    pub(super) fn try_out(&mut self, view: &View) -> Result<(), String> {
        let running = self.running();
        for &slot in &running {
            let process = self.slots[slot].process.expect("it is running");
            let application = &self.applications.all[process];
            if self.slots[slot].leaving || application.view.as_ref() != Some(view) {
                return Err(format!(
                    "{} has not left, or is not in view {}",
                    self.name(slot),
                    view.id
                ));
            }
            if application.awaited > 0 {
                return Err(format!("{} awaits its messages or barriers", self.name(slot)));
            }
            if self.slots[slot].last_word.is_none_or(|id| !application.state.contains(&id)) {
                let send = |all: &mut Applications, process, layer: &mut G, now| {
                    all.send(process, layer, now, 0)
                };
                self.slots[slot].last_word = self.with(slot, send).flatten();
            }
        }
        let words: Vec<_> = running.iter().map(|slot| self.slots[*slot].last_word).collect();
        let mut states =
            self.slots.iter().filter_map(|s| s.process).map(|p| &self.applications.all[p].state);
        let has_all =
            |state: &Vec<Id>| words.iter().all(|w| w.is_some_and(|id| state.contains(&id)));
        if !states.all(has_all) {
            return Err("a message sent after the faults has not reached everyone".to_owned());
        }
        // What a dead member sent may still be on its way to some.
        let lengths = || {
            self.slots.iter().filter_map(|s| Some(self.applications.all[s.process?].state.len()))
        };
        if lengths().min() != lengths().max()
            && self.sim.now() < Time::ZERO + self.campaign.faults_for * 5
        {
            return Err("the members' states differ".to_owned());
        }
        Ok(())
    }

    /// Whether one of the last two views has lost its majority. Until a majority has installed the
    /// last, the one before it is needed too.
    pub(super) fn is_stranded(&self) -> bool {
        let lives = |member: &&Member| {
            let slot = &self.slots[index(&member.name)];
            slot.process.is_some() && slot.me.incarnation == member.incarnation
        };
        let is_dead =
            |view: &View| view.members.iter().filter(lives).count() <= view.members.len() / 2;
        self.applications.views().iter().rev().take(2).any(is_dead)
    }
}

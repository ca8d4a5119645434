//! The end of a wide run: the faults stop, and an operator does what the manual says.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, GroupId, Member, View, standing::Standing};

use super::{Action, Boot, World, index};

/// How often the operator looks, and how often in all.
const ROUND: Duration = Duration::from_millis(200);
const ROUNDS: u32 = 750;
/// The rounds for which the operator lets a group without a majority try by itself.
const PATIENCE: u32 = 100;

impl<G, B> World<'_, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    /// Ends the faults, keeps every member running, and waits for one group that delivers.
    pub(super) fn repair(&mut self) -> Result<(), String> {
        self.end_faults();
        let mut state = Ok(());
        for round in 1..=ROUNDS {
            for slot in 0..self.slots.len() {
                if self.slots[slot].crashed {
                    self.restart(slot, self.slots[slot].halted);
                }
            }
            self.run_until(self.sim.now() + ROUND);
            state = self.inspect();
            if state.is_ok() {
                break;
            }
            if round % PATIENCE == 0 {
                self.rescue();
            }
        }
        state
    }

    /// Says what keeps the members from being one settled group.
    fn inspect(&mut self) -> Result<(), String> {
        let view = self.common_view()?;
        match self.slots.iter().find(|slot| slot.crashed) {
            Some(slot) => Err(format!("{} has stopped", slot.me.name)),
            None => self.try_out(&view),
        }
    }

    /// If every group has lost its majority for good, recovers a disk or starts all members anew.
    /// A recovered group that has lost its own is recovered again, as it never yields to the old.
    fn rescue(&mut self) {
        let groups = self.groups();
        let mut lost = groups.clone();
        lost.retain(|group| self.has_lost_majority(*group));
        // Names are not replaced while they are in another group, so two cannot both regroup.
        if lost != groups || groups.len() <= usize::from(self.campaign.regroups) {
            let standings = self.sim.layers().filter_map(|(_, host)| host.layer.standing());
            let has_old = |it: &Standing| it.replaces.is_some_and(|old| groups.contains(&old));
            let successors = standings.filter(has_old).map(|standing| standing.group).collect();
            lost = if self.campaign.durable { &lost & &successors } else { BTreeSet::new() };
        }
        let is_in_lost = |slot: &usize| {
            self.application(*slot).and_then(|it| it.group).is_some_and(|it| lost.contains(&it))
        };
        let progress = |slot: &usize| self.application(*slot).map(|it| it.state.len());
        let Some(best) = self.running().into_iter().filter(is_in_lost).max_by_key(progress) else {
            return;
        };
        self.outcome.rescues += 1;
        match self.campaign.durable {
            true => self.recover(best),
            false => self.act(Action::CrashMany { members: u64::MAX, noticed: true }),
        }
    }

    /// Whether the latest view, or one that a member is still in, lacks a majority. A change that
    /// was under way may have needed one member more. The members must say so too.
    fn has_lost_majority(&self, group: GroupId) -> bool {
        let lives = |member: &&Member| {
            let slot = index(&member.name);
            self.slots[slot].me == **member
                && self.application(slot).is_some_and(|it| it.group == Some(group))
                && (self.campaign.durable
                    || self.application(slot).is_some_and(|it| it.view.is_some()))
        };
        let is_lost = |view: &View| {
            let alive = view.members.iter().filter(lives).count();
            alive * 2 <= view.members.len() + usize::from(self.may_be_changing)
        };
        let members = self.running().into_iter().filter_map(|slot| self.application(slot));
        let held = members.filter(|it| it.group == Some(group)).filter_map(|it| it.view.as_ref());
        let latest = self.applications.views_of(group).last();
        let mut standings = self.sim.layers().filter_map(|(_, host)| host.layer.standing());
        (latest.is_none() || held.chain(latest).any(is_lost))
            && !standings.any(|standing| standing.group == group && standing.can_deliver)
    }
}

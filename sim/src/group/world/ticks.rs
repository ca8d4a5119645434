//! What happens at short intervals: dialling, standings, and turns for slow applications.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, GroupId, Time};

use super::dialling::{self, Address, FOUNDING_WAIT};
use super::{Boot, World};

pub(super) const TICKS_A_SECOND: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Ticks {
    pub(super) next: Time,
    /// The last tick at which the network had a fault, or a process was paused.
    last_disturbed: Option<Time>,
    /// How many of the foundings have been judged.
    foundings_read: usize,
}

impl<G, B> World<'_, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    pub(super) fn tick(&mut self) {
        let now = self.sim.now();
        self.ticks.next = now + Duration::from_secs(1) / TICKS_A_SECOND;
        if !self.campaign.wide {
            return self.introduce_rivals();
        }
        self.hand_over_snapshots();
        if !self.is_whole() {
            self.ticks.last_disturbed = Some(now);
        }
        for slot in self.running() {
            if self.application(slot).is_some_and(|application| application.pace.is_some()) {
                self.with(slot, |all, process, _, _| all.all[process].taken = 0);
            }
            self.dial(slot);
        }
        while let Some(&(group, founder)) =
            self.applications.foundings.get(self.ticks.foundings_read)
        {
            self.ticks.foundings_read += 1;
            let needless = self.overlooked_member(group).map(|member| (founder, member));
            let record = &mut self.applications.record;
            record.needless_founding = record.needless_founding.or(needless);
        }
    }

    /// Where all are linked, standings matter only once there are two groups.
    fn introduce_rivals(&mut self) {
        if self.applications.foundings.len() < 2 {
            return;
        }
        for slot in self.running() {
            let name = self.name(slot);
            let host = self.sim.get(&name).filter(|_| !self.sim.is_paused(&name));
            let Some(standing) = host.and_then(|host| host.layer.standing()) else { continue };
            for other in self.reachable(slot) {
                self.sim.with(&other, |host, now| host.layer.handle_standing(now, standing));
            }
        }
    }

    fn is_whole(&self) -> bool {
        self.sim.is_whole() && !self.is_stormy
    }

    /// Founders are started with each other's addresses, and joiners with those of one or all. A
    /// joiner may also have come in through a member that is no founder, so it keeps them only
    /// while it is in no group.
    pub(super) fn dial(&mut self, slot: usize) {
        let founders = self.campaign.founders;
        let has_all = slot < founders || slot % 2 == 1;
        let is_joined =
            slot >= founders && self.application(slot).is_some_and(|it| it.view.is_some());
        let addresses = self.slots.iter().enumerate().map(|(at, other)| Address {
            name: &other.me.name,
            is_configured: !is_joined && at < founders && (has_all || at == slot % founders),
            refuses: other.refuses,
        });
        let meetings = dialling::dial(&mut self.sim, &self.slots[slot].me.name, addresses);
        if !meetings.is_empty() && self.is_whole() {
            let now = self.sim.now();
            self.applications.record.meetings.extend(meetings.into_iter().map(|it| (now, it)));
        }
    }

    /// A member of another group, which the founders of `new` should have heard from.
    fn overlooked_member(&self, new: GroupId) -> Option<usize> {
        let is_long_ago = |then: Time| self.sim.now().since(then) > FOUNDING_WAIT * 2;
        let is_founded = !self.applications.record.successors.contains(&new);
        (is_founded && self.ticks.last_disturbed.is_none_or(is_long_ago)).then_some(())?;
        let is_member = |slot: &usize| {
            self.application(*slot).is_some_and(|it| {
                it.view.is_some()
                    && it.group != Some(new)
                    && is_long_ago(it.member_since)
                    && !it.is_held_back()
                    && !self.slots[*slot].leaving
            })
        };
        self.slots[self.running().into_iter().find(is_member)?].process
    }
}

//! Keeps a campaign that is not wide from taking the majority of a view for good.

use bytes::Bytes;
use ordercast_protocol::{Group, Member};

use super::{Boot, Slot, World, index};

impl<G, B> World<'_, G, B>
where
    G: Group<Payload = Bytes, Message: Clone>,
    B: FnMut(Boot<G>) -> G,
{
    /// A process that rejoins may do so as a new incarnation, which its views then show.
    pub(super) fn follow_incarnations(&mut self) {
        for slot in &mut self.slots {
            let view = slot.process.and_then(|it| self.applications.all[it].view.as_ref());
            let listed = view.and_then(|view| view.find(&slot.me.name));
            if let Some(listed) = listed.filter(|_| !self.campaign.durable) {
                slot.me.incarnation = listed.incarnation;
            }
        }
    }

    /// Counts a member as lost, unless that could leave this view or the next without a majority.
    pub(super) fn lose(&mut self, slot: usize) -> bool {
        if self.campaign.wide {
            return true;
        }
        let size =
            self.applications.views().last().map_or(self.campaign.founders, |v| v.members.len());
        let me = &self.slots[slot].me;
        let is_allowed = self.lost.contains(me) || self.lost.len() < (size - 1) / 2;
        if is_allowed {
            self.lost.insert(me.clone());
        }
        is_allowed
    }

    /// Stops counting the dead that a view has dropped or replaced. One that was removed alive
    /// comes back, and could be removed again by a request still under way, so it counts on.
    pub(super) fn forget_losses(&mut self) {
        let views = self.applications.views();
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

    /// Whether every founder has been in the group, so that none is needed for founding it. A wide
    /// campaign takes no such care.
    pub(super) fn is_founded(&self) -> bool {
        if self.campaign.wide {
            return true;
        }
        let (processes, group) =
            (&self.applications.record.processes, self.applications.groups.last());
        let has_entered = |slot: &Slot<G>| {
            processes
                .iter()
                .any(|p| p.name == slot.me.name && p.group.is_some_and(|g| Some(&g) == group))
        };
        self.slots[..self.campaign.founders].iter().all(has_entered)
    }
}

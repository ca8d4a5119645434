//! The applications on top of the layers. They send, take events, and write both down.

use bytes::Bytes;
use ordercast_protocol::{Delivery, Event, Group, GroupId, Name, Run, SnapshotId, Time, View};

use super::record::{Id, Process, Record, Step};

const ID_BYTES: usize = size_of::<u32>();

#[derive(Debug, Default)]
pub(super) struct Application {
    pub(super) state: Vec<Id>,
    pub(super) view: Option<View>,
    pub(super) stalled: bool,
    pub(super) left: bool,
    /// Own messages and barriers that have not come back.
    pub(super) awaited: isize,
    /// The last group that its layer named. One that has left names none, though events are unread.
    group: Option<GroupId>,
    /// Snapshots taken and not yet handed over. Every other process is slow at that.
    snapshots: Vec<(SnapshotId, Bytes)>,
}

#[derive(Debug, Default)]
pub(super) struct Applications {
    pub(super) record: Record,
    /// By process.
    pub(super) all: Vec<Application>,
    /// By message.
    payloads: Vec<Bytes>,
    /// The views that anyone has seen, of the group that was founded last, oldest first.
    pub(super) views: Vec<View>,
    pub(super) groups: Vec<GroupId>,
}

impl Applications {
    pub(super) fn start(&mut self, name: Name) -> usize {
        self.record.processes.push(Process { name, group: None });
        self.all.push(Application::default());
        self.all.len() - 1
    }

    pub(super) fn send<G>(
        &mut self,
        process: usize,
        layer: &mut G,
        now: Time,
        size: usize,
    ) -> Option<Id>
    where
        G: Group<Payload = Bytes>,
    {
        let id = self.payloads.len();
        let filler = (ID_BYTES..size).map(|at| (at * 31 + id) as u8);
        let payload: Bytes = (id as u32).to_le_bytes().into_iter().chain(filler).collect();
        layer.broadcast(payload.clone()).ok()?;
        self.note_group(process, layer);
        self.payloads.push(payload);
        self.all[process].awaited += 1;
        self.record.steps.push((now, process, Step::Sent(id)));
        Some(id)
    }

    pub(super) fn barrier(&mut self, process: usize, layer: &mut impl Group, now: Time) {
        if layer.barrier() {
            self.all[process].awaited += 1;
            self.record.steps.push((now, process, Step::BarrierAsked));
        }
    }

    pub(super) fn hand_over_snapshots(&mut self, process: usize, layer: &mut impl Group) {
        for (id, state) in self.all[process].snapshots.drain(..) {
            layer.provide_snapshot(id, state);
        }
    }

    pub(super) fn has_snapshots(&self, process: usize) -> bool {
        !self.all[process].snapshots.is_empty()
    }

    pub(super) fn take_events(
        &mut self,
        process: usize,
        layer: &mut impl Group<Payload = Bytes>,
        now: Time,
    ) {
        self.all[process].group = layer.group_id().or(self.all[process].group);
        while !self.all[process].stalled {
            let Some(event) = layer.poll_event() else { break };
            if matches!(event, Event::View(_) | Event::Deliver(_)) {
                self.note_group(process, layer);
            }
            if let Some(step) = self.take(process, event) {
                self.record.steps.push((now, process, step));
            }
            if process.is_multiple_of(2) {
                self.hand_over_snapshots(process, layer);
            }
        }
    }

    fn note_group(&mut self, process: usize, layer: &impl Group) {
        let group = &mut self.record.processes[process].group;
        *group = group.or(layer.group_id()).or(self.all[process].group);
    }

    fn take(&mut self, process: usize, event: Event<Bytes, Run>) -> Option<Step> {
        let application = &mut self.all[process];
        let identify = |payload: &Bytes| {
            let id = u32::from_le_bytes(*payload.first_chunk()?) as Id;
            (self.payloads.get(id) == Some(payload)).then_some(id)
        };
        Some(match event {
            Event::Deliver(Delivery { sender: run, seq, position, own, payload, .. }) => {
                let Some(id) = identify(&payload) else { return Some(Step::Garbled) };
                application.state.push(id);
                application.awaited -= isize::from(own);
                Step::Delivered { id, run, seq, position, own }
            }
            Event::Unconfirmed(payload) => {
                application.awaited -= 1;
                identify(&payload).map_or(Step::Garbled, Step::Unconfirmed)
            }
            Event::Snapshot { position, state } => {
                let (ids, rest) = state.as_chunks::<ID_BYTES>();
                let state: Vec<_> = ids.iter().map(|id| u32::from_le_bytes(*id) as Id).collect();
                if !rest.is_empty() || state.iter().any(|id| *id >= self.payloads.len()) {
                    return Some(Step::Garbled);
                }
                application.state.clone_from(&state);
                Step::Snapshot { position, state }
            }
            Event::SnapshotWanted(id) => {
                let state = application.state.iter().flat_map(|id| (*id as u32).to_le_bytes());
                application.snapshots.push((id, state.collect()));
                return None;
            }
            Event::View(view) => {
                application.view = Some(view.clone());
                self.see(self.record.processes[process].group, &view);
                Step::View(view)
            }
            Event::Barrier => {
                application.awaited -= 1;
                Step::Barrier
            }
            Event::Excluded => {
                application.view = None;
                Step::Excluded
            }
            Event::Left => {
                application.left = true;
                Step::Left
            }
            _ => return None,
        })
    }

    fn see(&mut self, group: Option<GroupId>, view: &View) {
        // A first founder can found a group and die before anyone else hears of it.
        if let Some(group) = group.filter(|group| !self.groups.contains(group)) {
            self.groups.push(group);
            self.views.clear();
        }
        if group == self.groups.last().copied() && self.views.last().is_none_or(|v| v.id < view.id)
        {
            self.views.push(view.clone());
        }
    }
}

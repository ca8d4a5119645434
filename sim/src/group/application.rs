//! The applications on top of the layers. They send, take events, and write both down.

use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::{
    Delivery, Event, Framed, Framing, Group, GroupId, Halt, Name, Run, SendError, SnapshotId, Time,
    View,
};

use super::record::{Id, Process, Record, Step};

const ID_BYTES: usize = size_of::<u32>();
const FRAMED_TOGETHER: usize = 7;

#[derive(Debug, Default)]
pub(super) struct Application {
    pub(super) state: Vec<Id>,
    /// Stands for the founding state, if the run has one. It is the last byte of a snapshot.
    basis: Option<u8>,
    pub(super) view: Option<View>,
    /// Since when it has had a view without a break.
    pub(super) member_since: Time,
    pub(super) stalled: bool,
    /// If it is slow, how many events it takes in a tick, and how many it has taken in this one.
    pub(super) pace: Option<u32>,
    pub(super) taken: u32,
    pub(super) left: bool,
    pub(super) halt: Option<Halt>,
    /// Own messages and barriers that have not come back.
    pub(super) awaited: isize,
    /// The group to which its events belong.
    pub(super) group: Option<GroupId>,
    /// The last group that its layer named. One that has left names none, though events are unread.
    named: Option<GroupId>,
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
    /// The views that anyone has seen in each group, oldest first.
    views: BTreeMap<GroupId, Vec<View>>,
    /// The groups in which anyone has seen a view, in that order.
    pub(super) groups: Vec<GroupId>,
    /// Every group that a process has been in, with the first such process.
    pub(super) foundings: Vec<(GroupId, usize)>,
    pub(super) slow_events: usize,
}

impl Application {
    pub(super) fn is_held_back(&self) -> bool {
        self.stalled || self.pace.is_some()
    }
}

impl Applications {
    pub(super) fn start(&mut self, name: Name, basis: Option<u8>) -> usize {
        self.record.processes.push(Process { name, group: None });
        self.all.push(Application { basis, ..Application::default() });
        self.all.len() - 1
    }

    pub(super) fn views_of(&self, group: GroupId) -> &[View] {
        self.views.get(&group).map_or(&[], Vec::as_slice)
    }

    /// The views of the group that was founded last. A first founder can found a group and die
    /// before anyone else hears of it.
    pub(super) fn views(&self) -> &[View] {
        self.groups.last().map_or(&[], |group| self.views_of(*group))
    }

    pub(super) fn largest_view(&self) -> usize {
        self.views.values().flatten().map(|view| view.members.len()).max().unwrap_or(0)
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
        self.offer((process, now), layer, size, G::broadcast)
    }

    /// Sends as many of `count` messages as the layer takes. Every other process frames them, a few at
    /// a time, if its layer takes them so.
    pub(super) fn send_burst(
        &mut self,
        (process, now): (usize, Time),
        layer: &mut impl Group<Payload = Bytes>,
        (mut count, size): (usize, usize),
    ) {
        while count > 0 && process % 2 == 1 {
            let ids = (self.payloads.len()..).take(count.min(FRAMED_TOGETHER));
            let payloads: Vec<_> = ids.map(|id| payload(id, size)).collect();
            let framed = [Framing::Long, Framing::Short].into_iter();
            let framed = framed.filter_map(|framing| frame(&payloads, framing));
            let mut outcomes = framed.map(|messages| layer.broadcast_framed(messages));
            let outcome = outcomes.find(|it| !matches!(it, Err(SendError::Unsupported(_))));
            if !matches!(outcome, Some(Ok(()))) {
                break;
            }
            count -= payloads.len();
            payloads.into_iter().for_each(|it| self.note_sent((process, now), layer, it));
        }
        (0..count).map_while(|_| self.send(process, layer, now, size)).for_each(drop);
    }

    pub(super) fn send_causal_only<G>(
        &mut self,
        process: usize,
        layer: &mut G,
        now: Time,
        size: usize,
    ) -> Option<Id>
    where
        G: Group<Payload = Bytes>,
    {
        let id = self.offer((process, now), layer, size, G::broadcast_causal_only)?;
        self.record.causal_only.insert(id);
        Some(id)
    }

    fn offer<G: Group>(
        &mut self,
        (process, now): (usize, Time),
        layer: &mut G,
        size: usize,
        broadcast: fn(&mut G, Bytes) -> Result<(), SendError<Bytes>>,
    ) -> Option<Id> {
        let id = self.payloads.len();
        let payload = payload(id, size);
        broadcast(layer, payload.clone()).ok()?;
        self.note_sent((process, now), layer, payload);
        Some(id)
    }

    fn note_sent(&mut self, (process, now): (usize, Time), layer: &impl Group, payload: Bytes) {
        self.note_group(process, layer);
        self.record.steps.push((now, process, Step::Sent(self.payloads.len())));
        self.payloads.push(payload);
        self.all[process].awaited += 1;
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
        let Application { group, named, .. } = &mut self.all[process];
        let is_renamed = layer.group_id().is_some_and(|id| named.replace(id) != Some(id));
        // A stalled application may read of a regrouping only after others have entered the new group.
        if (group.is_none() || is_renamed)
            && let Some(standing) = layer.standing()
        {
            self.record.successors.extend(standing.replaces.and(Some(standing.group)));
            self.note_group(process, layer);
        }
        loop {
            let Application { stalled, pace, taken, .. } = &mut self.all[process];
            let has_time = !*stalled && pace.is_none_or(|pace| *taken < pace);
            let Some(event) = has_time.then(|| layer.poll_event()).flatten() else { break };
            *taken += u32::from(pace.is_some());
            self.slow_events += usize::from(pace.is_some());
            if matches!(event, Event::View(_) | Event::Deliver(_)) {
                self.note_group(process, layer);
            }
            let takes_batches = !process.is_multiple_of(3) && self.all[process].pace.is_none();
            let batch = takes_batches.then(|| layer.poll_batch()).flatten();
            for event in [event].into_iter().chain(batch.into_iter().flatten().map(Event::Deliver))
            {
                if let Some(step) = self.take(process, event, now) {
                    self.record.steps.push((now, process, step));
                }
            }
            if process.is_multiple_of(2) {
                self.hand_over_snapshots(process, layer);
            }
        }
    }

    fn note_group(&mut self, process: usize, layer: &impl Group) {
        let Application { group, named, .. } = &self.all[process];
        if let (None, Some(first)) = (group, layer.group_id().or(*named)) {
            self.record.processes[process].group = Some(first);
            self.enter(process, first);
        }
    }

    fn enter(&mut self, process: usize, group: GroupId) {
        self.all[process].group = Some(group);
        if self.foundings.iter().all(|(known, _)| *known != group) {
            self.foundings.push((group, process));
        }
    }

    fn take(&mut self, process: usize, event: Event<Bytes, Run>, now: Time) -> Option<Step> {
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
            Event::Unsettled(payload) => identify(&payload).map_or(Step::Garbled, Step::Unsettled),
            Event::Snapshot { position, state } => {
                let (ids, rest) = state.as_chunks::<ID_BYTES>();
                let state: Vec<_> = ids.iter().map(|id| u32::from_le_bytes(*id) as Id).collect();
                let has_basis = usize::from(application.basis.is_some());
                if rest.len() != has_basis || state.iter().any(|id| *id >= self.payloads.len()) {
                    return Some(Step::Garbled);
                }
                application.state.clone_from(&state);
                application.basis = rest.first().copied();
                Step::Snapshot { position, state }
            }
            Event::SnapshotWanted(id) => {
                let state = application.state.iter().flat_map(|id| (*id as u32).to_le_bytes());
                application.snapshots.push((id, state.chain(application.basis).collect()));
                return None;
            }
            Event::View(view) => {
                if application.view.replace(view.clone()).is_none() {
                    application.member_since = now;
                }
                let Application { group, basis, .. } = *application;
                self.record.steps.extend(basis.map(|basis| (now, process, Step::Basis(basis))));
                group.into_iter().for_each(|group| self.see(group, &view));
                Step::View(view)
            }
            Event::Barrier => {
                application.awaited -= 1;
                Step::Barrier
            }
            Event::Level(level) => Step::Level(level),
            Event::Excluded => {
                application.view = None;
                Step::Excluded
            }
            Event::Regrouped(group) => {
                self.record.successors.insert(group);
                self.enter(process, group);
                Step::Regrouped(group)
            }
            Event::Halted(reason) => {
                application.halt = Some(reason);
                Step::Halted(reason)
            }
            Event::Left => {
                application.left = true;
                Step::Left
            }
            _ => return None,
        })
    }

    fn see(&mut self, group: GroupId, view: &View) {
        let views = self.views.entry(group).or_default();
        self.groups.extend(views.is_empty().then_some(group));
        if views.last().is_none_or(|last| last.id < view.id) {
            views.push(view.clone());
        }
    }
}

fn payload(id: Id, size: usize) -> Bytes {
    let filler =
        (0..size.max(ID_BYTES)).map(|at| (at as u8).wrapping_mul(31).wrapping_add(id as u8));
    let mut bytes = Vec::from_iter(filler);
    bytes[..ID_BYTES].copy_from_slice(&(id as u32).to_le_bytes());
    bytes.into()
}

/// Gives `None` if a length does not fit.
fn frame(payloads: &[Bytes], framing: Framing) -> Option<Framed> {
    let mut bytes = Vec::new();
    for payload in payloads {
        let length = payload.len().to_le_bytes();
        let (prefix, rest) = length.split_at(framing.prefix_bytes());
        rest.iter().all(|byte| *byte == 0).then(|| bytes.extend([prefix, payload].concat()))?;
    }
    Framed::new(bytes.into(), framing)
}

//! Which group has its turn next. An idle group costs nothing until it is woken or its time comes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Wake, Waker},
    time::Instant,
};

use super::hello::ChannelId;

#[derive(Default)]
pub(super) struct Schedule {
    /// Those that have work, in the order in which they got it.
    ready: VecDeque<ChannelId>,
    timers: BTreeSet<(Instant, ChannelId)>,
    entries: BTreeMap<ChannelId, Entry>,
    bell: Arc<Bell>,
}

#[derive(Default)]
struct Entry {
    is_ready: bool,
    timer: Option<Instant>,
}

/// Takes the wakes from applications and disks, which may be on other threads.
#[derive(Default)]
struct Bell(Mutex<Rings>);

#[derive(Default)]
struct Rings {
    channels: Vec<ChannelId>,
    endpoint: Option<Waker>,
}

struct Rope(Arc<Bell>, ChannelId);

impl Bell {
    fn lock(&self) -> MutexGuard<'_, Rings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Rope {
    fn wake(self: Arc<Self>) {
        let mut rings = self.0.lock();
        rings.channels.push(self.1);
        let endpoint = rings.endpoint.take();
        drop(rings);
        endpoint.into_iter().for_each(Waker::wake);
    }
}

impl Schedule {
    /// Adds a group that is ready, and gives the waker for its turns.
    pub(super) fn add(&mut self, channel: ChannelId) -> Waker {
        self.entries.insert(channel, Entry::default());
        self.make_ready(channel);
        Arc::new(Rope(self.bell.clone(), channel)).into()
    }

    pub(super) fn remove(&mut self, channel: ChannelId) {
        if let Some(at) = self.entries.remove(&channel).and_then(|entry| entry.timer) {
            self.timers.remove(&(at, channel));
        }
    }

    #[inline]
    pub(super) fn make_ready(&mut self, channel: ChannelId) {
        make_ready(&mut self.entries, &mut self.ready, channel);
    }

    /// Waking early is harmless, and cheaper than moving the timer for every message.
    pub(super) fn wake_by(&mut self, channel: ChannelId, at: Instant) {
        let Some(entry) = self.entries.get_mut(&channel) else { return };
        if entry.timer.is_none_or(|set| at < set) {
            if let Some(set) = entry.timer.replace(at) {
                self.timers.remove(&(set, channel));
            }
            self.timers.insert((at, channel));
        }
    }

    /// Makes ready whatever has been woken or is due. Any later wake reaches `cx`.
    pub(super) fn collect(&mut self, cx: &mut Context<'_>, now: Instant) {
        let mut rings = self.bell.lock();
        if rings.endpoint.as_ref().is_none_or(|waker| !waker.will_wake(cx.waker())) {
            rings.endpoint = Some(cx.waker().clone());
        }
        for channel in rings.channels.drain(..) {
            make_ready(&mut self.entries, &mut self.ready, channel);
        }
        drop(rings);
        while let Some(&(_, channel)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.entries.entry(channel).and_modify(|entry| entry.timer = None);
            self.make_ready(channel);
        }
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_ready(&mut self) -> Option<ChannelId> {
        let channel = self.ready.pop_front()?;
        self.entries.entry(channel).and_modify(|entry| entry.is_ready = false);
        Some(channel)
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }
}

#[inline]
fn make_ready(
    entries: &mut BTreeMap<ChannelId, Entry>,
    ready: &mut VecDeque<ChannelId>,
    channel: ChannelId,
) {
    if entries.get_mut(&channel).is_some_and(|it| !mem::replace(&mut it.is_ready, true)) {
        ready.push_back(channel);
    }
}

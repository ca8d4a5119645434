//! The groups that share one link, and whose message is written next.
//!
//! Each has a queue of its own, so one that is stuck or busy takes no room from another. Those with
//! little to say, such as heartbeats, never wait. The others take turns, as the [`Window`] allows.

#[cfg(test)]
mod tests;
mod window;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};

use self::window::Window;
use super::{hello::ChannelId, limits, write_buffer::WriteBuffer};

/// A group with no more than this on its way passes the others.
const LIGHT_BYTES: usize = 8 * 1024;
/// What a group may write in its turn, apart from the rest of the last message.
const TURN_BYTES: usize = 16 * 1024;
/// The queued messages are slices of buffers of this size.
const BUFFER_BYTES: usize = 128 * 1024;

/// Where the frames go.
pub(super) trait Outlet {
    fn queued_bytes(&self) -> usize;

    /// Takes the frame that `write` appends, and gives its length.
    fn put(&mut self, write: impl FnOnce(&mut WriteBuffer) -> io::Result<()>) -> io::Result<usize>;
}

/// Why a message was not taken. Its group will send it again.
#[derive(Debug)]
pub(super) enum Dropped {
    NoLink,
    QueueFull,
    Unfit(io::Error),
}

#[derive(Default)]
pub(super) struct Lanes {
    /// By this side's number for the group.
    open: BTreeMap<ChannelId, Lane>,
    /// Those whose queues were empty at the last release, and are not now.
    fresh: Vec<ChannelId>,
    waiting: VecDeque<ChannelId>,
    /// `None` if the peer does not echo marks.
    window: Option<Window>,
    buffer: WriteBuffer,
}

struct Lane {
    theirs: ChannelId,
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    limit: usize,
    /// What it has written since it last had nothing on its way, and the mark at the end of that.
    burst: (usize, u64),
}

impl Lane {
    fn on_its_way(&self, window: &Window) -> usize {
        if window.has_arrived(self.burst.1) { 0 } else { self.burst.0 }
    }

    fn count(&mut self, bytes: usize, window: Option<&mut Window>) {
        if let Some(window) = window {
            self.burst = (self.on_its_way(window) + bytes, window.count(bytes));
        }
    }

    /// Writes one turn's worth of the queue, and says whether more is left.
    fn take_turn(&mut self, outlet: &mut impl Outlet, mut window: Option<&mut Window>) -> bool {
        let until = self.queued_bytes.saturating_sub(TURN_BYTES);
        while let Some(frame) = self.queue.pop_front_if(|_| self.queued_bytes > until) {
            self.queued_bytes -= frame.len();
            self.count(frame.len(), window.as_deref_mut());
            let copy = |to: &mut WriteBuffer| {
                to.own().extend_from_slice(&frame);
                Ok(())
            };
            if let Err(error) = outlet.put(copy) {
                tracing::error!("dropped a message: {error}");
            }
        }
        !self.queue.is_empty()
    }
}

impl Lanes {
    pub(super) fn new(peer_echoes: bool) -> Self {
        Self { window: peer_echoes.then(Window::default), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// That of the empty path, once the peer has echoed a mark.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.window.as_ref().map(Window::quickest).filter(|it| *it < Duration::MAX)
    }

    /// The group has sized its window for a path with this round trip.
    pub(super) fn allow_for(&mut self, ours: ChannelId, round_trip: Duration) {
        self.open.entry(ours).and_modify(|lane| lane.limit = limits::queue_bytes(round_trip));
    }

    /// The most that any one group may have waiting.
    pub(super) fn queue_limit(&self) -> usize {
        self.open.values().map(|lane| lane.limit).fold(limits::QUEUE_BYTES, usize::max)
    }

    pub(super) fn is_open(&self, ours: ChannelId) -> bool {
        self.open.contains_key(&ours)
    }

    /// Gives false if these two were joined already.
    pub(super) fn open(&mut self, ours: ChannelId, theirs: ChannelId) -> bool {
        let is_new = self.open.get(&ours).is_none_or(|lane| lane.theirs != theirs);
        if is_new {
            let lane = Lane {
                theirs,
                queue: VecDeque::new(),
                queued_bytes: 0,
                limit: limits::QUEUE_BYTES,
                burst: (0, 0),
            };
            self.open.insert(ours, lane);
        }
        is_new
    }

    /// Writes the group's last words, as far as there is room.
    pub(super) fn close(&mut self, ours: ChannelId, outlet: &mut impl Outlet) {
        let Some(mut lane) = self.open.remove(&ours) else { return };
        while outlet.queued_bytes() < lane.limit && lane.take_turn(outlet, self.window.as_mut()) {}
    }

    /// `write` appends the frame, given the peer's number for the group.
    #[inline]
    pub(super) fn send(
        &mut self,
        ours: ChannelId,
        outlet: &mut impl Outlet,
        write: impl FnOnce(ChannelId, &mut WriteBuffer) -> io::Result<()>,
    ) -> Result<(), Dropped> {
        // A group that has the link to itself can hold up nobody.
        let window = self.window.as_mut().filter(|_| self.open.len() > 1);
        let lane = self.open.get_mut(&ours).ok_or(Dropped::NoLink)?;
        let is_next = lane.queue.is_empty() && self.waiting.is_empty();
        if is_next && window.as_ref().is_none_or(|window| window.has_room()) {
            if window.is_none() && outlet.queued_bytes() >= lane.limit {
                return Err(Dropped::QueueFull);
            }
            let bytes = outlet.put(|to| write(lane.theirs, to)).map_err(Dropped::Unfit)?;
            lane.count(bytes, window);
            return Ok(());
        }
        if lane.queued_bytes >= lane.limit {
            return Err(Dropped::QueueFull);
        }
        if self.buffer.own().capacity() == 0 {
            *self.buffer.own() = BytesMut::with_capacity(BUFFER_BYTES);
        }
        let written = write(lane.theirs, &mut self.buffer);
        let frame = self.buffer.own().split().freeze();
        written.map_err(Dropped::Unfit)?;
        self.fresh.extend(lane.queue.is_empty().then_some(ours));
        lane.queued_bytes += frame.len();
        lane.queue.push_back(frame);
        Ok(())
    }

    /// Writes what may go now, and gives the mark that is to follow it.
    pub(super) fn release(&mut self, now: Instant, outlet: &mut impl Outlet) -> Option<u64> {
        let is_shared = self.open.len() > 1;
        let window = self.window.as_mut()?;
        for ours in self.fresh.drain(..) {
            let Some(lane) = self.open.get_mut(&ours) else { continue };
            let is_light = lane.on_its_way(window) + lane.queued_bytes <= LIGHT_BYTES;
            if !is_light || lane.take_turn(outlet, Some(window)) {
                self.waiting.push_back(ours);
            }
        }
        while let Some(ours) = self.waiting.pop_front_if(|_| window.has_room() || !is_shared) {
            if self.open.get_mut(&ours).is_some_and(|lane| lane.take_turn(outlet, Some(window))) {
                self.waiting.push_back(ours);
            }
        }
        window.mark(now, !self.waiting.is_empty())
    }

    /// Gives false if no such mark was due.
    pub(super) fn handle_echo(&mut self, now: Instant, mark: u64) -> bool {
        self.window.as_mut().is_some_and(|window| window.handle_echo(now, mark))
    }
}

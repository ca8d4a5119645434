//! Reliable FIFO broadcast, with stability as in Birman, Schiper and Stephenson, "Lightweight
//! Causal and Atomic Group Multicast" (1991).
//!
//! Every member keeps a copy of every stream. Receivers acknowledge to the origin alone, which
//! works out what is stable and says so on its next packet. Loss is repaired by request, from the
//! origin or, since it may have crashed, from anyone else who holds the entries.

mod packet;
mod receive;
mod retry;
mod spare;
mod status;
mod stream;
mod transmit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use ordercast_protocol::flow::Pipe;
use ordercast_protocol::{
    Broadcast, Carrier, Delivery, Event, FifoOrder, InvalidMessage, MemberId, Payload, Protocol,
    Seat, SendError, Stack, Status, Time, Transmit,
};

pub use self::packet::Packet;
use self::retry::Retry;
use self::spare::Spare;
use self::stream::Stream;
use crate::Config;
use crate::config::Load;

/// A sender's turn ends at multiples of this, which keeps runs long and still starves nobody.
const TURN: u64 = 64;

/// Delivers each message once and in its sender's order, over links that lose, repeat and reorder.
///
/// It waits for nobody. If a sender crashes, what one survivor holds, all of them deliver. A silent
/// member in the end fills every send buffer, since messages are kept until all have taken them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reliable<T> {
    seat: Seat,
    config: Config,
    streams: Vec<Stream<T>>,
    /// Each member's progress in this member's stream.
    links: Vec<Link>,
    /// The own messages that take room, as (seq, size), and their sum.
    room: VecDeque<(u64, usize)>,
    buffered: Load,
    /// Measures how fast that room is freed.
    pipe: Pipe,
    /// Whether a send was refused since room was last freed.
    refused: bool,
    /// Streams that may have something to hand up.
    ready: VecDeque<MemberId>,
    /// What was held at the freeze.
    report: Option<Vec<u64>>,
    closed: bool,
    /// Probes and requests to answer, by (peer, origin). A newer one replaces an older.
    probed: BTreeSet<(MemberId, MemberId)>,
    requests: BTreeMap<(MemberId, MemberId), Vec<RangeInclusive<u64>>>,
    /// Refilled only when empty, with at most a window for each link and request.
    outbox: VecDeque<Transmit<MemberId, Packet<T>>>,
    spare: Spare<T>,
    /// Whether anything has happened since the outbox was last filled.
    dirty: bool,
    deadline: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Link {
    sent: u64,
    /// Unacknowledged packets, as (last seq, load), and their sum.
    flights: VecDeque<(u64, Load)>,
    in_flight: Load,
    released: u64,
    /// The stability mark last sent, and when to send a newer one that has no data to ride on.
    told_stable: u64,
    tell_at: Option<Time>,
    /// Finds a lost tail, or a lost acknowledgement.
    probe: Retry,
    last_heard: Option<Time>,
}

impl<T: Payload> Reliable<T> {
    /// One member of a fixed group.
    pub fn new(seat: Seat, config: Config) -> Self {
        Self {
            seat,
            config: config.for_group_of(seat.size()),
            streams: vec![Stream::new(seat.size()); seat.size()],
            links: vec![Link::default(); seat.size()],
            room: VecDeque::new(),
            buffered: Load::default(),
            pipe: Pipe::default(),
            refused: false,
            ready: VecDeque::new(),
            report: None,
            closed: false,
            probed: BTreeSet::new(),
            requests: BTreeMap::new(),
            outbox: VecDeque::new(),
            spare: Spare(Vec::new()),
            dirty: false,
            deadline: None,
        }
    }

    /// The entry of `sender` that may be handed up next.
    pub(crate) fn peek(&self, sender: MemberId) -> Option<&T> {
        let stream = &self.streams[sender.index()];
        let seq = stream.taken + 1;
        let awaits_others = self.config.safe && !self.closed && seq > stream.stable;
        let past_limit = stream.limit.is_some_and(|limit| seq > limit);
        stream.get(seq).filter(|_| !awaits_others && !past_limit)
    }

    /// Hands up `payload`, a copy of what [`peek`](Self::peek) shows of the sender whose turn it is.
    pub(crate) fn hand_up<U>(&mut self, sender: MemberId, payload: U) -> Delivery<U> {
        let stream = &mut self.streams[sender.index()];
        stream.taken += 1;
        let seq = stream.taken;
        if seq.is_multiple_of(TURN) {
            self.ready.rotate_left(1);
        }
        Delivery::new(sender, seq, payload).own(sender == self.seat.me())
    }

    pub(crate) fn taken(&self, sender: MemberId) -> u64 {
        self.streams[sender.index()].taken
    }

    /// The sender whose turn it is, among those that may have an entry to hand up.
    pub(crate) fn turn(&self) -> Option<MemberId> {
        self.ready.front().copied()
    }

    /// Passes over the sender whose turn it is, until it is [woken](Self::wake).
    pub(crate) fn decline(&mut self) {
        if let Some(sender) = self.ready.pop_front() {
            self.streams[sender.index()].queued = false;
        }
    }

    pub(crate) fn wake(&mut self, sender: MemberId) {
        if !std::mem::replace(&mut self.streams[sender.index()].queued, true) {
            self.ready.push_back(sender);
        }
    }

    /// Why a message of `size` cannot be sent now, if it cannot.
    pub(crate) fn admit(&mut self, size: usize) -> Result<(), SendError<()>> {
        let limit = self.config.max_message_bytes;
        if size > limit {
            return Err(SendError::TooLarge { payload: (), limit });
        }
        let buffer = self.config.buffer;
        let has_room = self.buffered.admits(size, buffer)
            || self.buffered.admits(size, buffer.grown(self.growth()));
        if self.report.is_some() || !has_room {
            self.refused = true;
            return Err(SendError::Full(()));
        }
        Ok(())
    }

    /// Sends a message that was [admitted](Self::admit).
    pub(crate) fn send(&mut self, payload: T) {
        self.buffered.add(Load::one(payload.size()));
        self.room.push_back((self.own().held() + 1, payload.size()));
        self.broadcast_reserved(payload);
    }

    /// What a long path adds to the buffer and the window. Under a total order a message keeps its
    /// room for one and a half round trips, and for three and a half if delivery is safe.
    fn growth(&self) -> usize {
        self.pipe.buffer_growth(if self.config.safe { 6 } else { 3 }, self.seat.size())
    }

    fn own(&self) -> &Stream<T> {
        &self.streams[self.seat.me().index()]
    }

    /// What this member may say it holds. Were a frozen member to say more than its report, a
    /// suspected one could find an entry beyond the cut stable, and deliver it as safe.
    fn acknowledged(&self, origin: MemberId) -> u64 {
        let held = || self.streams[origin.index()].held();
        self.report.as_ref().map_or_else(held, |report| report[origin.index()])
    }

    /// Works out what is stable from what the members have said. The origin holds its own.
    fn restabilize(&mut self, origin: MemberId) {
        let here = self.acknowledged(origin);
        let stream = &mut self.streams[origin.index()];
        let others = self.seat.others().filter(|&member| member != origin);
        let stable = others.map(|member| stream.holders[member.index()]).fold(here, u64::min);
        stream.stabilize(stable);
        self.wake(origin);
    }

    #[inline(never)]
    fn free_room(&mut self) {
        let others = self.seat.others().map(|member| self.links[member.index()].released);
        let released = others.fold(self.own().released, u64::min);
        while let Some((_, size)) = self.room.pop_front_if(|(seq, _)| *seq <= released) {
            self.buffered.remove(Load::one(size));
            self.pipe.count(size as u64);
            self.refused = false;
        }
    }

    fn set_limits(&mut self, limits: &[u64]) {
        for (member, &limit) in self.seat.members().zip(limits) {
            self.streams[member.index()].limit = Some(limit);
            self.wake(member);
        }
    }
}

impl<T: Payload> Protocol for Reliable<T> {
    type Peer = MemberId;
    type Message = Packet<T>;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        packet: Packet<T>,
    ) -> Result<(), InvalidMessage> {
        self.validate(from, &packet)?;
        self.links[from.index()].last_heard = Some(now);
        self.dirty = true;
        self.receive(from, packet);
        Ok(())
    }

    fn handle_timeout(&mut self, _: Time) {
        self.dirty = true;
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, Packet<T>>> {
        if self.outbox.is_empty() && std::mem::take(&mut self.dirty) {
            self.fill_outbox(now);
        }
        self.outbox.pop_front()
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.deadline
    }
}

impl<T: Payload> Broadcast for Reliable<T> {
    type Payload = T;
    type Sender = MemberId;

    fn broadcast(&mut self, payload: T) -> Result<(), SendError<T>> {
        if let Err(refusal) = self.admit(payload.size()) {
            return Err(refusal.map(|()| payload));
        }
        self.send(payload);
        Ok(())
    }

    #[inline]
    fn poll_event(&mut self) -> Option<Event<T>> {
        let delivery = self.take()?;
        self.release(delivery.sender, delivery.seq);
        Some(Event::Deliver(delivery))
    }

    fn status(&self) -> Status<MemberId> {
        self.describe()
    }
}

impl<T: Payload> FifoOrder for Reliable<T> {}

impl<T: Payload> Stack for Reliable<T> {
    const TOTAL: bool = false;

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.pipe.set_round_trip(round_trip);
    }

    fn seat(&self) -> Seat {
        self.seat
    }

    fn is_safe(&self) -> bool {
        self.config.safe
    }

    fn is_blocked_by(&self, member: MemberId) -> bool {
        self.seat.contains(member) && (self.holds_room(member) || self.holds_up_safety(member))
    }

    fn freeze(&mut self) -> Vec<u64> {
        let report = self.report.clone().unwrap_or_else(|| self.held());
        if self.report.replace(report.clone()).is_none() {
            self.set_limits(&report);
        }
        report
    }

    fn fetch(&mut self, holder: MemberId, report: &[u64]) {
        let me = self.seat.me();
        for (origin, &held) in self.seat.members().zip(report).filter(|(origin, _)| *origin != me) {
            let stream = &mut self.streams[origin.index()];
            if held > stream.held().max(stream.holders[holder.index()]) {
                stream.note_holder(holder, held.min(receive::LAST_SEQ));
                stream.gap.reset();
                self.dirty = true;
            }
        }
    }

    fn held(&self) -> Vec<u64> {
        self.streams.iter().map(Stream::held).collect()
    }

    fn unreleased(&self) -> usize {
        self.room.len()
    }

    fn close(&mut self, cut: &[u64]) {
        self.freeze();
        self.closed = true;
        self.set_limits(cut);
    }
}

impl<T: Payload> Carrier for Reliable<T> {
    #[inline]
    fn take(&mut self) -> Option<Delivery<T>> {
        loop {
            let sender = self.turn()?;
            match self.peek(sender) {
                Some(next) => return Some(self.hand_up(sender, next.clone())),
                None => self.decline(),
            }
        }
    }

    #[inline]
    fn release(&mut self, sender: MemberId, seq: u64) {
        self.streams[sender.index()].release(seq);
        self.dirty = true;
        if sender == self.seat.me() {
            self.free_room();
        }
    }

    fn broadcast_reserved(&mut self, payload: T) {
        if self.report.is_none() {
            let me = self.seat.me();
            self.streams[me.index()].append(payload);
            self.dirty = true;
            if self.seat.size() == 1 {
                self.restabilize(me);
            }
            self.wake(me);
        }
    }

    fn payloads<'a>(packet: &'a Packet<T>) -> impl Iterator<Item = (MemberId, &'a T)>
    where
        T: 'a,
    {
        packet.payloads().iter().map(|payload| (packet.origin, payload))
    }
}

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{
    Broadcast, CausalOrder, Delivery, Event, FifoOrder, Framed, Framing, InvalidMessage, MemberId,
    Protocol, Seat, SendError, Stack, Status, Time, TotalOrder, Transmit, keys::MessageKey,
};

use crate::Chunk;
use crate::chunk::{Batch, CHUNK_BYTES, Content, OpenBatch};

/// Carries bytes through any stack in chunks of at most 64 KiB, and keeps that stack's order.
///
/// Messages sent between two polls share a chunk, so the layers below pay for each chunk and not
/// for each message. Nothing waits for a chunk to fill. A larger message travels in parts, between
/// which other traffic flows, and takes the place of its last part in the order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Packed<L> {
    inner: L,
    max_message_bytes: usize,
    open: OpenBatch,
    /// A chunk holds messages of one kind.
    open_kind: Kind,
    /// Chunks that the layer below has refused so far. No more are made until it has taken them.
    sealed: VecDeque<(Chunk, Kind)>,
    /// The chunks that it has taken, from the first part of the oldest message that it has not
    /// released, and how many own messages came before those. Safe delivery needs neither.
    passed: VecDeque<Chunk>,
    settled: u64,
    /// The rest of the batch that is being delivered, and its sender.
    unpacking: (MemberId, Batch),
    /// Whether the last chunk that was delivered had a position, and whether it had keys.
    is_ordered: bool,
    is_keyed: bool,
    /// By sender: the parts of its unfinished message, and how many messages were delivered.
    parts: Vec<BytesMut>,
    delivered: Vec<u64>,
    position: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// In the stack's own order.
    Plain,
    Keyed,
    CausalOnly,
    Marker,
}

impl Kind {
    fn label(self, chunk: Chunk) -> (Chunk, Self) {
        (if self == Self::Keyed { chunk.into_keyed() } else { chunk }, self)
    }
}

/// What the next chunks held.
enum Opened {
    /// Messages, which are now in `unpacking`.
    Batch,
    Whole(MemberId, Bytes),
    Barrier,
}

impl<L: Stack<Payload = Chunk>> Packed<L> {
    /// Wraps a stack that accepts payloads of 64 KiB. Its early deliveries are not passed on.
    pub fn new(inner: L, max_message_bytes: usize) -> Self {
        let seat = inner.seat();
        Self {
            inner,
            max_message_bytes,
            open: OpenBatch::default(),
            open_kind: Kind::Plain,
            sealed: VecDeque::new(),
            passed: VecDeque::new(),
            settled: 0,
            unpacking: (seat.me(), Batch::default()),
            is_ordered: false,
            is_keyed: false,
            parts: vec![BytesMut::new(); seat.size()],
            delivered: vec![0; seat.size()],
            position: 0,
        }
    }

    /// Like [`broadcast`](Broadcast::broadcast), for a message that is delivered with `key` in front.
    /// The key counts towards the size limit. Only members of level 2 can read it.
    ///
    /// # Errors
    /// The message was not accepted.
    pub fn send_keyed(&mut self, key: MessageKey, message: Bytes) -> Result<(), SendError<Bytes>> {
        // A large message is not to be copied for each try.
        if !self.pass_down() {
            return Err(SendError::Full(message));
        }
        self.send(key.attach(&message), Kind::Keyed).map_err(|refusal| match refusal {
            SendError::TooLarge { limit, .. } => SendError::TooLarge { payload: message, limit },
            _ => SendError::Full(message),
        })
    }

    /// Whether a message of so many bytes is worth preparing. If not, it would be refused for want of room.
    pub fn may_take(&mut self, bytes: usize) -> bool {
        bytes <= CHUNK_BYTES || self.seal()
    }

    /// See [`Group::broadcast_framed`](ordercast_protocol::Group::broadcast_framed). The messages are
    /// delivered in one piece, or not at all.
    ///
    /// # Errors
    /// None was accepted. Their lengths must be [long](Framing::Long), and they must fit a chunk.
    pub fn send_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        let bytes = messages.bytes().len();
        if messages.longest() > self.max_message_bytes {
            return Err(SendError::TooLarge { payload: messages, limit: self.max_message_bytes });
        } else if messages.framing() != Framing::Long || !(1..=CHUNK_BYTES).contains(&bytes) {
            return Err(SendError::Unsupported(messages));
        }
        let is_copied = bytes < Framed::WORTH_SHARING;
        let may_join = is_copied && self.open.has_room(bytes) && self.open_kind == Kind::Plain;
        if !may_join && !self.seal() {
            return Err(SendError::Full(messages));
        }
        self.open_kind = Kind::Plain;
        match is_copied {
            true => self.open.extend(&messages),
            false => self.sealed.push_back((Chunk::sharing(&messages), Kind::Plain)),
        }
        Ok(())
    }

    /// Whether the last event was the delivery of a message with a key in front.
    #[inline]
    pub fn is_keyed(&self) -> bool {
        self.is_keyed
    }

    /// Takes the rest of the batch that the last event came from, unless its messages have keys.
    #[inline]
    pub fn poll_batch(&mut self) -> Option<ordercast_protocol::Batch<MemberId>> {
        if self.unpacking.1.is_empty() || self.is_keyed {
            return None;
        }
        let (sender, batch) = (self.unpacking.0, std::mem::take(&mut self.unpacking.1));
        let (len, seq) = (batch.messages(), &mut self.delivered[sender.index()]);
        let first = Delivery::new(sender, *seq + 1, batch.into_bytes())
            .at(self.is_ordered.then_some(self.position + 1))
            .own(sender == self.inner.seat().me());
        *seq += len as u64;
        self.position += if self.is_ordered { len as u64 } else { 0 };
        Some(ordercast_protocol::Batch::new(first, len, Framing::Long))
    }

    /// Passes the sealed chunks down, and says whether all were taken.
    fn pass_down(&mut self) -> bool {
        while let Some((chunk, kind)) = self.sealed.pop_front() {
            let outcome = match kind {
                Kind::Plain | Kind::Keyed => self.inner.broadcast(chunk.clone()),
                Kind::CausalOnly => self.inner.send_causal_only(chunk.clone()),
                Kind::Marker => self.inner.send_marker(chunk.clone()),
            };
            if outcome.is_err() {
                self.sealed.push_front((chunk, kind));
                return false;
            }
            self.passed.push_back(chunk);
        }
        true
    }

    /// Drops the copies of the messages that every application has taken.
    fn forget_released(&mut self) {
        let unreleased = if self.inner.is_safe() { 0 } else { self.inner.unreleased() };
        let released = self.passed.len().saturating_sub(unreleased);
        let is_inside_message =
            |chunk: &Chunk| matches!(chunk.0, Content::Part { last: false, .. });
        let whole = self.passed.range(..released).rposition(|chunk| !is_inside_message(chunk));
        for chunk in self.passed.drain(..whole.map_or(0, |last| last + 1)) {
            self.settled += chunk.messages();
        }
    }

    /// The own messages that were delivered here, and that some member's application is not known
    /// to have taken. If this member loses its place now, the group may discard them.
    pub fn unsettled(&mut self) -> Vec<Bytes> {
        self.forget_released();
        let mut messages = unpack(&self.passed);
        let delivered = self.delivered[self.inner.seat().me().index()];
        messages.truncate(delivered.saturating_sub(self.settled) as usize);
        messages
    }

    /// Whether every application was known, at the last poll, to have taken every own message.
    pub fn is_drained(&self) -> bool {
        self.open.is_empty() && self.sealed.is_empty() && self.passed.is_empty()
    }

    /// The own messages, sent or not, that some member's application is not known to have taken.
    /// With safe delivery it gives only those that have not been sent.
    pub fn undrained(&mut self) -> Vec<Bytes> {
        self.forget_released();
        self.sealed.extend(self.open.seal().map(|chunk| self.open_kind.label(chunk)));
        unpack(self.passed.iter().chain(self.sealed.iter().map(|(chunk, _)| chunk)))
    }

    #[inline]
    fn send(&mut self, mut message: Bytes, kind: Kind) -> Result<(), SendError<Bytes>> {
        if message.len() > self.max_message_bytes {
            return Err(SendError::TooLarge { payload: message, limit: self.max_message_bytes });
        }
        if (!self.open.fits(&message) || self.open_kind != kind) && !self.seal() {
            return Err(SendError::Full(message));
        }
        self.open_kind = kind;
        if self.open.fits(&message) {
            self.open.push(&message);
            return Ok(());
        }
        while !message.is_empty() {
            let bytes = message.split_to(message.len().min(CHUNK_BYTES));
            self.sealed
                .push_back(kind.label(Chunk(Content::Part { bytes, last: message.is_empty() })));
        }
        Ok(())
    }

    /// Seals the open batch, unless older chunks still wait, in which case it may as well grow.
    fn seal(&mut self) -> bool {
        self.pass_down() && {
            self.sealed.extend(self.open.seal().map(|chunk| self.open_kind.label(chunk)));
            self.pass_down()
        }
    }

    /// Out of line, so that the step from one message of a batch to the next can be inlined.
    #[inline(never)]
    fn poll_chunk(&mut self) -> Option<Opened> {
        loop {
            let Some(chunk) = self.inner.poll_event()?.into_delivery() else { continue };
            (self.is_ordered, self.is_keyed) = (chunk.position.is_some(), chunk.payload.is_keyed());
            let (bytes, last) = match chunk.payload.0 {
                Content::Batch(batch) | Content::KeyedBatch(batch) if batch.is_empty() => continue,
                Content::Batch(batch) | Content::KeyedBatch(batch) => {
                    self.unpacking = (chunk.sender, batch);
                    return Some(Opened::Batch);
                }
                Content::Part { bytes, last } => (bytes, last),
                Content::KeyedEnd(bytes) => (bytes, true),
                Content::Mark if chunk.own => return Some(Opened::Barrier),
                Content::Mark => continue,
            };
            let parts = &mut self.parts[chunk.sender.index()];
            parts.extend_from_slice(&bytes);
            // Only a faulty sender passes the limit. Every member splits its message alike.
            if last || parts.len() > self.max_message_bytes {
                return Some(Opened::Whole(chunk.sender, std::mem::take(parts).freeze()));
            }
        }
    }

    #[inline(always)]
    fn deliver(&mut self, sender: MemberId, message: Bytes) -> Event<Bytes> {
        let seq = &mut self.delivered[sender.index()];
        *seq += 1;
        self.position += u64::from(self.is_ordered);
        let delivery =
            Delivery::new(sender, *seq, message).at(self.is_ordered.then_some(self.position));
        Event::Deliver(delivery.own(sender == self.inner.seat().me()))
    }
}

fn unpack<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> Vec<Bytes> {
    let (mut messages, mut parts) = (Vec::new(), BytesMut::new());
    for Chunk(content) in chunks {
        match content {
            Content::Batch(batch) => messages.extend(batch.clone()),
            Content::Part { bytes, last } => {
                parts.extend_from_slice(bytes);
                messages.extend(last.then(|| parts.split().freeze()));
            }
            Content::KeyedBatch(batch) => {
                messages.extend(batch.clone().map(|keyed| keyed.slice(MessageKey::BYTES..)));
            }
            Content::KeyedEnd(bytes) => {
                parts.extend_from_slice(bytes);
                messages.push(parts.split().freeze().slice(MessageKey::BYTES..));
            }
            Content::Mark => {}
        }
    }
    messages
}

impl<L: Stack<Payload = Chunk>> Protocol for Packed<L> {
    type Peer = MemberId;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: MemberId,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        self.inner.handle_message(now, from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.inner.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<MemberId, L::Message>> {
        self.seal();
        self.forget_released();
        self.inner.poll_transmit(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.inner.poll_timeout()
    }
}

impl<L: Stack<Payload = Chunk>> Broadcast for Packed<L> {
    type Payload = Bytes;
    type Sender = MemberId;

    #[inline]
    fn broadcast(&mut self, message: Bytes) -> Result<(), SendError<Bytes>> {
        self.send(message, Kind::Plain)
    }

    #[inline(always)]
    fn poll_event(&mut self) -> Option<Event<Bytes>> {
        if self.unpacking.1.is_empty() {
            match self.poll_chunk()? {
                Opened::Batch => {}
                Opened::Whole(sender, message) => return Some(self.deliver(sender, message)),
                Opened::Barrier => return Some(Event::Barrier),
            }
        }
        let message = self.unpacking.1.next()?;
        Some(self.deliver(self.unpacking.0, message))
    }

    fn status(&self) -> Status<MemberId> {
        self.inner.status()
    }
}

impl<L: Stack<Payload = Chunk>> FifoOrder for Packed<L> {}
impl<L: Stack<Payload = Chunk> + CausalOrder> CausalOrder for Packed<L> {}
impl<L: Stack<Payload = Chunk> + TotalOrder> TotalOrder for Packed<L> {}

/// Own messages that were not passed down whole before the freeze are delivered nowhere.
impl<L: Stack<Payload = Chunk>> Stack for Packed<L> {
    const TOTAL: bool = L::TOTAL;
    const CAUSAL_ONLY: bool = L::CAUSAL_ONLY;

    fn send_causal_only(&mut self, message: Bytes) -> Result<(), SendError<Bytes>> {
        match L::CAUSAL_ONLY {
            true => self.send(message, Kind::CausalOnly),
            false => Err(SendError::Unsupported(message)),
        }
    }

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.inner.set_round_trip(round_trip);
    }

    fn seat(&self) -> Seat {
        self.inner.seat()
    }

    fn is_safe(&self) -> bool {
        self.inner.is_safe()
    }

    fn is_blocked_by(&self, member: MemberId) -> bool {
        self.inner.is_blocked_by(member)
    }

    fn freeze(&mut self) -> Vec<u64> {
        self.seal();
        self.inner.freeze()
    }

    fn fetch(&mut self, holder: MemberId, report: &[u64]) {
        self.inner.fetch(holder, report);
    }

    fn held(&self) -> Vec<u64> {
        self.inner.held()
    }

    fn close(&mut self, cut: &[u64]) {
        self.inner.close(cut);
    }

    fn mark(&mut self) -> bool {
        let room = self.seal();
        if room {
            self.sealed.push_back((Chunk(Content::Mark), Kind::Marker));
        }
        room
    }
}

//! What the committed log amounts to, apart from the application's state.
//!
//! Senders resend across changes of leader, so the log can hold a batch twice, or after a gap.
//! Every member applies only a run's next batch, which gives once-only delivery in sender order.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use bytes::Bytes;
use ordercast_protocol::{
    Delivery, Framing, Level, Run, RunId,
    keys::{KeyTable, MessageKey, Repeat},
    spool::Blob,
};
use serde::{Deserialize, Serialize};

use crate::{
    config::COUNTER_LIMIT,
    log::{Batch, Body, Configuration, Entry, Epoch, Key, LogId, Pack, Piece},
};

/// Above the first level, a snapshot starts with this and its level. It is the encoding of
/// `u64::MAX`, which is no term, so version 0.1.0 refuses such a snapshot.
const LEVEL_MARK: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
/// With idempotency keys it starts with this, which is `u64::MAX - 1`, and their table ends its head.
const KEYS_MARK: [u8; 10] = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct AppliedState {
    at: LogId,
    position: u64,
    configuration: Configuration,
    /// The latest run of each member, so the filter is no larger than the group.
    streams: BTreeMap<Key, Stream>,
    #[serde(skip)]
    level: Level,
    /// It is empty at the first level.
    #[serde(skip)]
    keys: KeyTable,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Stream {
    epoch: Epoch,
    run: RunId,
    batches: u64,
    messages: u64,
    fragments: Vec<Bytes>,
}

impl Stream {
    /// Gives the whole message with its last fragment.
    fn add_fragment(&mut self, bytes: Bytes, is_last: bool) -> Option<Bytes> {
        self.fragments.push(bytes);
        is_last.then(|| std::mem::take(&mut self.fragments).concat().into())
    }
}

/// The messages of one batch, each with its number and position.
#[derive(Debug, Clone)]
pub(crate) struct Deliveries {
    run: Run,
    seq: u64,
    position: u64,
    last_position: u64,
    own: bool,
    pack: Pack,
    large: Option<Bytes>,
    /// The messages of a keyed batch, which has no others.
    keyed: VecDeque<Result<Bytes, Repeat>>,
}

impl Deliveries {
    pub(crate) fn mark_own(&mut self) {
        self.own = true;
    }

    /// Takes the rest of a pack, if that all comes after position `after`.
    #[inline]
    pub(crate) fn take_rest(&mut self, after: Option<u64>) -> Option<ordercast_protocol::Batch> {
        (!self.pack.is_empty() && Some(self.position) >= after).then(|| {
            let bytes = std::mem::take(&mut self.pack).into_bytes();
            let first = Delivery::new(self.run.clone(), self.seq + 1, bytes);
            let first = first.at(Some(self.position + 1)).own(self.own);
            let len = (self.last_position - self.position) as usize;
            ordercast_protocol::Batch::new(first, len, Framing::Short)
        })
    }

    /// The next message, if it is an own repeat. Iterating passes over all repeats.
    #[inline]
    pub(crate) fn pop_repeat(&mut self) -> Option<Repeat> {
        self.keyed.pop_front_if(|next| self.own && next.is_err())?.err()
    }

    #[cold]
    fn next_keyed(&mut self) -> Option<Bytes> {
        std::iter::from_fn(|| self.keyed.pop_front()).find_map(Result::ok)
    }
}

impl Iterator for Deliveries {
    type Item = Delivery<Bytes, Run>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let payload =
            self.pack.next().or_else(|| self.large.take()).or_else(|| self.next_keyed())?;
        self.seq += 1;
        self.position += 1;
        let delivery = Delivery::new(self.run.clone(), self.seq, payload);
        Some(delivery.at(Some(self.position)).own(self.own))
    }
}

impl AppliedState {
    pub(crate) fn new(configuration: Configuration) -> Self {
        Self { configuration, ..Self::default() }
    }

    /// The last entry applied.
    pub(crate) fn at(&self) -> LogId {
        self.at
    }

    /// The position of the last message.
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    pub(crate) fn level(&self) -> Level {
        self.level
    }

    /// How many batches of this run have been applied.
    pub(crate) fn batches(&self, sender: Key, run: RunId) -> u64 {
        self.streams.get(&sender).filter(|stream| stream.run == run).map_or(0, |s| s.batches)
    }

    /// The latest run of `sender` that has been applied.
    pub(crate) fn latest_run(&self, sender: Key) -> Option<(Epoch, RunId)> {
        self.streams.get(&sender).map(|stream| (stream.epoch, stream.run))
    }

    /// Applies the next entry of the log, and returns its messages if it is a batch that counts.
    pub(crate) fn apply(&mut self, Entry { at, body }: Entry) -> Option<Deliveries> {
        self.at = at;
        match body {
            Body::Term(_) => None,
            Body::Configuration(configuration) => {
                self.streams.retain(|key, _| configuration.member(*key).is_some());
                self.configuration = *configuration;
                None
            }
            Body::Batch(batch) => self.apply_batch(batch),
            Body::Level(level) => {
                self.level = self.level.max(level);
                None
            }
        }
    }

    /// Applies `batch` if it is the next of a member's latest run.
    fn apply_batch(&mut self, batch: Batch) -> Option<Deliveries> {
        let Batch { sender, epoch, run, number, piece } = batch;
        let admitted = self.configuration.member(sender).filter(|it| it.since == epoch.since)?;
        if number == 0 && self.streams.get(&sender).is_none_or(|stream| stream.epoch < epoch) {
            let stream = Stream { epoch, run, batches: 0, messages: 0, fragments: Vec::new() };
            self.streams.insert(sender, stream);
        }
        let is_next = |stream: &&mut Stream| stream.run == run && stream.batches == number;
        let stream = self.streams.get_mut(&sender).filter(is_next)?;
        let (is_keyed, seq, position) = (piece.is_keyed(), stream.messages, self.position);
        let (mut pack, mut large) = match piece {
            Piece::Pack(pack) | Piece::KeyedPack(pack) => (pack, None),
            Piece::Fragment { bytes, last } => (Pack::default(), stream.add_fragment(bytes, last)),
            Piece::KeyedEnd(bytes) => (Pack::default(), stream.add_fragment(bytes, true)),
            Piece::Barrier => (Pack::default(), None),
        };
        let (mut count, mut keyed) = (0, VecDeque::new());
        // Only a faulty member sends a key below level 2, or a keyed message without one.
        if is_keyed {
            let messages = std::mem::take(&mut pack).chain(large.take());
            for mut message in messages.filter(|_| self.level >= Level::SECOND) {
                let Some(key) = MessageKey::detach(&mut message) else { continue };
                let outcome = self.keys.admit(key, position + count + 1);
                count += u64::from(outcome.is_ok());
                keyed.push_back(outcome.map(|()| message));
            }
        }
        count += pack.messages().unwrap_or(0) + u64::from(large.is_some());
        stream.batches += 1;
        stream.messages += count;
        self.position += count;
        let run = Run { name: admitted.member.name.clone(), id: run };
        Some(Deliveries {
            run,
            seq,
            position,
            last_position: self.position,
            own: false,
            pack,
            large,
            keyed,
        })
    }
}

/// The encoded form, which is the head of a snapshot.
impl AppliedState {
    pub(crate) fn encode(&self) -> Bytes {
        let head = match self.level {
            Level::FIRST => postcard::to_allocvec(self),
            level if self.keys.size() == 0 => postcard::to_allocvec(&(LEVEL_MARK, level, self)),
            level => postcard::to_allocvec(&(KEYS_MARK, level, self, &self.keys)),
        };
        head.expect("every sequence has a known length").into()
    }

    /// The applied state that `bytes` start with, and the length of its encoding.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, usize)> {
        let (applied, rest) = match bytes.split_first_chunk() {
            Some((&LEVEL_MARK, rest)) => {
                let ((level, applied), rest) = postcard::take_from_bytes(rest).ok()?;
                (Self { level, ..applied }, rest)
            }
            Some((&KEYS_MARK, rest)) => {
                let ((level, applied, keys), rest) = postcard::take_from_bytes(rest).ok()?;
                (Self { level, keys, ..applied }, rest)
            }
            _ => postcard::take_from_bytes::<Self>(bytes).ok()?,
        };
        let counted =
            |stream: &Stream| stream.batches < COUNTER_LIMIT && stream.messages < COUNTER_LIMIT;
        let valid = applied.at.is_valid()
            && applied.level >= Level::FIRST
            && applied.position < COUNTER_LIMIT
            && applied.configuration.is_valid()
            && applied.streams.values().all(counted);
        valid.then(|| (applied, bytes.len() - rest.len()))
    }

    /// Whether it holds part of a large message, or many keys.
    pub(crate) fn is_large(&self) -> bool {
        self.keys.size() > 16 << 10
            || self.streams.values().any(|stream| !stream.fragments.is_empty())
    }
}

/// An encoded [`AppliedState`], followed by the application's state at the same log id.
#[derive(Debug, Clone)]
pub(crate) struct Snapshot {
    pub(crate) at: LogId,
    pub(crate) position: u64,
    head: Bytes,
    pub(crate) state: Blob,
    size: u64,
}

impl Snapshot {
    pub(crate) fn new(applied: &AppliedState, state: Blob) -> Self {
        Self::of_parts(applied, applied.encode(), state)
    }

    fn of_parts(
        &AppliedState { at, position, .. }: &AppliedState,
        head: Bytes,
        state: Blob,
    ) -> Self {
        Self { at, position, size: head.len() as u64 + state.size(), head, state }
    }

    /// The snapshot in `bytes`, or in those and then `spooled`.
    pub(crate) fn open(bytes: &Bytes, spooled: Option<Blob>) -> Option<(Self, AppliedState)> {
        let (applied, length) = AppliedState::decode(bytes)?;
        let is_whole = spooled.is_none() || length == bytes.len();
        let state = spooled.unwrap_or_else(|| bytes.slice(length..).into());
        is_whole.then(|| (Self::of_parts(&applied, bytes.slice(..length), state), applied))
    }

    /// Whether `bytes` are the start of a snapshot above the first level.
    pub(crate) fn states_level(bytes: &[u8]) -> bool {
        bytes.starts_with(&LEVEL_MARK) || bytes.starts_with(&KEYS_MARK)
    }

    pub(crate) fn applied(&self) -> AppliedState {
        AppliedState::decode(&self.head).expect("a head is checked when it arrives").0
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// The application's part has no bytes, so it may come from one that has no state.
    pub(crate) fn is_empty(&self) -> bool {
        self.state.size() == 0
    }

    /// These bytes of it, unless the spool has yet to fetch them.
    pub(crate) fn read(&self, range: Range<u64>) -> Option<Bytes> {
        self.state.read_behind(&self.head, range)
    }

    /// All of it but a state that is [spooled](Self::spooled).
    pub(crate) fn unspooled(&self) -> Bytes {
        match &self.state {
            Blob::Memory(state) => [&self.head[..], state].concat().into(),
            Blob::Spooled(_) => self.head.clone(),
        }
    }

    pub(crate) fn spooled(&self) -> Option<Blob> {
        matches!(self.state, Blob::Spooled(_)).then(|| self.state.clone())
    }
}

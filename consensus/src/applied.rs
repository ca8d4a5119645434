//! What the committed log amounts to, apart from the application's state.
//!
//! Senders resend across changes of leader, so the log can hold a batch twice, or after a gap.
//! Every member applies only a run's next batch, which gives once-only delivery in sender order.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use ordercast_protocol::{Delivery, Level, Run, RunId, spool::Blob};
use serde::{Deserialize, Serialize};

use crate::{
    config::COUNTER_LIMIT,
    log::{Batch, Body, Configuration, Entry, Epoch, Key, LogId, Pack, Piece},
};

/// Above the first level, a snapshot starts with this and its level. It is the encoding of
/// `u64::MAX`, which is no term, so version 0.1 refuses such a snapshot.
const LEVEL_MARK: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct AppliedState {
    at: LogId,
    position: u64,
    configuration: Configuration,
    /// The latest run of each member, so the filter is no larger than the group.
    streams: BTreeMap<Key, Stream>,
    #[serde(skip)]
    level: Level,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Stream {
    epoch: Epoch,
    run: RunId,
    batches: u64,
    messages: u64,
    fragments: Vec<Bytes>,
}

/// The messages of one batch, each with its number and position.
#[derive(Debug, Clone)]
pub(crate) struct Deliveries {
    run: Run,
    seq: u64,
    position: u64,
    own: bool,
    pack: Pack,
    large: Option<Bytes>,
}

impl Deliveries {
    pub(crate) fn mark_own(&mut self) {
        self.own = true;
    }
}

impl Iterator for Deliveries {
    type Item = Delivery<Bytes, Run>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let payload = self.pack.next().or_else(|| self.large.take())?;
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
        let (pack, large) = match piece {
            Piece::Pack(pack) => (pack, None),
            Piece::Fragment { bytes, last } => {
                stream.fragments.push(bytes);
                let whole = last.then(|| std::mem::take(&mut stream.fragments).concat().into());
                (Pack::default(), whole)
            }
            Piece::Barrier => (Pack::default(), None),
        };
        let count = pack.messages().unwrap_or(0) + u64::from(large.is_some());
        let (seq, position) = (stream.messages, self.position);
        stream.batches += 1;
        stream.messages += count;
        self.position += count;
        let run = Run { name: admitted.member.name.clone(), id: run };
        Some(Deliveries { run, seq, position, own: false, pack, large })
    }
}

/// The encoded form, which is the head of a snapshot.
impl AppliedState {
    pub(crate) fn encode(&self) -> Bytes {
        let head = match self.level {
            Level::FIRST => postcard::to_allocvec(self),
            level => postcard::to_allocvec(&(LEVEL_MARK, level, self)),
        };
        head.expect("every sequence has a known length").into()
    }

    /// The applied state that `bytes` start with, and the length of its encoding.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, usize)> {
        let (level, rest) = match bytes.strip_prefix(&LEVEL_MARK) {
            Some(rest) => postcard::take_from_bytes(rest).ok()?,
            None => (Level::FIRST, bytes),
        };
        let (applied, rest) = postcard::take_from_bytes::<Self>(rest).ok()?;
        let applied = Self { level, ..applied };
        let counted =
            |stream: &Stream| stream.batches < COUNTER_LIMIT && stream.messages < COUNTER_LIMIT;
        let valid = applied.at.is_valid()
            && level >= Level::FIRST
            && applied.position < COUNTER_LIMIT
            && applied.configuration.is_valid()
            && applied.streams.values().all(counted);
        valid.then(|| (applied, bytes.len() - rest.len()))
    }

    /// Whether it holds part of a large message, and so is large itself.
    pub(crate) fn has_fragments(&self) -> bool {
        self.streams.values().any(|stream| !stream.fragments.is_empty())
    }
}

/// An encoded [`AppliedState`], followed by the application's state at the same log id.
#[derive(Debug, Clone)]
pub(crate) struct Snapshot {
    pub(crate) at: LogId,
    head: Bytes,
    pub(crate) state: Blob,
    size: u64,
}

impl Snapshot {
    pub(crate) fn new(applied: &AppliedState, state: Blob) -> Self {
        Self::of_parts(applied.at, applied.encode(), state)
    }

    fn of_parts(at: LogId, head: Bytes, state: Blob) -> Self {
        Self { at, size: head.len() as u64 + state.size(), head, state }
    }

    /// The snapshot in `bytes`, or in those and then `spooled`.
    pub(crate) fn open(bytes: &Bytes, spooled: Option<Blob>) -> Option<(Self, AppliedState)> {
        let (applied, length) = AppliedState::decode(bytes)?;
        let is_whole = spooled.is_none() || length == bytes.len();
        let state = spooled.unwrap_or_else(|| bytes.slice(length..).into());
        is_whole.then(|| (Self::of_parts(applied.at, bytes.slice(..length), state), applied))
    }

    /// Whether `bytes` are the start of a snapshot above the first level.
    pub(crate) fn states_level(bytes: &[u8]) -> bool {
        bytes.starts_with(&LEVEL_MARK)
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
    pub(crate) fn read(&self, Range { start, end }: Range<u64>) -> Option<Bytes> {
        let split = self.head.len() as u64;
        let head = &self.head[start.min(split) as usize..end.min(split) as usize];
        let state = self.state.read(start.saturating_sub(split)..end.saturating_sub(split))?;
        Some(if head.is_empty() { state } else { [head, &state].concat().into() })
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

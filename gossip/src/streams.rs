//! Published messages: each is delivered once, kept for repair, or given up as a gap.
//!
//! A node knows exactly which numbers of each run it has settled, so no burst can overflow the
//! duplicate filter. It forgets a run only long after the last message has expired everywhere.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ordercast_clock::Spans;
use ordercast_protocol::{Name, Time};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Config, Event,
    table::{HIDDEN, Table},
    wire::{Body, Born, Offer, Origin, encode},
};

/// The most runs remembered.
const MAX_STREAMS: usize = 65_536;
/// The most holes in one run. Beyond it, the oldest is given up.
const MAX_HOLES: usize = 16_384;
/// How many peers in a row must have discarded a message before it is given up. One is not
/// enough, because a peer that is short of memory discards early.
const WITNESSES: u32 = 5;
/// What keeping a message costs beyond its bytes.
const BOOKKEEPING_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct Stream {
    /// The numbers that were delivered or given up.
    settled: Spans,
    /// The highest number known to exist.
    last: u64,
    last_born: Born,
    held: BTreeMap<u64, Body>,
    /// No message up to this one is held.
    discarded: u64,
    /// By this time, every message up to this number will have expired everywhere.
    deadline: Option<(Time, u64)>,
    /// How many peers in a row had discarded the first hole, and up to where all of them had.
    witnesses: (u32, u64),
    /// Whether it has been idle so long that peers are no longer told of it.
    retired: bool,
}

impl Stream {
    pub(crate) fn offer(&self, now: Time, origin: &Origin) -> Offer {
        let (last, last_age_millis) = (self.last, self.last_born.age_millis(now));
        Offer { origin: origin.clone(), last, last_age_millis, discarded: self.discarded }
    }

    fn first_hole(&self) -> Option<u64> {
        self.settled.missing(1..=self.last).next().map(|hole| *hole.start())
    }

    fn discard(&mut self, through: u64) {
        self.discarded = self.discarded.max(through);
        while self.held.first_key_value().is_some_and(|(&number, _)| number <= through) {
            self.held.pop_first();
        }
    }

    /// Whether [`Streams::tend`] has work to do on it.
    fn needs_tending(&self, now: Time, config: &Config) -> bool {
        let idle_limit = config.publisher_memory / if self.retired { 1 } else { 2 };
        self.last_born.age(now) > idle_limit
            || self.deadline.map_or_else(|| self.first_hole().is_some(), |(due, _)| due <= now)
    }
}

/// What became of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intake {
    New,
    Known,
    /// There is no room for it now. It stays missing, so it can be repaired.
    Declined,
}

#[derive(Debug)]
pub(crate) struct Streams {
    pub(crate) table: Table<Origin, Stream>,
    /// The held messages in order of arrival, with their costs.
    retained: VecDeque<(Origin, u64, Born, usize)>,
    pub(crate) retained_bytes: usize,
    inbox: VecDeque<(Name, Bytes)>,
    inbox_bytes: usize,
    gaps: BTreeMap<Name, u64>,
}

impl Streams {
    pub(crate) fn new() -> Self {
        Self {
            table: Table::new(),
            retained: VecDeque::new(),
            retained_bytes: 0,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            gaps: BTreeMap::new(),
        }
    }

    pub(crate) fn poll_event<A>(&mut self) -> Option<Event<A>> {
        if let Some((from, count)) = self.gaps.pop_first() {
            return Some(Event::Gap { from, count });
        }
        let (from, data) = self.inbox.pop_front()?;
        self.inbox_bytes -= data.len();
        Some(Event::Message { from, data })
    }

    /// The number of the next message of an own run, unless a new run must be opened.
    pub(crate) fn next_number(&self, now: Time, config: &Config, origin: &Origin) -> Option<u64> {
        let stream = self.table.get(origin)?;
        let remembered = stream.last_born.age(now) < config.publisher_memory / 2;
        stream.last.checked_add(1).filter(|_| remembered)
    }

    pub(crate) fn is_settled(&self, origin: &Origin, number: u64) -> bool {
        self.table.get(origin).is_some_and(|stream| stream.settled.contains(number))
    }

    /// Takes a message that is not settled. `body` ends with its `length` bytes of data.
    pub(crate) fn accept(
        &mut self,
        now: Time,
        config: &Config,
        (origin, number): (&Origin, u64),
        body: &Body,
        length: usize,
    ) -> Intake {
        // It may be so old that this node had it, and has forgotten.
        let ancient = body.born.age(now) > config.publisher_memory / 2;
        if ancient || self.is_inbox_full(config) {
            return Intake::Declined;
        }
        let Some(stream) = self.reach(origin, number, body.born) else { return Intake::Declined };
        stream.settled.insert(number..=number);
        let crowded = stream.settled.iter().len() > MAX_HOLES;
        let oldest_hole = stream.settled.missing(1..=stream.last).next().filter(|_| crowded);
        if !config.strategy.repairs() || body.born.age(now) > config.retention {
            stream.discard(number);
        } else if number > stream.discarded {
            stream.held.insert(number, body.clone());
            let cost = body.bytes.len() + BOOKKEEPING_BYTES;
            self.retained.push_back((origin.clone(), number, body.born, cost));
            self.retained_bytes += cost;
            self.evict(now, config);
        }
        if let Some(hole) = oldest_hole {
            self.give_up(origin, *hole.end());
        }
        self.inbox.push_back((origin.name.clone(), body.bytes.slice(body.bytes.len() - length..)));
        self.inbox_bytes += length;
        Intake::New
    }

    /// Takes a peer's offer, and returns the spans to ask it for.
    pub(crate) fn consider(
        &mut self,
        now: Time,
        config: &Config,
        offer: &Offer,
    ) -> Vec<(u64, u64)> {
        let born = Born::before(now, offer.last_age_millis);
        let full = self.is_inbox_full(config);
        let Some(stream) = self.reach(&offer.origin, offer.last, born) else { return Vec::new() };
        stream.witnesses = match stream.witnesses {
            _ if stream.first_hole().is_none_or(|hole| hole > offer.discarded) => (0, 0),
            (0, _) => (1, offer.discarded),
            (count, through) => (count + 1, through.min(offer.discarded)),
        };
        let missing = stream.settled.missing(offer.discarded.saturating_add(1)..=offer.last);
        let wanted = missing.filter(|_| !full).map(|span| span.into_inner()).collect();
        if let (WITNESSES.., through) = stream.witnesses {
            self.give_up(&offer.origin, through);
        }
        wanted
    }

    pub(crate) fn held<'a>(
        &'a self,
        origin: &Origin,
        spans: &'a [(u64, u64)],
    ) -> impl Iterator<Item = &'a Body> + use<'a> {
        self.table.get(origin).into_iter().flat_map(move |stream| {
            spans.iter().flat_map(|&(first, last)| stream.held.range(first..=last).map(|it| it.1))
        })
    }

    /// Once a repair period: lets messages, holes and idle runs expire.
    pub(crate) fn tend(&mut self, now: Time, config: &Config) {
        self.evict(now, config);
        let due = self.table.iter().filter(|(_, stream)| stream.needs_tending(now, config));
        for origin in Vec::from_iter(due.map(|(origin, _)| origin.clone())) {
            let Some(stream) = self.table.get_mut(&origin) else { continue };
            let (idle, last) = (stream.last_born.age(now), stream.last);
            stream.retired = idle > config.publisher_memory / 2;
            if idle > config.publisher_memory {
                self.give_up(&origin, last);
                self.table.remove(&origin);
            } else if let Some((_, through)) = stream.deadline.take_if(|(due, _)| *due <= now) {
                self.give_up(&origin, through);
            } else if stream.first_hole().is_some() {
                stream.deadline.get_or_insert((now + config.retention, last));
            }
        }
    }

    pub(crate) fn refresh(&mut self) {
        self.table.refresh(|origin, stream| match stream.retired {
            true => HIDDEN,
            false => xxh3_64(&encode(&(origin, &stream.settled))),
        });
    }

    fn is_inbox_full(&self, config: &Config) -> bool {
        config.is_full(self.inbox.len(), self.inbox_bytes)
    }

    /// Notes that `origin` has got as far as `number`, unless too many runs are known.
    fn reach(&mut self, origin: &Origin, number: u64, born: Born) -> Option<&mut Stream> {
        if self.table.get(origin).is_none() && self.table.len() < MAX_STREAMS {
            let stream = Stream {
                settled: Spans::new(),
                last: number,
                last_born: born,
                held: BTreeMap::new(),
                discarded: 0,
                deadline: None,
                witnesses: (0, 0),
                retired: false,
            };
            self.table.insert(origin.clone(), stream);
        }
        let stream = self.table.get_mut(origin)?;
        if number > stream.last {
            (stream.last, stream.last_born, stream.retired) = (number, born, false);
        }
        Some(stream)
    }

    fn evict(&mut self, now: Time, config: &Config) {
        while let Some((origin, number, _, cost)) = self.retained.pop_front_if(|(_, _, born, _)| {
            self.retained_bytes > config.retention_bytes || born.age(now) > config.retention
        }) {
            self.retained_bytes -= cost;
            if let Some(stream) = self.table.get_mut(&origin) {
                stream.discard(number);
            }
        }
    }

    /// Settles every number up to `through`, and reports those that never came.
    fn give_up(&mut self, origin: &Origin, through: u64) {
        let Some(stream) = self.table.get_mut(origin) else { return };
        let lost: u64 =
            stream.settled.missing(1..=through).map(|it| it.end() - it.start() + 1).sum();
        stream.witnesses = (0, 0);
        if stream.settled.insert(1..=through) {
            stream.discard(through);
            let count = self.gaps.entry(origin.name.clone()).or_default();
            *count = count.saturating_add(lost);
        }
    }
}

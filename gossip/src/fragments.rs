//! Bodies larger than a packet.
//!
//! A fragment names its body by hash, so fragments from any peer and any attempt add up. A
//! receiver that stalls asks for just those that it lacks, since a lossy link would hardly ever
//! carry them all at once.

use std::collections::{BTreeMap, VecDeque};

use ordercast_protocol::{InvalidMessage, Time};

use crate::{
    Config,
    outbox::{Class, Outbox},
    wire::{Address, Body, Born, Envelope, Fragment, Item},
};

/// The most that an item adds to the bytes of a body.
const HEADER_BYTES: usize = 40;
/// What keeping a fragment costs beyond its bytes.
const BOOKKEEPING_BYTES: usize = 128;
/// Memory for unfinished bodies, and again for sent ones, in bodies of the largest size.
const LARGEST_BODIES: usize = 8;
/// Repair periods without progress after which a transfer is abandoned.
const PATIENCE: u32 = 10;
const INDICES_AN_ITEM: usize = 64;

#[derive(Debug)]
struct Partial<A> {
    pieces: BTreeMap<u32, Box<[u8]>>,
    bytes: usize,
    rumor: bool,
    born: Born,
    source: A,
    progressed: Time,
    stalls: u32,
}

impl<A> Partial<A> {
    fn cost(&self) -> usize {
        self.bytes + self.pieces.len() * BOOKKEEPING_BYTES
    }
}

#[derive(Debug)]
pub(crate) struct Fragments<A> {
    /// By body and number of fragments, since peers may cut a body differently.
    partials: BTreeMap<(u64, u32), Partial<A>>,
    partial_cost: usize,
    /// Large bodies sent lately, oldest first, with the repair periods since.
    sent: VecDeque<(Body, u32)>,
    body_limit: usize,
}

impl<A: Address> Fragments<A> {
    pub(crate) fn new(config: &Config) -> Self {
        let body_limit = Body::limit(config);
        Self { partials: BTreeMap::new(), partial_cost: 0, sent: VecDeque::new(), body_limit }
    }

    /// Queues `body`, in fragments if need be, unless its queue is full.
    pub(crate) fn send(
        &mut self,
        now: Time,
        outbox: &mut Outbox<A>,
        class: Class,
        to: &A,
        body: &Body,
    ) -> bool {
        let rumor = class == Class::Rumors;
        let envelope = Envelope { rumor, age_millis: body.born.age_millis(now) };
        let whole = body.bytes.len() <= outbox.room() - HEADER_BYTES;
        let queued = if whole {
            outbox.push(class, to, &Item::Whole { envelope, bytes: &body.bytes })
        } else {
            outbox.push_all(class, to, &cut(body, envelope, outbox.room()))
        };
        if queued && !whole {
            self.remember(body);
        }
        let stats = &mut outbox.stats;
        *(if rumor { &mut stats.rumors_sent } else { &mut stats.repairs_sent }) +=
            u64::from(queued);
        queued
    }

    fn remember(&mut self, body: &Body) {
        self.sent.retain(|(old, _)| old.id != body.id);
        self.sent.push_back((body.clone(), 0));
        let mut bytes: usize = self.sent.iter().map(|(body, _)| body.bytes.len()).sum();
        while self.sent.len() > 256 || bytes > LARGEST_BODIES * self.body_limit {
            bytes -= self.sent.pop_front().map_or(0, |(body, _)| body.bytes.len());
        }
    }

    pub(crate) fn resend(
        &mut self,
        now: Time,
        outbox: &mut Outbox<A>,
        to: &A,
        id: u64,
        indices: &[u32],
    ) {
        let Some((body, idle)) = self.sent.iter_mut().find(|(body, _)| body.id == id) else {
            return;
        };
        *idle = 0;
        let envelope = Envelope { rumor: false, age_millis: body.born.age_millis(now) };
        let fragments = cut(body, envelope, outbox.room());
        for fragment in indices.iter().filter_map(|&index| fragments.get(index as usize)) {
            outbox.push(Class::Resends, to, fragment);
        }
    }

    /// Takes a fragment. If that completes its body, returns it and whether it is a rumor.
    pub(crate) fn receive(
        &mut self,
        now: Time,
        from: &A,
        fragment: &Fragment,
    ) -> Result<Option<(Body, bool)>, InvalidMessage> {
        let key = (fragment.id, fragment.count);
        let mut partial = self.take(key).unwrap_or_else(|| Partial {
            pieces: BTreeMap::new(),
            bytes: 0,
            rumor: false,
            born: Born::before(now, fragment.envelope.age_millis),
            source: from.clone(),
            progressed: now,
            stalls: 0,
        });
        partial.rumor |= fragment.envelope.rumor;
        partial.pieces.entry(fragment.index).or_insert_with(|| {
            partial.bytes += fragment.bytes.len();
            (partial.source, partial.progressed, partial.stalls) = (from.clone(), now, 0);
            fragment.bytes.into()
        });
        InvalidMessage::unless(partial.bytes <= self.body_limit, "a body is over the size limit")?;
        if partial.pieces.len() < fragment.count as usize {
            self.keep(key, partial);
            return Ok(None);
        }
        let body = Body::new(Vec::from_iter(partial.pieces.into_values()).concat(), partial.born);
        InvalidMessage::unless(body.id == fragment.id, "fragments do not add up to their body")?;
        Ok(Some((body, partial.rumor)))
    }

    fn take(&mut self, key: (u64, u32)) -> Option<Partial<A>> {
        self.partials.remove(&key).inspect(|partial| self.partial_cost -= partial.cost())
    }

    fn keep(&mut self, key: (u64, u32), partial: Partial<A>) {
        self.partial_cost += partial.cost();
        self.partials.insert(key, partial);
        while (self.partials.len() > 256 || self.partial_cost > LARGEST_BODIES * self.body_limit)
            && let Some((&stalest, _)) = self.partials.iter().min_by_key(|(_, it)| it.progressed)
        {
            self.take(stalest);
        }
    }

    /// Once a repair period: asks for what stalled transfers lack, and forgets old ones.
    pub(crate) fn tend(&mut self, outbox: &mut Outbox<A>) {
        self.sent.retain_mut(|(_, idle)| {
            *idle += 1;
            *idle <= PATIENCE
        });
        self.partials.retain(|&(id, count), partial| {
            partial.stalls += 1;
            if partial.stalls > PATIENCE {
                self.partial_cost -= partial.cost();
                return false;
            }
            if partial.stalls > 1 {
                let missing = (0..count).filter(|index| !partial.pieces.contains_key(index));
                for indices in Vec::from_iter(missing.take(1024)).chunks(INDICES_AN_ITEM) {
                    let request = Item::Resend { id, indices: indices.to_vec() };
                    outbox.push(Class::Control, &partial.source, &request);
                }
            }
            true
        });
    }
}

fn cut<A>(body: &Body, envelope: Envelope, room: usize) -> Vec<Item<'_, A>> {
    let pieces = body.bytes.chunks(room - HEADER_BYTES);
    let (id, count) = (body.id, pieces.len() as u32);
    let fragment = |(index, bytes)| Item::Fragment(Fragment { envelope, id, index, count, bytes });
    (0..).zip(pieces).map(fragment).collect()
}

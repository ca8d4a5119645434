//! A map that can find where it differs from a peer's, at a cost that follows the difference.
//!
//! An entry sits at the hash of its key, and has a *fingerprint*, the hash of its key and value.
//! The digest of a range of positions is the sum of its fingerprints. As in a Merkle tree, peers
//! split a range whose digests differ into sixteen, until it is short enough to list. Each step
//! carries all that its answer needs, so an exchange keeps no state, and a loss only delays.

use std::{borrow::Borrow, collections::BTreeSet, ops::RangeInclusive};

use ordercast_protocol::Name;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    Direction,
    marks::{Marks, Slot},
    wire::Origin,
};

const WAYS: usize = 16;
const MAX_DEPTH: u8 = 15;
/// The most entries read to answer a list. A listed range was short when it was listed.
const MAX_SCAN: usize = 256;
/// The fingerprint of an entry that peers are not told about.
pub(crate) const HIDDEN: u64 = 0;

pub(crate) trait Key: Eq {
    fn position(&self) -> u64;
}

impl Key for str {
    fn position(&self) -> u64 {
        xxh3_64(self.as_bytes())
    }
}

impl Key for SmolStr {
    fn position(&self) -> u64 {
        str::position(self)
    }
}

impl Key for Name {
    fn position(&self) -> u64 {
        self.as_str().position()
    }
}

impl Key for Origin {
    fn position(&self) -> u64 {
        xxh3_64_with_seed(self.name.as_str().as_bytes(), self.id.0)
    }
}

/// The upper half of a position. It orders the entries, and few of them share one.
pub(crate) type Prefix = u32;

fn prefix(position: u64) -> Prefix {
    (position >> 32) as Prefix
}

/// The positions whose first `depth` hexadecimal digits are `prefix`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Range {
    depth: u8,
    prefix: u64,
}

impl Range {
    const ALL: Self = Self { depth: 0, prefix: 0 };

    fn child(self, way: usize) -> Self {
        Self { depth: self.depth + 1, prefix: self.prefix << 4 | way as u64 }
    }

    fn positions(self) -> RangeInclusive<u64> {
        let first = self.prefix.unbounded_shl(64 - 4 * u32::from(self.depth));
        first..=first | u64::MAX >> (4 * self.depth)
    }
}

/// One step of an exchange. A `flow` is as its sender sees it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The digest of everything.
    Open { flow: Direction, digest: u64 },
    /// The digests of the parts of a range.
    Split { flow: Direction, range: Range, digests: Box<[u64; WAYS]> },
    /// Every fingerprint in a range.
    List { flow: Direction, range: Range, fingerprints: Vec<u64> },
    /// The listed entries that the sender lacks.
    Want { range: Range, fingerprints: Vec<u64> },
}

impl Step {
    pub(crate) fn flow_mut(&mut self) -> Option<&mut Direction> {
        match self {
            Self::Open { flow, .. } | Self::Split { flow, .. } | Self::List { flow, .. } => {
                Some(flow)
            }
            Self::Want { .. } => None,
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        let within =
            |range: &Range, depth| range.depth <= depth && range.prefix >> (4 * range.depth) == 0;
        match self {
            Self::Open { .. } => true,
            Self::Split { range, .. } => within(range, MAX_DEPTH - 1),
            Self::List { range, fingerprints, .. } | Self::Want { range, fingerprints } => {
                within(range, MAX_DEPTH) && fingerprints.len() <= WAYS
            }
        }
    }
}

/// What to send in answer to a step.
pub(crate) enum Reply<'a, K, V> {
    Step(Step),
    Entry(&'a K, &'a V),
}

#[derive(Debug)]
pub(crate) struct Leaf<K, V> {
    pub(crate) key: K,
    pub(crate) value: V,
    pub(crate) fingerprint: u64,
}

/// The nodes of a B-tree are a third empty, so the entries lie packed beside it, and it holds only
/// eight bytes for each.
#[derive(Debug)]
pub(crate) struct Table<K, V> {
    leaves: Vec<Leaf<K, V>>,
    order: BTreeSet<(Prefix, Slot)>,
    /// The entries whose fingerprints await a [`refresh`](Self::refresh).
    stale: Marks,
    /// The digest of every range at `depth`, which grows with the table.
    digests: Vec<u64>,
    depth: u8,
}

impl<K: Key, V> Table<K, V> {
    pub(crate) fn new() -> Self {
        let (leaves, order, stale) = Default::default();
        Self { leaves, order, stale, digests: vec![0], depth: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.leaves.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.within(0..=Prefix::MAX).map(|(_, leaf)| (&leaf.key, &leaf.value))
    }

    /// The entries with these prefixes, in order.
    pub(crate) fn within(
        &self,
        prefixes: RangeInclusive<Prefix>,
    ) -> impl Iterator<Item = (Prefix, &Leaf<K, V>)> {
        self.slots(prefixes).map(|(prefix, slot)| (prefix, self.at(slot)))
    }

    /// The slot of `key`, which stays the same until some key is removed.
    pub(crate) fn find<Q: Key + ?Sized>(&self, key: &Q) -> Option<Slot>
    where
        K: Borrow<Q>,
    {
        let prefix = prefix(key.position());
        let mut slots = self.slots(prefix..=prefix).map(|(_, slot)| slot);
        slots.find(|&slot| self.at(slot).key.borrow() == key)
    }

    pub(crate) fn at(&self, slot: Slot) -> &Leaf<K, V> {
        &self.leaves[slot.index()]
    }

    pub(crate) fn at_mut(&mut self, slot: Slot) -> &mut V {
        self.stale.insert(slot);
        &mut self.leaves[slot.index()].value
    }

    pub(crate) fn get<Q: Key + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.find(key).map(|slot| &self.at(slot).value)
    }

    pub(crate) fn get_mut<Q: Key + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.find(key).map(|slot| self.at_mut(slot))
    }

    /// Adds a key that the table does not hold.
    pub(crate) fn insert(&mut self, key: K, value: V) -> Slot {
        let slot = Slot::at(self.len());
        self.order.insert((prefix(key.position()), slot));
        self.leaves.push(Leaf { key, value, fingerprint: HIDDEN });
        self.stale.insert(slot);
        if self.len() > 2 * WAYS * self.digests.len() {
            self.set_depth(self.depth + 1);
        }
        slot
    }

    fn set_depth(&mut self, depth: u8) {
        (self.depth, self.digests) = (depth, vec![0; WAYS.pow(depth.into())]);
        for leaf in &self.leaves {
            add(&mut self.digests, depth, leaf.key.position(), leaf.fingerprint);
        }
    }

    /// Gives back the room that removals have left, if that is most of it.
    pub(crate) fn shrink(&mut self) {
        self.leaves.shrink_to(2 * self.len());
        if self.depth > 0 && self.len() < self.digests.len() {
            self.set_depth(self.len().max(1).ilog(WAYS) as u8);
        }
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let slot = self.find(key)?;
        let leaf = self.leaves.swap_remove(slot.index());
        self.order.remove(&(prefix(key.position()), slot));
        add(&mut self.digests, self.depth, key.position(), leaf.fingerprint.wrapping_neg());
        if let Some(moved) = self.leaves.get(slot.index()) {
            let (prefix, former) = (prefix(moved.key.position()), Slot::at(self.len()));
            self.order.remove(&(prefix, former));
            self.order.insert((prefix, slot));
            if self.stale.contains(former) {
                self.stale.insert(slot);
            }
        }
        Some(leaf.value)
    }

    /// Brings the digests up to date. A value that changes often is hashed once an exchange.
    pub(crate) fn refresh(&mut self, mut fingerprint: impl FnMut(&K, &mut V) -> u64) {
        self.refresh_slots(|_, key, value| fingerprint(key, value));
    }

    pub(crate) fn refresh_slots(&mut self, mut fingerprint: impl FnMut(Slot, &K, &mut V) -> u64) {
        while let Some(slot) = self.stale.pop() {
            // A removal may have emptied the slot.
            let Some(leaf) = self.leaves.get_mut(slot.index()) else { continue };
            let new = fingerprint(slot, &leaf.key, &mut leaf.value);
            let old = std::mem::replace(&mut leaf.fingerprint, new);
            add(&mut self.digests, self.depth, leaf.key.position(), new.wrapping_sub(old));
        }
    }

    pub(crate) fn whole_digest(&self) -> u64 {
        self.digest(Range::ALL)
    }

    pub(crate) fn open(&self, flow: Direction) -> Step {
        Step::Open { flow, digest: self.whole_digest() }
    }

    /// Whether `step` shows that its sender has the same entry for `key` as this table has now.
    pub(crate) fn is_shared(&self, key: &K, step: &Step) -> bool {
        let position = key.position();
        let leaf = self.find(key).filter(|&it| !self.stale.contains(it)).map(|it| self.at(it));
        let Some(leaf) = leaf.filter(|it| it.fingerprint != HIDDEN) else { return false };
        let agrees = |range: Range, digest| {
            range.positions().contains(&position) && self.digest(range) == digest
        };
        match step {
            Step::Open { digest, .. } => agrees(Range::ALL, *digest),
            Step::Split { range, digests, .. } => {
                (0..WAYS).any(|way| agrees(range.child(way), digests[way]))
            }
            Step::List { fingerprints, .. } => fingerprints.contains(&leaf.fingerprint),
            Step::Want { .. } => false,
        }
    }

    /// Answers a peer's step through `send`, until that declines.
    ///
    /// Each answer starts at a random place, so that one cut short does not always miss the same.
    pub(crate) fn answer(
        &self,
        step: &Step,
        rng: &mut impl Rng,
        mut send: impl FnMut(Reply<K, V>) -> bool,
    ) -> bool {
        let send = &mut send;
        match step {
            Step::Open { flow, digest } => self.compare(Range::ALL, *digest, *flow, rng, send),
            Step::Split { flow, range, digests } => {
                let start = rng.random_range(0..WAYS);
                let mut ways = (start..WAYS).chain(0..start);
                ways.all(|way| self.compare(range.child(way), digests[way], *flow, rng, send))
            }
            Step::List { flow, range, fingerprints } => {
                let held = |it: &u64| {
                    self.listed(range.positions()).take(MAX_SCAN).any(|at| at.fingerprint == *it)
                };
                let lacked = Vec::from_iter(fingerprints.iter().copied().filter(|it| !held(it)));
                let wants = flow.pushes() && !lacked.is_empty();
                (!wants || send(Reply::Step(Step::Want { range: *range, fingerprints: lacked })))
                    && (!flow.pulls() || self.give(*range, fingerprints, rng, send))
            }
            Step::Want { range, fingerprints } => (self.listed(range.positions()).take(MAX_SCAN))
                .filter(|leaf| fingerprints.contains(&leaf.fingerprint))
                .all(|leaf| send(Reply::Entry(&leaf.key, &leaf.value))),
        }
    }

    fn compare(
        &self,
        range: Range,
        theirs: u64,
        their_flow: Direction,
        rng: &mut impl Rng,
        send: &mut impl FnMut(Reply<K, V>) -> bool,
    ) -> bool {
        let (ours, flow) = (self.digest(range), their_flow.reversed());
        if ours == theirs || (ours == 0 && !flow.pulls()) {
            return true;
        }
        if theirs == 0 {
            return !flow.pushes() || self.give(range, &[], rng, send);
        }
        let mut listed = self.listed(range.positions()).map(|leaf| leaf.fingerprint);
        let fingerprints = listed.by_ref().take(WAYS).collect();
        send(Reply::Step(if listed.next().is_none() || range.depth == MAX_DEPTH {
            Step::List { flow, range, fingerprints }
        } else {
            let digests = Box::new(std::array::from_fn(|way| self.digest(range.child(way))));
            Step::Split { flow, range, digests }
        }))
    }

    /// Sends the entries in `range` whose fingerprints the peer does not have.
    fn give(
        &self,
        range: Range,
        theirs: &[u64],
        rng: &mut impl Rng,
        send: &mut impl FnMut(Reply<K, V>) -> bool,
    ) -> bool {
        let (first, last) = range.positions().into_inner();
        let middle = rng.random_range(first..last);
        (self.listed(middle + 1..=last).chain(self.listed(first..=middle)))
            .filter(|leaf| !theirs.contains(&leaf.fingerprint))
            .all(|leaf| send(Reply::Entry(&leaf.key, &leaf.value)))
    }

    fn slots(&self, prefixes: RangeInclusive<Prefix>) -> impl Iterator<Item = (Prefix, Slot)> {
        let (first, last) = prefixes.into_inner();
        self.order.range((first, Slot::FIRST)..=(last, Slot::LAST)).copied()
    }

    fn listed(&self, positions: RangeInclusive<u64>) -> impl Iterator<Item = &Leaf<K, V>> {
        let (first, last) = (prefix(*positions.start()), prefix(*positions.end()));
        self.within(first..=last).filter_map(move |(prefix, leaf)| {
            // Only at the two ends can the lower half of a position matter.
            let is_inside =
                (first < prefix && prefix < last) || positions.contains(&leaf.key.position());
            (is_inside && leaf.fingerprint != HIDDEN).then_some(leaf)
        })
    }

    fn digest(&self, range: Range) -> u64 {
        match self.depth.checked_sub(range.depth) {
            Some(finer) => {
                let width = 1 << (4 * finer);
                let parts = &self.digests[range.prefix as usize * width..][..width];
                parts.iter().copied().fold(0, u64::wrapping_add)
            }
            None => {
                self.listed(range.positions()).map(|it| it.fingerprint).fold(0, u64::wrapping_add)
            }
        }
    }
}

fn add(digests: &mut [u64], depth: u8, position: u64, amount: u64) {
    let digest = &mut digests[position.unbounded_shr(64 - 4 * u32::from(depth)) as usize];
    *digest = digest.wrapping_add(amount);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Sixteen of these keys share each prefix.
    impl Key for u8 {
        fn position(&self) -> u64 {
            u64::from(self / 16) << 60 | u64::from(self % 16) << 28
        }
    }

    #[test]
    fn a_table_agrees_with_a_plain_map_through_collisions_and_removals() {
        let (mut table, mut map) = (Table::<u8, u64>::new(), BTreeMap::new());
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            for _ in 0..5 {
                let (key, value) = (rng.random(), rng.random());
                if rng.random_ratio(1, 3) {
                    assert_eq!(table.remove(&key), map.remove(&key));
                } else if map.insert(key, value).is_some() {
                    *table.get_mut(&key).unwrap() = value;
                } else {
                    table.insert(key, value);
                }
            }
            table.refresh(|_, value| *value);
            assert_eq!(BTreeMap::from_iter(table.iter().map(|(key, value)| (*key, *value))), map);
            let position = rng.random::<u8>().position();
            for depth in 0..=MAX_DEPTH {
                let prefix = position.unbounded_shr(64 - 4 * u32::from(depth));
                let range = Range { depth, prefix };
                let inside = map.iter().filter(|it| range.positions().contains(&it.0.position()));
                assert_eq!(table.digest(range), inside.map(|it| *it.1).fold(0, u64::wrapping_add));
            }
        }
    }
}

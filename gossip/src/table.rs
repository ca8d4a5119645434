//! A map that can find where it differs from a peer's, at a cost that follows the difference.
//!
//! An entry sits at the hash of its key, and has a *fingerprint*, the hash of its key and value.
//! The digest of a range of positions is the sum of its fingerprints. As in a Merkle tree, peers
//! split a range whose digests differ into sixteen, until it is short enough to list. Each step
//! carries all that its answer needs, so an exchange keeps no state, and a loss only delays.

use std::{borrow::Borrow, collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use ordercast_protocol::Name;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Direction, wire::Origin};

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

impl Key for Arc<str> {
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
struct Leaf<K, V> {
    key: K,
    value: V,
    fingerprint: u64,
    stale: bool,
}

#[derive(Debug)]
pub(crate) struct Table<K, V> {
    leaves: BTreeMap<u64, SmallVec<[Leaf<K, V>; 1]>>,
    len: usize,
    /// Positions whose fingerprints await a [`refresh`](Self::refresh).
    stale: Vec<u64>,
    /// The digest of every range at `depth`, which grows with the table.
    digests: Vec<u64>,
    depth: u8,
}

impl<K: Key, V> Table<K, V> {
    pub(crate) fn new() -> Self {
        Self { leaves: BTreeMap::new(), len: 0, stale: Vec::new(), digests: vec![0], depth: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.leaves.values().flatten().map(|leaf| (&leaf.key, &leaf.value))
    }

    pub(crate) fn get<Q: Key + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let leaves = self.leaves.get(&key.position())?;
        leaves.iter().find(|leaf| leaf.key.borrow() == key).map(|leaf| &leaf.value)
    }

    pub(crate) fn get_mut<Q: Key + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let position = key.position();
        let leaf = self.leaves.get_mut(&position)?.iter_mut().find(|it| it.key.borrow() == key)?;
        if !std::mem::replace(&mut leaf.stale, true) {
            self.stale.push(position);
        }
        Some(&mut leaf.value)
    }

    /// Adds a key that the table does not hold.
    pub(crate) fn insert(&mut self, key: K, value: V) {
        let position = key.position();
        let leaf = Leaf { key, value, fingerprint: HIDDEN, stale: true };
        self.leaves.entry(position).or_default().push(leaf);
        self.stale.push(position);
        self.len += 1;
        if self.len > 2 * WAYS * self.digests.len() {
            self.depth += 1;
            self.digests = vec![0; self.digests.len() * WAYS];
            for (&position, leaves) in &self.leaves {
                for leaf in leaves {
                    add(&mut self.digests, self.depth, position, leaf.fingerprint);
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let position = key.position();
        let leaves = self.leaves.get_mut(&position)?;
        let leaf = leaves.remove(leaves.iter().position(|leaf| leaf.key == *key)?);
        if leaves.is_empty() {
            self.leaves.remove(&position);
        }
        add(&mut self.digests, self.depth, position, leaf.fingerprint.wrapping_neg());
        self.len -= 1;
        Some(leaf.value)
    }

    /// Brings the digests up to date. A value that changes often is hashed once an exchange.
    pub(crate) fn refresh(&mut self, mut fingerprint: impl FnMut(&K, &mut V) -> u64) {
        self.stale.sort_unstable();
        for position in std::mem::take(&mut self.stale) {
            for leaf in self.leaves.get_mut(&position).into_iter().flatten() {
                let new = fingerprint(&leaf.key, &mut leaf.value);
                add(&mut self.digests, self.depth, position, new.wrapping_sub(leaf.fingerprint));
                (leaf.fingerprint, leaf.stale) = (new, false);
            }
        }
    }

    pub(crate) fn open(&self, flow: Direction) -> Step {
        Step::Open { flow, digest: self.digest(Range::ALL) }
    }

    /// Whether `step` shows that its sender has the same entry for `key` as this table has now.
    pub(crate) fn is_shared(&self, key: &K, step: &Step) -> bool {
        let position = key.position();
        let mut leaves = self.leaves.get(&position).into_iter().flatten();
        let Some(leaf) = leaves.find(|it| it.key == *key && !it.stale && it.fingerprint != HIDDEN)
        else {
            return false;
        };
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

    fn listed(&self, positions: RangeInclusive<u64>) -> impl Iterator<Item = &Leaf<K, V>> {
        let leaves = self.leaves.range(positions).flat_map(|(_, leaves)| leaves);
        leaves.filter(|leaf| leaf.fingerprint != HIDDEN)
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

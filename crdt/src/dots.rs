//! Values tagged with the event, or *dot*, that wrote them.
//!
//! A dot that a replica has seen but no longer holds was removed. So removal needs no tombstone:
//! only the record of seen dots, which shrinks to one span for each writer.

use alloc::{collections::BTreeMap, vec::Vec};

use ordercast_clock::Spans;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{Overflow, Writer, pairs, writer::WriterId};

pub(crate) type Dot<N> = (WriterId<N>, u64);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub(crate) struct Dots<T, N> {
    #[serde(with = "pairs", bound = "T: Serialize, N: Serialize")]
    lanes: BTreeMap<WriterId<N>, Lane<T>>,
}

/// One writer's dots. At least one has been seen, and so has every live one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize", deserialize = "T: Deserialize<'de>"))]
struct Lane<T> {
    seen: Spans,
    #[serde(with = "pairs")]
    live: BTreeMap<u64, T>,
}

/// What a merge did to one dot.
pub(crate) enum Change {
    Added,
    Removed,
}

impl<T, N> Dots<T, N> {
    pub(crate) const fn new() -> Self {
        Self { lanes: BTreeMap::new() }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&WriterId<N>, u64, &T)> {
        self.lanes.iter().flat_map(|(id, lane)| {
            lane.live.iter().map(move |(&number, value)| (id, number, value))
        })
    }
}

impl<T: Ord + Clone, N: Ord + Clone> Dots<T, N> {
    /// The delta that removes `dots`.
    pub(crate) fn removal(dots: impl IntoIterator<Item = Dot<N>>) -> Self {
        let mut delta = Self::new();
        for (id, number) in dots {
            delta.lane(&id).seen.insert(number..=number);
        }
        delta
    }

    /// The delta that replaces `dots` by `value`, under the writer's next dot.
    pub(crate) fn replacement(
        &self,
        dots: impl IntoIterator<Item = Dot<N>>,
        writer: &Writer<N>,
        value: T,
    ) -> Result<Self, Overflow> {
        let last = self.lanes.get(writer.id()).and_then(|lane| lane.seen.last());
        let number = last.unwrap_or(0).checked_add(1).ok_or(Overflow)?;
        let mut delta = Self::removal(dots);
        let lane = delta.lane(writer.id());
        lane.seen.insert(number..=number);
        lane.live.insert(number, value);
        Ok(delta)
    }

    /// Merges at a cost that follows `other`, and tells `report` of each dot that comes or goes.
    pub(crate) fn merge(
        &mut self,
        other: &Self,
        mut report: impl FnMut(Change, Dot<N>, &T),
    ) -> bool {
        let mut changed = false;
        for (id, theirs) in &other.lanes {
            let report = |change, number, value: &T| report(change, (id.clone(), number), value);
            changed |= self.lane(id).merge(theirs, report);
        }
        changed
    }

    fn lane(&mut self, id: &WriterId<N>) -> &mut Lane<T> {
        let empty = || Lane { seen: Spans::new(), live: BTreeMap::new() };
        self.lanes.entry(id.clone()).or_insert_with(empty)
    }
}

impl<T: Ord + Clone> Lane<T> {
    fn merge(&mut self, other: &Self, mut report: impl FnMut(Change, u64, &T)) -> bool {
        let mut changed = false;
        for span in other.seen.iter() {
            let gone = |number: &u64, _: &mut T| !other.live.contains_key(number);
            for (number, value) in self.live.extract_if(span, gone) {
                report(Change::Removed, number, &value);
                changed = true;
            }
        }
        for (&number, value) in &other.live {
            // One dot has two values only if a writer was shared. Replicas converge even then.
            let wins = match self.live.get(&number) {
                Some(ours) => ours < value,
                None => !self.seen.contains(number),
            };
            if wins {
                if let Some(loser) = self.live.insert(number, value.clone()) {
                    report(Change::Removed, number, &loser);
                }
                report(Change::Added, number, value);
                changed = true;
            }
        }
        other.seen.iter().fold(changed, |changed, span| self.seen.insert(span) || changed)
    }
}

impl<'de, T: Deserialize<'de>, N: Ord + Deserialize<'de>> Deserialize<'de> for Dots<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lanes = Vec::<(WriterId<N>, Lane<T>)>::deserialize(deserializer)?;
        let sound = |Lane { seen, live }: &Lane<T>| {
            seen.last().is_some() && live.keys().all(|&number| seen.contains(number))
        };
        if !lanes.iter().all(|(_, lane)| sound(lane)) {
            return Err(D::Error::custom("a writer's record of seen events is empty or too short"));
        }
        Ok(Self { lanes: BTreeMap::from_iter(lanes) })
    }
}

use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Which of one actor's numbered events have been seen, when they can arrive in any order.
///
/// Its size follows the holes, not the events.
///
/// ```
/// use ordercast_clock::Spans;
///
/// let mut seen = Spans::new();
/// for number in [1, 5, 2] {
///     assert!(seen.insert(number..=number));
/// }
/// assert!(seen.missing(1..=6).eq([3..=4, 6..=6]));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Spans {
    /// From first to last number. No two spans touch.
    spans: BTreeMap<u64, u64>,
}

impl Spans {
    /// No numbers.
    pub const fn new() -> Self {
        Self { spans: BTreeMap::new() }
    }

    /// The unbroken spans, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = RangeInclusive<u64>> {
        self.spans.iter().map(|(&first, &last)| first..=last)
    }

    /// The highest number.
    pub fn last(&self) -> Option<u64> {
        self.spans.last_key_value().map(|(_, &last)| last)
    }

    /// Whether it holds `number`.
    pub fn contains(&self, number: u64) -> bool {
        self.at_or_before(number).is_some_and(|(_, last)| number <= last)
    }

    /// Adds every number of `span`, and says whether any was new.
    pub fn insert(&mut self, span: RangeInclusive<u64>) -> bool {
        let (mut first, mut last) = span.into_inner();
        if first > last || self.at_or_before(first).is_some_and(|(_, end)| last <= end) {
            return false;
        }
        while let Some((start, end)) = self.at_or_before(last.saturating_add(1))
            && end.saturating_add(1) >= first
        {
            self.spans.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.spans.insert(first, last);
        true
    }

    /// The parts of `within` that it does not hold, in order.
    pub fn missing(
        &self,
        within: RangeInclusive<u64>,
    ) -> impl Iterator<Item = RangeInclusive<u64>> {
        let (first, last) = within.into_inner();
        let mut spans = self.spans.range(self.at_or_before(first).map_or(first, |span| span.0)..);
        let mut next = Some(first);
        core::iter::from_fn(move || {
            loop {
                let from = next.take().filter(|&from| from <= last)?;
                let Some((&start, &end)) = spans.next() else { return Some(from..=last) };
                next = end.checked_add(1).map(|after| after.max(from));
                if from < start {
                    return Some(from..=last.min(start - 1));
                }
            }
        })
    }

    fn at_or_before(&self, number: u64) -> Option<(u64, u64)> {
        self.spans.range(..=number).next_back().map(|(&first, &last)| (first, last))
    }
}

impl Serialize for Spans {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.spans)
    }
}

impl<'de> Deserialize<'de> for Spans {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut spans = Self::new();
        for (first, last) in Vec::<(u64, u64)>::deserialize(deserializer)? {
            if !spans.insert(first..=last) {
                return Err(D::Error::custom("a span is backwards or repeated"));
            }
        }
        Ok(spans)
    }
}

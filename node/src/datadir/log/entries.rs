//! Finds entries by index among the segments.

use std::{
    collections::VecDeque,
    mem,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use bytes::Bytes;

use super::segment::{self, Places, Segment};
use crate::datadir::StoreFault;

/// Finding the places in an older segment means reading all of it. So those of the segments that were
/// last written or read are kept, up to about so many, which take 2 MiB.
const REMEMBERED_PLACES: usize = 1 << 18;
const REMEMBERED_SEGMENTS: usize = 64;

/// A clone keeps the files that it has, and so can be read while the log goes on.
#[derive(Debug, Clone, Default)]
pub(in crate::datadir) struct Entries {
    /// The entries up to this index have been replaced by a snapshot.
    pub(super) base: u64,
    /// Oldest first.
    pub(super) segments: Vec<Segment>,
    /// Those of the last segment.
    pub(super) places: Places,
    remembered: VecDeque<(u64, Arc<[Range<u32>]>)>,
}

impl Entries {
    /// For each segment, the indices at which it may hold an entry that counts.
    pub(super) fn spans(&self) -> Vec<Range<u64>> {
        let span = |end: &mut u64, Segment { extent, .. }: &Segment| {
            let span = extent.first.max(self.base + 1)..*end;
            *end = extent.first.min(*end);
            Some(span)
        };
        let mut spans = Vec::from_iter(self.segments.iter().rev().scan(u64::MAX, span));
        spans.reverse();
        spans
    }

    /// Takes out the segments in which no entry counts any longer. The last one has the state record.
    pub(super) fn shed(&mut self) -> Vec<Segment> {
        let mut spans = self.spans().into_iter();
        self.segments.extract_if(.., |_| spans.next().is_some_and(|it| it.is_empty())).collect()
    }

    /// Makes way for a segment that follows the last.
    pub(super) fn seal(&mut self) {
        let places = mem::take(&mut self.places);
        if let Some(last) = self.segments.last() {
            self.remember((last.extent.number, places.into()));
        }
    }

    /// The entries among `indices`, ending with the one that brings their size to `bytes`.
    pub(in crate::datadir) fn read(
        &mut self,
        indices: RangeInclusive<u64>,
        mut bytes: usize,
    ) -> Result<Vec<Bytes>, StoreFault> {
        let mut found = Vec::new();
        for (at, span) in self.spans().into_iter().enumerate() {
            let wanted =
                span.start.max(*indices.start())..span.end.min(indices.end().saturating_add(1));
            if wanted.is_empty() || bytes == 0 {
                continue;
            }
            let segment = self.segments[at].clone();
            let places = segment::select(self.places_of(at)?, segment.extent.first, wanted);
            let is_wanted = |place: &&Range<u32>| {
                let is_wanted = bytes > 0;
                bytes = bytes.saturating_sub(place.len());
                is_wanted
            };
            let count = places.iter().take_while(is_wanted).count();
            found.extend(segment.read(&places[..count])?);
        }
        Ok(found)
    }

    fn places_of(&mut self, at: usize) -> Result<&[Range<u32>], StoreFault> {
        if at + 1 == self.segments.len() {
            return Ok(&self.places);
        }
        let number = self.segments[at].extent.number;
        let known = self.remembered.iter().position(|(known, _)| *known == number);
        let latest = match known.and_then(|known| self.remembered.remove(known)) {
            Some(known) => known,
            None => (number, self.segments[at].scan(false)?.places.into()),
        };
        self.remember(latest);
        Ok(&self.remembered[0].1)
    }

    fn remember(&mut self, latest: (u64, Arc<[Range<u32>]>)) {
        let mut count = 0;
        self.remembered.truncate(REMEMBERED_SEGMENTS - 1);
        self.remembered.retain(|(_, places)| {
            count += places.len();
            count <= REMEMBERED_PLACES
        });
        self.remembered.push_front(latest);
    }
}

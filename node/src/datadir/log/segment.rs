//! One file of the log: a series of commits, each with a state record and the entries that it adds.

use std::{io, ops::Range, sync::Arc};

use bytes::{Buf, Bytes};
use ordercast_total::consensus::Write;
use serde::{Deserialize, Serialize};

use super::sector::{self, Damage, PAYLOAD, SECTOR};
use crate::datadir::{
    StoreFault,
    volume::{Access, Held, OpenFile, Volume, segment_name},
};

/// A sync is quickest if the file need not grow. So a small commit that makes it grow is followed by
/// unwritten sectors, as many as the file had, within these bounds. A large one would write all twice.
const RUNWAY: Range<usize> = 4 << 10..1 << 20;
const PAGE: usize = 4 << 10;
const SMALL_COMMIT: usize = 64 << 10;
/// How often what has been written leaves the system's cache.
const RELEASE_BYTES: usize = 1 << 20;
/// Offsets within a segment take 32 bits.
const LARGEST_COMMIT: usize = 1 << 30;
/// No log reaches an index or a segment's number so high, and counting on from below it cannot overflow.
pub(super) const NUMBER_LIMIT: u64 = u64::MAX / 2;

/// What the manifest says of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) number: u64,
    /// The index of its first entry. From there on it replaces what earlier segments hold.
    pub(super) first: u64,
    /// So many hold whole commits. The last segment may have gained more.
    pub(super) sectors: u32,
}

#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub(super) extent: Extent,
    pub(super) held: Arc<Held>,
}

/// Where each entry is, as offsets into the payloads of a segment's sectors.
pub(super) type Places = Vec<Range<u32>>;

/// All that a segment holds.
#[derive(Debug)]
pub(super) struct Contents {
    pub(super) extent: Extent,
    pub(super) places: Places,
    pub(super) state: Bytes,
    /// The sectors of the last commit.
    pub(super) latest: Range<u32>,
    payloads: Bytes,
}

impl Extent {
    /// Makes room for entries that follow index `keep`. Gives false if they would leave a gap.
    fn cut(&mut self, places: &mut Places, keep: u64) -> bool {
        self.first = if self.sectors == 0 { keep + 1 } else { self.first.min(keep + 1) };
        let kept = usize::try_from(keep + 1 - self.first).unwrap_or(usize::MAX);
        places.truncate(kept);
        places.len() == kept
    }
}

impl Segment {
    pub(super) fn new(volume: &Arc<dyn Volume>, extent: Extent) -> Self {
        Self { extent, held: Held::new(volume, segment_name(extent.number), true) }
    }

    fn damaged(&self, Damage(sector): Damage) -> StoreFault {
        StoreFault::Damaged(format!("sector {sector} of the file {} is not valid", self.held.name))
    }

    /// Reads and verifies the file. Only in the last segment can commits follow those of the extent.
    pub(super) fn scan(&self, is_last: bool) -> Result<Contents, StoreFault> {
        let Extent { number, sectors, .. } = self.extent;
        let mut file = self.held.volume.read_whole(&self.held.name)?;
        if !is_last {
            file.truncate(sectors as usize * SECTOR);
        }
        let commits = sector::scan(number, &file).map_err(|damage| self.damaged(damage))?;
        let (extent, payloads) = (Extent { sectors: 0, ..self.extent }, sector::strip(file).into());
        let (places, state, latest) = Default::default();
        let mut contents = Contents { extent, places, state, latest, payloads };
        for commit in commits {
            contents.add(commit.clone()).ok_or_else(|| self.damaged(Damage(commit.start)))?;
        }
        let Extent { first, sectors: found, .. } = contents.extent;
        if found < sectors || !is_last && first != self.extent.first {
            return Err(self.damaged(Damage(found)));
        }
        Ok(contents)
    }

    /// Reads and verifies the entries at `places`, which are in order.
    pub(super) fn read(&self, places: &[Range<u32>]) -> Result<Vec<Bytes>, StoreFault> {
        let Some((first, last)) = places.first().zip(places.last()) else { return Ok(Vec::new()) };
        let (start, end) = (first.start as usize / PAYLOAD, (last.end as usize).div_ceil(PAYLOAD));
        let sectors = self.read_sectors(start..end)?;
        let (payloads, within) =
            (Bytes::from(sector::strip(sectors)), |at| at as usize - start * PAYLOAD);
        Ok(places
            .iter()
            .map(|place| payloads.slice(within(place.start)..within(place.end)))
            .collect())
    }

    fn read_sectors(&self, numbers: Range<usize>) -> Result<Vec<u8>, StoreFault> {
        let (name, mut sectors) = (&self.held.name, vec![0; numbers.len() * SECTOR]);
        let mut file = self.held.volume.require(name, Access::Read)?;
        let read = file.read_at((numbers.start * SECTOR) as u64, &mut sectors);
        read.map_err(|error| StoreFault::of_file(name, error))?;
        sector::verify((self.extent.number, numbers.start as u32), &sectors)
            .map_err(|it| self.damaged(it))?;
        Ok(sectors)
    }
}

impl Contents {
    /// Takes in the next commit, as [`Appender::append`] has laid it out.
    fn add(&mut self, commit: Range<u32>) -> Option<()> {
        let end = commit.end as usize * PAYLOAD;
        let mut rest = self.payloads.get(commit.start as usize * PAYLOAD..end)?;
        let keep = rest.try_get_u64_le().ok().filter(|keep| *keep < NUMBER_LIMIT)?;
        let count = rest.try_get_u32_le().ok()?;
        let mut next = || {
            let length = rest.try_get_u32_le().ok()? as usize;
            rest = rest.get(length..)?;
            Some(end - rest.len() - length..end - rest.len())
        };
        self.state = self.payloads.slice(next()?);
        self.extent.cut(&mut self.places, keep).then_some(())?;
        for _ in 0..count {
            let Range { start, end } = next()?;
            self.places.push(start.try_into().ok()?..end.try_into().ok()?);
        }
        (self.extent.sectors, self.latest) = (commit.end, commit);
        Some(())
    }

    /// The entries among `indices`.
    pub(super) fn entries(&self, indices: Range<u64>) -> Vec<Bytes> {
        let slice =
            |place: &Range<u32>| self.payloads.slice(place.start as usize..place.end as usize);
        select(&self.places, self.extent.first, indices).iter().map(slice).collect()
    }
}

/// The places of those among `indices`, where the first place is that of index `first`.
pub(super) fn select(places: &[Range<u32>], first: u64, indices: Range<u64>) -> &[Range<u32>] {
    let at = |index: u64| index.saturating_sub(first).min(places.len() as u64) as usize;
    places.get(at(indices.start)..at(indices.end)).unwrap_or_default()
}

/// Adds commits to the last segment.
#[derive(Debug)]
pub(super) struct Appender {
    file: Box<dyn OpenFile>,
    size: usize,
    buffer: Vec<u8>,
}

impl Appender {
    pub(super) fn create(segment: &Segment) -> io::Result<Self> {
        Ok(Self {
            file: segment.held.volume.create(&segment.held.name)?,
            size: 0,
            buffer: Vec::new(),
        })
    }

    /// Takes over the file of a segment that is no longer listed.
    pub(super) fn reuse(spare: &Held, segment: &Segment) -> io::Result<Self> {
        spare.volume.rename(&spare.name, &segment.held.name)?;
        let file = spare.volume.open(&segment.held.name, Access::Write)?;
        let size = usize::try_from(file.size()?).map_err(io::Error::other)?;
        Ok(Self { file, size, buffer: Vec::new() })
    }

    /// Cuts off a torn commit, whose sectors could otherwise pass for those of the next.
    ///
    /// The `latest` commit may be whole only in the system's cache. It is written again, since after a
    /// failed sync Linux takes those pages for clean, and no later sync would store them.
    pub(super) fn resume(segment: &Segment, latest: Range<u32>) -> Result<Self, StoreFault> {
        let mut file = segment.held.volume.require(&segment.held.name, Access::Write)?;
        let sectors = segment.read_sectors(latest.start as usize..latest.end as usize)?;
        file.write_at(u64::from(latest.start) * SECTOR as u64, &sectors)?;
        let size = segment.extent.sectors as usize * SECTOR;
        file.set_size(size as u64).and_then(|()| file.sync())?;
        Ok(Self { file, size, buffer: Vec::new() })
    }

    /// Writes and syncs one commit: `keep`, the count of entries, and then the state record and each
    /// entry, each after its length.
    pub(super) fn append(
        &mut self,
        (extent, places): (&mut Extent, &mut Places),
        Write { state, keep, entries, .. }: &Write,
    ) -> io::Result<()> {
        let head = [&keep.to_le_bytes()[..], &(entries.len() as u32).to_le_bytes()].concat();
        let records = || std::iter::once(state).chain(entries);
        let lengths = Vec::from_iter(records().map(|record| (record.len() as u32).to_le_bytes()));
        if records().map(Bytes::len).sum::<usize>() > LARGEST_COMMIT || !extent.cut(places, *keep) {
            return Err(io::Error::other(
                "a write is too large, or does not follow on from the log",
            ));
        }
        let pieces =
            lengths.iter().zip(records()).flat_map(|(length, record)| [&length[..], record]);
        let pieces = std::iter::once(&head[..]).chain(pieces);
        sector::encode((extent.number, extent.sectors), pieces, &mut self.buffer);

        let (offset, length) = (extent.sectors as usize * SECTOR, self.buffer.len());
        if offset + length > self.size && length <= SMALL_COMMIT {
            self.buffer.resize(length + offset.clamp(RUNWAY.start, RUNWAY.end), 0);
        }
        // The system would first read a page of which it is given only the start.
        self.buffer.resize((offset + self.buffer.len()).next_multiple_of(PAGE) - offset, 0);
        self.file.write_at(offset as u64, &self.buffer).and_then(|()| self.file.sync())?;
        self.size = self.size.max(offset + self.buffer.len());
        if (offset + length) / RELEASE_BYTES > offset / RELEASE_BYTES {
            self.file.release_below(offset as u64);
        }

        let mut end = extent.sectors * PAYLOAD as u32 + (head.len() + 4 + state.len()) as u32;
        for entry in entries {
            places.push(end + 4..end + 4 + entry.len() as u32);
            end += 4 + entry.len() as u32;
        }
        extent.sectors += (length / SECTOR) as u32;
        Ok(())
    }
}

//! The log of a consensus member: segments that are only appended to, a snapshot, and a manifest.
//!
//! An ordinary write is one commit at the end of the last segment, and takes one sync. A write that
//! finds that segment full, or brings a snapshot, starts the next one, and takes effect when the
//! manifest is replaced. Space is given back by deleting whole files.

mod entries;
mod inspect;
pub(super) mod manifest;
mod sector;
mod segment;
mod spares;
#[cfg(test)]
mod tests;

use std::{io, mem, sync::Arc, time::Instant};

use ordercast_protocol::spool::Blob;
use ordercast_total::consensus::{RestartPoint, Write};

pub(super) use self::{entries::Entries, inspect::Inspected};
use self::{
    manifest::{Listed, Manifest},
    sector::SECTOR,
    segment::{Appender, Extent, Segment},
    spares::Spares,
};
use super::{
    StoreFault,
    blocks::BlockFile,
    spool::Spooled,
    volume::{Held, Volume},
};

/// A start reads the last segment whole, and each new one costs four syncs.
const SEGMENT_BYTES: usize = 32 << 20;
/// An application that is further behind than so many segments has the whole log read.
const RESTART_POINTS: usize = 4;

/// A write, and what the layer has said along with it.
#[derive(Debug)]
pub(super) struct Change {
    pub(super) write: Write,
    /// The rest of the write's snapshot.
    pub(super) spooled: Option<Blob>,
    pub(super) restart_point: Option<RestartPoint>,
}

impl From<Write> for Change {
    fn from(write: Write) -> Self {
        Self { write, spooled: None, restart_point: None }
    }
}

impl Change {
    /// Makes this do the `next` change too, so that both take one sync. That has no snapshot.
    pub(super) fn absorb(&mut self, next: Self) {
        let Write { state, keep, entries, .. } = &mut self.write;
        entries.truncate(next.write.keep.saturating_sub(*keep) as usize);
        entries.extend(next.write.entries);
        (*state, *keep) = (next.write.state, next.write.keep.min(*keep));
        self.restart_point = next.restart_point.or(self.restart_point.take());
    }
}

#[derive(Debug)]
struct SnapshotFile {
    held: Arc<Held>,
    size: u64,
}

/// After an error it must not be used again, since nothing says how much was written.
#[derive(Debug)]
pub(super) struct Log {
    volume: Arc<dyn Volume>,
    pub(super) entries: Entries,
    appender: Option<Appender>,
    spares: Spares,
    snapshot: Vec<SnapshotFile>,
    restart_points: Vec<RestartPoint>,
    /// The one for the next manifest.
    latest_restart_point: Option<RestartPoint>,
    /// It has no manifest yet, so a crash leaves nothing that could be taken for a log.
    is_draft: bool,
    segment_bytes: usize,
}

impl Log {
    /// An empty log, which does not exist until it is [published](Self::publish).
    pub(super) fn draft(volume: Arc<dyn Volume>) -> Self {
        Self {
            volume,
            entries: Entries::default(),
            appender: None,
            spares: Spares::default(),
            snapshot: Vec::new(),
            restart_points: Vec::new(),
            latest_restart_point: None,
            is_draft: true,
            segment_bytes: SEGMENT_BYTES,
        }
    }

    pub(super) fn publish(&mut self) -> io::Result<()> {
        self.is_draft = false;
        let list = |file: &SnapshotFile| Listed { name: file.held.name.clone(), size: file.size };
        let manifest = Manifest {
            segments: self.entries.segments.iter().map(|segment| segment.extent).collect(),
            base: self.entries.base,
            snapshot: self.snapshot.iter().map(list).collect(),
            restart_points: self.restart_points.clone(),
        };
        manifest.store(&*self.volume)
    }

    /// Applies `change` whole or not at all. It is durable when this returns.
    pub(super) fn write(&mut self, change: Change) -> Result<(), StoreFault> {
        let Change { write, spooled, restart_point } = change;
        self.latest_restart_point = restart_point.or(self.latest_restart_point.take());
        let Entries { segments, places, .. } = &mut self.entries;
        if let (Some(appender), Some(Segment { extent, .. })) =
            (&mut self.appender, segments.last_mut())
            && (extent.sectors as usize) < self.segment_bytes / SECTOR
            && write.snapshot.is_none()
        {
            return Ok(appender.append((extent, places), &write)?);
        }
        if write.snapshot.is_none() && self.appender.is_some() {
            self.spares.note_filled(Instant::now());
        }
        let replaced = self.replace_snapshot(&write, spooled)?;
        self.start_segment(&write)?;
        self.restart_points.extend(self.latest_restart_point.take());
        self.restart_points.retain(|restart_point| restart_point.index() > self.entries.base);
        self.restart_points.drain(..self.restart_points.len().saturating_sub(RESTART_POINTS));
        let shed = self.entries.shed();
        if !self.is_draft {
            self.publish()?;
        }
        replaced.iter().for_each(|file| file.held.set_listed(false));
        self.spares.keep(Instant::now(), shed.into_iter().map(|segment| segment.held));
        Ok(())
    }

    /// Returns the files of the snapshot before, if `write` has one.
    fn replace_snapshot(
        &mut self,
        write: &Write,
        spooled: Option<Blob>,
    ) -> io::Result<Vec<SnapshotFile>> {
        let Some((index, bytes)) = &write.snapshot else { return Ok(Vec::new()) };
        let held = BlockFile::store(&self.volume, bytes)?;
        let mut files = vec![SnapshotFile { held, size: bytes.len() as u64 }];
        if let Some(state) = spooled {
            let held = Spooled::of(&state).map(Spooled::durable).transpose()?.flatten();
            let held =
                held.ok_or_else(|| io::Error::other("a snapshot is not in the directory"))?;
            files.push(SnapshotFile { held, size: state.size() });
        }
        // Even a manifest whose sync has failed may be the one that the next start finds.
        files.iter().for_each(|file| file.held.set_listed(true));
        self.entries.base = *index;
        Ok(mem::replace(&mut self.snapshot, files))
    }

    fn start_segment(&mut self, write: &Write) -> io::Result<()> {
        let number = self.entries.segments.last().map_or(1, |last| last.extent.number + 1);
        let mut segment = Segment::new(&self.volume, Extent { number, first: 0, sectors: 0 });
        self.entries.seal();
        let appender = self.appender.insert(match self.spares.take() {
            Some(spare) => Appender::reuse(&spare, &segment)?,
            None => Appender::create(&segment)?,
        });
        appender.append((&mut segment.extent, &mut self.entries.places), write)?;
        self.entries.segments.push(segment);
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.spares = Spares::default();
        if !self.is_draft {
            self.volume.close();
        }
    }
}

//! Reads a log without changing it, and then opens it for writing.

use std::sync::Arc;

use bytes::Bytes;
use ordercast_protocol::{Event, Run};
use ordercast_total::consensus::{Outset, RestartPoint, Stored};

use super::{
    Entries, Log, SnapshotFile,
    manifest::{self, Listed, Manifest},
    sector::SECTOR,
    segment::{Appender, Contents, Segment},
};
use crate::datadir::{
    StoreFault,
    blocks::{self, BlockFile},
    spool::Spooler,
    volume::{Held, Volume, is_of_log},
};

/// A log whose manifest and last segment have been verified, and whose other files are all there.
#[derive(Debug)]
pub(in crate::datadir) struct Inspected {
    log: Log,
    last: Option<Contents>,
}

impl Inspected {
    pub(in crate::datadir) fn of(volume: Arc<dyn Volume>) -> Result<Self, StoreFault> {
        let Manifest { segments, base, snapshot, restart_points } = Manifest::load(&*volume)?;
        let mut entries = Entries::default();
        for Listed { name, size } in &snapshot {
            volume.require_size(name, blocks::file_size(*size))?;
        }
        entries.base = base;
        entries.segments.extend(segments.into_iter().map(|extent| Segment::new(&volume, extent)));
        for Segment { extent, held } in &entries.segments {
            volume.require_size(&held.name, u64::from(extent.sectors) * SECTOR as u64)?;
        }
        let last = entries.segments.last().map(|segment| segment.scan(true)).transpose()?;
        if let Some((segment, last)) = entries.segments.last_mut().zip(last.as_ref()) {
            (segment.extent, entries.places) = (last.extent, last.places.clone());
        }
        let hold =
            |Listed { name, size }| SnapshotFile { held: Held::new(&volume, name, true), size };
        let snapshot = snapshot.into_iter().map(hold).collect();
        let mut log = Log::draft(volume);
        (log.entries, log.snapshot, log.restart_points) = (entries, snapshot, restart_points);
        Ok(Self { log, last })
    }

    /// What the member starts from. `preview` is shown what the application will get.
    ///
    /// For an application that has all up to position `after`, older segments are not read. With a
    /// `spooler`, neither is a state that has a file of its own.
    pub(in crate::datadir) fn load(
        &self,
        (after, spooler): (Option<u64>, Option<&Arc<Spooler>>),
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Stored, StoreFault> {
        let Some(last) = &self.last else { return Ok(Stored::default()) };
        let mut outset = self.snapshot(spooler)?;
        outset.restart_point =
            self.log.restart_points.iter().rfind(|it| Some(it.position()) <= after).cloned();
        let first = outset.restart_point.as_ref().map_or(0, RestartPoint::index) + 1;
        let mut failure = None;
        let segments =
            self.entries_from(first).map_while(|it| it.map_err(|it| failure = Some(it)).ok());
        let stored = Stored::load_showing(&last.state, outset, segments.flatten(), preview);
        failure.map_or(Ok(stored?), Err)
    }

    pub(super) fn snapshot(&self, spooler: Option<&Arc<Spooler>>) -> Result<Outset, StoreFault> {
        let load = |file: &SnapshotFile| BlockFile::load(file.held.clone(), file.size);
        let mut outset = Outset::at(self.log.snapshot.first().map(load).transpose()?);
        if let Some(state) = self.log.snapshot.get(1) {
            outset.spooled = Some(match spooler {
                Some(spooler) => spooler.open(state.held.clone(), state.size),
                None => load(state)?.into(),
            });
        }
        Ok(outset)
    }

    /// Those of one segment at a time.
    pub(super) fn entries_from(
        &self,
        first: u64,
    ) -> impl Iterator<Item = Result<Vec<Bytes>, StoreFault>> {
        let spans = self.log.entries.spans().into_iter().map(move |it| it.start.max(first)..it.end);
        let wanted =
            self.log.entries.segments.iter().zip(spans).filter(|(_, span)| !span.is_empty());
        wanted.map(|(segment, span)| {
            match self.last.as_ref().filter(|it| it.extent == segment.extent) {
                Some(last) => Ok(last.entries(span)),
                None => Ok(segment.scan(false)?.entries(span)),
            }
        })
    }

    #[cfg(test)]
    pub(super) fn base(&self) -> u64 {
        self.log.entries.base
    }

    #[cfg(test)]
    pub(super) fn state(&self) -> Option<Bytes> {
        self.last.as_ref().map(|last| last.state.clone())
    }

    /// Clears away what a crash has left, and makes what was read durable.
    pub(in crate::datadir) fn open(self) -> Result<Log, StoreFault> {
        let mut log = self.log;
        // The manifest may have its name only in the system's cache, and the one before lists other files.
        log.volume.sync()?;
        log.remove_unlisted()?;
        let last = log.entries.segments.last().zip(self.last);
        log.appender =
            last.map(|(it, contents)| Appender::resume(it, contents.latest)).transpose()?;
        log.is_draft = false;
        Ok(log)
    }
}

impl Log {
    /// Removes the files of a log that are not part of this one.
    pub(in crate::datadir) fn remove_unlisted(&self) -> std::io::Result<()> {
        let segments = self.entries.segments.iter().map(|segment| &segment.held);
        let listed = Vec::from_iter(segments.chain(self.snapshot.iter().map(|file| &file.held)));
        for name in self.volume.names()? {
            if is_of_log(&name) && listed.iter().all(|held| held.name != name)
                || name == manifest::DRAFT
            {
                self.volume.remove(&name)?;
            }
        }
        Ok(())
    }
}

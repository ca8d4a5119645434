//! Reads the log of directory format 1, which is one `redb` file.

use std::path::Path;

use bytes::Bytes;
use ordercast_protocol::{Event, Run};
use ordercast_total::consensus::{Outset, Stored, Write};
use redb::{Database, Error, ReadableDatabase, ReadableTable, TableDefinition};

use super::{StoreFault, database};

pub(super) const FILE: &str = "log.redb";

/// One row: the index of the snapshot, and the state record.
const STATE: TableDefinition<(), (u64, &[u8])> = TableDefinition::new("state");
/// The snapshot, in parts that count from 0.
const SNAPSHOT: TableDefinition<u64, &[u8]> = TableDefinition::new("snapshot");
/// Entries by index. Those up to the snapshot's are dead.
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");

#[derive(Debug)]
pub(super) struct Tables(Database);

impl Tables {
    /// Verifies every checksum. The file is never changed.
    pub(super) fn open(path: &Path) -> Result<Self, StoreFault> {
        Ok(Self(database::inspect(path)?.0))
    }

    /// The state record and the snapshot, as the write that the entries follow, unless all is empty.
    pub(super) fn first_write(&self) -> Result<Option<Write>, Error> {
        let transaction = self.0.begin_read()?;
        let table = transaction.open_table(STATE)?;
        let Some(row) = table.get(())? else { return Ok(None) };
        let ((base, state), mut snapshot) = (row.value(), Vec::new());
        for part in transaction.open_table(SNAPSHOT)?.iter()? {
            snapshot.extend_from_slice(part?.1.value());
        }
        let snapshot = (!snapshot.is_empty()).then(|| (base, snapshot.into()));
        Ok(Some(Write {
            state: Bytes::copy_from_slice(state),
            snapshot,
            keep: base,
            entries: Vec::new(),
        }))
    }

    pub(super) fn entries_after(
        &self,
        index: u64,
    ) -> Result<impl Iterator<Item = Result<Bytes, StoreFault>>, Error> {
        let rows =
            self.0.begin_read()?.open_table(ENTRIES)?.range_owned(index.saturating_add(1)..)?;
        Ok(rows.map(|row| Ok(Bytes::copy_from_slice(row.map_err(Error::from)?.1.value()))))
    }

    /// What the member starts from. `preview` is shown what the application will get.
    pub(super) fn load(
        &self,
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Stored, StoreFault> {
        let Some(Write { state, snapshot, keep, .. }) = self.first_write()? else {
            return Ok(Stored::default());
        };
        let (outset, mut failure) = (Outset::at(snapshot.map(|(_, bytes)| bytes)), None);
        let entries =
            self.entries_after(keep)?.map_while(|it| it.map_err(|it| failure = Some(it)).ok());
        let stored = Stored::load_showing(&state, outset, entries, preview);
        failure.map_or(Ok(stored?), Err)
    }
}

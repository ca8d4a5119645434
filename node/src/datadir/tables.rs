//! The log, the snapshot and the state record, as tables of one `redb` file.

use std::{fs::File, ops::RangeInclusive, path::Path};

use bytes::Bytes;
use ordercast_protocol::{Event, Run};
use ordercast_total::consensus::{InvalidStored, Request, Response, Stored, Write};
use redb::{
    Database, Error, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition,
    WriteTransaction, backends::FileBackend,
};

use super::{
    StoreFault,
    database::{self, Verified},
};

/// One row: the index of the snapshot, and the state record.
const STATE: TableDefinition<(), (u64, &[u8])> = TableDefinition::new("state");
/// The snapshot, in parts that count from 0.
const SNAPSHOT: TableDefinition<u64, &[u8]> = TableDefinition::new("snapshot");
/// Entries by index. Those up to the snapshot's are dead, and are deleted a few at a time.
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");

/// Just under a power of two, to which `redb` rounds up its pages.
const SNAPSHOT_PART: usize = 255 << 10;

#[derive(Debug)]
pub(super) struct Tables(Database);

impl Tables {
    /// Lays out empty tables in an empty file, durably.
    pub(super) fn lay_out(file: File) -> Result<Self, Error> {
        let tables = Self::on(FileBackend::new(file))?;
        let transaction = database::begin_write(&tables.0)?;
        transaction.open_table(STATE)?;
        transaction.open_table(SNAPSHOT)?;
        transaction.open_table(ENTRIES)?;
        transaction.commit()?;
        Ok(tables)
    }

    pub(super) fn close(self) -> Result<(), Error> {
        Ok(self.0.close()?)
    }

    pub(super) fn on(backend: impl StorageBackend) -> Result<Self, Error> {
        database::on(backend).map(Self)
    }

    pub(super) fn open(file: Verified) -> Result<Self, Error> {
        file.open().map(Self)
    }

    /// Verifies every checksum and reads everything, without changing the file. `preview` is shown
    /// what the application will get.
    pub(super) fn inspect(
        path: &Path,
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<(Stored, Verified), StoreFault> {
        let (database, file) = database::inspect(path)?;
        Ok((Self(database).load(preview)??, file))
    }

    pub(super) fn load(
        &self,
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Result<Stored, InvalidStored>, Error> {
        let transaction = self.0.begin_read()?;
        let state = transaction.open_table(STATE)?;
        let Some(state) = state.get(())? else { return Ok(Ok(Stored::default())) };
        let (base, state) = state.value();
        let mut snapshot = Vec::new();
        for part in transaction.open_table(SNAPSHOT)?.iter()? {
            snapshot.extend_from_slice(part?.1.value());
        }
        let snapshot = (!snapshot.is_empty()).then(|| snapshot.into());
        let (entries, mut failure) = (transaction.open_table(ENTRIES)?, None);
        let rows = entries.range(base.saturating_add(1)..)?;
        let rows = rows.map_while(|row| row.map_err(|error| failure = Some(error)).ok());
        let stored = Stored::load_showing(
            state,
            snapshot,
            rows.map(|(_, entry)| entry.value().to_vec()),
            preview,
        );
        failure.map_or(Ok(stored), |error| Err(error.into()))
    }

    /// As [`Request::Read`], but it neither waits for a write nor holds one up.
    pub(super) fn read(
        &self,
        indices: RangeInclusive<u64>,
        bytes: usize,
    ) -> Result<Vec<Bytes>, Error> {
        read(&self.0.begin_read()?.open_table(ENTRIES)?, indices, bytes)
    }

    /// Serves `requests` in one transaction, which is durable when this returns. Entries that are
    /// `pinned` stay, even if a snapshot has replaced them.
    pub(super) fn serve(
        &self,
        requests: Vec<Request>,
        pinned: Option<RangeInclusive<u64>>,
    ) -> Result<Vec<Response>, Error> {
        let transaction = database::begin_write(&self.0)?;
        let mut entries = transaction.open_table(ENTRIES)?;
        let serve = |request| match request {
            Request::Write(change) => write(&transaction, &mut entries, change, pinned.as_ref()),
            Request::Read { indices, bytes } => {
                read(&entries, indices, bytes).map(Response::Entries)
            }
        };
        let responses: Vec<_> = requests.into_iter().map(serve).collect::<Result<_, _>>()?;
        drop(entries);
        if responses.contains(&Response::Written) {
            transaction.commit()?;
        } else {
            transaction.abort()?;
        }
        Ok(responses)
    }
}

fn write(
    transaction: &WriteTransaction,
    entries: &mut Table<'_, u64, &[u8]>,
    write: Write,
    pinned: Option<&RangeInclusive<u64>>,
) -> Result<Response, Error> {
    let mut state = transaction.open_table(STATE)?;
    let mut base = state.get(())?.map_or(0, |row| row.value().0);
    if let Some((index, snapshot)) = write.snapshot {
        base = index;
        transaction.delete_table(SNAPSHOT)?;
        let mut parts = transaction.open_table(SNAPSHOT)?;
        for (number, part) in (0..).zip(snapshot.chunks(SNAPSHOT_PART)) {
            parts.insert(number, part)?;
        }
    }
    state.insert((), (base, &write.state[..]))?;
    // Deleting half a log at once would stall every member for seconds, and all at one moment.
    let budget = 2 * write.entries.len() + 32;
    if let Some(pinned) = pinned {
        delete_some(entries, 0..=base.min(pinned.start().saturating_sub(1)), budget)?;
    }
    delete_some(entries, pinned.map_or(0, |pinned| pinned.end() + 1)..=base, budget)?;
    entries.retain_in(write.keep + 1.., |_, _| false)?;
    for (index, entry) in (write.keep + 1..).zip(&write.entries) {
        entries.insert(index, &entry[..])?;
    }
    Ok(Response::Written)
}

/// Deletes the first `budget` rows among `indices`.
fn delete_some(
    entries: &mut Table<'_, u64, &[u8]>,
    indices: RangeInclusive<u64>,
    budget: usize,
) -> Result<(), Error> {
    if indices.is_empty() {
        return Ok(());
    }
    let first = *indices.start();
    let last = entries.range(indices)?.take(budget).last().transpose()?.map(|row| row.0.value());
    last.map_or(Ok(()), |last| Ok(entries.retain_in(first..=last, |_, _| false)?))
}

fn read(
    entries: &impl ReadableTable<u64, &'static [u8]>,
    indices: RangeInclusive<u64>,
    bytes: usize,
) -> Result<Vec<Bytes>, Error> {
    let (mut found, mut size) = (Vec::new(), 0);
    for row in entries.range(indices)? {
        let entry = Bytes::copy_from_slice(row?.1.value());
        size += entry.len();
        found.push(entry);
        if size >= bytes {
            break;
        }
    }
    Ok(found)
}

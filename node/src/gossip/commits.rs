//! Counts the commits of a database, both in it and in a file beside it.
//!
//! A database that is behind that file has been replaced by an earlier copy. The file is written after
//! each commit and is never synced, so it can lag after a power cut, and is never ahead.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
};

use redb::{
    Database, ReadableDatabase, ReadableTable, TableDefinition, TableError, WriteTransaction,
};

use crate::datadir::{Directory, private};

/// One row. Version 0.1.0 neither writes nor reads it.
const COMMITS: TableDefinition<(), u64> = TableDefinition::new("commits");

/// The file beside the database.
pub(super) struct Witness(File);

impl Witness {
    /// The count in the file, unless that is missing or has not been written yet.
    pub(super) fn recall(directory: &Directory) -> io::Result<Option<u64>> {
        match fs::read(directory.commits_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(read?.try_into().ok().map(u64::from_le_bytes)),
        }
    }

    pub(super) fn begin(directory: &Directory, count: u64) -> io::Result<Self> {
        let file =
            private().write(true).create(true).truncate(true).open(directory.commits_file())?;
        let mut witness = Self(file);
        witness.note(count)?;
        Ok(witness)
    }

    pub(super) fn note(&mut self, count: u64) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(&count.to_le_bytes())
    }
}

/// The count in the database.
pub(super) fn stored(database: &Database) -> Result<u64, redb::Error> {
    match database.begin_read()?.open_table(COMMITS) {
        Err(TableError::TableDoesNotExist(_)) => Ok(0),
        table => Ok(table?.get(())?.map_or(0, |row| row.value())),
    }
}

/// Counts `transaction`, and gives the count that the database will have after it.
pub(super) fn count(transaction: &WriteTransaction) -> Result<u64, redb::Error> {
    let mut table = transaction.open_table(COMMITS)?;
    let count = table.get(())?.map_or(0, |row| row.value()).saturating_add(1);
    table.insert((), count)?;
    Ok(count)
}

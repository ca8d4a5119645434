//! The tables of a gossiping member that can be read without knowing the type of its values.

use ordercast_protocol::Incarnation;
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};

use super::{Identity, StoreFault};

/// The format of a directory until its store knows a deletion or an expiry. Version 0.1.0 reads it.
pub(crate) const FIRST_FORMAT: u32 = 1;
/// The newest format, whose values must not be used without its `fates` and `history`.
pub(crate) const FORMAT: u32 = 2;
/// One row: the format.
pub(crate) const VERSION: TableDefinition<(), u32> = TableDefinition::new("format");
/// One row: the name, the group and the incarnation.
pub(crate) const OWNER: TableDefinition<(), (&str, &str, u64)> = TableDefinition::new("owner");
pub(crate) const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");

pub(crate) fn format(database: &Database) -> Result<u32, redb::Error> {
    Ok(database.begin_read()?.open_table(VERSION)?.get(())?.map_or(FIRST_FORMAT, |row| row.value()))
}

pub(crate) fn owner(database: &Database) -> Result<Result<Identity, StoreFault>, redb::Error> {
    let transaction = database.begin_read()?;
    if let Some(newer) = Some(format(database)?).filter(|&format| format > FORMAT) {
        return Ok(Err(StoreFault::Format(newer)));
    }
    let owner = transaction.open_table(OWNER)?.get(())?.and_then(|row| {
        let (name, group, incarnation) = row.value();
        let (name, group) = (name.parse().ok()?, group.parse().ok()?);
        Some(Identity { name, group, incarnation: Incarnation(incarnation) })
    });
    Ok(owner.ok_or_else(|| StoreFault::Damaged("it names no owner".to_owned())))
}

pub(super) fn count_keys(database: &Database) -> Result<u64, redb::Error> {
    Ok(database.begin_read()?.open_table(VALUES)?.len()?)
}

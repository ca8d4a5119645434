//! A node's values and its writer's incarnation, in one `redb` file, so that they are kept or lost
//! together.
//!
//! A writer that went on from an old copy would count again from an old number, and the higher one
//! at its peers would hide the new counts. So it keeps its incarnation only in the very files that
//! it last ran on, which it knows by a *stamp* that copying does not preserve, and by the
//! [count of commits](super::commits) since. A new incarnation is always safe.

use std::{
    fs::{self, File},
    future::poll_fn,
    io,
    path::{Path, PathBuf},
};

use ordercast_protocol::Incarnation;
use redb::{
    Database, ReadableDatabase, ReadableTable, Table, TableDefinition, TableError,
    backends::FileBackend,
};
use tokio::task::spawn_blocking;

use super::{
    State,
    commits::{self, Witness},
    saved::{Aside, Contents, Row, Write},
};
use crate::{
    StoreError, StoreFault, codec,
    datadir::{
        Directory, Identity, Kind, Worker, database,
        gossip_tables::{FIRST_FORMAT, FORMAT, OWNER, VALUES, VERSION, format, owner},
    },
};

/// One row: the stamp of the last start. Version 0.1.0 neither writes nor reads it.
const STAMP: TableDefinition<(), &str> = TableDefinition::new("stamp");
/// From format 2: the tombstones and the expiry of each key that has any.
const FATES: TableDefinition<&str, &[u8]> = TableDefinition::new("fates");
/// One row, with a tombstone time. In format 1 it tells of no deletion, and may be ignored.
const HISTORY: TableDefinition<(), &[u8]> = TableDefinition::new("history");

pub(super) struct Disk(Worker<Write, ()>);

/// What the disk's thread holds.
struct Files {
    database: Database,
    me: Identity,
    witness: Witness,
}

pub(super) struct Opened<V> {
    pub(super) disk: Disk,
    pub(super) incarnation: Incarnation,
    pub(super) contents: Contents<V>,
    /// Whether the files are not as the last run left them.
    pub(super) is_copy: bool,
}

impl Disk {
    /// Opens `dir` for `me`, whose incarnation is a fresh one, or sets it up.
    pub(super) async fn open<V: State + Send + 'static>(
        dir: PathBuf,
        me: Identity,
        has_opted_in: bool,
    ) -> Result<Opened<V>, StoreError> {
        let path = dir.clone();
        let opened = spawn_blocking(move || open(&path, me, has_opted_in)).await;
        let opened = opened.unwrap_or_else(|stopped| Err(io::Error::other(stopped).into()));
        opened.map_err(|fault| StoreError::new(&dir, fault))
    }

    /// Writes all of `write` durably, or none. If this is cancelled, only dropping may follow.
    pub(super) async fn save(&mut self, write: Write) -> Result<(), StoreError> {
        self.0.submit(write);
        poll_fn(|cx| self.0.poll_answer(cx)).await
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) async fn close(self) {
        self.0.close().await;
    }
}

#[cfg(test)]
impl Disk {
    /// A disk whose writes wait until the other end of `gate` is dropped.
    pub(super) fn stuck(dir: &Path, gate: std::sync::mpsc::Receiver<()>) -> Self {
        let directory = Directory::create(dir, Kind::GOSSIP).unwrap();
        let serve = |gate: &mut std::sync::mpsc::Receiver<()>, _: &Directory, _| {
            gate.recv().map(|()| Vec::new()).map_err(io::Error::other)
        };
        Self(Worker::spawn(directory, gate, serve).unwrap())
    }
}

fn open<V: State + 'static>(
    path: &Path,
    mut me: Identity,
    has_opted_in: bool,
) -> Result<Opened<V>, StoreFault> {
    let directory = Directory::create(path, Kind::GOSSIP)?;
    // Version 0.1.0 names the owner only in the database.
    directory.identity()?.map_or(Ok(()), |owner| owner.admit(&me))?;
    if !directory.database().try_exists()? {
        directory.create_database(|file| {
            create(file, &me, Write::default()).map_err(StoreFault::from)
        })?;
    }
    let (inspected, file) = database::inspect(&directory.database())?;
    let owner = owner(&inspected)??;
    owner.admit(&me)?;
    let has_fates = format(&inspected)? == FORMAT;
    if has_fates && !has_opted_in {
        return Err(StoreFault::NeedsTombstones);
    }
    let contents = Contents {
        values: load(&inspected)??,
        fates: if has_fates { load_fates(&inspected)? } else { Vec::new() },
        history: if has_opted_in { load_history(&inspected)? } else { None },
    };
    let (last_stamp, count) = (last_stamp(&inspected)?, commits::stored(&inspected)?);
    drop(inspected);

    let is_current = Witness::recall(&directory)? <= Some(count);
    let is_original = is_current && last_stamp.is_some() && last_stamp == stamp(&directory).ok();
    if is_original {
        me.incarnation = owner.incarnation;
    }
    // Each start changes the stamp, so that an old database does not match it either.
    directory.write_identity(&me)?;
    directory.make_private();
    let database = file.open()?;
    record_start(&database, &me, &stamp(&directory)?)?;
    let (incarnation, witness) = (me.incarnation, Witness::begin(&directory, count)?);
    let disk = Disk(Worker::spawn(directory, Files { database, me, witness }, save::<V>)?);
    let is_copy = last_stamp.is_some() && !is_original;
    Ok(Opened { disk, incarnation, contents, is_copy })
}

/// What the system sets on the files, and no tool that copies them can.
fn stamp(directory: &Directory) -> io::Result<String> {
    let identity = fs::metadata(directory.identity_file())?;
    let database = fs::metadata(directory.database())?;
    #[cfg(unix)]
    let stamp = {
        use std::os::unix::fs::MetadataExt;
        (identity.ctime(), identity.ctime_nsec(), identity.ino(), database.ino())
    };
    #[cfg(not(unix))]
    let stamp = (identity.modified().ok(), identity.created().ok(), database.created().ok());
    Ok(format!("{stamp:?}"))
}

fn create(file: File, me: &Identity, contents: Write) -> Result<(), redb::Error> {
    let database = database::on(FileBackend::new(file))?;
    let transaction = database::begin_write(&database)?;
    transaction.open_table(VERSION)?.insert((), FIRST_FORMAT)?;
    transaction.commit()?;
    commit(&database, contents, Some(me))?;
    Ok(database.close()?)
}

fn record_start(database: &Database, me: &Identity, stamp: &str) -> Result<(), redb::Error> {
    let transaction = database::begin_write(database)?;
    transaction.open_table(OWNER)?.insert((), owner_row(me))?;
    transaction.open_table(STAMP)?.insert((), stamp)?;
    Ok(transaction.commit()?)
}

fn owner_row(owner: &Identity) -> (&str, &str, u64) {
    (owner.name.as_str(), owner.group.as_str(), owner.incarnation.0)
}

fn save<V: State>(
    Files { database, me, witness }: &mut Files,
    directory: &Directory,
    writes: Vec<Write>,
) -> Result<Vec<()>, StoreFault> {
    let answers = vec![(); writes.len()];
    for mut write in writes {
        write.rows.iter().try_for_each(require_readable::<V>)?;
        // The values leave the database only once they are durable elsewhere.
        let is_reborn = !write.asides.is_empty();
        for Aside { rows, successor } in std::mem::take(&mut write.asides) {
            let path = keep_aside(directory, me, rows)?;
            tracing::warn!("the values that were set aside are in {}", path.display());
            me.incarnation = successor;
        }
        witness.note(commit(database, write, is_reborn.then_some(me))?)?;
    }
    Ok(answers)
}

/// One value that cannot be read would keep every later start from all the others.
fn require_readable<V: State>(Row { key, value, .. }: &Row) -> io::Result<()> {
    match value {
        Some(Ok(bytes)) if codec::decode_flat::<V>(bytes).is_none() => Err(io::Error::other(
            format!("key {key:?}: postcard cannot read back this value, so it is not stored"),
        )),
        _ => Ok(()),
    }
}

/// Writes `rows` as a data directory of their own, inside `directory`.
fn keep_aside(directory: &Directory, me: &Identity, rows: Vec<Row>) -> Result<PathBuf, StoreFault> {
    let mut paths = (1u64..).map(|number| directory.path().join(format!("set-aside-{number}")));
    let path = paths.find(|path| !path.exists()).expect("a directory has fewer than 2^64 files");
    let write = Write { rows, ..Write::default() };
    Directory::create(&path, Kind::GOSSIP)?
        .create_database(|file| create(file, me, write).map_err(StoreFault::from))?;
    Ok(path)
}

/// Gives the count of commits.
fn commit(database: &Database, write: Write, owner: Option<&Identity>) -> Result<u64, redb::Error> {
    let transaction = database::begin_write(database)?;
    if let Some(owner) = owner {
        transaction.open_table(OWNER)?.insert((), owner_row(owner))?;
    }
    if let Some(history) = &write.history {
        transaction.open_table(HISTORY)?.insert((), &history[..])?;
    }
    let is_raised = write.has_deleted
        || write.rows.iter().any(|row| row.fate.is_some())
        || transaction.open_table(VERSION)?.get(())?.is_some_and(|row| row.value() == FORMAT);
    if is_raised {
        transaction.open_table(VERSION)?.insert((), FORMAT)?;
        let mut fates = transaction.open_table(FATES)?;
        write.rows.iter().try_for_each(|row| put(&mut fates, &row.key, row.fate.as_deref()))?;
    }
    let mut values = transaction.open_table(VALUES)?;
    for Row { key, value, .. } in write.rows {
        let unencodable = |cause| io::Error::other(format!("key {key:?}: {cause}"));
        put(&mut values, &key, value.transpose().map_err(unencodable)?.as_deref())?;
    }
    drop(values);
    let count = commits::count(&transaction)?;
    transaction.commit()?;
    Ok(count)
}

fn put(table: &mut Table<&str, &[u8]>, key: &str, bytes: Option<&[u8]>) -> Result<(), redb::Error> {
    match bytes {
        Some(bytes) => table.insert(key, bytes)?,
        None => table.remove(key)?,
    };
    Ok(())
}

fn last_stamp(database: &Database) -> Result<Option<String>, redb::Error> {
    match database.begin_read()?.open_table(STAMP) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(table?.get(())?.map(|row| row.value().to_owned())),
    }
}

fn load<V: State>(
    database: &Database,
) -> Result<Result<Vec<(String, V)>, StoreFault>, redb::Error> {
    let mut values = Vec::new();
    for row in database.begin_read()?.open_table(VALUES)?.iter()? {
        let (key, value) = row?;
        let key = key.value().to_owned();
        // As for a packet, the depth is not limited. Whatever a peer could send must load again.
        match codec::decode_flat(value.value()) {
            Some(value) => values.push((key, value)),
            None => {
                let fault = format!("key {key:?} holds another type of value");
                return Ok(Err(StoreFault::Damaged(fault)));
            }
        }
    }
    Ok(Ok(values))
}

fn load_fates(database: &Database) -> Result<Vec<(String, Vec<u8>)>, redb::Error> {
    let mut fates = Vec::new();
    for row in database.begin_read()?.open_table(FATES)?.iter()? {
        let (key, fate) = row?;
        fates.push((key.value().to_owned(), fate.value().to_owned()));
    }
    Ok(fates)
}

fn load_history(database: &Database) -> Result<Option<Vec<u8>>, redb::Error> {
    match database.begin_read()?.open_table(HISTORY) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(table?.get(())?.map(|row| row.value().to_owned())),
    }
}

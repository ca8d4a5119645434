//! A node's values and its writer's incarnation, in one `redb` file, so that they are kept or lost
//! together.
//!
//! A writer that went on from an old copy would count again from an old number, and the higher one
//! at its peers would hide the new counts. So it keeps its incarnation only in the very files that
//! it last ran on, which it knows by a *stamp* that copying does not preserve. A new incarnation is
//! always safe.

use std::{
    fs::{self, File},
    future::poll_fn,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ordercast_protocol::Incarnation;
use redb::{
    Database, ReadableDatabase, ReadableTable, TableDefinition, TableError, backends::FileBackend,
};
use tokio::task::spawn_blocking;

use super::State;
use crate::{
    StoreError, StoreFault, codec,
    datadir::{
        Directory, Identity, Kind, Worker, database,
        gossip_tables::{FORMAT, OWNER, VALUES, VERSION, owner},
    },
};

/// One row: the stamp of the last start. Version 0.1.0 neither writes nor reads it.
const STAMP: TableDefinition<(), &str> = TableDefinition::new("stamp");

/// A value's encoding, and its key.
pub(super) type Row = (postcard::Result<Vec<u8>>, Arc<str>);

pub(super) struct Disk(Worker<Vec<Row>, ()>);

pub(super) struct Opened<V> {
    pub(super) disk: Disk,
    pub(super) incarnation: Incarnation,
    pub(super) values: Vec<(String, V)>,
    /// Whether the files are not those of the last start.
    pub(super) is_copy: bool,
}

impl Disk {
    /// Opens `dir` for `me`, whose incarnation is a fresh one, or sets it up.
    pub(super) async fn open<V: State + Send + 'static>(
        dir: PathBuf,
        me: Identity,
    ) -> Result<Opened<V>, StoreError> {
        let path = dir.clone();
        let opened = spawn_blocking(move || open(&path, me)).await;
        let opened = opened.unwrap_or_else(|stopped| Err(io::Error::other(stopped).into()));
        opened.map_err(|fault| StoreError::new(&dir, fault))
    }

    /// Writes all of `rows` durably, or none. If this is cancelled, only dropping may follow.
    pub(super) async fn save(&mut self, rows: Vec<Row>) -> Result<(), StoreError> {
        self.0.submit(rows);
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

fn open<V: State>(path: &Path, mut me: Identity) -> Result<Opened<V>, StoreFault> {
    let directory = Directory::create(path, Kind::GOSSIP)?;
    // Version 0.1.0 names the owner only in the database.
    directory.identity()?.map_or(Ok(()), |owner| owner.admit(&me))?;
    if !directory.database().try_exists()? {
        directory.create_database(|file| create(file, &me).map_err(StoreFault::from))?;
    }
    let (inspected, file) = database::inspect(&directory.database())?;
    let owner = owner(&inspected)??;
    owner.admit(&me)?;
    let (values, last_stamp) = (load(&inspected)??, last_stamp(&inspected)?);
    drop(inspected);

    let is_original = last_stamp.is_some() && last_stamp == stamp(&directory).ok();
    if is_original {
        me.incarnation = owner.incarnation;
    }
    // Each start changes the stamp, so that an old database does not match it either.
    directory.write_identity(&me)?;
    directory.make_private();
    let database = file.open()?;
    record_start(&database, &me, &stamp(&directory)?)?;
    let disk =
        Disk(Worker::spawn(directory, database, |database, _, batch| save(database, batch))?);
    let is_copy = last_stamp.is_some() && !is_original;
    Ok(Opened { disk, incarnation: me.incarnation, values, is_copy })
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

fn create(file: File, me: &Identity) -> Result<(), redb::Error> {
    let database = database::on(FileBackend::new(file))?;
    let transaction = database::begin_write(&database)?;
    transaction.open_table(VERSION)?.insert((), FORMAT)?;
    transaction.open_table(OWNER)?.insert((), owner_row(me))?;
    transaction.open_table(VALUES)?;
    transaction.commit()?;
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

fn save(database: &mut Database, writes: Vec<Vec<Row>>) -> Result<Vec<()>, redb::Error> {
    let (transaction, answers) = (database::begin_write(database)?, vec![(); writes.len()]);
    let mut values = transaction.open_table(VALUES)?;
    for (value, key) in writes.into_iter().flatten() {
        let unencodable = |cause| io::Error::other(format!("key {key:?}: {cause}"));
        values.insert(&*key, &value.map_err(unencodable)?[..])?;
    }
    drop(values);
    transaction.commit()?;
    Ok(answers)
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
        match codec::decode(value.value()) {
            Ok(value) => values.push((key, value)),
            Err(cause) => {
                let fault = format!("key {key:?} holds another type of value: {cause}");
                return Ok(Err(StoreFault::Damaged(fault)));
            }
        }
    }
    Ok(Ok(values))
}

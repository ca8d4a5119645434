//! A node's values and its writer's incarnation, in one `redb` file, so that they are kept or lost
//! together.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ordercast_protocol::Name;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use tokio::task::spawn_blocking;

use super::State;
use crate::{StoreError, StoreFault, codec};

const FORMAT: u32 = 1;
const FILE: &str = "gossip.redb";
/// One row: the format.
const VERSION: TableDefinition<(), u32> = TableDefinition::new("format");
/// One row: the name, the group and the incarnation.
const OWNER: TableDefinition<(), (&str, &str, u64)> = TableDefinition::new("owner");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
/// Values are read only once, at the start.
const CACHE_BYTES: usize = 4 << 20;

/// A value's encoding, and its key.
pub(super) type Row = (postcard::Result<Vec<u8>>, Arc<str>);
/// The directory, its incarnation and its values.
type Opened<V> = (Disk, u64, Vec<(String, V)>);

pub(super) struct Disk(Arc<Files>);

struct Files {
    database: Database,
    dir: PathBuf,
    _lock: File,
}

impl Disk {
    /// Opens `dir` for this member, or sets it up with the `fresh` incarnation.
    pub(super) async fn open<V: State + Send + 'static>(
        dir: PathBuf,
        name: &Name,
        group: &Name,
        fresh: u64,
    ) -> Result<Opened<V>, StoreError> {
        let (name, group) = (name.clone(), group.clone());
        blocking(dir, move |dir| {
            fs::create_dir_all(dir)?;
            let lock = File::create(dir.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => StoreFault::Locked,
                TryLockError::Error(error) => error.into(),
            })?;
            if !dir.join(FILE).try_exists()? {
                set_up(dir, (name.as_str(), group.as_str(), fresh))?;
            }
            let database = builder().open(dir.join(FILE)).map_err(redb::Error::from)?;
            let incarnation = check_owner(&database, &name, &group)??;
            let values = load(&database)??;
            Ok((
                Self(Arc::new(Files { database, dir: dir.into(), _lock: lock })),
                incarnation,
                values,
            ))
        })
        .await
    }

    /// Writes all of `rows` durably, or none.
    pub(super) async fn save(&self, rows: Vec<Row>) -> Result<(), StoreError> {
        let files = self.0.clone();
        let write = move |_: &Path| {
            let fill = |transaction: &WriteTransaction| {
                let mut values = transaction.open_table(VALUES)?;
                for (value, key) in rows {
                    let unencodable = |cause| io::Error::other(format!("key {key:?}: {cause}"));
                    values.insert(&*key, &value.map_err(unencodable)?[..])?;
                }
                Ok(())
            };
            Ok(commit(&files.database, fill)?)
        };
        blocking(self.0.dir.clone(), write).await
    }
}

async fn blocking<R: Send + 'static>(
    dir: PathBuf,
    work: impl FnOnce(&Path) -> Result<R, StoreFault> + Send + 'static,
) -> Result<R, StoreError> {
    let path = dir.clone();
    let outcome = spawn_blocking(move || work(&path)).await;
    let outcome = outcome.unwrap_or_else(|stopped| Err(io::Error::other(stopped).into()));
    outcome.map_err(|fault| StoreError { dir, fault })
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn commit(
    database: &Database,
    fill: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // Otherwise damage to the last commit would be rolled back silently, and counts made again.
    transaction.set_two_phase_commit(true);
    fill(&transaction)?;
    Ok(transaction.commit()?)
}

/// The file gets its name last, so a crash at any step leaves a directory that is still nobody's.
fn set_up(dir: &Path, owner: (&str, &str, u64)) -> Result<(), redb::Error> {
    let draft = dir.join(FILE).with_extension("new");
    File::create(&draft)?;
    let database = builder().create(&draft)?;
    commit(&database, |transaction| {
        transaction.open_table(VERSION)?.insert((), FORMAT)?;
        transaction.open_table(OWNER)?.insert((), owner)?;
        transaction.open_table(VALUES)?;
        Ok(())
    })?;
    database.close()?;
    fs::rename(draft, dir.join(FILE))?;
    // Windows cannot open a directory as a file.
    if cfg!(unix) {
        File::open(dir)?.sync_all()?;
    }
    Ok(())
}

/// The incarnation, if the data is this member's.
fn check_owner(
    database: &Database,
    name: &Name,
    group: &Name,
) -> Result<Result<u64, StoreFault>, redb::Error> {
    let transaction = database.begin_read()?;
    let format = transaction.open_table(VERSION)?.get(())?.map(|row| row.value());
    if let Some(newer) = format.filter(|&format| format > FORMAT) {
        return Ok(Err(StoreFault::Format(newer)));
    }
    let owner = transaction.open_table(OWNER)?.get(())?.and_then(|row| {
        let (name, group, incarnation) = row.value();
        Some((name.parse::<Name>().ok()?, group.parse::<Name>().ok()?, incarnation))
    });
    Ok(match owner {
        None => Err(StoreFault::Damaged("it names no owner".to_owned())),
        Some((owner, ..)) if owner != *name => Err(StoreFault::OtherMember(owner)),
        Some((_, owner, _)) if owner != *group => Err(StoreFault::OtherGroup(owner)),
        Some((.., incarnation)) => Ok(incarnation),
    })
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

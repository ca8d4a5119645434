//! A map that lives in `redb`, and so can be far larger than memory.

use std::{collections::BTreeMap, path::Path};

use ordercast::{Bytes, Codec, Context, Machine, Parts, StoredMachine};
use redb::{Database, Error, ReadableDatabase, TableDefinition, WriteTransaction};

const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
const BOOKMARK: TableDefinition<(), &[u8]> = TableDefinition::new("bookmark");

const PART_BYTES: usize = 256 << 10;
const PARTS_TO_A_TRANSACTION: usize = 64;
const CACHE_BYTES: usize = 32 << 20;
/// A panic stops the replica, and its member leaves the group.
const WORKS: &str = "the store works";

pub(crate) type Pairs = Vec<(String, Bytes)>;

pub(crate) struct StoredMap {
    database: Database,
    /// Changes may reach the disk only together with a bookmark.
    unsaved: BTreeMap<String, Bytes>,
}

impl StoredMap {
    pub(crate) fn open(file: &Path) -> Result<Self, Error> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(file)?;
        let map = Self { database, unsaved: BTreeMap::new() };
        map.write([], |transaction| Ok(transaction.open_table(BOOKMARK).map(drop)?))?;
        Ok(map)
    }

    pub(crate) fn get(&self, key: &str) -> Result<Option<Bytes>, Error> {
        let stored = self.database.begin_read()?.open_table(VALUES)?.get_owned(key)?;
        Ok(self.unsaved.get(key).cloned().or(stored.map(|it| Bytes::copy_from_slice(it.value()))))
    }

    /// Stores `pairs` in one transaction, after whatever `first` does.
    fn write(
        &self,
        pairs: impl IntoIterator<Item = (String, Bytes)>,
        first: impl FnOnce(&WriteTransaction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut transaction = self.database.begin_write()?;
        // Otherwise `redb` reads the whole file after a crash.
        transaction.set_quick_repair(true);
        first(&transaction)?;
        let mut values = transaction.open_table(VALUES)?;
        for (key, value) in pairs {
            values.insert(key.as_str(), &value[..])?;
        }
        drop(values);
        Ok(transaction.commit()?)
    }

    /// A read transaction is the cheap copy. What is unsaved comes last, and so prevails.
    fn parts(&self) -> Result<Parts<Pairs>, Error> {
        let mut rows = self.database.begin_read()?.open_table(VALUES)?.range_owned(..)?;
        let stored = std::iter::from_fn(move || {
            let (mut part, mut size) = (Pairs::new(), 0);
            while size < PART_BYTES
                && let Some((key, value)) = rows.next().transpose().expect(WORKS)
            {
                size += key.value().len() + value.value().len();
                part.push((key.value().into(), Bytes::copy_from_slice(value.value())));
            }
            (!part.is_empty()).then_some(part)
        });
        Ok(Box::new(stored.chain([self.unsaved.clone().into_iter().collect()])))
    }
}

impl Machine for StoredMap {
    type Command = Pairs;
    type Output = ();
    type Snapshot = Pairs;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, pairs: Pairs, _: &mut Context<'_>) {
        self.unsaved.extend(pairs);
    }

    fn snapshot_parts(&self, _version: u32) -> Option<Parts<Pairs>> {
        Some(self.parts().expect(WORKS))
    }

    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = Pairs>) {
        self.unsaved.clear();
        self.write([], |transaction| Ok(transaction.delete_table(VALUES).map(drop)?)).expect(WORKS);
        let mut parts = parts.peekable();
        while parts.peek().is_some() {
            self.write(parts.by_ref().take(PARTS_TO_A_TRANSACTION).flatten(), |_| Ok(()))
                .expect(WORKS);
        }
    }

    /// The simulator compares these, so they must not show which pairs have been saved.
    fn snapshot(&self) -> Pairs {
        let mut pairs = BTreeMap::new();
        pairs.extend(self.parts().expect(WORKS).flatten());
        pairs.into_iter().collect()
    }

    fn restore(&mut self, pairs: Pairs) {
        self.restore_parts(&mut std::iter::once(pairs));
    }
}

impl StoredMachine for StoredMap {
    fn save(&mut self, bookmark: &[u8]) {
        let unsaved = std::mem::take(&mut self.unsaved);
        let mark =
            |it: &WriteTransaction| Ok(it.open_table(BOOKMARK)?.insert((), bookmark).map(drop)?);
        self.write(unsaved, mark).expect(WORKS);
    }

    fn bookmark(&self) -> Option<Vec<u8>> {
        let table = self.database.begin_read().expect(WORKS).open_table(BOOKMARK).expect(WORKS);
        table.get_owned(()).expect(WORKS).map(|bookmark| bookmark.value().to_vec())
    }
}

//! A machine's store that the present code would not have written.

use std::sync::{Arc, Mutex};

use ordercast::{Config, Context, Incompatible, Machine, Replicated, StartError, StoredMachine};
use tempfile::tempdir;

use super::{durable, incompatible, status_where};
use crate::{library::soon, support::PATIENCE};

/// The text and its bookmark, and how often a snapshot has replaced them.
type Store = Arc<Mutex<(String, Option<Vec<u8>>, usize)>>;

struct Notes<const OLDEST: u32, const NEWEST: u32>(String, Store);

impl<const OLDEST: u32, const NEWEST: u32> Machine for Notes<OLDEST, NEWEST> {
    type Command = String;
    type Output = u64;
    type Snapshot = String;
    const OLDEST_VERSION: u32 = OLDEST;
    const VERSION: u32 = NEWEST;

    fn apply(&mut self, more: String, context: &mut Context<'_>) -> u64 {
        self.0 += &more;
        context.position()
    }

    fn snapshot(&self) -> String {
        self.0.clone()
    }

    fn restore(&mut self, text: String) {
        self.0 = text;
        self.1.lock().unwrap().2 += 1;
    }
}

impl<const OLDEST: u32, const NEWEST: u32> StoredMachine for Notes<OLDEST, NEWEST> {
    fn save(&mut self, bookmark: &[u8]) {
        let (text, saved, _) = &mut *self.1.lock().unwrap();
        (*text, *saved) = (self.0.clone(), Some(bookmark.into()));
    }

    fn bookmark(&self) -> Option<Vec<u8>> {
        self.1.lock().unwrap().1.clone()
    }
}

async fn start<const OLDEST: u32, const NEWEST: u32>(
    config: Config,
    store: &Store,
) -> Result<Replicated<Notes<OLDEST, NEWEST>>, StartError> {
    let text = store.lock().unwrap().0.clone();
    let notes = config.start_stored_machine(Notes(text, store.clone())).await?;
    soon(notes.ready()).await.unwrap();
    Ok(notes)
}

/// Runs the code until the group has its version, adds `more`, and gives the position of that.
async fn add<const OLDEST: u32, const NEWEST: u32>(
    config: Config,
    store: &Store,
    more: &str,
) -> u64 {
    let notes = start::<OLDEST, NEWEST>(config, store).await.unwrap();
    status_where(&notes, |status| status.version == NEWEST).await;
    let position = notes.execute(&more.into(), PATIENCE).await.unwrap();
    notes.leave().await.unwrap();
    position
}

#[tokio::test]
async fn the_directory_and_not_the_store_decides_which_versions_may_start() {
    let (risen, older, store) = (tempdir().unwrap(), tempdir().unwrap(), Store::default());
    add::<1, 1>(durable(older.path()), &Store::default(), "older").await;
    add::<1, 1>(durable(risen.path()), &store, "one").await;
    add::<1, 2>(durable(risen.path()), &store, "two").await;

    let before = store.lock().unwrap().clone();
    let too_old = start::<1, 1>(durable(risen.path()), &store).await;
    assert!(matches!(incompatible(too_old), Incompatible::TooOld { group: 2, .. }));
    // This code could go on from the bookmark, but could not restore a backup of the directory.
    let too_new = start::<2, 2>(durable(risen.path()), &store).await;
    assert!(matches!(incompatible(too_new), Incompatible::TooNew { group: 1, .. }));
    assert!(*store.lock().unwrap() == before);

    add::<1, 1>(durable(older.path()), &store, " still").await;
    assert_eq!(store.lock().unwrap().0, "older still");
}

#[tokio::test]
async fn a_store_is_rebuilt_once_when_other_commands_are_to_be_skipped() {
    let (directory, store) = (tempdir().unwrap(), Store::default());
    add::<1, 1>(durable(directory.path()), &store, "a").await;
    let position = add::<1, 1>(durable(directory.path()), &store, "b").await;
    let skipping = durable(directory.path()).skip_positions([position]);
    add::<1, 1>(skipping.clone(), &store, "c").await;
    add::<1, 1>(skipping, &store, "d").await;
    let (text, _, restores) = store.lock().unwrap().clone();
    assert_eq!((&*text, restores), ("acd", 2), "at the founding, and for the skip");
    add::<1, 1>(durable(directory.path()), &store, "e").await;
    assert_eq!(store.lock().unwrap().0, "abcde");
}

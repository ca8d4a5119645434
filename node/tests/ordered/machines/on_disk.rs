//! A machine that keeps its state on disk: the map of the example.

#[path = "../../../examples/stored_map/map.rs"]
mod map;

use std::{fs, path::Path};

use ordercast::{Bytes, Config, Machine, Order, Replicated, StartError};
use ordercast_sim::replica::{Campaign, Dice};
use tempfile::TempDir;

use self::map::StoredMap;
use super::member;
use crate::{
    library::soon,
    support::{PATIENCE, free_address},
};

async fn start(
    config: Config,
    dir: &Path,
    store: &Path,
) -> Result<Replicated<StoredMap>, StartError> {
    config.data_dir(dir).start_stored_machine(StoredMap::open(store).unwrap()).await
}

async fn put(map: &Replicated<StoredMap>, key: &str, value: impl Into<Bytes>) {
    map.execute(&vec![(key.into(), value.into())], PATIENCE).await.unwrap();
}

async fn has(map: &Replicated<StoredMap>, key: &str) -> bool {
    soon(map.ready()).await.unwrap();
    map.read(|map| map.get(key).unwrap().is_some())
}

#[tokio::test]
async fn a_restart_reads_neither_the_snapshot_nor_the_old_segments() {
    let root = tempfile::tempdir().unwrap();
    let [dir, store, earlier] = ["a", "store", "earlier"].map(|name| root.path().join(name));
    let address = free_address();
    let start = |store| start(Config::new("a", address).order(Order::Consensus), &dir, store);
    let a = start(&store).await.unwrap();
    let id = a.session().id(1);
    a.execute_once(id, &vec![("first".into(), "1".into())], PATIENCE).await.unwrap();
    put(&a, "first", "2").await;
    a.leave().await.unwrap();
    drop(a);
    fs::copy(&store, &earlier).unwrap();

    let a = start(&store).await.unwrap();
    a.execute_once(id, &vec![("first".into(), "1".into())], PATIENCE).await.unwrap();
    assert_eq!(
        a.read(|map| map.get("first").unwrap()),
        Some("2".into()),
        "the ids are in the bookmark"
    );
    let segments = || {
        let files = fs::read_dir(&dir).unwrap().map(|file| file.unwrap().path());
        std::collections::BTreeSet::from_iter(
            files.filter(|it| it.to_str().unwrap().contains("/log-")),
        )
    };
    let before = segments().len();
    while segments().len() < before + 2 {
        put(&a, "filler", vec![7; 60_000]).await;
    }
    put(&a, "last", "x").await;
    a.leave().await.unwrap();
    drop(a);

    // A store that has lost its last transactions gets those commands again.
    let a = start(&earlier).await.unwrap();
    assert!(has(&a, "last").await && a.status().await.unwrap().replica.unwrap().snapshot.is_none());
    a.leave().await.unwrap();
    drop(a);

    let mut oldest = fs::read(segments().first().unwrap()).unwrap();
    oldest[0] ^= 1;
    fs::write(segments().first().unwrap(), oldest).unwrap();
    let a = start(&store).await.unwrap();
    assert!(has(&a, "last").await && has(&a, "first").await);
    a.leave().await.unwrap();
    let blank = root.path().join("blank");
    assert!(start(&blank).await.unwrap_err().to_string().contains("damaged"), "this one needs it");
}

#[tokio::test]
async fn a_store_that_has_saved_only_the_founding_state_starts_again() {
    let root = tempfile::tempdir().unwrap();
    let [dir, first, second, crashed] = ["a", "1", "2", "3"].map(|name| root.path().join(name));
    let address = free_address();
    let start = |store| start(Config::new("a", address).order(Order::Consensus), &dir, store);
    let a = start(&first).await.unwrap();
    put(&a, "key", "x").await;
    a.leave().await.unwrap();
    drop(a);

    // A store with another state is given the founders', and then saves nothing until it stops.
    StoredMap::open(&second).unwrap().restore(vec![("other".into(), "x".into())]);
    let a = start(&second).await.unwrap();
    assert!(has(&a, "key").await);
    fs::copy(&second, &crashed).unwrap();
    a.leave().await.unwrap();
    drop(a);
    assert!(has(&start(&crashed).await.unwrap(), "key").await);
}

#[tokio::test]
async fn a_store_beside_another_directory_is_replaced_and_founds_nothing() {
    let root = tempfile::tempdir().unwrap();
    let path = |name| root.path().join(name);
    let config = |name| member(name, Order::Consensus);
    let stranger = start(config("b"), &path("old"), &path("store")).await.unwrap();
    for _ in 0..50 {
        put(&stranger, "of another group", "x").await;
    }
    stranger.leave().await.unwrap();
    drop(stranger);

    let alone = start(config("b"), &path("new"), &path("store")).await.unwrap();
    let status = alone.status().await.unwrap();
    assert!(status.view.is_none() && status.warnings[0].contains("stored state"), "{status:?}");
    alone.leave().await.unwrap();
    drop(alone);

    let a = start(config("a"), &path("a"), &path("a-store")).await.unwrap();
    put(&a, "ours", "x").await;
    let b = start(config("b").join(a.local_addr()), &path("new"), &path("store")).await.unwrap();
    assert!(has(&b, "ours").await && !has(&b, "of another group").await);

    let in_memory = config("c").start_stored_machine(StoredMap::open(&path("c")).unwrap()).await;
    assert!(in_memory.unwrap_err().to_string().contains("needs a data directory"));
}

#[test]
fn the_map_passes_the_simulator() {
    let open = |store: &TempDir| StoredMap::open(&store.path().join("map")).unwrap();
    let draw = |_: &_, dice: &mut Dice| {
        vec![(dice.below(9).to_string(), dice.number().to_string().into())]
    };
    Campaign::stored_machine(|| TempDir::new().unwrap(), open, draw).run(0..1).unwrap();
}

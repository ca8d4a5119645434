//! A data directory of each released format, which every later version must open whole.

use std::{fs, path::Path, time::Duration};

use ordercast::{
    Name,
    gossip::{Config, Node, Tuning, crdt::GCounter},
};
use tempfile::TempDir;

type Counter = GCounter<Name>;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gossip-format-1");
const FIXTURE_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gossip-format-2");
/// Format 1 with the files and tables that version 0.1.1 has added.
const COUNTED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gossip-format-1-counted");
const FILE: &str = "gossip.redb";

async fn start(dir: &Path) -> Node<Counter> {
    Config::new("a", "127.0.0.1:0").data_dir(dir).start().await.unwrap().0
}

#[tokio::test]
async fn the_stored_fixture_opens() {
    let dir = TempDir::new().unwrap();
    fs::copy(Path::new(FIXTURE).join(FILE), dir.path().join(FILE)).unwrap();
    let node = start(dir.path()).await;
    node.update("hits", |it, writer| it.add(writer, 1)).await.unwrap();
    assert_eq!(["hits", "größe"].map(|key| node.read(key, Counter::value)), [Some(4), Some(500)]);
}

#[tokio::test]
async fn the_count_of_commits_goes_on_from_the_stored_one() {
    let dir = TempDir::new().unwrap();
    for file in fs::read_dir(COUNTED).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    let count = || fs::read(dir.path().join("gossip.commits")).unwrap();
    let (before, node) = (count(), start(dir.path()).await);
    assert_eq!([before, count()], [2u64.to_le_bytes(); 2]);
    node.update("hits", |it, writer| it.add(writer, 1)).await.unwrap();
    assert_eq!(["hits", "größe"].map(|key| node.read(key, Counter::value)), [Some(4), Some(500)]);
    node.leave().await.unwrap();
    assert_eq!(count(), 3u64.to_le_bytes());
}

#[tokio::test]
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture() {
    fs::create_dir(COUNTED).expect("an existing fixture is never replaced");
    let node = start(Path::new(COUNTED)).await;
    for (key, amount) in [("hits", 3), ("größe", 500)] {
        node.update(key, |it, writer| it.add(writer, amount)).await.unwrap();
    }
    node.leave().await.unwrap();
}

fn with_deletion(name: &str) -> Config {
    let mut tuning = Tuning::default();
    tuning.tombstone_time = Some(Duration::from_secs(3600));
    Config::new(name, "127.0.0.1:0").tuning(tuning)
}

async fn start_with_deletion(dir: &Path) -> Node<Counter> {
    with_deletion("a").data_dir(dir).start().await.unwrap().0
}

#[tokio::test]
async fn the_fixtures_of_both_formats_open_with_a_tombstone_time() {
    for (fixture, tombstones) in [(FIXTURE, 0), (FIXTURE_2, 2)] {
        let dir = TempDir::new().unwrap();
        fs::copy(Path::new(fixture).join(FILE), dir.path().join(FILE)).unwrap();
        let node = start_with_deletion(dir.path()).await;
        let values =
            ["hits", "größe", "deleted", "expired"].map(|key| node.read(key, Counter::value));
        assert_eq!(
            (values, node.stats().tombstones),
            ([Some(3), Some(500), None, None], tombstones)
        );
    }
}

#[tokio::test]
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture_of_format_2() {
    fs::create_dir(FIXTURE_2).expect("an existing fixture is never replaced");
    let node = start_with_deletion(Path::new(FIXTURE_2)).await;
    for (key, amount) in [("hits", 3), ("größe", 500), ("deleted", 1), ("expired", 1)] {
        node.update(key, |it, writer| it.add(writer, amount)).await.unwrap();
    }
    // A node that has met no peer keeps no tombstone through a restart.
    let (peer, _) = with_deletion("b").seed(node.local_addr()).start::<Counter>().await.unwrap();
    peer.next_change().await.unwrap();
    node.delete("deleted").await.unwrap();
    node.expire("hits", Duration::MAX).await.unwrap();
    node.expire("expired", Duration::ZERO).await.unwrap();
    node.leave().await.unwrap();
}

#[tokio::test]
async fn the_fixture_is_refused_to_another_member_and_left_as_it_was() {
    let (dir, original) =
        (TempDir::new().unwrap(), fs::read(Path::new(FIXTURE).join(FILE)).unwrap());
    fs::write(dir.path().join(FILE), &original).unwrap();
    let other = Config::new("b", "127.0.0.1:0").data_dir(dir.path()).start::<Counter>().await;
    assert!(other.unwrap_err().to_string().contains("another member, a"));
    assert!(fs::read(dir.path().join(FILE)).unwrap() == original);
}

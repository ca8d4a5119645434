//! A data directory of each released format, which every later version must open whole.

use std::{fs, path::Path};

use ordercast::{
    Name,
    gossip::{Config, Node, crdt::GCounter},
};
use tempfile::TempDir;

type Counter = GCounter<Name>;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gossip-format-1");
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
#[ignore = "writes the fixture, which is done once for each format"]
async fn write_the_fixture() {
    fs::create_dir(FIXTURE).expect("an existing fixture is never replaced");
    let node = start(Path::new(FIXTURE)).await;
    for (key, amount) in [("hits", 3), ("größe", 500)] {
        node.update(key, |it, writer| it.add(writer, amount)).await.unwrap();
    }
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

//! Two members keep a map on disk. One restarts, and gets only what it has missed.

mod map;

use std::{error::Error, net::SocketAddr, path::Path, time::Duration};

use ordercast::{Config, Order, Replicated};

use self::map::StoredMap;

const TIMEOUT: Duration = Duration::from_secs(10);

async fn start(
    root: &Path,
    name: &str,
    through: Option<SocketAddr>,
) -> Result<Replicated<StoredMap>, Box<dyn Error>> {
    let map = StoredMap::open(&root.join(format!("{name}.redb")))?;
    let config = Config::new(name, "127.0.0.1:0").order(Order::Consensus).data_dir(root.join(name));
    let replica = through.into_iter().fold(config, Config::join).start_stored_machine(map).await?;
    replica.ready().await?;
    Ok(replica)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    let a = start(root.path(), "a", None).await?;
    a.execute(&vec![("colour".into(), "green".into())], TIMEOUT).await?;

    let b = start(root.path(), "b", Some(a.local_addr())).await?;
    b.execute(&vec![("shape".into(), "round".into())], TIMEOUT).await?;
    b.leave().await?;
    drop(b);

    let b = start(root.path(), "b", Some(a.local_addr())).await?;
    assert_eq!(b.status().await?.replica.and_then(|it| it.snapshot), None, "it needed no snapshot");
    for key in ["colour", "shape"] {
        let value = b.read(|map| map.get(key))?.ok_or("a key is lost")?;
        println!("{key}: {}", String::from_utf8_lossy(&value));
    }
    b.retire().await?;
    Ok(a.leave().await?)
}

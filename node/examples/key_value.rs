//! A key-value store with three copies, which outlives the member that founded it. Each copy would
//! be a process of its own.

use std::{collections::BTreeMap, time::Duration};

use ordercast::{Config, Order, StateMachine};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Store(BTreeMap<String, String>);

impl StateMachine for Store {
    /// A key, and its new value.
    type Command = (String, String);
    /// The old value.
    type Output = Option<String>;
    type Snapshot = BTreeMap<String, String>;

    fn apply(&mut self, (key, value): Self::Command) -> Self::Output {
        self.0.insert(key, value)
    }

    fn snapshot(&self) -> Self::Snapshot {
        self.0.clone()
    }

    fn restore(&mut self, entries: Self::Snapshot) {
        self.0 = entries;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = |name| Config::new(name, "127.0.0.1:0").order(Order::Consensus);
    let a = config("a").replicate(Store::default()).await?;
    a.execute(&("colour".into(), "red".into()), PATIENCE).await?;

    let b = config("b").join(a.local_addr()).replicate(Store::default()).await?;
    let c = config("c").join(a.local_addr()).replicate(Store::default()).await?;
    tokio::try_join!(b.joined(), c.joined())?;
    a.leave().await?;

    let old = b.execute(&("colour".into(), "blue".into()), PATIENCE).await?;
    // Without the barrier, c might not yet have applied what b has.
    c.barrier().await?;
    let new = c.read(|store| store.0.get("colour").cloned());
    println!("the colour was {old:?}, and is {new:?}");
    assert_eq!((old.as_deref(), new.as_deref()), (Some("red"), Some("blue")));
    Ok(())
}

//! Types of value that misbehave, or that strain the codec.

use std::convert::Infallible;

use ordercast::gossip::{Config, Error, Node, State};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;
use tokio::time::timeout;

use crate::support::{PATIENCE, free_address};

/// The highest value prevails.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Awkward {
    #[default]
    Plain,
    Nested(Box<Self>),
    Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        field: Option<u8>,
    },
    PanicsAtPeers,
}

impl State for Awkward {
    fn join(&mut self, other: &Self) -> bool {
        assert_ne!(*other, Self::PanicsAtPeers);
        let is_higher = *other > *self;
        is_higher.then(|| self.clone_from(other));
        is_higher
    }
}

async fn set(node: &Node<Awkward>, key: &str, new: &Awkward) {
    let change = |value: &mut Awkward, _: &mut _| {
        value.clone_from(new);
        Ok::<_, Infallible>(new.clone())
    };
    node.update(key, change).await.unwrap();
}

#[tokio::test]
async fn whatever_a_node_has_stored_it_can_load() {
    let dir = tempdir().unwrap();
    let start = || Config::new("a", free_address()).data_dir(dir.path()).start::<Awkward>();
    let deep = (0..300).fold(Awkward::Plain, |inner, _| Awkward::Nested(inner.into()));
    let (node, _) = start().await.unwrap();
    set(&node, "deep", &deep).await;
    node.flush().await.unwrap();
    set(&node, "sparse", &Awkward::Sparse { field: None }).await;
    let error = node.flush().await.unwrap_err();
    assert!(error.to_string().contains(r#""sparse": postcard cannot read back"#), "{error}");

    let (node, _) = start().await.unwrap();
    assert_eq!((node.keys(), node.read("deep", Clone::clone)), (vec!["deep".into()], Some(deep)));
}

#[tokio::test]
async fn a_panic_in_the_nodes_task_is_no_leave() {
    let (a, mut events) = Config::new("a", free_address()).start::<Awkward>().await.unwrap();
    // A value for a new key is taken as it is, and is joined with nothing.
    set(&a, "key", &Awkward::Nested(Box::default())).await;
    let config = Config::new("b", free_address()).seed(a.local_addr());
    let (b, _) = config.start::<Awkward>().await.unwrap();
    set(&b, "key", &Awkward::PanicsAtPeers).await;
    let end = async {
        while events.recv().await?.is_some() {}
        Ok(())
    };
    assert!(matches!(timeout(PATIENCE, end).await.unwrap(), Err(Error::<Infallible>::Aborted)));
    assert!(matches!(a.leave().await, Err(Error::Aborted)));
}

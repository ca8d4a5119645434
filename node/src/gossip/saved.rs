//! What passes between the protocol and the data directory.

use std::{net::SocketAddr, sync::Arc};

use ordercast_gossip::{Gossip, InvalidSaved};
use ordercast_protocol::Incarnation;

use super::State;
use crate::StoreFault;

/// All that is kept for one key. With neither a value nor a fate, the key is removed.
pub(super) struct Row {
    pub(super) key: Arc<str>,
    pub(super) value: Option<postcard::Result<Vec<u8>>>,
    pub(super) fate: Option<Vec<u8>>,
}

impl Row {
    pub(super) fn of<V: State>(gossip: &Gossip<SocketAddr, V>, key: Arc<str>) -> Self {
        Self { value: gossip.get(&key).map(postcard::to_stdvec), fate: gossip.fate(&key), key }
    }
}

/// The values of a store that was set aside, and the incarnation that follows it.
pub(super) struct Aside {
    pub(super) rows: Vec<Row>,
    pub(super) successor: Incarnation,
}

impl Aside {
    pub(super) fn new<V: State>(values: Vec<(String, V)>, successor: Incarnation) -> Self {
        let row = |(key, value): (String, V)| Row {
            key: key.into(),
            value: Some(postcard::to_stdvec(&value)),
            fate: None,
        };
        Self { rows: values.into_iter().map(row).collect(), successor }
    }
}

/// One transaction. A history is true only of the keys as they were when it was taken.
#[derive(Default)]
pub(super) struct Write {
    pub(super) asides: Vec<Aside>,
    pub(super) rows: Vec<Row>,
    pub(super) history: Option<Vec<u8>>,
    pub(super) has_deleted: bool,
}

impl Write {
    pub(super) fn is_empty(&self) -> bool {
        self.asides.is_empty() && self.rows.is_empty() && self.history.is_none()
    }
}

/// What a directory held at the start.
pub(super) struct Contents<V> {
    pub(super) values: Vec<(String, V)>,
    pub(super) fates: Vec<(String, Vec<u8>)>,
    pub(super) history: Option<Vec<u8>>,
}

impl<V: State> Contents<V> {
    pub(super) fn restore(self, gossip: &mut Gossip<SocketAddr, V>) -> Result<(), StoreFault> {
        self.values.into_iter().for_each(|(key, value)| gossip.restore(&key, value));
        let damaged = |invalid: InvalidSaved| StoreFault::Damaged(invalid.to_string());
        for (key, fate) in self.fates {
            gossip.restore_fate(&key, &fate).map_err(damaged)?;
        }
        self.history.map_or(Ok(()), |history| gossip.restore_history(&history).map_err(damaged))
    }
}

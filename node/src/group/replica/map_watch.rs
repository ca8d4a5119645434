//! Following the changes to a [`Map`].

use std::{collections::VecDeque, fmt};

use super::versioned::Replicated;
use crate::{
    Embeds, Machine, Stopped,
    map::{Change, Forgotten, Map},
};

/// About how many changes are copied at once.
const BATCH: usize = 256;

/// Gives each change to a [`Map`] once and in order. It keeps its member in the group.
pub struct MapWatch<M: Machine, K, V> {
    replica: Replicated<M>,
    /// The last position whose changes are all in `ready`, or have been given.
    after: u64,
    ready: VecDeque<Change<K, V>>,
}

/// Why a [`MapWatch`] gives no more changes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WatchError {
    /// The watcher has fallen too far behind.
    #[error(transparent)]
    Forgotten(#[from] Forgotten),
    /// The replica has stopped.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

impl<M: Machine> Replicated<M> {
    /// Follows the changes to the [`Map`] that come after `position`, which may be from any member.
    /// To start from the present contents, take [`position`](Self::position) first, and then read.
    pub fn watch<K, V>(&self, position: u64) -> MapWatch<M, K, V>
    where
        M: Embeds<Map<K, V>>,
        Map<K, V>: Machine,
    {
        MapWatch { replica: self.clone(), after: position, ready: VecDeque::new() }
    }
}

impl<M: Embeds<Map<K, V>>, K: Ord + Clone, V: Clone> MapWatch<M, K, V>
where
    Map<K, V>: Machine,
{
    /// Waits for the next change. Cancel-safe.
    ///
    /// # Errors
    /// The map has forgotten it, or the replica has stopped.
    pub async fn next(&mut self) -> Result<Change<K, V>, WatchError> {
        loop {
            if let Some(change) = self.ready.pop_front() {
                return Ok(change);
            }
            let after = self.after;
            let look = |machine: &M| batch(machine.part(), after).transpose();
            (self.after, self.ready) = self.replica.wait_for(look).await??;
        }
    }
}

/// The last position in a batch, and its changes.
type Batch<K, V> = (u64, VecDeque<Change<K, V>>);

/// The next changes, if there are any. A batch never ends amid those of one position.
fn batch<K: Ord + Clone, V: Clone>(
    map: &Map<K, V>,
    after: u64,
) -> Result<Option<Batch<K, V>>, Forgotten> {
    let Some(end) = map.changes_after(after)?.take(BATCH).last() else { return Ok(None) };
    let changes = map.changes_after(after)?.take_while(|change| change.position <= end.position);
    Ok(Some((end.position, changes.cloned().collect())))
}

impl<M: Machine, K, V> fmt::Debug for MapWatch<M, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapWatch").field("after", &self.after).finish_non_exhaustive()
    }
}

//! Says what a stopped member's data directory holds.

use std::path::Path;

use ordercast_protocol::{GroupId, Level, Name, View};

use super::{
    Directory, Identity, Kind, StoreError, StoreFault, database, divergence, found::Found,
    gossip_tables, store,
};

/// What a stopped member's data directory holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// The version of the directory's format.
    pub format: u32,
    /// The member whose data this is.
    pub name: Name,
    /// The name of its group.
    pub group: Name,
    /// The data.
    pub holdings: Holdings,
}

/// The data of a member of either kind.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Holdings {
    /// A snapshot, and the log after it.
    #[non_exhaustive]
    Consensus {
        /// Which group of that name it is in, if it has found one.
        group_id: Option<GroupId>,
        /// The latest view in the log, if it has entered the group.
        view: Option<View>,
        /// The latest level in the log.
        level: Level,
        /// The position of the first message after the snapshot. It is beyond the last if there is
        /// none.
        first_position: u64,
        /// The position of the last message that the group is known to have ordered.
        committed_position: u64,
        /// The position of the last message in the log.
        last_position: u64,
        /// Its replica's state was found to be wrong, so [no member starts here](StoreFault::Diverged).
        is_diverged: bool,
    },
    /// Replicated values.
    #[non_exhaustive]
    Gossip {
        /// How many keys have one.
        keys: u64,
    },
}

impl Inspection {
    /// Reads `dir` and verifies its checksums. This blocks, and needs no right to write. A member
    /// cannot start there meanwhile.
    ///
    /// # Errors
    /// Its member is running, or it is damaged, newer, or holds no member's data.
    pub fn of(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let dir = dir.as_ref();
        let inspect = |directory: Directory| match directory.kind() {
            Kind::GOSSIP => of_gossip(&directory),
            _ => of_consensus(&directory, divergence::is_marked(dir)?),
        };
        Directory::for_reading(dir).and_then(inspect).map_err(|fault| StoreError::new(dir, fault))
    }
}

fn of_consensus(directory: &Directory, is_diverged: bool) -> Result<Inspection, StoreFault> {
    let Identity { name, group, .. } = store::owner(directory)?.ok_or(StoreFault::Empty)?;
    let stored = Found::in_directory(directory)?.verify()?;
    let holdings = Holdings::Consensus {
        group_id: stored.group(),
        view: stored.view(),
        level: stored.level(),
        first_position: stored.first(),
        committed_position: stored.committed(),
        last_position: stored.last(),
        is_diverged,
    };
    Ok(Inspection { format: directory.format()?, name, group, holdings })
}

fn of_gossip(directory: &Directory) -> Result<Inspection, StoreFault> {
    // Version 0.1.0 names the owner only in the database, but a file that is there must be valid.
    directory.identity()?;
    let (database, _) = database::inspect(&directory.database())?;
    let Identity { name, group, .. } = gossip_tables::owner(&database)??;
    let holdings = Holdings::Gossip { keys: gossip_tables::count_keys(&database)? };
    Ok(Inspection { format: gossip_tables::format(&database)?, name, group, holdings })
}

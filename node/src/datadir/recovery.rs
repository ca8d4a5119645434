use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use ordercast_protocol::{GroupId, Member, Name, View};
use ordercast_total::consensus::Stored;

use super::{Directory, Identity, Kind, StoreError, StoreFault, divergence, found::Found, store};

/// The last resort when a majority of a consensus group is gone for good: makes one stopped
/// member's data a new group of one, which others can then join with empty directories.
///
/// What the old group delivered without this member is lost. Old members are refused.
///
/// Among the survivors with the same [`group_id`](Self::group_id), recover the one with the highest
/// [`last_term`](Self::last_term), and among those the highest [`last_index`](Self::last_index), as
/// an election would. A deposed leader may have a higher position, and lack delivered messages.
#[derive(Debug)]
pub struct Recovery {
    directory: Directory,
    owner: Identity,
    stored: Stored,
    /// It is never locked. The mutex keeps this type `Sync` and safe to unwind, as it was released.
    found: Mutex<Found>,
    view: View,
    group_id: GroupId,
}

impl Recovery {
    /// Locks and reads a data directory, and changes nothing. This blocks.
    ///
    /// # Errors
    /// The directory is in use, damaged or [diverged](StoreFault::Diverged), or its member has never
    /// been in a group.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StoreError> {
        let open = || {
            let directory = Directory::existing(dir.as_ref(), Kind::CONSENSUS)?;
            divergence::refuse_if_marked(directory.path())?;
            let owner = store::owner(&directory)?.ok_or(StoreFault::Empty)?;
            let found = Found::in_directory(&directory)?;
            let stored = found.verify()?;
            let (view, group_id) = stored.view().zip(stored.group()).ok_or(StoreFault::Empty)?;
            Ok(Self { directory, owner, stored, found: found.into(), view, group_id })
        };
        open().map_err(|fault| StoreError::new(dir.as_ref(), fault))
    }

    /// The member whose data this is.
    pub fn name(&self) -> &Name {
        &self.owner.name
    }

    /// The name of its group.
    pub fn group(&self) -> &Name {
        &self.owner.group
    }

    /// Which group of that name it was in. Founding and recovery each make a new id, and the terms
    /// and indices of different ids cannot be compared.
    pub fn group_id(&self) -> GroupId {
        self.group_id
    }

    /// The term of the last entry in its log.
    pub fn last_term(&self) -> u64 {
        self.stored.last_term()
    }

    /// The index of the last entry in its log. Entries are batches, and changes of leader or members.
    pub fn last_index(&self) -> u64 {
        self.stored.last_index()
    }

    /// The members that the new group leaves behind.
    pub fn dropped(&self) -> impl Iterator<Item = &Name> {
        self.view.members.iter().map(|member| &member.name).filter(|name| *name != self.name())
    }

    /// The position of the last message that the old group is known to have ordered.
    pub fn committed(&self) -> u64 {
        self.stored.committed()
    }

    /// The position of the last message here. The new group delivers all up to it, although the old
    /// one may have put other messages after [`committed`](Self::committed).
    pub fn last(&self) -> u64 {
        self.stored.last()
    }

    /// Founds the new group, durably. This blocks.
    ///
    /// # Errors
    /// The write failed. It took effect whole or not at all.
    pub fn commit(self) -> Result<(), StoreError> {
        let Identity { name, incarnation, .. } = self.owner;
        let listed = self.view.members.into_iter().find(|member| member.name == name);
        // The member corrects its address when it starts.
        let me = Member::new(name, incarnation, listed.map(|m| m.address).unwrap_or_default());
        let commit = || {
            let group = self.group_id.recovered(crate::random());
            let write = self.stored.recover(&me, group).ok_or(StoreFault::Empty)?;
            let found = self.found.into_inner().unwrap_or_else(PoisonError::into_inner);
            found.open(&self.directory)?.write(write.into())
        };
        commit().map_err(|fault| StoreError::new(self.directory.path(), fault))
    }
}

//! What goes into a backup, and how that becomes a new group.
//!
//! A backup is a snapshot and the committed entries after it, in the bytes that storage holds. It
//! has no term or vote, since nobody comes back from it as the member that it was taken from.

use std::ops::RangeInclusive;

use bytes::Bytes;
use ordercast_protocol::{GroupId, Level, Member, founding::Origin, spool::Blob};

use super::{InvalidStored, Outset, State, Stored, Write};
use crate::{
    applied::{AppliedState, Snapshot},
    context::Context,
    donors::Donors,
};

/// The part of a durable member's log that is committed, stored and applied.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupPlan {
    /// The group that ordered it.
    pub group: GroupId,
    /// The group's level at its end.
    pub level: Level,
    /// What it starts from.
    pub snapshot: Bytes,
    /// The rest of that, if the application's state is in a spool.
    pub spooled: Option<Blob>,
    /// The entries after the snapshot. Storage has them now, and no later write changes them,
    /// though one may delete them.
    pub indices: RangeInclusive<u64>,
    /// The position of the first message after the snapshot.
    pub first_position: u64,
    /// The position of the last message.
    pub last_position: u64,
}

/// Why a member has no [`BackupPlan`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoBackup {
    /// It has no storage.
    #[error("it keeps its log in memory, and only a member with a data directory can be backed up")]
    InMemory,
    /// It has yet to start from its latest snapshot.
    #[error("it has fallen behind its group: try again, or ask another member")]
    Behind,
    /// Its snapshot is empty, and would pass for the state that another member's application has.
    #[error("its application has no state, and another member's has one: ask that member")]
    Stateless,
    /// The same may be so, for a voter has not said whether its application has a state.
    #[error(
        "its snapshot is empty, and it has not heard whether another member has a state: ask one \
         that has, or try again once every member runs"
    )]
    MayBeStateless,
}

impl BackupPlan {
    /// Only entries that are committed and durable are ever applied, so the plan ends at `applied`.
    pub(crate) fn new(
        cx: &Context,
        base: Option<&Snapshot>,
        applied: &AppliedState,
        donors: &Donors,
    ) -> Result<Self, NoBackup> {
        if !cx.is_durable() {
            return Err(NoBackup::InMemory);
        }
        let is_applied = |base: &&Snapshot| {
            applied.configuration().view > 0 && base.at.index <= applied.at().index
        };
        let (base, group) = base.filter(is_applied).zip(cx.group).ok_or(NoBackup::Behind)?;
        let may_lack_state = base.is_empty() && base.at.index > 0;
        if may_lack_state && donors.is_state_elsewhere(cx).ok_or(NoBackup::MayBeStateless)? {
            return Err(NoBackup::Stateless);
        }
        Ok(Self {
            group,
            level: applied.level(),
            snapshot: base.unspooled(),
            spooled: base.spooled(),
            indices: base.at.index + 1..=applied.at().index,
            first_position: base.position + 1,
            last_position: applied.position(),
        })
    }
}

impl Stored {
    /// Where the application's state begins in a snapshot, if `start` reaches that far.
    pub fn state_offset(start: &[u8]) -> Option<usize> {
        AppliedState::decode(start).map(|(_, length)| length)
    }

    /// Checks and takes in the snapshot and the entries of a [`BackupPlan`]. No entry stays in memory.
    /// The snapshot may end at its [`state_offset`](Self::state_offset), if the caller keeps the rest.
    ///
    /// # Errors
    /// They are damaged.
    pub fn load_backup(
        snapshot: Bytes,
        entries: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, InvalidStored> {
        let all_committed = State { commit: u64::MAX, ..State::default() };
        let mut stored = Self::replay(all_committed, Outset::at(Some(snapshot)), entries, |_| ())?;
        (stored.state.term, stored.state.commit) = (stored.last_term(), stored.last_index());
        Ok(stored)
    }

    /// The write that stores the snapshot, and makes `me` the only member of a new `group`, or
    /// `None` if there is no snapshot. It follows the entries that were loaded, which the caller
    /// stores first. `me` must be a fresh incarnation, and `group` be [`GroupId::restored`].
    ///
    /// Unlike [`recover`](Self::recover), this keeps nothing that leads to the old group, which may
    /// still run: the new one does not replace it, and dials none of its founders.
    pub fn restore(&self, me: &Member, group: GroupId) -> Option<Write> {
        let snapshot = self.snapshot.as_ref().map(|it| (it.at.index, it.unspooled()));
        let state = State { inherited_view: self.view()?.id, ..self.state.clone() };
        let write = self.go_on_alone(state, me, group, Origin::new(vec![me.clone()], None))?;
        Some(Write { snapshot, ..write })
    }
}

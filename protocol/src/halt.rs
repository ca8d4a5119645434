use crate::{GroupId, Level};

/// Why a member stops although nobody asked it to. It stops rather than differ from its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// Two groups of one name have met, and this member's [must stop](crate::standing).
    #[error(
        "two groups of one name have met, founded separately, and the other (id {winner}) goes on \
         in place of this one (id {ours}): start this member again, with an empty data directory \
         if it has one, and it joins the other"
    )]
    Superseded {
        /// This member's group.
        ours: GroupId,
        /// The group that goes on.
        winner: GroupId,
    },
    /// Its storage lacks what it once told the group, so it may have forgotten votes too.
    #[error(
        "the data directory is an old copy: the group has seen more from this member than it \
         holds; start with an empty directory, and the member rejoins its group"
    )]
    OldCopy,
    /// The group has admitted another process under this member's name.
    #[error("the group has admitted another process under this member's name")]
    Replaced,
    /// It was joining, and every member that had the application's state is gone.
    #[error("every member that had the group's state left before this member had fetched it")]
    NoDonor,
    /// The application resumes after a position that the group's log has never reached.
    #[error(
        "the application has a state as of position {after}, but the group's log ends at {last}: \
         that state is not this group's"
    )]
    AheadOfLog {
        /// The position that the application claims.
        after: u64,
        /// The last position in the log.
        last: u64,
    },
    /// The group has risen, or begun to rise, above the highest level that this member allows.
    #[error(
        "the group is at level {level}, and this member allows only level {highest}: start it \
         with a version and settings that allow level {level}"
    )]
    BelowLevel {
        /// The group's level.
        level: Level,
        /// The highest that this member allows.
        highest: Level,
    },
}

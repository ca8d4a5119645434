//! Why a member in another process did not do as asked.

use std::panic::{RefUnwindSafe, UnwindSafe};

use ordercast_protocol::Name;

use super::status::Status;
use crate::{Address, BackupError, InitError};

/// Why a [`Remote`](crate::Remote) did not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// There was no connection, or it was refused. [`kind`](Self::kind) tells the causes apart.
    #[error("cannot ask {address}: {cause}")]
    Unreachable {
        /// Where the member should be.
        address: Address,
        /// What went wrong.
        cause: String,
    },
    /// The member's view has no other member of that name.
    #[error("the member that was asked has no other member called {0} in its view")]
    NoSuchMember(Name),
    /// The request stands, but has not taken effect. The status says why.
    #[error("the removal has not taken effect, and needs a majority of the members: {0}")]
    Pending(Box<Status>),
    /// The member was not asked to retire, since its group could not have recorded that.
    #[error("the member is not ready, and retiring needs a majority of the members: {0}")]
    NotReady(Box<Status>),
    /// The member has stopped or soon will, but may still count as a voter.
    #[error(
        "{0} is leaving, but no other member that can be reached from here has a view without \
         it: ask one for its status, and if {0} is still listed, start it and retire it again"
    )]
    Unconfirmed(Name),
    /// The endpoint has no group of the name that was given. Or none was given, and it does not have
    /// exactly one.
    #[error("name one of the groups that are open there (--group): {}", list(open))]
    #[non_exhaustive]
    NoSuchGroup {
        /// The groups that it has.
        open: Vec<Name>,
    },
    /// The member takes this request only from its [operators](crate::EndpointConfig::operator).
    #[error("only an operator may do that, and this side has shown no operator's certificate")]
    Forbidden,
    /// The member has no data directory, cannot catch up with its group, is busy with other backups,
    /// or lacks the application's state.
    #[error("the member gives no backup, because {cause}")]
    #[non_exhaustive]
    NoBackup {
        /// What the member said.
        cause: String,
    },
    /// The backup could not be saved.
    #[error(transparent)]
    Backup(#[from] BackupError),
    /// A member was not made the leader, a voter or an observer.
    #[error("{cause}")]
    #[non_exhaustive]
    NotAppointed {
        /// What the member that was asked said.
        cause: String,
        /// Whether it may still happen.
        is_pending: bool,
    },
    /// The member has founded no group.
    #[error(transparent)]
    Init(#[from] InitError),
}

// It was released with these. The `io::Error` of a backup lacks them, but is only ever read.
impl UnwindSafe for RemoteError {}
impl RefUnwindSafe for RemoteError {}

/// What a [`RemoteError`] is about, for a caller that decides whether to try again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemoteErrorKind {
    /// Nothing answered, or the connection broke. The member may be down or restarting.
    Connection,
    /// Whatever listens there is not an ordercast member.
    Stranger,
    /// The member is of a release that cannot be asked this.
    Version,
    /// One side lacks the group key, or the two have different ones.
    Key,
    /// One side lacks a certificate, or does not accept the other's.
    Certificate,
    /// See [`RemoteError::Forbidden`].
    Forbidden,
    /// See [`RemoteError::NoSuchGroup`].
    NoSuchGroup,
    /// See [`RemoteError::NoSuchMember`].
    NoSuchMember,
    /// The group has no majority, or has not shown that it did as asked.
    Unsettled,
    /// See [`RemoteError::NoBackup`].
    NoBackup,
    /// See [`RemoteError::Backup`].
    Backup,
    /// The group's order, level or view rules the appointment out.
    Ineligible,
    /// See [`RemoteError::Init`].
    Init,
}

impl RemoteError {
    /// What this is about.
    pub fn kind(&self) -> RemoteErrorKind {
        use RemoteErrorKind::*;
        // `Unreachable` can gain no field, so its causes are known by their opening words.
        const OPENINGS: [(&str, RemoteErrorKind); 9] = [
            ("it does not speak the ordercast protocol", Stranger),
            ("it speaks wire version", Version),
            ("it has no group key", Key),
            ("it requires a group key", Key),
            ("the two sides have different group keys", Key),
            ("it has no certificate", Certificate),
            ("it speaks TLS", Certificate),
            ("its certificate", Certificate),
            ("it says that this side's certificate", Certificate),
        ];
        match self {
            Self::Unreachable { cause, .. } => {
                let known = OPENINGS.iter().find(|(opening, _)| cause.starts_with(opening));
                known.map_or(Connection, |(_, kind)| *kind)
            }
            Self::NoSuchMember(_) => NoSuchMember,
            Self::Pending(_) | Self::NotReady(_) | Self::Unconfirmed(_) => Unsettled,
            Self::NoSuchGroup { .. } => NoSuchGroup,
            Self::Forbidden => Forbidden,
            Self::NoBackup { .. } => NoBackup,
            Self::Backup(_) => Backup,
            Self::Init(_) => Init,
            Self::NotAppointed { is_pending: true, .. } => Unsettled,
            Self::NotAppointed { .. } => Ineligible,
        }
    }
}

fn list(names: &[Name]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(Name::as_str).collect();
    match names.len() {
        0 => "there is none".into(),
        1..=SHOWN => shown.join(", "),
        all => format!("{}, and {} more", shown.join(", "), all - SHOWN),
    }
}

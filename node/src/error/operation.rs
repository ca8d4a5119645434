//! Why a member is not ready, founds no group, or gives no history.

use ordercast_protocol::founding::Refusal;

use super::send::Stopped;
use crate::datadir::StoreFault;

/// Why a member is not in a group that can deliver, or has not caught up with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct NotReady {
    /// In words, for an operator.
    pub reason: String,
}

impl From<Stopped> for NotReady {
    fn from(stopped: Stopped) -> Self {
        Self { reason: stopped.to_string() }
    }
}

/// Why a member has not founded a group on request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InitError {
    /// It or another member knows a group, so there is nothing to do. The text says who.
    #[error("the member founds no group: {0}")]
    Founded(String),
    /// A member has not answered or pledged, or this one may not found. The text says who, and why.
    #[error("the member founds no group: {0}")]
    Refused(String),
    /// The member stopped first, perhaps just after it had founded one.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

impl From<Refusal> for InitError {
    fn from(refusal: Refusal) -> Self {
        let cause = refusal.to_string();
        if refusal.is_founded() { Self::Founded(cause) } else { Self::Refused(cause) }
    }
}

/// Why a [`History`](crate::History) gives no more messages.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HistoryError {
    /// The group has another order than consensus.
    #[error("only consensus keeps a log")]
    NoLog,
    /// The next message has been dropped from the log while this reader was on its way.
    #[error("the log no longer reaches back to this reader")]
    Overtaken,
    /// The disk has failed.
    #[error("cannot read the log: {0}")]
    Unreadable(StoreFault),
    /// The member stopped first.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

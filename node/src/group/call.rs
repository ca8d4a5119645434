//! What an application asks of its member's driver.

use ordercast_protocol::Name;
use tokio::sync::oneshot;

use super::Status;

/// A question from the application.
pub(crate) enum Call {
    Status(oneshot::Sender<Status>),
    Remove(Name, oneshot::Sender<bool>),
    Barrier(oneshot::Sender<bool>),
    /// Answered once the member is ready.
    Ready(oneshot::Sender<()>),
    Retire(oneshot::Sender<()>),
}

//! What an application asks of its member's driver.

use ordercast_protocol::{Level, Name};
use tokio::sync::oneshot;

use super::Status;

/// A question from the application.
pub(crate) enum Call {
    Status(oneshot::Sender<Status>),
    Remove(Name, oneshot::Sender<bool>),
    Barrier(oneshot::Sender<bool>),
    /// Answered once the member is ready.
    Ready(oneshot::Sender<()>),
    AllowLevel(Level, oneshot::Sender<()>),
    Retire(oneshot::Sender<()>),
}

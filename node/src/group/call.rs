//! What an application asks of its member's driver.

use ordercast_protocol::{Level, Name, Office};
use tokio::sync::oneshot;

use super::Status;
use crate::AppointError;

/// A question from the application.
pub(crate) enum Call {
    Status(oneshot::Sender<Status>),
    Remove(Name, oneshot::Sender<bool>),
    Barrier(oneshot::Sender<bool>),
    /// Answered once the member is ready.
    Ready(oneshot::Sender<()>),
    AllowLevel(Level, oneshot::Sender<()>),
    Retire(oneshot::Sender<()>),
    Appoint(Name, Office, oneshot::Sender<Result<(), AppointError>>),
}

//! What an application asks of its member's driver.

use ordercast_protocol::{Level, Name, Office, founding::Stance};
use ordercast_total::consensus::{Refill, Replay};
use tokio::sync::{mpsc, oneshot};

use super::Status;
use crate::{AppointError, InitError, Stopped, datadir::Stretch};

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
    /// With the number of members that are expected.
    Init(Option<usize>, oneshot::Sender<Result<(), InitError>>),
    Stance(oneshot::Sender<Stance>),
    /// The last step of an `Init`. It is answered with whether the member has founded a group.
    Found(oneshot::Sender<bool>),
    /// With the position to start after.
    Replay(u64, oneshot::Sender<Option<Box<Replay>>>),
    Refill(Box<Replay>, oneshot::Sender<Refilled>),
}

/// A replay, back from its layer.
pub(crate) struct Refilled {
    pub(crate) replay: Box<Replay>,
    pub(crate) outcome: Refill,
    /// Set if its next entries are only on the disk.
    pub(crate) stored: Option<Stretch>,
}

/// The way to a member's driver.
#[derive(Debug, Clone)]
pub(crate) struct Calls(pub(crate) mpsc::Sender<Call>);

impl Calls {
    pub(crate) async fn call<A>(
        &self,
        call: impl FnOnce(oneshot::Sender<A>) -> Call,
    ) -> Result<A, Stopped> {
        let (answer, answered) = oneshot::channel();
        self.0.send(call(answer)).await.map_err(|_| Stopped)?;
        answered.await.map_err(|_| Stopped)
    }
}

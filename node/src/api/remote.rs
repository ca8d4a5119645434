//! Asking a running member from outside its group, as `ordercast status` and `remove` do.

use std::time::Duration;

use ordercast_protocol::{Member, Name};
use tokio::time::{Instant, sleep};

use crate::{
    Address, Keyring, Status,
    tcp::{self, Reply, Request},
};

const REMOVAL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// A member in another process, reached at the address it listens on.
#[derive(Debug, Clone)]
pub struct Remote {
    address: Address,
    keys: Option<Keyring>,
}

/// Why a [`Remote`] did not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RemoteError {
    /// There was no connection, or it was refused.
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
}

impl Remote {
    /// The member at `address`. If its group has a key, so must the caller.
    pub fn new(address: Address, keys: Option<Keyring>) -> Self {
        Self { address, keys }
    }

    /// What the member holds back, and whom it waits for.
    ///
    /// # Errors
    /// It cannot be reached, or does not accept the key.
    pub async fn status(&self) -> Result<Status, RemoteError> {
        match self.ask(Request::Status).await? {
            Reply::Status(status) => Ok(*status),
            Reply::Removing(_) => Err(self.unreachable("it answered another question")),
        }
    }

    /// Has the group drop a member that is gone for good, and waits up to ten seconds for that.
    ///
    /// # Errors
    /// The member to ask cannot be reached, knows no such member, or has no majority.
    pub async fn remove(&self, name: &Name) -> Result<(), RemoteError> {
        let find = |status: &Status| -> Option<Option<Member>> {
            Some(status.view.as_ref()?.members.iter().find(|m| m.name == *name).cloned())
        };
        let before = find(&self.status().await?);
        if !matches!(self.ask(Request::Remove(name.clone())).await?, Reply::Removing(true)) {
            return Err(RemoteError::NoSuchMember(name.clone()));
        }
        let deadline = Instant::now() + REMOVAL;
        loop {
            let status = self.status().await?;
            // One that was alive after all may be back already, as another incarnation.
            if find(&status).is_some_and(|now| now.is_none() || Some(now) != before) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(RemoteError::Pending(Box::new(status)));
            }
            sleep(POLL).await;
        }
    }

    async fn ask(&self, request: Request) -> Result<Reply, RemoteError> {
        let reply = tcp::ask(&self.address, self.keys.clone(), request).await;
        reply.map_err(|refusal| self.unreachable(refusal))
    }

    fn unreachable(&self, cause: impl ToString) -> RemoteError {
        RemoteError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

//! Asking a running member from outside its group, as `ordercast status`, `remove` and `retire` do.

use std::time::Duration;

use ordercast_protocol::{MAX_MEMBERS, Member, Name, View};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    Address, Keyring, Status,
    endpoint::{self, Reply, Request, Settings},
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
    /// The member was not asked to retire, since its group could not have recorded that.
    #[error("the member is not ready, and retiring needs a majority of the members: {0}")]
    NotReady(Box<Status>),
    /// The member has stopped or soon will, but may still count as a voter.
    #[error(
        "{0} is leaving, but no other member that can be reached from here has a view without \
         it: ask one for its status, and if {0} is still listed, start it and retire it again"
    )]
    Unconfirmed(Name),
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
            _ => Err(self.unreachable("it answered another question")),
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

    /// Has the member give up its place and its vote, and stop. This then waits up to ten seconds
    /// until another member, asked where this one reaches it, has a view without it.
    ///
    /// # Errors
    /// The member cannot be reached or is not ready, or no other confirms that it has gone.
    pub async fn retire(&self) -> Result<Name, RemoteError> {
        let status = self.status().await?;
        let Some(view) = status.view.clone().filter(|_| status.ready) else {
            return Err(RemoteError::NotReady(Box::new(status)));
        };
        let Reply::Retiring(addresses) = self.ask(Request::Retire).await? else {
            return Err(self.unreachable("it answered another question"));
        };
        let (own, others): (Vec<_>, Vec<_>) =
            view.members.into_iter().partition(|member| member.name == status.name);
        let mut witnesses: JoinSet<_> = (addresses.into_iter().take(MAX_MEMBERS))
            .map(|address| Self::new(address, self.keys.clone()).sees_go(own.clone(), view.id))
            .collect();
        let is_confirmed =
            matches!(timeout(REMOVAL, witnesses.join_next()).await, Ok(Some(Ok(()))));
        match is_confirmed || others.is_empty() {
            true => Ok(status.name),
            false => Err(RemoteError::Unconfirmed(status.name)),
        }
    }

    /// Ends once this member has a view, later than `since`, without `leavers`.
    async fn sees_go(self, leavers: Vec<Member>, since: u64) {
        let shows_it =
            |view: View| view.id > since && !leavers.iter().any(|it| view.members.contains(it));
        while !self.status().await.is_ok_and(|status| status.view.is_some_and(shows_it)) {
            sleep(POLL).await;
        }
    }

    async fn ask(&self, request: Request) -> Result<Reply, RemoteError> {
        let settings = Settings { keys: self.keys.clone(), ..Settings::default() };
        let reply = endpoint::ask(&self.address, &settings, request).await;
        reply.map_err(|refusal| self.unreachable(refusal))
    }

    fn unreachable(&self, cause: impl ToString) -> RemoteError {
        RemoteError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

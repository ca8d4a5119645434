//! Asking a running member from outside its group, as the operator's commands do.

use std::{io, path::Path, time::Duration};

use ordercast_protocol::{MAX_MEMBERS, Member, Name, Office, View, founding};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    remote_error::RemoteError,
    requests::{APPOINTMENT_WAIT, BACKUP_WAIT, INIT_WAIT, Reply, Request},
    status::Status,
};
use crate::{
    Address, Backup, Keyring, Progress, Tls,
    datadir::Draft,
    endpoint::{self, Download, Refusal, Settings, wire::Answer},
};

const REMOVAL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// A member in another process, reached at the address it listens on.
#[derive(Debug, Clone)]
pub struct Remote {
    address: Address,
    group: Option<Name>,
    settings: Settings,
}

// Its settings hide this from the compiler, but no panic can leave them half changed.
impl std::panic::UnwindSafe for Remote {}
impl std::panic::RefUnwindSafe for Remote {}

impl Remote {
    /// The member at `address`. If its group has a key, so must the caller.
    pub fn new(address: Address, keys: Option<Keyring>) -> Self {
        let mut settings = Settings::default();
        settings.credentials.keys = keys;
        Self { address, group: None, settings }
    }

    /// A fellow member, as this one dials it.
    pub(super) fn with(address: Address, group: Name, settings: Settings) -> Self {
        Self { address, group: Some(group), settings }
    }

    /// Connects with TLS. With a key too, it uses that if the member has no certificate.
    #[must_use]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.credentials.tls = Some(tls);
        self
    }

    /// Says which group is meant, as is needed if the member's endpoint has several.
    #[must_use]
    pub fn group(self, name: Name) -> Self {
        Self { group: Some(name), ..self }
    }

    /// The groups that are open on the member's endpoint.
    ///
    /// # Errors
    /// It cannot be reached, or does not admit the caller.
    pub async fn groups(&self) -> Result<Vec<Name>, RemoteError> {
        match (Self { group: None, ..self.clone() }).status().await {
            Ok(status) => Ok(vec![status.group]),
            Err(RemoteError::NoSuchGroup { open }) => Ok(open),
            Err(error) => Err(error),
        }
    }

    /// What the member holds back, and whom it waits for.
    ///
    /// # Errors
    /// It cannot be reached, does not admit the caller, or has no such group.
    pub async fn status(&self) -> Result<Status, RemoteError> {
        match self.ask(Request::Status).await? {
            // Wire 1 cannot name a group, so its member answers for the one that it has.
            Reply::Status(status) if self.group.as_ref().is_some_and(|it| *it != status.group) => {
                Err(RemoteError::NoSuchGroup { open: vec![status.group] })
            }
            Reply::Status(status) => Ok(*status),
            _ => Err(self.unreachable("it answered another question")),
        }
    }

    /// Has the member do as [`Sender::init`](crate::Sender::init) does.
    ///
    /// # Errors
    /// It has founded no group, or cannot be reached.
    pub async fn init(&self, expected: Option<usize>) -> Result<(), RemoteError> {
        match self.ask_for_data(Request::Init(expected), INIT_WAIT).await?.0 {
            Reply::Founded => Ok(()),
            Reply::NotFounded(cause) => Err(cause.into()),
            _ => Err(self.unreachable("it answered another question")),
        }
    }

    /// An error is in words that do not name the address.
    pub(super) async fn pledge(
        &self,
        question: founding::Question,
    ) -> Result<founding::Answer, String> {
        match self.ask(Request::Pledge(question)).await {
            Ok(Reply::Pledge(answer)) => Ok(answer),
            Ok(Reply::NoPledge(cause)) | Err(RemoteError::Unreachable { cause, .. }) => Err(cause),
            Ok(_) => Err("it answered another question".into()),
            Err(RemoteError::NoSuchGroup { .. }) => Err("it has no group of this name".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Has the group drop a member that is gone for good, and waits up to ten seconds for that.
    ///
    /// # Errors
    /// The member to ask cannot be reached, knows no such member, or has no majority.
    pub async fn remove(&self, name: &Name) -> Result<(), RemoteError> {
        let find = |status: &Status| -> Option<Option<Member>> {
            Some(status.view.as_ref()?.find(name).cloned())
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
        let own = view.find(&status.name).cloned();
        let is_last_voter = view.members.iter().all(|member| member.name == status.name);
        let mut witnesses: JoinSet<_> = (addresses.into_iter().take(MAX_MEMBERS))
            .map(|address| Self { address, ..self.clone() }.group(status.group.clone()))
            .map(|witness| witness.sees_go(own.clone(), view.id))
            .collect();
        let is_confirmed =
            matches!(timeout(REMOVAL, witnesses.join_next()).await, Ok(Some(Ok(()))));
        match is_confirmed || is_last_voter {
            true => Ok(status.name),
            false => Err(RemoteError::Unconfirmed(status.name)),
        }
    }

    /// Has the member do as [`Sender::transfer`](crate::Sender::transfer) does.
    ///
    /// # Errors
    /// The member to ask cannot be reached, or `name` cannot lead or does not yet.
    pub async fn transfer(&self, name: &Name) -> Result<(), RemoteError> {
        self.appoint(name, Office::Leader).await
    }

    /// Has the member do as [`Sender::promote`](crate::Sender::promote) does.
    ///
    /// # Errors
    /// The member to ask cannot be reached, or `name` cannot have a vote or has none yet.
    pub async fn promote(&self, name: &Name) -> Result<(), RemoteError> {
        self.appoint(name, Office::Voter).await
    }

    /// Has the member do as [`Sender::demote`](crate::Sender::demote) does.
    ///
    /// # Errors
    /// The member to ask cannot be reached, or `name` is the last voter or still is one.
    pub async fn demote(&self, name: &Name) -> Result<(), RemoteError> {
        self.appoint(name, Office::Observer).await
    }

    async fn appoint(&self, name: &Name, office: Office) -> Result<(), RemoteError> {
        match self.ask_for_data(Request::Appoint(name.clone(), office), APPOINTMENT_WAIT).await?.0 {
            Reply::Appointed => Ok(()),
            Reply::NotAppointed { cause, is_pending } => {
                let cause = format!("cannot make {name} {office}: {cause}");
                Err(RemoteError::NotAppointed { cause, is_pending })
            }
            _ => Err(self.unreachable("it answered another question")),
        }
    }

    /// Copies a durable group's snapshot and retained log to `file`, with at least all that any
    /// member had delivered before this call. The group goes on meanwhile.
    ///
    /// Only its owner can read the file. It takes the place of an existing one once it is whole and
    /// durable, so an error or a cancellation leaves that as it was. `progress` is called on another
    /// thread.
    ///
    /// # Errors
    /// The member cannot be reached, has no data directory, or cannot catch up with its group in ten
    /// seconds. Or the caller is no operator, or the file cannot be written.
    pub async fn backup(
        &self,
        file: impl AsRef<Path>,
        progress: impl FnMut(Progress) + Send + 'static,
    ) -> Result<Backup, RemoteError> {
        let draft = Draft::create(file.as_ref(), progress).await?;
        let mut download = match self.ask_for_data(Request::Backup, BACKUP_WAIT).await? {
            (Reply::Backup, download) => download,
            (Reply::NoBackup(cause), _) => return Err(RemoteError::NoBackup { cause }),
            _ => return Err(self.unreachable("it answered another question")),
        };
        let broken = |cause: io::Error| {
            self.unreachable(format!(
                "the backup broke off, and the member's log may say why: {cause}"
            ))
        };
        while let Some(chunk) = download.next_chunk().await.map_err(broken)?
            && draft.push(chunk).await
        {}
        Ok(draft.finish().await?)
    }

    /// Ends once this member has a view, later than `since`, without `leaver`.
    async fn sees_go(self, leaver: Option<Member>, since: u64) {
        let shows_it =
            |view: View| view.id > since && leaver.iter().all(|it| view.find(&it.name) != Some(it));
        while !self.status().await.is_ok_and(|status| status.view.is_some_and(shows_it)) {
            sleep(POLL).await;
        }
    }

    async fn ask(&self, request: Request) -> Result<Reply, RemoteError> {
        Ok(self.ask_for_data(request, Duration::ZERO).await?.0)
    }

    /// Also gives what follows the reply, which the member may take `delay` to give.
    async fn ask_for_data(
        &self,
        request: Request,
        delay: Duration,
    ) -> Result<(Reply, Download), RemoteError> {
        let encode = |wire| request.encode(wire).ok_or(Refusal::TooOld(wire as u8));
        let asked =
            endpoint::ask(&self.address, &self.settings, (self.group.clone(), delay), encode);
        let (wire, reply, rest) = match asked.await.map_err(|refusal| self.unreachable(refusal))? {
            (wire, Answer::Reply(reply), rest) => (wire, reply, rest),
            (_, Answer::Groups(open), _) => return Err(RemoteError::NoSuchGroup { open }),
        };
        match Reply::decode(wire, &reply).map_err(|error| self.unreachable(error))? {
            Reply::Forbidden => Err(RemoteError::Forbidden),
            Reply::Unsupported => Err(self.unreachable(Refusal::TooOld(wire as u8))),
            reply => Ok((reply, rest)),
        }
    }

    fn unreachable(&self, cause: impl ToString) -> RemoteError {
        RemoteError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

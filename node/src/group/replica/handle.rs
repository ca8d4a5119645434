//! What an application can do with a replica of either kind.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use ordercast_replica::driver::{Stop, Support};
use tokio::{sync::watch, time::timeout};

use super::{
    copy::{self, Copy, Shared, lock},
    events::Events,
    progress::{Announcer, Progress},
};
use crate::{
    Config, Receiver, ReplicaError, Sender, StartError, Stopped,
    datadir::{Preview, Spooler, divergence},
    error::require,
    group::{bulletin::Bulletin, handoff::RawEvent},
};

/// How long a member that leaves waits for its locks to be released. After that they lapse.
const RELEASE: Duration = Duration::from_millis(300);

/// `C` is the `replica` crate's copy of the machine, which the replica's thread shares.
pub(super) struct Handle<C> {
    presence: Arc<Presence>,
    pub(super) copy: Arc<Shared<C>>,
    pub(super) bulletin: Arc<Bulletin>,
    pub(super) progress: watch::Receiver<Progress>,
}

/// Makes the member leave once the application holds nothing of it.
struct Presence {
    sender: Sender<()>,
    /// Each claim on a lock listens, until it has been released.
    is_leaving: watch::Sender<bool>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.sender.leave();
    }
}

/// What a member must know of its machine before it starts.
pub(super) struct Tenant<V> {
    pub(super) support: Support,
    /// `None` for a machine that has applied commands already.
    pub(super) founding_state: Option<Bytes>,
    pub(super) vetter: V,
}

/// A member whose events nobody takes yet.
pub(super) struct Started {
    sender: Sender<()>,
    receiver: Receiver<()>,
    pub(super) bulletin: Arc<Bulletin>,
    spooler: Arc<Spooler>,
    data_dir: Option<PathBuf>,
}

impl Started {
    pub(super) async fn new(
        mut config: Config,
        tenant: Tenant<impl FnMut(&RawEvent) -> Result<(), Stop> + Send + 'static>,
    ) -> Result<Self, StartError> {
        let needs = "a state machine needs a total order: sequencer, vote or consensus";
        require(config.order.is_total(), needs)?;
        let (bulletin, vetter) =
            (Arc::new(Bulletin::new(tenant.support.clone())), Mutex::new(tenant.vetter));
        let spooler = Spooler::new(config.data_dir.as_deref());
        let settings = &mut config.application;
        settings.has_state = Some(true);
        settings.founding_state = tenant.founding_state;
        settings.safe_here = true;
        settings.bulletin = Some(bulletin.clone());
        settings.spooler = Some(spooler.clone());
        settings.vet = Some(Arc::new(move |preview| {
            let verdict = match preview {
                Preview::Event(event) => lock(&vetter)(event),
                Preview::Outset(snapshot) => tenant.support.check_snapshot(snapshot),
            };
            Ok(verdict.map_err(ReplicaError::of)?)
        }));
        let data_dir = config.data_dir.clone();
        let (sender, receiver) = config.start().await?;
        Ok(Self { sender, receiver, bulletin, spooler, data_dir })
    }

    /// Starts the thread on which `serve` takes the events, until the member stops.
    pub(super) fn serve<C: Copy>(
        self,
        copy: C,
        serve: impl FnOnce(&mut Events<C>, &Announcer) -> Result<(), ReplicaError> + Send + 'static,
    ) -> Result<Handle<C>, StartError> {
        let Self { sender, receiver, bulletin, spooler, data_dir } = self;
        let (announcer, progress) = Announcer::new(copy.position());
        bulletin.set_applied(copy.position());
        let copy = Arc::new(Shared::new(copy));
        let (theirs, services) = (copy.clone(), (bulletin.clone(), spooler));
        let work = move || {
            let mut events = Events::new(receiver, theirs, services);
            let outcome = serve(&mut events, &announcer);
            if let Err(error) = &outcome {
                tracing::error!("the replica stops: {error}");
                data_dir.iter().for_each(|directory| mark_if_diverged(directory, error));
                // Going on would pass barriers, and answer requests for a state that is behind or wrong.
                events.abandon();
            }
            // Once it has heard of the end, the application holds the machine alone.
            drop(events);
            announcer.end(outcome);
        };
        copy::spawn("ordercast-replica", work).map_err(ReplicaError::of_thread)?;
        let presence = Arc::new(Presence { sender, is_leaving: watch::Sender::new(false) });
        Ok(Handle { presence, copy, bulletin, progress })
    }
}

/// The member still holds the lock on `directory`.
fn mark_if_diverged(directory: &Path, error: &ReplicaError) {
    if matches!(error, ReplicaError::Differs { .. } | ReplicaError::Disputed { .. })
        && let Err(cause) = divergence::mark(directory, error)
    {
        tracing::error!("cannot mark {} as diverged, so empty it: {cause}", directory.display());
    }
}

/// Runs the application's code for a start, away from the runtime.
pub(super) async fn prepare<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Stop> + Send + 'static,
) -> Result<T, ReplicaError> {
    match tokio::task::spawn_blocking(work).await.map_err(|it| it.try_into_panic()) {
        Ok(prepared) => prepared.map_err(ReplicaError::of),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(ReplicaError::Aborted),
    }
}

impl<C> Handle<C> {
    pub(super) fn sender(&self) -> &Sender<()> {
        &self.presence.sender
    }

    pub(super) fn watch_leaving(&self) -> watch::Receiver<bool> {
        self.presence.is_leaving.subscribe()
    }

    /// Whether only the claims on locks keep the member in its group. Each of them has one handle.
    pub(super) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.presence) <= self.presence.is_leaving.receiver_count()
    }

    /// Releases the locks, and then starts to leave.
    pub(super) async fn leave(&self, retires: bool) {
        let presence = self.presence.clone();
        presence.is_leaving.send_replace(true);
        let leave = async move {
            _ = timeout(RELEASE, presence.is_leaving.closed()).await;
            // If the member has stopped, `stopped` says why.
            if retires { _ = presence.sender.retire().await } else { presence.sender.leave() }
        };
        // The caller may be at work under one of the locks, and be cancelled when that is lost.
        if self.presence.is_leaving.is_closed() { leave.await } else { drop(tokio::spawn(leave)) }
    }

    pub(super) async fn until(&self, holds: impl Fn(&Progress) -> bool) -> Result<(), Stopped> {
        let mut progress = self.progress.clone();
        let progress = progress.wait_for(|it| it.end.is_some() || holds(it)).await;
        progress.is_ok_and(|it| it.end.is_none()).then_some(()).ok_or(Stopped)
    }

    pub(super) async fn stopped(&self) -> Result<(), ReplicaError> {
        let mut progress = self.progress.clone();
        let end = progress.wait_for(|it| it.end.is_some()).await.ok().and_then(|it| it.end.clone());
        end.unwrap_or(Err(ReplicaError::Aborted))
    }
}

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        Self {
            presence: self.presence.clone(),
            copy: self.copy.clone(),
            bulletin: self.bulletin.clone(),
            progress: self.progress.clone(),
        }
    }
}

/// The methods of a type that has a machine `M`, and a [`Handle`] in its field `handle`.
macro_rules! common_methods {
    () => {
        /// Looks at this member's copy, which may lag. Call [`barrier`](Self::barrier) first for a
        /// linearizable read.
        ///
        /// This blocks while the machine is at work. If any of its methods is slow, use
        /// [`read_at`](Self::read_at) with position 0, which waits without blocking the runtime.
        ///
        /// # Panics
        /// If the state machine has panicked, or a restore has failed halfway. It may then be in any state.
        pub fn read<R>(&self, look: impl FnOnce(&M) -> R) -> R {
            self.handle.copy.read_blocking(|copy| look(copy.machine()))
        }

        /// The last position that this copy holds. After a command or a read, it is one that includes
        /// what the caller saw, to be passed to [`read_at`](Self::read_at) at any member.
        pub fn position(&self) -> u64 {
            self.handle.bulletin.applied()
        }

        /// Looks at this member's copy once it holds `position`. It sends nothing, and it waits for as
        /// long as that takes.
        ///
        /// # Errors
        /// The replica stopped first.
        pub async fn read_at<R>(
            &self,
            position: u64,
            look: impl FnOnce(&M) -> R,
        ) -> Result<R, $crate::Stopped> {
            self.handle.until(|progress| progress.position >= position).await?;
            self.handle.copy.read(|copy| look(copy.machine())).await
        }

        /// Waits until `look` finds something in this member's copy. It looks now and after changes, but
        /// not after each command, so it may miss a state that passes quickly. Cancel-safe.
        ///
        /// # Errors
        /// The replica stopped first.
        pub async fn wait_for<R>(
            &self,
            mut look: impl FnMut(&M) -> Option<R>,
        ) -> Result<R, $crate::Stopped> {
            // Before that, the machine is only what this process was started with.
            self.joined().await?;
            let mut changes = self.changes();
            loop {
                if let Some(found) = self.handle.copy.read(|copy| look(copy.machine())).await? {
                    return Ok(found);
                }
                changes.next().await?;
            }
        }

        /// Tells of the changes to this copy from now on.
        pub fn changes(&self) -> $crate::Changes {
            $crate::Changes::new(self.handle.progress.clone())
        }

        /// Waits until this copy has applied all that any member had applied before the call.
        ///
        /// # Errors
        /// The order is neither consensus nor safe, or the member stopped.
        pub async fn barrier(&self) -> Result<(), $crate::BarrierError> {
            self.handle.sender().barrier().await
        }

        /// Waits until this member is in the group, and has been given the group's state if it joined.
        /// A durable member may still be replaying its log, which [`ready`](Self::ready) waits for.
        ///
        /// # Errors
        /// The member stopped first. [`stopped`](Self::stopped) says why.
        pub async fn joined(&self) -> Result<(), $crate::Stopped> {
            self.handle.until(|progress| progress.is_inside).await
        }

        /// Waits until this member has stopped. A service should watch this, and end when it fails.
        ///
        /// # Errors
        /// It stopped without being asked to, for this reason.
        pub async fn stopped(&self) -> Result<(), $crate::ReplicaError> {
            self.handle.stopped().await
        }

        /// See [`Sender::status`](crate::Sender::status).
        ///
        /// # Errors
        /// The member has stopped.
        pub async fn status(&self) -> Result<$crate::Status, $crate::Stopped> {
            self.handle.sender().status().await
        }

        /// See [`Sender::readiness`](crate::Sender::readiness).
        ///
        /// # Errors
        /// It is not ready, for this reason.
        pub async fn readiness(&self) -> Result<(), $crate::NotReady> {
            self.handle.sender().readiness().await
        }

        /// See [`Sender::init`](crate::Sender::init).
        ///
        /// # Errors
        /// It has founded no group, unless it has stopped.
        pub async fn init(&self, expected: Option<usize>) -> Result<(), $crate::InitError> {
            self.handle.sender().init(expected).await
        }

        /// See [`Sender::remove`](crate::Sender::remove).
        ///
        /// # Errors
        /// This member has stopped.
        pub async fn remove(&self, member: &$crate::Name) -> Result<bool, $crate::Stopped> {
            self.handle.sender().remove(member).await
        }

        /// See [`Sender::watch_leader`](crate::Sender::watch_leader).
        pub fn watch_leader(&self) -> $crate::LeaderWatch {
            self.handle.sender().watch_leader()
        }

        /// See [`Sender::transfer`](crate::Sender::transfer).
        ///
        /// # Errors
        /// It cannot lead, or does not yet.
        pub async fn transfer(&self, member: &$crate::Name) -> Result<(), $crate::AppointError> {
            self.handle.sender().transfer(member).await
        }

        /// See [`Sender::promote`](crate::Sender::promote).
        ///
        /// # Errors
        /// It cannot have a vote, or has none yet.
        pub async fn promote(&self, member: &$crate::Name) -> Result<(), $crate::AppointError> {
            self.handle.sender().promote(member).await
        }

        /// See [`Sender::demote`](crate::Sender::demote).
        ///
        /// # Errors
        /// It is the last voter, or still is one.
        pub async fn demote(&self, member: &$crate::Name) -> Result<(), $crate::AppointError> {
            self.handle.sender().demote(member).await
        }

        /// See [`Sender::allow_level`](crate::Sender::allow_level).
        ///
        /// # Errors
        /// This member has stopped.
        pub async fn allow_level(&self, level: $crate::Level) -> Result<(), $crate::Stopped> {
            self.handle.sender().allow_level(level).await
        }

        /// See [`Sender::local_addr`](crate::Sender::local_addr).
        pub fn local_addr(&self) -> std::net::SocketAddr {
            self.handle.sender().local_addr()
        }

        /// Releases the locks that are held through this member, and leaves the group, within five
        /// seconds.
        ///
        /// # Errors
        /// The replica had stopped already, for this reason.
        pub async fn leave(&self) -> Result<(), $crate::ReplicaError> {
            self.handle.leave(false).await;
            self.stopped().await
        }

        /// Leaves the group for good. See [`Sender::retire`](crate::Sender::retire).
        ///
        /// # Errors
        /// The replica had stopped already, for this reason.
        pub async fn retire(&self) -> Result<(), $crate::ReplicaError> {
            self.handle.leave(true).await;
            self.stopped().await
        }
    };
}
pub(super) use common_methods;

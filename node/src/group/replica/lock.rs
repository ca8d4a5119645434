//! The holder's side of [`Locks`]: it waits its turn, renews its lease, and knows when to stop.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::versioned::Replicated;
use crate::group::LONGEST_TIMEOUT;
use crate::{
    CommandError, Embeds, Stopped,
    locks::{Command, Locks, Standing},
    random,
};

const SHORTEST_TERM: Duration = Duration::from_millis(100);
/// The most by which one wrong clock, and the differences among the others, put the agreed time ahead.
const LARGEST_MARGIN: Duration = Duration::from_millis(1250);
/// How long one attempt to join or leave a queue waits, however short the term is.
const ATTEMPT: Duration = Duration::from_secs(5);

/// After so many grants in a row that came too late, a claim would only keep others waiting.
const MOST_LATE_GRANTS: u32 = 8;

/// Holds a lock, and has its lease renewed. Dropping it releases the lock.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard {
    token: u64,
    hold: watch::Receiver<Hold>,
}

/// Why a lock was not taken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// No lease that short could be renewed in time.
    #[error("a lease needs a term of at least {} ms, and of twice the time that a command takes", SHORTEST_TERM.as_millis())]
    TermTooShort,
    /// Too many wait for it already.
    #[error("the lock has {} claims already", Locks::MAX_CLAIMS)]
    Crowded,
    /// The group does not take the command that asks for it.
    #[error(transparent)]
    Refused(CommandError),
    /// [`Embeds::unwrap`] found no output of the locks.
    #[error("the machine did not pass on the output of its locks")]
    NoOutput,
    /// The member is leaving, or has stopped.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

#[derive(Debug, Clone)]
enum Hold {
    Waiting,
    Failed(LockError),
    /// Once `until` has passed, it is never moved.
    Granted {
        token: u64,
        until: Instant,
    },
}

impl Hold {
    /// When it ends, unless it has.
    fn end(&self) -> Option<Instant> {
        let Self::Granted { until, .. } = self else { return None };
        (Instant::now() < *until).then_some(*until)
    }

    /// Moves the end, unless that has passed. Returns whether it did.
    fn end_at(&mut self, end: Instant) -> bool {
        let is_live = self.end().is_some();
        if let Self::Granted { until, .. } = self
            && is_live
        {
            *until = end;
        }
        is_live
    }
}

impl LockGuard {
    /// The fencing token. Send it with every write, and have the resource refuse a token that is lower
    /// than one it has seen. Only that keeps out a holder that has been paused past its lease.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the lease surely lasts yet, by this process's monotonic clock. Once this is false, it
    /// stays so.
    pub fn is_held(&self) -> bool {
        self.hold.borrow().end().is_some()
    }

    /// Waits until the lease is in doubt, or the member leaves. Cancel-safe.
    pub async fn lost(&self) {
        let mut hold = self.hold.clone();
        loop {
            let Some(end) = hold.borrow_and_update().end() else { return };
            if let Ok(Err(_)) = timeout_at(end, hold.changed()).await {
                sleep_until(end).await;
            }
        }
    }
}

impl<M: Embeds<Locks, Command: Send + Sync>> Replicated<M> {
    /// Waits its turn for the lock called `name`, through any failover. If this member dies or is cut
    /// off, the lock passes on `term` after its last renewal.
    ///
    /// The lease is renewed four times in a term. The guard gives up a quarter of the term early, or
    /// 1.25 s if that is less, so that clocks may differ by that much. A term of five seconds or more
    /// thus outlasts an election, and allows for one wrong clock.
    ///
    /// Cancel-safe: dropping the future gives up the place in the queue.
    ///
    /// # Errors
    /// The lock cannot be asked for, or the member is leaving.
    pub async fn lock(
        &self,
        name: impl Into<String>,
        term: Duration,
    ) -> Result<LockGuard, LockError> {
        self.claim(name.into(), term, false).await
    }

    /// Runs `task` while this member holds the [lock](Self::lock) called `name`, and gives it the
    /// token. If every member calls this, the task runs on one at a time.
    ///
    /// The task is dropped as soon as its lease is in doubt, and is never polled after that. This then
    /// waits its turn to start it again. When the task ends, the lock passes on and this returns.
    ///
    /// # Errors
    /// The lock cannot be asked for, or the member is leaving.
    pub async fn run_singleton<F: Future>(
        &self,
        name: impl Into<String>,
        term: Duration,
        mut task: impl FnMut(u64) -> F,
    ) -> Result<F::Output, LockError> {
        let name = name.into();
        loop {
            let guard = self.claim(name.clone(), term, true).await?;
            if !guard.is_held() {
                continue;
            }
            // These are dropped before the guard, and so before the release.
            let (mut lost, mut task) = (pin!(guard.lost()), pin!(task(guard.token)));
            // After a pause of the process, the task may be woken before the timer is.
            let step = poll_fn(|cx| match lost.as_mut().poll(cx).is_pending() && guard.is_held() {
                true => task.as_mut().poll(cx).map(Some),
                false => Poll::Ready(None),
            });
            if let Some(output) = step.await {
                return Ok(output);
            }
        }
    }

    async fn claim(
        &self,
        lock: String,
        term: Duration,
        is_supervised: bool,
    ) -> Result<LockGuard, LockError> {
        let is_leaving = self.handle.watch_leaving();
        if term < SHORTEST_TERM {
            return Err(LockError::TermTooShort);
        } else if *is_leaving.borrow() {
            return Err(Stopped.into());
        }
        let (keeper_hold, mut hold) = watch::channel(Hold::Waiting);
        let (replica, ticket, term) = (self.clone(), random(), term.min(LONGEST_TIMEOUT));
        let keeper =
            Keeper { replica, lock, ticket, term, hold: keeper_hold, is_in_doubt: false.into() };
        tokio::spawn(keeper.run(is_leaving, is_supervised));
        let outcome = hold.wait_for(|it| !matches!(it, Hold::Waiting)).await.map(|it| it.clone());
        match outcome {
            Ok(Hold::Granted { token, .. }) => Ok(LockGuard { token, hold }),
            Ok(Hold::Failed(cause)) => Err(cause),
            _ => Err(Stopped.into()),
        }
    }
}

type Request<'a> = Pin<Box<dyn Future<Output = Result<Option<Standing>, LockError>> + Send + 'a>>;

/// The task that looks after one claim.
struct Keeper<M: Embeds<Locks>> {
    replica: Replicated<M>,
    lock: String,
    ticket: u64,
    term: Duration,
    hold: watch::Sender<Hold>,
    /// A request has had no outcome. It may make a claim at any later time.
    is_in_doubt: AtomicBool,
}

impl<M: Embeds<Locks, Command: Send + Sync>> Keeper<M> {
    /// `is_supervised` says that the guard will be dropped once it has lost, and its work with it.
    async fn run(self, mut is_leaving: watch::Receiver<bool>, is_supervised: bool) {
        let mut request = None;
        let keep = async {
            match self.acquire(&mut request).await {
                Ok((token, asked)) => self.renew(token, asked).await,
                Err(cause) => drop(self.hold.send_replace(Hold::Failed(cause))),
            }
            // Whoever holds the guard may still be stopping, and has the margin for that.
            self.revoke();
            std::future::pending().await
        };
        tokio::select! {
            () = keep => {}
            () = self.hold.closed() => {}
            _ = is_leaving.wait_for(|is_leaving| *is_leaving) => {}
        }
        self.revoke();
        if is_supervised {
            self.hold.closed().await;
        }
        self.release(request, &is_leaving).await;
    }

    /// Tries for as long as the claim could last, unless the member is to go.
    async fn release(&self, request: Option<Request<'_>>, is_leaving: &watch::Receiver<bool>) {
        let (lock, ticket, end) = (&self.lock, self.ticket, Instant::now() + self.term);
        let attempt = || {
            self.execute(Command::Release { lock: lock.clone(), ticket }, Instant::now() + ATTEMPT)
        };
        // A request that has to be sent again falls behind this attempt, so another must follow it.
        if let Some(request) = request {
            _ = tokio::join!(biased; request, attempt());
        }
        let is_to_go = || *is_leaving.borrow() || self.replica.handle.is_abandoned();
        let may_last = || Instant::now() < end || self.is_in_doubt.load(Relaxed);
        while attempt().await == Ok(None) && may_last() && !is_to_go() {}
    }

    /// Gives the token, and when the lease that goes with it was asked for. If this is cancelled, it
    /// leaves a command that has no outcome yet in `request`.
    async fn acquire<'a>(
        &'a self,
        request: &mut Option<Request<'a>>,
    ) -> Result<(u64, Instant), LockError> {
        let (lock, ticket, term) = (&self.lock, self.ticket, self.term);
        let own_token =
            |machine: &M| machine.part().holder(lock).filter(|it| it.ticket == ticket)?.token;
        let mut late_grants = 0;
        while late_grants < MOST_LATE_GRANTS {
            let (asked, acquire) =
                (Instant::now(), Command::Acquire { lock: lock.clone(), ticket, term });
            let standing = request.insert(Box::pin(self.execute(acquire, asked + ATTEMPT))).await;
            *request = None;
            let token = match standing? {
                Some(Standing::Held(token)) => Some(token),
                Some(Standing::Crowded) => return Err(LockError::Crowded),
                Some(_) => {
                    let granted = timeout_at(asked + term / 4, self.replica.wait_for(own_token));
                    granted.await.ok().transpose()?
                }
                None => None,
            };
            // With less than this left, the first renewal could come too late.
            if let Some(token) = token.filter(|_| asked.elapsed() < term / 2) {
                return Ok((token, asked));
            }
            late_grants = if token.is_some() { late_grants + 1 } else { 0 };
        }
        Err(LockError::TermTooShort)
    }

    /// Returns once the lease is in doubt.
    async fn renew(&self, token: u64, mut asked: Instant) {
        let (lock, ticket, term) = (&self.lock, self.ticket, self.term);
        // The holder counts from before it asked, and the group from no earlier than that.
        let trusted = term - LARGEST_MARGIN.min(term / 4);
        self.hold.send_replace(Hold::Granted { token, until: asked + trusted });
        loop {
            sleep_until(asked + term / 4).await;
            let until = std::mem::replace(&mut asked, Instant::now()) + trusted;
            let standing =
                self.execute(Command::Renew { lock: lock.clone(), ticket, term }, until).await;
            if standing != Ok(Some(Standing::Held(token)))
                || !self.hold.send_if_modified(|hold| hold.end_at(asked + trusted))
            {
                return;
            }
        }
    }

    fn revoke(&self) {
        self.hold.send_modify(|hold| match hold {
            Hold::Waiting => *hold = Hold::Failed(Stopped.into()),
            _ => _ = hold.end_at(Instant::now()),
        });
    }

    /// Gives `None` if trying again may help.
    async fn execute(
        &self,
        command: Command,
        deadline: Instant,
    ) -> Result<Option<Standing>, LockError> {
        use CommandError::{Busy, Closed, Expired, OutputGone, Unknown};
        let timeout = deadline.saturating_duration_since(Instant::now());
        let is_request = matches!(command, Command::Acquire { .. });
        let outcome = self.replica.execute(&M::wrap(command), timeout).await;
        self.is_in_doubt.fetch_or(is_request && matches!(outcome, Err(Unknown(_))), Relaxed);
        match outcome {
            Ok(output) => M::unwrap(output).map(Some).ok_or(LockError::NoOutput),
            Err(Busy | Unknown(_) | OutputGone(_) | Expired(_)) => Ok(None),
            Err(Closed) => Err(Stopped.into()),
            Err(cause) => Err(LockError::Refused(cause)),
        }
    }
}

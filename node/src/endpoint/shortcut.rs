//! Lets a sender run its endpoint's round, where it would otherwise wake a worker thread to do it.
//!
//! On tokio's multi-thread runtime, a task that wakes another runs it next on its own thread. But the body
//! of `main` is no task, and a wake from there takes about as long as a packet does on loopback.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError, Weak},
    task::{Context, Poll, Waker},
};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::coop::unconstrained,
};
use tracing::Span;

use super::hello::ChannelId;

/// What runs in rounds.
pub(super) trait Rounds: Send {
    /// Gives false if the next round must be the task's own.
    fn make_ready(&mut self, group: ChannelId) -> bool;

    /// `Ready` means that there is more to do.
    fn round(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

/// The endpoint, while its task is asleep, and what wakes that task.
struct Lent<T: ?Sized> {
    waker: Option<Waker>,
    rounds: T,
}

/// The task's hold on its endpoint.
pub(super) struct Lender<T>(Arc<Mutex<Lent<T>>>);

/// Makes the shortcuts of one endpoint.
#[derive(Clone)]
pub(super) struct Shortcuts {
    lent: Weak<Mutex<Lent<dyn Rounds>>>,
    runtime: Handle,
    span: Span,
}

/// The way to one group.
pub(crate) struct Shortcut(Shortcuts, ChannelId);

// The span would take this from every sender and receiver, and no panic can leave it half changed.
impl std::panic::UnwindSafe for Shortcut {}
impl std::panic::RefUnwindSafe for Shortcut {}

impl<T: Rounds + 'static> Lender<T> {
    pub(super) fn new(rounds: T) -> Self {
        Self(Arc::new(Mutex::new(Lent { waker: None, rounds })))
    }

    /// There are none on a runtime with one thread, where they would gain nothing.
    pub(super) fn shortcuts(&self) -> Option<Shortcuts> {
        let (lent, runtime) = (Arc::downgrade(&self.0), Handle::current());
        let is_worth_it = runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        is_worth_it.then(|| Shortcuts { lent, runtime, span: Span::current() })
    }

    /// Keeps the shortcuts out until the task next [sleeps](Self::round).
    pub(super) fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let mut lent = self.0.lock().expect("a round has panicked");
        lent.waker = None;
        act(&mut lent.rounds)
    }

    pub(super) fn round(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Lent { waker, rounds } = &mut *self.0.lock().expect("a round has panicked");
        let outcome = rounds.round(cx);
        match waker {
            _ if outcome.is_ready() => *waker = None,
            Some(waker) => waker.clone_from(cx.waker()),
            None => *waker = Some(cx.waker().clone()),
        }
        outcome
    }
}

/// A runtime that shuts down drops its tasks before its timers, which no round may use after that.
impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).waker = None;
    }
}

impl Shortcuts {
    pub(super) fn to(&self, group: ChannelId) -> Shortcut {
        Shortcut(self.clone(), group)
    }
}

impl Shortcut {
    /// Runs a round in which the group is ready. Gives false if it is better to wake the group.
    pub(crate) fn take_turn(&self) -> bool {
        let Self(Shortcuts { lent, runtime, span }, group) = self;
        let Some(lent) = lent.upgrade().filter(|_| tokio::task::try_id().is_none()) else {
            return false;
        };
        let Ok(mut lent) = lent.try_lock() else { return false };
        let Lent { waker: Some(waker), rounds } = &mut *lent else { return false };
        if !rounds.make_ready(*group) {
            return false;
        }
        let _entered = (runtime.enter(), span.enter());
        let round = pin!(unconstrained(poll_fn(|cx| rounds.round(cx))));
        if round.poll(&mut Context::from_waker(waker)).is_ready() {
            waker.wake_by_ref();
        }
        true
    }
}

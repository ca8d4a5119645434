//! Remembers whether a source has woken its task, so that a round can pass by those that have not.
//!
//! Polling a quiet socket or channel takes no system call, but it takes a lock and touches memory that
//! has left the cache. A member has a dozen of them, and most messages concern one.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use tokio::sync::mpsc;

pub(crate) struct Latch {
    state: Arc<State>,
    waker: Waker,
}

struct State {
    is_set: AtomicBool,
    task: OnceLock<Waker>,
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Ordering::Release);
        self.task.get().into_iter().for_each(Waker::wake_by_ref);
    }
}

/// It starts set.
impl Default for Latch {
    fn default() -> Self {
        let state = Arc::new(State { is_set: true.into(), task: OnceLock::new() });
        Self { waker: state.clone().into(), state }
    }
}

impl Latch {
    /// If it is set, this clears it, and gives the context in which to poll the source until that is
    /// pending. `cx` must always be of the same task.
    #[inline]
    pub(crate) fn take(&self, cx: &Context<'_>) -> Option<Context<'_>> {
        let State { is_set, task } = &*self.state;
        (is_set.load(Ordering::Relaxed) && is_set.swap(false, Ordering::Acquire)).then(|| {
            task.get_or_init(|| cx.waker().clone());
            Context::from_waker(&self.waker)
        })
    }

    /// The next item of a channel that is always polled through this latch.
    #[inline]
    pub(crate) fn next<T>(&self, cx: &Context<'_>, channel: &mut mpsc::Receiver<T>) -> Option<T> {
        let Poll::Ready(item) = channel.poll_recv(&mut self.take(cx)?) else { return None };
        item.inspect(|_| self.set())
    }

    /// For a source that has not been polled until it was pending. This wakes nobody.
    pub(crate) fn set(&self) {
        self.state.is_set.store(true, Ordering::Relaxed);
    }
}

//! One member's copy of a machine, which its threads and its application share.

use std::{
    io,
    sync::{Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use ordercast_replica::driver::{Draft, Follower, Replicator, Stop};
use tokio::{runtime, sync::RwLock};
use tracing::Span;

use crate::{Machine, StateMachine};

/// That of a program's main thread, where its machine may have been tried first.
const STACK_BYTES: usize = 8 << 20;

/// What the `replica` crate has for a machine of either kind.
pub(super) trait Copy: Send + 'static {
    fn position(&self) -> u64;
    fn draft(&self) -> Result<Draft, Stop>;
}

impl<M: StateMachine> Copy for Follower<M> {
    fn position(&self) -> u64 {
        self.position()
    }

    fn draft(&self) -> Result<Draft, Stop> {
        Ok(self.draft())
    }
}

impl<M: Machine, C: Send + 'static> Copy for Replicator<M, C> {
    fn position(&self) -> u64 {
        self.position()
    }

    fn draft(&self) -> Result<Draft, Stop> {
        self.draft()
    }
}

pub(super) struct Shared<C> {
    pub(super) machine: Mutex<C>,
    /// Closed while the machine is copied or restored, which may take long. A task waits here, so
    /// that it does not block its runtime on the mutex.
    pub(super) gate: RwLock<()>,
}

pub(super) fn lock<C>(copy: &Mutex<C>) -> MutexGuard<'_, C> {
    copy.lock().expect("the state machine has panicked")
}

/// Starts a thread for the application's code, which can reach the caller's runtime from there.
pub(super) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (runtime, span) = (runtime::Handle::current(), Span::current());
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
        let _entered = runtime.enter();
        tracing::dispatcher::with_default(&subscriber, || span.in_scope(work));
    })
}

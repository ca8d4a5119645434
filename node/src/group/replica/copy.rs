//! One member's copy of a machine, which its threads and its application share.

use std::{
    io,
    ops::{Deref, DerefMut},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Mutex, MutexGuard, PoisonError, TryLockError,
        atomic::{
            AtomicBool,
            Ordering::{AcqRel, Relaxed},
        },
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ordercast_replica::driver::{Draft, Follower, Replicator, Stop};
use tokio::{runtime, sync::Notify};
use tracing::Span;

use crate::{Machine, StateMachine, Stopped};

/// That of a program's main thread, where its machine may have been tried first.
const STACK_BYTES: usize = 8 << 20;
/// How long the replica waits for a reader that it has woken.
const COURTESY: Duration = Duration::from_micros(500);
const PANICKED: &str = "the state machine has panicked";

/// What the `replica` crate has for a machine of either kind.
pub(super) trait Copy: Send + 'static {
    fn position(&self) -> u64;
    fn draft(&self) -> Result<Draft, Stop>;

    /// Whether a restore has failed halfway.
    fn is_torn(&self) -> bool {
        false
    }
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

    fn is_torn(&self) -> bool {
        self.is_torn()
    }
}

/// The replica's thread has the machine for a run of events at a time, and readers in between.
pub(super) struct Shared<C> {
    machine: Mutex<C>,
    /// A reader has found it taken since it was last given up.
    is_wanted: AtomicBool,
    freed: Notify,
    /// Such a reader has been told, and none has had its turn since.
    is_promised: AtomicBool,
}

pub(super) struct Guard<'a, C> {
    machine: MutexGuard<'a, C>,
    /// It is dropped second.
    _release: Release<'a, C>,
}

struct Release<'a, C>(&'a Shared<C>);

impl<C> Shared<C> {
    pub(super) fn new(machine: C) -> Self {
        let (is_wanted, freed, is_promised) = Default::default();
        Self { machine: Mutex::new(machine), is_wanted, freed, is_promised }
    }

    pub(super) fn is_poisoned(&self) -> bool {
        self.machine.is_poisoned()
    }

    /// For the replica's threads. The mutex is not fair, so they would otherwise keep a reader out for as
    /// long as they have work. A reader that does not come is not waited for.
    pub(super) fn work(&self) -> Guard<'_, C> {
        if self.is_promised.load(Relaxed) {
            let until = Instant::now() + COURTESY;
            while self.is_promised.load(Relaxed) && Instant::now() < until {
                thread::yield_now();
            }
            self.is_promised.store(false, Relaxed);
        }
        self.guard(lock(&self.machine))
    }

    /// Like [`work`](Self::work), even if the machine has panicked.
    pub(super) fn salvage(&self) -> Guard<'_, C> {
        self.guard(self.machine.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn read_blocking<R>(&self, look: impl FnOnce(&C) -> R) -> R {
        let machine = self
            .try_read()
            .or_else(|| self.ask())
            .unwrap_or_else(|| self.guard(lock(&self.machine)));
        assert!(!self.is_poisoned(), "{PANICKED}");
        self.is_promised.store(false, Relaxed);
        machine.show(look)
    }

    /// Never blocks the runtime, and holds nothing while it is pending. A machine that has panicked or
    /// is torn is not shown, and its replica is about to stop.
    pub(super) async fn read<R>(&self, look: impl FnOnce(&C) -> R) -> Result<R, Stopped>
    where
        C: Copy,
    {
        loop {
            let freed = self.freed.notified();
            if let Some(machine) = self.try_read().or_else(|| self.ask()) {
                self.is_promised.store(false, Relaxed);
                let is_whole = !self.is_poisoned() && !machine.is_torn();
                return is_whole.then(|| machine.show(look)).ok_or(Stopped);
            }
            freed.await;
        }
    }

    /// Tries once more, since the machine may have been given up before this was seen.
    fn ask(&self) -> Option<Guard<'_, C>> {
        self.is_wanted.swap(true, AcqRel);
        self.try_read()
    }

    /// Gives even a machine that has panicked.
    fn try_read(&self) -> Option<Guard<'_, C>> {
        match self.machine.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(poisoned)) => Some(self.guard(poisoned.into_inner())),
            Ok(machine) => Some(self.guard(machine)),
        }
    }

    fn guard<'a>(&'a self, machine: MutexGuard<'a, C>) -> Guard<'a, C> {
        Guard { machine, _release: Release(self) }
    }
}

impl<C> Guard<'_, C> {
    /// A reader cannot change the machine, so its panic must not poison the mutex.
    fn show<R>(self, look: impl FnOnce(&C) -> R) -> R {
        let seen = catch_unwind(AssertUnwindSafe(|| look(&self)));
        drop(self);
        seen.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<C> Drop for Release<'_, C> {
    fn drop(&mut self) {
        if self.0.is_wanted.swap(false, AcqRel) {
            self.0.is_promised.store(true, Relaxed);
            self.0.freed.notify_waiters();
        }
    }
}

impl<C> Deref for Guard<'_, C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.machine
    }
}

impl<C> DerefMut for Guard<'_, C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.machine
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(PANICKED)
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

//! Tells a busy application when its member is owed a turn on the runtime.
//!
//! Counting messages cannot tell, since one may cost nanoseconds and the next a second. Reading the
//! clock for each would slow the cheap ones. So one thread counts ticks for the whole process, and
//! a message costs one load. The thread sleeps for as long as nobody looks at the count.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

const TICK: Duration = Duration::from_millis(10);

/// It starts ahead of a new [`Pace`], whose first look thus starts the thread.
static TICKS: AtomicU32 = AtomicU32::new(1);

static TICKER: LazyLock<Option<Thread>> = LazyLock::new(|| {
    let tick = || {
        loop {
            thread::park();
            thread::sleep(TICK);
            TICKS.fetch_add(1, Relaxed);
        }
    };
    let ticker = thread::Builder::new().name("ordercast-pace".into()).spawn(tick);
    let warn = |error: &_| tracing::warn!("a slow application may starve its member: {error}");
    ticker.inspect_err(warn).ok().map(|ticker| ticker.thread().clone())
});

#[derive(Default)]
pub(crate) struct Pace {
    seen: AtomicU32,
}

impl Pace {
    /// Whether a tick has passed since this last said so.
    #[inline]
    pub(crate) fn has_ticked(&self) -> bool {
        let ticks = TICKS.load(Relaxed);
        let has_ticked = ticks != self.seen.load(Relaxed);
        if has_ticked {
            self.ask_for_next(ticks);
        }
        has_ticked
    }

    /// Whether [`has_ticked`](Self::has_ticked) would say no.
    #[inline]
    pub(crate) fn is_up_to_date(&self) -> bool {
        TICKS.load(Relaxed) == self.seen.load(Relaxed)
    }

    #[cold]
    fn ask_for_next(&self, ticks: u32) {
        self.seen.store(ticks, Relaxed);
        TICKER.iter().for_each(Thread::unpark);
    }
}

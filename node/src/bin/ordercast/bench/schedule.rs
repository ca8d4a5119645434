//! A fixed offered load. Each message has its moment, and its latency counts from then, however late
//! the group lets it be sent.

use std::{
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

/// How often a sender is woken for the messages that have become due. Tokio's timers are too coarse.
const TICK: Duration = Duration::from_micros(100);
/// To time each of millions of messages would add a fifth to the load that is being measured.
const MOST_TIMED_PER_SECOND: f64 = 100_000.0;

pub(super) struct Schedule {
    start: Instant,
    per_second: f64,
    /// One message in so many is timed. It is a power of two.
    stride: u64,
    ticked: Notify,
}

impl Schedule {
    pub(super) fn start(per_second: f64) -> io::Result<Arc<Self>> {
        let stride = ((per_second / MOST_TIMED_PER_SECOND).ceil() as u32).into();
        let (stride, ticked) = (u64::next_power_of_two(stride), Notify::new());
        let schedule = Arc::new(Self { start: Instant::now(), per_second, stride, ticked });
        let in_use = Arc::downgrade(&schedule);
        thread::Builder::new().spawn(move || {
            while in_use.upgrade().inspect(|it| it.ticked.notify_one()).is_some() {
                thread::sleep(TICK);
            }
        })?;
        Ok(schedule)
    }

    /// How many messages a load of `seconds` has.
    pub(super) fn count(&self, seconds: f64) -> u64 {
        (seconds * self.per_second).ceil() as u64
    }

    /// Waits until more than `sent` messages are due, and says how many are.
    pub(super) async fn due_beyond(&self, sent: u64) -> u64 {
        loop {
            match self.count(self.start.elapsed().as_secs_f64()) {
                due if due > sent => return due,
                _ => self.ticked.notified().await,
            }
        }
    }

    /// The time since the moment of the message that follows `earlier` others, if that one is timed.
    pub(super) fn lateness(&self, earlier: u64) -> Option<Duration> {
        let moment = || Duration::from_secs_f64(earlier as f64 / self.per_second);
        (earlier & (self.stride - 1) == 0).then(|| self.start.elapsed().saturating_sub(moment()))
    }
}

//! Standard error, which must never hold up a member.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// How long a line waits for a reader that has taken the last one.
const PATIENCE: Duration = Duration::from_millis(100);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Takes one line in each write. It drops those that find a full pipe, and later says how many.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut stderr = io::stderr().lock();
        if !has_room(if DROPPED.load(Relaxed) == 0 { PATIENCE } else { Duration::ZERO }) {
            DROPPED.fetch_add(1, Relaxed);
            return Ok(line.len());
        }
        let notice = match DROPPED.swap(0, Relaxed) {
            0 => String::new(),
            count => format!("{count} lines of the log were dropped, as nobody read them\n"),
        };
        stderr.write_all(&[notice.as_bytes(), line].concat()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(unix)]
fn has_room(within: Duration) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    let stderr = io::stderr();
    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], within.try_into().ok().as_ref()) != Ok(0)
}

#[cfg(not(unix))]
fn has_room(_: Duration) -> bool {
    true
}

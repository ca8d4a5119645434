//! What clients can make the HTTP server hold, and for how long.

use std::time::Duration;

/// With one more, the connection that has been idle longest is closed.
const CONNECTIONS: usize = 1024;
/// A request's line and headers.
pub(super) const HEAD_BYTES: usize = 16 << 10;
/// For a TLS handshake, and for each request's head, counted from the last answer.
pub(super) const HEAD_TIME: Duration = Duration::from_secs(30);
/// What the system may queue for one client.
pub(super) const SOCKET_BYTES: usize = 256 << 10;
/// How long a client may go on sending after its last answer. Closing at once could destroy that.
pub(super) const LINGER: Duration = Duration::from_secs(2);

/// Each body may have so much, whatever the others have.
pub(super) const OWN_BODY: usize = 16 << 10;
/// What all bodies may have beyond that, unless one message may be larger.
pub(super) const ALL_BODIES: usize = 32 << 20;
/// For a whole body, and for a pause within it.
pub(super) const BODY_TIME: Duration = Duration::from_secs(60);
pub(super) const BODY_PAUSE: Duration = Duration::from_secs(10);
pub(super) const KEY_BYTES: usize = 255;
/// How long a message waits for a member that is not ready. An election takes less.
pub(super) const READY_TIME: Duration = Duration::from_secs(2);
pub(super) const DELIVERY_TIME: Duration = Duration::from_secs(10);

pub(super) const STREAMS: usize = 256;
/// So many streams read the log at once. While so many do, each has a turn of this length.
pub(super) const HISTORIES: usize = 4;
pub(super) const TURN: Duration = Duration::from_secs(2);
/// How often a stream looks at a log that has yet to reach its position.
pub(super) const LOG_POLL: Duration = Duration::from_millis(200);
/// The events that are kept for all streams together.
pub(super) const FEED_BYTES: usize = 32 << 20;
/// The long events that streams are in the midst of, and can finish even if they are cut off.
pub(super) const BEGUN_BYTES: usize = 32 << 20;
/// About what a stream is given at a time.
pub(super) const CHUNK_BYTES: usize = 16 << 10;
/// How long a stream may take nothing while it reads the log, and once it has been cut off.
pub(super) const STALL: Duration = Duration::from_secs(10);
pub(super) const LAST_WORD: Duration = Duration::from_secs(60);
/// Server-sent events have a comment this often, so that proxies keep the connection. TCP probes a
/// quiet client after as long, so that one that has vanished gives up its stream.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);
pub(super) const FAREWELL: Duration = Duration::from_millis(200);

/// The member needs descriptors for its peers and its files, whatever the clients do.
pub(super) fn connections() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return usize::try_from(limit / 2).map_or(CONNECTIONS, |half| half.min(CONNECTIONS));
    }
    CONNECTIONS
}

//! The transport's limits and times. `docs/operations.md` states them for operators.

use std::time::Duration;

use ordercast_protocol::MAX_MEMBERS;

/// The largest frame on a link. The layers fragment their messages well below it.
pub(super) const FRAME_BYTES: usize = 1024 * 1024;
/// The largest frame in a handshake: room for the most founders, with the longest names.
pub(super) const GREETING_BYTES: usize = 32 * 1024;
/// What may wait for one peer's socket. Beyond it messages are dropped, and the layer resends.
pub(super) const QUEUE_BYTES: usize = 4 * 1024 * 1024;
/// Accepted connections that have not finished their handshake. One more evicts the oldest.
pub(super) const PENDING_HANDSHAKES: usize = 128;
/// Names with a link: a full group, and as many again that wait to join.
pub(super) const LINKS: usize = 2 * MAX_MEMBERS;

/// How long one address of a host may take to accept a connection.
pub(super) const CONNECT: Duration = Duration::from_secs(2);
/// How long each half of a handshake may take.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);
/// The wait before a redial doubles from the first of these to the second.
pub(super) const FIRST_REDIAL: Duration = Duration::from_millis(10);
pub(super) const SLOWEST_REDIAL: Duration = Duration::from_secs(1);
/// The longest wait just after a link was lost, so that a few broken handshakes exclude nobody.
pub(super) const URGENT_REDIAL: Duration = Duration::from_millis(50);

/// How often links are inspected. One that carried nothing since the last time gets a keepalive.
pub(super) const UPKEEP: Duration = Duration::from_millis(250);
/// A link this silent may be half-open, so a second one is dialled. This is well inside the layers'
/// timeouts, so that a broken connection alone excludes nobody.
pub(super) const SUSPECT: Duration = Duration::from_secs(1);
/// A process this silent no longer keeps its name from another.
pub(super) const TAKEOVER: Duration = Duration::from_secs(2);
/// A link this silent is closed.
pub(super) const DEAD: Duration = Duration::from_secs(5);
/// How long a peer with no link, or a logged refusal, is remembered.
pub(super) const MEMORY: Duration = Duration::from_secs(60);

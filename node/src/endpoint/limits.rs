//! An endpoint's limits and times. `docs/limits.md` and `docs/operations.md` state them for operators.

use std::time::Duration;

use ordercast_protocol::{MAX_MEMBERS, flow::WINDOW_GROWTH_BYTES};

/// The largest frame on a link. The layers fragment their messages well below it.
pub(super) const FRAME_BYTES: usize = 1024 * 1024;
/// The largest frame in a handshake: room for the most founders, with the longest names.
pub(super) const GREETING_BYTES: usize = 32 * 1024;
/// What one group may have waiting for one peer on a short path. Beyond it messages are dropped, and
/// sent again.
pub(crate) const QUEUE_BYTES: usize = 4 * 1024 * 1024;
/// What may wait for one socket besides. Only a peer that talks and never reads gets this far.
pub(super) const UNREAD_BYTES: usize = 7 * QUEUE_BYTES;
/// The groups of one endpoint.
pub(crate) const GROUPS: usize = 4096;
/// Accepted connections that have not finished their handshake. One more evicts the oldest.
pub(super) const PENDING_HANDSHAKES: usize = 128;
/// Processes with a link: a full group, and as many again that wait to join.
pub(super) const LINKS: usize = 2 * MAX_MEMBERS;
/// Host names whose last good answer is kept.
pub(super) const NAMES: usize = 2 * LINKS;
/// Earlier processes of one name that are refused while their successor is known.
pub(super) const DISPLACED: usize = 8;

/// From the start of one dial to the next, the time doubles from the first of these to the second.
/// With [`FRESH_ANSWER`], that leaves at most half a second between two attempts on an address.
pub(super) const FIRST_REDIAL: Duration = Duration::from_millis(10);
pub(super) const SLOWEST_REDIAL: Duration = Duration::from_millis(400);
/// The longest wait just after a link was lost, so that a few broken handshakes exclude nobody.
pub(super) const URGENT_REDIAL: Duration = Duration::from_millis(50);
/// How long after the loss that holds.
pub(super) const URGENCY: Duration = Duration::from_secs(5);
/// The head start of one IP address over the next: the least that RFC 8305 recommends.
pub(super) const NEXT_ADDRESS: Duration = Duration::from_millis(100);
/// How long attempts last that were started beside one that hangs.
pub(super) const LATER_ROUND: Duration = Duration::from_secs(2);
/// How long a dial waits for the resolver, if it could use the last good answer instead.
pub(super) const FRESH_ANSWER: Duration = Duration::from_millis(100);
/// A question to the resolver that is this old is given up, and asked again.
pub(super) const LOOKUP: Duration = Duration::from_secs(10);
/// How long a founder listens for a running group before it founds one. It covers two dials of each
/// running member, or one of a member that is of wire version 1 and dials once a second.
pub(crate) const FOUNDING_WAIT: Duration = Duration::from_millis(1250);

/// How often links are inspected. One that carried nothing since the last time gets a keepalive.
pub(super) const UPKEEP: Duration = Duration::from_millis(250);
/// Standings, refusals and sightings that still hold are repeated at the first upkeep after this long.
pub(super) const REMINDER: Duration = Duration::from_millis(400);
/// A founder's address is dialled once its process is this silent, whatever the failure timeout:
/// its host may have restarted without closing the link.
pub(super) const WATCH: Duration = Duration::from_secs(1);
/// How long a peer with no link is remembered.
pub(super) const MEMORY: Duration = Duration::from_secs(60);

/// [`QUEUE_BYTES`], and as much as a window can grow by on a path with this round trip.
pub(super) fn queue_bytes(round_trip: Duration) -> usize {
    const FASTEST_GROWTH_PER_MICROSECOND: u128 = 4096;
    let growth = round_trip.as_micros() * FASTEST_GROWTH_PER_MICROSECOND;
    QUEUE_BYTES + growth.min(WINDOW_GROWTH_BYTES as u128) as usize
}

/// The times that follow the failure timeout.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timeouts {
    /// How long a name may take to resolve, and one of its addresses to accept a connection.
    pub(crate) connect: Duration,
    /// How long each half of a handshake may take.
    pub(super) handshake: Duration,
    /// A link this silent may be half-open, so a second one is dialled. This is well inside the
    /// layers' timeouts, so that a broken connection alone excludes nobody.
    pub(super) suspect: Duration,
    /// A process this silent no longer keeps its name from another.
    pub(crate) takeover: Duration,
    /// A link this silent is closed.
    pub(super) dead: Duration,
}

impl Timeouts {
    /// Keepalives have a fixed rate, so a failure timeout below this one shortens nothing.
    const SHORTEST: Duration = Duration::from_secs(2);
    /// No working network needs longer for a dial, and a new one costs little.
    const LONGEST_DIAL: Duration = Duration::from_secs(60);

    pub(crate) fn new(failure_timeout: Duration) -> Self {
        let failure = failure_timeout.max(Self::SHORTEST);
        Self {
            connect: failure.min(Self::LONGEST_DIAL),
            handshake: (failure * 5 / 2).min(Self::LONGEST_DIAL),
            suspect: failure / 2,
            takeover: failure,
            dead: failure * 5 / 2,
        }
    }

    /// The times of links that two groups share: as quick to redial as the one, and as slow to give
    /// up as the other.
    pub(super) fn shared_with(self, other: Self) -> Self {
        let longer = if self.dead > other.dead { self } else { other };
        Self { suspect: self.suspect.min(other.suspect), ..longer }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::new(Self::SHORTEST)
    }
}

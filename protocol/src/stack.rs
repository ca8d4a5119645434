use alloc::vec::Vec;
use core::time::Duration;

use crate::{Delivery, FifoOrder, MemberId, Seat, SendError};

/// An ordered layer for one fixed membership, which a view change can wind up.
///
/// A *cut* gives, for each member, how many entries of its stream count. Winding up goes:
/// [`freeze`](Self::freeze), exchange the reports, [`fetch`](Self::fetch) until
/// [`held`](Self::held) covers the cut, agree on it, and [`close`](Self::close).
pub trait Stack: FifoOrder<Peer = MemberId, Sender = MemberId> {
    /// Whether deliveries carry positions.
    const TOTAL: bool;

    /// Whether it takes [causal-only](Self::send_causal_only) messages.
    const CAUSAL_ONLY: bool = false;

    /// Like [`broadcast`](crate::Broadcast::broadcast), for a message that follows its causes and
    /// takes no position.
    ///
    /// # Errors
    /// The message was not accepted.
    fn send_causal_only(&mut self, payload: Self::Payload) -> Result<(), SendError<Self::Payload>> {
        Err(SendError::Unsupported(payload))
    }

    /// Like [`broadcast`](crate::Broadcast::broadcast), for the marker of a barrier. With safe
    /// delivery it comes back only after all that any member has delivered so far.
    ///
    /// # Errors
    /// The marker was not accepted.
    fn send_marker(&mut self, marker: Self::Payload) -> Result<(), SendError<Self::Payload>> {
        self.broadcast(marker)
    }

    /// See [`Group::set_round_trip`](crate::Group::set_round_trip).
    fn set_round_trip(&mut self, _round_trip: Duration) {}

    /// This member's place in the group.
    fn seat(&self) -> Seat;

    /// Whether a message is delivered only once every member holds it and its order.
    fn is_safe(&self) -> bool;

    /// Whether `member` keeps this one from sending, or from delivering what it holds, for as
    /// long as it stays silent.
    fn is_blocked_by(&self, member: MemberId) -> bool;

    /// Stops sending, and reports what this member holds. From here on it neither delivers nor
    /// acknowledges anything beyond that report. Repeated calls give the same report.
    fn freeze(&mut self) -> Vec<u64>;

    /// Fetches what is missing here from a member that gave `report`.
    fn fetch(&mut self, holder: MemberId, report: &[u64]);

    /// What this member holds now, fetched entries included.
    fn held(&self) -> Vec<u64>;

    /// Ends the group at `cut`, which must cover this member's report and lie within what it
    /// holds. All that close at one cut deliver the same messages, with no further traffic; the
    /// last has been delivered when [`poll_event`](crate::Broadcast::poll_event) gives `None`.
    fn close(&mut self, cut: &[u64]);

    /// How many of its latest own messages some member's application is not known to have taken.
    fn unreleased(&self) -> usize {
        0
    }

    /// Sends a marker that takes no position, and comes back to this member alone as
    /// [`Barrier`](crate::Event::Barrier). Returns false if this layer has no markers, or no room.
    fn mark(&mut self) -> bool {
        false
    }
}

/// A layer that a total order can be stacked on.
///
/// The order above must read on while it holds messages back, so taking a message and giving back
/// its room in the sender's buffer are separate steps here.
pub trait Carrier: Stack {
    /// The next delivery, which keeps its room until it is [released](Self::release).
    fn take(&mut self) -> Option<Delivery<Self::Payload>>;

    /// Gives back the room of `sender`'s taken messages, up to and including `seq`.
    fn release(&mut self, sender: MemberId, seq: u64);

    /// Broadcasts even when the buffer is full, for the orders and acknowledgements without which
    /// it could not drain. Each such entry must answer at least one ordinary message that cannot
    /// be released without it, which is what bounds them. A frozen layer ignores the call.
    fn broadcast_reserved(&mut self, payload: Self::Payload);

    /// The payloads in a message, each with its origin, so that the layer above can reject the
    /// message before it changes anything.
    fn payloads<'a>(
        message: &'a Self::Message,
    ) -> impl Iterator<Item = (MemberId, &'a Self::Payload)>
    where
        Self::Payload: 'a;
}

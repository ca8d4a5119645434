//! What the sequencer and the vote share: stamped messages that wait for their positions.

use std::collections::VecDeque;

use ordercast_clock::LamportClock;
use ordercast_protocol::{Carrier, Delivery, InvalidMessage, MemberId, Payload, Seat};

/// No group gets this far, and a clock that starts below it cannot be ticked to overflow.
const LAST_STAMP: u64 = u64::MAX / 2;

pub(crate) fn check_stamp(stamp: u64) -> Result<(), InvalidMessage> {
    InvalidMessage::unless(stamp <= LAST_STAMP, "its stamp would overflow the clock")
}

/// Messages taken from the layer below and not yet delivered, by sender. Each keeps its room in
/// its sender's buffer until it is delivered, and that is what bounds the backlog.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Backlog<T, X = ()> {
    me: MemberId,
    clock: LamportClock,
    queues: Vec<Queue<T, X>>,
    position: u64,
    /// If the application wants them, the early sights that it has not taken yet.
    pub(crate) early: Option<VecDeque<Delivery<T>>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Queue<T, X> {
    held: VecDeque<Held<T, X>>,
    /// The last entry taken from the layer below, which numbers control entries too.
    taken: u64,
    delivered: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Held<T, X> {
    pub(crate) stamp: u64,
    pub(crate) extra: X,
    entry: u64,
    payload: T,
}

impl<T: Payload, X> Backlog<T, X> {
    pub(crate) fn new(seat: Seat) -> Self {
        let empty = |_| Queue { held: VecDeque::new(), taken: 0, delivered: 0 };
        let queues = seat.members().map(empty).collect();
        Self { me: seat.me(), clock: LamportClock::new(), queues, position: 0, early: None }
    }

    /// A stamp later than all that were made or seen here.
    pub(crate) fn next_stamp(&mut self) -> u64 {
        self.clock.tick().expect("peers' stamps are checked to leave room for 2^63 ticks")
    }

    pub(crate) fn observe(&mut self, stamp: u64) {
        self.clock.observe(stamp).expect("peers' stamps are checked to be far below the maximum");
    }

    /// Holds a message. If it will get a position, the application may see it early.
    #[inline]
    pub(crate) fn hold(&mut self, taken: Delivery<T>, stamp: u64, extra: X, ordered: bool) {
        self.observe(stamp);
        let Delivery { sender, seq: entry, own, payload, .. } = taken;
        let queue = &mut self.queues[sender.index()];
        if let Some(early) = self.early.as_mut().filter(|_| ordered) {
            let seq = queue.delivered + queue.held.len() as u64 + 1;
            early.push_back(Delivery::new(sender, seq, payload.clone()).own(own));
        }
        queue.taken = entry;
        queue.held.push_back(Held { stamp, extra, entry, payload });
    }

    pub(crate) fn take_early(&mut self) -> Option<Delivery<T>> {
        self.early.as_mut()?.pop_front()
    }

    /// Accounts for a control entry, which is done with as soon as the messages before it are.
    pub(crate) fn skip(&mut self, lower: &mut impl Carrier, sender: MemberId, entry: u64) {
        self.queues[sender.index()].taken = entry;
        self.release(lower, sender);
    }

    /// The next message of `sender`.
    pub(crate) fn head(&self, sender: MemberId) -> Option<&Held<T, X>> {
        self.queues[sender.index()].held.front()
    }

    /// The stamp and sender of the first message in (stamp, sender) order.
    pub(crate) fn earliest(&self) -> Option<(u64, MemberId)> {
        let heads = self.queues.iter().zip(0..);
        heads
            .filter_map(|(queue, member)| Some((queue.held.front()?.stamp, MemberId(member))))
            .min()
    }

    pub(crate) fn delivered(&self, sender: MemberId) -> u64 {
        self.queues[sender.index()].delivered
    }

    pub(crate) fn len(&self) -> usize {
        self.queues.iter().map(|queue| queue.held.len()).sum()
    }

    /// Delivers the next message of `sender`, at the next position if it is `ordered`.
    pub(crate) fn deliver(
        &mut self,
        lower: &mut impl Carrier,
        sender: MemberId,
        ordered: bool,
    ) -> Option<Delivery<T>> {
        let queue = &mut self.queues[sender.index()];
        let payload = queue.held.pop_front()?.payload;
        queue.delivered += 1;
        self.position += u64::from(ordered);
        let delivery = Delivery::new(sender, queue.delivered, payload);
        self.release(lower, sender);
        Some(delivery.at(ordered.then_some(self.position)).own(sender == self.me))
    }

    fn release(&self, lower: &mut impl Carrier, sender: MemberId) {
        let queue = &self.queues[sender.index()];
        lower.release(sender, queue.held.front().map_or(queue.taken, |next| next.entry - 1));
    }
}

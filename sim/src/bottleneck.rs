use std::time::Duration;

use ordercast_protocol::Time;
use postcard::ser_flavors::Size;
use serde::Serialize;

/// A message that would wait longer than this for its turn is dropped, as from a full queue.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// One direction of a link with limited bandwidth. Messages pass it one at a time, in order.
pub(crate) struct Bottleneck<M> {
    bytes_per_second: u32,
    weigh: fn(&M) -> usize,
    free_at: Time,
}

impl<M> Bottleneck<M> {
    pub(crate) fn new(bytes_per_second: u32, weigh: fn(&M) -> usize) -> Self {
        assert!(bytes_per_second > 0, "a link that carries nothing is a cut");
        Self { bytes_per_second, weigh, free_at: Time::ZERO }
    }

    /// Queues `message`, and says when its last byte has passed.
    pub(crate) fn pass(&mut self, now: Time, message: &M) -> Option<Time> {
        (self.free_at.since(now) <= LONGEST_WAIT).then(|| {
            let takes = Duration::from_secs((self.weigh)(message) as u64) / self.bytes_per_second;
            self.free_at = self.free_at.max(now) + takes;
            self.free_at
        })
    }
}

/// The size of `message` as the node encodes it.
pub(crate) fn encoded_len<M: Serialize>(message: &M) -> usize {
    postcard::serialize_with_flavor(message, Size::default()).expect("a layer's message encodes")
}

//! Buffers that go round. The allocator would give their pages back, and each would fault again.

use std::{collections::VecDeque, mem, time::Duration};

use bytes::BytesMut;
use ordercast_protocol::flow::WINDOW_GROWTH_BYTES;

/// Buffers of `BYTES`, each of which is free again once what was split off it has been dropped.
///
/// A new one is made only when none is free. On a short path `FEWEST` are kept, since more cost memory
/// and gain nothing. On a long one, a whole window is freed and filled again in each round trip.
#[derive(Default)]
pub(crate) struct Recycler<const BYTES: usize, const FEWEST: usize> {
    /// Oldest first.
    spent: VecDeque<BytesMut>,
    /// How many more are kept for the length of the path.
    growth: usize,
}

impl<const BYTES: usize, const FEWEST: usize> Recycler<BYTES, FEWEST> {
    /// Puts a buffer with full room in the place of `buffer`, and moves its content there.
    pub(crate) fn renew(&mut self, buffer: &mut BytesMut) {
        let free = self.spent.iter_mut().position(|buffer| buffer.try_reclaim(BYTES));
        let next = free.and_then(|index| self.spent.remove(index));
        let mut next = next.unwrap_or_else(|| BytesMut::with_capacity(BYTES));
        next.extend_from_slice(buffer);
        buffer.clear();
        self.spent.push_back(mem::replace(buffer, next));
        // The application may keep a message for good, and so its buffer.
        if self.spent.len() > FEWEST + self.growth {
            self.spent.pop_front();
        }
    }

    /// Allows for a window on this path, at a gigabyte a second, and lets go of a few buffers. Call it
    /// several times a second, so that their number follows the load.
    pub(crate) fn review(&mut self, round_trip: Duration) {
        let window = (2 * round_trip.as_nanos()).min(WINDOW_GROWTH_BYTES as u128);
        self.growth = window as usize / BYTES;
        self.spent.drain(..self.spent.len().div_ceil(8));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills buffers while the last 40 are in use, and says how many are then kept.
    fn stream(recycler: &mut Recycler<1024, 3>) -> usize {
        let (mut buffer, mut window) = (BytesMut::with_capacity(1024), VecDeque::new());
        for number in 0..=255 {
            recycler.renew(&mut buffer);
            buffer.resize(1000, number);
            window.push_back((number, buffer.split().freeze()));
            window.drain(..window.len().saturating_sub(40));
        }
        assert!(window.iter().all(|(number, message)| message[..] == [*number; 1000]));
        recycler.spent.len()
    }

    #[test]
    fn a_long_path_keeps_as_many_buffers_as_are_in_use_until_the_load_ends() {
        let (mut recycler, long) = (Recycler::default(), Duration::from_millis(20));
        assert_eq!(stream(&mut recycler), 3);
        recycler.review(long);
        assert_eq!(stream(&mut recycler), 40);
        (0..20).for_each(|_| recycler.review(long));
        assert_eq!(recycler.spent.len(), 0);
    }
}

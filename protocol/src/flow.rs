//! Windows that follow the path.
//!
//! A path holds its rate times its round trip, and a smaller window leaves it idle. The driver times
//! the path while it is empty, the layer measures its own rate, and a window grows by a few times the
//! product. While the window is what limits the rate, that makes both grow. Once something else is,
//! the queue stays at a few round trips, as in TCP BBR.

use core::time::Duration;

use crate::Time;

/// What the send buffers of one group's members may grow by, all together.
pub const BUFFER_GROWTH_BYTES: usize = 48 << 20;
/// What any one window or buffer may grow by.
pub const WINDOW_GROWTH_BYTES: usize = 32 << 20;
/// A shorter measurement would show a burst, and not a rate.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Estimates how many bytes a path holds: its bandwidth-delay product.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Pipe {
    round_trip: Duration,
    /// When the present measurement began, and what has been carried since.
    since: Time,
    carried: u64,
    holds: usize,
}

impl Pipe {
    /// That of the path when it is empty. It is zero until it has been set.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// While it is zero nothing is measured, and nothing grows.
    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip.min(Duration::from_secs(10));
        if round_trip.is_zero() {
            *self = Self::default();
        }
    }

    /// Counts bytes that have come to the end of their way.
    #[inline]
    pub fn count(&mut self, bytes: u64) {
        if !self.round_trip.is_zero() {
            self.carried = self.carried.saturating_add(bytes);
        }
    }

    /// Ends the present measurement, if it is long enough. The estimate rises at once, and falls by
    /// a quarter in each interval, so that one pause does not start the growth over.
    #[inline]
    pub fn advance(&mut self, now: Time) {
        if self.round_trip.is_zero() {
            return;
        }
        let (elapsed, interval) = (now.since(self.since), SHORTEST_INTERVAL.max(self.round_trip));
        if elapsed >= interval {
            let [elapsed, interval, round_trip] =
                [elapsed, interval, self.round_trip].map(|it| it.as_nanos());
            let sample = u128::from(self.carried) * round_trip / elapsed;
            let kept = (0..(elapsed / interval).min(64)).fold(self.holds, |it, _| it / 4 * 3);
            self.holds = kept.max(sample.min(WINDOW_GROWTH_BYTES as u128) as usize);
            (self.since, self.carried) = (now, 0);
        }
    }

    /// What to add to a window. `gain` must exceed the round trips for which a byte stays in it.
    #[inline]
    pub fn window_growth(&self, gain: usize) -> usize {
        self.holds.saturating_mul(gain).min(WINDOW_GROWTH_BYTES)
    }

    /// The same, for the send buffer of one of so many members.
    #[inline]
    pub fn buffer_growth(&self, gain: usize, members: usize) -> usize {
        match self.window_growth(gain) {
            0 => 0,
            growth => growth.min(BUFFER_GROWTH_BYTES / members.max(1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(50);
    const BASE: usize = 1 << 20;

    /// Runs a window over a path that carries at most `capacity` in a round trip, and gives its size.
    fn run(pipe: &mut Pipe, now: &mut Time, capacity: usize) -> usize {
        for _ in 0..40 {
            pipe.count(capacity.min(BASE + pipe.window_growth(2)) as u64);
            *now = *now + ROUND_TRIP;
            pipe.advance(*now);
        }
        BASE + pipe.window_growth(2)
    }

    #[test]
    fn a_window_follows_the_path_up_to_its_bound_and_down_again() {
        let (mut pipe, mut now) = (Pipe::default(), Time::ZERO);
        assert_eq!(run(&mut pipe, &mut now, usize::MAX), BASE, "the path has not been timed");
        pipe.set_round_trip(ROUND_TRIP);
        assert_eq!(run(&mut pipe, &mut now, 5 << 20), BASE + (10 << 20));
        assert_eq!(run(&mut pipe, &mut now, usize::MAX), BASE + WINDOW_GROWTH_BYTES);
        assert_eq!(pipe.buffer_growth(2, 6), BUFFER_GROWTH_BYTES / 6);
        assert_eq!(run(&mut pipe, &mut now, 1000), BASE + 2000);
    }

    #[test]
    fn a_long_silence_counts_for_all_its_intervals() {
        let (mut pipe, mut now) = (Pipe::default(), Time::ZERO);
        pipe.set_round_trip(ROUND_TRIP);
        run(&mut pipe, &mut now, usize::MAX);
        pipe.advance(now + ROUND_TRIP * 100);
        assert_eq!(pipe.window_growth(2), 0);
    }
}

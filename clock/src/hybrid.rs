//! Kulkarni, Demirbas, Madappa, Avva and Leone, "Logical Physical Clocks", 2014.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Overflow;

/// A reading of a [`HybridClock`]. Readings are ordered by wall time, and then by the counter.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct HybridTime {
    /// The latest wall time known, in microseconds since the epoch that the clocks share.
    pub micros: u64,
    /// Orders the events within that microsecond.
    pub counter: u32,
}

impl HybridTime {
    /// The earliest later time.
    ///
    /// # Errors
    /// There is none.
    #[inline]
    pub fn next(self) -> Result<Self, Overflow> {
        match self.counter.checked_add(1) {
            Some(counter) => Ok(Self { counter, ..self }),
            None => Ok(Self { micros: self.micros.checked_add(1).ok_or(Overflow)?, counter: 0 }),
        }
    }
}

/// Why a [`HybridClock`] refused a peer's time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HybridError {
    /// The time is too far ahead of this machine's wall clock.
    #[error("a peer's time is {ahead:?} ahead, over the bound of {bound:?}: check both clocks")]
    Drift {
        /// How far ahead it is.
        ahead: Duration,
        /// How far ahead it may be.
        bound: Duration,
    },
    /// No later time exists.
    #[error(transparent)]
    Overflow(#[from] Overflow),
}

/// A Lamport clock that stays close to wall time, and never steps back when the wall clock does.
///
/// The caller passes the wall time, as the span since an epoch that all actors share.
///
/// ```
/// use core::time::Duration;
/// use ordercast_clock::HybridClock;
///
/// let second = Duration::from_secs(1);
/// let (mut fast, mut slow) = (HybridClock::new(5 * second), HybridClock::new(5 * second));
/// let question = fast.tick(103 * second)?;
/// slow.observe(100 * second, question)?;
/// assert!(question < slow.tick(100 * second)?);
///
/// // One wrong clock cannot drag the others into its future.
/// assert!(slow.observe(100 * second, fast.tick(3600 * second)?).is_err());
/// # Ok::<(), ordercast_clock::HybridError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HybridClock {
    time: HybridTime,
    max_drift: Duration,
}

impl HybridClock {
    /// A clock that refuses times more than `max_drift` ahead of the wall time.
    pub const fn new(max_drift: Duration) -> Self {
        Self { time: HybridTime { micros: 0, counter: 0 }, max_drift }
    }

    /// The latest time given out or observed.
    pub const fn time(&self) -> HybridTime {
        self.time
    }

    /// Advances the clock, and returns the time of a new event.
    ///
    /// # Errors
    /// No later time exists, or `wall` is over `u64::MAX` microseconds.
    #[inline]
    pub fn tick(&mut self, wall: Duration) -> Result<HybridTime, Overflow> {
        let micros = u64::try_from(wall.as_micros()).map_err(|_| Overflow)?;
        self.time = self.time.next()?.max(HybridTime { micros, counter: 0 });
        Ok(self.time)
    }

    /// Raises the clock to a peer's `time`, so that the next tick is later.
    ///
    /// # Errors
    /// `time` would take the clock further ahead of `wall` than the bound, or is the last time.
    #[inline]
    pub fn observe(&mut self, wall: Duration, time: HybridTime) -> Result<(), HybridError> {
        if time <= self.time {
            return Ok(());
        }
        let ahead = Duration::from_micros(time.micros).saturating_sub(wall);
        if ahead > self.max_drift {
            return Err(HybridError::Drift { ahead, bound: self.max_drift });
        }
        time.next()?;
        self.time = time;
        Ok(())
    }
}

//! Lamport, "Time, Clocks, and the Ordering of Events in a Distributed System", 1978.

use serde::{Deserialize, Serialize};

use crate::Overflow;

/// A counter that gives every effect a later time than its causes.
///
/// ```
/// use ordercast_clock::LamportClock;
///
/// let (mut a, mut b) = (LamportClock::new(), LamportClock::new());
/// let question = a.stamp("a")?;
/// b.observe(question.time)?;
/// assert!(question < b.stamp("b")?);
/// # Ok::<(), ordercast_clock::Overflow>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LamportClock {
    time: u64,
}

impl LamportClock {
    /// A clock at zero.
    pub const fn new() -> Self {
        Self { time: 0 }
    }

    /// The latest time given out or observed.
    pub const fn time(&self) -> u64 {
        self.time
    }

    /// Advances the clock, and returns the time of a new event.
    ///
    /// # Errors
    /// The clock is at `u64::MAX`.
    #[inline]
    pub fn tick(&mut self) -> Result<u64, Overflow> {
        self.time = self.time.checked_add(1).ok_or(Overflow)?;
        Ok(self.time)
    }

    /// Like [`tick`](Self::tick), with the actor that breaks ties.
    ///
    /// # Errors
    /// The clock is at `u64::MAX`.
    pub fn stamp<A>(&mut self, actor: A) -> Result<Stamp<A>, Overflow> {
        Ok(Stamp { time: self.tick()?, actor })
    }

    /// Raises the clock to a peer's `time`, so that the next tick is later.
    ///
    /// # Errors
    /// `time` is `u64::MAX`, after which no event could be stamped.
    #[inline]
    pub fn observe(&mut self, time: u64) -> Result<(), Overflow> {
        if time == u64::MAX {
            return Err(Overflow);
        }
        self.time = self.time.max(time);
        Ok(())
    }
}

/// A time and its actor. Stamps are in one total order: by time, and then by actor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp<A, T = u64> {
    /// When the event happened.
    pub time: T,
    /// Where it happened.
    pub actor: A,
}

use ordercast_clock::{HybridTime, Stamp};
use serde::{Deserialize, Serialize};

use crate::{Crdt, Overflow, Writer, dots::Dots};

/// One value, where the last writer wins. Ties go to the greater name, then the greater value.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LwwRegister<T, N> {
    latest: Option<(Stamp<N, HybridTime>, T)>,
}

impl<T, N> LwwRegister<T, N> {
    /// A register that nobody has written.
    pub const fn new() -> Self {
        Self { latest: None }
    }

    /// The latest value.
    pub fn get(&self) -> Option<&T> {
        self.latest.as_ref().map(|(_, value)| value)
    }
}

impl<T: Ord + Clone, N: Ord + Clone> LwwRegister<T, N> {
    /// Writes `value` at `time`, and returns the delta.
    ///
    /// If the register holds that time or a later one, the write is stamped just after it.
    /// So a write always beats what its replica has seen, however wrong its clock is.
    ///
    /// # Errors
    /// The register holds the last possible time.
    pub fn set(
        &mut self,
        writer: &Writer<N>,
        time: HybridTime,
        value: T,
    ) -> Result<Self, Overflow> {
        let time = match &self.latest {
            Some((stamp, _)) => time.max(stamp.time.next().map_err(|_| Overflow)?),
            None => time,
        };
        self.latest = Some((Stamp { time, actor: writer.name().clone() }, value));
        Ok(self.clone())
    }
}

impl<T: Ord + Clone, N: Ord + Clone> Crdt for LwwRegister<T, N> {
    fn merge(&mut self, other: &Self) -> bool {
        let newer = other.latest > self.latest;
        if newer {
            self.latest.clone_from(&other.latest);
        }
        newer
    }
}

impl<T, N> Default for LwwRegister<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

/// A register that keeps all concurrent values, until a write that has seen them replaces them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "T: Deserialize<'de>, N: Ord + Deserialize<'de>"))]
pub struct MvRegister<T, N> {
    dots: Dots<T, N>,
}

impl<T, N> MvRegister<T, N> {
    /// A register that nobody has written.
    pub const fn new() -> Self {
        Self { dots: Dots::new() }
    }

    /// The values that no write has replaced, in the order of their writers.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.dots.iter().map(|(_, _, value)| value)
    }
}

impl<T: Ord + Clone, N: Ord + Clone> MvRegister<T, N> {
    /// Replaces every value that this replica has seen by `value`, and returns the delta.
    ///
    /// # Errors
    /// The writer has made `u64::MAX` writes.
    pub fn set(&mut self, writer: &Writer<N>, value: T) -> Result<Self, Overflow> {
        let replaced = self.dots.iter().map(|(id, number, _)| (id.clone(), number));
        self.merge(&Self { dots: self.dots.replacement(replaced, writer, value)? });
        // The whole history goes along, so that this write also replaces what earlier ones did
        // at a replica that missed them.
        Ok(self.clone())
    }
}

impl<T: Ord + Clone, N: Ord + Clone> Crdt for MvRegister<T, N> {
    fn merge(&mut self, other: &Self) -> bool {
        self.dots.merge(&other.dots, |_, _, _| {})
    }
}

impl<T, N> Default for MvRegister<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

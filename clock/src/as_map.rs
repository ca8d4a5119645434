//! Writes a [`VectorClock`] field as a map from actor to count, as other tools spell it.
//!
//! ```
//! use ordercast_clock::VectorClock;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Line {
//!     #[serde(with = "ordercast_clock::as_map")]
//!     clock: VectorClock<String>,
//! }
//!
//! let line: Line = serde_json::from_str(r#"{"clock":{"a":1}}"#)?;
//! assert_eq!(serde_json::to_string(&line)?, r#"{"clock":{"a":1}}"#);
//! # Ok::<(), serde_json::Error>(())
//! ```

use core::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::vector::{PairsOrMap, VectorClock};

/// Writes `clock` as a map.
///
/// # Errors
/// The format fails, or takes no such actor as a key.
pub fn serialize<A: Serialize, S: Serializer>(
    clock: &VectorClock<A>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    clock.as_map().serialize(serializer)
}

/// Reads a map, or in a text format also a list of pairs.
///
/// # Errors
/// The input is neither.
pub fn deserialize<'de, A: Ord + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<VectorClock<A>, D::Error> {
    if deserializer.is_human_readable() {
        VectorClock::deserialize(deserializer)
    } else {
        deserializer.deserialize_map(PairsOrMap(PhantomData))
    }
}

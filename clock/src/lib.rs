//! Lamport, vector and hybrid logical clocks, for any actor id. Needs only `core` and `alloc`.
//!
//! ```
//! use ordercast_clock::VectorClock;
//!
//! let mut question = VectorClock::new();
//! question.increment("a")?;
//!
//! // b saw the question before it answered. c spoke without having seen it.
//! let mut answer = question.clone();
//! answer.increment("b")?;
//! let mut remark = VectorClock::new();
//! remark.increment("c")?;
//!
//! assert!(question < answer);
//! assert!(remark.is_concurrent(&answer));
//! remark.merge(&answer);
//! assert!(remark > answer);
//! # Ok::<(), ordercast_clock::Overflow>(())
//! ```
//!
//! | clock | size | if x caused y | tells concurrent events apart | near wall time |
//! | --- | --- | --- | --- | --- |
//! | [`LamportClock`] | one number | x < y | no | no |
//! | [`VectorClock`] | one number an actor | x < y | yes | no |
//! | [`HybridClock`] | two numbers | x < y | no | yes |
//!
//! No clock wraps or panics. A call that returns an error leaves the clock as it was.

#![no_std]

extern crate alloc;

pub mod as_map;
mod hybrid;
mod lamport;
mod spans;
mod vector;

pub use hybrid::{HybridClock, HybridError, HybridTime};
pub use lamport::{LamportClock, Stamp};
pub use spans::Spans;
pub use vector::VectorClock;

/// A clock has no later value left. Counting never gets there, so suspect a value from a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the clock would overflow: a peer or a stored value holds an impossibly late time")]
pub struct Overflow;

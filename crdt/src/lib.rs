//! Delta-state CRDTs: values that replicas update alone, and that agree once they have merged.
//! Needs only `core` and `alloc`.
//!
//! Every update returns a *delta*: a small value of the same type that holds just that change.
//! Send deltas or whole states, in any order and as often as you like.
//!
//! ```
//! use ordercast_crdt::{Crdt, GCounter, Writer};
//!
//! let (mut a, mut at_a) = (Writer::new("a", 1), GCounter::new());
//! let (mut b, mut at_b) = (Writer::new("b", 1), GCounter::new());
//! let from_a = at_a.add(&mut a, 2)?;
//! let from_b = at_b.add(&mut b, 3)?;
//!
//! assert!(at_a.merge(&from_b));
//! assert!(at_b.merge(&from_a));
//! assert!(!at_b.merge(&from_a), "a repeat changes nothing");
//! assert_eq!((at_a.value(), at_b.value()), (5, 5));
//! # Ok::<(), ordercast_crdt::Overflow>(())
//! ```
//!
//! | type | concurrent updates | size follows |
//! | --- | --- | --- |
//! | [`GCounter`], [`PnCounter`] | add up | writers, or names once folded |
//! | [`GSet`] | all stay | elements |
//! | [`OrSet`] | an insert beats a remove | live elements and writers |
//! | [`LwwRegister`] | the latest wins | one value |
//! | [`MvRegister`] | all stay, until the next write | concurrent values and writers |
//! | [`Removable`], [`Map`] | merge, but a remove beats an update | keys ever used |
//!
//! Equal states encode to equal bytes, and any name, key or element type survives JSON.
//!
//! The designs follow Almeida, Shoker and Baquero, "Delta State Replicated Data Types", 2018.

#![no_std]

extern crate alloc;

mod dots;
mod g_counter;
mod map;
mod pairs;
mod pn_counter;
mod register;
mod set;
mod writer;

pub use g_counter::{FoldError, GCounter, SharedWriter};
pub use map::{Map, Removable};
pub use ordercast_clock::HybridTime;
pub use pn_counter::PnCounter;
pub use register::{LwwRegister, MvRegister};
pub use set::{GSet, OrSet};
pub use writer::{Retired, Writer};

/// A value whose replicas converge. The default value is the one that knows nothing.
pub trait Crdt: Clone + Default {
    /// Takes in a delta or a whole state, and says whether that changed anything.
    ///
    /// Merging is commutative, associative and idempotent.
    fn merge(&mut self, other: &Self) -> bool;
}

/// An update was refused, and changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the update would take a count past {}", u64::MAX)]
pub struct Overflow;

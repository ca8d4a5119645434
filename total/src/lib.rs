//! Total order broadcast by sequencer, vote or consensus, free of I/O.

#[cfg(feature = "consensus")]
pub mod consensus;

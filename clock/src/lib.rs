//! Lamport, vector and hybrid logical clocks.

//! The four orders, in a fixed group.

mod campaign;
mod checkers;
mod tampered;

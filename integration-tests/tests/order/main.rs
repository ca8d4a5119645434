//! The four orders, in a fixed group.

mod campaign;
mod checkers;
mod hold_back;
mod reliability;
mod scenarios;
mod stage;
mod tampered;
mod wire;

//! The fault campaign on real processes, and the checker that judges it.

mod campaign;
mod checker;

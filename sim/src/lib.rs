//! A seeded network simulator for any [`Protocol`](ordercast_protocol::Protocol), and checkers
//! that judge an order from recorded history.

mod agenda;
mod disk;
pub mod group;
mod history;
mod network;
mod sim;
mod trace;

pub use disk::WithDisk;
pub use history::{Disagreement, History, Probe, Violation, check_agreement};
pub use network::Network;
pub use sim::{Packet, Sim, Tally};
pub use trace::{Mark, Trace};

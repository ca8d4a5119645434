//! A seeded network simulator for any [`Protocol`](ordercast_protocol::Protocol), and checkers
//! that judge an order from recorded history.
//!
//! | item | for |
//! | --- | --- |
//! | [`Sim`], [`Network`] | any scenario: delay, loss, duplication, cuts, slow links, pauses, crashes, or stepping by hand |
//! | [`WithDisk`] | a layer with storage, which loses unsynced writes in a crash |
//! | [`History`], [`check_agreement`] | judging what a fixed group delivered |
//! | [`group::Campaign`], [`shrink`] | random faults from a seed, with every checker |
//! | [`group::WideCampaign`] | the same, with lost majorities, founders that restart, and operators |
//! | [`Trace`] | a space-time diagram |
//!
//! To test your own state machine, apply each delivery to it. These accounts agree whatever the
//! seed, though a fifth of all packets are lost:
//!
//! ```
//! use std::time::Duration;
//!
//! use ordercast_sim::protocol::{Broadcast, Event, MemberId, Seat};
//! use ordercast_sim::{Network, Sim};
//! use ordercast_total::{Config, Sequencer};
//!
//! for seed in 0..20 {
//!     let delay = Duration::from_millis(1)..=Duration::from_millis(20);
//!     let mut sim = Sim::new(seed, Network::default().delay(delay).loss(0.2));
//!     for seat in Seat::all(3) {
//!         sim.add(seat.me(), Sequencer::on_causal(seat, Config::default()));
//!     }
//!     sim.with(&MemberId(1), |member, _| member.broadcast(800));
//!     sim.with(&MemberId(2), |member, _| member.broadcast(500));
//!
//!     let mut balances = [1000_u32; 3];
//!     sim.run_for(Duration::from_secs(10), |id, member, _| {
//!         while let Some(Event::Deliver(withdrawal)) = member.poll_event() {
//!             let balance = &mut balances[id.index()];
//!             *balance = balance.checked_sub(withdrawal.payload).unwrap_or(*balance);
//!         }
//!     });
//!     assert!(balances == [200; 3] || balances == [500; 3], "seed {seed}: {balances:?}");
//! }
//! ```

mod agenda;
mod bottleneck;
mod diagram;
mod disk;
pub mod group;
mod history;
mod network;
pub mod replica;
#[doc(hidden)]
pub mod seeds;
mod shrink;
mod sim;
mod trace;

pub use disk::WithDisk;
pub use history::{Disagreement, History, Probe, Violation, check_agreement};
pub use network::Network;
pub use ordercast_protocol as protocol;
pub use shrink::shrink;
pub use sim::{Packet, Sim, Tally};
pub use trace::{Mark, Trace};

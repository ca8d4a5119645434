//! Total order broadcast by sequencer, vote or consensus, as state machines free of I/O.
//!
//! | layer | waits for | if one member falls silent |
//! | --- | --- | --- |
//! | [`Sequencer`] | member 0 | stops if that is member 0 |
//! | [`Vote`] | everyone | stops |
//! | `consensus::Consensus`, from `ordercast-consensus` with the `consensus` feature | a majority | goes on |
//!
//! The first two are for a fixed group, and stack on FIFO or on causal delivery. The
//! `ordercast-view` crate makes them survive failures. You move the packets:
//!
//! ```
//! use ordercast_total::protocol::{Broadcast, MemberId, Protocol, Seat, Time};
//! use ordercast_total::{Config, Sequencer};
//!
//! let member = |seat| Sequencer::on_causal(seat, Config::default());
//! let mut group: Vec<_> = Seat::all(3).map(member).collect();
//! group[1].broadcast("withdraw 800")?;
//! group[2].broadcast("withdraw 500")?;
//!
//! for from in [2, 1, 0].map(MemberId) {
//!     while let Some(packet) = group[from.index()].poll_transmit(Time::ZERO) {
//!         group[packet.to.index()].handle_message(Time::ZERO, from, packet.message)?;
//!     }
//! }
//!
//! for member in &mut group {
//!     let log = std::iter::from_fn(|| member.poll_event()?.into_delivery());
//!     let log: Vec<_> = log.map(|next| (next.position, next.payload)).collect();
//!     assert_eq!(log, [(Some(1), "withdraw 500"), (Some(2), "withdraw 800")]);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

/// The parts of [`Stack`](ordercast_protocol::Stack) in which an order has no say of its own.
macro_rules! wind_up_through_lower {
    () => {
        fn set_round_trip(&mut self, round_trip: std::time::Duration) {
            self.lower.set_round_trip(round_trip);
        }

        fn seat(&self) -> Seat {
            self.lower.seat()
        }

        fn is_safe(&self) -> bool {
            self.lower.is_safe()
        }

        fn freeze(&mut self) -> Vec<u64> {
            self.lower.freeze()
        }

        fn fetch(&mut self, holder: MemberId, report: &[u64]) {
            self.lower.fetch(holder, report);
        }

        fn unreleased(&self) -> usize {
            self.lower.unreleased()
        }

        fn held(&self) -> Vec<u64> {
            self.lower.held()
        }
    };
}

mod backlog;
mod sequencer;
mod vote;

pub use ordercast_causal as causal;
pub use ordercast_causal::Config;
#[cfg(feature = "consensus")]
pub use ordercast_consensus as consensus;
pub use ordercast_protocol as protocol;
pub use sequencer::{Sequenced, Sequencer};
pub use vote::{Ballot, Vote};

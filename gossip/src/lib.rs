//! Rumors, anti-entropy and SWIM membership, as one state machine that does no I/O.
//!
//! A [`Gossip`] node spreads *messages*, each delivered once and in no order, and keeps a store of
//! mergeable *state*. What rumors miss, anti-entropy repairs, or else reports as a gap. Here ten
//! nodes that know one address find each other and count, over a simulated lossy network:
//!
//! ```
//! use std::time::Duration;
//! use ordercast_gossip::crdt::{GCounter, Writer};
//! use ordercast_gossip::{Config, Event, Gossip};
//! use ordercast_sim::{Network, Sim};
//!
//! let mut sim = Sim::new(1, Network::default().loss(0.2));
//! for address in 0..10u64 {
//!     let name = format!("node-{address}").parse()?;
//!     let mut node = Gossip::new(Config::default(), name, address, address, sim.now())?;
//!     node.set_seeds(vec![0]);
//!     node.update("visits", |it: &mut GCounter<_>| it.add(&mut Writer::new(address, 1), 1))?;
//!     node.publish(sim.now(), b"hello")?;
//!     sim.add(address, node);
//! }
//!
//! let mut greetings = 0;
//! sim.run_for(Duration::from_secs(20), |_, node, _| {
//!     while let Some(event) = node.poll_event() {
//!         greetings += usize::from(matches!(event, Event::Message { .. }));
//!     }
//! });
//! assert_eq!(greetings, 10 * 10);
//! for (_, node) in sim.layers() {
//!     assert_eq!((node.members().len(), node.get("visits").unwrap().value()), (10, 10));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Keys are kept for ever, unless [`Config::tombstone_time`] lets them be [deleted](Gossip::delete)
//! or [expire](Gossip::expire).
//!
//! Drive it through [`Protocol`](ordercast_protocol::Protocol) over any datagram transport, or use
//! the UDP node in the `ordercast` crate. Gossip gives no order and elects nobody: never let its
//! member list decide who may order or write.

mod catch_up;
mod config;
mod deletion;
mod engine;
mod event;
mod fragments;
mod marks;
mod outbox;
mod rumors;
pub mod sizing;
mod store;
mod streams;
mod swim;
mod table;
mod unconfirmed;
mod wire;

pub use config::{Config, Direction, InvalidConfig, Stop, Strategy};
pub use engine::Gossip;
pub use event::{DeleteError, Event, InvalidSaved, Refused, Stats, UpdateError};
#[cfg(feature = "crdt")]
pub use ordercast_crdt as crdt;
pub use ordercast_protocol as protocol;
pub use store::{NoState, State};
pub use swim::{Health, MAX_METADATA_BYTES, Member};
pub use wire::{Address, Packet, WIRE_VERSION};

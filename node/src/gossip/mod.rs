//! Gossip over UDP: messages, replicated values and membership, with no order and no centre.
//!
//! ```
//! use ordercast::gossip::{Config, Event, crdt::GCounter};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (a, _) = Config::new("a", "127.0.0.1:0").start::<GCounter<_>>().await?;
//! a.update("visits", |visits, writer| visits.add(writer, 2)).await?;
//! a.publish(b"hello").await?;
//!
//! // In another process:
//! let config = Config::new("b", "127.0.0.1:0").seed(a.local_addr());
//! let (b, mut events) = config.start::<GCounter<ordercast::Name>>().await?;
//! while !matches!(events.recv().await?, Some(Event::Message { .. })) {}
//! assert_eq!(&*b.next_change().await?, "visits");
//! assert_eq!(b.read("visits", GCounter::value), Some(2));
//! b.leave().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Every key holds one type of value. For several kinds, define a struct of CRDTs that implements
//! [`crdt::Crdt`] field by field. For none, use [`NoState`]. Keys are kept for ever, unless
//! [`Tuning::tombstone_time`] lets them be [deleted](Node::delete) or [expire](Node::expire).

mod commits;
mod config;
mod datagram;
mod discovery;
mod disk;
mod driver;
mod figures;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handle;
mod saved;
mod seeds;
mod sessions;

use std::net::SocketAddr;

pub use config::Config;
pub use handle::{Error, Events, Node};
pub use ordercast_crdt as crdt;
pub use ordercast_gossip::{
    Config as Tuning, DeleteError, Direction, Event, Health, NoState, State, Stats, Stop, Strategy,
    sizing,
};

/// One member of the cluster.
pub type Member = ordercast_gossip::Member<SocketAddr>;

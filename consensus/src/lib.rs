//! Total order by consensus, which waits only for a majority (Ongaro, *Consensus: Bridging Theory
//! and Practice*, 2014).
//!
//! Each member packs its messages into numbered batches and forwards them to the leader, which puts
//! each into one entry of a Raft log. Every member delivers the committed entries, skipping any
//! batch that is not its sender's next. Nothing is said or delivered before the writes that it
//! depends on are durable, so what one member has delivered survives even the crash of all.
//!
//! ```
//! use ordercast_consensus::{Config, Consensus};
//! use ordercast_consensus::protocol::{Broadcast, Event, Incarnation, Member, Start, Time};
//!
//! let me = Member::new("a".parse()?, Incarnation(1), "127.0.0.1:7001");
//! let mut alone = Consensus::new(me, Start::Found(vec![]), Config::default(), 7, Time::ZERO);
//! assert!(matches!(alone.poll_event(), Some(Event::View(_))));
//!
//! alone.broadcast("hello".into())?;
//! let delivery = alone.poll_event().and_then(Event::into_delivery).unwrap();
//! assert_eq!((delivery.position, delivery.payload), (Some(1), "hello".into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// `coordinator` holds one of each part, and `docs/consensus-internals.md` has a table of the parts.
mod application;
mod applied;
mod appointments;
mod config;
mod context;
mod coordinator;
mod donors;
mod early_commit;
mod election;
mod engine;
mod entrance;
mod flow;
mod leave;
mod levels;
mod log;
mod membership;
mod memory_storage;
mod old_copy;
mod outbox;
mod proposals;
mod reads;
mod regroup;
mod replay;
mod replication;
mod rivals;
mod role;
mod snapshots;
mod status;
mod storage;
mod wire;

pub use config::{Config, InvalidConfig};
pub use coordinator::Consensus;
pub use memory_storage::MemoryStorage;
pub use ordercast_protocol as protocol;
pub use replay::{Refill, Replay};
pub use storage::{
    BackupPlan, InvalidStored, NoBackup, Outset, Request, Response, RestartPoint, Stored, Write,
};
pub use wire::Message;

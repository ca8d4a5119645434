//! Ordered group messaging over TCP, and gossip over UDP.
//!
//! Each process starts a member, sends serde values that [postcard can carry](Sender), and
//! receives everyone's in the group's [`Order`]. Members may start in any order, crash, restart,
//! join and leave.
//!
//! ```
//! use ordercast::{Config, Event};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (a, mut a_events) = Config::new("a", "127.0.0.1:0").start::<String>().await?;
//! tokio::spawn(async move { while let Ok(Some(_)) = a_events.recv().await {} });
//!
//! // In another process:
//! let config = Config::new("b", "127.0.0.1:0").join(a.local_addr());
//! let (b, mut events) = config.start::<String>().await?;
//! b.send(&"hello".into()).await?;
//! while let Some(event) = events.recv().await? {
//!     if let Event::Deliver(message) = event {
//!         assert_eq!((message.position, message.payload.as_str()), (Some(1), "hello"));
//!         b.leave();
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | send and receive | [`Config::start`], [`Sender`], [`Receiver`] |
//! | send to one member, or ask and collect replies | [`Sender::send_to`], [`Sender::ask`], [`Sender::ask_all`] |
//! | follow or choose the leader, and add observers | [`Sender::watch_leader`], [`Sender::transfer`], [`Config::observer`] |
//! | keep one state at every member | [`Config::start_machine`], [`Machine`], [`Replicated`] |
//! | the same, with no versions, retries or timers | [`Config::replicate`], [`StateMachine`], [`Replica`] |
//! | keep gigabytes, in memory or on disk | [`Machine::snapshot_parts`], [`StoredMachine`] |
//! | share a map, take a lock, or run a task on one member | [`map`], [`Replicated::lock`], [`Replicated::run_singleton`] |
//! | start every member alike, and found the group once | [`Config::join`], [`Discovery`], [`Sender::init`] |
//! | retry a message safely, or read the log again | [`Sender::send_once`], [`Sender::history`] |
//! | answer a readiness probe | [`Sender::readiness`] |
//! | learn why delivery has stopped | [`Sender::status`], [`Remote`] |
//! | back up a durable group, and restore it | [`Remote::backup`], [`Backup`], [`Inspection`] |
//! | run many groups on one port | [`Endpoint`] |
//! | run on a real network | [`Keyring`], [`Tls`] |
//! | spread news and counts, with no order | [`gossip`] |
//!
//! A member is a task on the caller's tokio runtime, and is fastest on one with a single thread.
//! An application that is slow to receive only makes senders wait. One that *blocks* the runtime
//! for seconds also stops its member's heartbeats, and is excluded.

mod address;
mod complaints;
mod datadir;
mod discovery;
mod endpoint;
mod error;
pub mod gossip;
mod group;
mod key;
mod labels;
mod recycler;

pub use address::{Address, Exposed, InvalidAddress};
pub use bytes::Bytes;
pub use datadir::{
    Backup, BackupError, BackupFault, Holdings, Inspection, Progress, Recovery, RestoreError,
    Stage, StoreError, StoreFault,
};
pub use discovery::{Discovery, host_name};
#[cfg(fuzzing)]
pub use endpoint::fuzzing as fuzzing_tcp;
pub use endpoint::{BindError, Endpoint, EndpointConfig, Tls, TlsError};
pub use error::{
    AppointError, AskError, BarrierError, HistoryError, InitError, NeedsLevel, NotReady, RecvError,
    ReplicaError, SendError, SendOnceError, StartError, Stopped, Unconfirmed,
};
#[cfg(fuzzing)]
pub use group::requests::fuzzing as fuzzing_requests;
pub use group::{
    Changes, Config, Delivery, Event, ExecuteError, History, LeaderWatch, LockError, LockGuard,
    MapWatch, Order, PeerStatus, Placed, Receipt, Receiver, Remote, RemoteError, RemoteErrorKind,
    Replica, ReplicaStatus, Replicated, Request, Responder, Sender, SnapshotProgress,
    SnapshotRequest, SnapshotStage, SnapshotStatus, Status, UnknownOrder, Wait, WatchError,
};
pub use key::{KeyError, Keyring};
pub use ordercast_protocol::{
    GroupId, Halt, Incarnation, Ineligible, InvalidName, Level, Member, Name, Reason, Run, RunId,
    View,
};
pub use ordercast_replica::{
    Codec, CodecError, CommandError, CommandId, Context, Embeds, Incompatible, InvalidCommandId,
    Machine, Parts, Reader, Session, StateMachine, StoredMachine, Timestamp, Writer, digest, locks,
    map,
};
pub use ordercast_view::direct::{NoReply, Replies, Until};

/// Messages travel as postcard. An application's have the same guards as a replica's commands.
mod codec {
    pub(crate) use ordercast_replica::driver::{decode, decode_flat, encode, encode_flat};
}

/// A number from the operating system's random source, for ids and seeds.
///
/// # Panics
/// If the system has no such source. No identity would then be safe to use.
pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the operating system provides randomness")
}

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/deploying.md")]
#[doc = include_str!("../../docs/endpoints.md")]
#[doc = include_str!("../../docs/large-states.md")]
#[doc = include_str!("../../docs/leaders.md")]
#[doc = include_str!("../../docs/machines.md")]
#[doc = include_str!("../../docs/messages.md")]
#[doc = include_str!("../../docs/ready-made.md")]
#[doc = include_str!("../../docs/replicas.md")]
#[doc = include_str!("../../docs/versions.md")]
struct Manual;

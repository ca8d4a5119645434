//! The contract of a replicated state machine, and all that decides what a replica holds.
//!
//! An application implements [`Machine`], or the simpler [`StateMachine`]. The `ordercast` crate runs
//! it on a network, and `ordercast-sim` under simulated faults. Both go through [`driver`], which
//! touches no socket, file or clock. A [`map`] and [`locks`] are ready-made.
//!
//! ```
//! use std::time::Duration;
//!
//! use ordercast_replica::{Codec, Context, Machine};
//!
//! /// Belongs to one holder at a time, for ten seconds.
//! #[derive(Default)]
//! struct Lease(Option<String>);
//!
//! impl Machine for Lease {
//!     type Command = String;
//!     /// A fencing token, if the lease was free.
//!     type Output = Option<u64>;
//!     type Snapshot = Option<String>;
//!     const CODEC: Codec = Codec::MessagePack;
//!
//!     fn apply(&mut self, holder: String, context: &mut Context<'_>) -> Option<u64> {
//!         self.0.is_none().then(|| {
//!             self.0 = Some(holder);
//!             context.set_timer(0, Duration::from_secs(10));
//!             context.position()
//!         })
//!     }
//!
//!     fn on_timer(&mut self, _key: u64, _: &mut Context<'_>) {
//!         self.0 = None;
//!     }
//!
//!     fn snapshot(&self) -> Option<String> {
//!         self.0.clone()
//!     }
//!
//!     fn restore(&mut self, holder: Option<String>) {
//!         self.0 = holder;
//!     }
//! }
//! ```

mod applier;
mod bookmarks;
mod codec;
mod context;
mod deadlines;
mod draft;
mod embeds;
mod error;
mod id;
pub mod locks;
mod machine;
pub mod map;
mod plain;
mod record;
mod replicator;
mod snapshot;
mod state;
mod support;
mod timers;
mod timestamp;

pub use codec::{Codec, CodecError, Reader, Writer, digest};
pub use context::Context;
pub use embeds::Embeds;
pub use error::{CommandError, Incompatible};
pub use id::{CommandId, InvalidCommandId, Session};
pub use machine::{Machine, Parts, StoredMachine};
pub use plain::StateMachine;
pub use timestamp::Timestamp;

/// For code that runs a machine on a layer. An application needs none of it.
pub mod driver {
    #[doc(hidden)]
    pub use crate::codec::{
        compact::{decode, decode_flat, encode, encode_flat},
        decode_with, encode_with,
    };
    pub use crate::{
        bookmarks::Saved,
        draft::Draft,
        error::Stop,
        plain::Follower,
        replicator::{Encoded, LEAST_LEVEL, Now, Replicator, SessionClock, Settings, Summary},
        support::Support,
    };
}

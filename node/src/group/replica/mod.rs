//! Runs a user's state machine on a member. The `replica` crate decides what the machine holds, and
//! this carries its events, its messages and the time.
//!
//! The machine has a thread of its own, and each snapshot another. So nothing of the application's runs
//! on the runtime that sends the member's heartbeats.

mod answers;
mod copy;
mod events;
mod handle;
mod lock;
mod map_watch;
mod plain;
mod progress;
mod snapshots;
mod versioned;
mod versioned_task;

pub use self::{
    lock::{LockError, LockGuard},
    map_watch::{MapWatch, WatchError},
    plain::{ExecuteError, Replica},
    progress::Changes,
    versioned::Replicated,
};

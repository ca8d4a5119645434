//! Runs a user's state machine on a member. The `replica` crate decides what the machine holds, and
//! this carries its events, its messages and the time.

mod events;
mod handle;
mod lock;
mod map_watch;
mod plain;
mod progress;
mod versioned;
mod versioned_task;

pub use self::{
    lock::{LockError, LockGuard},
    map_watch::{MapWatch, WatchError},
    plain::{ExecuteError, Replica},
    progress::Changes,
    versioned::Replicated,
};

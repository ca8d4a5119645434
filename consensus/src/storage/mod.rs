//! What a durable member asks of its storage, and how it starts from what is there.
//!
//! Storage holds three things, all opaque to it: a small state record, a snapshot, and the entries
//! after the snapshot, by index.

mod backup;
mod pending;
mod record;
mod request;
mod stored;

pub use self::{
    backup::{BackupPlan, NoBackup},
    request::{Request, Response, Write},
    stored::{InvalidStored, Stored},
};
pub(crate) use self::{
    pending::{HardState, PendingWrites, Reader},
    record::{State, successor_of},
};

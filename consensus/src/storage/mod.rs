//! What a durable member asks of its storage, and how it starts from what is there.
//!
//! Storage holds three things, all opaque to it: a small state record, a snapshot, and the entries
//! after the snapshot, by index.

mod backup;
mod pending;
mod record;
mod request;
mod restart_point;
mod stored;

pub use self::{
    backup::{BackupPlan, NoBackup},
    request::{Request, Response, Write},
    restart_point::RestartPoint,
    stored::{InvalidStored, Outset, Stored},
};
pub(crate) use self::{
    pending::{HardState, PendingWrites, Reader},
    record::{State, successor_of},
    stored::entry_after,
};

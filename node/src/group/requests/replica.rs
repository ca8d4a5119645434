//! A replica's part of a status, in wire version 2.

use std::time::Duration;

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use crate::group::status::{ReplicaStatus, SnapshotStatus};

#[derive(Serialize, Deserialize)]
pub(super) struct ReplicaRecord {
    applied: u64,
    lag: u64,
    snapshot: Option<SnapshotRecord>,
    version: u32,
    code_version: u32,
    version_held_by: Vec<Name>,
    disputed_at: Option<u64>,
    is_clock_wrong: bool,
    foreign_messages: u64,
}

#[derive(Serialize, Deserialize)]
struct SnapshotRecord {
    position: u64,
    bytes: u64,
    age: Duration,
}

/// The two sides have the same fields today, and the public one may gain more.
macro_rules! convert {
    ($from:ident, $from_snapshot:ident => $to:ident, $to_snapshot:ident) => {
        impl From<$from> for $to {
            fn from(it: $from) -> Self {
                let snapshot =
                    |$from_snapshot { position, bytes, age }| $to_snapshot { position, bytes, age };
                Self {
                    applied: it.applied,
                    lag: it.lag,
                    snapshot: it.snapshot.map(snapshot),
                    version: it.version,
                    code_version: it.code_version,
                    version_held_by: it.version_held_by,
                    disputed_at: it.disputed_at,
                    is_clock_wrong: it.is_clock_wrong,
                    foreign_messages: it.foreign_messages,
                }
            }
        }
    };
}

convert!(ReplicaStatus, SnapshotStatus => ReplicaRecord, SnapshotRecord);
convert!(ReplicaRecord, SnapshotRecord => ReplicaStatus, SnapshotStatus);

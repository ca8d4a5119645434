//! Turns a running member's snapshot and log into the bytes of a backup, a chunk at a time.

use std::time::SystemTime;

use bytes::Bytes;
use ordercast_protocol::Name;
use ordercast_total::consensus::BackupPlan;

use super::format::{FORMAT, Header, PIECE_BYTES, Writer};
use crate::datadir::{StoreFault, shared::PinnedEntries};

/// It shares the snapshot's bytes with the layer, and keeps its entries from being deleted, so the
/// member may compact its log meanwhile.
#[derive(Debug)]
pub(crate) struct Export {
    writer: Writer,
    snapshot: Bytes,
    entries: PinnedEntries,
}

impl Export {
    pub(in crate::datadir) fn new(
        (name, group): (&Name, &Name),
        plan: BackupPlan,
        entries: PinnedEntries,
    ) -> Self {
        let header = Header {
            name: name.clone(),
            group: group.clone(),
            group_id: plan.group.0,
            level: plan.level.0,
            taken_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            first_position: plan.first_position,
            last_position: plan.last_position,
            pieces: plan.snapshot.len().div_ceil(PIECE_BYTES) as u64,
            entries: plan.indices.end() + 1 - plan.indices.start(),
        };
        Self { writer: Writer::new(FORMAT, &header), snapshot: plan.snapshot, entries }
    }

    /// The next bytes of the file, of which there are none at its end. This blocks.
    pub(crate) fn next_chunk(&mut self) -> Result<Vec<u8>, StoreFault> {
        if self.snapshot.is_empty() {
            self.entries.read(PIECE_BYTES)?.iter().for_each(|entry| self.writer.record(entry));
        } else {
            self.writer.record(&self.snapshot.split_to(PIECE_BYTES.min(self.snapshot.len())));
        }
        Ok(self.writer.take())
    }
}

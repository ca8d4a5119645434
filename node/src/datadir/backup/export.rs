//! Turns a running member's snapshot and log into the bytes of a backup, a chunk at a time.

use std::{io, sync::Arc, time::SystemTime};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{
    Name,
    spool::{Blob, Pieces},
};
use ordercast_total::consensus::BackupPlan;

use super::format::{FORMAT, Header, PIECE_BYTES, Writer};
use crate::datadir::{StoreFault, stretch::Stretch};

/// It shares the snapshot with the layer, and keeps the segments from being deleted, so the member
/// may compact its log meanwhile.
#[derive(Debug)]
pub(crate) struct Export {
    writer: Writer,
    /// What is at hand of the snapshot, and the rest.
    snapshot: Bytes,
    spooled: Pieces,
    entries: Stretch,
    _count: Arc<()>,
}

impl Export {
    pub(in crate::datadir) fn new(
        (name, group): (&Name, &Name),
        plan: BackupPlan,
        entries: Stretch,
        count: Arc<()>,
    ) -> Self {
        let spooled: Blob = plan.spooled.unwrap_or_default();
        let header = Header {
            name: name.clone(),
            group: group.clone(),
            group_id: plan.group.0,
            level: plan.level.0,
            taken_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            first_position: plan.first_position,
            last_position: plan.last_position,
            pieces: (plan.snapshot.len() as u64 + spooled.size()).div_ceil(PIECE_BYTES as u64),
            entries: plan.indices.end() + 1 - plan.indices.start(),
        };
        Self {
            writer: Writer::new(FORMAT, &header),
            snapshot: plan.snapshot,
            spooled: spooled.pieces(),
            entries,
            _count: count,
        }
    }

    /// The next bytes of the file, of which there are none at its end. This blocks.
    pub(crate) fn next_chunk(&mut self) -> Result<Vec<u8>, StoreFault> {
        match self.next_piece()? {
            piece if piece.is_empty() => {
                self.entries.next_entries(PIECE_BYTES)?.iter().for_each(|it| self.writer.record(it))
            }
            piece => self.writer.record(&piece),
        }
        Ok(self.writer.take())
    }

    fn next_piece(&mut self) -> io::Result<BytesMut> {
        let mut piece = BytesMut::new();
        while piece.len() < PIECE_BYTES {
            if self.snapshot.is_empty() {
                let Some(next) = self.spooled.next() else { break };
                self.snapshot = next.map_err(io::Error::other)?;
            }
            let length = self.snapshot.len().min(PIECE_BYTES - piece.len());
            piece.extend_from_slice(&self.snapshot.split_to(length));
        }
        Ok(piece)
    }
}

//! The bytes of a backup, which `docs/backups.md` describes.
//!
//! A file is a series of blocks, and each is followed by the CRC-32 of all blocks so far. A length is
//! a block of its own, so a damaged one is never believed, and damage never passes for an early end.

use std::{
    io::{self, Read},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use crc32fast::Hasher;
use ordercast_protocol::{GroupId, Level, Name};
use serde::{Deserialize, Serialize};

use super::{Backup, BackupFault, Progress, Stage};

const MAGIC: &[u8; 16] = b"ordercast backup";
pub(super) const FORMAT: u32 = 1;
/// The size of each piece of the snapshot but the last.
pub(super) const PIECE_BYTES: usize = 128 << 10;
/// Any entry fits, since it has come through a frame of this size.
const RECORD_BYTES: usize = 1 << 20;
const REPORT_BYTES: u64 = 1 << 20;

/// The first record: a CBOR map, to which later releases may add fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) name: Name,
    pub(super) group: Name,
    pub(super) group_id: u64,
    pub(super) level: u16,
    /// Seconds since 1970.
    pub(super) taken_at: u64,
    pub(super) first_position: u64,
    pub(super) last_position: u64,
    /// How many records the snapshot takes, and how many entries follow it.
    pub(super) pieces: u64,
    pub(super) entries: u64,
}

/// Collects the bytes of a backup, which the caller takes away as it goes.
#[derive(Debug, Default)]
pub(super) struct Writer {
    checksum: Hasher,
    pending: Vec<u8>,
}

impl Writer {
    pub(super) fn new(format: u32, header: &Header) -> Self {
        let (mut writer, mut record) = (Self::default(), Vec::new());
        writer.block(MAGIC);
        writer.block(&format.to_le_bytes());
        ciborium::into_writer(header, &mut record).expect("memory takes every write");
        writer.record(&record);
        writer
    }

    pub(super) fn record(&mut self, content: &[u8]) {
        self.block(&(content.len() as u32).to_le_bytes());
        self.block(content);
    }

    /// The bytes since the last call.
    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    fn block(&mut self, bytes: &[u8]) {
        self.checksum.update(bytes);
        self.pending.extend_from_slice(bytes);
        self.pending.extend(self.checksum.clone().finalize().to_le_bytes());
    }
}

/// Gives out only bytes that have passed their checksum, and holds one record at a time.
pub(super) struct Reader<'a, R> {
    blocks: Blocks<R>,
    backup: Backup,
    /// In records after the header: those read, those of the snapshot, and all.
    done: u64,
    pieces: u64,
    total: u64,
    stage: Stage,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a, R: Read> Reader<'a, R> {
    pub(super) fn open(
        input: R,
        stage: Stage,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self, BackupFault> {
        let mut blocks = Blocks { input, offset: 0, checksum: Hasher::new() };
        blocks.magic()?;
        let format = blocks.number()?;
        if format > FORMAT {
            return Err(BackupFault::Format(format));
        }
        let invalid = || BackupFault::Damaged("its header is not valid".into());
        let header: Header = ciborium::from_reader(&blocks.record()?[..]).map_err(|_| invalid())?;
        let Header { name, group, first_position, last_position, pieces, entries, .. } = header;
        let (group_id, level) = (GroupId(header.group_id), Level(header.level));
        if level > Level::NEWEST {
            return Err(BackupFault::Level(level));
        }
        let taken_at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(header.taken_at));
        let (taken_at, total) = taken_at.zip(pieces.checked_add(entries)).ok_or_else(invalid)?;
        let backup = Backup {
            format,
            name,
            group,
            group_id,
            level,
            taken_at,
            first_position,
            last_position,
        };
        Ok(Self { blocks, backup, done: 0, pieces, total, stage, progress })
    }

    /// The next piece of the snapshot.
    pub(super) fn next_piece(&mut self) -> Result<Option<Bytes>, BackupFault> {
        (self.done < self.pieces).then(|| self.next_record()).transpose()
    }

    /// The next entry of the log. What is left of the snapshot is checked and skipped.
    pub(super) fn next_entry(&mut self) -> Result<Option<Bytes>, BackupFault> {
        while self.next_piece()?.is_some() {}
        (self.done < self.total).then(|| self.next_record()).transpose()
    }

    /// Checks all that is left, and that nothing follows. Also gives the checksum of the whole.
    pub(super) fn finish(mut self) -> Result<(Backup, u32), BackupFault> {
        while self.next_entry()?.is_some() {}
        if !self.blocks.up_to(1)?.is_empty() {
            return Err(BackupFault::Damaged("other bytes follow its end".into()));
        }
        Ok((self.backup, self.blocks.checksum.finalize()))
    }

    fn next_record(&mut self) -> Result<Bytes, BackupFault> {
        let before = self.blocks.offset;
        let record = self.blocks.record()?;
        self.done += 1;
        let bytes = self.blocks.offset;
        if bytes / REPORT_BYTES > before / REPORT_BYTES || self.done == self.total {
            let percent = (self.done * 100 / self.total) as u8;
            (self.progress)(Progress { stage: self.stage, bytes, percent });
        }
        Ok(record.into())
    }
}

struct Blocks<R> {
    input: R,
    offset: u64,
    checksum: Hasher,
}

impl<R: Read> Blocks<R> {
    fn magic(&mut self) -> Result<(), BackupFault> {
        let start = self.up_to(MAGIC.len())?;
        if MAGIC.starts_with(&start) { self.verify(&start) } else { Err(BackupFault::NotABackup) }
    }

    fn number(&mut self) -> Result<u32, BackupFault> {
        let bytes = self.word()?;
        self.verify(&bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn record(&mut self) -> Result<Vec<u8>, BackupFault> {
        let length = self.number()? as usize;
        if length > RECORD_BYTES {
            return Err(BackupFault::Damaged(format!("it has a record of {length} bytes")));
        }
        let content = self.up_to(length)?;
        self.verify(&content).map(|()| content)
    }

    /// Reads the checksum that follows `block`. If that block was cut short, there is none.
    fn verify(&mut self, block: &[u8]) -> Result<(), BackupFault> {
        self.checksum.update(block);
        let (end, stated) = (self.offset, u32::from_le_bytes(self.word()?));
        if stated != self.checksum.clone().finalize() {
            return Err(BackupFault::Damaged(format!("the checksum at byte {end} does not match")));
        }
        Ok(())
    }

    fn word(&mut self) -> Result<[u8; 4], BackupFault> {
        self.up_to(4)?.try_into().map_err(|_| BackupFault::CutShort(self.offset))
    }

    /// Gives fewer bytes only at the end of the input.
    fn up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        self.offset += self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}

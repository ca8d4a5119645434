//! Turns events into the bytes of one stream, a chunk at a time.

use std::io::Write;

use ordercast::Bytes;

use super::limits::CHUNK_BYTES;
use crate::node::record::Record;

/// One event. JSON escapes every line end, so no message's text can end it or start another.
#[derive(Debug, Clone)]
pub(super) struct Line {
    pub(super) mark: Mark,
    pub(super) json: Bytes,
}

/// What an event means for the position of its reader.
#[derive(Debug, Clone, Copy)]
pub(super) enum Mark {
    Message(u64),
    Snapshot(u64),
    Regrouped,
    Other,
}

impl Line {
    pub(super) fn of(record: &Record<'_>) -> Self {
        let mark = match record {
            Record::Deliver { position: Some(position), .. } => Mark::Message(*position),
            Record::Snapshot { position: Some(position) } => Mark::Snapshot(*position),
            Record::Regrouped => Mark::Regrouped,
            _ => Mark::Other,
        };
        let json = serde_json::to_vec(record).expect("events have only text as keys");
        Self { mark, json: json.into_boxed_slice().into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    JsonLines,
    ServerSent,
}

#[derive(Debug)]
pub(super) struct Framer {
    pub(super) format: Format,
    chunk: Vec<u8>,
    /// How much has been taken of a line that is longer than a chunk.
    taken: usize,
    /// That of the last message or snapshot that has been taken whole.
    pub(super) position: u64,
    /// The reader has all up to its position from elsewhere, and the lines have yet to get there.
    pub(super) is_ahead: bool,
}

impl Framer {
    pub(super) fn new(format: Format, position: u64) -> Self {
        Self { format, chunk: Vec::new(), taken: 0, position, is_ahead: false }
    }

    /// Returns false if the chunk is full. Then give it the same line again, after [`take`](Self::take).
    pub(super) fn push(&mut self, Line { mark, json }: &Line) -> bool {
        let position = match *mark {
            Mark::Message(position) | Mark::Snapshot(position) => Some(position),
            Mark::Regrouped | Mark::Other => None,
        };
        if self.is_ahead && position.is_some_and(|position| position <= self.position) {
            return true;
        } else if self.chunk.len() >= CHUNK_BYTES {
            return false;
        }
        if self.format == Format::ServerSent && self.taken == 0 {
            position.iter().for_each(|id| _ = writeln!(self.chunk, "id: {id}"));
            self.chunk.extend_from_slice(b"data: ");
        }
        let end = json.len().min(self.taken + CHUNK_BYTES);
        self.chunk.extend_from_slice(&json[self.taken..end]);
        self.taken = end % json.len();
        if self.is_within_line() {
            return false;
        }
        self.chunk.extend_from_slice(if self.format == Format::ServerSent {
            b"\n\n"
        } else {
            b"\n"
        });
        self.position = position.unwrap_or(self.position);
        self.is_ahead &= matches!(mark, Mark::Other);
        true
    }

    pub(super) fn is_within_line(&self) -> bool {
        self.taken > 0
    }

    pub(super) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.chunk).into()
    }
}

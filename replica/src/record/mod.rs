//! What replicas send each other, and how their snapshots begin. Both are stored, so they never
//! change: a new kind goes at the end, and waits for a group level of its own.

#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::BytesMut;
use ordercast_protocol::{Name, View};
use serde::{Deserialize, Serialize};

use crate::{CodecError, CommandId, Timestamp, codec::compact};

/// Starts every record and snapshot, and ends with their format's version. No text starts like
/// this, and other bytes only by a chance of one in 2^64.
const MARK: [u8; 8] = *b"\xf7\x9eOCR\xc1\xfa\x01";

/// Starts a snapshot in parts. The length of its head follows, and then the head, from its [`MARK`] on.
pub(crate) const PARTS_MARK: [u8; 8] = *b"\xf7\x9eOCR\xc1\xfa\x02";

/// The most bytes that a record adds to its command.
pub(crate) const COMMAND_OVERHEAD: usize = 96;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// The command's bytes follow.
    Command(Envelope),
    Report(Report),
    /// The sender's digest of its state at a checkpoint.
    Digest {
        position: u64,
        digest: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) id: CommandId,
    /// When its caller asked.
    pub(crate) asked: Timestamp,
    /// The application version whose form the command has.
    pub(crate) version: u32,
    /// Numbers of the same session whose outputs nobody will ask for again.
    pub(crate) answered: Range<u64>,
}

/// What each replica says of itself twice a second, and whenever it has news.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) clock: Timestamp,
    /// The position that the sender had applied when it read its clock.
    pub(crate) seen: u64,
    /// The others are to report at once.
    pub(crate) asks: bool,
    /// The sender has just started, or has replaced its state.
    pub(crate) introduces: bool,
    pub(crate) company: Company,
    /// A majority has had the sender's digest since it last introduced itself.
    pub(crate) is_vouched: bool,
    /// The highest application version that the sender allows.
    pub(crate) allowed: u32,
    /// What every member allows, with the rise from version 0, which forgets the earlier reports.
    pub(crate) all_allow: Vec<(Name, u32)>,
    /// A view that the sender has entered, and that no report has carried yet.
    pub(crate) view: Option<View>,
    /// The version that the group takes from here on.
    pub(crate) rise: Option<Header>,
}

/// What a report's sender has seen of other replicas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Company {
    /// It has not lately had more than one other.
    Pair,
    /// No other has reported for a while, though the sender's own reports came back.
    Alone,
    /// It has lately had two others, or more.
    Several,
    /// As `Alone`, but only until a machine has started. The report's clock is then no calendar's: it is
    /// a confirmed time and what has elapsed since, so it needs no second.
    Awaited,
}

/// Starts a snapshot, and says how all that follows a rise is encoded.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) codec: String,
    pub(crate) version: u32,
}

/// Replaces what `buffer` holds with the mark and `head`.
pub(crate) fn begin(head: &impl Serialize, buffer: &mut BytesMut) {
    buffer.clear();
    buffer.extend_from_slice(&MARK);
    compact::encode(head, buffer).expect("these types are shallow, and of known length");
}

impl Record {
    /// Replaces what `buffer` holds.
    pub(crate) fn write<'a>(&self, body: &[u8], buffer: &'a mut BytesMut) -> &'a [u8] {
        begin(self, buffer);
        buffer.extend_from_slice(body);
        buffer
    }

    /// The record in `message` and the bytes after it, unless it is some other message.
    #[inline]
    pub(crate) fn read(message: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(message.strip_prefix(&MARK)?).ok()
    }
}

impl Header {
    /// The header of `snapshot`, and the bytes after it. One of version 0 has none.
    pub(crate) fn read(snapshot: &[u8]) -> Result<(Self, &[u8]), CodecError> {
        let head = snapshot.strip_prefix(&PARTS_MARK).and_then(|rest| rest.get(size_of::<u32>()..));
        match head.unwrap_or(snapshot).strip_prefix(&MARK) {
            Some(rest) => postcard::take_from_bytes(rest).map_err(CodecError::custom),
            None => {
                Ok((Self { codec: crate::Codec::Postcard.name().into(), version: 0 }, snapshot))
            }
        }
    }
}

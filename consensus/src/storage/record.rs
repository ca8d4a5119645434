//! The stored form of the state record and of an entry.

use bytes::Bytes;
use ordercast_protocol::{GroupId, Level, Member, founding::Origin};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::stored::InvalidStored;
use crate::log::{Entry, Key};

/// The version of the encoding of all that is stored. It is the first byte of the state record.
const FORMAT: u8 = 1;
/// Takes its place, followed by the level, once the log holds a level above the first.
pub(super) const FORMAT_WITH_LEVEL: u8 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) group: Option<GroupId>,
    pub(crate) starts: u64,
    pub(crate) term: u64,
    pub(crate) vote: Option<Key>,
    /// May lag behind. It lets a restarted member deliver before it hears a leader.
    pub(crate) commit: u64,
    #[serde(skip)]
    pub(crate) notes: Notes,
    /// The last view of the backup that this storage was restored from, or else 0. Unless it is 0,
    /// it follows the notes.
    #[serde(skip)]
    pub(crate) inherited_view: u64,
}

/// What follows the state record, unless it is the default. A reader of the record alone skips it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub(crate) origin: Origin,
    /// The group has shown that this storage lacks what its member once said.
    pub(crate) is_old_copy: bool,
}

/// The origin of a group that takes over from `old`. A member that has never learned who founded that
/// keeps dialling its `voters`, which could otherwise found a second group that never meets this one.
pub(crate) fn successor_of(origin: &Origin, old: Option<GroupId>, voters: Vec<Member>) -> Origin {
    let founders = Some(origin.founders.clone()).filter(|founders| !founders.is_empty());
    Origin::new(founders.unwrap_or(voters), old)
}

impl State {
    /// The record that goes with a log whose latest level is `level`.
    pub(super) fn encode(&self, level: Level) -> Bytes {
        let mut record = match level {
            Level::FIRST => encode(&(FORMAT, self)),
            level => encode(&(FORMAT_WITH_LEVEL, level, self)),
        };
        if self.inherited_view > 0 {
            record.extend(encode(&(&self.notes, self.inherited_view)));
        } else if self.notes != Notes::default() {
            record.extend(encode(&self.notes));
        }
        record.into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (state, rest) = postcard::take_from_bytes(bytes).ok()?;
        let (notes, rest) = take_optional(rest)?;
        let (inherited_view, _) = take_optional(rest)?;
        Some(Self { notes, inherited_view, ..state })
    }
}

/// The next part of a record, or its default if the record has ended.
fn take_optional<T: Default + DeserializeOwned>(bytes: &[u8]) -> Option<(T, &[u8])> {
    if bytes.is_empty() {
        Some((T::default(), bytes))
    } else {
        postcard::take_from_bytes(bytes).ok()
    }
}

/// The level that a state record states, and the rest of the record.
pub(super) fn split_level(record: &[u8]) -> Result<(Level, &[u8]), InvalidStored> {
    let damaged = InvalidStored::Damaged("the state record");
    match record.split_first() {
        Some((&FORMAT, rest)) => Ok((Level::FIRST, rest)),
        Some((&FORMAT_WITH_LEVEL, rest)) => postcard::take_from_bytes(rest).map_err(|_| damaged),
        Some((&format, _)) => Err(InvalidStored::Format(format)),
        None => Err(damaged),
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every sequence has a known length")
}

impl Entry {
    pub(super) fn encode(&self) -> Bytes {
        let room = Vec::with_capacity(self.body.weight() as usize);
        postcard::to_extend(self, room).expect("every sequence has a known length").into()
    }
}

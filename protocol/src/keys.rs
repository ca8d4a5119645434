//! Idempotency keys, which let any member repeat a message whose outcome is unknown.
//!
//! A keyed message travels with its [`MessageKey`] in front. Every member looks that up in its
//! [`KeyTable`] at the message's place in the total order, so all agree on whether it is a repeat. The
//! table is part of every snapshot, and forgets by count alone, so no clock is involved.

use alloc::{
    collections::{BTreeMap, VecDeque},
    vec::Vec,
};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

type Id = [u8; 16];
/// A key, and the position of its message.
const RECORD_BYTES: usize = MessageKey::BYTES + size_of::<u64>();
/// Records are shared between clones, and forgotten, in blocks of this many.
const BLOCK_RECORDS: usize = 1024;
const BLOCK_BYTES: usize = BLOCK_RECORDS * RECORD_BYTES;

/// Stands for a caller's key, and for the message that it was given with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MessageKey {
    id: Id,
    checksum: u32,
}

impl MessageKey {
    /// What it adds to a message.
    pub const BYTES: usize = size_of::<Id>() + size_of::<u32>();

    /// `id` is a collision-resistant hash of the caller's key. `checksum` is one of the message, and
    /// only has to catch a key that is used again by accident.
    pub fn new(id: [u8; 16], checksum: u32) -> Self {
        Self { id, checksum }
    }

    /// `message`, with this key in front.
    pub fn attach(self, message: &[u8]) -> Bytes {
        [&self.id[..], &self.checksum.to_le_bytes(), message].concat().into()
    }

    /// Takes the key off the front of `keyed`, unless that is too short to have one.
    pub fn detach(keyed: &mut impl Buf) -> Option<Self> {
        (keyed.remaining() >= Self::BYTES).then(|| {
            let mut id = Id::default();
            keyed.copy_to_slice(&mut id);
            Self { id, checksum: keyed.get_u32_le() }
        })
    }
}

/// What an earlier message with the same key was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Repeat {
    /// Where it was delivered.
    pub position: u64,
    /// Whether it had the same checksum.
    pub is_same: bool,
}

/// The latest keys of a group, oldest first. A clone costs little until it is first asked.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct KeyTable {
    full: VecDeque<Bytes>,
    filling: Vec<u8>,
    /// The checksum and the position for each id, or nothing until they are needed.
    index: BTreeMap<Id, (u32, u64)>,
}

impl KeyTable {
    /// A key is remembered until at least so many others have followed it. Members that differed in
    /// this would differ in what they deliver, so it is part of the format.
    pub const CAPACITY: usize = 256 * BLOCK_RECORDS;

    /// Remembers that the message with `key` takes `position`.
    ///
    /// # Errors
    /// It is a repeat, and so takes no position.
    pub fn admit(&mut self, key: MessageKey, position: u64) -> Result<(), Repeat> {
        if self.index.is_empty() {
            self.index = self.blocks().flat_map(records).collect();
        }
        if let Some(&(checksum, position)) = self.index.get(&key.id) {
            return Err(Repeat { position, is_same: checksum == key.checksum });
        }
        self.index.insert(key.id, (key.checksum, position));
        self.filling.extend_from_slice(&key.attach(&position.to_le_bytes()));
        if self.filling.len() == BLOCK_BYTES {
            self.full.push_back(Bytes::copy_from_slice(&self.filling));
            self.filling.clear();
            let is_over = self.full.len() * BLOCK_RECORDS > Self::CAPACITY;
            if let Some(oldest) = self.full.pop_front_if(|_| is_over) {
                records(&oldest).for_each(|(id, _)| _ = self.index.remove(&id));
            }
        }
        Ok(())
    }

    /// The size of its encoding.
    pub fn size(&self) -> usize {
        self.full.len() * BLOCK_BYTES + self.filling.len()
    }

    fn blocks(&self) -> impl Iterator<Item = &[u8]> {
        self.full.iter().map(|block| &block[..]).chain([&self.filling[..]])
    }
}

fn records(mut block: &[u8]) -> impl Iterator<Item = (Id, (u32, u64))> {
    core::iter::from_fn(move || {
        let MessageKey { id, checksum } = MessageKey::detach(&mut block)?;
        Some((id, (checksum, block.try_get_u64_le().ok()?)))
    })
}

impl Clone for KeyTable {
    fn clone(&self) -> Self {
        Self { full: self.full.clone(), filling: self.filling.clone(), index: BTreeMap::new() }
    }
}

impl From<KeyTable> for Bytes {
    fn from(table: KeyTable) -> Self {
        Vec::from_iter(table.blocks()).concat().into()
    }
}

impl TryFrom<Bytes> for KeyTable {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let count = bytes.len() / RECORD_BYTES;
        if count * RECORD_BYTES != bytes.len() || count >= Self::CAPACITY + BLOCK_RECORDS {
            return Err("a table of keys has the wrong length");
        }
        // A slice would keep the whole table in memory for as long as its newest block.
        let blocks = bytes.chunks_exact(BLOCK_BYTES);
        let filling = blocks.remainder().to_vec();
        Ok(Self { full: blocks.map(Bytes::copy_from_slice).collect(), filling, ..Self::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> MessageKey {
        MessageKey::new((number as u128).to_le_bytes(), 7)
    }

    #[test]
    fn a_repeat_gets_the_first_position_and_says_whether_its_message_differs() {
        let mut table = KeyTable::default();
        assert_eq!(table.admit(key(1), 10), Ok(()));
        assert_eq!(table.admit(key(1), 11), Err(Repeat { position: 10, is_same: true }));
        let other = MessageKey { checksum: 8, ..key(1) };
        assert_eq!(table.clone().admit(other, 11), Err(Repeat { position: 10, is_same: false }));
    }

    #[test]
    fn a_decoded_table_forgets_the_same_keys_and_only_after_its_capacity() {
        let (mut table, last) = (KeyTable::default(), KeyTable::CAPACITY + BLOCK_RECORDS - 1);
        (0..last).for_each(|number| table.admit(key(number), number as u64).unwrap());
        let copy = KeyTable::try_from(Bytes::from(table.clone())).unwrap();
        for mut table in [table, copy] {
            assert!(table.admit(key(0), 0).is_err());
            assert_eq!(table.admit(key(last), 0), Ok(()));
            assert_eq!(table.size(), KeyTable::CAPACITY * RECORD_BYTES);
            assert_eq!(table.index.len(), KeyTable::CAPACITY);
            assert!(table.admit(key(BLOCK_RECORDS), 0).is_err());
            assert_eq!(table.admit(key(BLOCK_RECORDS - 1), 0), Ok(()));
        }
    }

    #[test]
    fn a_keyed_message_and_the_table_keep_their_bytes() {
        let (mut table, in_front) =
            (KeyTable::default(), b"\x05\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0");
        assert_eq!(key(5).attach(b"hi"), [&in_front[..], b"hi"].concat());
        table.admit(key(5), 0x0102).unwrap();
        assert_eq!(Bytes::from(table), [&in_front[..], b"\x02\x01\0\0\0\0\0\0"].concat());
    }

    #[test]
    fn half_a_record_is_refused() {
        assert!(KeyTable::try_from(Bytes::from_static(&[0; RECORD_BYTES + 1])).is_err());
    }
}

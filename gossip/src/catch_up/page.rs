//! As many neighbouring entries as fit in one packet when compressed.
//!
//! A page needs no other to be read, so a loss costs just that packet. Inflated, it is the list of
//! keys and then each key's value, in postcard. Like next to like compresses best.

use std::borrow::Cow;

use miniz_oxide::{deflate::compress_to_vec, inflate::decompress_to_vec_with_limit};
use ordercast_protocol::InvalidMessage;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use smol_str::SmolStr;

use super::Fetch;
use crate::{
    Config, State,
    deletion::Provenance,
    store::Store,
    table::{Leaf, Prefix},
    wire::{Content, MALFORMED, encode},
};

/// The most that a packet adds to the compressed bytes of its page.
const HEADER_BYTES: usize = 26;
/// The most that compression and the count of keys add to a single entry.
const SLACK_BYTES: usize = 14;
/// Windows count pages, so pages stay small even if packets may be large.
const MAX_BYTES: usize = 8 << 10;
/// Bounds the work that one packet can cause.
const MAX_INFLATED_BYTES: usize = 64 << 10;
/// The most entries read for one page, since those that are too large take no room in it.
const MAX_SCAN: usize = 4096;
/// The usual level of DEFLATE. The budget of bytes limits a catch-up before the processor does.
const LEVEL: u8 = 6;

const FOREIGN: InvalidMessage =
    InvalidMessage::new("a page does not decode: is its type the same here?");

/// The donor's entries with prefixes from `first` to `last`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Page<'a> {
    pub(super) first: Prefix,
    pub(super) last: Prefix,
    pub(super) asked_micros: u64,
    #[serde(borrow)]
    deflated: Cow<'a, [u8]>,
}

impl Page<'_> {
    pub(crate) fn entries<V: DeserializeOwned>(&self) -> Result<Vec<(SmolStr, V)>, InvalidMessage> {
        let bytes = decompress_to_vec_with_limit(&self.deflated, MAX_INFLATED_BYTES)
            .map_err(|_| InvalidMessage::new("a page does not inflate within its size limit"))?;
        let (keys, mut rest): (Vec<&str>, _) =
            postcard::take_from_bytes(&bytes).map_err(|_| MALFORMED)?;
        let mut entries = Vec::with_capacity(keys.len());
        for key in keys {
            let value;
            (value, rest) = postcard::take_from_bytes(rest).map_err(|_| FOREIGN)?;
            entries.push((key.into(), value));
        }
        if rest.is_empty() { Ok(entries) } else { Err(FOREIGN) }
    }
}

/// Encodes the values that are sure to fit in a page, and gives up early on the others.
pub(crate) struct Encoder {
    buffer: Vec<u8>,
    /// The compressed bytes that a page can have.
    room: usize,
    is_fated: bool,
}

impl Encoder {
    pub(crate) fn new(config: &Config, is_fated: bool) -> Self {
        let header = HEADER_BYTES + if is_fated { size_of::<Provenance>() } else { 0 };
        let room = config.room().min(MAX_BYTES) - header;
        Self { buffer: vec![0; (room - SLACK_BYTES).min(config.max_message_bytes)], room, is_fated }
    }

    pub(super) fn encode<V: State>(
        &mut self,
        store: &Store<V>,
        leaf: &Leaf<SmolStr, V>,
    ) -> Option<&[u8]> {
        // A whole body is measured, so that a value is over the limit here if it is for a repair.
        let key = leaf.key.as_str();
        let header =
            postcard::to_slice(&Content::State { key, value: () }, &mut self.buffer).ok()?.len();
        let (value, buffer) = (&leaf.value, &mut self.buffer[header..]);
        let encoded = match self.is_fated {
            true => postcard::to_slice(&(store.fate(key), value), buffer),
            false => postcard::to_slice(value, buffer),
        };
        encoded.ok().map(|value| &*value)
    }
}

struct Entry<'a> {
    prefix: Prefix,
    key: &'a str,
    value: Vec<u8>,
}

impl Entry<'_> {
    /// Its inflated size, or a byte more.
    fn bytes(&self) -> usize {
        2 + self.key.len() + self.value.len()
    }
}

/// Makes pages. It guesses from each how much the next can hold, so most are compressed only once.
#[derive(Debug, Default)]
pub(super) struct Packer {
    inflated_bytes: usize,
}

impl Packer {
    /// The page that answers `fetch`, and the number of its entries.
    pub(super) fn pack<V: State>(
        &mut self,
        store: &Store<V>,
        encoder: Encoder,
        fetch: Fetch,
    ) -> (Page<'static>, usize) {
        let room = encoder.room;
        let (mut entries, mut next) = self.gather(store, encoder, fetch);
        loop {
            let deflated = deflate(&entries);
            // A page that ends with its range may be short, and then says little about the next.
            if next.is_some() || deflated.len() > room {
                let bytes: usize = entries.iter().map(Entry::bytes).sum();
                self.inflated_bytes = bytes * (room - room / 32) / deflated.len();
            }
            if deflated.len() <= room {
                // Entries that share the first prefix and overflow a page are left to anti-entropy.
                let last = next.map_or(fetch.last, |it| it.saturating_sub(1).max(fetch.first));
                let (first, asked_micros) = (fetch.first, fetch.sent_micros);
                return (
                    Page { first, last, asked_micros, deflated: deflated.into() },
                    entries.len(),
                );
            }
            let kept = (entries.len() * room / deflated.len()).max(1).min(entries.len() - 1);
            next = Some(entries[kept].prefix);
            entries.truncate(kept);
        }
    }

    /// About a page of entries, and the prefix of the first that is left for the next page.
    fn gather<'a, V: State>(
        &self,
        store: &'a Store<V>,
        mut encoder: Encoder,
        fetch: Fetch,
    ) -> (Vec<Entry<'a>>, Option<Prefix>) {
        let limit = self.inflated_bytes.clamp(encoder.room, MAX_INFLATED_BYTES - SLACK_BYTES);
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (scanned, (prefix, leaf)) in store.table.within(fetch.first..=fetch.last).enumerate() {
            let entry = (encoder.encode(store, leaf)).map(|value| Entry {
                prefix,
                key: &leaf.key,
                value: value.to_vec(),
            });
            bytes += entry.as_ref().map_or(0, Entry::bytes);
            if bytes > limit || scanned == MAX_SCAN {
                return (entries, Some(prefix));
            }
            entries.extend(entry);
        }
        (entries, None)
    }
}

fn deflate(entries: &[Entry]) -> Vec<u8> {
    let mut bytes = encode(&Vec::from_iter(entries.iter().map(|entry| entry.key)));
    entries.iter().for_each(|entry| bytes.extend(&entry.value));
    compress_to_vec(&bytes, LEVEL)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NoState;

    #[test]
    fn a_page_that_inflates_past_the_limit_is_refused() {
        let entries = |key_bytes| {
            let deflated = compress_to_vec(&encode(&vec!["k".repeat(key_bytes)]), LEVEL).into();
            Page { first: 0, last: 0, asked_micros: 0, deflated }.entries::<NoState>()
        };
        assert_eq!(entries(MAX_INFLATED_BYTES - 4).unwrap().len(), 1);
        assert!(entries(MAX_INFLATED_BYTES).unwrap_err().to_string().contains("size limit"));
    }
}

//! Catch-up: a node that is far behind copies a peer's store in compressed pages.
//!
//! Anti-entropy sends each value by itself, and finds each loss by another exchange of digests. That
//! suits a small difference. When an exchange opens between two large stores that differ, one node
//! adds a [`Sample`] of its entries. If the other lacks half of them, it becomes a *fetcher*, and asks
//! that *donor* for all its entries. So a catch-up sends about twice what is missing, at most.
//!
//! A catch-up only saves time. Its pages are merged like any other repair, and anti-entropy finds
//! whatever it leaves out: values larger than a page, and changes made behind its cursors.

mod donor;
mod fetcher;
mod page;
mod sample;
mod window;

use ordercast_protocol::InvalidMessage;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub(crate) use self::{
    donor::Donor,
    fetcher::Fetcher,
    page::{Encoder, Page},
    sample::Sample,
};
use crate::{
    State,
    deletion::{Fate, Provenance},
    table::Prefix,
    wire::{Item, MALFORMED},
};

/// The version of [`Message`]. A later one must keep speaking this one to those that greet with it.
const VERSION: u64 = 1;
/// A store with fewer keys is left to anti-entropy, which repairs it in a few packets.
const FEW_KEYS: usize = 1024;

/// Tells a peer that this node can catch up, and roughly how many keys it has.
///
/// Version 0.1.0 refuses a whole packet for one item that it does not know. So a greeting travels
/// as a request to resend no fragments, which that version never makes and silently ignores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Greeting {
    /// The binary digits in the number of keys.
    digits: u32,
}

impl Greeting {
    const DIGITS_BITS: u32 = 6;

    pub(crate) fn new(keys: usize) -> Self {
        Self { digits: usize::BITS - keys.leading_zeros() }
    }

    pub(crate) fn item<A>(self) -> Item<'static, A> {
        let id = VERSION << Self::DIGITS_BITS | u64::from(self.digits);
        Item::Resend { id, indices: Vec::new() }
    }

    pub(crate) fn of<A>(item: &Item<A>) -> Option<Self> {
        let Item::Resend { id, indices } = item else { return None };
        let digits = (id % (1 << Self::DIGITS_BITS)) as u32;
        (indices.is_empty() && id >> Self::DIGITS_BITS >= VERSION).then_some(Self { digits })
    }

    /// Whether the store is worth a catch-up.
    pub(crate) fn is_large(self) -> bool {
        self.digits > FEW_KEYS.ilog2()
    }

    /// Whether the store is large, and certainly over twice the size of `other`.
    pub(crate) fn dwarfs(self, other: Self) -> bool {
        self.is_large() && self.digits > other.digits + 1
    }
}

/// What is sent only to a peer that has greeted, or has sent one of these.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message<'a> {
    Sample(Sample),
    Fetch(Fetch),
    /// Answers a `Fetch` with the wrong token, and is no longer than it.
    Retry(Token),
    Page(#[serde(borrow)] Page<'a>),
    /// The page of a donor that has opted in to deletion. Each value comes after its key's fate.
    FatedPage(Provenance, #[serde(borrow)] Page<'a>),
}

impl Message<'_> {
    pub(crate) fn is_sound(&self) -> bool {
        match self {
            Self::Sample(sample) => sample.is_sound(),
            Self::Fetch(Fetch { first, last, .. })
            | Self::Page(Page { first, last, .. })
            | Self::FatedPage(_, Page { first, last, .. }) => first <= last,
            Self::Retry(_) => true,
        }
    }

    /// The entries of a page of either form. Other messages have none.
    pub(crate) fn entries<V: State>(
        &self,
    ) -> Result<Vec<(Provenance, SmolStr, Fate, V)>, InvalidMessage> {
        match self {
            Self::Page(page) => {
                let plain = |(key, value)| (Provenance::default(), key, Fate::default(), value);
                Ok(page.entries()?.into_iter().map(plain).collect())
            }
            Self::FatedPage(provenance, page) => {
                let checked = |(key, (fate, value)): (_, (Fate, _))| {
                    fate.is_sound().then_some((*provenance, key, fate, value)).ok_or(MALFORMED)
                };
                page.entries()?.into_iter().map(checked).collect()
            }
            Self::Sample(_) | Self::Fetch(_) | Self::Retry(_) => Ok(Vec::new()),
        }
    }
}

/// Shows that a fetcher receives what is sent to its address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token([u8; 8]);

/// Asks for one page, which starts at `first` and ends no later than `last`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fetch {
    token: Token,
    first: Prefix,
    last: Prefix,
    /// The fetcher's clock. The page echoes it, so even a repeated request times its round trip.
    sent_micros: u64,
}

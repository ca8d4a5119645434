//! The side that is ahead. It sends one page for each request, and remembers no fetcher.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Encoder, Fetch, Message, Token, page::Packer};
use crate::{
    Config, State,
    deletion::Provenance,
    outbox::{Class, Outbox},
    store::Store,
    wire::{Address, Item, encode},
};

/// The most requests that wait for the budget. A fetcher repeats those that find no room.
const MAX_WAITING: usize = 1024;

#[derive(Debug)]
pub(crate) struct Donor<A> {
    secret: u64,
    waiting: VecDeque<(A, Fetch)>,
    packer: Packer,
}

impl<A: Address> Donor<A> {
    pub(crate) fn new(secret: u64) -> Self {
        Self { secret, waiting: VecDeque::new(), packer: Packer::default() }
    }

    pub(crate) fn take_fetch(&mut self, outbox: &mut Outbox<A>, from: &A, fetch: Fetch) {
        let token = self.token(from);
        let is_repeat = |(peer, it): &(A, Fetch)| it.first == fetch.first && peer == from;
        if fetch.token != token {
            // A page is many times its request, so a forged source must not earn one.
            outbox.push(Class::Control, from, &Item::CatchUp(Message::Retry(token)));
        } else if self.waiting.len() >= MAX_WAITING {
            outbox.stats.shed += 1;
        } else if !self.waiting.iter().any(is_repeat) {
            self.waiting.push_back((from.clone(), fetch));
        }
    }

    /// Makes a page once the last has left. So the budget paces the work as well as the bytes, and
    /// no two pages share a packet. A node that has opted in to deletion gives its `provenance`.
    pub(crate) fn serve<V: State>(
        &mut self,
        store: &Store<V>,
        provenance: Option<Provenance>,
        config: &Config,
        outbox: &mut Outbox<A>,
    ) {
        while !outbox.holds(Class::Pages)
            && let Some((to, fetch)) = self.waiting.pop_front()
        {
            let (page, entries) =
                self.packer.pack(store, Encoder::new(config, provenance.is_some()), fetch);
            let page = match provenance {
                Some(provenance) => Message::FatedPage(provenance, page),
                None => Message::Page(page),
            };
            outbox.push(Class::Pages, &to, &Item::CatchUp(page));
            outbox.stats.repairs_sent += entries as u64;
        }
    }

    /// Each address has a stream of the cipher to itself, so one token tells nothing of another.
    fn token(&self, address: &A) -> Token {
        let mut cipher = ChaCha8Rng::seed_from_u64(self.secret);
        cipher.set_stream(xxh3_64_with_seed(&encode(address), self.secret));
        Token(cipher.random())
    }
}

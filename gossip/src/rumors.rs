//! Rumor mongering: Demers et al., "Epidemic Algorithms for Replicated Database Maintenance", 1987.
//!
//! A node passes on what it learns from the next round, until it loses interest. Each push is a
//! contact of its own. All the pulls of one round are one contact, which is useful if any asker
//! needed the rumor: a node that happens to be asked by many must not tire the sooner for it.

use std::collections::BTreeMap;

use rand::{Rng, RngExt};

use crate::Stop;

/// When to lose interest.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Interest {
    pub(crate) stop: Stop,
    pub(crate) feedback: bool,
    pub(crate) max_transmissions: u32,
}

/// Which side asked for a rumor to be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contact {
    Push,
    Pull,
}

/// Who started a rumor. Each has its own room, so that relaying never blocks publishing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Own,
    Relayed,
}

#[derive(Debug)]
struct Hot<T> {
    news: T,
    bytes: usize,
    source: Source,
    /// The round in which it was learned, and its rank among all that were.
    learned: (u64, u64),
    sent: u32,
    wasted: u32,
    /// Whether this round's pulls were useful, if there were any.
    pulled: Option<bool>,
}

impl<T> Hot<T> {
    /// Counts one contact, and says whether the rumor is over.
    fn count(&mut self, useful: bool, stop: Stop, rng: &mut impl Rng) -> bool {
        self.wasted = if useful { 0 } else { self.wasted.saturating_add(1) };
        match stop {
            Stop::Counter(k) => self.wasted >= k,
            Stop::Coin(k) => !useful && rng.random_ratio(1, k),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Rumors<T> {
    hot: BTreeMap<u64, Hot<T>>,
    /// The number of rumors and their bytes, by source.
    loads: [(usize, usize); 2],
    round: u64,
    learned: u64,
}

impl<T> Rumors<T> {
    pub(crate) fn new() -> Self {
        Self { hot: BTreeMap::new(), loads: [(0, 0); 2], round: 0, learned: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.hot.len()
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        self.hot.contains_key(&id)
    }

    /// How many rumors `source` has, and their bytes.
    pub(crate) fn load(&self, source: Source) -> (usize, usize) {
        self.loads[source as usize]
    }

    /// Starts to spread `news`, in place of any rumor with its id.
    pub(crate) fn insert(&mut self, id: u64, news: T, bytes: usize, source: Source) {
        self.remove(id);
        self.learned += 1;
        let load = &mut self.loads[source as usize];
        *load = (load.0 + 1, load.1 + bytes);
        let learned = (self.round, self.learned);
        self.hot.insert(id, Hot { news, bytes, source, learned, sent: 0, wasted: 0, pulled: None });
    }

    pub(crate) fn remove(&mut self, id: u64) {
        if let Some(hot) = self.hot.remove(&id) {
            let load = &mut self.loads[hot.source as usize];
            *load = (load.0 - 1, load.1 - hot.bytes);
        }
    }

    pub(crate) fn remove_where(&mut self, over: impl Fn(&T) -> bool) {
        let ids: Vec<_> =
            self.hot.iter().filter(|(_, it)| over(&it.news)).map(|it| *it.0).collect();
        ids.into_iter().for_each(|id| self.remove(id));
    }

    /// Counts the pulls of the round that ends.
    pub(crate) fn count_pulls(&mut self, stop: Stop, rng: &mut impl Rng) {
        let over = self.hot.iter_mut().filter_map(|(&id, hot)| {
            let useful = hot.pulled.take()?;
            hot.count(useful, stop, rng).then_some(id)
        });
        Vec::from_iter(over).into_iter().for_each(|id| self.remove(id));
    }

    pub(crate) fn begin_round(&mut self) {
        self.round += 1;
    }

    /// Whether the rumor was still unknown when this round began. All who bring it in one round
    /// count as useful, so that the order in which their packets arrive does not matter.
    pub(crate) fn is_fresh(&self, id: u64) -> bool {
        self.hot.get(&id).is_some_and(|hot| hot.learned.0 == self.round)
    }

    /// Makes one contact: offers rumors to `send`, those sent least first, until `allowance` bytes
    /// are used or `send` declines.
    pub(crate) fn spread(
        &mut self,
        contact: Contact,
        interest: Interest,
        mut allowance: usize,
        rng: &mut impl Rng,
        mut send: impl FnMut(&T) -> bool,
    ) {
        let ripe = self.hot.iter().filter(|(_, hot)| hot.learned.0 < self.round);
        let mut queue: Vec<_> = ripe.map(|(&id, hot)| (hot.sent, hot.learned.1, id)).collect();
        queue.sort_unstable();
        for (_, _, id) in queue {
            let hot = self.hot.get_mut(&id).expect("only the rumor in hand is ever removed");
            if allowance == 0 || !send(&hot.news) {
                break;
            }
            allowance = allowance.saturating_sub(hot.bytes);
            hot.sent += 1;
            if hot.sent >= interest.max_transmissions {
                self.remove(id);
            } else if !interest.feedback {
                self.judge(id, contact, false, interest.stop, rng);
            }
        }
    }

    /// Takes the outcome of sending a rumor once.
    pub(crate) fn judge(
        &mut self,
        id: u64,
        contact: Contact,
        useful: bool,
        stop: Stop,
        rng: &mut impl Rng,
    ) {
        let Some(hot) = self.hot.get_mut(&id) else { return };
        if contact == Contact::Pull {
            *hot.pulled.get_or_insert(false) |= useful;
            if useful {
                hot.wasted = 0;
            }
        } else if hot.count(useful, stop, rng) {
            self.remove(id);
        }
    }
}

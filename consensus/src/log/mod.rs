//! The replicated log: its outline, and those of its entries that are in memory.

mod batch;
mod configuration;
mod configuration_form;

use std::collections::VecDeque;

use ordercast_protocol::Level;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    batch::{Batch, Epoch, Pack, Piece},
    configuration::{Admitted, Configuration, Key},
};
use crate::config::COUNTER_LIMIT;

/// Names an entry, and so the log up to it. Log ids order as Raft compares the ends of logs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct LogId {
    pub(crate) term: u64,
    pub(crate) index: u64,
    /// The weight of all entries so far, so that measuring a stretch needs none of them at hand.
    pub(crate) offset: u64,
}

impl LogId {
    /// The id of `body`, if it comes next.
    pub(crate) fn then(self, body: &Body) -> Self {
        let term = if let Body::Term(term) = body { *term } else { self.term };
        Self { term, index: self.index + 1, offset: self.offset + body.weight() }
    }

    /// The weight of the entries after `earlier`, up to here.
    pub(crate) fn bytes_since(self, earlier: Self) -> u64 {
        self.offset.saturating_sub(earlier.offset)
    }

    pub(crate) fn is_valid(self) -> bool {
        self.term < COUNTER_LIMIT && self.index < COUNTER_LIMIT && self.offset < COUNTER_LIMIT
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Body {
    /// A leader's first entry. Those after it have the same term.
    Term(u64),
    #[serde(rename = "Roster")]
    Configuration(Box<Configuration>),
    Batch(Batch),
    /// The group rises to this level. Version 0.1.0 cannot read it.
    Level(Level),
}

impl Body {
    /// About what the entry takes in memory. Offsets are stored, so this is part of the format.
    pub(crate) fn weight(&self) -> u64 {
        const OVERHEAD: u64 = 128;
        match self {
            Self::Term(_) | Self::Level(_) => OVERHEAD,
            Self::Configuration(configuration) => {
                OVERHEAD * (1 + configuration.everyone().count() as u64)
            }
            Self::Batch(batch) => OVERHEAD + batch.piece.len() as u64,
        }
    }

    /// Whether a correct leader could put this after `prev`.
    pub(crate) fn may_follow(&self, prev: LogId) -> bool {
        match self {
            Self::Term(term) => (prev.term + 1..COUNTER_LIMIT).contains(term),
            Self::Configuration(configuration) => configuration.is_valid(),
            Self::Batch(batch) => batch.is_valid(),
            Self::Level(level) => *level > Level::FIRST,
        }
    }

    /// Whether version 0.1.0 could not read it.
    pub(crate) fn is_beyond_first_level(&self) -> bool {
        match self {
            Self::Configuration(configuration) => configuration.has_observers(),
            Self::Batch(batch) => batch.piece.is_keyed(),
            _ => self.rise().is_some(),
        }
    }

    pub(crate) fn batch(&self) -> Option<&Batch> {
        if let Self::Batch(batch) = self { Some(batch) } else { None }
    }

    /// The level that this entry raises the group to, if any.
    pub(crate) fn rise(&self) -> Option<Level> {
        if let Self::Level(level) = self { Some(*level) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) at: LogId,
    pub(crate) body: Body,
}

/// Invariant: `base <= uncached <= commit <= last`, so whatever can be truncated is in memory.
#[derive(Debug, Clone)]
pub(crate) struct Log {
    base: LogId,
    /// The last entry that is only on disk, or else the base.
    uncached: LogId,
    commit: LogId,
    cache: VecDeque<Entry>,
    /// By index, beginning with the term, configuration and level in force at the base.
    terms: Vec<(u64, u64)>,
    configurations: Vec<(u64, Configuration)>,
    levels: Vec<(u64, Level)>,
}

/// The terms, configurations and levels of a stretch of a log, each with its first index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outline(Vec<(u64, u64)>, Vec<(u64, Configuration)>, Vec<(u64, Level)>);

impl Log {
    pub(crate) fn new(base: LogId, configuration: Configuration, level: Level) -> Self {
        let (terms, configurations) =
            (vec![(base.index, base.term)], vec![(base.index, configuration)]);
        let (cache, levels) = (VecDeque::new(), vec![(base.index, level)]);
        Self { base, uncached: base, commit: base, cache, terms, configurations, levels }
    }

    /// A log from `base` that is committed up to its `last` entry, and has none in memory.
    pub(crate) fn from_outline(outline: Outline, base: LogId, last: LogId) -> Option<Self> {
        fn spans<T>(changes: &[(u64, T)], base: LogId, last: LogId) -> bool {
            changes.is_sorted_by_key(|(index, _)| *index)
                && changes.first().is_some_and(|(index, _)| *index <= base.index)
                && changes.last().is_some_and(|(index, _)| *index <= last.index)
        }
        let Outline(terms, configurations, levels) = outline;
        let is_whole = base <= last
            && spans(&terms, base, last)
            && spans(&configurations, base, last)
            && spans(&levels, base, last);
        let cache = VecDeque::new();
        let log = Self { base, uncached: last, commit: last, cache, terms, configurations, levels };
        let mut log =
            Some(log).filter(|log| is_whole && log.contains(base) && log.contains(last))?;
        log.compact(base);
        Some(log)
    }

    pub(crate) fn outline(&self, last: u64) -> Outline {
        fn until<T: Clone>(changes: &[(u64, T)], last: u64) -> Vec<(u64, T)> {
            changes.iter().take_while(|(index, _)| *index <= last).cloned().collect()
        }
        Outline(
            until(&self.terms, last),
            until(&self.configurations, last),
            until(&self.levels, last),
        )
    }

    /// Whether the log has no snapshot to start from, as at a joiner. It then takes no entries.
    pub(crate) fn is_blank(&self) -> bool {
        self.configuration_at(self.base.index).1.view == 0
    }

    pub(crate) fn base(&self) -> LogId {
        self.base
    }

    pub(crate) fn uncached(&self) -> LogId {
        self.uncached
    }

    pub(crate) fn commit(&self) -> LogId {
        self.commit
    }

    pub(crate) fn last(&self) -> LogId {
        self.cache.back().map_or(self.uncached, |entry| entry.at)
    }

    pub(crate) fn term_at(&self, index: u64) -> Option<u64> {
        let held = (self.base.index..=self.last().index).contains(&index);
        held.then(|| in_force(&self.terms, index).1)
    }

    pub(crate) fn contains(&self, at: LogId) -> bool {
        self.term_at(at.index) == Some(at.term)
    }

    /// The configuration in force at `index`, and the index of its entry.
    pub(crate) fn configuration_at(&self, index: u64) -> &(u64, Configuration) {
        in_force(&self.configurations, index)
    }

    /// The latest configuration, which counts as soon as it is in the log.
    pub(crate) fn configuration(&self) -> &Configuration {
        &self.configuration_at(u64::MAX).1
    }

    /// From the one in force at the base to the latest.
    pub(crate) fn configurations(&self) -> impl DoubleEndedIterator<Item = &Configuration> {
        self.configurations.iter().map(|(_, configuration)| configuration)
    }

    pub(crate) fn configuration_index(&self) -> u64 {
        self.configuration_at(u64::MAX).0
    }

    /// The index of the entry that opened the latest term.
    pub(crate) fn term_index(&self) -> u64 {
        in_force(&self.terms, u64::MAX).0
    }

    pub(crate) fn committed_configuration(&self) -> &Configuration {
        &self.configuration_at(self.commit.index).1
    }

    pub(crate) fn level_at(&self, index: u64) -> Level {
        in_force(&self.levels, index).1
    }

    /// The latest level, whether or not its entry is committed.
    pub(crate) fn level(&self) -> Level {
        self.level_at(u64::MAX)
    }

    /// The index of the latest rise, or 0 at the first level.
    pub(crate) fn level_index(&self) -> u64 {
        let &(index, level) = in_force(&self.levels, u64::MAX);
        if level > Level::FIRST { index } else { 0 }
    }

    /// The entries after `index`, or none if the first of them is not in memory.
    pub(crate) fn after(&self, index: u64) -> impl Iterator<Item = &Entry> {
        let len = self.cache.len();
        let skip = index.checked_sub(self.uncached.index).map(|skip| skip.min(len as u64));
        self.cache.range(skip.map_or(len, |skip| skip as usize)..)
    }

    pub(crate) fn push(&mut self, body: Body) {
        let at = self.last().then(&body);
        match &body {
            Body::Term(term) => self.terms.push((at.index, *term)),
            Body::Configuration(configuration) => {
                self.configurations.push((at.index, Configuration::clone(configuration)))
            }
            Body::Level(level) => self.levels.push((at.index, self.level().max(*level))),
            Body::Batch(_) => {}
        }
        self.cache.push_back(Entry { at, body });
    }

    /// Drops the entries after `index`, none of which may be committed.
    pub(crate) fn truncate(&mut self, index: u64) {
        assert!(index >= self.commit.index, "a committed entry is never truncated");
        self.cache.truncate((index - self.uncached.index) as usize);
        self.terms.retain(|(at, _)| *at <= index);
        self.configurations.retain(|(at, _)| *at <= index);
        self.levels.retain(|(at, _)| *at <= index);
    }

    pub(crate) fn commit_through(&mut self, index: u64) {
        if index > self.commit.index {
            let at = self.after(index - 1).next().map(|entry| entry.at);
            self.commit = at.unwrap_or(self.commit);
        }
    }

    /// Frees committed entries up to `stored`, until at most `bytes` are left in memory.
    pub(crate) fn evict(&mut self, stored: u64, bytes: u64) {
        let through = stored.min(self.commit.index);
        while self.uncached.index < through && self.last().bytes_since(self.uncached) > bytes {
            self.uncached = self.cache.pop_front().expect("committed entries exist").at;
        }
    }

    /// Forgets everything up to `base`, which is committed.
    pub(crate) fn compact(&mut self, base: LogId) {
        self.evict(base.index, 0);
        self.base = base;
        self.terms.drain(..self.terms.partition_point(|(at, _)| *at <= base.index) - 1);
        self.configurations
            .drain(..self.configurations.partition_point(|(at, _)| *at <= base.index) - 1);
        self.levels.drain(..self.levels.partition_point(|(at, _)| *at <= base.index) - 1);
    }
}

fn in_force<T>(changes: &[(u64, T)], index: u64) -> &(u64, T) {
    &changes[changes.partition_point(|(at, _)| *at <= index).saturating_sub(1)]
}

//! A group's level never falls, rises at one place for all, and leaves no member behind.

use std::collections::BTreeMap;

use ordercast_protocol::{GroupId, Halt, Level};

use super::{Fault, Set};
use crate::group::record::{Record, Step};

/// One process, as far as the record has been read.
#[derive(Default)]
struct Reader {
    group: Option<GroupId>,
    highest: Level,
    level: Level,
    delivered: Set,
    /// Whether it has been in the group, and skipped nothing, since it installed a view.
    continuing: bool,
}

/// One group, as far as the record has been read.
#[derive(Default)]
struct History {
    /// For each level, the deliveries that came before the rise to it.
    rises: BTreeMap<Level, Set>,
    /// For each view, the level of the members that passed into it.
    passages: BTreeMap<u64, Level>,
    /// The view and the level of each process that installed one.
    entries: Vec<(u64, Level, usize)>,
}

/// Checks every process, and returns how many rises members went through together.
pub(in crate::group) fn check(record: &Record) -> Result<usize, Fault> {
    let fault = |at, level| Fault::Level { process: record.label(at), level };
    let readers = record.processes.iter().map(|it| Reader { group: it.group, ..Reader::default() });
    let mut readers: Vec<_> = readers.collect();
    let mut histories: BTreeMap<_, History> = BTreeMap::new();
    for (_, at, step) in &record.steps {
        let reader = &mut readers[*at];
        if !reader.read(*at, step, histories.entry(reader.group).or_default()) {
            return Err(fault(*at, reader.level));
        }
    }
    for History { entries, .. } in histories.values_mut() {
        entries.sort_unstable();
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].1 > pair[1].1) {
            return Err(fault(pair[1].2, pair[1].1));
        }
    }
    Ok(histories.values().map(|history| history.rises.len()).sum())
}

impl Reader {
    /// Returns whether `step` fits.
    fn read(&mut self, at: usize, step: &Step, history: &mut History) -> bool {
        match step {
            Step::Allows(highest) => self.highest = *highest,
            Step::Delivered { id, .. } => _ = self.delivered.insert(*id),
            Step::Snapshot { state, .. } => {
                (self.delivered, self.continuing) = (Set::default(), false);
                state.iter().for_each(|id| _ = self.delivered.insert(*id));
            }
            Step::Excluded => self.continuing = false,
            Step::Regrouped(group) => (self.group, self.continuing) = (Some(*group), false),
            Step::Level(level) => {
                let before = std::mem::replace(&mut self.level, *level);
                let place = self.delivered.clone();
                let is_in_step = !self.continuing
                    || before < *level
                        && *history.rises.entry(*level).or_insert(place.clone()) == place;
                return is_in_step && Level::FIRST < *level && *level <= self.highest;
            }
            Step::View(view) => {
                history.entries.push((view.id, self.level, at));
                return !std::mem::replace(&mut self.continuing, true)
                    || *history.passages.entry(view.id).or_insert(self.level) == self.level;
            }
            Step::Halted(Halt::BelowLevel { level, highest }) => return highest < level,
            _ => {}
        }
        true
    }
}

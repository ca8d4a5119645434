//! Which commands have been applied, and what they gave (Ongaro's thesis, 6.3).
//!
//! Whether an id was applied is the same at every member, and decides what the machine sees. Its
//! output only answers a caller. So outputs may be dropped by their size, which can differ between
//! two versions of the code, and ids never are.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use crate::{CommandError, CommandId, Session, Timestamp};

/// How long a session outlives its last command.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How far ahead of the agreed time a caller's clock may be when it begins a session.
const MOST_LEAD: Duration = Duration::from_secs(60);
const MOST_SESSIONS: usize = 65_536;
/// In one session, and so one more than the gaps in its numbers.
const MOST_RUNS: usize = 1024;
const MOST_OUTPUTS: usize = 4096;
const MOST_OUTPUT_BYTES: usize = 1 << 20;
const OUTPUT_BUDGET: usize = 16 << 20;
/// What keeping an output costs besides its bytes.
const OUTPUT_OVERHEAD: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(from = "(BTreeMap<Session, History>, Option<Timestamp>)")]
pub(crate) struct Sessions {
    table: BTreeMap<Session, History>,
    /// The latest beginning of a session that was dropped for room. An unknown session that began no
    /// later may be that one.
    horizon: Option<Timestamp>,
    by_use: BTreeSet<(Timestamp, Session)>,
    output_bytes: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct History {
    /// No earlier than the session's beginning or its last command, and at most a second later.
    used: Timestamp,
    /// Nothing is known of the numbers below this.
    floor: u64,
    /// The applied numbers, as ascending runs from one to another, both included.
    runs: Vec<(u64, u64)>,
    outputs: BTreeMap<u64, Bytes>,
}

pub(crate) enum Verdict<'a> {
    New,
    Repeat(Option<&'a [u8]>),
    Refused(CommandError),
}

impl Sessions {
    pub(crate) fn judge(&self, id: CommandId, now: Timestamp) -> Verdict<'_> {
        let began = id.session.began;
        match self.table.get(&id.session) {
            Some(history) if id.number < history.floor => {
                Verdict::Refused(CommandError::Expired(id))
            }
            Some(history) if history.contains(id.number) => {
                Verdict::Repeat(history.outputs.get(&id.number).map(|output| &output[..]))
            }
            Some(_) => Verdict::New,
            None if began + LIFETIME < now || Some(began) <= self.horizon => {
                Verdict::Refused(CommandError::Expired(id))
            }
            None if began > now + MOST_LEAD => Verdict::Refused(CommandError::FutureSession(id)),
            None => Verdict::New,
        }
    }

    /// Notes that a [new](Verdict::New) command has been applied.
    pub(crate) fn insert(&mut self, id: CommandId, now: Timestamp, output: Option<&[u8]>) {
        let history = self.table.entry(id.session).or_default();
        // Rounding up spares most commands a move in the index.
        if history.used <= now {
            self.by_use.remove(&(history.used, id.session));
            history.used = id.session.began.max(now + Duration::from_secs(1));
            self.by_use.insert((history.used, id.session));
        }
        history.insert(id.number);
        if let Some(output) = output.filter(|output| output.len() <= MOST_OUTPUT_BYTES) {
            self.output_bytes += cost(output);
            history.outputs.insert(id.number, Bytes::copy_from_slice(output));
        }
        if history.outputs.len() > MOST_OUTPUTS {
            self.output_bytes -= history.outputs.pop_first().map_or(0, |(_, it)| cost(&it));
        }
        if self.table.len() > MOST_SESSIONS {
            self.horizon = self.horizon.max(self.drop_least_used().map(|session| session.began));
        }
        if self.output_bytes > OUTPUT_BUDGET {
            self.shed_outputs();
        }
    }

    /// Drops outputs that their caller has been given.
    pub(crate) fn forget_outputs(&mut self, session: Session, numbers: Range<u64>) {
        if !numbers.is_empty()
            && let Some(history) = self.table.get_mut(&session)
        {
            let dropped = history.outputs.extract_if(numbers, |_, _| true);
            self.output_bytes -= dropped.map(|(_, output)| cost(&output)).sum::<usize>();
        }
    }

    /// An expired session began over a lifetime ago, so [`judge`](Self::judge) still refuses its ids.
    pub(crate) fn expire(&mut self, now: Timestamp) {
        while self.by_use.first().is_some_and(|(used, _)| *used + LIFETIME < now) {
            self.drop_least_used();
        }
    }

    fn drop_least_used(&mut self) -> Option<Session> {
        let (_, session) = self.by_use.pop_first()?;
        self.output_bytes -= self.table.remove(&session)?.output_bytes();
        Some(session)
    }

    /// Frees a quarter of the budget at once, so that the walk over the sessions is rare.
    fn shed_outputs(&mut self) {
        for (_, session) in &self.by_use {
            let Some(history) = self.table.get_mut(session) else { continue };
            while self.output_bytes > OUTPUT_BUDGET / 4 * 3
                && let Some((_, output)) = history.outputs.pop_first()
            {
                self.output_bytes -= cost(&output);
            }
        }
    }
}

fn cost(output: &[u8]) -> usize {
    output.len() + OUTPUT_OVERHEAD
}

impl History {
    fn output_bytes(&self) -> usize {
        self.outputs.values().map(|output| cost(output)).sum()
    }

    fn contains(&self, number: u64) -> bool {
        let at = self.runs.partition_point(|&(_, last)| last < number);
        self.runs.get(at).is_some_and(|&(first, _)| first <= number)
    }

    fn insert(&mut self, number: u64) {
        let at = self.runs.partition_point(|&(_, last)| last < number);
        let extends_earlier = at > 0 && self.runs[at - 1].1 + 1 == number;
        let extends_later = self.runs.get(at).is_some_and(|&(first, _)| first - 1 == number);
        match (extends_earlier, extends_later) {
            (true, true) => self.runs[at - 1].1 = self.runs.remove(at).1,
            (true, false) => self.runs[at - 1].1 = number,
            (false, true) => self.runs[at].0 = number,
            (false, false) => self.runs.insert(at, (number, number)),
        }
        if self.runs.len() > MOST_RUNS {
            self.floor = self.runs.remove(0).1.saturating_add(1);
        }
    }
}

impl From<(BTreeMap<Session, History>, Option<Timestamp>)> for Sessions {
    fn from((table, horizon): (BTreeMap<Session, History>, Option<Timestamp>)) -> Self {
        let by_use = table.iter().map(|(session, history)| (history.used, *session)).collect();
        let output_bytes = table.values().map(History::output_bytes).sum();
        Self { table, horizon, by_use, output_bytes }
    }
}

impl Serialize for Sessions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.table, self.horizon).serialize(serializer)
    }
}

#[cfg(test)]
mod tests;

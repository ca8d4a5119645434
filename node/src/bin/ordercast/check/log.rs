//! Reads one member's log, and checks what needs no other log.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    io::BufRead,
    ops::Range,
};

use ordercast::Order;
use serde::Deserialize;

use super::{
    Fault,
    messages::{Messages, RunIndex},
};

/// The fields of all events. Those of types that are unknown here are skipped.
#[derive(Deserialize)]
struct Record<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    from: Option<Text<'a>>,
    #[serde(borrow)]
    run: Option<Text<'a>>,
    #[serde(borrow)]
    data: Option<Text<'a>>,
    #[serde(borrow)]
    data_base64: Option<Text<'a>>,
    seq: Option<u64>,
    position: Option<u64>,
    id: Option<u64>,
    members: Option<Vec<String>>,
    #[serde(default)]
    observers: Vec<String>,
    order: Option<Order>,
    #[serde(default)]
    safe: bool,
    after: Option<u64>,
}

/// Serde borrows only for a `Cow` that is a field by itself.
#[derive(Deserialize, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An unbroken stretch of deliveries within one view.
#[derive(Default)]
pub(super) struct Stint {
    pub(super) view: Option<u64>,
    /// The numbers delivered of each run.
    pub(super) seqs: BTreeMap<RunIndex, Range<u64>>,
    /// In a total order, the position before the first, and who sent each message from there on.
    pub(super) after: u64,
    pub(super) senders: Vec<RunIndex>,
    /// The messages between those that have no position, as they asked for causal order only.
    pub(super) causal_only: BTreeSet<(RunIndex, u64)>,
    pub(super) end: End,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum End {
    /// The log ends, or skips, so the member may have crashed.
    #[default]
    Unknown,
    Excluded,
    /// The member passed into this view.
    View(u64),
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) name: String,
    pub(super) order: Option<Order>,
    pub(super) safe: bool,
    pub(super) views: Vec<(u64, Vec<String>)>,
    pub(super) stints: Vec<Stint>,
    /// The last position delivered or skipped.
    pub(super) position: u64,
    /// The numbers delivered of each run since the last skip.
    pub(super) held: BTreeMap<RunIndex, Range<u64>>,
    /// If history was skipped, the index of the first stint after the last skip.
    pub(super) resumed_at: Option<usize>,
    /// A killed process leaves half a line.
    pub(super) cut_short: bool,
    current: Stint,
}

impl Log {
    pub(super) fn read(
        name: String,
        mut input: impl BufRead,
        messages: &mut Messages,
    ) -> Result<Self, Fault> {
        let (mut log, mut line) = (Self { name, ..Self::default() }, Vec::new());
        for number in 1u64.. {
            line.clear();
            let read = input.read_until(b'\n', &mut line);
            if read.map_err(|error| format!("cannot read {}: {error}", log.name))? == 0 {
                break;
            }
            let taken = log.take_line(&line, messages);
            taken.map_err(|fault| format!("{}, line {number}: {fault}", log.name))?;
        }
        log.end_stint(End::Unknown, None);
        Ok(log)
    }

    fn take_line(&mut self, line: &[u8], messages: &mut Messages) -> Result<(), Fault> {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let record: Record<'_> = match serde_json::from_slice(text) {
            Ok(record) => record,
            Err(_) if text.is_empty() => return Ok(()),
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                self.cut_short = true;
                return Ok(());
            }
            Err(error) => {
                let error = error.to_string();
                let cause = error.split(" at line ").next().unwrap_or_default();
                return Err(format!("not an event of `ordercast node` in UTF-8 JSON: {cause}"));
            }
        };
        match &*record.kind {
            "deliver" => return self.deliver(&record, messages),
            "view" => return self.install(record),
            "snapshot" => self.skip_to(record.position.unwrap_or(0)),
            "excluded" => self.end_stint(End::Excluded, None),
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, record: &Record<'_>, messages: &mut Messages) -> Result<(), Fault> {
        let has_data = record.data.is_some() || record.data_base64.is_some();
        let seq = record.seq.filter(|seq| (1..u64::MAX).contains(seq));
        let (Some(from), Some(run), Some(seq), true) = (&record.from, &record.run, seq, has_data)
        else {
            return Err("a delivery needs `from`, `run`, `data`, and a `seq` from 1".into());
        };
        let run = messages.run(&from.0, &run.0);
        let first = if self.resumed_at.is_some() { seq } else { 1 };
        let due = std::mem::replace(&mut self.held.entry(run).or_insert(first..first).end, seq + 1);
        if seq < due {
            return Err(format!("repeat: {} was delivered before", messages.describe(run, seq)));
        } else if seq > due {
            let message = messages.describe(run, seq);
            return Err(format!("sender order: {message} comes where {due} is due"));
        } else if !messages.agrees(
            run,
            seq,
            (&record.data, &record.data_base64, record.position.is_some()),
        ) {
            let message = messages.describe(run, seq);
            return Err(format!(
                "disagreement: {message} has other data, or another kind of order, in an earlier log"
            ));
        }
        self.current.seqs.entry(run).or_insert(seq..seq).end += 1;

        let total = self.order.is_some_and(Order::is_total) || self.position > 0;
        match record.position {
            None if self.order == Some(Order::Sequencer) => {
                self.current.causal_only.insert((run, seq));
            }
            None if total => return Err("a delivery in a total order needs a `position`".into()),
            None => {}
            Some(position) if self.position.checked_add(1) == Some(position) => {
                self.position = position;
                self.current.senders.push(run);
            }
            Some(position) => {
                return Err(format!("position {position} comes after position {}", self.position));
            }
        }
        Ok(())
    }

    fn install(&mut self, record: Record<'_>) -> Result<(), Fault> {
        let (Some(id), Some(mut members)) = (record.id, record.members) else {
            return Err("a view needs `id` and `members`".into());
        };
        members.extend(record.observers.iter().map(|name| format!("{name} (observer)")));
        (self.order, self.safe) = (record.order.or(self.order), record.safe);
        let is_consensus = self.order == Some(Order::Consensus);
        match self.current.view {
            Some(last) if id > last => self.end_stint(End::View(id), Some(id)),
            // A durable member was restarted into the same file, and replays its log.
            Some(_) if is_consensus && self.has_delivered_since_skip() => {
                self.skip_to(0);
                self.resumed_at = None;
                self.end_stint(End::Unknown, Some(id));
            }
            Some(last) if !is_consensus && self.has_delivered_since_skip() => {
                return Err(format!("view {id} comes after view {last}"));
            }
            _ => self.end_stint(End::Unknown, Some(id)),
        }
        if let Some(after) = record.after.filter(|after| *after > self.position) {
            self.skip_to(after);
        }
        self.views.push((id, members));
        Ok(())
    }

    fn has_delivered_since_skip(&self) -> bool {
        !self.held.is_empty()
    }

    fn skip_to(&mut self, position: u64) {
        self.position = position;
        // Right after a view, a skip means that the member entered that view from outside.
        let entered = self.current.view.filter(|_| self.current.seqs.is_empty());
        if let (Some(view), Some(before)) = (entered, self.stints.last_mut())
            && before.end == End::View(view)
        {
            before.end = End::Unknown;
        }
        self.end_stint(End::Unknown, entered);
        self.held.clear();
        self.resumed_at = Some(self.stints.len());
    }

    fn end_stint(&mut self, end: End, next_view: Option<u64>) {
        let next = Stint { view: next_view, after: self.position, ..Stint::default() };
        self.stints.push(Stint { end, ..std::mem::replace(&mut self.current, next) });
    }
}

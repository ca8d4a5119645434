//! The member's latest events, which all streams read. It never waits for one of them.

use std::collections::VecDeque;

use tokio::sync::watch;

use super::{
    framer::{Framer, Line, Mark},
    limits,
};
use crate::node::record::Record;

#[derive(Debug, Clone)]
pub(in crate::node) struct Feed(watch::Sender<Lines>);

#[derive(Debug, Default)]
pub(super) struct Lines {
    /// Each with the position that the member had reached after it.
    lines: VecDeque<(u64, Line)>,
    weight: usize,
    /// The number of the oldest line.
    first: u64,
    /// The lines from this number on have every message after this position, in order.
    whole: (u64, u64),
    reached: u64,
    departures: u64,
    pub(super) has_ended: bool,
}

impl Feed {
    /// The member's first message will follow `position`.
    pub(super) fn new(position: u64) -> Self {
        Self(watch::Sender::new(Lines {
            whole: (0, position),
            reached: position,
            ..Lines::default()
        }))
    }

    pub(in crate::node) fn push(&self, record: &Record<'_>) {
        let line = Line::of(record);
        self.0.send_modify(|lines| {
            lines.departures += u64::from(matches!(record, Record::Excluded | Record::Regrouped));
            lines.push(line);
        });
    }

    pub(super) fn end(&self) {
        self.0.send_modify(|lines| lines.has_ended = true);
    }

    /// How often the member has been excluded or has regrouped. Only then can its group change.
    pub(super) fn departures(&self) -> u64 {
        self.0.borrow().departures
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Lines> {
        self.0.subscribe()
    }
}

fn weight(line: &Line) -> usize {
    line.json.len() + size_of::<(u64, Line)>()
}

impl Lines {
    fn push(&mut self, line: Line) {
        if let Mark::Message(position) | Mark::Snapshot(position) = line.mark {
            self.reached = position;
        }
        // Positions skip at these, or may be used again.
        if let Mark::Snapshot(_) | Mark::Regrouped = line.mark {
            self.whole = (self.end() + 1, self.reached);
        }
        self.weight += weight(&line);
        self.lines.push_back((self.reached, line));
        while self.weight > limits::FEED_BYTES
            && self.lines.len() > 1
            && let Some((reached, oldest)) = self.lines.pop_front()
        {
            (self.weight, self.first) = (self.weight - weight(&oldest), self.first + 1);
            self.whole = if self.whole.0 < self.first { (self.first, reached) } else { self.whole };
        }
    }

    /// The number that the next line will have.
    pub(super) fn end(&self) -> u64 {
        self.first + self.lines.len() as u64
    }

    pub(super) fn reached(&self) -> u64 {
        self.reached
    }

    pub(super) fn has_dropped(&self, number: u64) -> bool {
        number < self.first
    }

    /// The number of the line from which a reader goes on that has all messages up to `position`.
    ///
    /// # Errors
    /// These lines start only after this later position.
    pub(super) fn find(&self, position: u64) -> Result<u64, u64> {
        let (start, after) = self.whole;
        if position <= after {
            return if position == after { Ok(start) } else { Err(after) };
        }
        let (mut low, mut high) = (start, self.end());
        while low < high {
            let middle = low.midpoint(high);
            let is_before = self.lines[(middle - self.first) as usize].0 < position;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        Ok(low)
    }

    pub(super) fn get(&self, number: u64) -> &Line {
        &self.lines[(number - self.first) as usize].1
    }

    /// Gives `framer` as much as it takes from line `number` on, which has not been dropped. Returns
    /// the number to go on from.
    pub(super) fn read(&self, number: u64, framer: &mut Framer) -> u64 {
        let lines = self.lines.range((number - self.first) as usize..);
        number + lines.take_while(|(_, line)| framer.push(line)).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(mark: Mark, bytes: usize) -> Line {
        Line { mark, json: vec![0; bytes].into() }
    }

    #[test]
    fn a_reader_is_placed_only_where_no_message_is_missing() {
        let mut lines = Lines::default();
        (1..=3).for_each(|position| lines.push(line(Mark::Message(position), 1)));
        assert_eq!([0, 2, 9].map(|it| lines.find(it)), [Ok(0), Ok(1), Ok(3)]);
        lines.push(line(Mark::Snapshot(10), 1));
        lines.push(line(Mark::Message(11), 1));
        assert_eq!([2, 10, 11].map(|it| lines.find(it)), [Err(10), Ok(4), Ok(4)]);
        lines.push(line(Mark::Message(12), limits::FEED_BYTES));
        assert_eq!([10, 11].map(|it| lines.find(it)), [Err(11), Ok(5)]);
        assert!(lines.has_dropped(4) && !lines.has_dropped(5));
    }
}

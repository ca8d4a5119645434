//! The group's one order, which never takes anything back.

use bytes::Bytes;
use ordercast_protocol::{Delivery, Level, Member, Run, Time, View};

use crate::replica::code::Event;

/// A *cursor* is a count of entries.
pub(in crate::replica) struct Order {
    pub(in crate::replica) entries: Vec<Entry>,
    pub(in crate::replica) position: u64,
    pub(in crate::replica) view: View,
    pub(super) level: Level,
}

pub(in crate::replica) struct Entry {
    pub(in crate::replica) at: Time,
    /// A delivery that is nobody's own, a view or a level.
    pub(in crate::replica) event: Event,
}

impl Order {
    pub(super) fn new() -> Self {
        let view = View::new(0, Vec::new());
        Self { entries: Vec::new(), position: 0, view, level: Level::FIRST }
    }

    pub(super) fn add_message(&mut self, at: Time, sender: Run, seq: u64, payload: Bytes) {
        self.position += 1;
        let event = Event::Deliver(Delivery::new(sender, seq, payload).at(Some(self.position)));
        self.entries.push(Entry { at, event });
    }

    pub(super) fn change_view(&mut self, at: Time, change: impl FnOnce(&mut Vec<Member>)) {
        self.view.id += 1;
        change(&mut self.view.members);
        self.entries.push(Entry { at, event: Event::View(self.view.clone()) });
    }

    pub(super) fn raise_level(&mut self, at: Time) {
        if std::mem::replace(&mut self.level, Level::NEWEST) < Level::NEWEST {
            self.entries.push(Entry { at, event: Event::Level(self.level) });
        }
    }

    pub(in crate::replica) fn deliveries(
        &self,
        cursors: std::ops::Range<usize>,
    ) -> impl Iterator<Item = &Delivery<Bytes, Run>> {
        self.entries[cursors].iter().filter_map(|entry| match &entry.event {
            Event::Deliver(delivery) => Some(delivery),
            _ => None,
        })
    }

    /// The cursor just after the message at `position`.
    pub(super) fn cursor_after(&self, position: u64) -> usize {
        let is_it =
            |it: &Entry| matches!(&it.event, Event::Deliver(it) if it.position == Some(position));
        self.entries.iter().position(is_it).map_or(0, |index| index + 1)
    }

    /// The levels and the views, for a member that passes over the messages.
    pub(super) fn news(&self, cursors: std::ops::Range<usize>) -> impl Iterator<Item = Event> {
        let events = self.entries[cursors].iter().map(|entry| &entry.event);
        events.filter(|event| !matches!(event, Event::Deliver(_))).cloned()
    }

    /// The level and the view that hold at `cursor`, for a member that skips to it.
    pub(super) fn news_at(&self, cursor: usize) -> impl Iterator<Item = Event> + use<> {
        let latest = |is_kind: fn(&&Event) -> bool| {
            self.entries[..cursor].iter().map(|entry| &entry.event).rfind(is_kind).cloned()
        };
        let level = latest(|event| matches!(event, Event::Level(_)));
        level.into_iter().chain(latest(|event| matches!(event, Event::View(_))))
    }
}

//! What one member has: a calendar, a disk and a link, and while it runs, a process.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{Incarnation, Level, Member, Name, Run, Time};
use ordercast_replica::{Timestamp, driver::Now};

use crate::replica::code::{Event, Replica, Store};

/// The calendar at the start of every run, in 2030.
const START: Duration = Duration::from_secs(1_900_000_000);

pub(in crate::replica) struct Host {
    pub(in crate::replica) member: Member,
    /// Which code it starts with.
    pub(in crate::replica) code: usize,
    pub(super) hold_version: u32,
    /// In milliseconds.
    pub(super) calendar_error: i64,
    pub(super) link: Link,
    /// A member has one from its admission, until it is excluded or wiped.
    pub(super) disk: Option<Disk>,
    /// What a bookmark calls that disk. It changes at each start without one.
    pub(super) directory: Incarnation,
    pub(in crate::replica) process: Option<Process>,
    /// Only if it has run a `StoredMachine`.
    pub(super) store: Option<Store>,
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) lag: Duration,
    pub(super) is_stalled: bool,
    pub(super) is_cut: bool,
}

pub(super) struct Disk {
    pub(super) snapshot: Stored,
    /// The cursor up to which it holds the log.
    pub(super) end: usize,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) cursor: usize,
    pub(super) position: u64,
    pub(super) state: Bytes,
}

pub(in crate::replica) struct Process {
    pub(in crate::replica) replica: Box<dyn Replica>,
    pub(super) run: Run,
    /// How much of the order it has been handed.
    pub(super) cursor: usize,
    /// It may send only from this cursor on, and once it has seen a view.
    pub(super) replay_end: usize,
    pub(super) view_seen: u64,
    pub(super) level_seen: Level,
    /// When it asks to be admitted, if it has no disk.
    pub(super) joins_at: Time,
    /// Own messages that have not come back, oldest first.
    pub(super) under_way: VecDeque<Bytes>,
    /// Those of them that are not in the order yet, and when each reaches the group.
    pub(super) in_flight: VecDeque<(Time, Bytes)>,
    pub(super) ordered: u64,
    pub(super) wake: Option<Time>,
}

pub(super) fn name(index: usize) -> Name {
    char::from(b'a' + index as u8).to_string().parse().expect("a letter is a name")
}

pub(in crate::replica) fn true_time(now: Time) -> Timestamp {
    Timestamp::UNIX_EPOCH + START + now.since(Time::ZERO)
}

impl Host {
    pub(super) fn new(index: usize) -> Self {
        Self {
            member: Member::new(name(index), Incarnation::of_machine(0), ""),
            code: 0,
            hold_version: u32::MAX,
            calendar_error: 0,
            link: Link::default(),
            disk: None,
            directory: Incarnation::of_machine(0),
            process: None,
            store: None,
        }
    }

    pub(super) fn clocks(&self, now: Time) -> Now {
        let (right, error) = (true_time(now).since(Timestamp::UNIX_EPOCH), self.calendar_error);
        let size = Duration::from_millis(error.unsigned_abs());
        let shown = if error < 0 { right - size } else { right + size };
        Now { monotonic: now, calendar: Timestamp::UNIX_EPOCH + shown }
    }

    /// Its process, if that is in the group and can reach it.
    pub(super) fn linked(&self) -> Option<&Process> {
        self.process.as_ref().filter(|_| self.disk.is_some() && !self.link.is_cut)
    }
}

impl Process {
    pub(super) fn new(replica: Box<dyn Replica>, run: Run, now: Time) -> Self {
        Self {
            replica,
            run,
            cursor: 0,
            replay_end: 0,
            view_seen: 0,
            level_seen: Level::FIRST,
            joins_at: now,
            under_way: VecDeque::new(),
            in_flight: VecDeque::new(),
            ordered: 0,
            wake: Some(now),
        }
    }

    /// An entry of the order as this process is handed it, unless it is no news to `me`.
    pub(super) fn receive(&mut self, me: &Member, event: Event) -> Option<Event> {
        match event {
            Event::Deliver(delivery) if delivery.sender == self.run => {
                self.under_way.pop_front();
                return Some(Event::Deliver(delivery.own(true)));
            }
            Event::View(ref view) if view.id > self.view_seen && view.members.contains(me) => {
                self.view_seen = view.id;
            }
            Event::Level(level) if level > self.level_seen => self.level_seen = level,
            Event::View(_) | Event::Level(_) => return None,
            _ => {}
        }
        Some(event)
    }
}

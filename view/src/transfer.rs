//! The application's state, on its way to joiners.
//!
//! Every member takes a snapshot at the cut that admits a joiner, so any of them can serve it. Two
//! applications need not encode one state alike, so a joiner that changes donors starts over. A
//! member whose application has no state gives its empty snapshot only if no other has one.
//!
//! From level 2 on, the state travels behind a *head*: a length in four bytes, and the group's
//! [`Repeats`].

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use ordercast_protocol::flow::Pipe;
use ordercast_protocol::spool::{Blob, Incoming, Spool};
use ordercast_protocol::{Level, MAX_MEMBERS, Name, Time, Transfer};

use crate::message::InView;
use crate::repeats::Repeats;

const PART_BYTES: u64 = 128 << 10;
/// The next part is asked for while one is on its way, so that the link does not stand idle.
const FEWEST_IN_FLIGHT: u64 = 2;
/// On a long path, the window grows to twice what the path holds, but to no more parts than this.
/// A donor sends them all at once, so they must fit its queue for the link.
const MOST_IN_FLIGHT: u64 = 24;
const MOST_REQUESTS: usize = MAX_MEMBERS * MOST_IN_FLIGHT as usize;
/// The wait for a part grows to at most this many times the shortest.
const MOST_BACKOFF: u32 = 160;
/// More than a full table of keys takes.
const MOST_HEAD_BYTES: usize = 8 << 20;

/// The state as of the start of view `entry`, once the application has provided it.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub(crate) entry: u64,
    level: Level,
    head: Bytes,
    pub(crate) state: Option<Blob>,
    /// It comes from an application that has no state.
    pub(crate) is_placeholder: bool,
    /// Who has asked for the part at which offset, while the spool fetches it.
    requests: Vec<(Name, u64)>,
}

impl Offer {
    /// `level` is that of view `entry`.
    pub(crate) fn new((entry, level): (u64, Level), state: Option<Blob>) -> Self {
        let (head, is_placeholder, requests) = Default::default();
        let mut offer = Self { entry, level, head, state, is_placeholder, requests };
        offer.set_repeats(&Repeats::default());
        offer
    }

    pub(crate) fn set_repeats(&mut self, repeats: &Repeats) {
        if self.level >= Level::SECOND {
            let repeats = repeats.encode();
            self.head = [&(repeats.len() as u32).to_le_bytes()[..], &repeats].concat().into();
        }
    }

    /// Notes a request, unless there is no such part. One that is dropped here is made again.
    pub(crate) fn request(&mut self, from: &Name, (entry, offset): (u64, u64)) {
        let size = self.state.as_ref().map(|state| self.head.len() as u64 + state.size());
        let exists = entry == self.entry && Some(offset) <= size;
        let request = (from.clone(), offset);
        let waiting = self.requests.iter().filter(|(to, _)| to == from).count() as u64;
        let has_room = waiting < MOST_IN_FLIGHT && self.requests.len() < MOST_REQUESTS;
        if exists && has_room && !self.requests.contains(&request) {
            self.requests.push(request);
        }
    }

    /// Answers the requests whose parts are at hand. Version 0.1.0 takes them only in order.
    pub(crate) fn serve<M>(&mut self, mut send: impl FnMut(&Name, InView<M>)) {
        let (Some(state), entry, mut held_up) = (&self.state, self.entry, Vec::new()) else {
            return;
        };
        let size = self.head.len() as u64 + state.size();
        self.requests.retain(|(to, offset)| {
            let (offset, end) = (*offset, size.min(offset + PART_BYTES));
            // To ask the spool for a whole window would push the next part out of its cache.
            if held_up.contains(to) {
                return true;
            }
            let Some(bytes) = state.read_behind(&self.head, offset..end) else {
                held_up.push(to.clone());
                return true;
            };
            send(to, InView::Part { entry, offset, last: end == size, bytes });
            false
        });
    }
}

/// A part is asked for again only after a wait that follows the pace of the link. On a slow link,
/// repeats would otherwise crowd out the parts that are still missing.
#[derive(Debug, Clone)]
pub(crate) struct Download {
    pub(crate) entry: u64,
    pub(crate) level: Level,
    /// In a total order, the last position that the state includes.
    pub(crate) position: Option<u64>,
    pub(crate) due: Time,
    /// The member that sent the first part.
    donor: Option<Name>,
    received: Received,
    /// The weight of the events that have been set aside meanwhile.
    pub(crate) backlog: usize,
    /// The offset up to which parts have been asked for.
    requested: u64,
    pipe: Pipe,
    /// When the last part came, how long to wait for the next, and the least to wait.
    progressed: Time,
    wait: Duration,
    shortest: Duration,
    turns: usize,
    /// A part has come since the last request.
    has_news: bool,
}

impl Download {
    pub(crate) fn new(
        (entry, level): (u64, Level),
        position: Option<u64>,
        shortest: Duration,
        now: Time,
    ) -> Self {
        Self {
            entry,
            level,
            position,
            due: now,
            donor: None,
            received: Received::default(),
            backlog: 0,
            requested: 0,
            pipe: Pipe::default(),
            progressed: now,
            wait: shortest,
            shortest,
            turns: 0,
            has_news: false,
        }
    }

    pub(crate) fn set_round_trip(&mut self, round_trip: Duration) {
        self.pipe.set_round_trip(round_trip);
    }

    /// Asks for what is due. `donors` are the members in contact that may have the state.
    pub(crate) fn request<M>(
        &mut self,
        now: Time,
        donors: &[&Name],
        mut send: impl FnMut(&Name, InView<M>),
    ) {
        if self.donor.take_if(|donor| !donors.contains(&&*donor)).is_some() {
            self.received = Received::default();
            (self.due, self.wait) = (now, self.shortest);
        }
        let (entry, held) = (self.entry, self.received.size());
        let fetch = |offset| InView::Fetch { entry, offset };
        if self.due <= now {
            self.due = self.deadline(now);
            self.turns += 1;
            let in_turn = self.turns.checked_rem(donors.len()).map(|index| donors[index]);
            if let Some(donor) = self.donor.as_ref().or(in_turn) {
                send(donor, fetch(held));
                self.requested = held + PART_BYTES;
                self.wait = self.bounded(self.wait * 2);
            }
        }
        let has_news = std::mem::take(&mut self.has_news);
        let Some(donor) = self.donor.as_ref().filter(|_| has_news) else { return };
        self.requested = self.requested.max(held);
        self.pipe.advance(now);
        let growth = self.pipe.window_growth(2) as u64 / PART_BYTES;
        while self.requested < held + MOST_IN_FLIGHT.min(FEWEST_IN_FLIGHT + growth) * PART_BYTES {
            if !self.received.early.contains_key(&self.requested) {
                send(donor, fetch(self.requested));
            }
            self.requested += PART_BYTES;
        }
    }

    pub(crate) fn is_from(&self, donor: &Name) -> bool {
        self.donor.as_ref() == Some(donor)
    }

    /// Asks again at once, since what was on its way belongs to a view that has ended.
    pub(crate) fn restart(&mut self, now: Time) {
        self.due = now;
    }

    /// Takes a part, and says whether the state is now whole. One that is ahead of its turn waits,
    /// as does one for which the spool has no room yet.
    pub(crate) fn accept(
        &mut self,
        now: Time,
        from: &Name,
        (entry, offset): (u64, u64),
        part: Part,
        spool: Option<&Spool>,
    ) -> bool {
        if entry != self.entry {
            return false;
        }
        let held = self.received.size();
        let is_in_window = (held..held + MOST_IN_FLIGHT * PART_BYTES).contains(&offset)
            && (offset - held).is_multiple_of(PART_BYTES);
        if offset == held {
            self.donor.get_or_insert_with(|| from.clone());
        }
        if !self.is_from(from) {
            return false;
        } else if !is_in_window {
            // The next part may be queued behind a window of repeats. To ask again would add another.
            self.due = self.due.max(self.deadline(now));
            return false;
        }
        self.received.early.insert(offset, part);
        while let Some(Part { bytes, is_last }) = self.received.append_next(self.level, spool) {
            self.pipe.count(bytes.len() as u64);
            let took = now.since(std::mem::replace(&mut self.progressed, now));
            self.wait = self.bounded((self.wait * 3 / 4).max(took * 3));
            (self.due, self.has_news) = (self.deadline(now), true);
            if is_last {
                return true;
            }
        }
        false
    }

    /// The parts of one window come close together, and the next ones only a round trip later.
    fn deadline(&self, now: Time) -> Time {
        now + self.wait + self.pipe.round_trip()
    }

    fn bounded(&self, wait: Duration) -> Duration {
        wait.clamp(self.shortest, self.shortest * MOST_BACKOFF)
    }

    pub(crate) fn progress(&self) -> Transfer {
        Transfer::new(self.received.size(), None)
    }

    /// Takes what has come. If its head is malformed, the download starts over.
    pub(crate) fn finish(&mut self) -> Option<(Repeats, Blob)> {
        let Received { head, state, .. } = std::mem::take(&mut self.received);
        self.donor = None;
        let repeats = match self.level >= Level::SECOND {
            true => Repeats::decode(head.get(size_of::<u32>()..)?)?,
            false => Repeats::default(),
        };
        Some((repeats, state.finish()))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub(crate) bytes: Bytes,
    pub(crate) is_last: bool,
}

#[derive(Debug, Clone, Default)]
struct Received {
    head: Vec<u8>,
    state: Incoming,
    /// The parts that have not been appended yet, by offset.
    early: BTreeMap<u64, Part>,
}

impl Received {
    fn size(&self) -> u64 {
        self.head.len() as u64 + self.state.size()
    }

    /// Appends the part whose turn it is, if that has come and fits, and gives it.
    fn append_next(&mut self, level: Level, spool: Option<&Spool>) -> Option<Part> {
        let offset = self.size();
        let part = self.early.get(&offset)?.clone();
        self.append(&part.bytes, level, spool).then_some(())?;
        // Only a part of the wrong size leaves others out of step, and those would never be taken.
        let held = self.size();
        let is_due = |at: u64| at > offset && at >= held && (at - held).is_multiple_of(PART_BYTES);
        self.early.retain(|at, _| is_due(*at));
        Some(part)
    }

    /// The first bytes of a state always fit, so a part is taken whole or not at all.
    fn append(&mut self, mut part: &[u8], level: Level, spool: Option<&Spool>) -> bool {
        if level >= Level::SECOND {
            let start = if self.head.is_empty() { part } else { &self.head };
            let length = start.first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
            let Some(length) = length.filter(|length| *length <= MOST_HEAD_BYTES) else {
                return false;
            };
            let missing = size_of::<u32>() + length - self.head.len();
            let (head, rest) = part.split_at(missing.min(part.len()));
            self.head.extend_from_slice(head);
            part = rest;
        }
        self.state.append(part, spool)
    }
}

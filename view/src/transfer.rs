//! The application's state, on its way to joiners.
//!
//! Every member takes a snapshot at the cut that admits a joiner, so any of them can serve it. Two
//! applications need not encode one state alike, so a joiner that changes donors starts over. A
//! member whose application has no state gives its empty snapshot only if no other has one.

use std::time::Duration;

use ordercast_protocol::spool::{Blob, Incoming, Spool};
use ordercast_protocol::{MAX_MEMBERS, Name, Time, Transfer};

use crate::message::InView;

const PART_BYTES: u64 = 128 << 10;
/// The next part is asked for while one is on its way, so that the link does not stand idle.
const PARTS_IN_FLIGHT: u64 = 2;
/// The wait for a part grows to at most this many times the shortest.
const MOST_BACKOFF: u32 = 160;

/// The state as of the start of view `entry`, once the application has provided it.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub(crate) entry: u64,
    pub(crate) state: Option<Blob>,
    /// It comes from an application that has no state.
    pub(crate) is_placeholder: bool,
    /// Who has asked for the part at which offset, while the spool fetches it.
    requests: Vec<(Name, u64)>,
}

impl Offer {
    pub(crate) fn new(entry: u64, state: Option<Blob>) -> Self {
        Self { entry, state, is_placeholder: false, requests: Vec::new() }
    }

    /// Notes a request, unless there is no such part. One that is dropped here is made again.
    pub(crate) fn request(&mut self, from: &Name, (entry, offset): (u64, u64)) {
        let exists = entry == self.entry && self.state.iter().any(|state| offset <= state.size());
        let request = (from.clone(), offset);
        let has_room = self.requests.len() < MAX_MEMBERS * PARTS_IN_FLIGHT as usize;
        if exists && has_room && !self.requests.contains(&request) {
            self.requests.push(request);
        }
    }

    /// Answers the requests whose parts are at hand. A joiner takes parts only in order.
    pub(crate) fn serve<M>(&mut self, mut send: impl FnMut(&Name, InView<M>)) {
        let (Some(state), entry, mut held_up) = (&self.state, self.entry, Vec::new()) else {
            return;
        };
        self.requests.retain(|(to, offset)| {
            let (offset, end) = (*offset, state.size().min(offset + PART_BYTES));
            let Some(bytes) = state.read(offset..end).filter(|_| !held_up.contains(to)) else {
                held_up.push(to.clone());
                return true;
            };
            send(to, InView::Part { entry, offset, last: end == state.size(), bytes });
            false
        });
    }
}

/// A part is asked for again only after a wait that follows the pace of the link. On a slow link,
/// repeats would otherwise crowd out the parts that are still missing.
#[derive(Debug, Clone)]
pub(crate) struct Download {
    pub(crate) entry: u64,
    /// In a total order, the last position that the state includes.
    pub(crate) position: Option<u64>,
    pub(crate) due: Time,
    /// The member that sent the first part.
    donor: Option<Name>,
    received: Incoming,
    /// The weight of the events that have been set aside meanwhile.
    pub(crate) backlog: usize,
    /// The offset up to which parts have been asked for.
    requested: u64,
    /// When the last part came, how long to wait for the next, and the least to wait.
    progressed: Time,
    wait: Duration,
    shortest: Duration,
    turns: usize,
    /// A part has come since the last request.
    has_news: bool,
}

impl Download {
    pub(crate) fn new(entry: u64, position: Option<u64>, shortest: Duration, now: Time) -> Self {
        Self {
            entry,
            position,
            due: now,
            donor: None,
            received: Incoming::default(),
            backlog: 0,
            requested: 0,
            progressed: now,
            wait: shortest,
            shortest,
            turns: 0,
            has_news: false,
        }
    }

    /// Asks for what is due. `donors` are the members in contact that may have the state.
    pub(crate) fn request<M>(
        &mut self,
        now: Time,
        donors: &[&Name],
        mut send: impl FnMut(&Name, InView<M>),
    ) {
        if self.donor.take_if(|donor| !donors.contains(&&*donor)).is_some() {
            self.received = Incoming::default();
            (self.due, self.wait) = (now, self.shortest);
        }
        let (entry, held) = (self.entry, self.received.size());
        let fetch = |offset| InView::Fetch { entry, offset };
        if self.due <= now {
            self.due = now + self.wait;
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
        while self.requested < held + PARTS_IN_FLIGHT * PART_BYTES {
            send(donor, fetch(self.requested));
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

    /// Takes a part, if it is the next one and the spool has room. Otherwise it counts as lost.
    pub(crate) fn accept(
        &mut self,
        now: Time,
        from: &Name,
        (entry, offset): (u64, u64),
        bytes: &[u8],
        spool: Option<&Spool>,
    ) -> bool {
        let is_next = entry == self.entry
            && offset == self.received.size()
            && self.donor.get_or_insert_with(|| from.clone()) == from
            && self.received.append(bytes, spool);
        if is_next {
            let took = now.since(std::mem::replace(&mut self.progressed, now));
            self.wait = self.bounded((self.wait * 3 / 4).max(took * 3));
            (self.due, self.has_news) = (now + self.wait, true);
        }
        is_next
    }

    fn bounded(&self, wait: Duration) -> Duration {
        wait.clamp(self.shortest, self.shortest * MOST_BACKOFF)
    }

    pub(crate) fn progress(&self) -> Transfer {
        Transfer::new(self.received.size(), None)
    }

    pub(crate) fn finish(self) -> Blob {
        self.received.finish()
    }
}

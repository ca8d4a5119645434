//! Gives the application's state to joiners, and fetches it as one.

use std::collections::VecDeque;

use ordercast_causal::Chunk;
use ordercast_protocol::spool::Blob;
use ordercast_protocol::{Event, Halt, MemberId, SnapshotId, Stack, Time};

use super::{Phase, Unread, Views};
use crate::numbered::Numbered;
use crate::transfer::Offer;

/// About what a view of the largest group takes in memory.
const VIEW_WEIGHT: usize = 32 << 10;

/// Moves the next event, and gives the memory that it takes.
fn set_aside<L>(numbered: &mut Numbered<L>, unread: &mut VecDeque<Unread<L>>) -> Option<usize>
where
    L: Stack<Payload = Chunk> + Clone,
{
    let event = numbered.poll_event()?;
    let payload = if let Event::Deliver(delivery) = &event { delivery.payload.len() } else { 0 };
    unread.push_back(if numbered.stack.is_keyed() { Unread::Keyed } else { Unread::Event }(event));
    Some(size_of::<Unread<L>>() + payload)
}

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn take_snapshot(&mut self, id: SnapshotId, state: Blob) {
        let has_state = *self.has_state.get_or_insert(true);
        if let Some(offer) = self.offer.as_mut().filter(|it| it.entry == id.0 && it.state.is_none())
        {
            (offer.state, offer.is_placeholder) = (Some(state), !has_state);
        }
    }

    pub(super) fn serve_part(&mut self, to: MemberId, entry: u64, offset: u64) {
        let (Phase::Inside(current), Some(offer)) = (&self.phase, &mut self.offer) else { return };
        let peers = &current.peers;
        let has_none = |id| peers.get(id).has_no_state || peers.still_fetches(id);
        if !offer.is_placeholder || current.seat().others().all(has_none) {
            offer.request(current.name(to), (entry, offset));
            self.send_parts();
        }
    }

    pub(super) fn send_parts(&mut self) {
        if let (Phase::Inside(current), Some(offer)) = (&self.phase, &mut self.offer) {
            offer.serve(|to, part| self.outbox.within(to, current.address(), part));
        }
    }

    pub(super) fn has_room_in_backlog(&self) -> bool {
        self.download.as_ref().is_some_and(|download| download.backlog < self.config.backlog_bytes)
    }

    /// Takes what the stack has ready, and keeps it behind the state. That frees the senders' buffers.
    #[cold]
    pub(super) fn set_events_aside(&mut self) {
        let (Phase::Inside(current), Some(download)) = (&mut self.phase, &mut self.download) else {
            return;
        };
        // A member that lacks the state has sent nothing, so no event settles anything of its own.
        while download.backlog < self.config.backlog_bytes
            && let Some(weight) = set_aside(&mut current.numbered, &mut self.unread)
        {
            download.backlog += weight;
        }
    }

    /// Keeps what is left of a view that has ended.
    pub(super) fn keep_closed(&mut self, mut numbered: Numbered<L>) {
        let has_room = self.has_room_in_backlog();
        match self.download.as_mut().filter(|_| has_room) {
            Some(download) => {
                let weights = std::iter::from_fn(|| set_aside(&mut numbered, &mut self.unread));
                download.backlog += weights.sum::<usize>() + VIEW_WEIGHT;
            }
            None => self.unread.push_back(Unread::Closed(Box::new(numbered))),
        }
    }

    pub(super) fn finish_download(&mut self) {
        let Some(download) = &mut self.download else { return };
        let Some((repeats, state)) = download.finish() else { return };
        let (entry, position) = ((download.entry, download.level), download.position);
        self.download = None;
        // Joiners that came with this one may outlive the donors.
        self.offer.insert(Offer::new(entry, Some(state.clone()))).set_repeats(&repeats);
        if let Some(place) = self.unread.iter().position(|unread| matches!(unread, Unread::State)) {
            self.unread[place] = Unread::Event(state.into_event(repeats.renumber(position)));
            self.unread.insert(place, Unread::Repeats(Box::new(repeats)));
        }
    }

    /// Asks for the next parts, or gives up if nobody has any. Says when to call again.
    pub(super) fn advance_download(&mut self, now: Time) -> Option<Time> {
        let (Phase::Inside(current), Some(download)) = (&self.phase, &mut self.download) else {
            return None;
        };
        let (others, peers) = (current.seat().others(), &current.peers);
        let is_no_donor =
            |id| peers.still_fetches(id) || peers.is_dead(id) || current.is_replaced(id);
        if others.clone().all(is_no_donor) {
            self.halt(Halt::NoDonor);
            return None;
        }
        let mut donors: Vec<_> =
            others.filter(|&id| !peers.suspects(id) && !peers.beat(id).stateless).collect();
        if donors.iter().any(|&id| !peers.get(id).has_no_state) {
            donors.retain(|&id| !peers.get(id).has_no_state || download.is_from(current.name(id)));
        }
        let donors: Vec<_> = donors.into_iter().map(|id| current.name(id)).collect();
        download.set_round_trip(self.round_trip);
        download.request(now, &donors, |to, ask| self.outbox.within(to, current.address(), ask));
        Some(download.due)
    }
}

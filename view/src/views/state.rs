//! Gives the application's state to joiners, and fetches it as one.

use bytes::Bytes;
use ordercast_causal::Chunk;
use ordercast_protocol::{Event, Halt, MemberId, SnapshotId, Stack, Time};

use super::{Phase, Unread, Views};
use crate::transfer::Offer;

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn take_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        let has_state = *self.has_state.get_or_insert(true);
        if let Some(offer) = self.offer.as_mut().filter(|it| it.entry == id.0 && it.state.is_none())
        {
            (offer.state, offer.is_placeholder) = (Some(state), !has_state);
        }
    }

    pub(super) fn serve_part(&mut self, to: MemberId, entry: u64, offset: u64) {
        let (Phase::Inside(current), Some(offer)) = (&self.phase, &self.offer) else { return };
        let peers = &current.peers;
        let has_none = |id| peers.get(id).has_no_state || peers.still_fetches(id);
        let is_true = !offer.is_placeholder || current.seat().others().all(has_none);
        if let Some(part) = offer.part(entry, offset).filter(|_| is_true) {
            self.outbox.within(current.name(to), current.address(), part);
        }
    }

    pub(super) fn finish_download(&mut self) {
        let Some(download) = self.download.take() else { return };
        let (entry, position, state) = (download.entry, download.position, download.finish());
        // Joiners that came with this one may outlive the donors.
        self.offer = Some(Offer::new(entry, Some(state.clone())));
        if let Some(place) = self.unread.iter_mut().find(|unread| matches!(unread, Unread::State)) {
            *place = Unread::Event(Event::Snapshot { position, state });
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
        download.request(now, &donors, |to, ask| self.outbox.within(to, current.address(), ask));
        Some(download.due)
    }
}

//! Where a catch-up meets the exchange of digests.

use ordercast_protocol::Time;

use super::Gossip;
use crate::{
    Direction, State,
    catch_up::{Encoder, Greeting, Message, Sample},
    outbox::Class,
    wire::{Address, Item, Topic},
};

impl<A: Address, V: State> Gossip<A, V> {
    /// What is left of `flow`, as this node sees it, for the repair of state. A fetcher only pushes.
    pub(super) fn state_flow(&self, now: Time, flow: Direction) -> Option<Direction> {
        match self.fetcher.is_active(now, &self.config) {
            true => flow.pushes().then_some(Direction::Push),
            false => Some(flow),
        }
    }

    pub(super) fn greeting(&self) -> Greeting {
        Greeting::new(self.store.table.len())
    }

    /// Answers a peer that has greeted and whose store differs, if one of the two may be far behind.
    /// The answer opens the exchange again from this side, so a peer that is not behind just goes on.
    pub(super) fn propose_catch_up(&mut self, to: &A, theirs: Greeting, flow: Direction) -> bool {
        let ours = self.greeting();
        let asks =
            if flow.pushes() { flow.pulls() && theirs.dwarfs(ours) } else { theirs.is_large() };
        let proposal = if asks {
            // This asks for the peer's sample. That peer is the larger or only pushes, so it does
            // not ask in turn.
            ours.item()
        } else if flow.pushes() && ours.is_large() {
            let encoder = Encoder::new(&self.config, self.collector.is_some());
            Item::CatchUp(Message::Sample(Sample::draw(&self.store, encoder, &mut self.rng)))
        } else {
            return false;
        };
        let opening = Item::Digest(Topic::State, self.store.table.open(flow));
        self.outbox.push_together(Class::StateRepair, to, &[proposal, opening])
    }

    pub(super) fn take_catch_up(&mut self, now: Time, from: &A, message: &Message) {
        match message {
            Message::Sample(sample) => {
                self.refresh(Topic::State);
                self.fetcher.take_sample(now, &self.config, &self.store, from, sample);
            }
            Message::Fetch(fetch) => self.donor.take_fetch(&mut self.outbox, from, *fetch),
            Message::Retry(token) => self.fetcher.take_retry(from, *token),
            Message::Page(page) => self.fetcher.take_page(now, from, page),
            // A page that was not merged counts as lost.
            Message::FatedPage(provenance, _) if !self.admits(*provenance) => {}
            Message::FatedPage(_, page) => self.fetcher.take_page(now, from, page),
        }
        self.advance_catch_up(now);
    }

    pub(super) fn advance_catch_up(&mut self, now: Time) {
        self.fetcher.advance(now, &self.config, self.store.table.len(), &mut self.outbox);
    }
}

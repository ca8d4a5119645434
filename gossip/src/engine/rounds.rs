//! What a node starts by itself: a round of rumors, and an exchange of digests.

use ordercast_protocol::Time;

use super::{Gossip, choose};
use crate::{
    Direction, State,
    outbox::Class,
    rumors::{Contact, Interest, Source},
    table::Step,
    wire::{Address, Body, Born, Item, Topic},
};

impl<A: Address, V: State> Gossip<A, V> {
    pub(super) fn run_round(&mut self, now: Time) {
        self.tend_tombstones(now);
        if let Some(provenance) = self.provenance() {
            if !std::mem::replace(&mut self.last_provenance, provenance)
                .has_forgotten_as(provenance)
            {
                // No peer takes these any more, and they would hold up the backlog.
                self.rumors.remove_where(Body::is_state);
            }
            for delta in self.store.take_deltas(provenance, self.config.max_message_bytes) {
                let (bytes, body) = (delta.len(), Body::new(delta, Born::at(now)));
                self.rumors.insert(body.id, body, bytes, Source::Own);
            }
        } else if self.is_alone() {
            // Or they would fill the backlog. Anti-entropy takes their place.
            self.store.discard_deltas();
        }
        self.rumors.count_pulls(self.config.stop, &mut self.rng);
        self.rumors.begin_round();
        let budget = self.config.budget(self.config.period).max(1);
        self.unspread_bytes = self.unspread_bytes.saturating_sub(budget);

        let peers = self.choose_peers(self.config.fanout);
        if std::mem::replace(&mut self.was_alone, peers.is_empty()) && !peers.is_empty() {
            // A node that has just joined has everything to catch up on.
            self.next_repair = now;
        }
        if let Some((swim, mut cx)) = self.membership(now) {
            swim.spread_news(&mut cx, &peers);
        }
        if !self.config.strategy.spreads() {
            return;
        }
        for peer in &peers {
            if self.config.direction.pulls() {
                self.outbox.push(Class::Rumors, peer, &Item::Pull);
            }
            if self.config.direction.pushes() {
                self.tell_rumors(now, peer, Contact::Push);
            }
        }
        self.contacted = peers;
    }

    /// Feedback does not say what it answers, so it is for a push if this round pushed to its sender.
    pub(super) fn contact_with(&self, peer: &A) -> Contact {
        match self.config.direction {
            Direction::Push => Contact::Push,
            Direction::PushPull if self.contacted.contains(peer) => Contact::Push,
            Direction::PushPull | Direction::Pull => Contact::Pull,
        }
    }

    pub(super) fn tell_rumors(&mut self, now: Time, peer: &A, contact: Contact) {
        let is_outsider = self.is_outsider(peer);
        let Self { config, rumors, fragments, outbox, rng, .. } = self;
        let (stop, feedback, max_transmissions) =
            (config.stop, config.feedback, config.max_transmissions);
        let allowance = (config.budget(config.period) / config.fanout).max(1);
        let send = |body: &Body| {
            (is_outsider && body.needs_opt_in())
                || fragments.send(now, outbox, Class::Rumors, peer, body)
        };
        rumors.spread(
            contact,
            Interest { stop, feedback, max_transmissions },
            allowance,
            rng,
            send,
        );
    }

    pub(super) fn run_repair(&mut self, now: Time) {
        // Rumors that nobody is there to hear would fill the backlog until they expired.
        let (pointless, retention) = (!self.starts_rumors(), self.config.retention);
        self.rumors.remove_where(|body| pointless || body.born.age(now) > retention);
        self.unconfirmed.expire(now, retention);
        self.streams.tend(now, &self.config);
        self.fragments.tend(&mut self.outbox);
        self.tell_status(now);

        let (peer, flow) = (self.choose_peers(1).pop(), self.config.direction);
        let repairs = self.config.strategy.repairs();
        let repairs_state =
            repairs && peer.as_ref().is_some_and(|it| self.exchanges_state_with(it));
        for topic in [Topic::Members, Topic::Messages, Topic::State] {
            self.refresh(topic);
            let opening = match topic {
                Topic::Members => self.swim().map(|it| it.roster.table.open(Direction::PushPull)),
                Topic::Messages => repairs.then(|| self.streams.table.open(flow)),
                Topic::State => (self.state_flow(now, flow).filter(|_| repairs_state))
                    .map(|flow| self.store.table.open(flow)),
            };
            if let (Some(step @ Step::Open { flow, .. }), Some(peer)) = (opening, &peer)
                && !self.would_repeat(topic, flow)
            {
                let greeting = (topic == Topic::State).then(|| self.greeting().item());
                let items = Vec::from_iter(greeting.into_iter().chain([Item::Digest(topic, step)]));
                self.outbox.push_together(Class::Control, peer, &items);
            }
        }
    }

    /// Whether another exchange would only find the differences that this node is still repairing.
    ///
    /// One in which it only pulls state would not. Timers keep their phase, so a node that declined
    /// those could be busy with its own stale values each time that it might get the new ones.
    pub(super) fn would_repeat(&self, topic: Topic, flow: Direction) -> bool {
        self.outbox.is_busy(topic.into()) && (flow.pushes() || topic != Topic::State)
    }

    pub(super) fn refresh(&mut self, topic: Topic) {
        match topic {
            Topic::Members => self.swim().map_or((), |swim| swim.roster.refresh()),
            Topic::Messages => self.streams.refresh(),
            Topic::State => self.store.refresh(self.config.max_message_bytes),
        }
    }

    fn choose_peers(&mut self, count: usize) -> Vec<A> {
        choose(self.peers.addresses(), &self.outbox.me, count, &mut self.rng)
    }
}

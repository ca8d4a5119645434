//! What a node does with each item of a packet.

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Time};
use xxhash_rust::xxh3::xxh3_64;

use super::{Gossip, Peers};
use crate::{
    Packet, State,
    catch_up::{Greeting, Message},
    deletion::{Fate, Provenance},
    outbox::Class,
    rumors::{Contact, Source},
    streams::Intake,
    table::{Reply, Step},
    wire::{self, Address, Body, Born, Content, Item, Offer, Topic},
};

/// So many spans, at their longest, fit in the smallest packet.
const SPANS_AN_ITEM: usize = 12;

/// A body as it arrived. Most are repeats, so it is copied only once it proves new.
struct Arrival<'a, V> {
    content: Content<'a, V>,
    bytes: &'a [u8],
    born: Born,
    rumor: bool,
}

impl<'a, V: State> Arrival<'a, V> {
    fn decode(bytes: &'a [u8], born: Born, rumor: bool) -> Result<Self, InvalidMessage> {
        Ok(Self { content: Content::decode(bytes)?, bytes, born, rumor })
    }
}

impl<A: Address, V: State> Gossip<A, V> {
    pub(super) fn receive(
        &mut self,
        now: Time,
        from: &A,
        packet: &Packet,
    ) -> Result<(), InvalidMessage> {
        // All is decoded first, so that a bad packet changes nothing but a body's loose pieces.
        let items = wire::decode(packet, &self.config)?;
        let (mut arrivals, mut reassembled) = (Vec::new(), Vec::new());
        let mut paged = None;
        for item in &items {
            match item {
                Item::Whole { envelope, bytes } => {
                    let born = Born::before(now, envelope.age_millis);
                    arrivals.push(Arrival::decode(bytes, born, envelope.rumor)?);
                }
                Item::Fragment(it) => reassembled.extend(self.fragments.receive(now, from, it)?),
                Item::CatchUp(message @ (Message::Page(_) | Message::FatedPage(..))) => {
                    // Or one packet could inflate to many times the limit of a page.
                    InvalidMessage::unless(paged.is_none(), "a packet has two pages")?;
                    paged = Some(message.entries()?);
                }
                _ => {}
            }
        }
        for (body, rumor) in &reassembled {
            arrivals.push(Arrival::decode(&body.bytes, body.born, *rumor)?);
        }
        arrivals.into_iter().for_each(|arrival| self.take_body(now, from, arrival));
        for (provenance, key, fate, value) in paged.into_iter().flatten() {
            self.take_entry(provenance, (&key, &fate, value), true);
        }
        let greeting = items.iter().find_map(Greeting::of);
        items.into_iter().for_each(|item| self.take_item(now, from, item, greeting));
        self.take_census();
        self.expire_due(now);
        Ok(())
    }

    fn take_item(&mut self, now: Time, from: &A, item: Item<A>, greeting: Option<Greeting>) {
        match item {
            Item::Swim(signal) => {
                if let Some((swim, mut cx)) = self.membership(now) {
                    swim.handle(&mut cx, from, signal);
                }
            }
            Item::Resend { id, indices } => {
                self.fragments.resend(now, &mut self.outbox, from, id, &indices);
            }
            Item::Pull => self.tell_rumors(now, from, Contact::Pull),
            Item::Feedback { id, useful } if self.config.feedback => {
                self.unconfirmed.confirm(id);
                let contact = self.contact_with(from);
                self.rumors.judge(id, contact, useful, self.config.stop, &mut self.rng);
            }
            Item::Digest(topic, step) => self.answer_digest(now, from, topic, step, greeting),
            Item::CatchUp(message) => self.take_catch_up(now, from, &message),
            Item::Status(status) => self.take_status(now, from, &status),
            Item::Offer(offer) => self.take_offer(now, from, &offer),
            Item::Need { origin, spans } => {
                let Self { streams, fragments, outbox, .. } = self;
                let send = |body| fragments.send(now, outbox, Class::MessageRepair, from, body);
                streams.held(&origin, &spans).all(send);
            }
            Item::Feedback { .. } | Item::Whole { .. } | Item::Fragment(_) => {}
        }
    }

    fn take_body(&mut self, now: Time, from: &A, arrival: Arrival<V>) {
        let Arrival { content, bytes, born, rumor } = arrival;
        let (id, mut copy) = (xxh3_64(bytes), None);
        let mut body = || -> Body {
            copy.get_or_insert_with(|| Body { id, bytes: Bytes::copy_from_slice(bytes), born })
                .clone()
        };
        let intake = match content {
            Content::Message { origin, number, .. } if self.streams.is_settled(&origin, number) => {
                Intake::Known
            }
            Content::Message { origin, number, data } => {
                self.streams.accept(now, &self.config, (&origin, number), &body(), data.len())
            }
            Content::State { key, value } => {
                self.take_entry(Provenance::default(), (key, &Fate::default(), value), !rumor)
            }
            Content::Entry { provenance, key, fate, value } => {
                self.take_entry(provenance, (key, &fate, value), !rumor)
            }
            Content::Roll(roll) => return self.take_roll(now, from, roll),
        };
        if intake == Intake::Declined {
            self.outbox.stats.shed += 1;
            return;
        }
        if rumor && self.config.feedback {
            let useful = intake == Intake::New || self.rumors.is_fresh(id);
            self.outbox.push(Class::Control, from, &Item::Feedback { id, useful });
        }
        if rumor && intake == Intake::New && self.config.strategy.spreads() {
            let (count, load) = self.rumors.load(Source::Relayed);
            if self.config.is_full(count, load) {
                self.outbox.stats.shed += 1;
            } else {
                self.rumors.insert(id, body(), bytes.len(), Source::Relayed);
            }
        }
    }

    fn take_offer(&mut self, now: Time, from: &A, offer: &Offer) {
        let wanted = self.streams.consider(now, &self.config, offer);
        wanted.chunks(SPANS_AN_ITEM).all(|spans| {
            let need = Item::Need { origin: offer.origin.clone(), spans: spans.to_vec() };
            self.outbox.push(Class::MessageRepair, from, &need)
        });
    }

    fn answer_digest(
        &mut self,
        now: Time,
        to: &A,
        topic: Topic,
        mut step: Step,
        greeting: Option<Greeting>,
    ) {
        if let (Topic::State, Some(theirs)) = (topic, step.flow_mut()) {
            let Some(ours) = self.state_flow(now, theirs.reversed()) else { return };
            *theirs = ours.reversed();
        }
        if topic == Topic::State && !self.exchanges_state_with(to) {
            return;
        }
        let (provenance, is_outsider) =
            (self.provenance().unwrap_or_default(), self.is_outsider(to));
        let (class, step) = (Class::from(topic), &step);
        if let Step::Open { flow, .. } = step {
            if self.would_repeat(topic, flow.reversed()) {
                return;
            }
            // Later steps use the same digests, so a busy value is hashed once an exchange.
            self.refresh(topic);
        }
        if let (Topic::State, Step::Open { flow, digest }, Some(greeting)) = (topic, step, greeting)
            && !is_outsider
            && *digest != self.store.table.whole_digest()
            && self.propose_catch_up(to, greeting, flow.reversed())
        {
            return;
        }
        if matches!(topic, Topic::Messages) && self.streams.table.is_shared(&self.origin, step) {
            self.unconfirmed.confirm_all();
        }
        let Self { config, peers, streams, store, fragments, outbox, rng, .. } = self;
        match (topic, peers) {
            (Topic::Members, Peers::Fixed(_)) => false,
            (Topic::Members, Peers::Swim(swim)) => swim.roster.table.answer(step, rng, |reply| {
                let item = match reply {
                    Reply::Step(step) => Item::Digest(topic, step),
                    Reply::Entry(_, entry) => entry.record.item(false),
                };
                outbox.push(class, to, &item)
            }),
            (Topic::Messages, _) => streams.table.answer(step, rng, |reply| {
                let item = match reply {
                    Reply::Step(step) => Item::Digest(topic, step),
                    Reply::Entry(origin, stream) => Item::Offer(stream.offer(now, origin)),
                };
                outbox.push(class, to, &item)
            }),
            (Topic::State, _) => store.table.answer(step, rng, |reply| match reply {
                Reply::Step(step) => outbox.push(class, to, &Item::Digest(topic, step)),
                Reply::Entry(key, value) => {
                    (store.encode(provenance, key, value, config.max_message_bytes))
                        .map(|bytes| Body::new(bytes, Born::at(now)))
                        .filter(|body| !(is_outsider && body.needs_opt_in()))
                        .is_none_or(|body| fragments.send(now, outbox, class, to, &body))
                }
            }),
        };
    }
}

//! The node as its application sees it.

mod catch_up;
mod deletion;
mod receive;
mod rounds;

use std::sync::Arc;

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Name, Protocol, RunId, Time, Transmit};
use rand::{Rng, RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::{
    Config, Event, InvalidConfig, MAX_METADATA_BYTES, Member, NoState, Packet, Refused, State,
    Stats, UpdateError,
    catch_up::{Donor, Fetcher},
    deletion::{Collector, Provenance},
    fragments::Fragments,
    outbox::Outbox,
    rumors::{Rumors, Source},
    store::Store,
    streams::{Intake, Streams},
    swim::{Context, Swim},
    unconfirmed::Unconfirmed,
    wire::{Address, Body, Born, Content, MAX_ADDRESS_BYTES, Origin, encode},
};

/// One node of a cluster, reached at an address of type `A`, with a value of type `V` for each key.
#[derive(Debug)]
pub struct Gossip<A, V = NoState> {
    config: Config,
    rng: ChaCha8Rng,
    /// The run that this node publishes as.
    origin: Origin,
    peers: Peers<A>,
    streams: Streams,
    store: Store<V>,
    /// Present if the node has opted in to deletion.
    collector: Option<Box<Collector<A>>>,
    /// What values travelled under in the last round.
    last_provenance: Provenance,
    /// A moment, and the time of day that it had, in milliseconds.
    calendar: (Time, u64),
    donor: Donor<A>,
    fetcher: Fetcher<A>,
    rumors: Rumors<Body>,
    /// The peers of this round.
    contacted: Vec<A>,
    unconfirmed: Unconfirmed,
    /// Without rumors, the bytes published that the budget could not yet have carried.
    unspread_bytes: usize,
    fragments: Fragments<A>,
    outbox: Outbox<A>,
    next_round: Time,
    next_repair: Time,
    /// Whether the last round found no peer.
    was_alone: bool,
    started: Time,
    /// Whether it has run for a repair period, in which the members that it can reach become known.
    has_looked_around: bool,
}

#[derive(Debug)]
enum Peers<A> {
    Fixed(Arc<[A]>),
    Swim(Box<Swim<A>>),
}

/// Up to `count` different `peers` other than `except`, chosen uniformly.
pub(crate) fn choose<A: Address>(
    peers: &[A],
    except: &A,
    count: usize,
    rng: &mut impl Rng,
) -> Vec<A> {
    peers.sample(rng, count + 1).filter(|&peer| peer != except).take(count).cloned().collect()
}

impl<A: Address, V: State> Gossip<A, V> {
    /// A node that finds its peers by SWIM, once it has [seeds](Self::set_seeds) or is contacted.
    ///
    /// `random_seed` drives all its choices, and names its messages. It must differ at each start
    /// of a name, or peers take new messages for repeats.
    ///
    /// # Errors
    /// `config` cannot work, or `address` takes over 128 bytes to encode.
    pub fn new(
        config: Config,
        name: Name,
        address: A,
        random_seed: u64,
        now: Time,
    ) -> Result<Self, InvalidConfig> {
        let mut node = Self::build(config, name, address, Arc::new([]), random_seed, now)?;
        let mut cx =
            Context { now, config: &node.config, rng: &mut node.rng, outbox: &mut node.outbox };
        node.peers = Peers::Swim(Box::new(Swim::new(node.origin.name.clone(), &mut cx)));
        node.was_alone = true;
        Ok(node)
    }

    /// A node that gossips with a fixed list of `peers`, which may include itself, and runs no
    /// membership protocol. The rest is as for [`new`](Self::new).
    ///
    /// # Errors
    /// `config` cannot work or has a tombstone time, or `address` takes over 128 bytes to encode.
    pub fn with_peers(
        config: Config,
        name: Name,
        address: A,
        peers: Arc<[A]>,
        random_seed: u64,
        now: Time,
    ) -> Result<Self, InvalidConfig> {
        if config.tombstone_time.is_some() {
            return Err(InvalidConfig("tombstone_time needs membership, so not fixed peers"));
        }
        Self::build(config, name, address, peers, random_seed, now)
    }

    fn build(
        config: Config,
        name: Name,
        address: A,
        peers: Arc<[A]>,
        random_seed: u64,
        now: Time,
    ) -> Result<Self, InvalidConfig> {
        config.validate()?;
        if !postcard::to_allocvec(&address).is_ok_and(|it| it.len() <= MAX_ADDRESS_BYTES) {
            return Err(InvalidConfig("the address must encode to at most 128 bytes"));
        }
        let mut rng = ChaCha8Rng::seed_from_u64(random_seed);
        let origin = Origin { name, id: RunId(rng.random()) };
        let collector = |time| Box::new(Collector::new(now, &origin, &config, time));
        Ok(Self {
            collector: config.tombstone_time.map(collector),
            last_provenance: Provenance::default(),
            calendar: (Time::ZERO, 0),
            origin,
            rng,
            peers: Peers::Fixed(peers),
            streams: Streams::new(),
            store: Store::new(),
            donor: Donor::new(random_seed),
            fetcher: Fetcher::new(),
            rumors: Rumors::new(),
            contacted: Vec::new(),
            unconfirmed: Unconfirmed::default(),
            unspread_bytes: 0,
            fragments: Fragments::new(&config),
            outbox: Outbox::new(address, &config),
            next_round: now + config.period,
            next_repair: now + config.repair_period,
            was_alone: false,
            started: now,
            has_looked_around: false,
            config,
        })
    }

    /// Sends `data` to every node, this one included.
    ///
    /// # Errors
    /// It is too large, or the node is behind: with its own rumors, or with its events.
    pub fn publish(&mut self, now: Time, data: &[u8]) -> Result<(), Refused> {
        Refused::if_over(data.len(), self.config.max_message_bytes)?;
        self.check_room(None)?;
        let number =
            self.streams.next_number(now, &self.config, &self.origin).unwrap_or_else(|| {
                self.origin.id = RunId(self.rng.random());
                1
            });
        let content: Content<NoState> =
            Content::Message { origin: self.origin.clone(), number, data };
        let body = Body::new(encode(&content), Born::at(now));
        let id = (&self.origin, number);
        if self.streams.accept(now, &self.config, id, &body, data.len()) != Intake::New {
            return Err(Refused::Full);
        }
        self.unconfirmed.insert(&body, &self.config);
        if !self.config.strategy.spreads() {
            self.unspread_bytes += body.bytes.len();
        } else if self.starts_rumors() {
            self.rumors.insert(body.id, body.clone(), body.bytes.len(), Source::Own);
        }
        Ok(())
    }

    /// Runs `change` on the value at `key`, or on the default, and spreads the delta it returns.
    ///
    /// # Errors
    /// The node is behind with its own rumors, and did not run `change`. Or `change` failed, and
    /// must then have changed nothing.
    pub fn update<E>(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut V) -> Result<V, E>,
    ) -> Result<(), UpdateError<E>> {
        self.check_update(key)?;
        let delta = self.store.update(key, self.dating(), change).map_err(UpdateError::Change)?;
        self.spread(key, delta);
        Ok(())
    }

    fn spread(&mut self, key: &str, delta: V) {
        if self.starts_rumors() {
            self.store.add_delta(key, delta, self.config.max_message_bytes);
        }
    }

    /// Whether [`update`](Self::update) would now run a change to `key`.
    ///
    /// # Errors
    /// Why it would not.
    pub fn check_update(&self, key: &str) -> Result<(), Refused> {
        Refused::if_over(key.len(), self.config.max_message_bytes)?;
        if self.store.aside.is_some() {
            return Err(Refused::SetAside);
        }
        self.check_room(Some(key))
    }

    /// Merges in a value that was saved earlier. It starts no rumor, and is not reported as changed.
    ///
    /// With a tombstone time, restore only before the first packet. Later, the value could be one
    /// that was deleted.
    pub fn restore(&mut self, key: &str, value: V) {
        self.collector.iter_mut().for_each(|it| it.note_restored_value());
        if let Some(slot) = self.store.restore(key, value) {
            self.store.told.insert(slot);
        }
    }

    /// This replica's value at `key`.
    pub fn get(&self, key: &str) -> Option<&V> {
        self.store.get(key)
    }

    /// Every key and value of this replica, in no useful order.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &V)> {
        let entries = self.store.table.iter().map(|(key, value)| (key.as_str(), value));
        entries.filter(|(key, _)| self.store.fates.is_live(key))
    }

    /// The next thing that the application should know. While messages wait here in a full
    /// backlog, the node takes no more, and they are repaired later or become a gap.
    pub fn poll_event(&mut self) -> Option<Event<A>> {
        (self.swim().and_then(Swim::poll_event))
            .or_else(|| self.store.newly_unsendable.pop_first().map(Event::Unsendable))
            .or_else(|| self.collector.as_mut()?.poll_event())
            .or_else(|| self.streams.poll_event())
    }

    /// The next key whose value has changed since it was last returned. A deletion or an expiry is
    /// such a change. A key that has come and been forgotten without being returned is left out.
    pub fn poll_changed(&mut self) -> Option<Arc<str>> {
        self.store.poll_changed()
    }

    /// The same changes as [`poll_changed`](Self::poll_changed), in a queue of their own. So storage
    /// can take each at once, while the application takes them at its own pace, or never.
    pub fn poll_unsaved(&mut self) -> Option<Arc<str>> {
        self.store.poll_unsaved()
    }

    /// The known members by name, this one included. With fixed peers there are none.
    pub fn members(&self) -> Vec<Member<A>> {
        let Peers::Swim(swim) = &self.peers else { return Vec::new() };
        let mut members = Vec::from_iter(swim.members().cloned());
        members.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        members
    }

    /// Replaces the addresses through which to join. The node keeps trying those that are not
    /// members, so they may start later. With fixed peers this does nothing.
    pub fn set_seeds(&mut self, seeds: Vec<A>) {
        if let Some(swim) = self.swim() {
            swim.set_seeds(seeds);
        }
    }

    /// Tells the members to reach this node at another address from now on.
    pub fn set_address(&mut self, address: A) {
        self.outbox.me = address.clone();
        if let Some(swim) = self.swim() {
            swim.describe_self(|member| member.address = address);
        }
    }

    /// Replaces what this member says about itself. With fixed peers nobody hears it.
    ///
    /// # Errors
    /// It is over [`MAX_METADATA_BYTES`].
    pub fn set_metadata(&mut self, metadata: &[u8]) -> Result<(), Refused> {
        Refused::if_over(metadata.len(), MAX_METADATA_BYTES)?;
        if let Some(swim) = self.swim() {
            swim.describe_self(|member| member.metadata = Bytes::copy_from_slice(metadata));
        }
        Ok(())
    }

    /// Tells the members that this one is leaving for good. Keep driving the node until it
    /// [is quiet](Self::is_quiet), or for as long as you can spare. Then
    /// [`Stats::unconfirmed`] says how many of its messages may be lost.
    pub fn leave(&mut self, now: Time) {
        if self.starts_rumors() {
            for body in self.unconfirmed.bodies() {
                if !self.rumors.contains(body.id) {
                    self.rumors.insert(body.id, body.clone(), body.bytes.len(), Source::Own);
                }
            }
        }
        // One last exchange hands over whatever else never became a rumor.
        self.next_repair = now;
        self.collector.iter_mut().for_each(|it| it.leave());
        if let Some((swim, mut cx)) = self.membership(now) {
            swim.leave(&mut cx);
        }
    }

    /// Whether it has finished spreading the rumors that it started, or has nobody to tell.
    /// With a tombstone time, a leaver also waits while those who stay need it for a majority.
    pub fn is_quiet(&mut self) -> bool {
        let own = self.rumors.load(Source::Own).0 + self.store.delta_load(None).0;
        let spreading = own > 0 || self.swim().is_some_and(|swim| swim.has_own_news());
        let is_needed = self.collector.as_ref().is_some_and(|it| it.is_needed());
        self.outbox.is_empty() && !is_needed && (!spreading || self.is_alone())
    }

    /// Whether another process has taken its name for good, as [`Event::Replaced`] tells.
    pub fn is_replaced(&self) -> bool {
        matches!(&self.peers, Peers::Swim(swim) if swim.is_replaced())
    }

    /// Totals and current sizes.
    pub fn stats(&self) -> Stats {
        Stats {
            backlog: self.rumors.len() + self.store.delta_load(None).0,
            retained_bytes: self.streams.retained_bytes,
            publishers: self.streams.table.len(),
            keys: self.store.table.len() - self.store.fates.valueless(),
            tombstones: self.store.fates.tombstones(),
            set_aside: self.store.times_set_aside,
            unconfirmed: self.unconfirmed.count(),
            self_doubt: if let Peers::Swim(swim) = &self.peers { swim.self_doubt() } else { 0 },
            ..self.outbox.stats
        }
    }

    fn check_room(&self, key: Option<&str>) -> Result<(), Refused> {
        let (hot, waiting) = (self.rumors.load(Source::Own), self.store.delta_load(key));
        let full = self.config.is_full(hot.0 + waiting.0, hot.1 + waiting.1 + self.unspread_bytes);
        if full { Err(Refused::Full) } else { Ok(()) }
    }

    /// A node that is alone leaves its news to anti-entropy if it can, and so is never blocked.
    fn starts_rumors(&mut self) -> bool {
        let strategy = self.config.strategy;
        strategy.spreads() && !(strategy.repairs() && self.is_alone())
    }

    fn is_alone(&mut self) -> bool {
        self.peers.addresses().iter().all(|peer| peer == &self.outbox.me)
    }

    fn swim(&mut self) -> Option<&mut Swim<A>> {
        if let Peers::Swim(swim) = &mut self.peers { Some(swim) } else { None }
    }

    fn membership(&mut self, now: Time) -> Option<(&mut Swim<A>, Context<'_, A>)> {
        let Self { peers: Peers::Swim(swim), config, rng, outbox, .. } = self else { return None };
        Some((swim, Context { now, config, rng, outbox }))
    }
}

impl<A: Address> Peers<A> {
    fn addresses(&mut self) -> &[A] {
        match self {
            Self::Fixed(peers) => peers,
            Self::Swim(swim) => swim.roster.peers(),
        }
    }
}

impl<A: Address, V: State> Protocol for Gossip<A, V> {
    type Peer = A;
    type Message = Packet;

    fn handle_message(&mut self, now: Time, from: A, packet: Packet) -> Result<(), InvalidMessage> {
        self.receive(now, &from, &packet)
    }

    fn handle_timeout(&mut self, now: Time) {
        if let Some((swim, mut cx)) = self.membership(now) {
            swim.handle_timeout(&mut cx);
        }
        self.has_looked_around = now.since(self.started) >= self.config.repair_period;
        self.take_census();
        self.expire_due(now);
        if self.next_round <= now {
            self.next_round = now + self.config.period;
            self.run_round(now);
        }
        if self.next_repair <= now {
            self.next_repair = now + self.config.repair_period;
            self.run_repair(now);
        }
        self.advance_catch_up(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<A, Packet>> {
        if let Some(provenance) = self.provenance() {
            let under = self.collector.is_some().then_some(provenance);
            self.donor.serve(&self.store, under, &self.config, &mut self.outbox);
        }
        self.outbox.pop(now)
    }

    fn poll_timeout(&self) -> Option<Time> {
        let membership = if let Peers::Swim(swim) = &self.peers { swim.deadline() } else { None };
        let deadlines =
            [membership, self.outbox.deadline(), self.fetcher.deadline(), self.next_expiry()];
        deadlines.into_iter().flatten().chain([self.next_round, self.next_repair]).min()
    }
}

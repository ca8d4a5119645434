//! What the application holds. It shares the protocol with the driver's task, behind one lock.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, UNIX_EPOCH},
};

use ordercast_crdt::Writer;
use ordercast_gossip::{DeleteError, Gossip, Refused, UpdateError};
use ordercast_protocol::{Incarnation, Name, Time};
use tokio::{sync::Notify, time::Instant};

use super::{Event, Member, NoState, State, Stats};
use crate::{Address, StoreError, random};

/// Why a call on a [`Node`] did nothing.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// It is over a size limit.
    #[error(transparent)]
    Refused(Refused),
    /// The node is leaving or has left, or its runtime has shut down.
    #[error("the node has left the cluster")]
    Left,
    /// The node stopped, since it could not write to its data directory.
    #[error(transparent)]
    Storage(Arc<StoreError>),
    /// The node stopped, since another process took its name while it was stalled or cut off.
    #[error("another process took this node's name while it was stalled or cut off")]
    Replaced,
    /// The node stopped at a panic, such as one in [`State::join`].
    #[error("the node's task has panicked")]
    Aborted,
    /// This node or a known member has not opted in to deletion.
    #[error(transparent)]
    Deletion(DeleteError),
    /// The change that was passed to [`Node::update`] failed.
    #[error(transparent)]
    Change(E),
}

#[derive(Debug, Clone)]
pub(super) enum Phase {
    Running,
    /// Since this moment.
    Leaving(Instant),
    Left,
    Replaced,
    Aborted,
    Failed(Arc<StoreError>),
}

impl Phase {
    fn error<E>(&self) -> Error<E> {
        match self {
            Self::Failed(cause) => Error::Storage(cause.clone()),
            Self::Replaced => Error::Replaced,
            Self::Aborted => Error::Aborted,
            Self::Running | Self::Leaving(_) | Self::Left => Error::Left,
        }
    }

    pub(super) fn leaving_since(&self) -> Option<Instant> {
        if let Self::Leaving(since) = self { Some(*since) } else { None }
    }

    /// How the node ended, once it has.
    pub(super) fn outcome(&self) -> Option<Result<(), Error>> {
        match self {
            Self::Running | Self::Leaving(_) => None,
            Self::Left => Some(Ok(())),
            Self::Replaced | Self::Aborted | Self::Failed(_) => Some(Err(self.error())),
        }
    }
}

/// Later ones get higher numbers, so that one fold can cover all the earlier ones.
pub(super) fn fresh_incarnation() -> u64 {
    UNIX_EPOCH.elapsed().map_or(random() >> 16, |it| it.as_micros() as u64)
}

pub(super) struct Inner<V> {
    pub(super) gossip: Gossip<SocketAddr, V>,
    pub(super) phase: Phase,
    /// How many own updates were made, and how many of them are durable.
    pub(super) updates: u64,
    pub(super) saved: u64,
    writer: Writer<Name>,
    subscribed: bool,
    seeds: BTreeMap<Address, Vec<SocketAddr>>,
    /// The wildcard that it listens on, until it knows a better address to give than loopback.
    wildcard: Option<SocketAddr>,
}

impl<V: State> Inner<V> {
    pub(super) fn discard_unwanted_events(&mut self) {
        while !self.subscribed && self.gossip.poll_event().is_some() {}
    }

    /// The values that the last packet made the node set aside, and its new incarnation.
    pub(super) fn take_set_aside(&mut self) -> Option<(Vec<(String, V)>, Incarnation)> {
        let values = self.gossip.take_set_aside()?;
        let incarnation = fresh_incarnation().max(self.writer.incarnation().saturating_add(1));
        self.writer = Writer::new(self.writer.name().clone(), incarnation);
        Some((values, Incarnation(incarnation)))
    }

    /// Takes the address that the route to the first remote peer starts from.
    pub(super) fn learn_address(&mut self, peer: SocketAddr) {
        let Some(bound) = self.wildcard else { return };
        if peer.ip().is_loopback() {
            // A peer that listens on IPv4 alone cannot send to `::1`.
            if peer.is_ipv4() && bound.is_ipv6() {
                self.gossip.set_address((Ipv4Addr::LOCALHOST, bound.port()).into());
                self.wildcard = Some((Ipv4Addr::UNSPECIFIED, bound.port()).into());
            }
            return;
        }
        // Connecting a UDP socket looks up the route, and sends nothing.
        let any: IpAddr = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let probe = UdpSocket::bind((any, 0));
        if let Ok(local) = probe.and_then(|it| it.connect(peer).and_then(|()| it.local_addr())) {
            let address = SocketAddr::new(local.ip().to_canonical(), bound.port());
            tracing::info!("advertising {address}, from which {peer} is reached");
            self.gossip.set_address(address);
            self.wildcard = None;
        }
    }
}

pub(super) struct Shared<V> {
    inner: Mutex<Inner<V>>,
    pub(super) bound: SocketAddr,
    pub(super) started: Instant,
    has_opted_in: bool,
    /// Wakes the driver.
    pub(super) work: Notify,
    /// Wakes every call that waits.
    pub(super) progress: Notify,
}

impl<V> Shared<V> {
    /// A closure of the application may have panicked in the lock. That harms only its own value.
    pub(super) fn lock(&self) -> MutexGuard<'_, Inner<V>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    fn begin_leaving(&self) {
        let phase = &mut self.lock().phase;
        if let Phase::Running = phase {
            *phase = Phase::Leaving(Instant::now());
            self.work.notify_one();
            self.progress.notify_waiters();
        }
    }

    /// Waits until the node is leaving, and says since when.
    pub(super) async fn leaving(&self) -> Instant {
        self.wait(|inner| inner.phase.leaving_since()).await
    }

    /// Tries `attempt` now and after each progress, until it gives something.
    async fn wait<R>(&self, mut attempt: impl FnMut(&mut Inner<V>) -> Option<R>) -> R {
        // A caller that never has to wait must still let the driver run.
        tokio::task::coop::consume_budget().await;
        loop {
            let progress = self.progress.notified();
            if let Some(result) = attempt(&mut self.lock()) {
                return result;
            }
            progress.await;
        }
    }
}

impl<V: State> Shared<V> {
    pub(super) fn new(
        gossip: Gossip<SocketAddr, V>,
        writer: Writer<Name>,
        bound: SocketAddr,
        guess_address: bool,
        has_opted_in: bool,
    ) -> Arc<Self> {
        let inner = Mutex::new(Inner {
            gossip,
            phase: Phase::Running,
            updates: 0,
            saved: 0,
            writer,
            subscribed: true,
            seeds: BTreeMap::new(),
            wildcard: guess_address.then_some(bound),
        });
        let (work, progress) = (Notify::new(), Notify::new());
        Arc::new(Self { inner, bound, started: Instant::now(), has_opted_in, work, progress })
    }

    /// Reads the calendar, so that nobody sees or updates a value after its deadline.
    pub(super) fn expire_due(&self, inner: &mut Inner<V>) {
        if self.has_opted_in {
            inner.gossip.set_calendar(self.now(), UNIX_EPOCH.elapsed().unwrap_or_default());
        }
    }

    pub(super) fn set_seed(&self, seed: &Address, addresses: Vec<SocketAddr>) {
        let mut inner = self.lock();
        addresses.iter().for_each(|&address| inner.learn_address(address));
        inner.seeds.insert(seed.clone(), addresses);
        let all = inner.seeds.values().flatten().copied().collect();
        inner.gossip.set_seeds(all);
        self.work.notify_one();
    }
}

/// Makes the node leave once the application holds nothing of it.
struct Lease<V>(Arc<Shared<V>>);

impl<V> Drop for Lease<V> {
    fn drop(&mut self) {
        self.0.begin_leaving();
    }
}

pub(super) fn pair<V>(shared: Arc<Shared<V>>) -> (Node<V>, Events<V>) {
    let lease = Arc::new(Lease(shared));
    (Node(lease.clone()), Events(lease))
}

/// A running node. Clones share it, and it leaves when they and its [`Events`] are all dropped.
///
/// Every method is cancel-safe. Closures run under the node's lock, so keep them short, and do not
/// call the node from them.
pub struct Node<V = NoState>(Arc<Lease<V>>);

impl<V: State> Node<V> {
    fn shared(&self) -> &Shared<V> {
        &self.0.0
    }

    fn current(&self) -> MutexGuard<'_, Inner<V>> {
        let mut inner = self.shared().lock();
        self.shared().expire_due(&mut inner);
        inner
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.shared().bound
    }

    /// Sends `data` to every node, this one included. It waits while the node is behind with its
    /// rumors, or its [`Events`] are neither read nor dropped.
    ///
    /// # Errors
    /// The message is too large, or the node has stopped.
    pub async fn publish(&self, data: &[u8]) -> Result<(), Error> {
        let shared = self.shared();
        let attempt = |inner: &mut Inner<V>| {
            let Phase::Running = inner.phase else { return Some(Err(inner.phase.error())) };
            inner.discard_unwanted_events();
            match inner.gossip.publish(shared.now(), data) {
                Err(Refused::Full) => None,
                outcome => Some(outcome.map_err(Error::Refused)),
            }
        };
        shared.wait(attempt).await.inspect(|()| shared.progress.notify_waiters())
    }

    /// Runs `change` on the value at `key`, as this node's writer, and spreads the delta that it
    /// returns. It waits while the node is behind with its rumors. See also [`flush`](Self::flush).
    ///
    /// # Errors
    /// `change` failed, the key is too long, or the node has stopped.
    pub async fn update<E>(
        &self,
        key: &str,
        change: impl FnOnce(&mut V, &mut Writer<Name>) -> Result<V, E>,
    ) -> Result<(), Error<E>> {
        let mut change = Some(change);
        let attempt = |inner: &mut Inner<V>| {
            self.shared().expire_due(inner);
            let Inner { gossip, phase: Phase::Running, writer, updates, .. } = inner else {
                return Some(Err(inner.phase.error()));
            };
            let outcome = gossip.update(key, |value| {
                *updates += 1;
                change.take().expect("an attempt that runs the change is the last")(value, writer)
            });
            if let Some(retired) = writer.take_retired() {
                tracing::warn!("at key {key:?}, {retired}");
            }
            match outcome {
                Ok(()) => Some(Ok(())),
                Err(UpdateError::Refused(Refused::Full)) => None,
                Err(UpdateError::Refused(refused)) => Some(Err(Error::Refused(refused))),
                Err(UpdateError::Change(error)) => Some(Err(Error::Change(error))),
            }
        };
        let outcome = self.shared().wait(attempt).await;
        self.shared().work.notify_one();
        outcome
    }

    /// Deletes `key` everywhere, if every member has a [`tombstone_time`](super::Tuning::tombstone_time).
    /// This beats every update that was made without knowing of it, and the next update starts from
    /// the default value. It waits, and is flushed, as an [`update`](Self::update) is. It also waits
    /// out the node's first repair period, in which that learns who the members are.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ordercast::{Name, gossip::{Config, Tuning, crdt::GCounter}};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut tuning = Tuning::default();
    /// tuning.tombstone_time = Some(Duration::from_secs(24 * 3600));
    /// let config = Config::new("a", "127.0.0.1:0").tuning(tuning);
    /// let (node, _) = config.start::<GCounter<Name>>().await?;
    /// node.update("visits", |visits, writer| visits.add(writer, 2)).await?;
    /// node.delete("visits").await?;
    /// assert_eq!(node.read("visits", GCounter::value), None);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// This node or a known member has not opted in, the node has never reached its seeds, the key is
    /// too long, or the node has stopped.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.end_key(|gossip| gossip.delete(key)).await
    }

    /// Lets `key` expire everywhere once `after` has passed, and says whether it has a value here.
    /// If it has none, nothing changes. Updates leave the deadline as it is, and a later call replaces
    /// it. [`Duration::MAX`] means never. A key expires by the time of day that is furthest ahead.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn expire(&self, key: &str, after: Duration) -> Result<bool, Error> {
        self.end_key(|gossip| gossip.expire(self.shared().now(), key, after)).await
    }

    async fn end_key<R>(
        &self,
        end: impl Fn(&mut Gossip<SocketAddr, V>) -> Result<R, DeleteError>,
    ) -> Result<R, Error> {
        let attempt = |inner: &mut Inner<V>| {
            let Phase::Running = inner.phase else { return Some(Err(inner.phase.error())) };
            self.shared().expire_due(inner);
            match end(&mut inner.gossip) {
                Ok(outcome) => {
                    inner.updates += 1;
                    Some(Ok(outcome))
                }
                Err(DeleteError::Starting | DeleteError::Refused(Refused::Full)) => None,
                Err(DeleteError::Refused(refused)) => Some(Err(Error::Refused(refused))),
                Err(error) => Some(Err(Error::Deletion(error))),
            }
        };
        let outcome = self.shared().wait(attempt).await;
        self.shared().work.notify_one();
        outcome
    }

    /// Declares that the absent members are gone for good, and returns the names of the voters among
    /// them. This answers [`Event::TombstonesKept`]. Tell just one node.
    ///
    /// If they are in fact running, one side's stores are set aside when the two meet, and the
    /// deletions that this side has forgotten by then are lost with them.
    pub fn write_off_absent(&self) -> Vec<Name> {
        self.shared().lock().gossip.write_off_absent()
    }

    /// Waits until the updates made here so far are in the data directory, if there is one.
    ///
    /// # Errors
    /// The node stopped first.
    pub async fn flush(&self) -> Result<(), Error> {
        let made = self.shared().lock().updates;
        self.shared().work.notify_one();
        let attempt = |inner: &mut Inner<V>| match inner.saved >= made {
            true => Some(Ok(())),
            false => inner.phase.outcome().map(|_| Err(inner.phase.error())),
        };
        self.shared().wait(attempt).await
    }

    /// Looks at this replica's value at `key`, if it has one.
    pub fn read<R>(&self, key: &str, look: impl FnOnce(&V) -> R) -> Option<R> {
        self.current().gossip.get(key).map(look)
    }

    /// Every key of this replica, in no useful order.
    pub fn keys(&self) -> Vec<String> {
        self.current().gossip.entries().map(|(key, _)| key.to_owned()).collect()
    }

    /// Waits for a key whose value has changed, here or elsewhere, since it was last returned.
    /// Each change goes to one caller.
    ///
    /// # Errors
    /// The node has stopped.
    pub async fn next_change(&self) -> Result<Arc<str>, Error> {
        let attempt = |inner: &mut Inner<V>| {
            let stopped = inner.phase.outcome().map(|_| Err(inner.phase.error()));
            inner.gossip.poll_changed().map(Ok).or(stopped)
        };
        self.shared().wait(attempt).await
    }

    /// The known members by name, this one included. [`Events`] tell of changes.
    pub fn members(&self) -> Vec<Member> {
        self.shared().lock().gossip.members()
    }

    /// Replaces what this member says about itself.
    ///
    /// # Errors
    /// It is over 128 bytes.
    pub fn set_metadata(&self, metadata: &[u8]) -> Result<(), Error> {
        self.shared().lock().gossip.set_metadata(metadata).map_err(Error::Refused)
    }

    /// Totals and current sizes.
    pub fn stats(&self) -> Stats {
        self.shared().lock().gossip.stats()
    }

    /// Tells the others, spends up to three seconds on its last rumors, saves, and stops.
    /// Then [`Stats::unconfirmed`] says how many of its messages no peer is known to have.
    ///
    /// This takes under five seconds. When it returns, the port is free, and so is the data
    /// directory, unless a slow disk is still writing to it.
    ///
    /// # Errors
    /// The last updates could not be written, or not in time. Or the node had been replaced, or
    /// had panicked.
    pub async fn leave(&self) -> Result<(), Error> {
        self.shared().begin_leaving();
        self.shared().wait(|inner| inner.phase.outcome()).await
    }
}

impl<V> Clone for Node<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for Node<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("local_addr", &self.0.0.bound).finish_non_exhaustive()
    }
}

/// A node's subscription to messages, gaps and changes of membership, from its start.
///
/// While a full backlog of messages is unread, the node takes no more. They are repaired when
/// reading resumes, or become a gap. Once this is dropped, events are discarded.
pub struct Events<V = NoState>(Arc<Lease<V>>);

impl<V: State> Events<V> {
    /// The next event, or `None` once the node has left and all are taken. Cancel-safe.
    ///
    /// # Errors
    /// The node stopped, since it could not write to its data directory, was replaced, or panicked.
    pub async fn recv(&mut self) -> Result<Option<Event<SocketAddr>>, Error> {
        let shared = &self.0.0;
        let attempt = |inner: &mut Inner<V>| match inner.gossip.poll_event() {
            Some(event) => Some(Ok(Some(event))),
            None => inner.phase.outcome().map(|outcome| outcome.map(|()| None)),
        };
        shared.wait(attempt).await.inspect(|_| shared.progress.notify_waiters())
    }

    /// The next event, if one is ready.
    pub fn try_recv(&mut self) -> Option<Event<SocketAddr>> {
        let event = self.0.0.lock().gossip.poll_event();
        event.inspect(|_| self.0.0.progress.notify_waiters())
    }
}

impl<V> Drop for Events<V> {
    fn drop(&mut self) {
        self.0.0.lock().subscribed = false;
    }
}

impl<V> fmt::Debug for Events<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

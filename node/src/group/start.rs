//! From a [`Config`] to a running member.

use std::{
    io,
    net::SocketAddr,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use ordercast_protocol::{
    Group, Incarnation, MAX_MEMBERS, Member, Name, Start, Time, Versioned, founding::Policy,
};
use ordercast_total::consensus::{self, Consensus};
use ordercast_view as view;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    net::{TcpListener, UdpSocket},
    sync::mpsc,
};
use tracing::Instrument;

use super::{
    driver::{
        Driver, Harness,
        marker::Marker,
        storage::{Disk, NoDisk},
    },
    handoff::Handoff,
};
use crate::{
    Address, Config, Exposed, Order, Receiver, Sender, StartError,
    datadir::Store,
    endpoint::{self, FOUNDING_WAIT, Hello, Settings, Target, Timeouts, Transport},
    error::{parse_name, require},
    random,
};

const MAX_MESSAGE_BYTES: usize = 1 << 30;
const FAILURE_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(200)..=Duration::from_secs(3600);
/// Callers beyond this many wait their turn.
const QUEUED_CALLS: usize = 64;
/// How long the start waits for a peer's name. After that, it advertises the wildcard.
const ROUTE_LOOKUP: Duration = Duration::from_millis(250);

impl Config {
    /// Starts the member as a task on the current tokio runtime, for messages of type `T`.
    ///
    /// This does not wait for the others. The first [`View`](crate::Event::View) says that the
    /// member is in the group, and [`Sender::ready`] that the group can deliver. Messages sent before it wait, and a joiner's snapshot precedes it.
    ///
    /// # Errors
    /// A setting is wrong, the address cannot be listened on, or the data directory cannot be used.
    pub async fn start<T>(self) -> Result<(Sender<T>, Receiver<T>), StartError> {
        self.check()?;
        let (name, group) = (parse_name(&self.name)?, parse_name(&self.group)?);
        let mut targets = self.targets()?;
        let mut founders: Vec<_> = targets.iter().filter_map(|t| t.name.clone()).collect();
        founders.extend(self.join.is_empty().then(|| name.clone()));
        founders.sort();
        founders.dedup();
        require(
            founders.len() <= MAX_MEMBERS,
            format!("a group has at most {MAX_MEMBERS} members"),
        )?;
        let (marker, prohibition) = self.leave_to_found().await?;
        let hindrance = prohibition.filter(|_| !founders.is_empty());
        founders.retain(|_| hindrance.is_none());

        let (listener, bound, is_port_new) = self.listen().await?;
        let settings =
            Settings { timeouts: Timeouts::new(self.failure_timeout), ..self.transport.clone() };
        let address = match &self.advertise {
            Some(address) => address.parse()?,
            None => reachable_at(bound, &name, &targets, &settings).await,
        };
        targets.retain(|target| target.name.as_ref() != Some(&name));
        let founding_wait =
            if founders.is_empty() || is_port_new { Duration::ZERO } else { FOUNDING_WAIT };
        let hello = Hello {
            name,
            process: random(),
            address,
            group,
            group_id: None,
            order: self.order,
            safe: self.safe && self.order != Order::Consensus,
            max_message_bytes: self.max_message_bytes as u64,
            founders,
        };
        let handoff = Handoff::new(self.max_message_bytes, &self.application);
        let (call, calls) = mpsc::channel(QUEUED_CALLS);
        let transport = Transport::new(listener, hello, settings, targets);
        let harness = Harness {
            transport,
            handoff: handoff.clone(),
            calls,
            marker,
            founding_wait,
            hindrance,
        };
        self.launch(harness).await?;
        Ok((Sender::new(handoff.clone(), call, bound), Receiver::new(handoff)))
    }

    /// The file to write once there is a group, and why this member may not found one.
    async fn leave_to_found(&self) -> Result<(Option<Marker>, Option<String>), StartError> {
        let (mut marker, mut cause) = (None, None);
        if let Some(path) = &self.found_once {
            let failed = |cause| StartError::FoundOnce { path: path.clone(), cause };
            marker = Marker::unless_present(path.clone()).await.map_err(failed)?;
            cause = marker.is_none().then(|| format!("{} exists (--found-once)", path.display()));
        }
        if self.never_found {
            cause = Some("founding is forbidden (--no-found)".into());
        }
        Ok((marker, cause.map(|cause| format!("it only joins a running group, as {cause}"))))
    }

    fn check(&self) -> Result<(), StartError> {
        let logged = self.data_dir.is_some() || self.retain_bytes.is_some() || self.after.is_some();
        require(
            !logged || self.order == Order::Consensus,
            "only consensus has a log to store, retain or resume: choose that order",
        )?;
        require(
            self.peers.is_empty() || self.join.is_empty(),
            "a member either founds a group with its peers or joins one, not both",
        )?;
        require(
            !self.regroup || self.data_dir.is_none(),
            "a durable group never regroups: restart its members, or use `recover`",
        )?;
        require(
            FAILURE_TIMEOUTS.contains(&self.failure_timeout),
            "the failure timeout must be from 200 ms to an hour",
        )?;
        require(
            (1..=MAX_MESSAGE_BYTES).contains(&self.max_message_bytes),
            format!("the message size limit must be 1 to {MAX_MESSAGE_BYTES} bytes"),
        )
    }

    fn targets(&self) -> Result<Vec<Target>, StartError> {
        let mut targets: Vec<Target> = Vec::new();
        for (name, address) in &self.peers {
            let (name, address) = (parse_name(name)?, address.parse::<Address>()?);
            for earlier in &targets {
                match (earlier.name.as_ref() == Some(&name), earlier.address == address) {
                    (true, false) => {
                        Err(format!("duplicate name: {earlier} and {name} at {address}"))
                    }
                    (false, true) => Err(format!("{name} has the same address as {earlier}")),
                    _ => Ok(()),
                }
                .map_err(StartError::Settings)?;
            }
            targets.push(Target { name: Some(name), address });
        }
        for address in &self.join {
            targets.push(Target { name: None, address: address.parse()? });
        }
        Ok(targets)
    }

    /// Also says whether the system chose the port.
    async fn listen(&self) -> Result<(TcpListener, SocketAddr, bool), StartError> {
        let address: Address = self.listen.parse()?;
        let failed = |cause| StartError::Listen { address: address.clone(), cause };
        // Only the first is tried: were it in use, a second process would quietly take the next.
        let first = address.resolve().await.map_err(failed)?.into_iter().next();
        let first = first.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
        Exposed::check(first, self.transport.keys.is_some() || self.insecure)?;
        let listener = endpoint::listen(first).map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        Ok((listener, bound, first.port() == 0))
    }

    async fn launch(&self, harness: Harness) -> Result<(), StartError> {
        let Hello { name, address, founders, .. } = harness.transport.me();
        let me = Member::new(name.clone(), Incarnation(random()), address.as_str());
        let start = if founders.is_empty() { Start::Join } else { Start::Found(founders.clone()) };
        let config = view::Config::default()
            .safe(self.safe || self.application.safe_here)
            .max_message_bytes(self.max_message_bytes)
            .founding(self.policy(&harness));
        let config = config.timeouts(self.failure_timeout / 8, self.failure_timeout);
        let config = config.map_err(|invalid| StartError::Settings(invalid.to_string()))?;
        let (seed, now) = (random(), Time::ZERO);
        match self.order {
            Order::Fifo => self.spawn(view::fifo(me, start, config, seed, now), NoDisk, harness),
            Order::Causal => {
                self.spawn(view::causal(me, start, config, seed, now), NoDisk, harness)
            }
            Order::Sequencer => {
                self.spawn(view::sequencer(me, start, config, seed, now), NoDisk, harness)
            }
            Order::Vote => self.spawn(view::vote(me, start, config, seed, now), NoDisk, harness),
            Order::Consensus => self.launch_consensus(me, start, harness).await?,
        }
        Ok(())
    }

    async fn launch_consensus(
        &self,
        mut me: Member,
        start: Start,
        mut harness: Harness,
    ) -> Result<(), StartError> {
        let mut config = consensus::Config::default()
            .max_message_bytes(self.max_message_bytes)
            .founding(self.policy(&harness))
            .timeouts(self.failure_timeout / 20, self.failure_timeout * 3 / 8)
            .map_err(|invalid| StartError::Settings(invalid.to_string()))?;
        config = self.retain_bytes.into_iter().fold(config, consensus::Config::retain_bytes);
        config = self.after.into_iter().fold(config, consensus::Config::resume_after);
        let Some(directory) = self.data_dir.clone() else {
            self.spawn(Consensus::new(me, start, config, random(), Time::ZERO), NoDisk, harness);
            return Ok(());
        };
        let (name, group) = (me.name.clone(), harness.transport.me().group.clone());
        let vet = self.application.vet.clone();
        let vet = move |event: &_| vet.as_ref().map_or(Ok(()), |vet| vet(event));
        let open = move || Store::open(&directory, (&name, &group), me.incarnation, vet);
        let opened =
            tokio::task::spawn_blocking(open).await.expect("opening a store does not panic");
        let (store, incarnation, stored) = opened?;
        me.incarnation = incarnation;
        let layer = Consensus::durable(me, start, config, random(), Time::ZERO, stored);
        if layer.standing().is_some() {
            harness.transport.forget_founders();
        }
        self.spawn(layer, store, harness);
        Ok(())
    }

    fn policy(&self, harness: &Harness) -> Policy {
        Policy::default()
            .wait(harness.founding_wait)
            .calendar(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
            .regroup(self.regroup)
            .state(self.application.founding_state.clone())
    }

    fn spawn<L, D>(&self, mut layer: L, disk: D, harness: Harness)
    where
        L: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned>
            + Send
            + 'static,
        D: Disk<L> + Send + 'static,
    {
        if let Some(has_state) = self.application.has_state {
            layer.declare_state(has_state);
        }
        let Hello { name, address, order, .. } = harness.transport.me();
        let span = tracing::info_span!("member", %name);
        span.in_scope(|| tracing::info!("started at {address}, with order {order}"));
        tokio::spawn(Driver::new(layer, disk, harness).run().instrument(span));
    }
}

/// A wildcard tells the others nothing, so this looks for something better to advertise.
async fn reachable_at(
    bound: SocketAddr,
    me: &Name,
    targets: &[Target],
    settings: &Settings,
) -> Address {
    if !bound.ip().is_unspecified() {
        return bound.into();
    }
    if let Some(own) = targets.iter().find(|target| target.name.as_ref() == Some(me)) {
        return own.address.clone();
    }
    // Connecting a UDP socket looks up the route, and sends nothing.
    let routed = async {
        let (first, mut lookup) = (&targets.first()?.address, None);
        let found = settings.resolver.resolve(first, &mut lookup, ROUTE_LOOKUP).await.ok()?;
        let probe = UdpSocket::bind((bound.ip(), 0)).await.ok()?;
        probe.connect(&found[..]).await.ok()?;
        Some(SocketAddr::new(probe.local_addr().ok()?.ip().to_canonical(), bound.port()))
    };
    routed.await.unwrap_or(bound).into()
}

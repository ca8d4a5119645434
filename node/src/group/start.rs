//! From a [`Config`] to a running member.

use std::{
    ops::RangeInclusive,
    pin::Pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use ordercast_protocol::{
    Framing, Group, Incarnation, Level, MAX_MEMBERS, Member, Name, Start, Time, Versioned,
    founding::{Attempt, Pledger, Policy},
};
use ordercast_total::consensus::{self, Consensus};
use ordercast_view::{self as view, direct::Direct};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;
use tracing::Span;

use super::{
    call::{Call, Calls},
    config::{Config, Host},
    driver::{
        Driver, Harness, Profile,
        marker::Marker,
        storage::{Disk, NoDisk},
    },
    handoff::{BACKLOG, Handoff},
    init::Initiator,
    order::Order,
    receiver::Receiver,
    sender::Sender,
    sources::Sources,
};
use crate::{
    Address, Endpoint, StartError,
    datadir::{Claimant, Identity, Opened, PledgeFile, Preview, Resume, Spooler, Store},
    endpoint::{Bound, FOUNDING_WAIT, QUEUE_BYTES, Target, Tenancy, Terms, Timeouts},
    error::{parse_name, require},
    random,
};

const MAX_MESSAGE_BYTES: usize = 1 << 30;
const FAILURE_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(200)..=Duration::from_secs(3600);
/// Callers beyond this many wait their turn.
const QUEUED_CALLS: usize = 64;
/// More than the layer's default, so that each sync takes more. A voter that is catching up has a window
/// of three and a half times this, which must fit what a group may queue for a peer.
const DURABLE_BUFFER_BYTES: usize = QUEUE_BYTES / 4;
const DURABLE_BUFFER_MESSAGES: usize = 16_384;

/// All that a member needs but its layer.
struct Launch {
    me: Member,
    /// Empty unless it may found.
    founders: Vec<Name>,
    targets: Vec<Target>,
    profile: Profile,
    handoff: Arc<Handoff>,
    calls: (Calls, mpsc::Receiver<Call>),
    marker: Option<Marker>,
    sources: Sources,
    /// Why it never founds a group on request, if that is so.
    prohibition: Option<String>,
    pledge: Option<(PledgeFile, Option<Attempt>)>,
}

impl Config {
    /// Starts the member on the current tokio runtime, or on that of its [`Endpoint`], for messages
    /// of type `T`.
    ///
    /// This does not wait for the others. The first [`View`](crate::Event::View) says that the
    /// member is in the group, and [`Sender::ready`] that the group can deliver. Messages sent
    /// before it wait, and a joiner's snapshot precedes it.
    ///
    /// # Errors
    /// A setting is wrong, the address cannot be listened on, or the data directory cannot be used.
    pub async fn start<T>(self) -> Result<(Sender<T>, Receiver<T>), StartError> {
        self.check()?;
        let (group, targets) = (parse_name(&self.group)?, self.targets()?);
        let (endpoint, own) = match &self.host {
            Host::Shared(endpoint, _) => (endpoint.clone(), None),
            Host::Own(config) => {
                let bound = config.clone().listen(Some((&group, &targets))).await?;
                (bound.endpoint.clone(), Some(bound))
            }
        };
        let (has_state, stop_at_gap) = (self.application.has_state, self.application.stop_at_gap);
        let direct = self.direct(endpoint.name())?;
        let framing = if self.order == Order::Consensus { Framing::Short } else { Framing::Long };
        let handoff = Handoff::new(framing, self.max_message_bytes, has_state, stop_at_gap, direct);
        let (call, calls) = mpsc::channel(QUEUED_CALLS);
        let (call, (marker, prohibition)) = (Calls(call), self.leave_to_found().await?);
        let (profile, founders) =
            self.profile(&endpoint, group.clone(), &targets, prohibition.as_deref())?;
        let (name, address) = (endpoint.name(), endpoint.address());
        let joins = targets.iter().filter(|it| it.name.is_none()).map(|it| it.address.clone());
        let (discoveries, local) = (self.discoveries.clone(), endpoint.local_addr());
        let sources = Sources { joins: joins.collect(), discoveries, local };
        let incarnation = match self.application.is_machine {
            true => Incarnation::of_machine(random()),
            false => Incarnation(random()),
        };
        let launch = Launch {
            me: Member::new(name.clone(), incarnation, address.as_str()),
            founders,
            targets: targets.into_iter().filter(|it| it.name.as_ref() != Some(name)).collect(),
            profile,
            handoff: handoff.clone(),
            calls: (call.clone(), calls),
            marker,
            sources,
            prohibition: match (self.observer, self.joins()) {
                (true, _) => Some("it is an observer: ask a member that is to vote".into()),
                (_, false) => Some("it has not been started to join one (--join)".into()),
                _ => prohibition,
            },
            pledge: None,
        };
        let tenancy = self.launch_boxed(launch).await?;

        // Should this future be dropped from here on, so is the receiver, and the member leaves.
        let receiver = Receiver::new(handoff.clone());
        let member = tracing::info_span!("member", %name);
        let span = match own.map(Bound::start) {
            Some(_) => Span::none(),
            None => tracing::info_span!(parent: &member, "group", name = %group),
        };
        let started = || tracing::info!("started at {address}, with order {}", self.order);
        member.in_scope(|| span.in_scope(started));
        let refused = |cause| StartError::Settings(format!("cannot open `{group}`: {cause}"));
        endpoint.open(tenancy, span).await.map_err(refused)?;
        Ok((Sender::new(handoff, call, (self.order, endpoint.local_addr())), receiver))
    }

    /// Also gives the founders.
    fn profile(
        &self,
        endpoint: &Endpoint,
        group: Name,
        targets: &[Target],
        prohibition: Option<&str>,
    ) -> Result<(Profile, Vec<Name>), StartError> {
        let name = endpoint.name().clone();
        let mut founders: Vec<_> = targets.iter().filter_map(|t| t.name.clone()).collect();
        founders.extend((!self.joins()).then(|| name.clone()));
        founders.sort();
        founders.dedup();
        require(
            founders.len() <= MAX_MEMBERS,
            format!("a group has at most {MAX_MEMBERS} members"),
        )?;
        let hindrance = prohibition.filter(|_| !founders.is_empty()).map(String::from);
        founders.retain(|_| hindrance.is_none() && !self.observer);
        let is_port_new = endpoint.is_new_to(&group);
        let founding_wait =
            if founders.is_empty() || is_port_new { Duration::ZERO } else { FOUNDING_WAIT };
        let (order, timeouts) = (self.order, Timeouts::new(self.failure_timeout));
        let is_safe = self.safe || order == Order::Consensus;
        let bulletin = self.application.bulletin.clone();
        let (is_observer, leader_events) = (self.observer, self.application.leader_events);
        let profile = Profile {
            name,
            group,
            order,
            is_safe,
            is_observer,
            is_founder: !founders.is_empty(),
            leader_events,
            timeouts,
            founding_wait,
            hindrance,
            bulletin,
            spooler: self.application.spooler.clone(),
        };
        Ok((profile, founders))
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
        if self.application.has_history {
            cause = Some("its machine has a stored state, which is not of this directory".into());
        }
        Ok((marker, cause.map(|cause| format!("it only joins a running group, as {cause}"))))
    }

    fn check(&self) -> Result<(), StartError> {
        if let Host::Shared(_, Some(setting)) = self.host {
            let fault = format!("`{setting}` holds for all groups: set it on the `EndpointConfig`");
            return Err(StartError::Settings(fault));
        }
        let logged = self.data_dir.is_some() || self.retain_bytes.is_some() || self.after.is_some();
        require(
            !logged || self.order == Order::Consensus,
            "only consensus has a log to store, retain or resume: choose that order",
        )?;
        require(
            self.peers.is_empty() || !self.joins(),
            "a member either founds a group with its peers or joins one, not both",
        )?;
        require(
            !self.regroup || self.data_dir.is_none(),
            "a durable group never regroups: restart its members, or use `recover`",
        )?;
        require(self.highest_level >= Level::FIRST, "levels count from 1")?;
        if self.observer {
            require(
                self.order == Order::Consensus,
                "only consensus has observers: choose that order",
            )?;
            require(
                self.highest_level >= Level::SECOND,
                "an observer needs level 2: do not hold it",
            )?;
            require(
                !self.peers.is_empty() || self.joins(),
                "an observer never founds a group: give it an address to join through",
            )?;
        }
        if let Some(silence) = self.heal_after {
            require(self.order == Order::Consensus, "only consensus heals: choose that order")?;
            require(
                silence >= self.failure_timeout,
                "a voter cannot count as dead before the failure timeout: heal after a longer time",
            )?;
        }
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

    /// The limits and times that the views and the direct traffic share.
    fn view_config(&self) -> Result<view::Config, StartError> {
        let config = view::Config::default().max_message_bytes(self.max_message_bytes);
        let config = config.timeouts(self.failure_timeout / 8, self.failure_timeout);
        config.map_err(|invalid| StartError::Settings(invalid.to_string()))
    }

    fn direct(&self, me: &Name) -> Result<Direct, StartError> {
        let direct = Direct::new(me.clone(), self.view_config()?, random());
        let needs_majority = matches!(self.order, Order::Sequencer | Order::Vote);
        Ok(if needs_majority { direct.deferring_to_views() } else { direct })
    }

    /// The body of an `async fn` is compiled in each crate that awaits it, and this one has all layers.
    #[inline(never)]
    fn launch_boxed(
        &self,
        launch: Launch,
    ) -> Pin<Box<dyn Future<Output = Result<Tenancy, StartError>> + Send + '_>> {
        Box::pin(self.launch(launch))
    }

    async fn launch(&self, launch: Launch) -> Result<Tenancy, StartError> {
        let mut config = (self.view_config()?)
            .safe(self.safe || self.application.safe_here)
            .highest_level(self.highest_level)
            .founding(self.policy(&launch));
        if let Some(spooler) = &self.application.spooler {
            config = config.spool(spooler.spool()).backlog_bytes(BACKLOG.bytes);
        }
        let (me, start, seed, now) = (launch.me.clone(), launch.start(), random(), Time::ZERO);
        Ok(match self.order {
            Order::Fifo => self.drive(view::fifo(me, start, config, seed, now), NoDisk, launch),
            Order::Causal => self.drive(view::causal(me, start, config, seed, now), NoDisk, launch),
            Order::Sequencer => {
                self.drive(view::sequencer(me, start, config, seed, now), NoDisk, launch)
            }
            Order::Vote => self.drive(view::vote(me, start, config, seed, now), NoDisk, launch),
            Order::Consensus => self.launch_consensus(launch).await?,
        })
    }

    async fn launch_consensus(&self, mut launch: Launch) -> Result<Tenancy, StartError> {
        let mut config = consensus::Config::default()
            .max_message_bytes(self.max_message_bytes)
            .highest_level(self.highest_level)
            .observer(self.observer)
            .founding(self.policy(&launch))
            .timeouts(self.failure_timeout / 20, self.failure_timeout * 3 / 8)
            .map_err(|invalid| StartError::Settings(invalid.to_string()))?;
        config = self.retain_bytes.into_iter().fold(config, consensus::Config::retain_bytes);
        config = self.heal_after.into_iter().fold(config, consensus::Config::heal_after);
        let spooler = self.application.spooler.clone();
        config = spooler.iter().map(Spooler::spool).fold(config, consensus::Config::spool);
        let (mut me, start) = (launch.me.clone(), launch.start());
        let Some(directory) = self.data_dir.clone() else {
            config = self.after.into_iter().fold(config, consensus::Config::resume_after);
            let layer = Consensus::new(me, start, config, random(), Time::ZERO);
            return Ok(self.drive(layer, NoDisk, launch));
        };
        config = config.buffer(DURABLE_BUFFER_MESSAGES, DURABLE_BUFFER_BYTES).expect("not zero");
        let (name, group) = (me.name.clone(), launch.profile.group.clone());
        let after = self.after.map(|position| Resume { position, incarnation: None });
        let claimant = Claimant {
            me: Identity { name, group, incarnation: me.incarnation },
            highest: self.highest_level,
            resume: self.application.resume.or(after),
            spooler,
        };
        let vet = self.application.vet.clone();
        let vet = move |it: Preview<'_>| vet.as_ref().map_or(Ok(()), |vet| vet(it));
        let open = move || Store::open(&directory, claimant, vet);
        let opened =
            tokio::task::spawn_blocking(open).await.expect("opening a store does not panic");
        let Opened { store, incarnation, after, stored, pledge } = opened?;
        (launch.pledge, launch.me.incarnation) = (Some(pledge), incarnation);
        config = after.into_iter().fold(config, consensus::Config::resume_after);
        self.application.bulletin.iter().for_each(|it| _ = it.incarnation.set(incarnation));
        me.incarnation = incarnation;
        let layer = Consensus::durable(me, start, config, random(), Time::ZERO, stored);
        // It will not found, so its list of founders is not compared with anyone's.
        if layer.standing().is_some() {
            launch.founders.clear();
        }
        Ok(self.drive(layer, store, launch))
    }

    fn policy(&self, launch: &Launch) -> Policy {
        Policy::default()
            .wait(launch.profile.founding_wait)
            .calendar(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
            .regroup(self.regroup)
            .state(self.application.founding_state.clone())
    }

    fn drive<L, D>(&self, mut layer: L, disk: D, launch: Launch) -> Tenancy
    where
        L: Group<Payload = Bytes, Message: Serialize + DeserializeOwned + Versioned>
            + Send
            + 'static,
        D: Disk<L> + Send + 'static,
    {
        if let Some(has_state) = self.application.has_state {
            layer.declare_state(has_state);
        }
        let (founders, targets) = (launch.founders.clone(), launch.targets.clone());
        let harness = launch.into_harness();
        // A group is kept from the peers until its marker has been written.
        let may_show = harness.marker.is_none();
        let terms = Terms {
            group: harness.profile.group.clone(),
            group_id: layer.group_id().filter(|_| may_show),
            order: self.order.to_string(),
            safe: self.safe && self.order != Order::Consensus,
            max_message_bytes: self.max_message_bytes as u64,
            founders,
            replica: harness.profile.bulletin.as_ref().map(|bulletin| bulletin.terms()),
        };
        let (standing, timeouts) =
            (layer.standing().filter(|_| may_show), harness.profile.timeouts);
        let level = layer.level();
        let tenant = Box::new(Driver::new(layer, disk, harness));
        Tenancy { terms, standing, level, targets, timeouts, tenant }
    }
}

impl Launch {
    fn into_harness(self) -> Harness {
        let Self {
            me,
            profile,
            handoff,
            calls: (call, calls),
            marker,
            sources,
            prohibition,
            pledge,
            ..
        } = self;
        let (file, pledge) = pledge.unzip();
        let pledger = Pledger::new(me.name, me.incarnation, pledge.flatten());
        let (member, search) = ((profile.group.clone(), call), sources.clone().search());
        let initiator = Initiator::new(member, (sources, prohibition), (pledger, file));
        Harness { profile, handoff, calls, marker, initiator, search }
    }

    fn start(&self) -> Start {
        if self.founders.is_empty() { Start::Join } else { Start::Found(self.founders.clone()) }
    }
}

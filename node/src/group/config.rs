//! How a member is set up.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ordercast_protocol::Level;

use super::{Order, application_settings::ApplicationSettings, sources::Discoveries};
use crate::{Discovery, Endpoint, EndpointConfig, Keyring, Tls};

/// The settings of one member. They are checked by [`start`](Self::start).
///
/// With neither [`peer`](Self::peer) nor [`join`](Self::join), the member founds a group of one.
/// A founder first listens for 1.25 s, in case it is being restarted and its group still runs. On
/// port 0 it does not, since no earlier group can know its address.
#[derive(Debug, Clone)]
#[must_use = "a configuration does nothing until it is started"]
pub struct Config {
    pub(super) host: Host,
    pub(super) group: String,
    pub(super) peers: Vec<(String, String)>,
    pub(super) join: Vec<String>,
    pub(super) discoveries: Discoveries,
    pub(super) heal_after: Option<Duration>,
    pub(super) never_found: bool,
    pub(super) found_once: Option<PathBuf>,
    pub(super) regroup: bool,
    pub(super) observer: bool,
    pub(super) order: Order,
    pub(super) safe: bool,
    pub(super) max_message_bytes: usize,
    pub(super) failure_timeout: Duration,
    pub(super) highest_level: Level,
    pub(super) data_dir: Option<PathBuf>,
    pub(super) retain_bytes: Option<u64>,
    pub(super) after: Option<u64>,
    pub(super) application: ApplicationSettings,
}

// Its closures and handles hide this from the compiler, but no panic can leave them half changed.
impl std::panic::UnwindSafe for Config {}
impl std::panic::RefUnwindSafe for Config {}

/// The endpoint that a member runs on.
#[derive(Debug, Clone)]
pub(super) enum Host {
    Own(Box<EndpointConfig>),
    /// With the first setting that was given here, and belongs to the endpoint.
    Shared(Endpoint, Option<&'static str>),
}

impl Endpoint {
    /// The settings of this endpoint's member of the group called `name`. The group is opened by
    /// [`Config::start`], or as a replica, and closed when that member leaves.
    pub fn group(&self, name: impl ToString) -> Config {
        Config::on(Host::Shared(self.clone(), None)).group(name)
    }
}

impl Config {
    /// The default of [`max_message_bytes`](Self::max_message_bytes): 16 MiB.
    pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 16 << 20;

    /// A member called `name`, which is unique in its group, on an endpoint of its own that listens
    /// at `host:port`. For several groups on one port, see [`Endpoint`].
    pub fn new(name: impl ToString, listen: impl ToString) -> Self {
        Self::on(Host::Own(Box::new(EndpointConfig::new(name, listen))))
    }

    fn on(host: Host) -> Self {
        Self {
            host,
            group: "default".into(),
            peers: Vec::new(),
            join: Vec::new(),
            discoveries: Discoveries::default(),
            heal_after: None,
            never_found: false,
            found_once: None,
            regroup: false,
            observer: false,
            order: Order::default(),
            safe: false,
            max_message_bytes: Self::DEFAULT_MAX_MESSAGE_BYTES,
            failure_timeout: Duration::from_secs(2),
            highest_level: Level::NEWEST,
            data_dir: None,
            retain_bytes: None,
            after: None,
            application: ApplicationSettings::default(),
        }
    }

    pub(super) fn name(&self) -> &str {
        match &self.host {
            Host::Own(config) => config.name(),
            Host::Shared(endpoint, _) => endpoint.name().as_str(),
        }
    }

    /// Adds a founder. The group forms once all founders have met, and they may start in any order.
    /// Listing oneself is allowed, so that all can share one list.
    pub fn peer(mut self, name: impl ToString, address: impl ToString) -> Self {
        self.peers.push((name.to_string(), address.to_string()));
        self
    }

    /// Adds each of these founders, as [`peer`](Self::peer) does.
    pub fn peers(self, founders: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        founders.into_iter().fold(self, |config, (name, address)| config.peer(name, address))
    }

    /// Enters a running group through the member at `address`. Give several in case one is down.
    ///
    /// A name may list any of the members, this one included, or none yet. So all can be started alike,
    /// and one of them is then asked to [found the group](crate::Sender::init).
    pub fn join(mut self, address: impl ToString) -> Self {
        self.join.push(address.to_string());
        self
    }

    /// Like [`join`](Self::join), through the addresses that `source` gives. It is asked twice a second
    /// while this member cannot deliver, and every ten seconds otherwise.
    pub fn discover(mut self, source: impl Discovery) -> Self {
        self.discoveries.0.push(Arc::new(source));
        self
    }

    pub(super) fn joins(&self) -> bool {
        !self.join.is_empty() || !self.discoveries.0.is_empty()
    }

    /// Consensus only: gives the place of a voter that the leader has not heard for `silence` to an
    /// [observer](Self::observer) that has caught up. The number of voters never falls, and without a
    /// majority nothing happens. `silence` is at least the failure timeout. Give every member the same.
    pub fn heal_after(self, silence: Duration) -> Self {
        Self { heal_after: Some(silence), ..self }
    }

    /// Forbids founding. The member uses its [`peer`](Self::peer)s only as addresses to join
    /// through, and with none it waits until its group dials it.
    pub fn never_found(self, never_found: bool) -> Self {
        Self { never_found, ..self }
    }

    /// Allows founding only while `file` does not exist. The member creates it as soon as it knows
    /// its group, so later starts are as with [`never_found`](Self::never_found).
    pub fn found_once(self, file: impl Into<PathBuf>) -> Self {
        Self { found_once: Some(file.into()), ..self }
    }

    /// Lets a total order in memory start over from its best survivor, once so many members have
    /// restarted that no majority is left. What only those had delivered is then lost. Give every
    /// member the same. Fifo and causal groups always regroup, and durable ones never.
    pub fn regroup(self, regroup: bool) -> Self {
        Self { regroup, ..self }
    }

    /// Where the others reach this member. The default is the address it listens on; or, if that is
    /// a wildcard, its own entry among the founders, or else its address on the route to a peer.
    pub fn advertise(self, address: impl ToString) -> Self {
        self.with_endpoint("advertise", |endpoint| endpoint.advertise(address))
    }

    /// The group's name, `default` unless set. Members of other groups are refused.
    pub fn group(self, name: impl ToString) -> Self {
        Self { group: name.to_string(), ..self }
    }

    /// The group's order, [`Order::Sequencer`] unless set.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Delivers a message only once every member holds it and its order, so that not even a member
    /// that then crashes delivers what the group will not. Consensus is always safe.
    pub fn safe(self, safe: bool) -> Self {
        Self { safe, ..self }
    }

    /// The largest encoded message, up to 1 GiB. All members must have the same limit.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// How long a member may be silent before the others go on without it: 2 s unless set, and from
    /// 200 ms to an hour. Raise it for slow networks, or processes that pause. A consensus leader is
    /// replaced in 3/8 to 3/4 of it, and the timeouts of connections grow with it. Give every member the same.
    pub fn failure_timeout(self, failure_timeout: Duration) -> Self {
        Self { failure_timeout, ..self }
    }

    /// Keeps the group at or below `level`, so that its members can still go back to the release
    /// that has that level. Otherwise a group rises, for good, to the highest that all its members
    /// support. [`Sender::allow_level`](crate::Sender::allow_level) ends the hold.
    pub fn hold_level(self, level: Level) -> Self {
        Self { highest_level: level.min(Level::NEWEST), ..self }
    }

    /// Keeps the group's [application version](crate::Machine::VERSION) at or below `version`, so that
    /// its members can still go back to that code. A group that is founded with this starts there.
    /// [`Replicated::allow_version`](crate::Replicated::allow_version) ends the hold.
    pub fn hold_version(mut self, version: u32) -> Self {
        self.application.hold_version = Some(version);
        self
    }

    /// Authenticates and encrypts connections with a key that all members share.
    pub fn keys(self, keys: Keyring) -> Self {
        self.with_endpoint("keys", |endpoint| endpoint.keys(keys))
    }

    /// See [`EndpointConfig::tls`].
    pub fn tls(self, tls: Tls) -> Self {
        self.with_endpoint("tls", |endpoint| endpoint.tls(tls))
    }

    /// See [`EndpointConfig::operator`].
    pub fn operator(self, name: impl ToString) -> Self {
        self.with_endpoint("operator", |endpoint| endpoint.operator(name))
    }

    /// Allows listening beyond loopback with neither a key nor TLS. Anyone who can connect may then
    /// read and send.
    pub fn insecure(self, insecure: bool) -> Self {
        self.with_endpoint("insecure", |endpoint| endpoint.insecure(insecure))
    }

    fn with_endpoint(
        self,
        setting: &'static str,
        change: impl FnOnce(EndpointConfig) -> EndpointConfig,
    ) -> Self {
        let host = match self.host {
            Host::Own(config) => Host::Own(Box::new(change(*config))),
            Host::Shared(endpoint, earlier) => Host::Shared(endpoint, earlier.or(Some(setting))),
        };
        Self { host, ..self }
    }

    /// Consensus only: keeps the log and this member's identity on disk. After a restart, the
    /// retained log is delivered again, at the same positions.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(directory.into()), ..self }
    }

    /// Consensus only: how much of the log is kept for members that catch up. The default is 1 GiB
    /// on disk, and 8 MiB in memory.
    pub fn retain_bytes(self, bytes: u64) -> Self {
        Self { retain_bytes: Some(bytes), ..self }
    }

    /// Consensus only: skips the messages up to and including `position`, which the application has.
    pub fn resume_after(self, position: u64) -> Self {
        Self { after: Some(position), ..self }
    }

    /// Consensus only: joins as an observer, which delivers and sends, but never votes or leads. Nobody
    /// waits for it, and it is dropped once it has been silent for three failure timeouts, to join
    /// again when it can. It never founds a group. A member that the group already lists keeps its
    /// office: see [`Sender::promote`](crate::Sender::promote).
    pub fn observer(self, observer: bool) -> Self {
        Self { observer, ..self }
    }

    /// Puts an [`Event::Leader`](crate::Event::Leader) among the events whenever this member learns of
    /// a new sequencer or leader.
    pub fn leader_events(mut self, wanted: bool) -> Self {
        self.application.leader_events = wanted;
        self
    }

    /// Says that the application has no state, so that this member is never the source of one.
    /// Dropping a [`SnapshotRequest`](crate::SnapshotRequest) says the same, but later. Such
    /// requests still come, and the application drops them.
    pub fn stateless(mut self) -> Self {
        self.application.has_state = Some(false);
        self
    }

    /// Sends nothing that follows an unconfirmed message, so that the group delivers this member's
    /// messages without a gap.
    ///
    /// Once a message is [unconfirmed](crate::Event::Unconfirmed), all that are still queued come
    /// back unconfirmed too, in order. Sends then fail with [`Gap`](crate::SendError::Gap) until
    /// [`Sender::resume`](crate::Sender::resume).
    pub fn stop_at_gap(mut self, stop: bool) -> Self {
        self.application.stop_at_gap = stop;
        self
    }

    /// Makes a replica of either kind pass over the commands at these positions, whether or
    /// not it can decode them. Give every member the same, or their states differ. Each call adds
    /// to the list. A plain [`Receiver`](crate::Receiver) still gets every message.
    pub fn skip_positions(mut self, positions: impl IntoIterator<Item = u64>) -> Self {
        self.application.skipped.extend(positions);
        self
    }
}

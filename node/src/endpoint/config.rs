//! From settings to a running endpoint.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use ordercast_protocol::{InvalidName, Name};
use tokio::{net::UdpSocket, sync::mpsc};
use tracing::Instrument;

use super::{
    budget::Budget,
    connector::Connector,
    dial::{Resolver, Target, whereabouts::Whereabouts},
    handle::Endpoint,
    hello::Hello,
    listener::listen,
    metrics::Traffic,
    network::{Network, Sleepers},
    peers::Peers,
    secure::Tls,
    settings::Settings,
    task::Task,
};
use crate::{Address, Exposed, InvalidAddress, Keyring};

/// Callers beyond this many wait their turn.
const QUEUED_COMMANDS: usize = 64;
/// How long the start waits for a peer's name. After that, it advertises the wildcard.
const ROUTE_LOOKUP: Duration = Duration::from_millis(250);

/// The settings of an [`Endpoint`]. They are checked by [`bind`](Self::bind).
#[derive(Debug, Clone)]
#[must_use = "a configuration does nothing until it is bound"]
pub struct EndpointConfig {
    name: String,
    listen: String,
    advertise: Option<String>,
    insecure: bool,
    operators: Vec<String>,
    pub(crate) settings: Settings,
}

/// Why an endpoint did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The endpoint's name is not allowed.
    #[error("{text:?} is not a name: {cause}")]
    #[non_exhaustive]
    Name {
        /// What was given.
        text: String,
        /// What is wrong with it.
        cause: InvalidName,
    },
    /// An address is malformed.
    #[error(transparent)]
    Address(#[from] InvalidAddress),
    /// Operators are named, but without TLS nobody could show a name.
    #[error("operators are known by their certificates, so naming them needs TLS")]
    OperatorsWithoutTls,
    /// There is neither a key, TLS nor an opt-in for listening beyond loopback.
    #[error(transparent)]
    Exposed(#[from] Exposed),
    /// The address is in use, or is not this machine's.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// What was given.
        address: Address,
        /// What the system said.
        cause: io::Error,
    },
}

/// An endpoint that has its port, and whose task has not started. Dropping it frees the port.
pub(crate) struct Bound {
    pub(crate) endpoint: Endpoint,
    task: Task,
}

impl EndpointConfig {
    /// An endpoint called `name`, which is unique in each of its groups, that listens at `host:port`.
    pub fn new(name: impl ToString, listen: impl ToString) -> Self {
        let (advertise, insecure, operators, settings) = Default::default();
        let (name, listen) = (name.to_string(), listen.to_string());
        Self { name, listen, advertise, insecure, operators, settings }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Where the others reach this endpoint. The default is the address it listens on. If that is a
    /// wildcard, its peers see which host it is on, and tell the rest.
    pub fn advertise(self, address: impl ToString) -> Self {
        Self { advertise: Some(address.to_string()), ..self }
    }

    /// Authenticates and encrypts connections with a key that all members share.
    pub fn keys(mut self, keys: Keyring) -> Self {
        self.settings.credentials.keys = Some(keys);
        self
    }

    /// Authenticates and encrypts connections with a certificate for each member. With
    /// [`keys`](Self::keys) too, either admits a peer.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.credentials.tls = Some(tls);
        self
    }

    /// Adds a DNS name to those whose certificates may change a group or back it up. Until one is named,
    /// anyone may who can connect. Any certificate may still ask for a status.
    pub fn operator(mut self, name: impl ToString) -> Self {
        self.operators.push(name.to_string().trim().into());
        self
    }

    /// Allows listening beyond loopback with neither a key nor TLS. Anyone who can connect may then
    /// read and send.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Listens, and starts the endpoint as a task on the current tokio runtime.
    ///
    /// # Errors
    /// A setting is wrong, or the address cannot be listened on.
    pub async fn bind(self) -> Result<Endpoint, BindError> {
        Ok(self.listen(None).await?.start())
    }

    /// `sole_group` is set if the endpoint is made for one group, and has what that will dial.
    pub(crate) async fn listen(
        self,
        sole_group: Option<(&Name, &[Target])>,
    ) -> Result<Bound, BindError> {
        let Self { name: text, listen: address, advertise, insecure, operators, settings } = self;
        let name: Name = text.parse().map_err(|cause| BindError::Name { text, cause })?;
        if !operators.is_empty() && settings.credentials.tls.is_none() {
            return Err(BindError::OperatorsWithoutTls);
        }
        let address: Address = address.parse()?;
        let failed = |cause| BindError::Listen { address: address.clone(), cause };
        // Only the first is tried: were it in use, a second process would quietly take the next.
        let first = address.resolve().await.map_err(failed)?.into_iter().next();
        let first = first.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
        Exposed::check(first, insecure || !settings.credentials.is_empty())?;
        let listener = listen(first).map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let (group, targets) = sole_group.unzip();
        let advertised = match advertise {
            Some(address) => address.parse()?,
            None => reachable_at(bound, &name, targets.unwrap_or(&[]), &settings.resolver).await,
        };

        let (traffic, me) = (Traffic::register(group, &name), Hello::new(name, advertised));
        let network = Network {
            me: me.clone(),
            peers: Peers::new(traffic.clone()),
            connector: Connector::new(listener, settings, traffic),
            whereabouts: Whereabouts::default(),
            budget: Budget::default(),
            sleepers: Sleepers::default(),
            upkeep_at: Instant::now(),
            have_wants_changed: false,
        };
        let (command, commands) = mpsc::channel(QUEUED_COMMANDS);
        let endpoint = Endpoint::new(me, (bound, first.port() == 0), insecure, command);
        Ok(Bound { endpoint, task: Task::new(network, operators, commands) })
    }
}

impl Bound {
    pub(crate) fn start(self) -> Endpoint {
        let span = tracing::info_span!("member", name = %self.endpoint.name());
        tokio::spawn(self.task.run().instrument(span));
        self.endpoint
    }
}

/// A wildcard tells the others nothing, so this looks for something better to advertise.
async fn reachable_at(
    bound: SocketAddr,
    me: &Name,
    targets: &[Target],
    resolver: &Resolver,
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
        let found = resolver.resolve(first, &mut lookup, ROUTE_LOOKUP).await.ok()?;
        let probe = UdpSocket::bind((bound.ip(), 0)).await.ok()?;
        probe.connect(&found[..]).await.ok()?;
        Some(SocketAddr::new(probe.local_addr().ok()?.ip().to_canonical(), bound.port()))
    };
    routed.await.unwrap_or(bound).into()
}

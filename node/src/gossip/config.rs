//! From settings to a running node.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use ordercast_crdt::Writer;
use ordercast_gossip::Gossip;
use ordercast_protocol::{Incarnation, Time};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tracing::Instrument;

use super::{
    Events, Node, State, Tuning,
    datagram::Envelope,
    disk::Disk,
    driver::Driver,
    figures::Figures,
    handle::{self, Shared},
    seeds,
};
use crate::{
    Address, Exposed, Keyring, StartError, StoreError,
    datadir::Identity,
    error::{parse_name, require},
    random,
};

/// Room for the bursts of several peers while this process is not running.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

/// How to start a gossiping node.
#[derive(Debug, Clone)]
#[must_use]
pub struct Config {
    name: String,
    listen: String,
    group: String,
    advertise: Option<String>,
    seeds: Vec<String>,
    keys: Option<Keyring>,
    insecure: bool,
    data_dir: Option<PathBuf>,
    tuning: Tuning,
}

impl Config {
    /// A node with a `name` that is unique in its cluster, on the UDP port at `listen`.
    /// On `[::]` it takes IPv4 too, whatever the system's default.
    pub fn new(name: impl ToString, listen: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            listen: listen.to_string(),
            group: "default".to_owned(),
            advertise: None,
            seeds: Vec::new(),
            keys: None,
            insecure: false,
            data_dir: None,
            tuning: Tuning::default(),
        }
    }

    /// Adds an address to join through. It may be this node's own, or start later. A host's name
    /// is resolved again every few seconds, and all its addresses are used.
    pub fn seed(mut self, address: impl ToString) -> Self {
        self.seeds.push(address.to_string());
        self
    }

    /// The cluster's name, which is `default` unless set. Packets of any other are dropped.
    pub fn group(self, name: impl ToString) -> Self {
        Self { group: name.to_string(), ..self }
    }

    /// Where the others reach this node, resolved once at the start. Without it, a node that
    /// listens on a wildcard gives the address of its route to the first remote peer.
    pub fn advertise(self, address: impl ToString) -> Self {
        Self { advertise: Some(address.to_string()), ..self }
    }

    /// Encrypts and authenticates every datagram, and refuses replays.
    pub fn keys(self, keys: Keyring) -> Self {
        Self { keys: Some(keys), ..self }
    }

    /// Allows listening beyond loopback with no key.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Keeps the values and the writer's incarnation across restarts. An update is on disk before
    /// any peer sees it. A node that finds a copy of its files goes on as a new incarnation. It cannot
    /// see that a whole volume was rolled back to a snapshot, so empty the directory after that.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(directory.into()), ..self }
    }

    /// The direction, strategy and budgets. The node adds its header to the packet overhead.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Starts the node as a task on the current tokio runtime, with values of type `V`.
    /// This does not wait for any peer. Drop the [`Events`] if you have no use for them.
    ///
    /// # Errors
    /// A setting is wrong, the address cannot be listened on, or the data directory cannot be used.
    pub async fn start<V: State + Send + 'static>(
        mut self,
    ) -> Result<(Node<V>, Events<V>), StartError> {
        let (name, group) = (parse_name(&self.name)?, parse_name(&self.group)?);
        let seeds =
            self.seeds.iter().map(|seed| seed.parse()).collect::<Result<Vec<Address>, _>>()?;
        let (socket, bound) = self.bind().await?;
        let address = self.address(bound).await?;

        let envelope = Envelope::new(&group, self.keys.take());
        let mut tuning = self.tuning.clone();
        tuning.packet_overhead = tuning.packet_overhead.saturating_add(envelope.overhead());
        let mut gossip = Gossip::new(tuning, name.clone(), address, random(), Time::ZERO)
            .map_err(|invalid| StartError::Settings(invalid.to_string()))?;

        let has_opted_in = self.tuning.tombstone_time.is_some();
        let mut incarnation = handle::fresh_incarnation();
        let (mut disk, span) = (None, tracing::info_span!("gossip", %name));
        if let Some(directory) = self.data_dir.take() {
            let (name, group) = (name.clone(), group.clone());
            let me = Identity { name, group, incarnation: Incarnation(incarnation) };
            let opened = Disk::open::<V>(directory, me, has_opted_in).await?;
            if opened.is_copy {
                let path = opened.disk.path().display();
                tracing::warn!(
                    parent: &span,
                    "data directory {path} was copied or altered, and may be an old copy: \
                     counting on as a new incarnation"
                );
            }
            let restored = opened.contents.restore(&mut gossip);
            restored.map_err(|fault| StoreError::new(opened.disk.path(), fault))?;
            (disk, incarnation) = (Some(opened.disk), opened.incarnation.0);
        }

        let guessing = self.advertise.is_none() && bound.ip().is_unspecified();
        let writer = Writer::new(name.clone(), incarnation);
        let shared = Shared::new(gossip, writer, bound, guessing, has_opted_in);
        span.in_scope(|| tracing::info!("started at {bound}"));
        let resolvers = span.in_scope(|| seeds::follow(&shared, seeds));
        let figures = Figures::register(&group, &name);
        let driver = Driver::new(shared.clone(), socket, envelope, disk, figures);
        tokio::spawn(driver.run(resolvers).instrument(span));
        Ok(handle::pair(shared))
    }

    async fn bind(&self) -> Result<(UdpSocket, SocketAddr), StartError> {
        let address: Address = self.listen.parse()?;
        let failed = |cause| StartError::Listen { address: address.clone(), cause };
        let resolved = address.resolve().await.map_err(failed)?;
        let local = *resolved.first().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        Exposed::check(local, self.insecure || self.keys.is_some())?;
        let socket = bind(local).map_err(failed)?;
        socket.local_addr().map(|bound| (socket, bound)).map_err(failed)
    }

    /// The address to give the others, for a start.
    async fn address(&self, bound: SocketAddr) -> Result<SocketAddr, StartError> {
        let Some(advertised) = &self.advertise else {
            return Ok(match bound {
                _ if !bound.ip().is_unspecified() => bound,
                SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
                SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
            });
        };
        let advertised: Address = advertised.parse()?;
        require(!advertised.is_wildcard(), format!("nobody can reach this node at {advertised}"))?;
        let resolved = seeds::resolve(advertised.clone(), bound).await;
        let own = |address: &&SocketAddr| address.ip() == bound.ip();
        resolved.map(|all| *all.iter().find(own).unwrap_or(&all[0])).map_err(|cause| {
            StartError::Settings(format!("cannot advertise {advertised}: {cause}"))
        })
    }
}

fn bind(local: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(local), Type::DGRAM, None)?;
    if local.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // A system that allows less only loses more of a burst, which is repaired.
    let _ = socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES);
    socket.set_nonblocking(true)?;
    socket.bind(&local.into())?;
    UdpSocket::from_std(socket.into())
}

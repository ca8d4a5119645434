//! An endpoint as an application holds it.

use std::{
    collections::BTreeSet,
    fmt,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
};

use ordercast_protocol::Name;
use tokio::sync::{mpsc, oneshot};
use tracing::Span;

use super::{
    hello::Hello,
    limits,
    secure::{Credentials, Tls},
    task::{Command, NotOpened},
    tenant::Tenancy,
};
use crate::{Address, Exposed, Keyring};

/// One port, one name and one connection to each peer, which carry any number of groups.
///
/// ```
/// use ordercast::{EndpointConfig, Order};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let endpoint = EndpointConfig::new("a", "127.0.0.1:0").bind().await?;
/// let (chat, chat_events) = endpoint.group("chat").order(Order::Causal).start::<String>().await?;
/// let (jobs, job_events) = endpoint.group("jobs").order(Order::Consensus).start::<u64>().await?;
/// assert_eq!(chat.local_addr(), jobs.local_addr());
/// endpoint.close().await;
/// # Ok(())
/// # }
/// ```
///
/// Groups are opened and closed while it runs. One that is busy, or whose events are not taken,
/// holds up no other. All of them run in one task, so to use more cores, bind more endpoints.
///
/// Clones share one endpoint, which runs until they have all been dropped and its last group has ended.
#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    me: Hello,
    local_addr: SocketAddr,
    is_insecure: bool,
    commands: mpsc::Sender<Command>,
    /// The groups that have been opened here, or `None` if any may have been on this port.
    used_names: Mutex<Option<BTreeSet<Name>>>,
}

impl Endpoint {
    /// The most groups that can be open at once.
    pub const MAX_GROUPS: usize = limits::GROUPS;

    pub(super) fn new(
        me: Hello,
        (local_addr, is_port_new): (SocketAddr, bool),
        is_insecure: bool,
        commands: mpsc::Sender<Command>,
    ) -> Self {
        let used_names = Mutex::new(is_port_new.then(BTreeSet::new));
        Self(Arc::new(Shared { me, local_addr, is_insecure, commands, used_names }))
    }

    /// Its name in all its groups.
    pub fn name(&self) -> &Name {
        &self.0.me.name
    }

    /// Where it listens, which is how to learn the port after asking for port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr
    }

    /// Changes what the endpoint accepts and shows, while it runs. Links that it would no longer
    /// admit are closed, and made again.
    ///
    /// To move from the key to TLS, give every endpoint both, and then every endpoint TLS alone.
    ///
    /// # Errors
    /// It would be left with neither beyond loopback, and was not allowed to be insecure.
    pub async fn set_credentials(
        &self,
        keys: Option<Keyring>,
        tls: Option<Tls>,
    ) -> Result<(), Exposed> {
        let credentials = Credentials { keys, tls };
        Exposed::check(self.0.local_addr, self.0.is_insecure || !credentials.is_empty())?;
        // An endpoint that has closed admits nobody.
        _ = self.0.commands.send(Command::Secure(credentials)).await;
        Ok(())
    }

    /// Makes every group leave, and waits until the port is free. That takes under five seconds, if
    /// the groups' events are still taken or their receivers have been dropped.
    pub async fn close(&self) {
        _ = self.0.commands.send(Command::Close).await;
        self.0.commands.closed().await;
    }

    /// Where the others reach it.
    pub(crate) fn address(&self) -> &Address {
        &self.0.me.address
    }

    /// Whether no earlier group of this name can know this address. It says so only once.
    pub(crate) fn is_new_to(&self, group: &Name) -> bool {
        let mut used = self.0.used_names.lock().unwrap_or_else(PoisonError::into_inner);
        used.take_if(|used| used.len() >= limits::GROUPS);
        used.as_mut().is_some_and(|used| used.insert(group.clone()))
    }

    /// The group logs in `span`.
    pub(crate) async fn open(&self, tenancy: Tenancy, span: Span) -> Result<(), NotOpened> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.commands.send(Command::Open(Box::new(tenancy), span, answer)).await;
        answered.await.unwrap_or(Err(NotOpened::Closed))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Endpoint");
        fields.field("name", self.name()).field("local_addr", &self.local_addr());
        fields.finish_non_exhaustive()
    }
}

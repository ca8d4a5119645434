//! Flags that several subcommands take.

use std::path::PathBuf;

use ordercast::{Address, Exposed, Keyring, Name};

use super::{Failure, Outcome, exporter, signals};

#[derive(Debug, clap::Args)]
pub(crate) struct KeyFlag {
    /// The group key, from `ordercast keygen`. A member reads it again on SIGHUP
    #[arg(long, value_name = "FILE")]
    pub(crate) key_file: Option<PathBuf>,
}

impl KeyFlag {
    pub(crate) fn load(&self) -> Outcome<Option<Keyring>> {
        Ok(self.key_file.as_ref().map(Keyring::load).transpose()?)
    }
}

/// The flags of a running member, ordered or gossiping.
#[derive(Debug, clap::Args)]
pub(crate) struct MemberFlags {
    /// This member's name, unique in its group
    #[arg(long)]
    pub(crate) name: Name,
    /// Where to listen, as host:port
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Address,
    /// The group's name. Members of other groups are refused
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) group: Name,
    /// Where the others reach this member, if not at the address it listens on
    #[arg(long, value_name = "ADDR")]
    pub(crate) advertise: Option<Address>,
    /// Where to keep what must survive a restart
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    #[command(flatten)]
    key: KeyFlag,
    /// Listen beyond loopback with no key: anyone who can connect may read and send
    #[arg(long)]
    pub(crate) insecure: bool,
    /// Serve Prometheus metrics over HTTP at this address. The key does not protect them
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    /// Leave SIGHUP alone, so that a member of `demo` or `bench` ends with its parent's terminal
    #[arg(long, hide = true)]
    inherit_hangup: bool,
}

impl MemberFlags {
    /// Call this before starting the member. It refuses an exposed address as wrong usage, serves
    /// metrics, and gives the keys, which from then on follow their file on SIGHUP.
    pub(crate) async fn prepare(&self) -> Outcome<Option<Keyring>> {
        let keys = self.key.load()?;
        if !self.inherit_hangup {
            signals::reload_on_hangup(keys.clone().zip(self.key.key_file.clone()))?;
        }
        self.allowed(&self.listen).await?;
        if let Some(address) = &self.metrics {
            let local = self.allowed(address).await?;
            exporter::install(local)
                .map_err(|e| Failure::failed(format!("cannot serve metrics on {address}: {e}")))?;
            if keys.is_some() && Exposed::check(local, false).is_err() {
                tracing::warn!(
                    "the group key does not protect --metrics: anyone who reaches {local} can read them"
                );
            }
        }
        Ok(keys)
    }

    async fn allowed(&self, address: &Address) -> Outcome<std::net::SocketAddr> {
        let unknown =
            |cause: String| Failure::failed(format!("cannot listen on {address}: {cause}"));
        let resolved = address.resolve().await.map_err(|error| unknown(error.to_string()))?;
        let first = *resolved.first().ok_or_else(|| unknown("it has no IP address".into()))?;
        Exposed::check(first, self.insecure || self.key.key_file.is_some())
            .map_err(Failure::usage)?;
        Ok(first)
    }
}

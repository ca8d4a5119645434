//! The flags that both kinds of member take.

use std::path::PathBuf;

use ordercast::{Address, Exposed, Keyring, Name, Tls};

use super::{
    Failure, Outcome,
    credentials::{KeyFlag, TlsFlags},
    exporter, signals,
};

/// The flags of a running member, ordered or gossiping.
#[derive(Debug, clap::Args)]
pub(crate) struct MemberFlags {
    /// This member's name, unique in its group [default: the host's name]
    #[arg(long, default_value = host_name(), hide_default_value = true)]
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
    /// Listen beyond loopback with neither a key nor TLS: anyone who can connect may read and send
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
    /// metrics, and gives the keys and certificates, which from then on follow their files on SIGHUP.
    pub(crate) async fn prepare(
        &self,
        files: &TlsFlags,
    ) -> Outcome<(Option<Keyring>, Option<Tls>)> {
        let (keys, tls) = (self.key.load()?, files.load()?);
        if !self.inherit_hangup {
            let (held, files) = ((keys.clone(), tls.clone()), (self.key.clone(), files.clone()));
            signals::on_hangup(move || reload(&held, &files))?;
        }
        let protection = keys.as_ref().map(|_| "the group key").or(tls.as_ref().map(|_| "TLS"));
        let is_allowed = self.insecure || protection.is_some();
        resolve(&self.listen, is_allowed).await?;
        if let Some(address) = &self.metrics {
            let local = resolve(address, is_allowed).await?;
            exporter::install(local)
                .map_err(|e| Failure::failed(format!("cannot serve metrics on {address}: {e}")))?;
            if let Some(protection) = protection.filter(|_| Exposed::check(local, false).is_err()) {
                tracing::warn!(
                    "{protection} does not protect --metrics: anyone who reaches {local} can read them"
                );
            }
        }
        Ok((keys, tls))
    }
}

/// A host's name that no member can have is refused like any other, and only if it is used.
fn host_name() -> String {
    ordercast::host_name().map_or_else(|_| String::new(), |name| name.to_string())
}

pub(crate) async fn resolve(
    address: &Address,
    may_be_exposed: bool,
) -> Outcome<std::net::SocketAddr> {
    let unknown = |cause: String| Failure::failed(format!("cannot listen on {address}: {cause}"));
    let resolved = address.resolve().await.map_err(|error| unknown(error.to_string()))?;
    let first = *resolved.first().ok_or_else(|| unknown("it has no IP address".into()))?;
    Exposed::check(first, may_be_exposed).map_err(Failure::usage)?;
    Ok(first)
}

fn reload((keys, tls): &(Option<Keyring>, Option<Tls>), (key, files): &(KeyFlag, TlsFlags)) {
    if let Some((keys, path)) = keys.as_ref().zip(key.key_file.as_ref()) {
        match key.load().map(|loaded| loaded.inspect(|it| keys.replace(it))) {
            Ok(_) => tracing::info!("reloaded the keys from {}", path.display()),
            Err(error) => tracing::error!("keeping the old keys: {error}"),
        }
    }
    if let Some((tls, path)) = tls.as_ref().zip(files.tls_cert.as_ref()) {
        match files.load().map(|loaded| loaded.inspect(|it| tls.replace(it))) {
            Ok(_) => tracing::info!("reloaded the certificates, with {}", path.display()),
            Err(error) => tracing::error!("keeping the old certificates: {error}"),
        }
    }
    if keys.is_none() && tls.is_none() {
        tracing::info!("ignoring SIGHUP, since there is no key file or certificate to read again");
    }
}

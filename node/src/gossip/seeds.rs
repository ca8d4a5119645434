//! Keeps the addresses of the seeds current.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::task::JoinSet;
use tracing::Instrument;

use super::{State, handle::Shared};
use crate::Address;

const AFTER_SUCCESS: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Those addresses of `address` that a socket at `bound` can send to. There is at least one.
pub(super) async fn resolve(address: &Address, bound: SocketAddr) -> io::Result<Vec<SocketAddr>> {
    let both_families = bound.is_ipv6() && bound.ip().is_unspecified();
    let mut addresses = address.resolve().await?;
    addresses.retain(|address| both_families || address.is_ipv4() == bound.is_ipv4());
    if addresses.is_empty() {
        let family = if bound.is_ipv4() { "IPv4" } else { "IPv6" };
        return Err(io::Error::other(format!("this node listens on {family}, and it has none")));
    }
    Ok(addresses)
}

/// Starts a task for each seed, so that a slow name holds up no other. They end with the set.
pub(super) fn follow<V: State + Send + 'static>(
    shared: &Arc<Shared<V>>,
    seeds: Vec<Address>,
) -> JoinSet<()> {
    let follow_one = |seed| keep_resolving(shared.clone(), seed).in_current_span();
    seeds.into_iter().map(follow_one).collect()
}

async fn keep_resolving<V: State>(shared: Arc<Shared<V>>, seed: Address) {
    let mut failing = false;
    loop {
        // While a name fails, its last addresses stay in use.
        let outcome = resolve(&seed, shared.bound).await.map(|it| shared.set_seed(&seed, it));
        if let (Err(cause), false) = (&outcome, failing) {
            tracing::warn!("cannot use the seed {seed}, and will keep trying: {cause}");
        }
        failing = outcome.is_err();
        tokio::time::sleep(if failing { AFTER_FAILURE } else { AFTER_SUCCESS }).await;
    }
}

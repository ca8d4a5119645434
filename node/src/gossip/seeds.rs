//! Keeps the addresses of the seeds current.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::Instrument;

use super::{State, handle::Shared};
use crate::Address;

const AFTER_SUCCESS: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long a lookup has before another starts beside it. Its answer is still taken if it is late.
const LOOKUP_TIME: Duration = Duration::from_secs(5);
/// The most lookups of one seed at once. Each holds a thread until the system's resolver returns.
const MAX_LOOKUPS: usize = 3;

/// Those addresses of `address` that a socket at `bound` can send to. There is at least one.
pub(super) async fn resolve(address: Address, bound: SocketAddr) -> io::Result<Vec<SocketAddr>> {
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
    let follow_one = |seed: Address| {
        let shared = shared.clone();
        let work = async move {
            let look_up = || resolve(seed.clone(), shared.bound);
            keep_resolving(&seed, look_up, |addresses| shared.set_seed(&seed, addresses)).await;
        };
        work.in_current_span()
    };
    seeds.into_iter().map(follow_one).collect()
}

/// While a name fails, `found` is not called, so its last addresses stay in use.
async fn keep_resolving<F>(seed: &Address, look_up: impl Fn() -> F, found: impl Fn(Vec<SocketAddr>))
where
    F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
{
    let (mut lookups, mut failing) = (JoinSet::new(), false);
    loop {
        if lookups.len() < MAX_LOOKUPS {
            lookups.spawn(look_up());
        }
        let outcome = match timeout(LOOKUP_TIME, lookups.join_next()).await {
            Ok(Some(Ok(outcome))) => outcome,
            _ => Err(io::Error::other("the resolver does not answer")),
        };
        if let (Err(cause), false) = (&outcome, failing) {
            tracing::warn!("cannot use the seed {seed}, and will keep trying: {cause}");
        }
        failing = outcome.map(&found).is_err();
        if !failing {
            lookups = JoinSet::new();
        }
        sleep(if failing { AFTER_FAILURE } else { AFTER_SUCCESS }).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    const HANGS: u64 = 1_000_000;

    /// Each lookup takes its seconds, and gives its port or fails. Those beyond `script` hang.
    /// Returns the ports that were found in two minutes, and how many lookups were made.
    async fn follow(script: &[(u64, Option<u16>)]) -> (Vec<u16>, usize) {
        let (ports, lookups) = (RefCell::new(Vec::new()), Cell::new(0));
        let look_up = || {
            let step = script.get(lookups.replace(lookups.get() + 1));
            let (seconds, port) = step.copied().unwrap_or((HANGS, None));
            async move {
                sleep(Duration::from_secs(seconds)).await;
                Ok(vec![SocketAddr::from(([127, 0, 0, 1], port.ok_or(io::ErrorKind::NotFound)?))])
            }
        };
        let found = |addresses: Vec<SocketAddr>| ports.borrow_mut().push(addresses[0].port());
        let seed = "seed:1".parse().unwrap();
        let _ = timeout(Duration::from_secs(120), keep_resolving(&seed, look_up, found)).await;
        (ports.into_inner(), lookups.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_that_hangs_or_fails_neither_drops_the_last_address_nor_hides_the_next() {
        let script = [(0, Some(1)), (HANGS, None), (0, None), (0, Some(2))];
        assert_eq!(follow(&script).await.0, [1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_resolver_is_heard_and_is_asked_only_a_few_times() {
        assert_eq!(follow(&[(40, Some(1))]).await, (vec![1], 2 * MAX_LOOKUPS));
    }
}

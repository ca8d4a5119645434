//! Turns names into IP addresses, with a resolver that may be slow, hang or fail.

use std::{
    collections::BTreeMap,
    fmt, io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::{task::JoinHandle, time::timeout};

use crate::{Address, endpoint::limits};

type Answer = io::Result<Vec<SocketAddr>>;
type Ask = dyn Fn(Address) -> Pin<Box<dyn Future<Output = Answer> + Send>> + Send + Sync;

/// Remembers the last good answer for each name. Clones share that memory.
#[derive(Clone)]
pub(crate) struct Resolver {
    ask: Arc<Ask>,
    last_good: Arc<Mutex<BTreeMap<Address, Vec<SocketAddr>>>>,
}

/// A question that has not been answered. The system's resolver cannot be cancelled, and holds a
/// thread while it hangs, so the next dial waits for the same question and asks no other.
pub(crate) struct Lookup {
    task: JoinHandle<Answer>,
    since: Instant,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::new(|address| async move { address.resolve().await })
    }
}

impl Resolver {
    pub(crate) fn new<F>(ask: impl Fn(Address) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self { ask: Arc::new(move |address| Box::pin(ask(address))), last_good: Arc::default() }
    }

    /// What `address` stands for, which is never an empty list. If the name has resolved before,
    /// this waits only a moment for a fresh answer, and otherwise for as long as `patience`.
    pub(crate) async fn resolve(
        &self,
        address: &Address,
        unanswered: &mut Option<Lookup>,
        patience: Duration,
    ) -> Answer {
        if let Ok(literal) = address.as_str().parse() {
            return Ok(vec![literal]);
        }
        let last_good = self.last_good().get(address).cloned();
        unanswered.take_if(|lookup| lookup.since.elapsed() > limits::LOOKUP.max(patience));
        let lookup = unanswered.get_or_insert_with(|| self.look_up(address.clone()));
        let wait = if last_good.is_some() { limits::FRESH_ANSWER } else { patience };
        let answer = match timeout(wait, &mut lookup.task).await {
            Ok(answer) => {
                *unanswered = None;
                answer.unwrap_or_else(|ended| Err(io::Error::other(ended)))
            }
            Err(_) => Err(io::Error::other("the resolver does not answer")),
        };
        let failed = |error| io::Error::other(format!("its name does not resolve: {error}"));
        answer.or_else(|error| last_good.ok_or_else(|| failed(error)))
    }

    fn look_up(&self, address: Address) -> Lookup {
        let resolver = self.clone();
        let task = tokio::spawn(async move {
            let found = (resolver.ask)(address.clone()).await?;
            if found.is_empty() {
                return Err(io::Error::other("it has no IP address"));
            }
            let mut last_good = resolver.last_good();
            if last_good.len() >= limits::NAMES && !last_good.contains_key(&address) {
                last_good.pop_first();
            }
            last_good.insert(address, found.clone());
            Ok(found)
        });
        Lookup { task, since: Instant::now() }
    }

    fn last_good(&self) -> MutexGuard<'_, BTreeMap<Address, Vec<SocketAddr>>> {
        self.last_good.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[tokio::test]
    async fn a_resolver_that_hangs_is_asked_once_and_its_last_good_answer_is_used() {
        let (good, asked) = (SocketAddr::from(([127, 0, 0, 1], 1)), Arc::new(AtomicUsize::new(0)));
        let count = asked.clone();
        let resolver = Resolver::new(move |_| {
            let is_first = count.fetch_add(1, Relaxed) == 0;
            async move { if is_first { Ok(vec![good]) } else { std::future::pending().await } }
        });
        let (known, mut lookup) = ("known:1".parse().unwrap(), None);
        for _ in 0..3 {
            let found = resolver.resolve(&known, &mut lookup, Duration::from_secs(3600)).await;
            assert_eq!(found.unwrap(), [good]);
        }
        assert_eq!(asked.load(Relaxed), 2);
        let unknown =
            resolver.resolve(&"new:1".parse().unwrap(), &mut None, limits::FRESH_ANSWER).await;
        assert!(unknown.unwrap_err().to_string().contains("the resolver does not answer"));
    }
}

//! The addresses at which a member looks for its group, kept up to date.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{Address, discovery::AnyDiscovery};

/// How often the sources are asked while the member cannot deliver, and otherwise.
const URGENT: Duration = Duration::from_millis(500);
const ROUTINE: Duration = Duration::from_secs(10);
/// How long a source or the resolver has for its answer.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_ADDRESSES: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Discoveries(pub(super) Vec<Arc<dyn AnyDiscovery>>);

#[derive(Debug, Clone)]
pub(super) struct Sources {
    pub(super) joins: Vec<Address>,
    pub(super) discoveries: Discoveries,
    /// Where this member listens.
    pub(super) local: SocketAddr,
}

/// What the sources list at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Listing {
    pub(super) addresses: BTreeSet<SocketAddr>,
    /// Why it may be incomplete, in words.
    pub(super) faults: Vec<String>,
}

/// The last answers that were had. Each stands in for as long as its own source fails.
#[derive(Default)]
struct Answers {
    /// By the discovery's place among them.
    discovered: BTreeMap<usize, Vec<Address>>,
    resolved: BTreeMap<Address, Vec<SocketAddr>>,
}

impl Sources {
    pub(super) async fn list(&self) -> Listing {
        self.list_again(&mut Answers::default()).await
    }

    async fn list_again(&self, Answers { discovered, resolved }: &mut Answers) -> Listing {
        let (mut listing, mut names) =
            (Listing::default(), BTreeSet::from_iter(self.joins.clone()));
        for (place, discovery) in self.discoveries.0.iter().enumerate() {
            match timeout(PATIENCE, discovery.addresses()).await.map_err(Into::into).flatten() {
                Ok(addresses) => drop(discovered.insert(place, addresses)),
                Err(cause) => listing.faults.push(format!("a source of addresses fails: {cause}")),
            }
        }
        names.extend(discovered.values().flatten().cloned());
        resolved.retain(|name, _| names.contains(name));
        let resolve = |name: Address| async move {
            let found = timeout(PATIENCE, name.resolve()).await.map_err(Into::into).flatten();
            (name, found)
        };
        let is_cut = names.len() > MOST_ADDRESSES;
        let lookups = JoinSet::from_iter(names.into_iter().take(MOST_ADDRESSES).map(resolve));
        for (name, found) in lookups.join_all().await {
            match found {
                Ok(found) => drop(resolved.insert(name, self.of_own_family(found))),
                Err(cause) => listing.faults.push(format!("{name} does not resolve: {cause}")),
            }
        }
        listing.addresses.extend(resolved.values().flatten());
        if listing.cut() || is_cut {
            listing.faults.push(format!("its sources list over {MOST_ADDRESSES} addresses"));
        }
        listing.faults.sort();
        listing
    }

    /// Members that share a command line listen as this one does, so a name's addresses of the other
    /// family lead nowhere.
    fn of_own_family(&self, mut found: Vec<SocketAddr>) -> Vec<SocketAddr> {
        let takes_both = self.local.is_ipv6() && self.local.ip().is_unspecified();
        let fits = |address: &SocketAddr| takes_both || address.is_ipv4() == self.local.is_ipv4();
        if found.iter().any(fits) {
            found.retain(fits);
        }
        found
    }

    /// Keeps asking, unless the answer can never change.
    pub(super) fn search(self) -> Option<Search> {
        let literal = |address: &Address| address.as_str().parse::<SocketAddr>().is_ok();
        if self.discoveries.0.is_empty() && self.joins.iter().all(literal) {
            return None;
        }
        let (news, listing) = watch::channel(Listing::default());
        let (is_urgent, mut urgency) = watch::channel(true);
        let shows_faults = !self.discoveries.0.is_empty();
        let keep_asking = async move {
            let mut answers = Answers::default();
            loop {
                let fresh = self.list_again(&mut answers).await;
                if fresh != *news.borrow() {
                    news.send_replace(fresh);
                }
                sleep(URGENT).await;
                _ = timeout(ROUTINE, urgency.wait_for(|is_urgent| *is_urgent)).await;
            }
        };
        let _task = JoinSet::from_iter([keep_asking]);
        Some(Search { listing, is_urgent, shows_faults, _task })
    }
}

impl Listing {
    /// Returns whether it had too many addresses.
    fn cut(&mut self) -> bool {
        let first_over = self.addresses.iter().nth(MOST_ADDRESSES).copied();
        first_over.map(|first| self.addresses.split_off(&first)).is_some()
    }
}

/// A task that asks the sources again and again, until this is dropped.
pub(super) struct Search {
    listing: watch::Receiver<Listing>,
    is_urgent: watch::Sender<bool>,
    /// The endpoint itself reports a name to join through that does not resolve.
    shows_faults: bool,
    _task: JoinSet<()>,
}

impl Search {
    pub(super) fn set_urgent(&self, is_urgent: bool) {
        self.is_urgent.send_if_modified(|it| std::mem::replace(it, is_urgent) != is_urgent);
    }

    /// The addresses, if they have changed since the last call.
    pub(super) fn take_news(&mut self) -> Option<Vec<Address>> {
        let listing = self.listing.borrow_and_update();
        listing
            .has_changed()
            .then(|| listing.addresses.iter().copied().map(Address::from).collect())
    }

    pub(super) fn faults(&self) -> Vec<String> {
        let listing = self.listing.borrow();
        listing.faults.iter().filter(|_| self.shows_faults).take(8).cloned().collect()
    }
}

impl fmt::Debug for Discoveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Discoveries").field(&self.0.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::ready,
        io,
        sync::atomic::{AtomicU16, Ordering::Relaxed},
    };

    use super::*;

    /// Lists the next port each time that it is asked, and fails after the `last`.
    fn ports(first: u16, last: u16) -> Arc<dyn AnyDiscovery> {
        let next = AtomicU16::new(first);
        Arc::new(move || {
            ready(match next.fetch_add(1, Relaxed) {
                port if port > last => Err(io::Error::other("it is down")),
                port => Ok(vec![SocketAddr::from(([127, 0, 0, 1], port)).into()]),
            })
        })
    }

    #[tokio::test]
    async fn a_source_that_fails_keeps_its_last_answer_and_no_other_sources() {
        let discoveries = Discoveries(vec![ports(10, 10), ports(20, 29)]);
        let local = "127.0.0.1:1".parse().unwrap();
        let sources = Sources { joins: Vec::new(), discoveries, local };
        let mut answers = Answers::default();
        for (expected, failing) in [([10, 20], 0), ([10, 21], 1), ([10, 22], 1)] {
            let Listing { addresses, faults } = sources.list_again(&mut answers).await;
            assert_eq!(Vec::from_iter(addresses.iter().map(SocketAddr::port)), expected);
            assert_eq!(faults.len(), failing);
        }
    }
}

//! From an address to a TCP connection. The IP addresses of a name are tried side by side, as in
//! Happy Eyeballs (RFC 8305).

use std::{collections::VecDeque, io, net::SocketAddr, time::Duration};

use ordercast_protocol::Name;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use super::resolver::{Lookup, Resolver};
use crate::{
    Address,
    endpoint::{hello::ProcessId, limits},
};

/// An address, and what the dials so far have shown of it.
pub(crate) struct Route {
    address: Address,
    resolver: Resolver,
    lookup: Option<Lookup>,
    /// Where the last connection went. It is tried first.
    reached: Option<SocketAddr>,
    /// Where connections led to nothing, least recent first. These are tried last.
    passed_over: Vec<SocketAddr>,
    /// The process that answered here in wire version 1, and its group.
    pub(crate) speaker_of_wire_1: Option<(ProcessId, Name)>,
}

/// An IP address, and how long its attempt waits for the one before, unless that fails sooner.
type Attempt = (SocketAddr, Duration);

impl Route {
    pub(crate) fn new(address: Address, resolver: Resolver) -> Self {
        let (lookup, reached, passed_over, speaker_of_wire_1) = Default::default();
        Self { address, resolver, lookup, reached, passed_over, speaker_of_wire_1 }
    }

    /// The last connection did not reach whom it should, so the name's other addresses go first.
    pub(crate) fn pass_over(&mut self) {
        self.passed_over.extend(self.reached.take());
    }

    /// Gives each IP address as long as `patience` to accept.
    ///
    /// TCP repeats a lost SYN ever more seldom, and the name may move meanwhile. So while the first
    /// round of attempts hangs, a fresh one starts as often as a refused dial would be repeated.
    pub(crate) async fn connect(&mut self, patience: Duration) -> io::Result<TcpStream> {
        let mut rounds = JoinSet::new();
        loop {
            let next_round = Instant::now() + limits::SLOWEST_REDIAL;
            let found = self.resolver.resolve(&self.address, &mut self.lookup, patience).await?;
            let (round, is_first) = (race(self.attempts(found), patience), rounds.is_empty());
            // Later rounds are cut short, so that only a few are ever under way.
            let limit = if is_first { Duration::MAX } else { limits::LATER_ROUND };
            rounds.spawn(timeout(limit, round));
            while let Ok(Some(ended)) = timeout_at(next_round, rounds.join_next()).await {
                if let Ok(outcome) = ended.map_err(io::Error::other)? {
                    let (stream, reached) = outcome?;
                    self.passed_over.retain(|address| *address != reached);
                    self.reached = Some(reached);
                    return Ok(stream);
                }
            }
        }
    }

    fn attempts(&mut self, mut found: Vec<SocketAddr>) -> VecDeque<Attempt> {
        self.passed_over.retain(|address| found.contains(address));
        found.retain(|address| !self.passed_over.contains(address));
        found.sort_by_key(|address| Some(*address) != self.reached);
        // The families alternate, since a host may have no route for one of them.
        let first_is_v4 = found.first().is_some_and(SocketAddr::is_ipv4);
        let (one, other): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|address| address.is_ipv4() == first_is_v4);
        let pairs = (0..one.len().max(other.len())).flat_map(|i| [one.get(i), other.get(i)]);
        let fresh = pairs.flatten().map(|address| (*address, limits::NEXT_ADDRESS));
        // One that was passed over may be this very host, which would win any close race.
        let rest = self.passed_over.iter().map(|address| (*address, limits::SLOWEST_REDIAL));
        fresh.chain(rest).collect()
    }
}

/// Gives the first connection that is made, and drops the other attempts.
async fn race(
    mut waiting: VecDeque<Attempt>,
    patience: Duration,
) -> io::Result<(TcpStream, SocketAddr)> {
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    let mut attempts = JoinSet::new();
    loop {
        if let Some((address, _)) = waiting.pop_front() {
            attempts.spawn(async move { (timeout(patience, connect_to(address)).await, address) });
        }
        let delay = waiting.front().map_or(Duration::MAX, |(_, delay)| *delay);
        let Ok(ended) = timeout(delay, attempts.join_next()).await else { continue };
        let Some(ended) = ended else { return Err(failure) };
        match ended.map_err(io::Error::other)? {
            (Ok(Ok(stream)), address) => return Ok((stream, address)),
            // A refusal says more than that another address family is unreachable.
            _ if failure.kind() == io::ErrorKind::ConnectionRefused => {}
            (Ok(Err(error)), _) => failure = error,
            (Err(_), _) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The system may pick, as source port, the port of a member on this host that is restarting.
    // This lets that member listen all the same.
    socket.set_reuseaddr(cfg!(unix))?;
    let stream = socket.connect(address).await?;
    if stream.local_addr()? == address {
        // It even picked the port being dialled, and TCP connected the socket to itself.
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

//! Where the members listen that advertise a wildcard, as a lone founder on `0.0.0.0` does.
//!
//! A wildcard gives only the port. The host is whichever a link with that member leads to, and
//! members tell each other what their links show.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use ordercast_protocol::{Member, Name};

use crate::{Address, endpoint::limits};

/// A member, and where it was found to listen.
pub(crate) type Sighting = (Name, SocketAddr);

/// The latest sighting of each name.
#[derive(Default)]
pub(crate) struct Whereabouts(BTreeMap<Name, SocketAddr>);

impl Whereabouts {
    pub(crate) fn note(&mut self, (name, address): Sighting) {
        if self.0.len() >= limits::NAMES && !self.0.contains_key(&name) {
            self.0.pop_last();
        }
        self.0.insert(name, address);
    }

    /// Where to dial `member`, if that is known.
    pub(crate) fn locate(&self, member: &Member) -> Option<Address> {
        let advertised: Address = member.address.parse().ok()?;
        let Some(wildcard) = wildcard(&advertised) else { return Some(advertised) };
        let seen = self.0.get(&member.name).filter(|seen| seen.port() == wildcard.port());
        seen.copied().map(Address::from)
    }
}

/// Where a process listens that is linked from `host`, if `advertised` does not say.
pub(crate) fn sight(advertised: &Address, host: IpAddr) -> Option<SocketAddr> {
    let wildcard = wildcard(advertised).filter(|it| it.is_ipv6() || host.is_ipv4())?;
    (wildcard.port() != 0).then(|| SocketAddr::new(host, wildcard.port()))
}

/// What a peer at `host` has on its own loopback is at `host` for everyone else.
pub(crate) fn as_seen_from_here((name, mut address): Sighting, host: IpAddr) -> Sighting {
    if address.ip().is_loopback() {
        address.set_ip(host);
    }
    (name, address)
}

fn wildcard(address: &Address) -> Option<SocketAddr> {
    address.as_str().parse().ok().filter(|address: &SocketAddr| address.ip().is_unspecified())
}

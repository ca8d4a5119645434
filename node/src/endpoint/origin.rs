//! Where a connection came from, and which of its failures deserve a warning.

use std::{fmt, io, net::IpAddr};

use super::{
    Refusal,
    targets::{Dial, Purpose},
};

pub(super) enum Origin {
    Dialled(Box<Dial>),
    Accepted(IpAddr),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dialled(dial) => dial.target.fmt(f),
            Self::Accepted(host) => write!(f, "a caller from {host}"),
        }
    }
}

/// Whether this is no cause for a warning.
pub(super) fn is_routine(refusal: &Refusal, origin: &Origin) -> bool {
    use io::ErrorKind::*;
    match (refusal, origin) {
        (Refusal::OtherGroup { .. }, _) => false,
        (_, Origin::Dialled(dial)) if dial.purpose == Purpose::Watched => true,
        // One list of addresses to join through may include this member's own.
        (Refusal::Itself, _) => true,
        // This is what a member that is starting or stopping, or a port probe, looks like.
        (Refusal::Io(error), _) => match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | NotConnected | UnexpectedEof => true,
            TimedOut => matches!(origin, Origin::Accepted(_)),
            _ => false,
        },
        _ => false,
    }
}

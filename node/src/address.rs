//! Addresses as people write them, and the rule on where a member may listen.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

/// `host:port`, where the host is a name, an IPv4 address, or an IPv6 address in brackets.
///
/// A name is resolved each time the address is used, so it may move or come into being later.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(Arc<str>);

/// Text that is not an [`Address`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address such as host:7001, 10.0.0.1:7001 or [::1]:7001: {fault}")]
pub struct InvalidAddress {
    text: String,
    fault: &'static str,
}

impl Address {
    /// The longest name that DNS allows.
    const MAX_HOST_BYTES: usize = 253;

    /// The address as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What the address stands for at this moment.
    ///
    /// # Errors
    /// The host's name does not resolve.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host(self.as_str()).await?.collect())
    }

    /// Whether this is `0.0.0.0` or `[::]`, which can be listened on but tells a peer nothing.
    pub fn is_wildcard(&self) -> bool {
        self.0.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Ok(address.into());
        }
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let fault = match text.rsplit_once(':') {
            None => "it has no port",
            Some((_, port)) if port.parse::<u16>().is_err() => "the port must be 0 to 65535",
            Some(("", _)) => "it has no host",
            Some((host, _)) if host.parse::<IpAddr>().is_ok() => "IPv6 needs brackets",
            Some((host, _)) if host.len() > Self::MAX_HOST_BYTES => "the host is too long",
            Some((host, _)) if !host.chars().all(in_name) => "that is not a host's name",
            Some(_) => return Ok(Self(text.to_ascii_lowercase().into())),
        };
        Err(InvalidAddress { text: text.into(), fault })
    }
}

impl TryFrom<String> for Address {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, InvalidAddress> {
        text.parse()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string().into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A refusal to listen where strangers could reach an unprotected member.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0} is not a loopback address, so anyone who reaches it could read and send messages: \
     give a group key (--key-file) or a certificate (--tls-cert), or opt in (--insecure)"
)]
pub struct Exposed(SocketAddr);

impl Exposed {
    /// Allows listening on `address` if it is loopback, or if there is a key or an opt-in.
    ///
    /// # Errors
    /// It is neither.
    pub fn check(address: SocketAddr, keyed_or_opted_in: bool) -> Result<(), Self> {
        let allowed = keyed_or_opted_in || address.ip().to_canonical().is_loopback();
        if allowed { Ok(()) } else { Err(Self(address)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_ip_versions_parse() {
        for (text, clean) in [
            (" DB-1.example:7001\r", "db-1.example:7001"),
            ("127.0.0.1:0", "127.0.0.1:0"),
            ("[0::1]:7001", "[::1]:7001"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().as_str(), clean);
        }
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        for (text, fault) in [
            ("localhost", "no port"),
            ("localhost:70000", "0 to 65535"),
            (":7001", "no host"),
            ("::1:7001", "brackets"),
            ("tcp://host:7001", "not a host's name"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(fault), "{message}");
        }
    }

    #[test]
    fn only_loopback_needs_no_protection() {
        let allowed =
            |text: &str, opted_in| Exposed::check(text.parse().unwrap(), opted_in).is_ok();
        assert!(allowed("127.0.0.2:1", false) && allowed("[::1]:1", false));
        assert!(!allowed("0.0.0.0:1", false) && !allowed("192.0.2.1:1", false));
        assert!(allowed("0.0.0.0:1", true));
    }
}

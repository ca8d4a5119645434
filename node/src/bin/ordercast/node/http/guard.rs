//! Keeps out the pages in a browser that can reach the server.
//!
//! Such a page can send a request to any address, which then carries the page's `Origin`. Or it can
//! have its own name resolve to this server, and the request then carries that name as its `Host`.

use std::net::IpAddr;

use hyper::{
    HeaderMap, StatusCode, Uri,
    header::{HOST, ORIGIN},
    http::uri::Authority,
};

use super::reply::Refusal;

#[derive(Debug)]
pub(super) struct Guard {
    scheme: &'static str,
    names: Vec<String>,
}

impl Guard {
    /// Each of `names` may have a port, which is ignored.
    pub(super) fn new(scheme: &'static str, names: impl IntoIterator<Item = String>) -> Self {
        let names = names.into_iter().filter_map(|name| name.trim().parse().ok());
        Self { scheme, names: names.map(|it| host(&it)).chain(["localhost".into()]).collect() }
    }

    pub(super) fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Refusal> {
        let forbidden = |cause| Err(Refusal::new(StatusCode::FORBIDDEN, cause));
        let hosts = headers.get_all(HOST).iter().map(|it| Authority::try_from(it.as_bytes()).ok());
        if !hosts
            .chain(uri.authority().cloned().map(Some))
            .all(|it| it.is_some_and(|it| self.is_own(&it)))
        {
            return forbidden(
                "the Host is no IP address, and no name of this member: see --http-host",
            );
        }
        let own = || Some([self.scheme.as_bytes(), b"://", headers.get(HOST)?.as_bytes()].concat());
        let is_foreign = |origin: &[u8]| own().is_none_or(|own| !own.eq_ignore_ascii_case(origin));
        if headers.get_all(ORIGIN).iter().any(|origin| is_foreign(origin.as_bytes())) {
            return forbidden("the request comes from a page of another Origin");
        }
        Ok(())
    }

    fn is_own(&self, authority: &Authority) -> bool {
        let host = host(authority);
        !authority.as_str().contains('@')
            && (host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.names.contains(&host))
    }
}

fn host(authority: &Authority) -> String {
    authority.host().trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(target: &str, host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
        headers.extend(origin.map(|origin| (ORIGIN, origin.parse().unwrap())));
        let guard = Guard::new("http", [" Queue.example:80".to_owned()]);
        guard.check(&target.parse().unwrap(), &headers).is_ok()
    }

    #[test]
    fn only_addresses_and_own_names_are_hosts() {
        for host in ["127.0.0.1:80", "[::1]:8080", "LocalHost", "queue.example.:9"] {
            assert!(admits("/", host, None), "{host}");
        }
        for host in
            ["other.example", "localhost.other.example", "127.0.0.1.example", "a@localhost", ""]
        {
            assert!(!admits("/", host, None), "{host}");
        }
        assert!(!admits("http://other.example/", "localhost", None));
    }

    #[test]
    fn only_the_servers_own_origin_passes() {
        assert!(admits("/", "localhost:80", Some("http://LOCALHOST:80")));
        for origin in
            ["http://localhost:81", "https://localhost:80", "null", "http://other.example"]
        {
            assert!(!admits("/", "localhost:80", Some(origin)), "{origin}");
        }
    }
}

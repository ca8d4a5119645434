//! What dialling and accepting need to know.

use super::{dial::Resolver, limits::Timeouts, secure::Credentials, wire::Wire};

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) credentials: Credentials,
    pub(crate) timeouts: Timeouts,
    pub(crate) resolver: Resolver,
    pub(crate) newest_wire: Wire,
}

impl Default for Settings {
    fn default() -> Self {
        let (credentials, timeouts, resolver) = Default::default();
        Self { credentials, timeouts, resolver, newest_wire: Wire::NEWEST }
    }
}

//! What dialling and accepting need to know.

use super::{Resolver, Timeouts, Wire};
use crate::Keyring;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) keys: Option<Keyring>,
    pub(crate) timeouts: Timeouts,
    pub(crate) resolver: Resolver,
    pub(crate) newest_wire: Wire,
}

impl Default for Settings {
    fn default() -> Self {
        let (keys, timeouts, resolver) = Default::default();
        Self { keys, timeouts, resolver, newest_wire: Wire::NEWEST }
    }
}

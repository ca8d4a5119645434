//! The messages that a node has published, and that no peer is known to have.
//!
//! They would die with the node, and nobody else could report a gap. A peer confirms one by its
//! feedback on the rumor, and all by a digest that agrees on this publisher.

use std::{collections::BTreeMap, time::Duration};

use ordercast_protocol::Time;

use crate::{Config, wire::Body};

#[derive(Debug, Default)]
pub(crate) struct Unconfirmed {
    /// Up to a backlog of them, by id.
    bodies: BTreeMap<u64, Body>,
    bytes: usize,
    /// How many more there are, which did not fit or have expired.
    others: u64,
}

impl Unconfirmed {
    pub(crate) fn count(&self) -> u64 {
        self.bodies.len() as u64 + self.others
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.bodies.values()
    }

    pub(crate) fn insert(&mut self, body: &Body, config: &Config) {
        if config.is_full(self.bodies.len(), self.bytes) {
            self.others += 1;
        } else {
            self.bytes += body.bytes.len();
            self.bodies.insert(body.id, body.clone());
        }
    }

    pub(crate) fn confirm(&mut self, id: u64) {
        self.bytes -= self.bodies.remove(&id).map_or(0, |body| body.bytes.len());
    }

    pub(crate) fn confirm_all(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn expire(&mut self, now: Time, retention: Duration) {
        for (_, body) in self.bodies.extract_if(.., |_, body| body.born.age(now) > retention) {
            self.bytes -= body.bytes.len();
            self.others += 1;
        }
    }
}

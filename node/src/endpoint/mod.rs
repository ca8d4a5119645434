//! One port, one identity and one link to each peer, which carry any number of groups.
//!
//! It knows nothing of orders: a group is a [`Tenant`] that takes and gives bytes.

mod admission;
mod budget;
mod channel;
mod config;
mod connection;
mod connector;
mod dial;
#[cfg(fuzzing)]
pub mod fuzzing;
mod groups;
mod handle;
mod handshake;
mod hello;
mod holders;
mod lanes;
mod latch;
mod limits;
mod link;
mod listener;
mod metrics;
mod network;
mod peers;
mod refusal;
mod schedule;
mod secure;
mod settings;
mod shortcut;
mod task;
mod tenant;
#[cfg(test)]
mod tests;
mod transfer;
mod wants;
pub(crate) mod wire;
mod write_buffer;

pub(crate) use self::{
    channel::News,
    config::Bound,
    connection::Inbound,
    dial::Target,
    handshake::ask,
    hello::{Plane, ReplicaTerms, Terms, printable},
    latch::Latch,
    limits::{FOUNDING_WAIT, QUEUE_BYTES, Timeouts},
    refusal::{Refusal, invalid},
    settings::Settings,
    shortcut::Shortcut,
    tenant::{Operator, Tenancy, Tenant, Transport, Turn},
    transfer::Download,
};
pub use self::{
    config::{BindError, EndpointConfig},
    handle::Endpoint,
    secure::{Tls, TlsError},
};

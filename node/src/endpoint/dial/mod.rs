//! From names and addresses to TCP connections: which to make, when, and to which IP address.

mod resolver;
mod route;
mod targets;
pub(super) mod whereabouts;

pub(crate) use self::{resolver::Resolver, targets::Target};
pub(super) use self::{
    route::Route,
    targets::{Dial, Purpose, Targets},
};

//! What the fuzz targets share.
//!
//! Random bytes rarely decode, and never fit a running group. So the targets run real members, and
//! the input chooses what they do, when their packets arrive, and which fields are falsified.

mod input;
mod network;

pub use input::Input;
pub use network::{Network, Subject, drain, member, name, operate, policy, read_events};
